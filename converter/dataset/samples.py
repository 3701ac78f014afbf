"""Images with more than 8 bits per sample: decoding them, and inferring how many bits a set of them uses."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

_TIFF_BITS_PER_SAMPLE = 258
_BIT_DEPTHS = (8, 10, 12, 14, 16)


class SampleRange(NamedTuple):
    """What one image's 16-bit samples show about the bit depth of its set."""

    max_value: int
    is_scaled: bool
    """Whether all samples are multiples of 256 or all of 257, as 8-bit values scaled to 16 bits are."""


def measure_sample_range(samples: np.ndarray) -> SampleRange:
    return SampleRange(int(samples.max()), not (samples % 257).any() or not (samples % 256).any())


def infer_bit_depth(ranges: Iterable[SampleRange]) -> int:
    """Return the smallest usual bit depth that holds every sample, or 16 if every image is scaled."""
    ranges = list(ranges)
    if all(sample_range.is_scaled for sample_range in ranges):
        return 16
    max_value = max(sample_range.max_value for sample_range in ranges)
    return next(bit_depth for bit_depth in _BIT_DEPTHS if max_value < 1 << bit_depth)


def has_16_bit_samples(image: Image) -> bool:
    """Return whether the file stores 16-bit samples and declares no smaller range. Call it before `load`."""
    match image.format:
        case "PNG":
            return any(";16" in tile.args for tile in image.tile)  # type: ignore[attr-defined]
        case "TIFF":
            return image.mode != "CMYK" and _get_tiff_sample_bits(image) >= 16
        case "PPM":
            arguments = image.tile[0].args  # type: ignore[attr-defined]
            return arguments == "I;16B" or arguments[-1] == 0xFFFF
    return False


def get_declared_bit_depth(image: Image) -> int:
    """Return the bit depth of decoded gray samples whose file declares it. Pillow scales a PGM's to 16."""
    return _get_tiff_sample_bits(image) if image.format == "TIFF" else 16


def _get_tiff_sample_bits(image: Image) -> int:
    return image.tag_v2.get(_TIFF_BITS_PER_SAMPLE, (1,))[0]  # type: ignore[attr-defined]


def decode_samples(image: Image, path: Path) -> np.ndarray:
    """Return height x width x 1 (gray) or 3 (RGB) uint16 samples. Only a TIFF's orientation is applied."""
    import cv2
    import numpy as np

    if image.mode.startswith(("I", "F")):
        gray = np.asarray(image)
        if image.mode == "F" or gray.min() < 0 or gray.max() > 0xFFFF:
            raise ValueError("its pixels are neither 8-bit nor 16-bit integers")
        return gray.astype(np.uint16)[..., None]
    # Pillow keeps only the high byte of color samples.
    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        raise ValueError("its 16-bit samples are truncated, corrupt or in an unsupported layout")
    return samples[..., 2::-1] if samples.ndim == 3 else samples[..., None]
