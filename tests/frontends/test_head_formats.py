"""Every head format in every form, and the models that are rejected."""

from functools import partial

import numpy as np
import onnx
import pytest

from converter.common.errors import InputError
from converter.frontends.export import inspect_model
from converter.frontends.parity import create_unoptimized_session
from tests.frontends import generated_models
from tests.frontends.converting import assert_same_heads, convert, generate_image
from tests.frontends.generated_models import (
    ANCHORS,
    MASKS,
    add_attention,
    with_metadata,
    write_anchored_model,
    write_yolov8,
    write_yolox,
)

NO_ANCHORS = {"anchors": None, "masks": None}
FAMILIES = {
    "yolov5": (write_anchored_model, {"head": "yolov5", "anchors": ANCHORS, "masks": MASKS}),
    "yolox": (write_yolox, NO_ANCHORS),
    "yolov8": (write_yolov8, NO_ANCHORS),
}


@pytest.mark.parametrize(
    ("family", "classes"),
    [("yolov5", 2), ("yolox", 1), ("yolox", 4), ("yolox", 64), ("yolov8", 1), ("yolov8", 4), ("yolov8", 64)],
)
@pytest.mark.slow
def test_every_form_gives_the_same_file_with_the_raw_logits(family, classes, tmp_path):
    write, keys = FAMILIES[family]
    results = [
        convert(write(tmp_path / f"{form}.onnx", form, classes), tmp_path, classes=classes, **keys)
        for form in ("whole", "between", "rockchip", "bare")
    ]
    assert len({result.path.read_bytes() for result in results}) == 1
    assert (results[0].facts.head, results[0].facts.decode_read) == (family, True)
    raw = create_unoptimized_session(tmp_path / "bare.onnx").run(
        None, {"x": generate_image().transpose(0, 3, 1, 2)}
    )
    coarsest_first = sorted((output.transpose(0, 2, 3, 1) for output in raw), key=lambda y: y.shape[1])
    assert_same_heads(results[0].run_model(generate_image()), coarsest_first)


@pytest.mark.parametrize("classes", [1, 4])
def test_topology_gives_the_roles_where_channel_counts_cannot(classes, tmp_path):
    usual, backwards = (
        convert(
            write_yolox(tmp_path / "m.onnx", "bare", classes, order), tmp_path, classes=classes, **NO_ANCHORS
        )
        for order in ((0, 1, 2), (2, 1, 0))
    )
    assert usual.path.read_bytes() == backwards.path.read_bytes()


def test_a_low_bias_tells_64_classes_from_the_box(tmp_path):
    b = generated_models.OnnxBuilder()
    x = b.op("Relu", b.conv("x", 3, 8, 5, 4))
    path = b.save(tmp_path / "m.onnx", [b.op("Sub", b.conv(x, 8, 64), 9.0), b.conv(x, 8, 64)])
    box, classes = convert(path, tmp_path, classes=64, **NO_ANCHORS).run_model(generate_image())
    assert classes.mean() < -5 < box.mean()


def test_kept_classes_keep_their_logits(tmp_path):
    path = write_yolov8(tmp_path / "m.onnx", classes=3)
    whole = convert(path, tmp_path, classes=3, **NO_ANCHORS).run_model(generate_image())
    kept = convert(path, tmp_path, classes=3, keep_classes=["class2", "class0"], **NO_ANCHORS).run_model(
        generate_image()
    )
    assert_same_heads(kept, [y if y.shape[3] == 64 else y[..., [2, 0]] for y in whole], 1e-6)


@pytest.mark.parametrize("scale_first", [True, False])
def test_attention_works_at_another_size(scale_first, tmp_path, monkeypatch):
    middle = partial(add_attention, scale_first=scale_first)
    resized = convert(write_yolov8(tmp_path / "m.onnx", middle=middle), tmp_path, size=(24, 40), **NO_ANCHORS)
    assert resized.ops.keys() == {"Conv", "Relu", "Add", "Reshape", "Transpose", "MatMul", "Softmax"}
    onnx.checker.check_model(resized.path, full_check=True)
    monkeypatch.setattr(generated_models, "WIDTH", 24)
    monkeypatch.setattr(generated_models, "HEIGHT", 40)
    monkeypatch.setattr(
        generated_models, "OnnxBuilder", partial(generated_models.OnnxBuilder, (1, 3, 40, 24))
    )
    native = convert(
        write_yolov8(tmp_path / "n.onnx", "bare", middle=middle), tmp_path, size=(24, 40), **NO_ANCHORS
    )
    assert resized.path.read_bytes() == native.path.read_bytes()


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("{1: 'b', 0: \"a's\"}", ["a's", "b"]),
        ('["a", "b"]', ["a", "b"]),
        ("{0: 'too few'}", None),
        ("[str(1), str(2)]", None),
    ],
)
def test_class_names_are_parsed_from_the_metadata_and_never_run(names, classes, tmp_path):
    assert inspect_model(with_metadata(write_yolov8(tmp_path / "m.onnx"), names=names)).classes == classes


def test_an_open_input_size_comes_from_the_metadata(tmp_path):
    path = write_anchored_model(tmp_path / "m.onnx", shape=("n", 3, "h", "w"))
    assert inspect_model(path).size_wh is None
    facts = inspect_model(with_metadata(path, imgsz="[32, 64]"))
    assert (facts.size_wh, facts.anchors) == ((64, 32), ANCHORS)


def with_prototypes(b, rows, rectified=False):
    x = b.conv(b.conv("x", 3, 8, 3, 2), 8, 32)
    return [rows, b.op("Relu", x) if rectified else b.op("Mul", x, b.op("Sigmoid", x))]


def select_top_boxes(b, rows):
    return b.op("TopK", rows, np.array([10]), axis=2, outputs=2)


@pytest.mark.parametrize(
    ("settings", "metadata", "cause"),
    [
        ({}, {"task": "segment"}, "segmentation"),
        ({}, {"task": "pose"}, "pose"),
        ({}, {"task": "obb"}, "oriented boxes"),
        ({}, {"task": "detect", "end2end": "True"}, "end-to-end"),
        ({"extra": 32}, {}, "segmentation"),
        ({"extra": 32, "after": with_prototypes}, {}, "segmentation"),
        ({"extra": 32, "after": partial(with_prototypes, rectified=True)}, {}, "segmentation"),
        ({"extra": 51, "classes": 1}, {}, "pose"),
        ({"extra": 1, "classes": 15}, {}, "oriented boxes"),
        ({"extra": 1, "classes": 4}, {}, "oriented boxes"),
        ({"after": select_top_boxes}, {}, "end-to-end"),
    ],
)
def test_other_tasks_are_rejected_by_name(settings, metadata, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        inspect_model(with_metadata(write_yolov8(tmp_path / "m.onnx", **settings), **metadata))


def test_a_gaussian_head_is_named(tmp_path):
    with pytest.raises(InputError, match="Gaussian"):
        convert(write_anchored_model(tmp_path / "m.onnx", "bare", classes=6), tmp_path, classes=2)
