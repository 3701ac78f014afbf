"""ONNX's operators that work across rows and columns: convolutions, pools, resizing and padding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from converter.frontends.source_node import SourceNode
from converter.graph import layers, tensors
from converter.graph.data_movement import NCHW
from converter.graph.node import compute_kernel_extent, make_node, resolve_pads
from converter.graph.passes.lower import lower_padding
from converter.graph.tensors import LayoutTensor
from converter.graph.topology import create_unsupported_operator_error

_REPEATING_RESIZE_MODES = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *(
        (m, f"round_prefer_{side}")
        for m in ("half_pixel", "pytorch_half_pixel")
        for side in ("floor", "ceil")
    ),
}
"""The settings of a nearest Resize that, at an integer scale, repeat each cell."""


def _get_pads(node: SourceNode) -> layers.Pads:
    automatic: dict[str, layers.Pads] = {
        "SAME_UPPER": "same",
        "SAME_LOWER": "same_lower",
        "VALID": (0, 0, 0, 0),
    }
    return automatic.get(node.attrs.get("auto_pad", "")) or node.attrs.get("pads", (0, 0, 0, 0))


def _trace_conv(node: SourceNode, values: list[Any]) -> LayoutTensor:
    weights = node.get_argument(values, "weight", 1)
    if weights.ndim != 4:
        raise create_unsupported_operator_error("a convolution that is not two-dimensional")
    attrs = {key: node.attrs[key] for key in node.attrs.keys() & {"strides", "group", "dilations"}}
    x = tensors.get_node_in_layout(values[0], NCHW)
    return LayoutTensor(
        layers.make_conv(x, weights, node.get_argument(values, "bias", 2), pads=_get_pads(node), **attrs),
        NCHW,
    )


def _trace_conv_transpose(node: SourceNode, values: list[Any]) -> LayoutTensor:
    weights, x = node.get_argument(values, "weight", 1), tensors.get_node_in_layout(values[0], NCHW)
    if weights.ndim != 4:
        raise create_unsupported_operator_error("a transposed convolution that is not two-dimensional")
    settings = {"strides", "group", "dilations", "output_padding"}
    attrs = {key: node.attrs[key] for key in node.attrs.keys() & settings}
    build = partial(layers.make_conv_transpose, x, weights, node.get_argument(values, "bias", 2))
    if "output_shape" not in node.attrs:
        return LayoutTensor(build(pads=_get_pads(node), **attrs), NCHW)
    extra = np.subtract(build(**attrs).shape[2:], node.attrs["output_shape"][-2:])
    attrs["output_padding"] = (attrs.get("output_padding", 0) + np.maximum(-extra, 0)).tolist()
    less, more = (extra.clip(0) // 2).tolist(), (-(-extra.clip(0) // 2)).tolist()
    return LayoutTensor(build(pads=less + more if _get_pads(node) == "same" else more + less, **attrs), NCHW)


def _trace_pool(node: SourceNode, values: list[Any]) -> LayoutTensor:
    x = tensors.get_node_in_layout(values[0], NCHW)
    size, strides = node.attrs["kernel_shape"], node.attrs.get("strides", (1, 1))
    pads = _get_pads(node)
    if max(node.attrs.get("dilations", [1])) > 1:
        raise create_unsupported_operator_error("dilated pooling")
    if node.op == "AveragePool" and tuple(size) == x.shape[2:] and not any(pads):
        return LayoutTensor(make_node("GlobalAveragePool", x), NCHW)
    if node.attrs.get("ceil_mode"):
        pads = resolve_pads(x.shape, {"pads": pads, "strides": strides, "kernel_shape": size})
        for axis, span in enumerate(compute_kernel_extent(node.attrs)):
            pads[2 + axis] += -(x.shape[2 + axis] + pads[axis] + pads[2 + axis] - span) % strides[axis]
    extra = {"count_include_pad": 1} if node.attrs.get("count_include_pad") else {}
    return LayoutTensor(layers.make_pool(node.op, x, size, strides, pads, **extra), NCHW)


def _trace_resize(node: SourceNode, values: list[Any]) -> LayoutTensor:
    tensor = tensors.resolve_tensor(values[0])
    is_legacy_opset = node.op == "Upsample" or len(values) == 2
    axes = [int(axis) for axis in node.get_argument(values, "axes", 4, range(4))]
    scales = node.get_argument(values, "scales", 1 if is_legacy_opset else 2)
    if scales is None:
        scales = node.get_argument(values, "sizes", 3) / np.take(tensor.shape, axes)
    by_axis = {tensor.axes[axis]: float(scale) for axis, scale in zip(axes, scales, strict=True)}
    scales = [by_axis.get(2, 1.0), by_axis.get(3, 1.0)]
    mode = node.attrs.get("mode", "nearest")
    if mode not in ("nearest", "linear") or by_axis.get(1, 1) != 1:
        raise create_unsupported_operator_error(f"{mode} resizing of this kind")
    coordinate_mode = node.attrs.get(
        "coordinate_transformation_mode", "asymmetric" if is_legacy_opset else "half_pixel"
    )
    rounding = node.attrs.get("nearest_mode", "floor" if is_legacy_opset else "round_prefer_floor")
    attrs = {"coordinate_transformation_mode": coordinate_mode.removeprefix("pytorch_")}
    if mode == "nearest":
        repeats = (coordinate_mode, rounding) in _REPEATING_RESIZE_MODES and all(
            scale.is_integer() for scale in scales
        )
        attrs = {} if repeats else {**attrs, "nearest_mode": rounding}
    return tensor.with_node(layers.make_resize(tensor.node, scales, mode, **attrs))


def _trace_pad(node: SourceNode, values: list[Any]) -> LayoutTensor:
    pads = np.zeros((2, len(values[0].shape)), np.int64)
    pads[:, node.get_argument(values, "axes", 3, slice(None))] = np.reshape(
        node.get_argument(values, "pads", 1), (2, -1)
    )
    padded = tensors.pad_with_zeros(values[0], *pads)
    mode = node.attrs.get("mode", "constant")
    value = np.float32(node.get_argument(values, "value", 2, 0)).reshape(())
    if mode == "constant" and value == 0:
        return padded
    return padded.with_node(lower_padding(padded.node, np.asarray(value), mode=mode))


SPATIAL_OPERATORS: dict[str, Callable[[SourceNode, list[Any]], LayoutTensor]] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), _trace_pool),
    **dict.fromkeys(("Resize", "Upsample"), _trace_resize),
    "Conv": _trace_conv,
    "ConvTranspose": _trace_conv_transpose,
    "Pad": _trace_pad,
}
