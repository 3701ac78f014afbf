import json
import math
from dataclasses import replace

import numpy as np
import pytest

from converter.config import Verify
from converter.metrics.score import compute_map
from converter.runtime.detections import Detections
from converter.schemas.finding import Finding
from converter.schemas.npu import Npu
from converter.schemas.quantization_error import HeadError, LayerError
from converter.schemas.report import Report
from converter.verification.evaluation import evaluate_checks
from tests.verification.scenes import (
    NO_DETECTIONS,
    create_boxes,
    create_detector,
    create_inputs,
    create_labels,
    generate_scenes,
    perturb_boxes,
    rescore_detections,
)

TRUTH, DETECTIONS = generate_scenes()


def run_gate(reference=DETECTIONS, quantized=DETECTIONS, truth=None, settings=None, **fields):
    evidence = create_inputs(reference, quantized, **fields)
    report = evaluate_checks(
        evidence, None if truth is None else create_labels(evidence, truth), Verify(**settings or {})
    )
    assert Report.model_validate_json(report.model_dump_json()) == report
    json.dumps(report.model_dump(), allow_nan=False)
    assert report.passed == (not get_failed_checks(report))
    assert all(bool(check.advice) == bool(check.code) != bool(check.passed) for check in report.checks)
    return report


def get_failed_checks(report):
    return {check.name: check for check in report.checks if check.failed}


def list_skipped_checks(report):
    return [check.name for check in report.checks if check.passed is None]


def test_a_close_model_passes_with_the_fields_of_the_contract():
    close = perturb_boxes(DETECTIONS, 0.003)
    data = run_gate(
        quantized=close, truth=TRUTH, npu=Npu(cycles=9, float_layers=0, cpu_layers=0)
    ).model_dump()
    assert (data["format"], data["passed"], data["engine"]) == (1, True, "simulator")
    assert (data["lost"], data["new"], data["npu"]["cycles"], data["warnings"]) == (0, 0, 9, [])
    for model, detections in (("float", DETECTIONS), ("int8", close)):
        expected = compute_map(TRUTH, detections)
        assert data["map"][model]["map50"] == pytest.approx(expected.map50, abs=1e-4)
        assert data["map"][model]["map50_95"] == pytest.approx(expected.map50_95, abs=1e-4)
    assert data["map_lost_interval"][0] < data["map_lost"] < data["map_lost_interval"][1]
    for groups in (data["classes"], data["sizes"]):
        assert sum(group["boxes"]["float"] for group in groups) == data["boxes"]["float"] == 200


def test_without_labels_or_a_compiler_those_fields_are_null():
    report = run_gate()
    assert (report.passed, report.drift, report.map, report.npu) == (True, 0, None, None)


@pytest.mark.parametrize(("images", "passed"), [(10, True), (9, False)])
def test_fifty_boxes_are_needed(images, passed):
    report = run_gate(DETECTIONS[:images], DETECTIONS[:images])
    assert report.passed == passed
    assert passed or get_failed_checks(report)["evidence"].values == {"required_image_count": 10}


@pytest.mark.parametrize("images", [0, 40])
def test_two_empty_sets_do_not_agree(images):
    report = run_gate([NO_DETECTIONS] * images, [NO_DETECTIONS] * images, truth=TRUTH[:images])
    assert {"evidence", "drift"} <= get_failed_checks(report).keys()
    assert (report.drift, report.lost, report.new) == (100, 0, 0)


def test_a_quantized_model_without_detections_fails_whatever_its_cosine():
    head = HeadError(stride=32, cosine=0.9997, mean_error=None, max_error=None)
    report = run_gate(quantized=[NO_DETECTIONS] * 40, truth=TRUTH, head_errors=[head])
    assert (report.passed, report.drift, report.lost, report.map.int8.map50) == (False, 100, 100, 0)


def test_moved_boxes_fail_on_drift_at_the_configured_limit():
    moved = perturb_boxes(DETECTIONS, 0.05)
    report = run_gate(quantized=moved, method="normal")
    assert list(get_failed_checks(report)) == ["drift"]
    assert get_failed_checks(report)["drift"].config_lines == ["quantize.method: tuned"]
    assert run_gate(quantized=moved, settings={"max_drift": report.drift}).passed
    assert not run_gate(quantized=moved, settings={"max_drift": report.drift - 0.001}).passed


def test_reduced_scores_fail_on_lost_boxes():
    report = run_gate(quantized=rescore_detections(DETECTIONS, lambda scores: scores * 0.24))
    assert (report.drift, report.lost, report.new) == (0, 100, 0)
    assert "lost" in get_failed_checks(report)


def test_inflated_scores_fail_on_new_boxes():
    report = run_gate(quantized=rescore_detections(DETECTIONS, lambda scores: scores**0.25))
    assert (report.drift, report.lost) == (0, 0)
    assert "new" in get_failed_checks(report)


