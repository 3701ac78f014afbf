"""Counting distinct objects, where images repeat each other or the calibration images."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from converter.metrics.agreement import MATCH_IOU, drop_non_finite
from converter.metrics.duplicates import ReferenceImages, StaticObjectTracker
from converter.runtime.detections import (
    Detections,
    compute_box_iou,
    compute_same_class_iou,
    concatenate_detections,
)
from converter.runtime.selection import select_by_nms
from converter.runtime.spec import Detector
from converter.verification.inputs import VerificationInputs

MIN_OBJECTS = 50
"""The minimum number of distinct objects that the gate accepts."""
AMPLE_OBJECTS = 100
"""The number of distinct objects at which a slow simulator may stop."""
_DISTINCT_IOU = 0.45
"""Boxes of one class that overlap more are one object, whatever `postprocess.iou` lets through."""
_SAME_BOX_IOU = 0.9
"""Boxes of different classes that overlap more are one object."""

FloatResult = tuple[Detections, bytes, tuple[int, int]]
"""One image's float detections, thumbnail and size."""
DetectionPairs = Sequence[tuple[Detections, Detections]]
"""Two models' detections in each image."""


def deduplicate_objects(evidence: VerificationInputs) -> tuple[DetectionPairs, DetectionPairs]:
    """Return both models' detections twice, with each object only in the first image that shows it.

    The second result also lacks the objects that a calibration image shows, which would bias the metrics, and
    those that an earlier image shows although no model detected them there.
    """
    pairs = [
        (
            _suppress_duplicates(reference, evidence.detector),
            _suppress_duplicates(quantized, evidence.detector),
        )
        for reference, quantized in zip(evidence.reference, evidence.quantized, strict=True)
    ]
    if not evidence.thumbnails:
        return pairs, pairs
    tracker, reference_images = StaticObjectTracker(), ReferenceImages(evidence.calibration_thumbnails)
    distinct_pairs, novel_pairs = [], []
    for (a, b), jpeg, size_wh in zip(pairs, evidence.thumbnails, evidence.sizes_wh, strict=True):
        objects = _merge_detections(
            a.filter_by_score(evidence.detector.thresholds), b.filter_by_score(evidence.detector.thresholds)
        )
        new, fresh = _find_new_objects(objects, jpeg, size_wh, tracker, reference_images)
        distinct_pairs.append((_remove_objects(a, objects, ~new), _remove_objects(b, objects, ~new)))
        novel_pairs.append((_remove_objects(a, objects, ~fresh), _remove_objects(b, objects, ~fresh)))
    return distinct_pairs, novel_pairs


def count_required_images(
    reference: Sequence[Detections],
    thumbnails: Sequence[bytes],
    sizes_wh: Sequence[tuple[int, int]],
    detector: Detector,
    calibration_thumbnails: Sequence[bytes] = (),
) -> int | None:
    """Return how many leading images hold AMPLE_OBJECTS distinct objects; None if all of them do not.

    `reference` is the float model's detections, so this is known before the quantized model runs.
    """
    results = zip(reference, thumbnails, sizes_wh, strict=True)
    running_counts = accumulate_objects(results, detector, calibration_thumbnails)
    for image_count, class_objects in enumerate(running_counts, start=1):
        if class_objects.sum() >= AMPLE_OBJECTS:
            return image_count
    return None


def accumulate_objects(
    results: Iterable[FloatResult], detector: Detector, calibration_thumbnails: Sequence[bytes]
) -> Iterator[np.ndarray]:
    """Yield, after each image, the number of distinct objects so far in each class."""
    tracker, reference_images = StaticObjectTracker(), ReferenceImages(calibration_thumbnails)
    class_objects = np.zeros(len(detector.classes), int)
    for detections, jpeg, size_wh in results:
        objects = _suppress_duplicates(drop_non_finite(detections), detector).filter_by_score(
            detector.thresholds
        )
        _, is_fresh = _find_new_objects(objects, jpeg, size_wh, tracker, reference_images)
        class_objects = class_objects + count_class_objects(objects[is_fresh], len(class_objects))
        yield class_objects


def count_class_objects(detections: Detections, class_count: int) -> np.ndarray:
    """Count one image's objects by class. A box reported in several classes counts for the best one."""
    ranked = detections[np.argsort(-detections.scores, kind="stable")]
    is_duplicate = np.tril(compute_box_iou(ranked.xyxy, ranked.xyxy) > _SAME_BOX_IOU, -1).any(axis=1)
    return np.bincount(ranked.class_ids[~is_duplicate], minlength=class_count)


def _suppress_duplicates(detections: Detections, detector: Detector) -> Detections:
    return (
        select_by_nms(detections, _DISTINCT_IOU, len(detections))
        if detector.iou > _DISTINCT_IOU
        else detections
    )


def _find_new_objects(
    objects: Detections,
    jpeg: bytes,
    size_wh: tuple[int, int],
    tracker: StaticObjectTracker,
    reference_images: ReferenceImages,
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the `objects` not detected before, and of those that no earlier image shows either.

    The masks differ also in a static scene, where noise moves scores across the threshold.
    """
    new = tracker.add_objects(jpeg, size_wh, objects.xyxy, objects.class_ids)
    fresh = new.copy()
    fresh[new] = ~reference_images.find_duplicates(jpeg, size_wh, objects.xyxy[new])
    reference_images.add_image(jpeg)
    return new, fresh


def _merge_detections(first: Detections, second: Detections) -> Detections:
    """Return `first` plus the detections of `second` that match none in `first` at MATCH_IOU."""
    extra = second[compute_same_class_iou(second, first).max(axis=1, initial=0) < MATCH_IOU]
    return concatenate_detections([first, extra])


def _remove_objects(detections: Detections, objects: Detections, dropped: np.ndarray) -> Detections:
    """Remove the `detections`, of any score, that match one of `objects[dropped]`."""
    if not dropped.any():
        return detections
    overlaps = compute_same_class_iou(detections, objects)
    return detections[~(dropped[overlaps.argmax(axis=1)] & (overlaps.max(axis=1) >= MATCH_IOU))]
