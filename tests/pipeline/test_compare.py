import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import converter
from converter.cli import app
from converter.common.error_codes import ErrorCode
from converter.config import Verify
from converter.reporting.stored import read_build
from converter.reporting.write import write_reports
from converter.schemas.manifest import Manifest, Photos
from converter.verification.evaluation import evaluate_checks
from tests.projects import assert_cli_error
from tests.verification.scenes import (
    CLASSES,
    create_detector,
    create_inputs,
    create_labels,
    generate_scenes,
    perturb_boxes,
)

TRUTH, DETECTIONS = generate_scenes(60)
CLOSE = perturb_boxes(DETECTIONS, 0.004)
BLIND = [detections[2:] for detections in DETECTIONS]
"""Misses two of each image's five objects."""
LOST = pytest.approx(40, abs=1)


def write(directory, detections=DETECTIONS, truth=TRUTH, first=0, baseline=None, **fields):
    """A build that agrees with its own float model, on the images numbered from `first`."""
    digests = [f"{first + n:064}" for n in range(len(detections))]
    evidence = create_inputs(
        detections, detections, digests=digests, baseline=baseline and read_build(baseline), **fields
    )
    labels = truth and create_labels(evidence, truth)
    write_reports(report := evaluate_checks(evidence, labels, Verify()), evidence, labels, directory)
    return report


def as_released(directory):
    """Take away what release 0.1.0 did not write. It recorded its images in the manifest."""
    index = json.loads((directory / "detections/photos.json").read_text())
    (directory / "detections/photos.json").unlink()
    report = json.loads((directory / "report.json").read_text())
    for key in ("head", "input", "model_files", "objects", "class_scores", "not_judged"):
        del report[key]
    (directory / "report.json").write_text(json.dumps(report))
    image_set = Photos.of(image["sha256"] for image in index["photos"]).model_dump()
    file = {"file": "street.h5", "sha256": "0" * 64}
    parity = {"reference": "Keras", "max_error": 0, "limit": 1}
    manifest = {
        "name": "street",
        "target": "rv1126b",
        "verdict": {"passed": True, "engine": "simulator", "estimate": False, "photos": image_set},
        "artifacts": [file | {"bytes": 1}],
        "can_simulate": True,
        "key": "0",
        "source": {
            "format": "Keras",
            "files": [file],
            "rebuilt": False,
            "parity": parity,
            "onnx_sha256": "0",
            "notes": [],
        },
        "tools": {"yolo2rknn": "0.1.0"},
        "input": {
            "width": 128,
            "height": 64,
            "color": "rgb",
            "mean": [0] * 3,
            "std": [255] * 3,
            "resize": "letterbox",
            "pad": 128,
        },
        "outputs": [],
        "classes": CLASSES,
        "postprocess": {
            "score": 0.25,
            "iou": 0.45,
            "max_boxes": 100,
            "objectness_only": False,
            "score_floor": 0.005,
        },
        "quantization": {
            "requested": "tuned",
            "method": "tuned",
            "dtype": "int8",
            "weights": "per_channel",
            "calibration": image_set,
            "head_ranges_confirmed": True,
            "recipe": [],
            "notes": [],
        },
        "npu": None,
    }
    (directory / "manifest.json").write_text(json.dumps(manifest))
    assert Manifest.load(directory)


@pytest.fixture
def old(tmp_path):
    write(tmp_path / "old")
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def run_compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


def test_a_clear_fall_exits_1_and_shows_what_changed(old, new):
    report = write(new, BLIND, method="normal", detector=create_detector(size_wh=(32, 32)))
    result = run_compare(old, new)
    assert (report.passed, result.exit_code) == (True, 1)
    for words in (
        "WORSE. ",
        "input size: 64x32 -> 32x32",
        "quantize.method: tuned -> normal",
        "2 lost, 0 new",
    ):
        assert words in result.stdout
    data = json.loads(run_compare(old, new, "--json").stdout)
    overall = data["accuracy"]["overall"]["map50"]
    assert (data["worse"], data["accuracy"]["paired"], data["agreement"]["lost"]) == (True, True, LOST)
    assert overall["new"] == pytest.approx(report.map.int8.map50, abs=0.01)
    assert overall["interval"][0] < overall["new"] - overall["old"] < overall["interval"][1] < 0
    assert [one["name"] for one in data["accuracy"]["classes"]] == CLASSES
    assert run_compare(new, old).exit_code == 0


def test_two_builds_of_one_model_are_not_worse(old, new):
    write(new, CLOSE)
    for pair in ((old, new), (new, old), (old, old)):
        comparison = converter.compare(*pair)
        assert (comparison.worse, comparison.accuracy.worse, comparison.changes) == (False, False, [])


def test_a_fall_that_chance_explains_is_not_evaluated(tmp_path, new):
    write(tmp_path / "few", DETECTIONS[:12], TRUTH[:12])
    write(new, [DETECTIONS[0][3:], *DETECTIONS[1:12]], TRUTH[:12])
    result = run_compare(tmp_path / "few", new)
    assert (result.exit_code, result.stdout[:10]) == (0, "NOT JUDGED")


