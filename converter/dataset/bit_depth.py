"""One bit depth for a whole set of 16-bit images, so that its dark images stay dark."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from converter.common.concurrency import map_in_threads
from converter.dataset.image_path import ImagePath
from converter.dataset.images import ImageFile, is_16_bit_image, load_sample_range
from converter.dataset.samples import SampleRange, infer_bit_depth

log = logging.getLogger(__name__)

_16_BIT_SUFFIXES = (".png", ".tif", ".tiff", ".ppm", ".pgm")
_DARK_FRACTION = 1 / 16


def find_16_bit_paths(images: Iterable[ImageFile]) -> list[Path]:
    """Return the paths of the images that have 16-bit samples. Only headers are read."""
    paths = dict.fromkeys(image.path for image in images)
    return [path for path in paths if path.suffix.lower() in _16_BIT_SUFFIXES and is_16_bit_image(path)]


def measure_sample_ranges(paths: Iterable[Path]) -> dict[Path, SampleRange]:
    paths = list(paths)
    return dict(zip(paths, map_in_threads(load_sample_range, paths), strict=True))


def apply_bit_depth(images: list[ImageFile], ranges: Mapping[Path, SampleRange]) -> list[ImageFile]:
    """Return `images`, where each one in `ranges` has the bit depth inferred from all of `ranges`."""
    bit_depth = infer_bit_depth(ranges.values())
    if ranges:
        _report_bit_depth(ranges, bit_depth)
    return [
        replace(image, path=ImagePath(image.path, bit_depth)) if image.path in ranges else image
        for image in images
    ]


def _report_bit_depth(ranges: Mapping[Path, SampleRange], bit_depth: int) -> None:
    brightest = max(ranges, key=lambda path: ranges[path].max_value)
    evidence = f"the largest value is {ranges[brightest].max_value}, in {brightest}"
    dark_limit = _DARK_FRACTION * 2**bit_depth
    dark_count = sum(not is_scaled and max_value < dark_limit for max_value, is_scaled in ranges.values())
    if dark_count > len(ranges) / 2:
        advice = f"That leaves {dark_count} of them nearly black. Convert a mixed set to one bit depth."
    elif bit_depth < 16:
        advice = "If the sensor has more bits, add a bright image, or convert the images to 8 bits."
    else:
        return
    _warn_once(f"All {len(ranges)} 16-bit images are read as {bit_depth}-bit, because {evidence}. {advice}")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
