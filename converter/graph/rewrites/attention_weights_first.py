"""Makes attention's softmax the first factor of its product: V P^T = (P V^T)^T.

Toolkit2 rounds the second factor of a matrix product again, on a range that is symmetric about zero. That
suits the values V, but it halves the steps of the probabilities P and loses a seventh of their sum.
"""

from converter.graph.graph import Graph
from converter.graph.node import Node, make_node

_SWAP = [0, 1, 3, 2]


def swap_attention_operands(graph: Graph) -> Graph:
    return graph.apply_rule(_rewrite_node)


def _rewrite_node(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "MatMul" or len(node.producers) != 2:
        return None
    values, swapped = node.producers
    if swapped.op != "Transpose" or list(swapped.attrs["perm"]) != _SWAP or swapped.inputs[0].op != "Softmax":
        return None
    product = node.with_inputs(swapped.inputs[0], make_node("Transpose", values, perm=_SWAP))
    return make_node("Transpose", product, perm=_SWAP)