def with_rare_class(objects, kept):
    """Both models' detections, where the second has only some of the objects of a sixth class."""
    _, common = generate_scenes(50, classes=5)
    return [
        [
            Detections.from_rows([*detections.to_rows(), [0, 0, 9, 9, 0.9, 5]])
            if number < count
            else detections
            for number, detections in enumerate(common)
        ]
        for count in (objects, kept)
    ]


@pytest.mark.parametrize("kind", ["lost", "new"])
@pytest.mark.parametrize(
    ("objects", "missed", "passed"),
    [
        (20, 7, False),
        (20, 6, True),
        (17, 17, False),
        (17, 9, False),
        (17, 8, True),
        (5, 4, False),
        (5, 3, True),
        (3, 3, False),
        (2, 2, True),
    ],
)
def test_one_class_vanishing_or_appearing_fails_where_chance_cannot_explain_it(kind, objects, missed, passed):
    pair = with_rare_class(objects, objects - missed)
    report = run_gate(*(pair if kind == "lost" else pair[::-1]), detector=create_detector(list("abcdef")))
    count_failures = ["box_count_in_class"] * (missed == 17)
    assert list(get_failed_checks(report)) == ([] if passed else [f"{kind}_in_class", *count_failures])
    (check,) = (check for check in report.checks if check.name == f"{kind}_in_class")
    assert check.title.endswith(f"(f: {missed} of {objects})")
    assert check.value >= getattr(report, kind)
    assert (check.passed is None) == (objects == 2)


def test_classes_too_rare_to_test_alone_fail_together():
    _, common = generate_scenes(50, classes=5)
    rare = [Detections.from_rows([*d.to_rows(), [0, 0, 9, 9, 0.9, 5 + n]]) for n, d in enumerate(common[:6])]
    report = run_gate([*rare, *common[6:]], common, detector=create_detector(list("abcdefghijk")))
    assert get_failed_checks(report)["lost_in_class"].title.endswith("(the rarest together: 6 of 6)")


def test_a_high_threshold_still_sees_lost_boxes():
    sure = rescore_detections(DETECTIONS, lambda scores: np.where(scores > 0.3, 0.99, scores))
    fewer = [NO_DETECTIONS] * 8 + sure[8:]
    assert run_gate(sure, fewer, detector=create_detector(score=0.92)).lost == 20


def test_a_board_that_shows_nothing_fails_though_no_box_was_confident():
    faint = rescore_detections(DETECTIONS, lambda scores: np.where(scores > 0.3, 0.26 + scores / 20, scores))
    assert run_gate(faint, faint).passed
    report = run_gate(faint, rescore_detections(faint, lambda scores: scores / 2))
    assert list(get_failed_checks(report)) == ["box_count", "box_count_in_class"]


def test_lost_map_fails_only_with_labels():
    moved = perturb_boxes(DETECTIONS, 0.02)
    assert run_gate(quantized=moved).passed
    report = run_gate(quantized=moved, truth=TRUTH)
    assert list(get_failed_checks(report)) == ["map_drop"]
    assert run_gate(quantized=moved, truth=TRUTH, settings={"max_map_drop": report.map_lost}).passed


@pytest.mark.parametrize(
    ("truth", "names"),
    [(TRUTH[::-1], ["labels", "min_map50"]), ([None] * 40, ["labels"])],
    ids=["of other photos", "none left"],
)
def test_labels_that_cannot_show_a_loss_fail(truth, names):
    assert list(get_failed_checks(run_gate(truth=truth))) == names


@pytest.mark.parametrize("others", [None, create_boxes([])], ids=["not covered", "empty"])
def test_labels_for_one_image_skip_the_label_checks(others):
    report = run_gate(truth=[TRUTH[0], *[others] * 39])
    assert (report.passed, list_skipped_checks(report)) == (
        True,
        ["labels", "min_map50", "map_drop", "class_recall", "class_precision", "recall_precision_drop"],
    )


def test_min_map50_holds_for_both_models():
    worse = [NO_DETECTIONS, *DETECTIONS[1:]]
    report = run_gate(quantized=worse, truth=TRUTH, settings={"max_map_drop": 9})
    first, second = report.map.float.map50, report.map.int8.map50
    for floor, names in ((second, []), (second + 0.01, ["min_map50"])):
        settings = {"max_map_drop": 9, "min_map50": floor}
        assert list(get_failed_checks(run_gate(quantized=worse, truth=TRUTH, settings=settings))) == names
    assert "labels" in get_failed_checks(run_gate(worse, worse, TRUTH, {"min_map50": first}))


def test_a_loss_of_map_that_one_image_of_few_makes_is_skipped():
    report = run_gate(DETECTIONS[:12], [DETECTIONS[0][3:], *DETECTIONS[1:12]], TRUTH[:12])
    assert report.map_lost > 2
    assert (report.passed, list_skipped_checks(report)) == (True, ["map_drop", "class_precision"])


def test_a_floor_without_labels_and_a_baseline_that_is_not_there_yet_are_skipped():
    report = run_gate(settings={"min_map50": 40, "baseline": "passed/street-rv1126b"})
    assert (report.passed, list_skipped_checks(report)) == (True, ["min_map50", "baseline"])


