"""The published form of reports and error messages."""

from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel, create_model

import converter
from converter.common.diagnostics import Diagnostic
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.reporting.public import write_public_reports
from converter.reporting.public_fields import PUBLIC_FIELDS, TEXT_FIELDS
from converter.reporting.redaction import WITHHELD, WITHHELD_ERROR, redact_error, redact_record
from converter.schemas.finding import Finding
from converter.schemas.manifest import Manifest
from converter.schemas.report import Report
from tests.pipeline.test_compare import BLIND, CLOSE, write
from tests.verification.test_gate import run_gate

PRIVATE_FIELDS = {
    "Report.notes",
    "Report.diagnostics",
    "Check.values",
    "Report.disagreements",
    "BoardMeasurements.device",
}


def iterate_unlisted_fields(annotation):
    for argument in get_args(annotation):
        yield from iterate_unlisted_fields(argument)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        class_name = annotation.__name__.partition("[")[0]
        listed_names = f"{PUBLIC_FIELDS.get(class_name, '')} {TEXT_FIELDS.get(class_name, '')}".split()
        annotation.model_rebuild()
        for name, field in annotation.model_fields.items():
            if name in listed_names:
                yield from iterate_unlisted_fields(field.annotation)
            else:
                yield f"{class_name}.{name}"


def test_every_field_is_declared_public_or_private():
    assert {*iterate_unlisted_fields(Report), *iterate_unlisted_fields(Manifest)} == PRIVATE_FIELDS


def test_a_new_field_is_private():
    extended = create_model("Finding", __base__=Finding, crop=(str, ""), source=(str, ...))
    finding = extended(name="masks", verdict="right", evidence="12 boxes agree.", crop="a", source="b")
    public_finding = redact_record(finding)
    assert (public_finding.evidence, public_finding.crop, public_finding.source) == (
        "12 boxes agree.",
        "",
        WITHHELD,
    )


@pytest.mark.parametrize(
    ("text", "is_public"),
    [
        ("See on-board/report.html; lost / new is 3/4, at 0.264 and 5%/6%.", True),
        ("Cannot download https://example.com/.../detector.h5", True),
        ("The darkest is Jane Doe at the gate.JPG.", False),
        ("Frame door cam.mp4@0:12:34.560 is dark", False),
        ("door.264 is cut off", False),
        ("See '/srv/site 4/labels'", False),
        ("path:/srv/site", False),
        (r"They are for C:\Users\jane", False),
        ("The darkest is plate-AB123.", False),
    ],
)
def test_a_sentence_with_a_name_or_path_is_withheld(text, is_public):
    finding = Finding(name="masks", verdict="wrong", evidence=text, fix=text)
    public_finding = redact_record(finding, ["plate-AB123"])
    assert public_finding.evidence == public_finding.fix == (text if is_public else WITHHELD)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("/my project/models/a.h5 does not exist.", "a.h5 does not exist."),
        ("/cache/out/rv1126/a.rknn was edited.", "OUT/rv1126/a.rknn was edited."),
        ("verify.images: /my project/site 4 does not exist.", WITHHELD_ERROR),
        ("/my project/labels/gate.txt, line 3: 0 0.5 0.5", WITHHELD_ERROR),
        ("Cannot read /cache/out/detect/gate.jpg", WITHHELD_ERROR),
    ],
)
def test_an_error_keeps_only_the_names_of_models_configs_and_outputs(cause, expected):
    message = redact_error(
        InputError(cause, "Fix it.", ErrorCode.IMAGE_UNREADABLE),
        Path("/my project/a.yaml"),
        Path("/cache/out"),
    )
    assert message == f"{expected}\nFix it."


def test_the_values_of_checks_and_notes_are_not_published():
    finding = Finding(name="color", verdict="wrong", evidence="Why.", fix="verify.labels: /srv/site")
    report = run_gate(
        findings=[finding], notes=[Diagnostic("unreadable", "Skipped.", {"name": "site\udcff"})]
    )
    assert report.diagnostics[0].values == {"name": "site\\udcff"}
    public_report = redact_record(report)
    assert public_report.checks[-1].code == "wrong-config"
    assert "site" not in public_report.model_dump_json()


def test_only_the_listed_notes_are_published(tmp_path):
    write(tmp_path / "full", notes=["A description.", "Site 4 is left out.", "In /srv/site."])
    write_public_reports(tmp_path / "full", tmp_path / "public", ["A description.", "In /srv/site."])
    notes = Report.model_validate_json((tmp_path / "public/report.json").read_bytes()).notes
    assert notes[:-1] == ["A description."] and "local output directory" in notes[-1]


@pytest.mark.parametrize(("detections", "is_worse"), [(BLIND, True), (CLOSE, False)])
def test_a_published_build_compares_like_the_full_one(tmp_path, detections, is_worse):
    write(tmp_path / "old")
    expected = write(tmp_path / "new", detections, baseline=tmp_path / "old").baseline
    for name in ("old", "new"):
        write_public_reports(tmp_path / name, tmp_path / f"public {name}")
    assert write(tmp_path / "again", detections, baseline=tmp_path / "public old").baseline == expected
    for old, new in (("public old", "new"), ("old", "public new"), ("public old", "public new")):
        comparison = converter.compare(tmp_path / old, tmp_path / new)
        assert (comparison.worse, comparison.accuracy.same_photos) == (is_worse, True)
        assert comparison.agreement.photos == 60
