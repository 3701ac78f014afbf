"""Transforms that may map misplaced labels onto the detections: rotations, mirrors, scales and shifts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string.templatelib import Template

import numpy as np

from converter.dataset.labels.orientation import ImageHeader, apply_orientation
from converter.diagnosis.labeled_image import MATCH_IOU

_ORIENTATION_NAMES = {
    2: "mirrored left to right",
    3: "rotated by 180 degrees",
    4: "mirrored top to bottom",
    5: "mirrored about the main diagonal",
    6: "rotated by 90 degrees clockwise",
    7: "mirrored about the anti-diagonal",
    8: "rotated by 90 degrees counter-clockwise",
}
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}
_MAX_HYPOTHESES = 150
_REFINEMENT_STEPS = 3
_MAX_LOG_SIZE_ERROR = 0.25
"""A pair proposes a transform only if that also maps the label's size this close to the detection's."""


@dataclass(frozen=True, eq=False)
class LabelTransform:
    """The labels after one transform. `description` completes "when the labels are ..."."""

    code: str
    description: Template
    label_xyxy: np.ndarray


class BoxPairs:
    """The labels and detections of all images, and every label-detection pair within an image."""

    def __init__(
        self, labels: Sequence[np.ndarray], detections: Sequence[np.ndarray], headers: Sequence[ImageHeader]
    ) -> None:
        self.headers, self.labels_by_image = headers, labels
        self.label_xyxy, self.detection_xyxy = np.vstack(labels), np.vstack(detections).astype(float)
        label_images, self.detection_images = (
            np.repeat(np.arange(len(headers)), list(map(len, boxes))) for boxes in (labels, detections)
        )
        self.label_image_sizes = np.array([header.size_wh for header in headers], float)[label_images]
        self.detection_indices, self.label_indices = np.nonzero(
            self.detection_images[:, None] == label_images
        )

    def compute_pair_ious(self, label_xyxy: np.ndarray) -> np.ndarray:
        first, second = label_xyxy[self.label_indices], self.detection_xyxy[self.detection_indices]
        sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
        intersections = sides.clip(0).prod(axis=1)
        areas = _get_sizes(first).prod(axis=1) + _get_sizes(second).prod(axis=1)
        return intersections / np.maximum(areas - intersections, 1e-30)

    def compute_best_ious(self, label_xyxy: np.ndarray) -> np.ndarray:
        """Return, for each detection, its highest IoU with a label of its image."""
        best_ious = np.zeros(len(self.detection_xyxy))
        np.maximum.at(best_ious, self.detection_indices, self.compute_pair_ious(label_xyxy))
        return best_ious


def generate_exif_transforms(pairs: BoxPairs) -> Iterator[LabelTransform]:
    """Apply each image's own EXIF orientation to its labels, or undo it."""
    orientations = sorted({header.orientation for header in pairs.headers} & _ORIENTATION_NAMES.keys())
    if not orientations:
        return
    rotation = " or ".join(_ORIENTATION_NAMES[orientation] for orientation in orientations)
    in_pixels, in_fractions, undone = [], [], []
    for xyxy, header in zip(pairs.labels_by_image, pairs.headers, strict=True):
        orientation, size = header.orientation, np.tile(header.size_wh, 2)
        inverse = _INVERSE_ORIENTATIONS.get(orientation, orientation)
        in_pixels.append(apply_orientation(xyxy, orientation, header.size_wh))
        in_fractions.append(apply_orientation(xyxy / size, orientation, (1, 1)) * size)
        undone.append(apply_orientation(xyxy, inverse, header.stored_size_wh))
    for boxes in (in_pixels, in_fractions):
        description = t"{rotation}, as the images' EXIF rotation says: they were drawn on the stored pixels"
        yield LabelTransform("labels-exif-ignored", description, np.vstack(boxes))
    description = t"not given the images' EXIF rotation: they were drawn upright, but state the stored size"
    yield LabelTransform("labels-exif-repeated", description, np.vstack(undone))


