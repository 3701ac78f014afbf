"""Merges a Focus stem (space to depth, which we read as a convolution) with the convolution after it.

A 3x3 window on 2x2 blocks of pixels is a 6x6 window on the pixels, with as many weights. A window that would
grow past what an NPU runs well is left alone, as is a shift in front of padding.
"""

import numpy as np

from converter.graph import layers
from converter.graph.node import Node

_MAX_KERNEL_SIZE = 7


def fold_focus(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "Conv" or not is_sole_consumer or not _is_focus(node.inputs[0]):
        return None
    (x, inner, shift), (_, outer, bias) = node.inputs[0].inputs, node.inputs
    block = np.array(inner.shape[2:])
    window = block * outer.shape[2:]
    if node.attrs["group"] != 1 or max(node.attrs["dilations"]) > 1 or window.max() > _MAX_KERNEL_SIZE:
        return None
    if shift.any() and any(node.attrs["pads"]):
        return None
    return layers.make_conv(
        x,
        np.einsum("omij,mcab->ociajb", outer, inner).reshape(len(outer), x.channels, *window),
        bias + outer.sum(axis=(2, 3)) @ shift,
        strides=(block * node.attrs["strides"]).tolist(),
        pads=(np.tile(block, 2) * node.attrs["pads"]).tolist(),
    )


def _is_focus(node: Node) -> bool:
    """Whether this convolution copies each value of whole blocks of cells to a channel of its own."""
    if node.op != "Conv" or node.attrs["group"] != 1 or any(node.attrs["pads"]):
        return False
    x, weights, _ = node.inputs
    return (
        node.attrs["kernel_shape"] == node.attrs["strides"] != [1, 1]
        and max(node.attrs["dilations"]) == 1
        and not np.mod(x.shape[2:], weights.shape[2:]).any()
        and np.count_nonzero(weights) == len(weights) == weights[0].size
    )
