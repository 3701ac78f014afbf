"""The test `label_geometry`: labels that were made for scaled, rotated, cropped or other images."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from converter.dataset.labels.orientation import ImageHeader
from converter.diagnosis.label_transforms import (
    BoxPairs,
    LabelTransform,
    generate_exif_transforms,
    generate_uniform_transforms,
)
from converter.diagnosis.labeled_image import MATCH_IOU, LabeledImage, find_distinct_boxes
from converter.diagnosis.significance import WRONG_Z_SCORE, compute_z_score
from converter.schemas.finding import Finding

_MAX_DETECTIONS_PER_IMAGE = 10
_MIN_DETECTIONS = 15
_MIN_MATCHED_FRACTION = 0.4
"""Of the confident detections. Trained models have a precision above 0.6."""
_MIN_IOU_GAIN = 0.04
_WIDE_IOU_GAIN, _WIDE_MIN_DETECTIONS, _WIDE_Z_SCORE = 0.35, 8, 1.8
"""A few images cannot reach a high z-score, so they need a wide margin instead."""
_EQUAL_IOU = 0.02
"""A transform with more parameters is named only if its mean IoU is higher by this much."""
_UNRELATED_MAX_FRACTION, _UNRELATED_MIN_COUNT = 0.15, 30


def check_label_geometry(
    images: Sequence[LabeledImage], headers: Sequence[ImageHeader], boxes_are_final: bool = True
) -> Finding:
    """Fail if a transform of the labels fits the detections clearly better. Classes are ignored.

    With `boxes_are_final`, meaning that the anchors have been tested, also fail if nothing fits.
    """
    create_finding = partial(Finding.from_evidence, "label_geometry")
    pairs = BoxPairs([image.label_xyxy for image in images], _select_detections(images), headers)
    ious = pairs.compute_best_ious(pairs.label_xyxy)
    image_count, box_count, matched_count = len(images), len(ious), int(np.sum(ious >= MATCH_IOU))
    message = t"Of {box_count} distinct detections in {image_count} images, {matched_count} match a label."
    if box_count < _WIDE_MIN_DETECTIONS:
        return create_finding("undecided", "too-few-objects", message)

    has_orientation = np.array([header.orientation > 1 for header in headers])[pairs.detection_images]
    candidates = [(transform, has_orientation) for transform in generate_exif_transforms(pairs)]
    candidates += [(transform, np.ones(len(ious), bool)) for transform in generate_uniform_transforms(pairs)]
    best: LabelTransform | None = None
    best_ious = ious
    for transform, is_affected in candidates:
        new_ious = pairs.compute_best_ious(transform.label_xyxy)
        if best and new_ious.mean() <= best_ious.mean() + _EQUAL_IOU:
            continue
        if _is_clearly_better(ious[is_affected], new_ious[is_affected], pairs.detection_images[is_affected]):
            best, best_ious = transform, new_ious
    if best:
        iou, corrected_iou = float(ious.mean()), float(best_ious.mean())
        corrected_count = int(np.sum(best_ious >= MATCH_IOU))
        message += t" {corrected_count} do, and the mean IoU rises from {iou:.2f} to {corrected_iou:.2f}, "
        message += t"when the labels are " + best.description
        message += t". Correct the labels, or set verify.images to the images they were made for."
        return create_finding("wrong", best.code, t"The labels do not fit the images. " + message)

    count = min(box_count, len(pairs.label_xyxy))
    if boxes_are_final and count >= _UNRELATED_MIN_COUNT and matched_count < _UNRELATED_MAX_FRACTION * count:
        message += t" No scale, shift or rotation explains that. Check that the labels are those of these "
        message += t"images, and of the model's classes."
        return create_finding("wrong", "labels-unrelated", t"The labels do not fit the images. " + message)
    is_right = box_count >= _MIN_DETECTIONS and matched_count >= _MIN_MATCHED_FRACTION * box_count
    return create_finding("right" if is_right else "undecided", "label-matches", message)


def _select_detections(images: Sequence[LabeledImage]) -> list[np.ndarray]:
    """Return each image's best distinct detections: those of the labeled classes, if there are enough."""
    labeled_class_ids = np.unique(np.concatenate([image.label_class_ids for image in images]))
    selected = [image.detections[np.isin(image.detections.class_ids, labeled_class_ids)] for image in images]
    if sum(map(len, selected)) < _MIN_DETECTIONS:
        selected = [image.detections for image in images]
    boxes = [detections.xyxy[:_MAX_DETECTIONS_PER_IMAGE] for detections in selected]
    masks = np.split(find_distinct_boxes(np.vstack(boxes)), np.cumsum(list(map(len, boxes)))[:-1])
    return [xyxy[mask] for xyxy, mask in zip(boxes, masks, strict=True)]


def _is_clearly_better(ious: np.ndarray, new_ious: np.ndarray, image_indices: np.ndarray) -> bool:
    if len(ious) < _WIDE_MIN_DETECTIONS or np.mean(new_ious >= MATCH_IOU) < _MIN_MATCHED_FRACTION:
        return False
    gains = new_ious - ious
    gain, significance = float(gains.mean()), compute_z_score(np.tanh(4 * gains), image_indices)
    is_significant = len(ious) >= _MIN_DETECTIONS and gain >= _MIN_IOU_GAIN and significance >= WRONG_Z_SCORE
    return is_significant or (gain >= _WIDE_IOU_GAIN and significance >= _WIDE_Z_SCORE)
