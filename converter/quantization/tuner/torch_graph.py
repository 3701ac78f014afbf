"""The PyTorch implementation of each operator in `OPERATORS` with `has_gradient`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from converter.graph.node import OPSET, Node
from converter.graph.onnx_io import IR_VERSION
from converter.runtime.preprocessing import normalize_pixels
from converter.runtime.spec import Preprocessing

TorchOperator = Callable[..., Tensor]


def to_batch(images: list[np.ndarray], spec: Preprocessing) -> Tensor:
    batch = torch.from_numpy(np.concatenate([normalize_pixels(pixels, spec) for pixels in images]))
    return batch.contiguous(memory_format=torch.channels_last)


def pad_input(x: Tensor, node: Node, value: float = 0.0) -> Tensor:
    top, left, bottom, right = node.attrs.get("pads", [0] * 4)
    return functional.pad(x, (left, right, top, bottom), value=value) if top + left + bottom + right else x


def compile_node(node: Node) -> Callable[[dict[str, Tensor]], Tensor]:
    """Return a function from the computed tensors, by name, to the output of `node`."""
    sources = [producer.name for producer in node.producers]
    step = (_compile_torch_operator(node) if node.spec.has_gradient else None) or _compile_onnx_operator(node)
    return lambda tensors: step(*(tensors[name] for name in sources))


def compile_activation(nodes: list[Node]) -> Callable[[Tensor], Tensor]:
    """Return one function for all `nodes` of an activation such as SiLU."""
    steps = {node.name: compile_node(node) for node in nodes}

    def apply_activation(values: Tensor) -> Tensor:
        tensors = {nodes[0].inputs[0].name: values}
        for name, step in steps.items():
            tensors[name] = step(tensors)
        return tensors[nodes[-1].name]

    return apply_activation


def _compile_torch_operator(node: Node) -> TorchOperator | None:
    attributes = node.attrs
    binary = len(node.producers) == 2
    match node.op:
        case "Conv":
            return _compile_conv(node)
        case "ConvTranspose":
            return _compile_conv_transpose(node)
        case "LeakyRelu":
            return lambda x: functional.leaky_relu(x, attributes.get("alpha", 0.01))
        case "Clip":
            return lambda x: functional.hardtanh(x, float(node.inputs[1]), float(node.inputs[2]))
        case "HardSigmoid":
            return lambda x: (x * attributes.get("alpha", 0.2) + attributes.get("beta", 0.5)).clamp(0, 1)
        case "Relu" | "Sigmoid" | "Tanh":
            return getattr(torch, node.op.lower())
        case "Softplus":
            return functional.softplus
        case "Add" | "Mul" if binary:
            return getattr(torch, node.op.lower())
        case "MatMul" if binary:
            return torch.matmul
        case "Softmax" if attributes.get("axis") in (3, -1):
            return lambda x: x.softmax(3)
        case "Reshape":
            return lambda x: x.reshape(len(x), *node.shape[1:])
        case "Transpose" if attributes["perm"][0] == 0:
            return lambda x: x.permute(*attributes["perm"])
        case "GlobalAveragePool":
            return lambda x: x.mean((2, 3), keepdim=True)
        case "Concat" if attributes["axis"] == 1 and len(node.producers) == len(node.inputs):
            return lambda *parts: torch.cat(parts, 1)
        case "Slice" if part := get_channel_slice(node):
            return lambda x: x[:, part]
        case "Slice" if len(node.inputs) == 5 and len(node.inputs[1]) == 1 and node.inputs[4][0] > 0:
            start, end, axis, step = (int(value[0]) for value in node.inputs[1:])
            return lambda x: x[(*[slice(None)] * (axis % 4), slice(start, end, step))]
        case "MaxPool" if not attributes.get("ceil_mode") and max(attributes.get("dilations", [1])) == 1:
            kernel, strides = attributes["kernel_shape"], attributes.get("strides", 1)
            return lambda x: functional.max_pool2d(pad_input(x, node, -torch.inf), kernel, strides)
        case "Resize":
            size = node.shape[2:]
            if attributes.get("mode", "nearest") == "nearest":
                return lambda x: functional.interpolate(x, size)
            corners = attributes.get("coordinate_transformation_mode", "half_pixel")
            if attributes["mode"] == "linear" and corners != "asymmetric":
                align = corners == "align_corners"
                return lambda x: functional.interpolate(x, size, mode="bilinear", align_corners=align)
    return None


def get_channel_slice(node: Node) -> slice | None:
    """Return the channels that a Slice selects, or None if it slices another axis."""
    starts, ends, axes, steps = [*node.inputs[1:], [1], [1]][:4]
    whole_maps = node.shape[2:] == node.inputs[0].shape[2:]
    simple = whole_maps and len(starts) == 1 and list(axes) == [1] and steps[0] > 0
    return slice(int(starts[0]), int(ends[0]), int(steps[0])) if simple else None


def _compile_conv(node: Node) -> TorchOperator:
    weight, bias = map(torch.tensor, node.inputs[1:])
    weight = weight.contiguous(memory_format=torch.channels_last)
    strides, dilations, group, pads = (node.attrs[key] for key in ("strides", "dilations", "group", "pads"))
    if pads[:2] == pads[2:]:
        return lambda x: functional.conv2d(x, weight, bias, strides, pads[:2], dilations, group)
    return lambda x: functional.conv2d(pad_input(x, node), weight, bias, strides, 0, dilations, group)


def _compile_conv_transpose(node: Node) -> TorchOperator:
    weight, bias = map(torch.tensor, node.inputs[1:])
    attrs, (rows, columns) = node.attrs, node.shape[2:]
    top, left = attrs["pads"][:2]
    settings = (attrs.get("output_padding", 0), attrs.get("group", 1), attrs.get("dilations", 1))

    def apply_convolution(x: Tensor) -> Tensor:
        whole = functional.conv_transpose2d(x, weight, bias, attrs["strides"], 0, *settings)
        return whole[..., top : top + rows, left : left + columns]

    return apply_convolution


def _compile_onnx_operator(node: Node) -> TorchOperator:
    """Run `node` on ONNX Runtime, image by image. The approximate gradient preserves only the norm."""
    inputs = {f"x{position}": value for position, value in enumerate(node.inputs)}
    sources = [name for name, value in inputs.items() if isinstance(value, Node)]
    graph = helper.make_graph(
        [helper.make_node(node.op, list(inputs), ["y"], **node.attrs)],
        "node",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in sources],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(value, name) for name, value in inputs.items() if name not in sources],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    class Opaque(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: Tensor) -> Tensor:
            context.shapes = [x.shape for x in inputs]
            images = zip(*(x.detach().contiguous().numpy()[:, None] for x in inputs), strict=True)
            results = [session.run(None, dict(zip(sources, image, strict=True)))[0] for image in images]
            return torch.from_numpy(np.concatenate(results))

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
            flat = gradient.flatten()
            return tuple(
                flat.repeat(-(-shape.numel() // len(flat)))[: shape.numel()].view(shape)
                * (len(flat) / shape.numel()) ** 0.5
                for shape in context.shapes
            )

    return Opaque.apply
