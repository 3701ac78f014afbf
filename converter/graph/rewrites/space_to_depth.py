"""Writes a wide, strided first convolution as a space-to-depth selection and a small convolution.

The NPU takes a cycle for each kernel position, however few the channels. YOLOv5's 6x6 stem has 36 positions;
a 2x2 selection and a 3x3 convolution have 13. A 3x3 stem is left alone, since it would gain almost nothing.
"""

import numpy as np

from converter.graph import layers
from converter.graph.graph import Graph
from converter.graph.node import Node

MIN_KERNEL = 5


def decompose_stem(graph: Graph) -> Graph:
    return graph.apply_rule(_rewrite_node)


def _rewrite_node(node: Node, is_sole_consumer: bool) -> Node | None:
    if node.op != "Conv" or node.inputs[0].op != "Image" or node.attrs["group"] != 1:
        return None
    image, weight, bias = node.inputs
    plain = list(node.attrs["strides"]) == [2, 2] and list(node.attrs["dilations"]) == [1, 1]
    if not plain or min(weight.shape[2:]) < MIN_KERNEL or any(side % 2 for side in image.shape[2:]):
        return None
    # Zeros in front put the kernel on the grid of 2x2 blocks, and zeros behind fill its last block.
    before = np.array(node.attrs["pads"][:2]) % 2
    after = (weight.shape[2:] + before) % 2
    weight = np.pad(weight, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    outputs, channels, rows, columns = weight.shape
    blocks = weight.reshape(outputs, channels, rows // 2, 2, columns // 2, 2).transpose(0, 1, 3, 5, 2, 4)
    weight = blocks.reshape(outputs, 4 * channels, rows // 2, columns // 2)
    selection = layers.make_conv(image, np.eye(4 * channels).reshape(-1, channels, 2, 2), strides=(2, 2))
    start = (node.attrs["pads"][:2] + before) // 2
    end = np.array(node.shape[2:]) + weight.shape[2:] - 1 - selection.shape[2:] - start
    if end.min() < 0:
        return None
    pads = [*start.tolist(), *end.tolist()]
    return node.with_inputs(
        selection, weight, bias, kernel_shape=list(weight.shape[2:]), strides=[1, 1], pads=pads
    )
