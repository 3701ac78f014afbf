"""Whether a label set was drawn on upright images or on their stored pixels, before EXIF rotation.

A labeling tool either applies EXIF orientation or ignores it, so the decision is made once for the set.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.dataset.images import ImageFile
from converter.dataset.labels.annotations import ImageAnnotations

type Size = tuple[float, float]

SIZE_TOLERANCE = 1.02
"""The ratio within which two aspect ratios are equal, and by which a box may exceed its image."""
_MIN_MAJORITY_RATIO = 4


@dataclass(frozen=True)
class ImageHeader:
    """The upright size of an image, and its EXIF orientation from 1 to 8."""

    size_wh: tuple[int, int]
    orientation: int

    @property
    def stored_size_wh(self) -> tuple[int, int]:
        return self.size_wh[::-1] if self.orientation >= 5 else self.size_wh

    @property
    def changes_aspect_ratio(self) -> bool:
        return not have_same_aspect_ratio(self.size_wh, self.stored_size_wh)


def have_same_aspect_ratio(first: Size, second: Size) -> bool:
    scale = np.divide(first, second)
    return bool(scale.max() <= scale.min() * SIZE_TOLERANCE)


def apply_orientation(xyxy: np.ndarray, orientation: int, upright_size_wh: Size) -> np.ndarray:
    """Map N x 4 corners from the stored pixels to the upright image of this EXIF `orientation`."""
    xyxy = xyxy[:, [1, 0, 3, 2]] if orientation >= 5 else xyxy.copy()
    if orientation in (2, 3, 6, 7):
        xyxy[:, [0, 2]] = upright_size_wh[0] - xyxy[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        xyxy[:, [1, 3]] = upright_size_wh[1] - xyxy[:, [3, 1]]
    return xyxy


def find_stored_pixel_images(
    annotations_by_image: Mapping[ImageFile, ImageAnnotations], headers: Mapping[ImageFile, ImageHeader]
) -> set[ImageFile]:
    """Return the images with an EXIF orientation whose boxes refer to the stored pixels.

    Only images whose rotation swaps two unequal sides give evidence. One that states its upright size
    was labeled upright. Among the others, boxes that fit only one of the two shapes decide for all; without
    such boxes, the stated size does. Mirrored, square and 180-degree images follow that decision.
    """
    candidates, stored_votes, upright_votes = set(), list[ImageFile](), list[ImageFile]()
    states_upright_size = states_stored_size = False
    for image, header in headers.items():
        if not header.changes_aspect_ratio:
            continue
        annotations = annotations_by_image[image]
        if annotations.size_wh and not have_same_aspect_ratio(annotations.size_wh, header.stored_size_wh):
            states_upright_size = True
            continue
        candidates.add(image)
        states_stored_size |= annotations.size_wh is not None
        stored_size = np.multiply(annotations.size_wh or header.stored_size_wh, SIZE_TOLERANCE)
        extent = np.max([box.xyxy[2:] for box in annotations.boxes], axis=0)
        fits_stored, fits_upright = np.all(extent <= stored_size), np.all(extent <= stored_size[::-1])
        if fits_stored != fits_upright:
            (stored_votes if fits_stored else upright_votes).append(image)

    minority, majority = sorted((stored_votes, upright_votes), key=len)
    if len(minority) * _MIN_MAJORITY_RATIO > len(majority):
        raise InputError(
            t"The labels mix two EXIF conventions: the boxes of {len(stored_votes)} images fit only the "
            t"stored pixels, as in {stored_votes[0].name}, and those of {len(upright_votes)} only the "
            t"upright image, as in {upright_votes[0].name}.",
            "Export all labels with one tool, or state the upright size for the images labeled upright.",
            ErrorCode.LABELS_INVALID,
        )
    if not (majority is stored_votes if majority else states_stored_size):
        return set()
    if states_upright_size:
        return candidates
    return {image for image, header in headers.items() if header.orientation > 1}
