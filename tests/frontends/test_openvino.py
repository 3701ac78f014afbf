import subprocess
import sys
from functools import partial

import pytest

from converter.common.errors import InputError
from converter.frontends.export import inspect_model
from converter.frontends.runners.openvino_model import import_openvino
from tests.frontends.converting import assert_same_heads, convert, generate_image
from tests.frontends.generated_models import add_attention, write_anchored_model, write_yolov8, write_yolox
from tests.frontends.networks import OnnxBuilder

pytestmark = pytest.mark.slow


def add_middle_layers(b, x):
    x = b.op("HardSwish", b.op("Conv", x, b.random.normal(0, 0.3, (8, 1, 3, 3)), group=8, pads=[1] * 4))
    x = b.op("Mul", x, b.op("Sigmoid", b.conv(b.op("ReduceMean", x, axes=[2, 3]), 8, 8)))
    left, right = b.op("Split", x, [3, 5], axis=1, outputs=2)
    x = b.op("Concat", b.op("Clip", right, 0.0, 6.0), b.op("LeakyRelu", left, alpha=0.1), axis=1)
    small = b.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    return b.op("Resize", small, "", [1.0, 1, 2, 2], mode="linear")


def write_ir(directory, shape=(1, 3, 32, 64), half=False):
    b, ov = OnnxBuilder(shape), import_openvino()
    source = b.save(directory / "model.onnx", b.heads(middle=add_middle_layers))
    ov.save_model(ov.Core().read_model(source), directory / "model.xml", compress_to_fp16=half)
    return directory / "model.xml"


@pytest.mark.parametrize(("shape", "half"), [((1, 3, 32, 64), True), (("n", 3, "h", "w"), False)])
def test_ir_gives_the_heads_of_the_model_that_it_was_made_from(shape, half, tmp_path):
    converted = convert(write_ir(tmp_path, shape, half), tmp_path)
    expected = convert(tmp_path / "model.onnx", tmp_path).run_model(generate_image())
    assert_same_heads(converted.run_model(generate_image()), expected, 5e-3 if half else 1e-5)
    assert converted.facts.anchors is None


@pytest.mark.parametrize(
    ("suffix", "change", "cause"),
    [
        (".bin", lambda data: data[:-500], r"model\.bin is truncated"),
        (".xml", lambda data: data[:-500], r"model\.xml is truncated"),
        (".xml", lambda data: data.replace(b'version="11"', b'version="7"'), "version 7"),
        (".xml", lambda data: data.replace(b'type="Sigmoid"', b'type="FakeQuantize"'), "already quantized"),
    ],
)
def test_errors_name_the_cause(suffix, change, cause, tmp_path):
    path = write_ir(tmp_path)
    path.with_suffix(suffix).write_bytes(change(path.with_suffix(suffix).read_bytes()))
    with pytest.raises(InputError, match=cause):
        inspect_model(path)


def test_the_telemetry_package_is_never_imported(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("print('imported')")
    script = (
        "from converter.frontends.runners.openvino_model import *; import_openvino().Core(); print('done')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "done\n"


@pytest.mark.parametrize(
    ("write_onnx", "head"),
    [
        (write_anchored_model, "yolov5"),
        (write_yolox, "yolox"),
        (partial(write_yolov8, middle=add_attention), "yolov8"),
    ],
)
def test_each_head_format_as_ir_has_its_decode_read(write_onnx, head, tmp_path):
    ov, source = import_openvino(), write_onnx(tmp_path / "model.onnx")
    ov.save_model(ov.Core().read_model(source), tmp_path / "model.xml", compress_to_fp16=False)
    (tmp_path / "metadata.yaml").write_text("task: detect\nnames:\n  0: cat\n  1: dog\n")
    ir, original = (
        convert(path, tmp_path, anchors=None, masks=None) for path in (tmp_path / "model.xml", source)
    )
    assert (ir.facts.head, ir.facts.decode_read, ir.facts.classes) == (head, True, ["cat", "dog"])
    assert ir.facts.anchors == original.facts.anchors
    assert_same_heads(ir.run_model(generate_image()), original.run_model(generate_image()))
