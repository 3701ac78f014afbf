"""Folds a reordering of channels, such as BGR to RGB, into the convolution that follows.

A choice of only some channels, and grouped convolutions, are left alone.
"""

import numpy as np

from converter.graph import layers
from converter.graph.node import Node


def fold_channel_order(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op not in ("Conv", "Affine") or node.inputs[0].op != "Select":
        return None
    x, indices = node.inputs[0].inputs[0], node.inputs[0].attrs["indices"]
    if sorted(indices) != list(range(x.channels)):
        return None
    back = np.argsort(indices)
    if node.op == "Affine":
        return layers.select_channels(
            layers.make_affine(x, node.inputs[1][back], node.inputs[2][back]), indices
        )
    return node.with_inputs(x, node.inputs[1][:, back]) if node.attrs["group"] == 1 else None
