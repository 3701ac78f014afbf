"""Transforming annotated boxes to the pixels of the upright image."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.dataset.images import ImageFile, read_image_header
from converter.dataset.labels.annotations import GroundTruthBoxes, ImageAnnotations, LabelId
from converter.dataset.labels.orientation import (
    ImageHeader,
    Size,
    apply_orientation,
    find_stored_pixel_images,
    have_same_aspect_ratio,
)

_SCALED_NOTE = "labeled at another size, so their boxes were scaled"
_ROTATED_NOTE = "labeled before their EXIF rotation, so their boxes were rotated"


def transform_boxes(
    annotations_by_image: Mapping[ImageFile, ImageAnnotations],
    class_ids: Mapping[LabelId, int],
    is_normalized: bool,
) -> tuple[dict[str, GroundTruthBoxes], list[str]]:
    """Return the boxes whose label is in `class_ids`, by image name, and notes on the transforms applied."""
    headers = {
        image: ImageHeader(*read_image_header(image.path))
        for image, annotations in annotations_by_image.items()
        if annotations.boxes
    }
    stored_pixel_images = set() if is_normalized else find_stored_pixel_images(annotations_by_image, headers)
    boxes, transform_counts = {}, Counter[str]()
    for image, annotations in annotations_by_image.items():
        rows = [box for box in annotations.boxes if box.label in class_ids]
        xyxy, is_scaled = np.array([box.xyxy for box in rows], float).reshape(-1, 4), False
        if rows and is_normalized:
            xyxy = xyxy * np.tile(headers[image].size_wh, 2)
        elif rows:
            header, is_stored = headers[image], image in stored_pixel_images
            scale = _compute_scale(image.name, annotations.size_wh, header, is_stored)
            xyxy, is_scaled = xyxy * np.tile(scale, 2), bool(np.any(scale != 1))
            if is_stored:
                xyxy = apply_orientation(xyxy, header.orientation, header.size_wh)
            transform_counts.update({_SCALED_NOTE: int(is_scaled), _ROTATED_NOTE: int(is_stored)})
        xyxy = xyxy.round(6)  # So that arithmetic in one format cannot flip an IoU of exactly 0.5.
        areas = np.prod(xyxy[:, 2:] - xyxy[:, :2], axis=1)
        if not is_scaled:
            areas = np.array([box.area or area for box, area in zip(rows, areas, strict=True)], float)
        boxes[image.name] = GroundTruthBoxes(
            xyxy,
            np.array([class_ids[box.label] for box in rows], np.int32),
            np.array([box.crowd for box in rows], bool),
            np.array([box.difficult for box in rows], bool),
            areas,
        )
    return boxes, [f"Images {change}: {count}." for change, count in transform_counts.items() if count]


def _compute_scale(name: str, declared_wh: Size | None, header: ImageHeader, is_stored: bool) -> np.ndarray:
    """Return the x, y scale from `declared_wh` to the stored size if `is_stored`, else the upright size."""
    if declared_wh is None:
        return np.ones(2)
    size = header.stored_size_wh if is_stored else header.size_wh
    # A tool that draws on the upright image may still declare the stored size.
    for candidate in (declared_wh, declared_wh[::-1]) if header.changes_aspect_ratio else (declared_wh,):
        if have_same_aspect_ratio(size, candidate):
            return np.divide(size, candidate)
    declared_size, actual_size = "{:g}x{:g}".format(*declared_wh), "{}x{}".format(*size)
    raise InputError(
        t"The labels give {name} as {declared_size}, but it is {actual_size}.",
        "Use the image that was labeled, neither cropped nor rotated, or correct the size in the labels.",
        ErrorCode.LABELS_MISMATCH,
    )