def test_too_little_evidence_passes_no_check():
    assert [check.name for check in run_gate(DETECTIONS[:5], DETECTIONS[:5]).checks if check.passed] == []


def test_classes_and_tests_that_were_skipped_are_listed():
    reference = [Detections.from_rows([*DETECTIONS[0].to_rows(), [0, 0, 9, 9, 0.9, 3]]), *DETECTIONS[1:]]
    findings = [Finding(name=name, verdict="undecided", evidence="Why.") for name in ("color", "std")]
    report = run_gate(reference, reference, detector=create_detector(list("abcde")), findings=findings)
    assert {gap.name: gap.items for gap in report.not_judged} == {
        "unseen_classes": ["e"],
        "rare_classes": ["d"],
        "undecided_tests": ["color", "std"],
    }
    assert (report.passed, list_skipped_checks(report)) == (True, ["diagnosis"])


def test_each_class_is_checked_at_its_class_threshold():
    faded = [replace(d, scores=np.where(d.class_ids == 1, d.scores * 0.7, d.scores)) for d in DETECTIONS]
    assert run_gate(quantized=faded).passed
    report = run_gate(quantized=faded, detector=create_detector(class_scores={"bike": 0.6}))
    assert "bike" in get_failed_checks(report)["lost_in_class"].title
    assert report.classes[1].boxes.float == sum(
        ((d.class_ids == 1) & (d.scores > 0.6)).sum() for d in DETECTIONS
    )
    assert report.class_scores == {"bike": 0.6}


def test_the_emulator_must_pass_on_the_images_that_a_slow_simulator_left_out():
    def with_emulator(quantized):
        whole = create_inputs(DETECTIONS, quantized, engine="emulator")
        evidence = create_inputs(DETECTIONS[:20], DETECTIONS[:20], emulated=whole)
        return evaluate_checks(evidence, create_labels(whole, TRUTH), Verify())

    report = with_emulator(DETECTIONS)
    assert (report.passed, report.photos, report.emulator.photos, report.emulator.drift) == (True, 20, 40, 0)
    report = with_emulator([*DETECTIONS[:20], *[NO_DETECTIONS] * 20])
    assert (report.drift, report.emulator.lost) == (0, 50)
    assert list(get_failed_checks(report)) == ["emulator", "map_drop", "recall_precision_drop"]


def test_images_without_labels_count_in_drift_alone():
    report = run_gate(truth=[*TRUTH[:30], *[None] * 10], calibration_overlap=4)
    assert report.map == run_gate(DETECTIONS[:30], DETECTIONS[:30], TRUTH[:30]).map
    assert (report.photos, report.labelled_photos, report.calibration_overlap) == (40, 30, 4)
    assert {note.code: note.values for note in report.diagnostics} == {
        "calibration-overlap": {"image_count": 4},
        "unlabeled-images": {"image_count": 10},
    }
    assert list(map(str, report.diagnostics)) == report.notes


@pytest.mark.parametrize(
    ("verdict", "overruled", "passed"),
    [("wrong", False, False), ("wrong", True, True), ("undecided", False, True)],
)
def test_a_clear_finding_fails_unless_overruled(verdict, overruled, passed):
    finding = Finding(name="color", verdict=verdict, evidence="Why.", fix="color: rgb", overruled=overruled)
    report = run_gate(findings=[finding])
    assert report.passed == passed
    assert passed or get_failed_checks(report)["diagnosis"].config_lines == ["color: rgb"]
    assert any(note.code == "overruled-findings" for note in report.diagnostics) == overruled


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_numbers_that_are_not_finite_fail(bad):
    broken = [
        replace(DETECTIONS[0], xyxy=np.where(np.arange(4) == 2, np.float32(bad), DETECTIONS[0].xyxy)),
        *DETECTIONS[1:],
    ]
    assert get_failed_checks(run_gate(broken, broken, TRUTH))["finite"].value == 22
    head = HeadError(stride=32, cosine=bad, mean_error=0, max_error=0)
    assert list(get_failed_checks(run_gate(head_errors=[head]))) == ["finite"]


def test_a_layer_without_error_is_no_failure():
    report = run_gate(layer_errors=[LayerError(name="a", op="Conv", snr_db=math.inf, share=0)])
    assert report.passed
    assert report.layer_errors[0].snr_db == 200


def test_the_worst_images_come_first():
    quantized = [*DETECTIONS[:7], DETECTIONS[7][3:], DETECTIONS[8][1:], *DETECTIONS[9:]]
    report = run_gate(quantized=quantized)
    assert [(item.photo, item.lost) for item in report.disagreements] == [("007.jpg", 3), ("008.jpg", 1)]


def test_a_close_model_still_shows_its_two_worst_images():
    close = [*perturb_boxes(DETECTIONS[:9], 0.001), *perturb_boxes(DETECTIONS[9:11], 0.005), *DETECTIONS[11:]]
    assert {item.index for item in run_gate(quantized=close).disagreements} == {9, 10}
    assert run_gate().disagreements == []
