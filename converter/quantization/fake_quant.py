"""Fake quantization: the float graph, rounded wherever the NPU rounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from converter.graph.graph import INPUT, Graph
from converter.graph.onnx_io import to_onnx
from converter.graph.runtime import OnnxRunner
from converter.quantization.params import QuantParams
from converter.quantization.scheme import QuantizationScheme, list_quantized_tensors
from converter.runtime.spec import Preprocessing
from converter.schemas.recipe import Ranges, Recipe
from converter.targets.profiles import NPU_PROFILES


@dataclass(frozen=True, eq=False)
class QuantizedModel:
    """A graph with float weights, and the parameters with which the NPU quantizes it."""

    graph: Graph
    ranges: Ranges
    scheme: QuantizationScheme
    float_layers: frozenset[str] = frozenset()
    """The layers that run in float16, whose rounding error is too small to model."""

    @classmethod
    def from_recipe(cls, graph: Graph, recipe: Recipe) -> QuantizedModel:
        if recipe.precision == "float16":
            raise ValueError("The emulator requires an 8-bit recipe, but `precision` is float16.")
        scheme = QuantizationScheme(NPU_PROFILES[recipe.precision], recipe.weights == "per_channel")
        return cls(graph, recipe.ranges, scheme, frozenset(recipe.float16_layers))

    @cached_property
    def params(self) -> dict[str, QuantParams]:
        """The parameters of each quantized tensor, in topological order."""
        return {
            name: self.scheme.get_tensor_params(self.ranges[name])
            for name in list_quantized_tensors(self.graph, self.scheme, self.float_layers)
            if name in self.ranges
        }

    def with_rounded_weights(self) -> Graph:
        """Round weights to 8 bits, and biases to int32 at the input scale times the weight scale."""
        weights = {}
        for conv in (conv for conv in self.graph.convs if conv.name not in self.float_layers):
            source, weight, bias = conv.inputs
            params = self.scheme.compute_weight_params(weight)
            if source.name in self.ranges:
                input_scale = self.scheme.get_tensor_params(self.ranges[source.name]).scale
                scale = params.scale.ravel().astype(np.float64) * input_scale
                bias = (np.rint(bias / scale) * scale).astype(np.float32)
            weights[conv.name] = params.fake_quantize(weight), bias
        for node in self.graph.layers:
            if node.op == "ConvTranspose" and node.name not in self.float_layers:
                by_output = node.inputs[1].swapaxes(0, 1)
                rounded = self.scheme.compute_weight_params(by_output).fake_quantize(by_output)
                weights[node.name] = rounded.swapaxes(0, 1), node.inputs[2]
        return self.graph.with_weights(weights)

    def to_onnx(self) -> onnx.ModelProto:
        """Return a model with the same tensor names that computes the quantized network's values."""
        model = to_onnx(self.with_rounded_weights())
        proto, nodes = model.graph, list(model.graph.node)

        def add_rounding(source: str, name: str, params: QuantParams) -> None:
            names = [f"{name}/scale", f"{name}/zero_point"]
            proto.initializer.extend(
                map(numpy_helper.from_array, (params.scale, params.zero_point), names, strict=True)
            )
            proto.node.append(helper.make_node("QuantizeLinear", [source, *names], [f"{name}/code"]))
            proto.node.append(helper.make_node("DequantizeLinear", [f"{name}/code", *names], [name]))

        del proto.node[:]
        proto.input[0].name = f"{INPUT}/exact"
        add_rounding(f"{INPUT}/exact", INPUT, self.params[INPUT])
        boundary_tensors = (
            self.float_layers & self.params.keys()
        )  # Float layers read these before they are rounded.
        for node in nodes:
            if node.name in self.float_layers:
                node.input[:] = [f"{name}/exact" if name in boundary_tensors else name for name in node.input]
            elif factor := self.scheme.get_symmetric_operand(self.graph[node.name]):
                node.input[1] = f"{node.name}/factor"
                add_rounding(factor.name, node.input[1], self.params[factor.name].to_symmetric())
            proto.node.append(node)
            if node.name in self.params:
                proto.node[-1].output[0] = f"{node.name}/exact"
                add_rounding(f"{node.name}/exact", node.name, self.params[node.name])
        return model

    def create_runner(self, spec: Preprocessing) -> OnnxRunner:
        return OnnxRunner(self.to_onnx().SerializeToString(), spec)
