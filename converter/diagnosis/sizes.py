"""Input sizes that suit the shape of the images."""

import math
import re
from collections.abc import Sequence

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import MAX_INPUT_SIDE
from converter.dataset.images import ImageFile, read_image_size
from converter.runtime.heads import DEFAULT_HEAD_FORMAT, get_head_format
from converter.schemas.conversion import ModelFacts

Size = tuple[int, int]

_MAX_SAMPLE_SIZE = 200
_SWEEP_SCALES = (0.4, 0.55, 0.7, 0.85, 1.0, 1.25)


def parse_size(size: Size | str) -> Size:
    """Return a width and a height, from a pair or from text such as 416x256."""
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"([0-9]{1,4})[xX×]([0-9]{1,4})", text.strip())  # noqa: RUF001
    if not match or not all(0 < int(side) <= MAX_INPUT_SIDE for side in match.groups()):
        text = text[:40]
        raise InputError(
            t"{text!r} is no input size.",
            t"Write WIDTHxHEIGHT, such as 416x256, with sides of at most {MAX_INPUT_SIDE}.",
            ErrorCode.INVALID_OPTION,
        )
    return int(match[1]), int(match[2])


def format_size(size_wh: Size) -> str:
    return f"{size_wh[0]}x{size_wh[1]}"


def round_up_to_stride(side: float, stride: int) -> int:
    """Round `side` up to a multiple of `stride`."""
    return math.ceil(side / stride - 0.01) * stride or stride


def get_model_size(facts: ModelFacts) -> Size:
    """Return the size in the model file, or if that is dynamic, the head format's training size."""
    side = round_up_to_stride(
        get_head_format(facts.head or DEFAULT_HEAD_FORMAT).training_side, max(facts.strides)
    )
    return facts.size_wh or (side, side)


def fit_size_to_images(images: Sequence[ImageFile], size_wh: Size, stride: int) -> Size | None:
    """Return a smaller input size in which 90% of the images are as large as in `size_wh`, if any."""
    width, height = _compute_extent(_sample_image_sizes(images), size_wh)
    fitted_wh = round_up_to_stride(width, stride), round_up_to_stride(height, stride)
    return fitted_wh if math.prod(fitted_wh) < math.prod(size_wh) else None


def list_sweep_sizes(size_wh: Size, stride: int, images: Sequence[ImageFile] = ()) -> list[Size]:
    """Return `size_wh` with smaller and larger sizes, which have the aspect ratio of `images` if given."""
    sizes = {size_wh}
    extent = _compute_extent(_sample_image_sizes(images), size_wh) if images else size_wh
    for scale in _SWEEP_SCALES:
        longest = min(max(round(max(extent) * scale / stride), 1), MAX_INPUT_SIDE // stride) * stride
        width, height = (round_up_to_stride(side * longest / max(extent), stride) for side in extent)
        sizes.add((width, height))
    return sorted(sizes, key=lambda size: (math.prod(size), size))


def _sample_image_sizes(images: Sequence[ImageFile]) -> list[Size]:
    return [read_image_size(image.path) for image in images[:: math.ceil(len(images) / _MAX_SAMPLE_SIZE)]]


def _compute_extent(image_sizes: list[Size], size_wh: Size) -> tuple[float, float]:
    """Return the 90th percentile of the width and of the height, after letterboxing into `size_wh`."""
    scaled = [
        (min(size_wh[0], size_wh[1] * w / h), min(size_wh[1], size_wh[0] * h / w)) for w, h in image_sizes
    ]
    width, height = (sorted(sides)[len(scaled) * 9 // 10] for sides in zip(*scaled, strict=True))
    return width, height
