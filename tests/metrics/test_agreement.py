import numpy as np
import pytest

from converter.metrics.agreement import (
    compute_drift,
    compute_mean_box_error,
    match_detections,
    to_pseudo_labels,
)
from converter.runtime.detections import Detections
from tests.metrics.test_score import run_pycocotools
from tests.verification.scenes import NO_DETECTIONS, generate_scenes, perturb_boxes, rescore_detections


def test_drift_is_100_minus_coco_map_against_the_confident_reference():
    _, reference = generate_scenes(20)
    candidate = perturb_boxes(reference, 0.04)
    expected = run_pycocotools(
        [to_pseudo_labels(detections, 0.5) for detections in reference], candidate, 3
    ).stats[0]
    assert compute_drift(reference, candidate, 0.5) == pytest.approx(100 - 100 * expected)


def test_drift_at_its_ends():
    _, detections = generate_scenes(5)
    assert compute_drift(detections, detections, 0.25) == pytest.approx(0)
    assert compute_drift(
        detections, rescore_detections(detections, lambda scores: scores * 0.24), 0.25
    ) == pytest.approx(0)
    assert compute_drift(detections, [NO_DETECTIONS] * 5, 0.25) == 100
    assert compute_drift([NO_DETECTIONS] * 5, detections, 0.25) is None


def test_one_box_of_a_rare_class_decides_the_drift_but_not_the_mean_box_error():
    rows = np.array([[20 * n, 0, 20 * n + 10, 10, 0.9, n == 0] for n in range(50)])
    one_lost, all_moved = rows[1:], rows + np.array([0, 0, 0, -1.2, -0.03, 0])
    reference, *candidates = ([Detections.from_rows(each)] for each in (rows, one_lost, all_moved))
    assert [compute_drift(reference, detections, 0.25) for detections in candidates] == pytest.approx(
        [50, 20]
    )
    errors = [compute_mean_box_error(reference, detections, 0.25) for detections in candidates]
    assert errors == pytest.approx([1 / 99, 0.12 + 0.03], abs=1e-6)
    assert compute_mean_box_error([NO_DETECTIONS], reference, 0.25) == 1
    assert compute_mean_box_error([NO_DETECTIONS], [NO_DETECTIONS], 0.25) == 0


def test_drift_counts_every_box_of_a_crowded_image():
    x = np.arange(300) * 20
    detections = [Detections.from_rows(np.column_stack([x, x, x + 10, x + 10, [0.9] * 300, [0] * 300]))]
    assert compute_drift(detections, detections, 0.25) == pytest.approx(0)


@pytest.mark.parametrize(
    ("first", "second", "lost", "new", "moved"),
    [
        pytest.param([0, 0, 10, 10, 0.9, 0], [0, 0, 10, 10, 0.26, 0], 0, 0, 0, id="fainter but shown"),
        pytest.param([0, 0, 10, 10, 0.36, 0], [0, 0, 10, 10, 0.24, 0], 1, 0, 0, id="fell below"),
        pytest.param([0, 0, 10, 10, 0.34, 0], [0, 0, 10, 10, 0.24, 0], 0, 0, 0, id="within the margin"),
        pytest.param([0, 0, 10, 10, 0.24, 0], [0, 0, 10, 10, 0.36, 0], 0, 1, 0, id="rose above"),
        pytest.param([0, 0, 10, 10, 0.9, 0], [0, 0, 10, 10, 0.9, 1], 1, 1, 0, id="another class"),
        pytest.param([0, 0, 10, 10, 0.9, 0], [0, 0, 10, 5, 0.9, 0], 0, 0, 1, id="IoU of 0.5"),
        pytest.param([0, 0, 10, 10, 0.9, 0], [0, 0, 10, 4.9, 0.9, 0], 1, 1, 0, id="IoU under 0.5"),
        pytest.param([], [], 0, 0, 0, id="empty"),
    ],
)
def test_lost_new_and_moved(first, second, lost, new, moved):
    a, b = match_detections(Detections.from_rows(first), Detections.from_rows(second), 0.25)
    assert (a.missed.sum(), b.missed.sum(), a.moved.sum()) == (lost, new, moved)
