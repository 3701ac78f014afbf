"""The checks on what the board reports: recall, precision and object counts at the deployed thresholds."""

from dataclasses import replace

import numpy as np
import pytest

from converter.config import Verify
from converter.metrics.matching import Matches
from converter.metrics.score import compute_precision_recall
from converter.runtime.detections import Detections
from converter.schemas.finding import Finding
from converter.schemas.npu import BoardMeasurements, Milliseconds, Npu
from converter.verification.counts import count_label_matches
from converter.verification.gate import check_float_evidence
from tests.verification.scenes import (
    NO_DETECTIONS,
    create_boxes,
    create_detector,
    generate_rows,
    generate_scenes,
    perturb_boxes,
)
from tests.verification.test_gate import DETECTIONS, TRUTH, get_failed_checks, list_skipped_checks, run_gate
from tests.verification.test_objects import SIZE_WH, create_parked_cars, generate_traffic, render_scenes

BIKE = 1


def remove_class(detections, class_id):
    return [image[image.class_ids != class_id] for image in detections]


def rescore_class(detections, class_id, rescore):
    return [
        replace(image, scores=np.where(image.class_ids == class_id, rescore(image.scores), image.scores))
        for image in detections
    ]


def add_false_positives(detections, class_id, count, score):
    random = np.random.default_rng(5)
    return [
        Detections.from_rows(
            [*image.to_rows(), *([*row[:4], score, class_id] for row in generate_rows(random, count, 1))]
        )
        for image in detections
    ]


def test_label_counts_equal_the_reported_precision_and_recall():
    truth = [None, create_boxes([[0, 0, 400, 300, BIKE]], crowd=[0]), *TRUTH[2:]]
    detections, thresholds = perturb_boxes(DETECTIONS, 0.1), [0.1, 0.15, 0.6]
    counts = count_label_matches(truth, detections, thresholds)
    assert not counts.false_positives[0].any()
    for class_id, ranking in Matches(truth, detections).compute_rankings().items():
        labels, hits, false_positives = (table[:, class_id].sum() for table in vars(counts).values())
        expected = np.ravel(compute_precision_recall(ranking, np.array([thresholds[class_id]])))
        assert expected == pytest.approx([100 * hits / (hits + false_positives), 100 * hits / labels])


def test_a_correct_model_passes_every_check():
    report = run_gate(quantized=perturb_boxes(DETECTIONS, 0.003), truth=TRUTH)
    assert {"class_recall", "class_precision", "recall_precision_drop"} <= {c.name for c in report.checks}
    assert all(check.passed for check in report.checks)


@pytest.mark.parametrize("threshold", [0.99999, 0.93], ids=["none found", "few found"])
def test_a_threshold_that_hides_a_class_fails(threshold):
    report = run_gate(truth=TRUTH, detector=create_detector(class_scores={"bike": threshold}))
    assert (report.map.int8.map50, list(get_failed_checks(report))) == (100, ["class_recall"])
    advice = get_failed_checks(report)["class_recall"].advice
    assert advice.startswith("bike: ") and f"at threshold {threshold}" in advice


def test_a_threshold_that_exchanges_recall_for_precision_passes():
    assert run_gate(truth=TRUTH, detector=create_detector(class_scores={"bike": 0.75})).passed


def test_a_threshold_that_floods_a_class_fails():
    detections = add_false_positives(DETECTIONS, BIKE, 25, 0.02)
    assert run_gate(detections, detections, TRUTH).passed
    report = run_gate(detections, detections, TRUTH, detector=create_detector(class_scores={"bike": 0.01}))
    assert list(get_failed_checks(report)) == ["class_precision"]


def test_a_labeled_class_that_neither_model_finds_fails():
    detections = remove_class(DETECTIONS, BIKE)
    report = run_gate(detections, detections, TRUTH)
    assert list(get_failed_checks(report)) == ["class_recall"]
    assert (
        f"bike: 0 of {report.classes[BIKE].labels} labels" in get_failed_checks(report)["class_recall"].advice
    )


def test_two_exchanged_classes_fail():
    detections = [replace(image, class_ids=2 - image.class_ids) for image in DETECTIONS]
    assert get_failed_checks(run_gate(detections, detections, TRUTH))["class_recall"].value == 2


@pytest.mark.parametrize(("image_count", "passed"), [(2, True), (10, False)])
def test_a_rare_class_that_is_never_detected_fails_or_is_listed(image_count, passed):
    truth = [
        create_boxes(
            [*np.column_stack([labels.xyxy, labels.class_ids]), *[[0, 0, 9, 9, 3]] * (index < image_count)]
        )
        for index, labels in enumerate(TRUTH)
    ]
    report = run_gate(truth=truth, detector=create_detector(list("abcd")))
    assert report.passed == passed
    assert {gap.name: gap.items for gap in report.not_judged}.get("missed_classes") == (
        ["d"] if passed else None
    )


def test_a_small_model_may_miss_a_difficult_class():
    truth, detections = generate_scenes(60, classes=20, objects=10)
    detections = remove_class([image[:2] for image in detections], 7)
    report = run_gate(
        detections, detections, truth, detector=create_detector([str(index) for index in range(20)])
    )
    assert report.passed
    assert report.classes[7].labels >= 20


@pytest.mark.parametrize("truth", [None, TRUTH], ids=["no labels", "labels"])
def test_a_class_without_confident_scores_that_quantization_loses_fails(truth):
    reference = rescore_class(
        DETECTIONS, BIKE, lambda scores: np.where(scores > 0.3, 0.27 + scores / 20, scores / 2)
    )
    report = run_gate(reference, rescore_class(reference, BIKE, lambda scores: scores * 0.7), truth)
    assert (report.lost, report.drift) == (0, 0)
    assert "box_count_in_class" in get_failed_checks(report)
    assert ("recall_precision_drop" in get_failed_checks(report)) == bool(truth)