def generate_uniform_transforms(pairs: BoxPairs) -> Iterator[LabelTransform]:
    """Yield the transforms that are the same for every image, those with the fewest parameters first."""
    xyxy, image_sizes = pairs.label_xyxy, np.tile(pairs.label_image_sizes, 2)
    for orientation, rotation in _ORIENTATION_NAMES.items():
        in_fractions = apply_orientation(xyxy / image_sizes, orientation, (1, 1)) * image_sizes
        yield LabelTransform("labels-rotated", t"{rotation}", in_fractions)
        if orientation >= 5:
            per_image = zip(pairs.labels_by_image, pairs.headers, strict=True)
            rotated = [apply_orientation(boxes, orientation, header.size_wh) for boxes, header in per_image]
            yield LabelTransform("labels-rotated", t"{rotation}", np.vstack(rotated))
    half_sizes = np.tile(_get_sizes(xyxy) / 2, 2)
    for box_format, meaning, boxes in [
        ("cxcywh", t"x, y as the center of the box, not its corner", xyxy - half_sizes),
        ("xywh", t"x, y as the corner of the box, not its center", xyxy + half_sizes),
        ("xyxy", t"width and height as the second corner", np.hstack([xyxy[:, :2], _get_sizes(xyxy)])),
    ]:
        yield LabelTransform("labels-box-format", t"read as {box_format}, with " + meaning, boxes)

    if fit := _fit_axes(pairs, xyxy, has_scale=True, has_shift=False):
        yield LabelTransform("labels-scaled", _describe_scale(fit.scale_xy), fit.apply_to(xyxy))
    if fit := _fit_axes(pairs, xyxy * image_sizes, has_scale=True, has_shift=False):
        width, height = (1 / fit.scale_xy).tolist()
        description = t"scaled from about {width:.0f}x{height:.0f} to each image's size"
        yield LabelTransform("labels-fixed-size", description, fit.apply_to(xyxy * image_sizes))
    for has_scale in (False, True):
        if fit := _fit_axes(pairs, xyxy, has_scale, has_shift=True):
            shift_x, shift_y = map(round, fit.shift_xy)
            description = _describe_scale(fit.scale_xy) + t" and " if has_scale else t""
            description += t"shifted by ({shift_x}, {shift_y}) pixels"
            yield LabelTransform("labels-shifted", description, fit.apply_to(xyxy))


@dataclass(frozen=True, eq=False)
class _AxisFit:
    scale_xy: np.ndarray
    shift_xy: np.ndarray

    def apply_to(self, xyxy: np.ndarray) -> np.ndarray:
        return xyxy * np.tile(self.scale_xy, 2) + np.tile(self.shift_xy, 2)


def _fit_axes(pairs: BoxPairs, label_xyxy: np.ndarray, has_scale: bool, has_shift: bool) -> _AxisFit | None:
    """Run RANSAC: each pair proposes a fit, and the best one is refined by least squares on its matches."""
    labels, detections = label_xyxy[pairs.label_indices], pairs.detection_xyxy[pairs.detection_indices]
    size_ratios = _get_sizes(detections).clip(1e-9) / _get_sizes(labels).clip(1e-9)
    if has_shift:
        scales = size_ratios if has_scale else np.ones_like(size_ratios)
    else:
        scales = _get_centers(detections).clip(1e-9) / _get_centers(labels).clip(1e-9)
    shifts = (_get_centers(detections) - scales * _get_centers(labels)) * has_shift
    is_consistent = np.abs(np.log(size_ratios / scales)).max(axis=1) < _MAX_LOG_SIZE_ERROR
    indices = np.random.default_rng(0).permutation(np.flatnonzero(is_consistent))[:_MAX_HYPOTHESES]
    best = max(
        (_AxisFit(scales[index], shifts[index]) for index in indices),
        key=lambda fit: np.square(pairs.compute_best_ious(fit.apply_to(label_xyxy))).sum(),
        default=None,
    )
    if best is None:
        return None
    for _ in range(_REFINEMENT_STEPS):
        is_matched = pairs.compute_pair_ious(best.apply_to(label_xyxy)) >= MATCH_IOU
        if is_matched.sum() < 2:
            break
        source, target = (boxes[is_matched].reshape(-1, 2) for boxes in (labels, detections))
        source_mean, target_mean = (points.mean(axis=0) * has_shift for points in (source, target))
        source, target = source - source_mean, target - target_mean
        scale = (source * target).sum(axis=0) / np.square(source).sum(axis=0) if has_scale else np.ones(2)
        best = _AxisFit(scale, target_mean - scale * source_mean)
    return best


def _describe_scale(scale_xy: np.ndarray) -> Template:
    (scale_x, scale_y), scale = scale_xy.tolist(), float(scale_xy.mean())
    if np.isclose(scale_x, scale_y, rtol=0.03):
        return t"scaled by {scale:.2f}"
    return t"scaled by {scale_x:.2f} in x and {scale_y:.2f} in y"


def _get_sizes(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2:] - xyxy[:, :2]).clip(0)


def _get_centers(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2
