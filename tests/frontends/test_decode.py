"""Reading the decode after a graph's heads, and holding the config to it."""

from functools import partial

import numpy as np
import onnx
import pytest

from converter.common.error_codes import ErrorCode
from converter.frontends.export import inspect_model
from tests.frontends import generated_models
from tests.frontends.converting import convert, expect_input_error
from tests.frontends.generated_models import (
    ANCHORS,
    MASKS,
    apply_exp,
    make_grid,
    write_anchored_model,
    write_yolov8,
    write_yolox,
)

FROM_THE_FILE = {"anchors": None, "masks": None}
write_yolov3 = partial(write_anchored_model, size=apply_exp, scale_xy=1.0)


def to_corners(b, boxes):
    xy, wh = b.op("Split", boxes, [2, 2], axis=2, outputs=2)
    half = b.op("Mul", wh, 0.5)
    return b.op("Concat", b.op("Sub", xy, half), b.op("Add", xy, half), axis=2)


def multiply_scores(b, scores):
    return b.op("Mul", *b.op("Split", scores, [1, 2], axis=2, outputs=2))


def with_nms(b, boxes, scores):
    return [
        b.op(
            "NonMaxSuppression",
            to_corners(b, boxes),
            b.op("Transpose", multiply_scores(b, scores), perm=[0, 2, 1]),
        )
    ]


ENDINGS = {
    "centres and sizes in pixels": lambda b, boxes, scores: [boxes, scores],
    "normalised corners, y first": lambda b, boxes, scores: [
        b.op("Gather", b.op("Div", to_corners(b, boxes), [64.0, 32, 64, 32]), [1, 0, 3, 2], axis=2),
        multiply_scores(b, scores),
    ],
    "clipped corners": lambda b, boxes, scores: [b.op("Clip", to_corners(b, boxes), 0.0, 32.0), scores],
    "a letterbox undone": lambda b, boxes, scores: [
        b.op("Mul", b.op("Sub", to_corners(b, boxes), [0.0, 6, 0, 6]), 3.0),
        scores,
    ],
    "the best class": lambda b, boxes, scores: [
        boxes,
        b.op("ReduceMax", multiply_scores(b, scores), axes=[2]),
    ],
    "NMS": with_nms,
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("write", "head", "scale"),
    [
        (write_anchored_model, "yolov5", 2),
        (write_yolov3, "yolov3", 1),
        (partial(write_yolov3, scale_xy=1.05), "yolov3", 1.05),
    ],
)
def test_the_decode_gives_head_format_anchors_masks_and_scale(write, head, scale, ending, tmp_path):
    facts = inspect_model(write(tmp_path / "m.onnx", after=ENDINGS[ending]))
    assert (facts.head, facts.class_count, facts.decode_read) == (head, 2, True)
    assert (facts.anchors, facts.masks, facts.scale_xy) == (ANCHORS, MASKS, [scale] * 2)


@pytest.mark.parametrize(
    "settings", [{"dtype": np.float16}, {"classes": 1}, {"classes": 80}, {"classes": 10}]
)
def test_precision_and_class_count_do_not_matter(settings, tmp_path):
    facts = inspect_model(write_anchored_model(tmp_path / "m.onnx", **settings))
    assert (facts.head, facts.anchors, facts.class_count) == ("yolov5", ANCHORS, settings.get("classes", 2))


