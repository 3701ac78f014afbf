"""Folds batch norm and constant arithmetic into the convolution before or after it.

A shift in front of a padded convolution is left alone, since the padding is not shifted.
"""

import numpy as np

from converter.graph import layers
from converter.graph.node import Node


def fold_affine_backward(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "Affine":
        return None
    x, scale, shift = node.inputs
    if is_sole_consumer and (x.op == "Conv" or (x.op == "ConvTranspose" and x.attrs["group"] == 1)):
        source, weights, bias = x.inputs
        if np.any(scale != 1):
            along_outputs = (-1, 1, 1, 1) if x.op == "Conv" else (1, -1, 1, 1)
            weights = weights * scale.astype(np.float32).reshape(along_outputs)
        return x.with_inputs(source, weights, (bias * scale + shift).astype(np.float32))
    if x.op == "Affine":
        x, scale, shift = x.inputs[0], x.inputs[1] * scale, x.inputs[2] * scale + shift
    if np.allclose(scale, 1, rtol=1e-6, atol=0) and not shift.any():
        return x
    return None if x is node.inputs[0] else layers.make_affine(x, scale, shift)


def fold_affine_forward(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "Conv" or node.inputs[0].op != "Affine":
        return None
    (x, scale, shift), (_, weights, bias) = node.inputs[0].inputs, node.inputs
    if shift.any() and any(node.attrs["pads"]):
        return None
    group = node.attrs["group"]
    scale, shift = (v.reshape(group, -1, 1, 1).repeat(len(weights) // group, axis=0) for v in (scale, shift))
    bias = bias + (weights * shift).sum(axis=(1, 2, 3))
    return node.with_inputs(x, (weights * scale).astype(np.float32), bias.astype(np.float32))
