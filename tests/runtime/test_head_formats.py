"""Each family against its published formulas, and all that is derived from them."""

import math

import numpy as np
import pytest

from converter.quantization.importance import compute_importance, compute_output_ranges, observe_logits
from converter.runtime.heads import HEAD_FORMAT_NAMES, get_head_format
from converter.runtime.logits import to_logit
from converter.runtime.postprocessing import decode_outputs
from tests.runtime.detectors import make_detector, make_empty_outputs, make_random_outputs, split_heads

SURE = 30


def make_bin_logits(*distances):
    """YOLOv8's box logits, with each edge's weight shared evenly among the bins given."""
    return [SURE if index in edge else 0 for edge in distances for index in range(16)]


def make_single_object_outputs(detector, box, classes=(SURE, -SURE)):
    """In the cell at row 1, column 2, whose centre is at 40, 24."""
    outputs = make_empty_outputs(detector)
    (logits,) = split_heads(detector, outputs)
    logits.box[0, :, 1, 2], logits.classes[0, :, 1, 2] = box, classes
    if logits.objectness is not None:
        logits.objectness[0, :, 1, 2] = SURE
    return outputs


@pytest.mark.parametrize(
    ("format_name", "box", "xyxy"),
    [
        ("yolov3", (0, 0, math.log(2), 0), (24, 20, 56, 28)),
        ("yolov5", (0, 0, 0, 0), (32, 20, 48, 28)),
        ("yolov5", (SURE, -SURE, SURE, to_logit(0.25)), (24, 7, 88, 9)),
        ("yolox", (0.5, 0.5, 0, 0), (32, 16, 48, 32)),
        ("yolox", (-1, 2, math.log(3), math.log(0.5)), (-8, 44, 40, 52)),
        ("yolov8", make_bin_logits([1], [0], [2], [15]), (24, 24, 72, 264)),
        ("yolov8", make_bin_logits([0, 1], [1, 2], [0], [0, 1]), (32, 0, 40, 32)),
    ],
)
def test_one_box(format_name, box, xyxy):
    detector = make_detector(family=format_name)
    np.testing.assert_allclose(
        decode_outputs(make_single_object_outputs(detector, box), detector, 0.25).to_rows(),
        [(*xyxy, 1, 0)],
        atol=1e-4,
    )


@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_a_merged_class_is_one_box_with_its_best_members_score(format_name):
    detector = make_detector(classes=3, family=format_name, merged={"person": [0], "vehicle": [1, 2]})
    detections = decode_outputs(
        make_single_object_outputs(detector, 0, (-SURE, to_logit(0.6), to_logit(0.8))), detector, 0.25
    )
    assert detections.class_ids.tolist() == [1] and detections.scores[0] == pytest.approx(0.8)


@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_each_class_has_a_threshold(format_name):
    detector = make_detector(family=format_name, score=0.5, class_scores={"class 1": 0.1})
    detections = decode_outputs(
        make_single_object_outputs(detector, 0, (to_logit(0.4), to_logit(0.2))), detector, detector.thresholds
    )
    assert detections.class_ids.tolist() == [1]


@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_cutting_classes_changes_no_box_or_score(format_name):
    heads = [(16, [(16, 8), (9, 30)])] if get_head_format(format_name).uses_anchors else None
    whole = make_detector(heads=heads, classes=5, family=format_name)
    cut = make_detector(heads=heads, classes=5, family=format_name, merged={"d": [3], "b": [1]})
    outputs = make_random_outputs(whole, np.random.default_rng(0), objectness=1)
    channels = get_head_format(format_name).select_channels(cut.heads[0], 5, cut.source_class_indices)
    everything = decode_outputs(outputs, whole, 0.1)
    kept = decode_outputs(
        [output[:, actual] for output, actual in zip(outputs, channels, strict=True)], cut, 0.1
    )
    for new, old in enumerate(cut.source_class_indices):
        rows = kept[kept.class_ids == new].to_rows()[:, :5]
        assert len(rows) and np.array_equal(rows, everything[everything.class_ids == old].to_rows()[:, :5])


@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_the_class_count_follows_from_the_channels(format_name):
    actual = get_head_format(format_name)
    assert actual.infer_class_count(sum(actual.get_layout(3, 7).values()), 3) == 7
    assert actual.infer_class_count(sum(actual.get_layout(3, 0).values()), 3) is None


@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_importance_is_how_far_a_logit_moves_the_box(format_name):
    detector = make_detector(
        heads=[(16, [(40, 30)])] if get_head_format(format_name).uses_anchors else None, family=format_name
    )
    count = split_heads(detector, make_empty_outputs(detector))[0].box.shape[1]
    box = np.random.default_rng(0).normal(0.3, 0.5, count)

    def corners(logits):
        return (
            decode_outputs(make_single_object_outputs(detector, logits), detector, 0.25).xyxy[0].astype(float)
        )

    sides = np.tile(corners(box)[2:] - corners(box)[:2], 2)
    moves = [(corners(box + step) - corners(box - step)) / 0.1 / sides for step in 0.05 * np.eye(count)]
    (weights,) = split_heads(
        detector, compute_importance(make_single_object_outputs(detector, box), detector)
    )
    np.testing.assert_allclose(
        np.abs(weights.box[0, :, 1, 2]), 2**0.5 * np.linalg.norm(moves, axis=1), rtol=0.02, atol=1e-5
    )
    assert np.count_nonzero(weights.box) == count


@pytest.mark.parametrize("floor", [0.001, 0.005, 0.2])
@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_clipping_to_the_output_ranges_keeps_the_boxes_and_the_floor(format_name, floor):
    detector = make_detector(family=format_name)
    box = (
        np.tile(-np.abs(np.arange(16) - 5) * 3 + 12, 4) if format_name == "yolov8" else (0.3, -0.4, -6.5, 5.5)
    )
    outputs = make_single_object_outputs(detector, box, (to_logit(0.7), -SURE))
    ranges = compute_output_ranges([observe_logits(outputs, detector, floor)], detector, floor, 255)
    clipped = [
        output.clip(*ranges[name]) for output, name in zip(outputs, detector.get_output_shapes(), strict=True)
    ]
    before, after = (decode_outputs(heads, detector, floor).to_rows() for heads in (outputs, clipped))
    assert len(before) == 1
    np.testing.assert_allclose(after, before, rtol=0.011, atol=0.5)
    assert all(low > -SURE / 2 for low, _ in ranges.values())


@pytest.mark.parametrize("format_name", HEAD_FORMAT_NAMES)
def test_images_with_no_object_still_give_ranges_and_importance(format_name):
    detector = make_detector(family=format_name)
    outputs = make_empty_outputs(detector)
    ranges = compute_output_ranges([observe_logits(outputs, detector, 0.005)], detector, 0.005, 255)
    low, high = ranges[detector.heads[0].outputs[-1].name]
    assert to_logit(0.005) - 1 < low < to_logit(0.005) and high > 4
    assert any(weights.any() for weights in compute_importance(outputs, detector))
