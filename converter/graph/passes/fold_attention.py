"""Gives an attention block's queries, keys and values a convolution each, with the softmax's scale folded in.

Exporters compute all three in one convolution, whose channels they pick apart, and apply the scale before or
after the first matrix product. A plain run of channels that goes into no attention block is left alone.
"""

from collections.abc import Sequence

import numpy as np

from converter.graph import layers
from converter.graph.node import Node, list_nodes, rewrite_nodes
from converter.graph.passes.fold_affine import fold_affine_backward


def fold_attention(heads: Sequence[Node]) -> list[Node]:
    if not any(node.op == "MatMul" for node in list_nodes(heads)):
        return list(heads)
    return rewrite_nodes(_split_projections(rewrite_nodes(heads, fold_affine_backward)), _fold_query_scale)


def _split_projections(heads: Sequence[Node]) -> list[Node]:
    """Equal choices of a convolution's channels share one new convolution."""
    flattened = [node.inputs[0] for node in list_nodes(heads) if node.op == "Reshape"]
    projections = {id(node.inputs[0].inputs[1]) for node in flattened if _is_conv_channel_selection(node)}
    split_convs: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def split_projection(node: Node, is_sole_consumer: bool) -> Node | None:
        # A node is rebuilt when something before it changes, but its weights stay the same array.
        if not _is_conv_channel_selection(node) or id(node.inputs[0].inputs[1]) not in projections:
            return None
        conv, indices = node.inputs[0], node.attrs["indices"]
        x, weights, bias = conv.inputs
        return split_convs.setdefault(
            (conv, tuple(indices)), conv.with_inputs(x, weights[indices], bias[indices])
        )

    return rewrite_nodes(heads, split_projection)


def _is_conv_channel_selection(node: Node) -> bool:
    return node.op == "Select" and node.inputs[0].op == "Conv" and node.inputs[0].attrs["group"] == 1


def _fold_query_scale(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "Affine" or node.inputs[0].op not in ("MatMul", "Transpose", "Reshape"):
        return None
    x, scale, shift = node.inputs
    return None if np.ptp(scale) or shift.any() else _scale_operand(x, scale[0])


def _scale_operand(node: Node, scale: float) -> Node:
    if node.op in ("MatMul", "Transpose", "Reshape"):
        return node.with_inputs(_scale_operand(node.inputs[0], scale))
    return layers.make_affine(node, scale)
