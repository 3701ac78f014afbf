import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import CheckError, InputError
from converter.frontends.export import inspect_model
from converter.frontends.files import list_model_files
from converter.frontends.parity import create_unoptimized_session
from converter.graph import canonical
from tests.frontends.converting import assert_same_heads, convert, expect_input_error, generate_image
from tests.frontends.networks import OnnxBuilder


def write_detector(directory, middle=lambda b, x: x, **settings):
    builder = OnnxBuilder(**settings)
    return builder.save(directory / "model.onnx", builder.heads(middle=middle))


def test_open_nhwc_input_becomes_the_canonical_form(tmp_path):
    b = OnnxBuilder(shape=("n", "h", "w", 3), opset=18)
    heads = b.heads(
        b.op("Transpose", "x", perm=[0, 3, 1, 2]), lambda b, x: b.op("Mish", b.op("HardSwish", x))
    )
    path = b.save(tmp_path / "model.onnx", [b.op("Transpose", head, perm=[0, 2, 3, 1]) for head in heads])
    converted = convert(path, tmp_path, size=(96, 32))
    model = onnx.load(converted.path)
    onnx.checker.check_model(model, full_check=True)
    graph = model.graph
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*graph.input, *graph.output)
    }
    assert shapes == {"images": [1, 3, 32, 96], "head_0": [1, 21, 4, 12], "head_1": [1, 21, 8, 24]}
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (6, [11])
    assert [node.name for node in graph.node] == [
        *("conv0", "hardsigmoid0", "mul0", "softplus0", "tanh0", "mul1", "head_0", "head_1")
    ]
    assert all(re.fullmatch(r"[a-z]\w*", tensor.name) for tensor in graph.initializer)
    assert len(graph.value_info) == len(graph.node) - 2
    assert converted.facts.size_wh is None


def test_a_fixed_size_file_converts_to_another_size(tmp_path):
    def middle(b, x):
        small = b.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        return b.op("Add", x, b.op("Resize", small, "", "", [1, 8, 8, 16]))

    converted = convert(write_detector(tmp_path, middle), tmp_path, size=(32, 96))
    assert [head.shape for head in converted.run_model(generate_image((32, 96)))] == [
        (1, 12, 4, 21),
        (1, 24, 8, 21),
    ]


@pytest.mark.parametrize(
    ("opset", "middle", "added"),
    [
        (17, lambda b, x: b.op("LRN", b.op("Softsign", x), size=3), {"LRN", "Softsign"}),
        (
            17,
            lambda b, x: b.op("Pad", b.op("Slice", x, [1], [99], [2]), [0, 0, 1, 0, 0, 0, 0, 0], mode="edge"),
            {"Pad", "Slice"},
        ),
        (
            9,
            lambda b, x: b.op(
                "Upsample",
                b.op("MaxPool", b.op("Clip", x, min=0.0, max=6.0), kernel_shape=[2, 2], strides=[2, 2]),
                [1.0, 1, 2, 2],
            ),
            {"Clip", "MaxPool", "Resize"},
        ),
    ],
)
def test_other_operators_and_opsets_are_carried(opset, middle, added, tmp_path):
    assert convert(write_detector(tmp_path, middle, opset=opset), tmp_path).ops.keys() == {"Conv", *added}


def test_half_precision_and_external_data(tmp_path):
    b = OnnxBuilder(dtype=np.float16)
    path = b.save(
        tmp_path / "model.onnx", b.heads(), save_as_external_data=True, location="w.data", size_threshold=0
    )
    assert list_model_files(path) == [path, tmp_path / "w.data"]
    assert {tensor.data_type for tensor in convert(path, tmp_path).graph.initializer} == {
        onnx.TensorProto.FLOAT
    }
    (tmp_path / "w.data").unlink()
    with expect_input_error(ErrorCode.FILE_UNREADABLE, r"w\.data does not exist"):
        list_model_files(path)


def test_kept_classes_keep_their_scores(tmp_path):
    path = write_detector(tmp_path)
    whole = convert(path, tmp_path).run_model(generate_image())
    kept = convert(path, tmp_path, keep_classes=["class1"]).run_model(generate_image())
    assert_same_heads(kept, [np.delete(head, [5, 12, 19], axis=3) for head in whole], 1e-6)


