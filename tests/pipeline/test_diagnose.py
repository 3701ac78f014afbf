"""Diagnosis as the commands run it: with the labels, in the gate, and once."""

import json
import re

import numpy as np
import pytest

import converter
from converter.config import load_config
from converter.reporting.formatting import PASTE_INSTRUCTION
from tests.config.pasting import paste_lines
from tests.projects import ROOT

LABELS = {"labels": str(ROOT / "demo/assets/scenes.json")}
ANCHORS = np.array(load_config(ROOT / "configs/demo.yaml").anchors)


def list_mistakes(findings):
    return [finding.name for finding in findings if finding.fails]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"classes": ["vehicle", "bike", "person"], "verify": LABELS}, "class_ids"),
        ({"input": {"width": 192, "height": 192, "resize": "stretch"}, "verify": LABELS}, "resize"),
        ({"anchors": (ANCHORS * 1.4).tolist(), "verify": LABELS}, "anchor_scale"),
        ({"anchors": (ANCHORS * 2).tolist()}, "anchor_scale"),
    ],
    ids=["class order", "stretch", "anchors times 1.4", "anchors times 2 without labels"],
)
def test_the_gate_fails_on_all_that_diagnose_finds(project, change, name):
    project.update_config(**change)
    report = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    assert not report.passed
    assert list_mistakes(report.findings) == [name]
    assert report.findings == converter.diagnose(project.config, project.out)


def test_findings_are_reused_for_a_new_threshold_but_not_for_new_labels(project, monkeypatch):
    first = converter.diagnose(project.config, project.out)
    with monkeypatch.context() as patch:
        patch.delattr("converter.diagnosis.run.Sampler")
        project.update_config(
            postprocess={"score": 0.6, "iou": 0.3, "max_boxes": 5, "class_scores": {"bike": 0.4}}
        )
        assert converter.diagnose(project.config, project.out) == first
    labelled = converter.diagnose(project.update_config(verify=LABELS).config, project.out)
    assert {finding.name for finding in labelled} - {finding.name for finding in first} == {
        "label_geometry",
        "resize",
        "class_ids",
    }


@pytest.mark.slow
def test_wrong_order_with_dropped_class_fails_and_the_printed_lines_correct_it(project):
    project.update_config(
        classes=["person", "vehicle", "bike"],
        keep_classes=["person", "vehicle"],
        input={"resize": "stretch", "width": 192, "height": 192},
        verify=LABELS,
    )
    result = project.run("diagnose")
    assert (result.exit_code, "class_ids        wrong" in result.stdout) == (1, True)
    assert ".jpg" not in result.stdout and "/" not in result.stdout
    text = "".join(
        f"{key}: {json.dumps(value)}\n" for key, value in json.loads(project.config.read_text()).items()
    )
    for line in result.stdout.partition(PASTE_INSTRUCTION)[2].strip().splitlines():
        text = paste_lines(text, line)
    project.config.write_text(text)
    config = load_config(project.config)
    assert (config.classes, config.input.size_wh) == (["person", "bike", "vehicle"], (192, 192))
    assert project.run("diagnose").exit_code == 0


@pytest.mark.slow
def test_labels_for_smaller_copies_fail_the_gate(project):
    data = json.loads((ROOT / "demo/assets/scenes.json").read_text())
    data["images"] = [{key: image[key] for key in ("id", "file_name")} for image in data["images"]]
    for annotation in data["annotations"]:
        annotation["bbox"] = [0.89 * value for value in annotation["bbox"]]
    (project.directory / "labels.json").write_text(json.dumps(data))
    project.update_config(verify={"labels": "labels.json"})
    report = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    assert (report.passed, list_mistakes(report.findings)) == (False, ["label_geometry"])
    assert any(re.search(r"scaled by 1\.1[23]", finding.evidence) for finding in report.findings)
