"""Converting a source model's graph to the canonical form."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.graph.node import Node, ShapeError, list_nodes, make_input, rewrite_nodes
from converter.graph.passes.fold_affine import fold_affine_backward, fold_affine_forward
from converter.graph.passes.fold_attention import fold_attention
from converter.graph.passes.fold_channel_order import fold_channel_order
from converter.graph.passes.fold_focus import fold_focus
from converter.graph.passes.fold_padding import fold_padding
from converter.graph.passes.fuse_activations import fuse_activations
from converter.graph.passes.lower import lower_node
from converter.graph.passes.zero_dead_weights import zero_dead_weights

_PASSES = (
    fuse_activations,
    fold_padding,
    fold_affine_backward,
    fold_channel_order,
    fold_affine_forward,
    fold_channel_order,
    fold_focus,
    lower_node,
    zero_dead_weights,
)


def resize_graph_input(heads: Sequence[Node], size_wh: tuple[int, int]) -> list[Node]:
    """Return the same network, with the same node names, for the input size `size_wh`."""
    pixels, *rest = list_nodes(heads)
    if pixels.shape[2:] == size_wh[::-1]:
        return list(heads)
    replacements = {pixels: replace(make_input(size_wh, pixels.channels), name=pixels.name)}
    try:
        for node in rest:
            inputs = [replacements[value] if isinstance(value, Node) else value for value in node.inputs]
            if node.op == "Reshape" and min(node.inputs[1]) > 0:  # Attention's way back to rows and columns.
                inputs[1] = node.inputs[1] * (1, 1, *size_wh[::-1]) // (1, 1, *pixels.shape[2:])
            replacements[node] = node.with_inputs(*inputs)
    except ShapeError as error:
        width, height = size_wh
        raise InputError(
            t"The model does not work at {width}x{height}: {error}.",
            "Set input.width and input.height to the size that it was saved with.",
            ErrorCode.CONFIG_MISMATCH,
        ) from error
    return [replacements[head] for head in heads]


def canonicalize_graph(heads: Sequence[Node], channels: Sequence[Sequence[int]]) -> list[Node]:
    """Apply all exact folding passes, and keep only the listed `channels` of each head."""
    with np.errstate(all="ignore"):
        heads = fold_attention(heads)
        for rule in _PASSES:
            heads = rewrite_nodes(heads, rule)
    for node in list_nodes(heads):
        if node.op == "Conv" and not all(np.isfinite(values).all() for values in node.inputs[1:]):
            raise InputError(
                "The model has weights that are not finite numbers, or a negative variance.",
                "Training diverged, or the file is damaged or belongs to another network. Use another.",
                ErrorCode.MODEL_CORRUPT,
            )
    return [
        _select_head_channels(head, list(head_channels))
        for head, head_channels in zip(_order_operands(heads), channels, strict=True)
    ]


def _order_operands(heads: Sequence[Node]) -> list[Node]:
    """Put the shallower operand of each sum and product first, as formats differ in this."""
    depth: dict[Node, int] = {}

    def order_node(node: Node, is_sole_consumer: bool) -> Node:
        if node.op in ("Add", "Mul") and len(node.producers) == 2:
            node = node.with_inputs(*sorted(node.producers, key=depth.__getitem__))
        depth[node] = 1 + max((depth[producer] for producer in node.producers), default=0)
        return node

    return rewrite_nodes(heads, order_node)


def _select_head_channels(head: Node, channels: list[int]) -> Node:
    if head.op != "Conv" or head.attrs["group"] != 1:
        raise InputError(
            "A head of the model does not end in a plain convolution.",
            "Export the model with its raw heads as outputs.",
            ErrorCode.UNSUPPORTED_HEAD,
        )
    x, weights, bias = head.inputs
    return head.with_inputs(x, weights[channels], bias[channels])
