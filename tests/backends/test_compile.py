"""Generated models straight through the backends: on the real toolkit2, and on the other's double."""

from dataclasses import replace

import numpy as np
import pytest

from converter.backends.compile import build_artifact
from converter.backends.process import ToolkitProcesses
from converter.backends.rknn2 import Toolkit2
from converter.backends.simulator import SimulatorBackend
from converter.backends.toolkit import CompileRequest
from converter.environments.toolkits import find_toolkit
from converter.graph import layers
from converter.graph.graph import Graph
from converter.graph.node import make_input, make_node
from converter.graph.onnx_io import write_onnx
from converter.graph.runtime import OnnxRunner
from converter.quantization.minmax import (
    compute_normal_ranges,
    observe_images,
    select_extreme_images,
    stack_peaks,
)
from converter.quantization.scheme import QuantizationScheme
from converter.runtime.spec import Detector, Head, Output, Preprocessing
from converter.schemas.recipe import MODEL, MixedPrecision, Recipe
from converter.targets import TARGETS
from converter.targets.profiles import TOOLKIT2_NPU

pytestmark = pytest.mark.slow

SPEC = Preprocessing(size_wh=(64, 32), color="gray", mean=(0,), std=(255,))
OUTPUTS = [Output(name=f"head_0_{role}", role=role, channels=4) for role in ("box", "classes")]
DETECTOR = Detector(
    head_format="yolox",
    input=SPEC,
    heads=[Head(stride=8, outputs=OUTPUTS)],
    classes=list("abcd"),
    source_classes=list("abcd"),
    members=[[0], [1], [2], [3]],
)
IMAGES = list(np.random.default_rng(1).integers(0, 256, (3, 32, 64, 1), np.uint8))


def build_gray_network(attention):
    """SiLU layers with two outputs of one shape."""
    random = np.random.default_rng(0)

    def make_conv(x, out, size=1, act="linear"):
        weights = random.normal(size=(out, x.channels, size, size)) * 1.5 / (size * x.channels**0.5)
        return layers.ACTIVATIONS[act](
            layers.make_conv(x, weights, random.normal(size=out) / 4, strides=[size] * 2)
        )

    x = make_input(SPEC.size_wh, 1)
    for _ in range(3):
        x = make_conv(x, 32, 2, "swish")
    if attention:
        q, k, v = (make_node("Reshape", make_conv(x, 32), np.array([1, 2, 16, 32])) for _ in range(3))
        scores = make_node(
            "Softmax", make_node("MatMul", make_node("Transpose", q, perm=[0, 1, 3, 2]), k), axis=3
        )
        mixed = make_node("MatMul", v, make_node("Transpose", scores, perm=[0, 1, 3, 2]))
        x = make_node("Add", x, make_node("Reshape", mixed, np.array(x.shape)))
    return Graph.from_outputs([make_conv(x, 4), make_conv(x, 4)], [output.name for output in OUTPUTS])


@pytest.fixture
def build(tmp_path):
    """Builds with the same wide range for all tensors but those given. Returns both simulators' outputs."""

    def build_graph(graph, chip, weights, ranges=None, float16=()):
        target = TARGETS[chip]
        write_onnx(graph, tmp_path / MODEL)
        recipe = Recipe(
            precision=target.npu.number_format,
            calibration="tuned",
            weights=weights,
            ranges=dict.fromkeys(graph.nodes, (-6, 6)) | {"images": (0, 1)} | (ranges or {}),
            mixed_precision=MixedPrecision(layers=float16, slowdown=1) if float16 else None,
        )
        request = CompileRequest(target, DETECTOR, tmp_path, tmp_path / "built.rknn")
        toolkit = find_toolkit(target)
        with ToolkitProcesses(tmp_path, tmp_path) as processes:
            built = build_artifact(toolkit, processes.start_process(toolkit), request, recipe, IMAGES)
            built.recipe.save(tmp_path)
            return built, np.array(SimulatorBackend(request, toolkit).open_engine(processes)(IMAGES[0]))

    return build_graph


def compute_float_outputs(graph, directory):
    write_onnx(graph, directory / "float.onnx")
    return np.array(OnnxRunner(directory / "float.onnx", SPEC)(IMAGES[0]))