@pytest.mark.parametrize(
    ("write", "form", "head"),
    [
        (write_anchored_model, "rockchip", "yolov5"),
        (write_anchored_model, "between", "yolov5"),
        (write_yolov3, "between", "yolov3"),
        (write_anchored_model, "bare", None),
    ],
)
def test_part_of_a_decode_gives_the_head_format_at_most(write, form, head, tmp_path):
    facts = inspect_model(write(tmp_path / "m.onnx", form))
    assert (facts.head, facts.anchors, facts.scale_xy, facts.decode_read) == (head, None, None, False)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (partial(write_yolov3, score=lambda b, t: b.op("Softmax", t, axis=4)), "softmax over the classes"),
        (
            partial(write_yolov3, form="between", score=lambda b, t: b.op("Softmax", t, axis=4)),
            "softmax over",
        ),
        (
            partial(write_anchored_model, score=lambda b, t: b.op("Sqrt", b.op("Sigmoid", t))),
            "scores are not the sigmoids",
        ),
        (partial(write_anchored_model, size=lambda b, t: b.op("Softplus", t)), "box sizes"),
        (partial(write_anchored_model, size=lambda b, t: b.op("Pow", b.op("Exp", t), 2.0)), "box sizes"),
        (partial(write_anchored_model, size=lambda b, t: b.op("Pow", b.op("Sigmoid", t), 3.0)), "box sizes"),
        (
            partial(write_anchored_model, cells=lambda stride: make_grid(stride) + 0.5),
            "boxes lie 4 pixels from",
        ),
        (partial(write_anchored_model, cells=lambda stride: make_grid(stride)[..., ::-1]), "another grid"),
        (partial(write_yolox, offset=0.5), "boxes lie 4 pixels from those of yolox"),
        (partial(write_yolov8, bins=range(1, 17)), "sizes are 16 pixels off"),
        (partial(write_yolov8, bins=range(0, 32, 2)), "scales its centers or sizes"),
    ],
)
def test_another_decode_is_rejected_with_what_differs(write, cause, tmp_path):
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, cause):
        inspect_model(write(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"head": "yolov3"}, "those of yolov5"),
        ({"masks": MASKS[::-1]}, "anchors at stride 8 are"),
        ({"anchors": [[2 * w, 2 * h] for w, h in ANCHORS]}, "anchors at stride 8 are"),
        ({"postprocess": {"scale_xy": 1}}, r"scale_xy is \[1.0, 1.0\], but"),
    ],
)
def test_a_config_that_contradicts_the_decode_is_rejected(keys, cause, tmp_path):
    with expect_input_error(ErrorCode.CONFIG_MISMATCH, cause):
        convert(write_anchored_model(tmp_path / "m.onnx"), tmp_path, **FROM_THE_FILE | keys)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"anchors": np.round(ANCHORS[::-1]).tolist()},
        {"head": "yolov5", "anchors": ANCHORS, "masks": MASKS},
    ],
)
def test_a_config_may_repeat_the_decode(keys, tmp_path):
    assert convert(
        write_anchored_model(tmp_path / "m.onnx"), tmp_path, **FROM_THE_FILE | keys
    ).facts.decode_read


def test_a_gaussian_decode_is_named(tmp_path):
    b = generated_models.OnnxBuilder()
    head = b.conv("x", 3, 9 + 2, 5, 4)
    xy, wh, scores = (b.op("Gather", head, channels, axis=1) for channels in ([0, 2], [4, 6], [8, 9, 10]))
    path = b.save(tmp_path / "m.onnx", [b.op("Sigmoid", xy), b.op("Exp", wh), b.op("Sigmoid", scores)])
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "Gaussian head"):
        inspect_model(path)


def test_anchors_that_grow_with_an_open_input_size_are_read_at_the_configs(tmp_path):
    """As in yolov3-tf2, whose boxes and anchors are fractions of the input."""
    b = generated_models.OnnxBuilder(shape=(1, 3, "h", "w"))
    head = b.op("Transpose", b.conv("x", 3, 7, 5, 4), perm=[0, 2, 3, 1])
    xy, wh, scores = b.op("Split", head, [2, 2, 3], axis=3, outputs=3)
    side = b.op("Cast", b.op("Gather", b.op("Shape", head), 1), to=onnx.TensorProto.FLOAT)
    steps = b.op("Range", 0.0, side, 1.0)
    cells = b.op(
        "Add",
        *(
            b.op("Mul", b.op("Reshape", steps, shape), np.eye(2)[axis])
            for axis, shape in enumerate(([-1, 1], [-1, 1, 1]))
        ),
    )
    xy, wh = (
        b.op("Div", b.op("Add", b.op("Sigmoid", xy), cells), side),
        b.op("Mul", b.op("Exp", wh), [0.25, 0.5]),
    )
    path = b.save(tmp_path / "m.onnx", [xy, wh, b.op("Sigmoid", scores)])
    assert inspect_model(path).anchors is None
    assert convert(path, tmp_path, size=(64, 64), **FROM_THE_FILE).facts.anchors == [(16, 32)]


def test_a_decode_that_cannot_be_run_is_noted_and_cut(tmp_path):
    b = generated_models.OnnxBuilder()
    path = b.save(tmp_path / "m.onnx", [b.op("YoloLayer", *b.heads(), domain="plugin")])
    facts = convert(path, tmp_path).facts
    assert (facts.head, facts.decode_read) == (None, False)
    assert "only as far as plugin.YoloLayer" in facts.notes[0]
