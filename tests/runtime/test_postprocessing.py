import math

import numpy as np
import pytest

from converter.runtime.postprocessing import decode_outputs, postprocess_outputs
from converter.runtime.preprocessing import compute_letterbox
from tests.runtime.detectors import VARIED, make_detector, make_empty_outputs, make_random_outputs

SURE = 30


def apply_sigmoid(x):
    return 1 / (1 + math.exp(-x))


def decode_by_loop(outputs, detector, threshold):
    """Darknet's formulas, one cell at a time, in double precision."""
    rows, width = [], 5 + len(detector.classes)
    for output, head in zip(outputs, detector.heads, strict=True):
        for anchor, row, column in np.ndindex(len(head.anchors_wh), *output.shape[2:]):
            tx, ty, tw, th, objectness, *classes = output[0, anchor * width :][:width, row, column].tolist()
            x = (column + apply_sigmoid(tx) * head.scale_xy - (head.scale_xy - 1) / 2) * head.stride
            y = (row + apply_sigmoid(ty) * head.scale_xy - (head.scale_xy - 1) / 2) * head.stride
            w, h = math.exp(tw) * head.anchors_wh[anchor][0], math.exp(th) * head.anchors_wh[anchor][1]
            for class_id, value in enumerate(classes):
                score = apply_sigmoid(objectness) * (1 if detector.objectness_only else apply_sigmoid(value))
                if score > threshold:
                    rows.append((x - w / 2, y - h / 2, x + w / 2, y + h / 2, score, class_id))
    return np.array(rows)


def make_single_cell_outputs(detector, row, column, values):
    (head,) = make_empty_outputs(detector)
    head[0, :, row, column] = values
    return [head]


@pytest.mark.parametrize("score", [0.005, 0.25, 0.8])
@pytest.mark.parametrize("kind", VARIED)
def test_agrees_with_a_plain_loop(kind, score):
    detector = VARIED[kind]
    outputs = make_random_outputs(detector, np.random.default_rng(0), objectness=0)
    expected, detections = (
        decode_by_loop(outputs, detector, score),
        decode_outputs(outputs, detector, score).to_rows(),
    )
    assert len(expected) > 0
    np.testing.assert_allclose(detections[:, :4], expected[:, :4], atol=1e-3)
    np.testing.assert_allclose(detections[:, 4:], expected[:, 4:], rtol=1e-5)


@pytest.mark.parametrize(
    ("scale_xy", "values", "rows"),
    [
        pytest.param(1, (0, 0, 0, 0, SURE, SURE, -SURE), [(32, 20, 48, 28, 1, 0)], id="the anchor"),
        pytest.param(1, (SURE, -SURE, 0, 0, SURE, SURE, -SURE), [(40, 12, 56, 20, 1, 0)], id="cell's corner"),
        pytest.param(2, (SURE, -SURE, 0, 0, SURE, SURE, -SURE), [(48, 4, 64, 12, 1, 0)], id="scale_xy"),
        pytest.param(1, (0, 0, math.log(2), 0, SURE, -SURE, 0), [(24, 20, 56, 28, 0.5, 1)], id="wider"),
        pytest.param(
            1,
            (0, 0, 0, 0, SURE, 0, SURE),
            [(32, 20, 48, 28, 0.5, 0), (32, 20, 48, 28, 1, 1)],
            id="two labels",
        ),
        pytest.param(1, (0, 0, 0, 0, 0, 0, 0), [], id="exactly the threshold"),
        pytest.param(1, (0, 0, 0, 0, -SURE, SURE, SURE), [], id="no object"),
    ],
)
def test_one_cell(scale_xy, values, rows):
    detector = make_detector(heads=[(16, [(16, 8)], scale_xy)])
    detections = decode_outputs(make_single_cell_outputs(detector, 1, 2, values), detector, 0.25)
    np.testing.assert_allclose(detections.to_rows(), np.reshape(rows, (-1, 6)), atol=1e-5)


@pytest.mark.parametrize(("objectness_only", "scores"), [(True, [0.5]), (False, [])])
def test_objectness_only_ignores_an_untrained_class_channel(objectness_only, scores):
    detector = make_detector(classes=1, objectness_only=objectness_only)
    detections = decode_outputs(make_single_cell_outputs(detector, 0, 0, (0, 0, 0, 0, 0, -5)), detector, 0.25)
    assert detections.scores.tolist() == scores
    assert not detections.class_ids.any()


@pytest.mark.parametrize(
    ("resize", "image_wh", "row", "boxes"),
    [
        pytest.param("letterbox", (640, 320), 1, [(320, 200, 480, 280)], id="no padding"),
        pytest.param("letterbox", (320, 320), 1, [(160, 200, 320, 280)], id="padding at the sides"),
        pytest.param("letterbox", (640, 160), 1, [(320, 120, 480, 160)], id="clipped"),
        pytest.param("letterbox", (640, 80), 1, [], id="touches the photo"),
        pytest.param("letterbox_top_left", (640, 160), 0, [(320, 40, 480, 120)], id="top left"),
        pytest.param("letterbox_top_left", (640, 160), 1, [], id="in the padding"),
        pytest.param("stretch", (128, 320), 1, [(64, 200, 96, 280)], id="stretch"),
    ],
)
def test_boxes_are_mapped_to_image_pixels(resize, image_wh, row, boxes):
    detector = make_detector(resize=resize)
    outputs = make_single_cell_outputs(detector, row, 2, (0, 0, 0, 0, SURE, SURE, -SURE))
    detections = postprocess_outputs(outputs, detector, compute_letterbox(image_wh, detector.input))
    np.testing.assert_array_equal(detections.xyxy, np.reshape(boxes, (-1, 4)))


@pytest.mark.filterwarnings("error")
def test_huge_logits_overflow_nothing():
    detector = make_detector()
    outputs = make_single_cell_outputs(detector, 0, 0, (-1e4, 1e4, 1e4, 1e4, 1e4, 1e4, -1e4))
    detections = postprocess_outputs(outputs, detector, compute_letterbox((640, 320), detector.input))
    assert detections.to_rows().tolist() == [[0, 0, 640, 320, 1, 0]]


def test_a_score_argument_overrides_the_detectors_thresholds():
    detector = make_detector(classes=1, score=0.6, max_boxes=3)
    (head,) = make_empty_outputs(detector)
    head[0, 5] = SURE
    head[0, 4, 0] = -1, 2, 0, 1
    placement = compute_letterbox((64, 32), detector.input)
    assert postprocess_outputs([head], detector, placement).xyxy[:, 0].tolist() == [16, 48]
    assert postprocess_outputs([head], detector, placement, 0.1).xyxy[:, 0].tolist() == [16, 48, 32]
