"""The input sizes that `sweep --fps` adds to its defaults, up to the frame time budget."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

from converter.config.schema import MAX_INPUT_SIDE
from converter.dataset.images import ImageFile, read_image_size
from converter.diagnosis.sizes import Size, fit_size_to_images, round_up_to_stride
from converter.runtime.spec import Detector

_SIDE_RATIO = 1.25
"""Between consecutive added sizes."""
_MAX_UPSCALE_WITH_LABELS = 4
"""Without labels images are not upscaled, since the boxes at the largest size are the reference."""


def extend_sizes_to_budget(
    sizes: list[Size],
    detector: Detector,
    images: Sequence[ImageFile],
    has_labels: bool,
    is_within_budget: Callable[[Size], bool],
) -> tuple[list[Size], int | None]:
    """Return `sizes` plus the largest size within the budget and steps up to it, smallest first.

    The second value is the limit on the longer side if that, and not the budget, ended the search.
    """
    stride, shape_wh = detector.heads[0].stride, detector.input.size_wh
    if detector.input.resize != "stretch":
        shape_wh = fit_size_to_images(images, shape_wh, 1) or shape_wh

    def scale_shape(longer_side: int) -> Size:
        width, height = (round_up_to_stride(side * longer_side / max(shape_wh), stride) for side in shape_wh)
        return width, height

    default_side = max(map(max, sizes))
    image_side = max(max(read_image_size(image.path)) for image in images)
    max_side = image_side * (_MAX_UPSCALE_WITH_LABELS if has_labels else 1)
    sides = range(stride, min(max(max_side, default_side), MAX_INPUT_SIDE) + 1, stride)
    fast_count = bisect_left(sides, True, key=lambda side: not is_within_budget(scale_shape(side)))
    budget_side = sides[max(fast_count - 1, 0)]
    added_sizes, side = {scale_shape(budget_side)}, budget_side / _SIDE_RATIO
    while side > default_side * math.sqrt(_SIDE_RATIO):
        added_sizes.add(scale_shape(round(side / stride) * stride))
        side /= _SIDE_RATIO
    all_sizes = sorted({*sizes, *added_sizes}, key=lambda size: (math.prod(size), size))
    return all_sizes, budget_side if fast_count == len(sides) else None
