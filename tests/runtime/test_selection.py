import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converter.runtime.detections import Detections, compute_box_iou
from converter.runtime.selection import select_by_nms

A, NEAR_A, FAR = (0, 0, 10, 10), (1, 0, 11, 10), (50, 50, 60, 60)


def make_random_boxes(rng, count, classes):
    """Crowded, and with many equal scores."""
    corner = rng.uniform(0, 100, (count, 2))
    xyxy = np.hstack([corner, corner + rng.uniform(1, 60, (count, 2))])
    return Detections.from_rows(
        np.column_stack([xyxy, rng.integers(1, 200, count) / 200, rng.integers(classes, size=count)])
    )


@pytest.mark.parametrize(
    ("a", "b", "iou"),
    [
        (A, A, 1),
        (A, FAR, 0),
        (A, (10, 0, 20, 10), 0),
        (A, (0, 0, 10, 5), 0.5),
        (A, (5, 5, 15, 15), 25 / 175),
        ((3, 3, 3, 3), (3, 3, 3, 3), 0),
    ],
)
def test_iou(a, b, iou):
    first, second = np.array([a], np.float32), np.array([b], np.float32)
    assert (
        compute_box_iou(first, second).item() == compute_box_iou(second, first).item() == pytest.approx(iou)
    )


@pytest.mark.parametrize(
    ("rows", "iou", "max_boxes", "kept"),
    [
        pytest.param([], 0.5, 9, [], id="empty"),
        pytest.param([(*A, 0.9, 0), (*NEAR_A, 0.8, 0)], 0.5, 9, [0], id="overlap"),
        pytest.param([(*A, 0.8, 0), (*NEAR_A, 0.9, 0)], 0.5, 9, [1], id="reversed"),
        pytest.param([(*NEAR_A, 0.9, 0), (*A, 0.9, 0)], 0.5, 9, [0], id="the earlier wins a tie"),
        pytest.param([(*A, 0.8, 0), (*A, 0.9, 1)], 0.5, 9, [1, 0], id="classes apart"),
        pytest.param([(*A, 0.9, 0), (0, 0, 10, 5, 0.8, 0)], 0.5, 9, [0, 1], id="at the limit"),
        pytest.param([(*A, 0.9, 0), (*A, 0.8, 0)], 1, 9, [0, 1], id="limit of 1"),
        pytest.param([(3, 3, 3, 3, 0.9, 0), (3, 3, 3, 3, 0.8, 0)], 0.5, 9, [0, 1], id="no area"),
        pytest.param(
            [(*A, 0.9, 0), (3, 0, 13, 10, 0.8, 0), (6, 0, 16, 10, 0.7, 0)],
            0.5,
            9,
            [0, 2],
            id="a dropped box drops no other",
        ),
        pytest.param(
            [(*A, 0.9, 0), (*NEAR_A, 0.8, 0), (*FAR, 0.7, 0), (*FAR, 0.6, 1)],
            0.5,
            2,
            [0, 2],
            id="max_boxes counts kept boxes",
        ),
    ],
)
def test_tiny_cases(rows, iou, max_boxes, kept):
    candidates = Detections.from_rows(rows)
    np.testing.assert_array_equal(
        select_by_nms(candidates, iou, max_boxes).to_rows(), candidates.to_rows()[kept]
    )


@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([1, 20, 159, 160, 161, 700]),
    classes=st.integers(1, 5),
    iou=st.sampled_from([0.1, 0.45, 0.8]),
    max_boxes=st.sampled_from([1, 30, 10_000]),
)
def test_agrees_with_opencv(seed, count, classes, iou, max_boxes):
    candidates = make_random_boxes(np.random.default_rng(seed), count, classes)
    xywh = np.hstack([candidates.xyxy[:, :2], candidates.xyxy[:, 2:] - candidates.xyxy[:, :2]])
    kept = cv2.dnn.NMSBoxesBatched(xywh.tolist(), candidates.scores, candidates.class_ids, 0, iou)
    np.testing.assert_array_equal(
        select_by_nms(candidates, iou, max_boxes).to_rows(), candidates.to_rows()[kept[:max_boxes]]
    )


def test_a_flood_needs_no_pairwise_matrix():
    candidates = make_random_boxes(np.random.default_rng(0), 10_647, 1)
    tracemalloc.start()
    select_by_nms(candidates, 0.45, 10_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000
