"""Immutable nodes, each one NCHW tensor of known shape.

`op` is an operator of ONNX opset 11, or one of four of our own that never reach the file:
Image; Affine (a scale and a shift for each channel); Select (channels by index); ZeroPad.
Inside an attention block the four axes are batch, attention head, and the rows and columns of a matrix.
Conv and the pools may have "same" or "same_lower" for `pads` until the input size is known.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from converter.graph.operators import OperatorSpec, get_operator_spec
from converter.graph.topology import sort_topologically

OPSET = 11


class ShapeError(Exception):
    """The inputs of a node do not fit each other."""


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Any, ...] = field(repr=False)
    """Nodes and constant arrays."""
    attrs: dict[str, Any]
    shape: tuple[int, ...]
    name: str = ""
    """Empty until the node is part of a `Graph`."""

    @property
    def spec(self) -> OperatorSpec:
        return get_operator_spec(self.op)

    @property
    def producers(self) -> list[Node]:
        return [value for value in self.inputs if isinstance(value, Node)]

    @property
    def channels(self) -> int:
        return self.shape[1]

    def with_inputs(self, *inputs: Any, **attrs: Any) -> Node:
        """Return a copy with the leading `inputs` and the `attrs` replaced."""
        node = make_node(self.op, *inputs, *self.inputs[len(inputs) :], **{**self.attrs, **attrs})
        return replace(node, name=self.name)


def make_input(size_wh: tuple[int, int], channels: int = 3) -> Node:
    return Node("Image", (), {}, (1, channels, size_wh[1], size_wh[0]))


def make_node(op: str, *inputs: Any, **attrs: Any) -> Node:
    return Node(op, inputs, attrs, _compute_shape(op, inputs, attrs))


def list_nodes(heads: Sequence[Node]) -> list[Node]:
    return sort_topologically(heads, lambda node: node.producers)


def rewrite_nodes(heads: Sequence[Node], rule: Callable[[Node, bool], Node | None]) -> list[Node]:
    """Rebuild the graph in topological order, replacing each node with the result of `rule` unless None.

    The second argument of `rule` is True if the node is the only consumer of its first input.
    """
    nodes = list_nodes(heads)
    consumer_counts = Counter([*heads, *(producer for node in nodes for producer in node.producers)])
    replacements: dict[Node, Node] = {}
    for old in nodes:
        node = old
        if any(replacements[producer] is not producer for producer in old.producers):
            node = old.with_inputs(
                *(replacements[value] if isinstance(value, Node) else value for value in old.inputs)
            )
        is_sole_consumer = bool(node.producers) and consumer_counts[node.producers[0]] == 1
        replacements[old] = result = rule(node, is_sole_consumer) or node
        if result is not old:
            # A node that gives way to its own input hands its consumers on to that input.
            consumer_counts[result] += consumer_counts[old] - (result in node.producers)
    return [replacements[head] for head in heads]


def resolve_pads(shape: Sequence[int], attrs: dict[str, Any]) -> list[int]:
    """Return the top, left, bottom and right padding of a window on an input of `shape`."""
    if not isinstance(attrs["pads"], str):
        return list(attrs["pads"])
    totals = [
        max((-(-side // stride) - 1) * stride + span - side, 0)
        for side, stride, span in zip(shape[2:], attrs["strides"], compute_kernel_extent(attrs), strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if attrs["pads"] == "same" else more + less


def compute_kernel_extent(attrs: dict[str, Any]) -> list[int]:
    """Return the kernel's height and width, including dilation."""
    dilations = attrs.get("dilations", (1, 1))
    return [(size - 1) * gap + 1 for size, gap in zip(attrs["kernel_shape"], dilations, strict=True)]


def _compute_shape(op: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> tuple[int, ...]:
    shape = inputs[0].shape
    if op == "Affine":
        return shape
    if op == "Select":
        return (1, len(attrs["indices"]), *shape[2:])
    if op == "ZeroPad":
        top, left, bottom, right = attrs["pads"]
        return (*shape[:2], shape[2] + top + bottom, shape[3] + left + right)
    if not get_operator_spec(op).has_window:
        return _infer_onnx_shape(op, inputs, attrs)
    if op == "Conv" and (expected := inputs[1].shape[1] * attrs["group"]) != shape[1]:
        raise ShapeError(f"a convolution with weights for {expected} channels is given {shape[1]}")
    pads, span = resolve_pads(shape, attrs), compute_kernel_extent(attrs)
    sides = [(shape[2 + i] + pads[i] + pads[2 + i] - span[i]) // attrs["strides"][i] + 1 for i in (0, 1)]
    if min(sides) < 1:
        raise ShapeError(f"a {span[1]}x{span[0]} window is given {shape[3]}x{shape[2]} cells")
    return (1, len(inputs[1]) if op == "Conv" else shape[1], *sides)


def _infer_onnx_shape(op: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> tuple[int, ...]:
    named = {f"x{index}": value for index, value in enumerate(inputs)}
    constants = {name: numpy_helper.from_array(v) for name, v in named.items() if not isinstance(v, Node)}
    types = {
        name: helper.make_tensor_type_proto(
            constants[name].data_type if name in constants else onnx.TensorProto.FLOAT, value.shape
        )
        for name, value in named.items()
    }
    try:
        result = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op, OPSET),
            helper.make_node(op, list(named), ["y"], **attrs),
            types,
            constants,
        )["y"].tensor_type
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        shapes = " and ".join(str(list(value.shape)) for value in inputs)
        raise ShapeError(f"{op} cannot take {shapes}") from error
    shape = tuple(dim.dim_value for dim in result.shape.dim)
    if len(shape) != 4 or 0 in shape or result.elem_type != onnx.TensorProto.FLOAT:
        raise ShapeError(f"{op} gives no feature map")
    return shape
