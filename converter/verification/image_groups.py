"""Grouping images by lighting, so that good results by day cannot hide a failure by night."""

from collections.abc import Sequence

import cv2
import numpy as np

DARK_LUMA = 60
"""An image whose mean luma, of 255, is lower is dark."""
_MONOCHROME_CHROMA = 2
"""An image whose chroma has a lower standard deviation is monochrome, as from a camera in infrared mode."""


def group_images(thumbnails: Sequence[bytes]) -> dict[str, np.ndarray]:
    """Return a mask over the images for each group that holds some of them, but not all."""
    lighting = np.array([_measure_lighting(jpeg) for jpeg in thumbnails]).reshape(-1, 2)
    is_dark, is_monochrome = (lighting < (DARK_LUMA, _MONOCHROME_CHROMA)).T
    # Nearly black images have no chroma either, so `monochrome` excludes the dark ones.
    masks = {"dark": is_dark, "bright": ~is_dark, "monochrome": is_monochrome & ~is_dark}
    return {name: mask for name, mask in masks.items() if mask.any() and not mask.all()}


def _measure_lighting(jpeg: bytes) -> tuple[float, float]:
    """Return the mean luma and the standard deviation of the chroma."""
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_REDUCED_COLOR_8)
    means, deviations = cv2.meanStdDev(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    return float(means[0, 0]), float(deviations[1:].max())