@pytest.mark.slow
def test_one_class_of_many_that_collapses_is_worse(old, new):
    names = [str(n) for n in range(60)]
    truth, detections = generate_scenes(40, classes=60, objects=40)
    write(old, detections, truth, detector=create_detector(names))
    write(new, [d[d.class_ids != 7] for d in detections], truth, detector=create_detector(names))
    assert converter.compare(old, new).accuracy.worse_in == ["AP50 of 7", "recall of 7"]


def test_classes_are_paired_by_name(old, new):
    def swap_classes(boxes):
        return replace(boxes, class_ids=2 - boxes.class_ids)

    write(
        new,
        list(map(swap_classes, DETECTIONS)),
        list(map(swap_classes, TRUTH)),
        detector=create_detector(["vehicle", "tram", "person"]),
    )
    comparison = converter.compare(old, new)
    assert [(one.name, one.map50_95.interval) for one in comparison.accuracy.classes] == [
        ("vehicle", (0, 0)),
        ("person", (0, 0)),
    ]
    assert comparison.agreement.drift == 0
    assert [note.rpartition(" ")[2] for note in comparison.accuracy.notes] == ["bike.", "tram."]


def test_without_labels_lost_objects_exit_1(old, new):
    write(old, truth=None)
    write(new, BLIND, truth=None)
    comparison = converter.compare(old, new)
    assert (comparison.worse, comparison.accuracy.worse, comparison.agreement.lost) == (True, True, LOST)
    assert run_compare(old, new).exit_code == 1
    assert comparison.agreement.disagreements[0].photo.endswith(".jpg")


def test_the_labels_of_one_build_serve_both(old, new):
    write(new, BLIND, truth=None)
    assert converter.compare(old, new).worse


@pytest.mark.parametrize(("first", "worse"), [(30, True), (60, None)], ids=["some shared", "none shared"])
def test_it_says_when_the_images_differ(old, new, first, worse):
    write(new, BLIND[30:], TRUTH[30:], first)
    accuracy = converter.compare(old, new).accuracy
    assert (accuracy.same_photos, accuracy.worse) == (False, worse)
    assert "The images differ" in run_compare(old, new).stdout


@pytest.mark.parametrize("released", [["old"], ["new"], ["old", "new"]])
@pytest.mark.parametrize(("detections", "worse", "lost"), [(BLIND, True, LOST), (CLOSE, False, 0)])
def test_directories_of_release_0_1_0_are_read(tmp_path, old, new, released, detections, worse, lost):
    write(new, detections)
    for name in released:
        as_released(tmp_path / name)
    comparison = converter.compare(old, new)
    accuracy = comparison.accuracy
    assert (accuracy.worse, accuracy.same_photos, comparison.agreement.lost) == (worse, True, lost)
    assert accuracy.paired == (len(released) == 1)
    assert any("not paired" in note for note in accuracy.notes) != accuracy.paired


def test_a_released_directory_is_not_paired_by_ids_that_do_not_fit(old, new):
    write(new)
    as_released(old)
    rows = json.loads((old / "detections/int8.json").read_text())
    rows = [row | {"category_id": row["category_id"] - 1} for row in rows]
    (old / "detections/int8.json").write_text(json.dumps(rows))
    comparison = converter.compare(new, old)
    assert (comparison.accuracy.worse, comparison.accuracy.paired, comparison.agreement) == (
        False,
        False,
        None,
    )


def test_a_report_alone_is_enough_for_a_clear_fall(tmp_path, old, new):
    write(new, BLIND)
    (tmp_path / "bare").mkdir()
    (old / "report.json").rename(tmp_path / "bare/report.json")
    accuracy = converter.compare(tmp_path / "bare", new).accuracy
    assert (accuracy.worse, accuracy.paired, accuracy.same_photos) == (True, False, None)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("detections", "truth", "passed"), [(BLIND, TRUTH, False), (CLOSE, TRUTH, True)])
def test_a_baseline_makes_it_a_check_of_the_gate(old, new, released, detections, truth, passed):
    if released:
        as_released(old)
    report = write(new, detections, truth, baseline=old)
    assert (report.passed, report.checks[-1].name, report.checks[-1].passed) == (passed, "baseline", passed)
    assert report.baseline.paired
    assert "Against the baseline" in (new / "report.html").read_text("utf-8")


def test_a_baseline_on_other_images_is_not_evaluated(old, new):
    check = write(new, BLIND, first=100, baseline=old).checks[-1]
    assert check.passed is None
    assert "the images differ" in check.advice


def test_a_wrong_directory_gets_one_error(tmp_path, old):
    assert assert_cli_error(run_compare(old, tmp_path / "nowhere"), 2, "NEW: ", "does not exist")
    assert assert_cli_error(run_compare(old / "report.json", old), 2, "OLD: ", "is not a directory")
    assert assert_cli_error(run_compare(tmp_path, old), 2, "holds no report.json", str(old))


@pytest.mark.parametrize("name", ["report.json", "detections/int8.json", "detections/photos.json"])
@pytest.mark.parametrize("text", ["", "[{}]", '{"format": 1'])
def test_a_corrupt_file_gets_one_error(old, name, text):
    (old / name).write_text(text)
    assert assert_cli_error(run_compare(old, old), 2, name, ErrorCode.BUILD_CORRUPT)
