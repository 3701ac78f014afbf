"""Fuses activations that an exporter decomposed into arithmetic. Leaves any other arithmetic unchanged."""

from collections.abc import Iterator

import numpy as np

from converter.graph import layers
from converter.graph.node import Node, make_node


def fuse_activations(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op == "Clip" and node.inputs[1] == 0:
        # relu6(x + 3) is six times a hard sigmoid; the six cancels against the division that follows.
        top = float(node.inputs[2])
        for x, scale, shift in _iter_affine_inputs(node.inputs[0]):
            if np.isclose(shift, top / 2):
                return layers.make_affine(layers.make_hard_sigmoid(x, scale / top), top)
    if node.op == "Log":
        for x, scale, shift in _iter_affine_inputs(node.inputs[0]):
            if x.op == "Exp" and scale == shift == 1:
                return make_node("Softplus", x.inputs[0])
    if node.op in ("Max", "Mul") and len(node.producers) == 2:
        for x, other in (node.producers, node.producers[::-1]):
            for inner, scale, shift in _iter_affine_inputs(other):
                if node.op == "Max" and inner is x and shift == 0 and 0 <= scale < 1:
                    return layers.make_leaky_relu(x, scale)
                if node.op == "Mul" and inner.op == "HardSigmoid" and shift == 0:
                    return layers.make_affine(make_node("Mul", x, inner), scale)
    return None


def _iter_affine_inputs(node: Node) -> Iterator[tuple[Node, float, float]]:
    """Yield the input, cumulative scale and cumulative shift of each preceding channel-uniform Affine."""
    scale, shift = 1.0, 0.0
    while node.op == "Affine" and not any(map(np.ptp, node.inputs[1:])):
        scale, shift = scale * node.inputs[1][0], shift + scale * node.inputs[2][0]
        node = node.inputs[0]
        yield node, scale, shift
