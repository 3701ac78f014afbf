"""The image input of a source model: its layout and size, and conversion to and from NCHW."""

from collections.abc import Mapping, Sequence

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import MAX_INPUT_SIDE
from converter.graph.data_movement import NCHW, NHWC

DEFAULT_TRACE_SIZE = (384, 384)
"""The size at which a network with a dynamic input size is traced. Every usual stride divides it."""


def infer_image_layout(shape: Sequence[int | None]) -> tuple[tuple[int, ...], tuple[int, int] | None]:
    """Return the axes of an input of `shape`, as in `Tensor`, and its size if that is static.

    The input has `shape[axes.index(1)]` channels: three, or one.
    """
    layouts = {4: (NHWC, NCHW), 3: (NHWC[1:], NCHW[1:])}.get(len(shape), ())
    candidates = [axes for channels in (3, 1) for axes in layouts if shape[axes.index(1)] == channels]
    if not candidates:
        raise InputError(
            t"The model's input has the shape {list(shape)}, which is not an image with 1 or 3 channels.",
            "Give a model that takes color or grayscale images.",
            ErrorCode.MODEL_INPUT,
        )
    axes = candidates[0]
    width, height = shape[axes.index(3)], shape[axes.index(2)]
    if max(width or 0, height or 0) > MAX_INPUT_SIDE:
        raise InputError(
            t"The model's input is {width}x{height}, and the limit is {MAX_INPUT_SIDE} per side.",
            "Export it with a smaller input.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    return axes, (width, height) if width and height else None


def require_single_input(names: Sequence[str]) -> str:
    if len(names) != 1:
        raise InputError(
            t"The heads depend on {len(names)} inputs: {', '.join(names)}.",
            "Give a model that takes one image.",
            ErrorCode.MODEL_INPUT,
        )
    return names[0]


def from_nchw(array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Transpose an NCHW array to `axes`, which may omit the batch axis."""
    order = [axis for axis in NCHW if axis not in axes] + list(axes)
    return np.ascontiguousarray(array.transpose(order).reshape([array.shape[axis] for axis in axes]))


def to_nchw(outputs: Sequence[np.ndarray], layouts: Mapping[str, Sequence[int]]) -> list[np.ndarray]:
    """Transpose the heads of a reference run to NCHW, given `NetworkSubgraph.layouts`."""
    _, *axes = layouts.values()
    return [output.transpose(np.argsort(order)) for output, order in zip(outputs, axes, strict=True)]
