"""Constructors of the canonical form of each common layer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from converter.graph.node import Node, ShapeError, compute_kernel_extent, make_node

Pads = Sequence[int] | str


def make_conv(
    x: Node,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    pads: Pads = (0, 0, 0, 0),
    group: int = 1,
    dilations: Sequence[int] = (1, 1),
) -> Node:
    """`weights` are output channels, input channels of one group, rows, columns."""
    if weights.ndim != 4 or (bias is not None and bias.shape != weights.shape[:1]):
        raise ShapeError(f"a convolution has weights of shape {list(weights.shape)} that do not fit it")
    return make_node(
        "Conv",
        x,
        np.asarray(weights, np.float32),
        np.zeros(len(weights), np.float32) if bias is None else np.asarray(bias, np.float32),
        kernel_shape=list(weights.shape[2:]),
        strides=list(strides),
        pads=pads,
        group=group,
        dilations=list(dilations),
    )


def make_conv_transpose(
    x: Node,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    pads: Pads = (0, 0, 0, 0),
    group: int = 1,
    dilations: Sequence[int] = (1, 1),
    output_padding: Sequence[int] = (0, 0),
) -> Node:
    """`weights` are input channels, output channels of one group, rows, columns.

    `pads` are cut off the result. With "same" or "same_lower" it is `strides` times as large as the input.
    """
    if weights.ndim != 4 or len(weights) != x.channels:
        raise ShapeError(
            f"a transposed convolution of shape {list(weights.shape)} is given {x.channels} channels"
        )
    window = {"kernel_shape": list(weights.shape[2:]), "strides": list(strides), "dilations": list(dilations)}
    if isinstance(pads, str):
        overlap = np.subtract(compute_kernel_extent(window), strides)
        output_padding, total = np.maximum(-overlap, 0).tolist(), np.maximum(overlap, 0)
        less, more = (total // 2).tolist(), (total - total // 2).tolist()
        pads = less + more if pads == "same" else more + less
    return make_node(
        "ConvTranspose",
        x,
        np.asarray(weights, np.float32),
        np.zeros(weights.shape[1] * group, np.float32) if bias is None else np.asarray(bias, np.float32),
        pads=list(pads),
        group=group,
        output_padding=list(output_padding),
        **window,
    )


def make_pool(
    op: str, x: Node, size: Sequence[int], strides: Sequence[int], pads: Pads, **attrs: Any
) -> Node:
    return make_node(op, x, kernel_shape=list(size), strides=list(strides), pads=pads, **attrs)


def make_affine(x: Node, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Node:
    factors = [np.asarray(value, np.float64).reshape(-1) for value in (scale, shift)]
    if invalid_lengths := [len(factor) for factor in factors if len(factor) not in (1, x.channels)]:
        raise ShapeError(f"a layer with weights for {invalid_lengths[0]} channels is given {x.channels}")
    return make_node("Affine", x, *(np.broadcast_to(factor, x.channels) for factor in factors))


def make_batch_norm(x: Node, gamma: Any, beta: Any, mean: Any, variance: Any, epsilon: float) -> Node:
    with np.errstate(all="ignore"):  # Weights that are no numbers are reported once, for the whole graph.
        scale = gamma / np.sqrt(np.asarray(variance, np.float64) + epsilon)
        return make_affine(x, scale, beta - mean * scale)


def select_channels(x: Node, indices: Sequence[int]) -> Node:
    """Return the channels of `x` at `indices`."""
    if x.op == "Select":
        x, indices = x.inputs[0], [x.attrs["indices"][index] for index in indices]
    return x if list(indices) == list(range(x.channels)) else make_node("Select", x, indices=list(indices))


def select_channel_group(x: Node, groups: int, index: int) -> Node:
    """Return group `index` of `groups` equal, contiguous channel groups."""
    if x.channels % groups or not 0 <= index < groups:
        raise ShapeError(f"{x.channels} channels have no group {index} of {groups}")
    width = x.channels // groups
    return select_channels(x, range(index * width, (index + 1) * width))


def make_concat(parts: Sequence[Node]) -> Node:
    if all(part.op == "Select" and part.inputs[0] is parts[0].inputs[0] for part in parts):
        return select_channels(
            parts[0].inputs[0], [index for part in parts for index in part.attrs["indices"]]
        )
    return make_node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]


def make_resize(x: Node, scales_hw: Sequence[float], mode: str = "nearest", **attrs: Any) -> Node:
    """Without `attrs`, nearest repeats each cell and linear works on cell centers."""
    if mode == "nearest" and not attrs:
        attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        if x.op == "Resize" and x.attrs == {"mode": mode, **attrs} and min(*x.inputs[2], *scales_hw) >= 1:
            x, scales_hw = x.inputs[0], x.inputs[2][2:] * scales_hw
    scales = np.array([1, 1, *scales_hw], np.float32)
    attrs = attrs or {"coordinate_transformation_mode": "half_pixel"}
    return make_node("Resize", x, np.zeros(0, np.float32), scales, mode=mode, **attrs)


def make_leaky_relu(x: Node, slope: float) -> Node:
    return make_node("LeakyRelu", x, alpha=float(np.float32(slope))) if slope else make_node("Relu", x)


def make_prelu(x: Node, slopes: np.ndarray) -> Node:
    if np.ptp(slopes) == 0:
        return make_leaky_relu(x, slopes.flat[0])
    return make_node("PRelu", x, slopes.astype(np.float32).reshape(-1, 1, 1))


def make_clip(x: Node, low: float, high: float) -> Node:
    if x.op == "Relu":
        x, low = x.inputs[0], max(low, 0)
    elif x.op == "Clip":
        x, low, high = x.inputs[0], max(low, x.inputs[1]), min(high, x.inputs[2])
    if low == 0 and high == np.inf:
        return make_node("Relu", x)
    return make_node("Clip", x, np.array(low, np.float32), np.array(high, np.float32))


def make_hard_sigmoid(x: Node, slope: float = 1 / 6, middle: float = 0.5) -> Node:
    return make_node("HardSigmoid", x, alpha=float(np.float32(slope)), beta=float(middle))


ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "linear": lambda x: x,
    "relu": lambda x: make_node("Relu", x),
    "relu6": lambda x: make_clip(x, 0, 6),
    "leaky": lambda x: make_leaky_relu(x, 0.1),
    "sigmoid": lambda x: make_node("Sigmoid", x),
    "tanh": lambda x: make_node("Tanh", x),
    "softplus": lambda x: make_node("Softplus", x),
    "elu": lambda x: make_node("Elu", x, alpha=1.0),
    "mish": lambda x: make_node("Mul", x, make_node("Tanh", make_node("Softplus", x))),
    "swish": lambda x: make_node("Mul", x, make_node("Sigmoid", x)),
    "hard_sigmoid": make_hard_sigmoid,
    "keras2_hard_sigmoid": lambda x: make_hard_sigmoid(x, 0.2),
    "hard_swish": lambda x: make_node("Mul", x, make_hard_sigmoid(x)),
}
