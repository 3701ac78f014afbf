"""A graph's decode matches a head format only if it accounts for every class channel."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from converter.common.error_codes import ErrorCode
from converter.config import Postprocess, load_config
from converter.frontends.decode import postprocessing
from converter.frontends.describe import describe_detector
from converter.frontends.export import inspect_model
from converter.scaffold.write import init
from tests.frontends.converting import convert, expect_input_error
from tests.frontends.generated_models import (
    HEIGHT,
    STRIDES,
    apply_sigmoid,
    make_grid,
    with_metadata,
    write_anchored_model,
    write_yolov8,
)


def transform_channel(index, transform, class_count):
    """A `score` function that applies `transform` to one class logit and a sigmoid to the others."""

    def compute_scores(b, logits):
        channels = b.op("Split", logits, [1] * class_count, axis=4, outputs=class_count)
        parts = [
            (transform if at == index else apply_sigmoid)(b, channel) for at, channel in enumerate(channels)
        ]
        return b.op("Concat", *parts, axis=4)

    return compute_scores


@pytest.mark.parametrize("squash", [False, True], ids=["YOLOv5-face", "sigmoid offsets"])
def test_landmarks_are_rejected_by_name(tmp_path, squash):
    strides = iter(STRIDES)

    def decode_landmarks(b, logits):
        stride = next(strides)
        points, scores = b.op("Split", logits, [10, 1], axis=4, outputs=2)
        offsets = b.op("Mul", apply_sigmoid(b, points) if squash else points, 12.0)
        points = b.op("Add", offsets, np.tile(make_grid(stride, height=HEIGHT) * stride, 5))
        return b.op("Concat", points, apply_sigmoid(b, scores), axis=4)

    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "a model with landmarks"):
        inspect_model(write_anchored_model(tmp_path / "m.onnx", classes=11, score=decode_landmarks))


def test_bare_heads_with_ten_extra_channels_mention_landmarks(tmp_path):
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "five landmarks"):
        convert(write_anchored_model(tmp_path / "m.onnx", "bare", classes=11), tmp_path, classes=1)


@pytest.mark.parametrize(
    "transform",
    [
        lambda b, t: b.op("Identity", t),
        lambda b, t: b.op("Exp", t),
        lambda b, t: b.op("Mul", apply_sigmoid(b, t), 0.5),
        lambda b, t: b.op("Mul", b.op("Sub", apply_sigmoid(b, t), 0.5), 3.14),
        lambda b, t: b.op("Mul", t, 0.0),
    ],
    ids=["mask coefficient", "distance", "class weight", "angle", "suppressed class"],
)
def test_one_unexplained_channel_among_many_is_rejected(tmp_path, transform):
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "1 of 20 class channels are unexplained"):
        inspect_model(
            write_anchored_model(tmp_path / "m.onnx", classes=20, score=transform_channel(19, transform, 20))
        )


def test_rescaled_anchor_free_class_is_rejected(tmp_path):
    weights = np.array([1.0] * 23 + [0.5])[:, None]
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "1 of 20 class channels"):
        inspect_model(
            write_yolov8(tmp_path / "m.onnx", classes=20, after=lambda b, x: [b.op("Mul", x, weights)])
        )


def test_single_class_with_another_formula_is_rejected(tmp_path):
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "1 of 1 class channels"):
        inspect_model(
            write_anchored_model(tmp_path / "m.onnx", classes=1, score=lambda b, t: b.op("Tanh", t))
        )


def test_scores_in_percent_are_accepted(tmp_path):
    path = write_anchored_model(
        tmp_path / "m.onnx", after=lambda b, boxes, scores: [boxes, b.op("Mul", scores, 100.0)]
    )
    assert inspect_model(path).decode_read


def test_programming_error_in_an_operator_is_not_hidden(tmp_path, monkeypatch):
    def raise_key_error(step, values):
        raise KeyError("injected")

    monkeypatch.setitem(postprocessing._CUSTOM_EVALUATORS, "Softmax", raise_key_error)
    with pytest.raises(KeyError, match="injected"):
        inspect_model(write_yolov8(tmp_path / "m.onnx"))


def drop_class_channel(b, boxes, scores):
    return [boxes, b.op("Slice", scores, [0], [1], [2])]


def multiply_scores(b, boxes, scores):
    return [boxes, b.op("Mul", *b.op("Split", scores, [1, 1], axis=2, outputs=2))]


def load_initial_config(path):
    with_metadata(path, names="['plate']")
    return load_config(init(path, path.with_suffix(".yaml"), ["rv1126b"]))


@pytest.mark.parametrize(("ending", "expected"), [(drop_class_channel, True), (multiply_scores, False)])
def test_one_class_is_scored_as_the_graph_scores_it(tmp_path, ending, expected):
    path = write_anchored_model(tmp_path / "m.onnx", classes=1, after=ending)
    config, facts = load_initial_config(path), inspect_model(path)
    assert config.postprocess.objectness_only is expected
    default_config = config.model_copy(update={"postprocess": Postprocess()})
    assert describe_detector(default_config, facts).objectness_only is expected


def test_config_may_not_use_a_class_channel_that_the_graph_ignores(tmp_path):
    path = write_anchored_model(tmp_path / "m.onnx", classes=1, after=drop_class_channel)
    with expect_input_error(ErrorCode.CONFIG_MISMATCH, "ignores the class channel"):
        convert(path, tmp_path, classes=1, anchors=None, masks=None, postprocess={"objectness_only": False})


@pytest.mark.parametrize(("class_bias", "expected"), [(0, True), (4.1, False)], ids=["YOLOv7", "YOLOv5"])
def test_init_notices_untrained_class_weights(tmp_path, class_bias, expected):
    model = onnx.load(path := write_anchored_model(tmp_path / "m.onnx", classes=1))
    for tensor in model.graph.initializer:
        if tensor.dims[:1] == [18]:
            values = numpy_helper.to_array(tensor).copy()
            values[5::6] = values[5::6] * 1e-3 + (class_bias if values.ndim == 1 else 0)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, path)
    assert load_initial_config(path).postprocess.objectness_only is expected
