"""Moves zero padding into the window that follows, and writes each window's padding one way.

Padding in front of a pool is left alone unless the zeros can never be the maximum.
"""

from converter.graph.node import Node, compute_kernel_extent, resolve_pads


def fold_padding(node: Node, is_sole_consumer: bool) -> Node | None:
    if not node.spec.has_window:
        return None
    x = node.inputs[0]
    pads, span = resolve_pads(x.shape, node.attrs), compute_kernel_extent(node.attrs)
    while x.op == "ZeroPad" and min(x.attrs["pads"]) >= 0:
        total = [node_pad + added for node_pad, added in zip(pads, x.attrs["pads"], strict=True)]
        rectified = x.inputs[0].op == "Relu" and max(total) < min(span)
        if not (node.op == "Conv" or (node.op == "MaxPool" and rectified)):
            break
        x, pads = x.inputs[0], total
    for axis in (0, 1):
        # Darknet pads both ends for a stride of 2, where no window reaches the far one.
        reach = (node.shape[2 + axis] - 1) * node.attrs["strides"][axis] + span[axis]
        pads[2 + axis] = max(reach - pads[axis] - x.shape[2 + axis], 0)
    return node.with_inputs(x, pads=pads)
