import html
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from converter.dataset.labels import load_labels
from converter.reporting.terminal import print_report
from converter.schemas.finding import Finding
from converter.schemas.manifest import File
from converter.schemas.npu import BoardMeasurements, LayerTime, Milliseconds, Npu, NpuLayer
from converter.schemas.recipe import MixedPrecision
from converter.schemas.report import Report
from tests.dataset.labels.writers import make_coco_data, write_file, write_images
from tests.reporting.names import ESCAPED_NAME, SPECIAL_NAME
from tests.verification.scenes import (
    CLASSES,
    NO_DETECTIONS,
    create_detector,
    create_inputs,
    create_labels,
    generate_scenes,
    perturb_boxes,
)

TRUTH, DETECTIONS = generate_scenes(12)
FORMS = ("report.json", "report.html", "report.md", "junit.xml")


def read_rows(directory, model="float"):
    return json.loads((directory / "detections" / f"{model}.json").read_text())


def test_pycocotools_gets_the_reports_map_from_the_detection_files(tmp_path, written):
    boxes = {f"{n:02}.jpg": np.column_stack([b.xyxy, b.class_ids]).tolist() for n, b in enumerate(TRUTH)}
    images = write_images(tmp_path / "photos", boxes)
    del boxes["03.jpg"]
    data = make_coco_data(boxes)
    for number, row in enumerate(data["annotations"], start=1):
        row |= {"id": number, "iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3]}
    path = write_file(tmp_path / "labels.json", json.dumps(data))
    report = written(
        create_inputs(DETECTIONS, perturb_boxes(DETECTIONS, 0.03), photos=images),
        load_labels(path, images, create_detector()),
    )
    for model, scores in report.map:
        labels = COCO(str(path))
        run = COCOeval(labels, labels.loadRes(read_rows(tmp_path, model)), "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
        assert [scores.map50_95, scores.map50] == pytest.approx(100 * run.stats[:2], abs=1e-3)


def test_without_labels_rows_have_the_file_name_and_class_index(tmp_path, written):
    written(create_inputs(DETECTIONS, [NO_DETECTIONS] * 12))
    first, (left, top, right, bottom) = read_rows(tmp_path)[0], DETECTIONS[0].xyxy[0]
    assert (first["image_id"], first["category_id"]) == ("000.jpg", DETECTIONS[0].class_ids[0])
    assert first["bbox"] == pytest.approx([left, top, right - left, bottom - top], abs=1e-3)
    assert np.float32(first["score"]) == DETECTIONS[0].scores[0]
    assert (len(read_rows(tmp_path)), read_rows(tmp_path, "int8")) == (12 * 11, [])


def test_a_class_without_an_id_is_left_out(tmp_path, written):
    evidence = create_inputs(DETECTIONS, DETECTIONS)
    written(evidence, replace(create_labels(evidence, TRUTH), category_ids=[0, None, "car"]))
    assert {row["category_id"] for row in read_rows(tmp_path)} == {0, "car"}


@pytest.mark.parametrize(
    "detections", [[], [NO_DETECTIONS], [replace(DETECTIONS[0], xyxy=DETECTIONS[0].xyxy * np.nan)]]
)
def test_nothing_detected_still_gives_every_form(tmp_path, written, detections):
    written(create_inputs(detections, detections))
    assert read_rows(tmp_path) == []
    assert all("too little evidence" in (tmp_path / name).read_text("utf-8") for name in FORMS)


@pytest.mark.parametrize(
    ("fields", "text", "is_present"),
    [
        ({"engine": "emulator"}, "This is an estimate", True),
        ({}, "estimate", False),
        ({"npu": Npu(cycles=1, float_layers=2, cpu_layers=0)}, "layers in float or 16 bits", True),
        ({"npu": Npu(cycles=1, float_layers=0, cpu_layers=2)}, "layers that run on the CPU", True),
        ({"npu": Npu(cycles=1, float_layers=2, cpu_layers=0), "method": "float16"}, "8-bit", False),
    ],
)
def test_every_format_gives_the_warnings(tmp_path, written, fields, text, is_present):
    written(create_inputs(DETECTIONS, DETECTIONS, **fields))
    assert [text in (tmp_path / name).read_text("utf-8") for name in FORMS] == [is_present] * 4


def test_what_was_skipped_is_marked_in_every_format(tmp_path, written, capsys):
    findings = [Finding(name="color", verdict="undecided", evidence="The photos are grey.")]
    evidence = create_inputs(
        DETECTIONS, DETECTIONS, detector=create_detector([*CLASSES, "tram"]), findings=findings
    )
    report = written(evidence, create_labels(evidence, [TRUTH[0], *[None] * 11]))
    print_report(report, verbose=True)
    terminal = capsys.readouterr().out
    for text in (
        terminal,
        report._repr_html_(),
        *((tmp_path / name).read_text("utf-8") for name in FORMS[1:]),
    ):
        assert "Skipped: classes that the float model never found (1): tram." in text
        assert "Skipped: tests of the config that stayed undecided (1): color." in text
        assert "mAP needs 20 labels on 10 images or more, and there are 5 on 1." in text
    table = [
        line for line in terminal.splitlines() if line.startswith("  ") and re.search("mAP|Config", line)
    ]
    assert [line.endswith("skipped") for line in table] == [True] * 4
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    skipped = [case.get("name") for case in suite.iter("testcase") if case.find("skipped") is not None]
    assert skipped == [
        "labels",
        "min_map50",
        "map_drop",
        "class_recall",
        "class_precision",
        "recall_precision_drop",
        "diagnosis",
        "unseen_classes",
        "undecided_tests",
    ]
    assert (suite.get("skipped"), suite.get("failures")) == ("9", "0")


def test_every_format_names_the_model_and_its_cost(tmp_path, written, capsys):
    layers = [
        NpuLayer(name=name, op="Conv", dtype="UINT8", device="NPU", cycles=None, milliseconds=time)
        for name, time in (("stem", 5), ("neck", 15))
    ]
    time = Milliseconds(estimate=20, low=15, high=26, basis="Borrowed from another chip.")
    board = BoardMeasurements(
        device="abc123",
        versions="driver 1.7",
        milliseconds=23.4,
        layers=[LayerTime(name="conv7", op="Conv", milliseconds=3)],
        memory_bytes=3 << 20,
        simulator_drift=0.5,
        output_order=[],
    )
    report = written(
        create_inputs(
            DETECTIONS,
            DETECTIONS,
            engine="board",
            model_files=[File(file="street.h5", sha256="ab" * 32)],
            npu=Npu(cycles=None, float_layers=None, cpu_layers=None, milliseconds=time, layers=layers),
            board=board,
        )
    )
    print_report(report, verbose=True)
    assert (report.input.width, report.input.height, report.head) == (64, 32, "yolov3")
    files = [(tmp_path / name).read_text("utf-8") for name in FORMS[1:]]
    for text in (capsys.readouterr().out, *files):
        for words in (
            "Input 64x32",
            "ab" * 32,
            "an estimate: 20.0 ms (15.0 to 26.0), about 50 FPS. Borrowed from another chip.",
            "Costliest layers: neck 75%, stem 25%.",
            "abc123: 23.4 ms a frame; 3.0 MiB of memory",
            "conv7 3.00 ms",
            "against the simulator: drift 0.50",
        ):
            assert words in text


def test_layers_in_16_bits_on_purpose_are_named_and_no_warning(tmp_path, written):
    mixed = MixedPrecision(layers=["conv3", "conv4"], slowdown=12.3)
    npu = Npu(cycles=1, float_layers=2, cpu_layers=0)
    assert written(create_inputs(DETECTIONS, DETECTIONS, npu=npu, mixed_precision=mixed)).warnings == []
    for name in FORMS[1:]:
        assert "12% more frame time: conv3, conv4." in (tmp_path / name).read_text("utf-8")


def test_a_report_is_short_at_a_prompt_and_stays_text_in_a_notebook(odd):
    report = odd[0].model_copy(update={"name": "street"})
    assert re.fullmatch(
        r"<Report FAILED: street for rv1126b, drift [\d.]+, mAP50 [\d.]+ to [\d.]+>", repr(report)
    )
    page = odd[0]._repr_html_()
    assert "<i>" not in page
    assert f"FAILED: {ESCAPED_NAME} for rv1126b" in html.unescape(page)


def test_json_gives_back_the_record(odd):
    report, directory = odd
    assert Report.model_validate_json((directory / "report.json").read_bytes()) == report
    assert report.classes[0].name == SPECIAL_NAME


def test_junit_has_a_case_for_each_check(odd):
    report, directory = odd
    suite = ElementTree.parse(directory / "junit.xml").find("testsuite")
    cases = {case.get("name"): case.find("failure") for case in suite.iter("testcase")}
    assert {name: failure is not None for name, failure in cases.items()} == {
        c.name: c.failed for c in report.checks
    }
    assert int(suite.get("failures")) == sum(check.failed for check in report.checks)
    assert (
        cases["lost_in_class"]
        .get("message")
        .endswith(f"({ESCAPED_NAME}: 32 of 32): 100.00%, but must be at most 30%.")
    )


def test_names_stay_text_in_markdown(odd):
    page = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render((odd[1] / "report.md").read_text("utf-8"))
    )
    assert not re.search("<(i|em|code|a)[ >]", page)
    assert f"<h1>FAILED: {ESCAPED_NAME} for rv1126b</h1>" in html.unescape(page)
    assert f"<td>{ESCAPED_NAME}</td>" in html.unescape(page)


def test_the_manual_names_every_field_and_check(odd):
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / name).read_text("utf-8") for name in ("outputs.md", "verification.md"))
    schema = Report.model_json_schema()
    names = {name for model in (schema, *schema["$defs"].values()) for name in model["properties"]}
    names |= {check.name for check in odd[0].checks}
    assert {name for name in names if f"`{name}`" not in manual} == set()
