"""Detect an untrained class channel from the weights of the last convolutions."""

from collections.abc import Sequence

import numpy as np

from converter.frontends.head_layouts import HeadLayoutCandidate
from converter.graph.node import Node
from converter.runtime.logits import apply_sigmoid

_MAX_RELATIVE_NORM = 0.02
"""Class weights with at most this fraction of the objectness weights' norm have no effect on the score."""


def find_constant_class_score(outputs: Sequence[Node], heads: Sequence[HeadLayoutCandidate]) -> float | None:
    """Return the lowest class score of an anchored one-class model with class weights near 0, else None.

    Training code that skips the class loss for one class leaves these weights to weight decay.
    """
    biases = []
    for head in heads:
        if not head.head_format.uses_anchors or head.class_count != 1:
            return None
        if (parameters := _get_norms_and_biases(outputs[head.outputs[0]])) is None:
            return None
        layout = head.head_format.make_head(0, head.stride, 1, [(1, 1)] * head.anchor_count)
        norms, bias = (
            head.head_format.split_outputs([values.reshape(1, -1, 1, 1)], layout) for values in parameters
        )
        if norms.objectness is None or np.any(norms.classes > _MAX_RELATIVE_NORM * norms.objectness):
            return None
        biases.append(bias.classes.min())
    return round(float(apply_sigmoid(np.min(biases))), 3)


def _get_norms_and_biases(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the weight norm and bias of each channel of a Conv, including Affine nodes after it."""
    if node.op == "Conv":
        return np.linalg.norm(node.inputs[1].reshape(node.channels, -1), axis=1), np.ravel(node.inputs[2])
    if node.op != "Affine" or (parameters := _get_norms_and_biases(node.inputs[0])) is None:
        return None
    (norms, biases), scale, shift = parameters, np.ravel(node.inputs[1]), np.ravel(node.inputs[2])
    return norms * np.abs(scale), biases * scale + shift