def test_toolkit1_gives_outputs_of_one_shape_their_names_and_fused_layers_their_ranges(
    build, use_double, tmp_path
):
    use_double()
    graph = build_gray_network(attention=False)
    built, outputs = build(graph, "rv1126", "per_tensor", {"mul1": (-0.5, 5)})
    assert built.output_order == ["head_0_classes", "head_0_box"]
    assert np.abs(outputs - compute_float_outputs(graph, tmp_path)).max() < 0.3
    assert built.recipe.toolkit_ranges["@Sigmoid_sigmoid1_7_Mul_mul1_6:out0"] == (-0.5, 5)
    assert built.head_ranges_confirmed and not built.recipe.notes


def test_toolkit2_runs_attention_on_the_npu_with_recipe_ranges_except_for_weights(build, tmp_path):
    graph = build_gray_network(attention=True)
    built, outputs = build(graph, "rv1126b", "per_tensor", {"transpose1": (0, 1), "softmax0": (0, 1)})
    assert (built.npu.cpu_layers, built.npu.float_layers) == (0, 0)
    assert set(built.recipe.toolkit_ranges.values()) == {(-6, 6), (0, 1)}
    assert np.abs(outputs - compute_float_outputs(graph, tmp_path)).max() < 0.3


def test_toolkit2_runs_the_named_layers_in_float16_and_rounds_their_border_with_the_recipe_range(
    build, tmp_path
):
    graph = build_gray_network(attention=False)
    too_narrow = {"conv2": (-0.01, 0.01), "mul2": (0, 0.25)}
    built, outputs = build(graph, "rv1126b", "per_channel", too_narrow, ["conv2", "sigmoid2", "mul2"])
    convs = {layer.name: layer.dtype for layer in built.npu.layers if layer.op.startswith("Conv")}
    assert [name for name, dtype in convs.items() if dtype == "FLOAT16"] == ["conv2"]
    assert "float16" in built.npu.milliseconds.basis
    clipped = graph.apply_rule(
        lambda node, _: (
            node.with_inputs(layers.make_clip(node.inputs[0], 0, 0.25)) if "head" in node.name else None
        )
    )
    assert np.abs(outputs - compute_float_outputs(clipped, tmp_path)).max() < 0.15
    assert np.abs(outputs - compute_float_outputs(graph, tmp_path)).max() > 0.3


def test_normal_ranges_match_toolkit2_on_the_extreme_images_alone(tmp_path, monkeypatch):
    random = np.random.default_rng(0)

    def make_conv(x, out, size=1, **attributes):
        weights = random.normal(size=(out, x.channels // attributes.get("group", 1), size, size))
        return layers.make_conv(x, weights, random.normal(size=out), strides=[size] * 2, **attributes)

    x = layers.ACTIVATIONS["relu"](make_conv(make_input(SPEC.size_wh, 1), 16, 4))
    x = make_conv(layers.make_clip(make_conv(x, 16, 2, group=16), 0, 6), 16)
    x = make_node(
        "Concat", x, make_node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[1, 1]), axis=1
    )
    outputs = [OUTPUTS[0], Output(name="head_0_objectness", role="objectness", channels=1), OUTPUTS[1]]
    detector = replace(DETECTOR, heads=[Head(stride=8, outputs=outputs)])
    graph = Graph.from_outputs(
        [make_conv(x, output.channels) for output in outputs], [output.name for output in outputs]
    )
    write_onnx(graph, tmp_path / MODEL)
    images = list(random.integers(0, 256, (40, 32, 64, 1), np.uint8))
    assert len(select_extreme_images(graph, images, SPEC)) < len(images) / 2

    target, recipe = TARGETS["rv1126b"], Recipe(precision="int8", calibration="normal", weights="per_channel")
    request = CompileRequest(target, detector, tmp_path, tmp_path / "built.rknn")
    with ToolkitProcesses(tmp_path, tmp_path) as processes:
        toolkit = Toolkit2(processes.start_process(find_toolkit(target)), request)
        from_few = toolkit.calibrate_ranges(recipe, images).ranges
        monkeypatch.setattr("converter.backends.rknn2.select_extreme_images", lambda *_: images)
        assert toolkit.calibrate_ranges(recipe, images).ranges == from_few
    peaks = stack_peaks(observe_images(graph, images, detector, 0.25))
    for name, limits in compute_normal_ranges(graph, peaks, QuantizationScheme(TOOLKIT2_NPU, True)).items():
        assert limits == pytest.approx(from_few[name], abs=1e-3), name
