"""Writes what is left of our own operators as ONNX ones that an NPU runs. Leaves ONNX operators alone."""

import numpy as np

from converter.graph import layers
from converter.graph.node import Node, make_node


def lower_node(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op == "Affine":
        x, scale, shift = node.inputs
        return layers.make_conv(x, scale.reshape(-1, 1, 1, 1), shift, group=x.channels)
    if node.op == "Select":
        x, indices = node.inputs[0], node.attrs["indices"]
        start, end = indices[0], indices[0] + len(indices)
        if indices == list(range(start, end)):
            return make_node("Slice", x, *(np.array([number], np.int64) for number in (start, end, 1, 1)))
        return layers.make_conv(x, np.eye(x.channels, dtype=np.float32)[indices, :, None, None])
    return lower_padding(node) if node.op == "ZeroPad" else None


def lower_padding(node: Node, *value: np.ndarray, **attrs: str) -> Node:
    pads = node.attrs["pads"]
    return make_node(
        "Pad", node.inputs[0], np.array([0, 0, *pads[:2], 0, 0, *pads[2:]], np.int64), *value, **attrs
    )
