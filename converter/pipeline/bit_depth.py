"""The one bit depth of a config's 16-bit images, shared by calibration, verification and `detect`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from converter.common.errors import InputError
from converter.dataset.bit_depth import apply_bit_depth, find_16_bit_paths, measure_sample_ranges
from converter.dataset.images import ImageFile, find_media
from converter.dataset.samples import SampleRange
from converter.pipeline.stage import Stage, StageRunner


def apply_shared_bit_depth(
    images: list[ImageFile], sources: Iterable[Path], runner: StageRunner
) -> list[ImageFile]:
    """Return `images` with the bit depth inferred from them and from all images in `sources`."""
    if not (paths := find_16_bit_paths(images)):
        return images
    source_paths = find_16_bit_paths(_find_images(sources))
    stage = Stage("sample ranges", partial(_measure_ranges, source_paths))
    ranges = dict(zip(source_paths, runner.ensure_value(stage, list[SampleRange]), strict=True))
    if other_paths := [path for path in paths if path not in ranges]:
        ranges |= measure_sample_ranges(other_paths)
    return apply_bit_depth(images, ranges)


def _measure_ranges(paths: list[Path]) -> list[SampleRange]:
    return list(measure_sample_ranges(paths).values())


def _find_images(sources: Iterable[Path]) -> Iterator[ImageFile]:
    for source in sources:
        with suppress(InputError):  # The stage that needs a missing source reports it.
            yield from find_media(source, report_skipped=False)[0]
