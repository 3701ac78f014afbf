import pytest

from converter.config import Verify
from converter.reporting.formatting import format_suggested_scores
from converter.runtime.detections import Detections
from converter.verification.evaluation import evaluate_checks
from tests.verification.scenes import (
    NO_DETECTIONS,
    create_boxes,
    create_detector,
    create_inputs,
    create_labels,
)

OBJECT, ELSEWHERE = [0, 0, 20, 20], [100, 100, 120, 120]


def run_gate(true_scores, false_scores, quantized=None, **thresholds):
    """Each image has one object, found with its true score, and perhaps a false box."""
    rows = [[[*OBJECT, score, 0]] for score in true_scores]
    for image, score in zip(rows, false_scores, strict=False):
        image.append([*ELSEWHERE, score, 0])
    detections = list(map(Detections.from_rows, rows))
    evidence = create_inputs(detections, quantized or detections, detector=create_detector(**thresholds))
    return evaluate_checks(
        evidence, create_labels(evidence, [create_boxes([[*OBJECT, 0]])] * len(detections)), Verify()
    )


def test_precision_and_recall_at_a_threshold_worked_by_hand():
    report = run_gate([0.9] * 6 + [0.5] * 2 + [0.1] * 2, [0.6, 0.6, 0.3, 0.05], class_scores={"person": 0.5})
    point = report.classes[0].at_threshold
    assert (point.score, point.precision.float, point.recall.int8) == (0.5, 75, 60)
    assert report.classes[1].at_threshold is None


def test_the_best_f1_lies_midway_between_false_and_true_boxes():
    report = run_gate([0.705] * 12, [0.495] * 12)
    best = report.classes[0].at_best_f1
    assert (best.score, best.precision.int8, best.recall.int8) == (pytest.approx(0.6), 100, 100)
    assert format_suggested_scores(report) == "postprocess.class_scores: {person: 0.6}"


def test_a_threshold_that_is_as_good_as_any_stays():
    assert format_suggested_scores(run_gate([0.9] * 12, [0.1] * 12)) is None


def test_too_few_labels_or_no_boxes_suggest_nothing_and_keep_what_is_set():
    assert format_suggested_scores(run_gate([0.7] * 9, [0.5] * 9)) is None
    dead = run_gate([0.7] * 12, [], [NO_DETECTIONS] * 12).classes[0]
    assert (dead.at_threshold.precision.int8, dead.at_best_f1) == (None, None)
    assert (
        format_suggested_scores(run_gate([0.7] * 12, [0.5] * 12, class_scores={"bike": 0.4})).count(
            "bike: 0.4"
        )
        == 1
    )
