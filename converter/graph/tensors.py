"""Tracing a source model's tensors, in any layout, while the nodes stay NCHW.

Data movement operators (Transpose, Reshape, Tile, Slice and others) are applied to an array of element
indices. When an arithmetic operator needs the tensor, `data_movement.py` derives the net effect from it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from converter.graph import layers
from converter.graph.data_movement import NCHW, as_nchw, recognize_data_movement
from converter.graph.node import Node, make_node
from converter.graph.topology import create_unsupported_operator_error


@dataclass(frozen=True)
class LayoutTensor:
    """A node in the source model's layout."""

    node: Node
    axes: tuple[int, ...]
    """For each of the source's axes, the node's. Axes of length 1 may be left out."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.node.shape[axis] for axis in self.axes)

    def with_node(self, node: Node) -> LayoutTensor:
        return LayoutTensor(node, self.axes)

    def has_layout(self, axes: Sequence[int]) -> bool:
        """Return whether the layout is `axes`, ignoring axes of length 1."""
        pairs = zip(self.shape[::-1], self.axes[::-1], axes[::-1], strict=False)
        return len(axes) >= len(self.axes) and all(
            side == 1 or node_axis == other for side, node_axis, other in pairs
        )


@dataclass(frozen=True, eq=False)
class RearrangedTensor:
    """The elements of a node, rearranged."""

    node: Node
    flat_indices: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.flat_indices.shape

    @cached_property
    def tensor(self) -> LayoutTensor:
        return LayoutTensor(*recognize_data_movement(self.node, self.flat_indices))


TracedTensor = LayoutTensor | RearrangedTensor


def resolve_tensor(value: TracedTensor) -> LayoutTensor:
    return value.tensor if isinstance(value, RearrangedTensor) else value


def get_node_in_layout(value: TracedTensor, axes: Sequence[int]) -> Node:
    """Return the node of `value`. Raise InputError unless its layout is `axes`."""
    tensor = resolve_tensor(value)
    if not tensor.has_layout(axes):
        raise create_unsupported_operator_error("a layer that takes rows or columns for channels")
    return tensor.node


def get_flat_indices(value: TracedTensor) -> np.ndarray:
    if isinstance(value, RearrangedTensor):
        return value.flat_indices
    flat_indices = np.arange(math.prod(value.node.shape), dtype=np.int32).reshape(value.node.shape)
    omitted_axes = [axis for axis in NCHW if axis not in value.axes]
    return flat_indices.transpose(*value.axes, *omitted_axes).reshape(value.shape)


def rearrange_tensor(value: TracedTensor, function: Callable[[np.ndarray], np.ndarray]) -> RearrangedTensor:
    return RearrangedTensor(value.node, function(get_flat_indices(value)))


def transpose_tensor(value: TracedTensor, order: Sequence[int]) -> TracedTensor:
    if isinstance(value, RearrangedTensor):
        return RearrangedTensor(value.node, value.flat_indices.transpose(order))
    return LayoutTensor(value.node, tuple(value.axes[axis] for axis in order))


def concatenate_tensors(values: Sequence[TracedTensor], axis: int) -> TracedTensor:
    if all(isinstance(value, RearrangedTensor) and value.node is values[0].node for value in values):
        return RearrangedTensor(
            values[0].node, np.concatenate([get_flat_indices(value) for value in values], axis)
        )
    widest = max(map(resolve_tensor, values), key=lambda tensor: tensor.node.channels)
    if widest.axes[axis] != 1:
        raise create_unsupported_operator_error("a concatenation along rows or columns")
    return widest.with_node(layers.make_concat([get_node_in_layout(value, widest.axes) for value in values]))


def apply_elementwise(op: str, left: Any, right: Any) -> LayoutTensor:
    """Apply the element-wise operator `op` to two tensors, or to a tensor and a constant."""
    if isinstance(left, TracedTensor) and isinstance(right, TracedTensor):
        left = _undo_broadcast(left, right.shape)
        right = _undo_broadcast(right, left.shape)
    tensors = [resolve_tensor(value) for value in (left, right) if isinstance(value, TracedTensor)]
    largest = max(tensors, key=lambda tensor: (math.prod(tensor.shape), len(tensor.shape)))
    if len(tensors) == 2:
        return largest.with_node(
            make_node(op, *(get_node_in_layout(tensor, largest.axes) for tensor in tensors))
        )
    x, constant_first = largest.node, not isinstance(left, TracedTensor)
    constant = as_nchw(np.asarray(left if constant_first else right, np.float32), largest.axes)
    if constant.shape[1] in (1, x.channels) and constant.size == constant.shape[1]:
        node = _with_channel_constant(op, x, constant.reshape(-1).astype(np.float64), constant_first)
        if node is not None:
            return largest.with_node(node)
    return largest.with_node(make_node(op, constant, x) if constant_first else make_node(op, x, constant))


def _undo_broadcast(value: TracedTensor, other_shape: tuple[int, ...]) -> TracedTensor:
    """Undo a repetition of single values that broadcasting against the other operand would do anyway."""
    if not isinstance(value, RearrangedTensor) or value.flat_indices.size <= math.prod(value.node.shape):
        return value
    flat_indices = value.flat_indices
    for axis in range(-min(flat_indices.ndim, len(other_shape)), 0):
        if flat_indices.shape[axis] == other_shape[axis] and not np.ptp(flat_indices, axis).any():
            flat_indices = flat_indices.take([0], axis)
    return RearrangedTensor(value.node, flat_indices)


def _with_channel_constant(op: str, x: Node, values: np.ndarray, first: bool) -> Node | None:
    match op:
        case "Add":
            return layers.make_affine(x, shift=values)
        case "Mul":
            return layers.make_affine(x, values)
        case "Sub":
            return layers.make_affine(x, -1, values) if first else layers.make_affine(x, shift=-values)
        case "Div" if not first:
            return layers.make_affine(x, 1 / values)
        case "PRelu":
            return layers.make_prelu(x, values)
        case "Max" if len(values) == 1:
            return layers.make_clip(x, values[0], np.inf)
        case "Min" if len(values) == 1:
            return layers.make_clip(x, -np.inf, values[0])
    return None


def pad_with_zeros(value: TracedTensor, before: Sequence[int], after: Sequence[int]) -> LayoutTensor:
    tensor = resolve_tensor(value)
    pads = dict(zip(tensor.axes, zip(map(int, before), map(int, after), strict=True), strict=True))
    if len(pads) != 4 or any(pads[0] + pads[1]):
        raise create_unsupported_operator_error("padding of channels")
    return tensor.with_node(
        make_node("ZeroPad", tensor.node, pads=[pads[2][0], pads[3][0], pads[2][1], pads[3][1]])
    )


def reduce_tensor(op: str, value: TracedTensor, axes: Sequence[int], keep: bool) -> LayoutTensor:
    """Apply the reduction `op`, such as ReduceMean or ReduceMax, over `axes`."""
    tensor = resolve_tensor(value)
    reduced = sorted(tensor.axes[axis] for axis in axes)
    pooling = {"ReduceMean": "GlobalAveragePool", "ReduceMax": "GlobalMaxPool"}.get(op)
    if pooling and reduced == [2, 3]:
        node = make_node(pooling, tensor.node)
    else:
        node = make_node(op, tensor.node, axes=reduced, keepdims=1)
    return LayoutTensor(node, tuple(axis for axis in tensor.axes if keep or axis not in reduced))


def apply_dense(value: TracedTensor, weights: np.ndarray, bias: np.ndarray | None = None) -> LayoutTensor:
    """Apply a dense layer over the channels, as in squeeze-and-excitation. `weights` is inputs x outputs."""
    tensor = resolve_tensor(value)
    if tensor.axes[-1] != 1:
        raise create_unsupported_operator_error("a dense layer across rows or columns")
    return tensor.with_node(layers.make_conv(tensor.node, weights.T[:, :, None, None], bias))


def multiply_matrices(left: TracedTensor, right: TracedTensor) -> LayoutTensor:
    """Multiply two non-constant tensors, as in attention."""
    operands = [resolve_tensor(left), resolve_tensor(right)]
    if any(len(tensor.axes) != 4 or tensor.axes[0] != 0 for tensor in operands):
        raise create_unsupported_operator_error(
            "a matrix product that is not of batch x heads x rows x columns"
        )
    nodes = [
        tensor.node if tensor.axes == NCHW else make_node("Transpose", tensor.node, perm=list(tensor.axes))
        for tensor in operands
    ]
    return LayoutTensor(make_node("MatMul", *nodes), NCHW)


def apply_softmax(value: TracedTensor, axis: int) -> LayoutTensor:
    """Apply a softmax over `axis`, transposed to be last, since opset 11 supports only that axis."""
    tensor = resolve_tensor(value)
    order = [node_axis for node_axis in NCHW if node_axis != tensor.axes[axis]] + [tensor.axes[axis]]
    if tuple(order) == NCHW:
        return tensor.with_node(make_node("Softmax", tensor.node, axis=3))
    weights = make_node("Softmax", make_node("Transpose", tensor.node, perm=order), axis=3)
    return tensor.with_node(make_node("Transpose", weights, perm=np.argsort(order).tolist()))