def test_a_slightly_wrong_conversion_fails_the_check(tmp_path, monkeypatch):
    def perturb_weights(node, alone):
        return node.with_inputs(alpha=0.099) if node.op == "LeakyRelu" else None

    monkeypatch.setattr(canonical, "_PASSES", (*canonical._PASSES, perturb_weights))
    with pytest.raises(CheckError, match="differs from ONNX Runtime"):
        convert(write_detector(tmp_path, lambda b, x: b.op("LeakyRelu", x, alpha=0.1)), tmp_path)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda b, x: b.op("DequantizeLinear", b.op("QuantizeLinear", x, 0.1), 0.1), "already quantized"),
        (
            lambda b, x: b.op("Own", x, domain="custom"),
            "operator custom.Own .* The node is custom.Own '/model.1/Own:0'",
        ),
        (lambda b, x: b.op("Reshape", x, [1, 8, 16, 8]), "reshaping .* reads Reshape '/model.1/Reshape:0'"),
        (lambda b, x: b.op("Mul", x, np.nan), "not finite"),
    ],
)
def test_errors_name_the_cause(middle, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        convert(write_detector(tmp_path, middle), tmp_path)


def test_a_batch_size_that_is_written_into_the_network_is_named(tmp_path):
    path = write_detector(tmp_path, lambda b, x: b.op("Reshape", x, [4, 8, 8, 16]), shape=(4, 3, 32, 64))
    with pytest.raises(InputError, match="batch size of 1"):
        inspect_model(path)


def test_a_classifier_and_a_truncated_file_are_named(tmp_path):
    b = OnnxBuilder()
    pooled = b.op("Flatten", b.op("GlobalAveragePool", b.op("Relu", b.conv("x", 3, 21))))
    path = b.save(tmp_path / "model.onnx", [b.op("MatMul", pooled, np.ones((21, 10)))])
    with pytest.raises(InputError, match="classifier"):
        inspect_model(path)
    path.write_bytes(path.read_bytes()[:600])
    with expect_input_error(ErrorCode.MODEL_CORRUPT):
        inspect_model(path)


@pytest.mark.slow
def test_the_calling_process_imports_no_framework():
    modules = [
        "frontends.export",
        "frontends.keras.read",
        "frontends.onnx_file",
        "frontends.openvino_ir",
        "frontends.tensorflow_file",
    ]
    script = "".join(f"import converter.{module}\n" for module in modules)
    script += "import sys; print({'tensorflow', 'keras', 'tf_keras', 'openvino'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def add_focus(b):
    starts = ([0, 0], [1, 0], [0, 1], [1, 1])
    return b.op(
        "Concat", *(b.op("Slice", "x", start, [999, 999], [2, 3], [2, 2]) for start in starts), axis=1
    )


@pytest.mark.parametrize(
    "stem", [add_focus, lambda b: b.op("SpaceToDepth", b.op("Div", "x", 255.0), blocksize=2)]
)
def test_focus_and_its_convolution_become_one(stem, tmp_path):
    b = OnnxBuilder()
    x = b.op("Relu", b.conv(stem(b), 12, 8, 3, 2))
    path = b.save(tmp_path / "model.onnx", [b.conv(x, 8, 21), b.conv(x, 8, 21, 3, 2)])
    assert convert(path, tmp_path, size=(96, 64)).ops == {"Conv": 3, "Relu": 1}


def test_an_expanded_gate_is_broadcast_at_any_size(tmp_path):
    def middle(b, x):
        gate = b.op("Sigmoid", b.conv(b.op("GlobalAveragePool", x), 8, 8))
        return b.op("Mul", x, b.op("Expand", gate, b.op("Shape", x)))

    converted = convert(write_detector(tmp_path, middle), tmp_path, size=(32, 96))
    assert converted.ops.keys() == {"Conv", "GlobalAveragePool", "Sigmoid", "Mul"}


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (2, {}),
        (3, {"pads": [1] * 4, "output_padding": [1, 1]}),
        (3, {"auto_pad": "SAME_UPPER"}),
        (3, {"output_shape": [8, 16]}),
        (4, {"pads": [1] * 4, "group": 8}),
    ],
)
def test_transposed_convolutions(size, settings, tmp_path):
    def middle(b, x):
        weights = b.random.normal(0, 0.3, (8, 8 // settings.get("group", 1), size, size))
        larger = b.op("ConvTranspose", b.conv(x, 8, 8, 3, 2), weights, strides=[2, 2], **settings)
        return b.op("Add", x, b.op("Mul", larger, np.arange(8.0).reshape(8, 1, 1)))

    assert convert(write_detector(tmp_path, middle), tmp_path, size=(32, 96)).ops["ConvTranspose"] == 1


@pytest.mark.parametrize(
    ("shape", "to_nchw", "channels"),
    [
        ((1, 1, 32, 64), lambda b: "x", 1),
        ((1, 32, 64, 1), lambda b: b.op("Reshape", "x", [1, 1, 32, 64]), 1),
        ((3, 32, 64), lambda b: b.op("Unsqueeze", "x", [0]), 3),
        ((32, 64, 3), lambda b: b.op("Transpose", b.op("Unsqueeze", "x", [0]), perm=[0, 3, 1, 2]), 3),
    ],
)
def test_gray_input_and_input_with_no_batch_axis(shape, to_nchw, channels, tmp_path):
    b = OnnxBuilder(shape)
    x = b.conv(to_nchw(b), channels, 8, 5, 4)
    converted = convert(b.save(tmp_path / "model.onnx", [b.conv(x, 8, 21), b.conv(x, 8, 21, 3, 2)]), tmp_path)
    assert converted.facts.input_channels == channels
    assert create_unoptimized_session(converted.path).get_inputs()[0].shape == [1, channels, 32, 64]