def test_false_positives_just_above_the_threshold_fail_on_precision():
    report = run_gate(quantized=add_false_positives(DETECTIONS, BIKE, 1, 0.3), truth=TRUTH)
    assert (report.new, report.map_lost, list(get_failed_checks(report))) == (0, 0, ["recall_precision_drop"])
    assert "precision of bike 100.0% to" in get_failed_checks(report)["recall_precision_drop"].advice


def test_map_drop_is_skipped_where_float_map_is_below_its_limit():
    detections = [
        image if index < 1 else perturb_boxes([image], 0.6, index)[0]
        for index, image in enumerate(DETECTIONS)
    ]
    report = run_gate(detections, detections, TRUTH, {"max_map_drop": 5})
    assert 0 < report.map.float.map50_95 < 5
    assert "map_drop" in list_skipped_checks(report)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_drift": 100}, ["drift"]),
        ({"min_map50": 0}, ["labels", "min_map50"]),
        ({"max_map_drop": 100}, ["map_drop"]),
        ({"max_mismatch": 34}, ["lost_in_class", "new_in_class", "box_count_in_class"]),
        (
            {"max_mismatch": 100},
            ["lost", "lost_in_class", "new", "new_in_class", "box_count_in_class", "recall_precision_drop"],
        ),
    ],
)
def test_a_check_that_cannot_fail_at_its_limit_is_skipped(settings, expected):
    report = run_gate(truth=TRUTH, settings=settings)
    assert (report.passed, list_skipped_checks(report)) == (True, expected)


def test_diagnosis_is_skipped_if_every_decided_test_is_overruled():
    finding = Finding(name="color", verdict="wrong", evidence="Why.", overruled=True)
    assert list_skipped_checks(run_gate(findings=[finding])) == ["diagnosis"]


@pytest.mark.parametrize(("object_count", "passed"), [(0, False), (9, False), (10, True)])
def test_a_required_class_needs_enough_objects(object_count, passed):
    detections = add_false_positives(DETECTIONS[:object_count], 3, 1, 0.9) + DETECTIONS[object_count:]
    fields = {"detector": create_detector(list("abcd"))}
    assert run_gate(detections, detections, **fields).passed
    report = run_gate(detections, detections, settings={"required_classes": ["a", "d"]}, **fields)
    assert list(get_failed_checks(report)) == ([] if passed else ["required_classes"])
    assert passed or get_failed_checks(report)["required_classes"].advice.startswith(
        f"d: {object_count} distinct objects"
    )


@pytest.mark.parametrize(
    ("estimate_ms", "measured_ms", "expected"),
    [(40, None, True), (41, None, False), (41, 39, True), (20, 41, False), (None, None, None)],
)
def test_frame_time_prefers_the_measurement_to_the_estimate(estimate_ms, measured_ms, expected):
    time = estimate_ms and Milliseconds(estimate=estimate_ms, low=10, high=60, basis="Fitted.")
    report = run_gate(
        settings={"max_frame_time_ms": 40},
        npu=Npu(cycles=1, float_layers=0, cpu_layers=0, milliseconds=time),
        board=BoardMeasurements(device="a", versions="1", milliseconds=measured_ms, output_order=[]),
    )
    check = report.checks[-1]
    assert (check.name, check.passed, check.formatted_limit) == ("frame_time", expected, "at most 40 ms")


def test_duplicate_boxes_at_a_high_nms_threshold_count_once():
    detections = generate_scenes(20, objects=1)[1]
    copies = zip(
        detections, perturb_boxes(detections, 0.03, 1), perturb_boxes(detections, 0.03, 2), strict=True
    )
    duplicated = [Detections.from_rows(np.vstack([copy.to_rows() for copy in group])) for group in copies]
    report = run_gate(duplicated, duplicated, detector=create_detector(iou=0.95))
    assert (report.boxes.float, report.objects, list(get_failed_checks(report))) == (60, 20, ["evidence"])


def test_one_box_in_several_classes_counts_once():
    rows = [image.to_rows()[0] for image in generate_scenes(20, objects=1)[1]]
    detections = [Detections.from_rows([[*row[:5], class_id] for class_id in range(3)]) for row in rows]
    assert run_gate(detections, detections).objects == 20


def test_float_evidence_stops_reading_once_it_is_sufficient():
    thumbnails, detections = render_scenes([generate_traffic(seed) for seed in range(24)])
    results = zip(detections, thumbnails, [SIZE_WH] * 24, strict=True)
    assert check_float_evidence(results, create_detector(), [], Verify()) == []
    assert 5 <= len(list(results)) <= 7


def test_float_evidence_fails_as_the_gate_would():
    thumbnails, detections = render_scenes([create_parked_cars(7)] * 10)
    settings = {"required_classes": ["bike"]}
    fields = {"thumbnails": thumbnails, "sizes_wh": [SIZE_WH] * 10}
    expected = list(get_failed_checks(run_gate(detections, detections, settings=settings, **fields)).values())
    results = zip(detections, thumbnails, fields["sizes_wh"], strict=True)
    assert check_float_evidence(results, create_detector(), [], Verify(**settings)) == expected
    assert [check.name for check in expected] == ["evidence", "required_classes"]
    assert check_float_evidence([(NO_DETECTIONS, thumbnails[0], SIZE_WH)], create_detector(), [], Verify())[
        0
    ].failed
