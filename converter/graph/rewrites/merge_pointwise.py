"""Multiplies two 1x1 convolutions with no activation between them into one.

A pair whose narrow middle makes it cheaper than the product is left alone, as is a middle that others read.
"""

import math

import numpy as np

from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.graph.operators import NPU_CHANNEL_BLOCK


def merge_pointwise(graph: Graph) -> Graph:
    return graph.apply_rule(_rewrite_node)


def is_pointwise(node: Node) -> bool:
    """Whether this is a dense 1x1 convolution with no stride and no padding."""
    attrs = node.attrs
    if node.op != "Conv" or any(attrs["pads"]):
        return False
    return attrs["group"] == max(*attrs["kernel_shape"], *attrs["strides"]) == 1


def _rewrite_node(node: Node, is_sole_consumer: bool) -> Node | None:
    if not (is_sole_consumer and is_pointwise(node) and is_pointwise(node.inputs[0])):
        return None
    first, second_weight, second_bias = node.inputs
    source, weight, bias = first.inputs
    before, middle, after = (math.ceil(part.channels / NPU_CHANNEL_BLOCK) for part in (source, first, node))
    if before * after > middle * (before + after):
        return None
    matrix = second_weight[:, :, 0, 0].astype(np.float64)
    product = np.einsum("om,mihw->oihw", matrix, weight)
    return node.with_inputs(
        source, product.astype(np.float32), (matrix @ bias + second_bias).astype(np.float32)
    )
