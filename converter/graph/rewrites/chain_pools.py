"""Writes the large max pools of SPP as a chain of small ones, as SPPF has them.

A 9x9 pool at stride 1 equals a 5x5 pool of the 5x5 pool. A pool with no smaller one beside it is left alone.
"""

from collections import defaultdict

from converter.graph.graph import Graph
from converter.graph.node import Node


def decompose_pools(graph: Graph) -> Graph:
    done: dict[str, dict[int, Node]] = defaultdict(dict)  # By the source's name, then by radius

    def decompose_pool(node: Node, is_sole_consumer: bool) -> Node | None:
        if (radius := _get_pool_radius(node)) is None:
            return None
        pools = done[node.inputs[0].name]
        if smaller := max((other for other in pools if other < radius), default=0):
            rest = radius - smaller
            node = node.with_inputs(pools[smaller], kernel_shape=[2 * rest + 1] * 2, pads=[rest] * 4)
        pools[radius] = node
        return node

    return graph.apply_rule(decompose_pool)


def _get_pool_radius(node: Node) -> int | None:
    """Return the radius of a square, centered max pool with stride 1, or None for any other node."""
    if node.op != "MaxPool" or list(node.attrs["strides"]) != [1, 1]:
        return None
    radius = node.attrs["pads"][0]
    centred = (
        list(node.attrs["pads"]) == [radius] * 4 and list(node.attrs["kernel_shape"]) == [2 * radius + 1] * 2
    )
    return radius if centred else None
