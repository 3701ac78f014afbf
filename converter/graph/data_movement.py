"""Recognizing the net effect of a chain of data movement operators from the indices of its elements."""

import math
from collections.abc import Sequence

import numpy as np

from converter.graph import layers
from converter.graph.node import Node, make_node
from converter.graph.topology import create_unsupported_operator_error

NCHW = (0, 1, 2, 3)
NHWC = (0, 2, 3, 1)

LayoutMatch = tuple[Node, tuple[int, ...]]
"""A node, and the node's axis for each axis of the source tensor."""


def recognize_data_movement(node: Node, flat_indices: np.ndarray) -> LayoutMatch:
    """Return the equivalent node. `flat_indices` holds each result element's flat index in `node`."""
    if 2 <= flat_indices.ndim <= 4 and flat_indices.size:
        for pattern in (_match_unflatten, _match_selection, _match_space_to_depth, _match_flatten):
            if layout_match := pattern(node, flat_indices):
                return layout_match
    raise create_unsupported_operator_error(
        f"a reshaping of {list(node.shape)} to {list(flat_indices.shape)}"
    )


def as_nchw(array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Transpose `array`, which broadcasts against a tensor with `axes`, to the node's NCHW layout."""
    left_out = [axis for axis in NCHW if axis not in axes]
    shape = (1,) * (len(axes) - array.ndim) + array.shape + (1,) * len(left_out)
    return array.reshape(shape).transpose(np.argsort([*axes, *left_out]))


def _match_selection(node: Node, flat_indices: np.ndarray) -> LayoutMatch | None:
    """Match a transpose, a channel selection, a crop, a subsampling or an upsampling."""
    origin = np.unravel_index(flat_indices.flat[0], node.shape)
    picks = [np.array([start]) for start in origin]
    axis_map: dict[int, int] = {}
    for axis in range(flat_indices.ndim):
        line = np.moveaxis(flat_indices, axis, -1)[(0,) * (flat_indices.ndim - 1)]
        for node_axis, indices in enumerate(np.unravel_index(line, node.shape)):
            if np.ptp(indices):
                axis_map[axis], picks[node_axis] = node_axis, indices
    spare = iter(axis for axis in (NCHW if axis_map.get(2) == 2 else NHWC) if axis not in axis_map.values())
    axes = tuple(axis_map[axis] if axis in axis_map else next(spare) for axis in range(flat_indices.ndim))
    if len(set(axes)) != len(axes) or math.prod(map(len, picks)) != flat_indices.size:
        return None
    if not np.array_equal(as_nchw(flat_indices, axes), np.ravel_multi_index(np.ix_(*picks), node.shape)):
        return None

    node = layers.select_channels(node, picks[1].tolist())
    scales = [1, 1]
    for axis in (2, 3):
        side, indices = node.shape[axis], picks[axis]
        step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
        if np.array_equal(indices, np.arange(side).repeat(len(indices) // side)):
            scales[axis - 2] = len(indices) // side
        elif step > 0 and np.all(np.diff(indices) == step):
            # The end counts from the far side, so that it holds at another input size.
            end = indices[-1] + step - side if indices[-1] + step < side else np.iinfo(np.int32).max
            node = make_node("Slice", node, *(np.array([n], np.int64) for n in (indices[0], end, axis, step)))
        else:
            return None
    return node if scales == [1, 1] else layers.make_resize(node, scales), axes


def _match_space_to_depth(node: Node, flat_indices: np.ndarray) -> LayoutMatch | None:
    """Match Focus, which moves each offset in a block to separate channels, as a strided convolution."""
    _, channels, height, width = node.shape
    for axes in (NCHW, NHWC) if flat_indices.ndim == 4 else ():
        moved = as_nchw(flat_indices, axes)
        count, rows, columns = moved.shape[1:]
        block = height // rows
        if block < 2 or (len(moved), rows * block, columns * block) != (1, height, width):
            continue
        first = moved[0, :, 0, 0]
        _, channel, row, column = np.unravel_index(first, node.shape)
        offsets = block * (np.arange(rows)[:, None] * width + np.arange(columns))
        if np.array_equal(moved[0], first[:, None, None] + offsets) and max(*row, *column) < block:
            weights = np.zeros((count, channels, block, block), np.float32)
            weights[np.arange(count), channel, row, column] = 1
            return layers.make_conv(node, weights, strides=(block, block)), axes
    return None


def _match_flatten(node: Node, flat_indices: np.ndarray) -> LayoutMatch | None:
    """Match the input of attention: channels are split into heads, and cells form one token axis."""
    cells = node.shape[2] * node.shape[3]
    for axis in range(1, 4) if flat_indices.ndim == 4 and len(flat_indices) == 1 else ():
        tokens = np.moveaxis(flat_indices, axis, -1)
        channels = tokens[..., :1] // cells
        if tokens.shape[-1] == cells and np.array_equal(tokens, channels * cells + np.arange(cells)):
            chosen = layers.select_channels(node, channels.ravel().tolist())
            axes = [0, 1, 2]
            axes.insert(axis, 3)
            return make_node("Reshape", chosen, np.array([*tokens.shape[:3], -1], np.int64)), tuple(axes)
    return None


def _match_unflatten(node: Node, flat_indices: np.ndarray) -> LayoutMatch | None:
    """Match the output of attention: tokens are reshaped to their original rows and columns."""
    if node.op != "MatMul" or flat_indices.ndim != 4:
        return None
    start = node
    while start.op != "Reshape" and start.producers:
        start = start.producers[0]
    cells_hw = start.producers[0].shape[2:] if start.producers else ()
    if flat_indices.size != math.prod(node.shape) or cells_hw not in (
        flat_indices.shape[2:],
        flat_indices.shape[1:3],
    ):
        return None
    shape = np.array([1, flat_indices.size // math.prod(cells_hw), *cells_hw], np.int64)
    if node.shape[3] == start.shape[3] and (
        layout_match := _match_selection(make_node("Reshape", node, shape), flat_indices)
    ):
        return layout_match
    if node.shape[2] == start.shape[3]:
        transposed = make_node("Transpose", node, perm=[0, 1, 3, 2])
        indices = np.arange(flat_indices.size).reshape(transposed.shape).swapaxes(2, 3).ravel()
        return _match_selection(make_node("Reshape", transposed, shape), indices[flat_indices])
    return None
