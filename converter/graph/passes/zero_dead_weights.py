"""Zeroes the weights that read a dead channel, whose activation is always zero.

Batch norm makes such weights very large, so that a per-tensor range leaves no resolution for the others.
A channel is dead only if no input below _MAX_INPUT_MAGNITUDE can activate it.
"""

import numpy as np

from converter.graph.node import Node

_MAX_INPUT_MAGNITUDE = 1000


def zero_dead_weights(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "Conv":
        return None
    x, weights = node.inputs[:2]
    rectified = x.op == "Relu" or (x.op == "Clip" and x.inputs[1] == 0)
    if not rectified or x.inputs[0].op != "Conv":
        return None
    _, feeding, bias = x.inputs[0].inputs
    dead = np.abs(feeding).sum((1, 2, 3)) * _MAX_INPUT_MAGNITUDE < -bias
    if not dead.any():
        return None
    groups = node.attrs["group"]
    live = ~dead.reshape(groups, -1).repeat(len(weights) // groups, axis=0)
    return node.with_inputs(x, weights * live[..., None, None])
