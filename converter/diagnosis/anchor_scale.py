"""The test `anchor_scale`: anchors that are all too large or too small, or are in grid cells.

With labels, each box is measured against its label. Without, the boxes' centers are the reference, since they
do not depend on the anchors. If the half of an object beyond its center is occluded, the center of the rest
lies a quarter of the object's size away. So, with `shift` the distance that the center moves,

    scale = size / (4 * shift)

A model trained on the whole extent of occluded objects completes them, and its center moves less. But the
visible edge stays fixed, which gives a noisier measure that holds for every model:

    scale = (size - new size) / (2 * shift)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from string.templatelib import Template

import numpy as np

from converter.config.yaml_values import format_yaml_value
from converter.dataset.labels import Labels
from converter.diagnosis.anchors import Anchors
from converter.diagnosis.sampler import AUTOCONTRAST, ORIGINAL, Sampler, View
from converter.diagnosis.significance import (
    RIGHT_Z_SCORE,
    WRONG_Z_SCORE,
    Measurement,
    accumulate_rows,
    compute_z_score,
)
from converter.runtime.logits import to_logit
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding, FindingVerdict

_MAX_IMAGES, _MIN_MEASUREMENTS = 48, 12
_MIN_OCCLUDED_LOGIT = to_logit(0.1)
_AMODAL_SIZE_FRACTION = 0.62
"""A model completes objects if the box of a half-occluded one keeps more than this fraction of its size."""
_TOLERANCES = {"labels": 1.2, "centers": 1.25, "edges": 1.4}
"""The factor, in either direction, by which each method can err on the right anchors."""


@dataclass(frozen=True, eq=False)
class _ScaleEstimate:
    method: str
    image_indices: np.ndarray
    log_scales: np.ndarray
    """Measurements x axes, 0 for the right anchors. A single column applies to both axes."""
    control: np.ndarray | None = None
    """A second measure of the same boxes, which must have the same sign."""

    @property
    def factors_xy(self) -> np.ndarray:
        medians = np.median(self.log_scales, axis=0)
        return np.exp(np.full(2, medians.mean()) if np.ptp(medians) < 0.15 else medians)

    @property
    def error(self) -> float:
        return float(np.abs(self.log_scales).mean()) if len(self.log_scales) >= _MIN_MEASUREMENTS else np.inf

    @property
    def verdict(self) -> FindingVerdict:
        if len(self.log_scales) < _MIN_MEASUREMENTS:
            return "undecided"
        worst_axis = self.log_scales[:, np.abs(np.median(self.log_scales, axis=0)).argmax()]
        limit, median = np.log(_TOLERANCES[self.method]), np.median(worst_axis)
        if (
            abs(median) > limit
            and self._run_sign_test(np.sign(median) * worst_axis - limit / 2) >= WRONG_Z_SCORE
            and (self.control is None or self._run_sign_test(np.sign(median) * self.control) >= RIGHT_Z_SCORE)
        ):
            return "wrong"
        z_score = min(self._run_sign_test(limit - worst_axis), self._run_sign_test(limit + worst_axis))
        return "right" if z_score >= RIGHT_Z_SCORE else "undecided"

    def describe_evidence(self) -> tuple[str, Template]:
        if (box_count := len(self.log_scales)) < _MIN_MEASUREMENTS:
            return "too-few-objects", t"Only {box_count} boxes could be measured."
        scale_x, scale_y = self.factors_xy.tolist()
        factor = t"{scale_x:.2f} times as wide and {scale_y:.2f} times as high"
        if self.method == "labels":
            return "label-scale", t"{box_count} boxes are " + factor + t" as their labels."
        method = t" as their objects, by how they move when half of an object is hidden ({box_count} trials)."
        return "occlusion-scale", t"Boxes are " + factor + method

    def _run_sign_test(self, values: np.ndarray) -> float:
        return compute_z_score(np.sign(values), self.image_indices)


def check_anchor_scale(
    sampler: Sampler, detector: Detector, anchors: Anchors, labels: Labels | None
) -> tuple[list[Finding], Anchors]:
    """Return the finding `anchor_scale`, and the anchors with its fix."""
    strides = [head.stride for head in detector.heads]
    estimate = _estimate_scale(sampler, anchors.apply_to(detector), labels)
    code, message = estimate.describe_evidence()
    verdict, corrected = estimate.verdict, None
    if anchors.can_be_in_cells(strides) and verdict != "right":
        # Some repositories count in each head's cells, and some in those of the coarsest head.
        candidates = map(anchors.convert_to_pixels, (strides, [max(strides)] * len(strides)))
        estimates = {each: _estimate_scale(sampler, each.apply_to(detector), labels) for each in candidates}
        in_pixels = min(estimates, key=lambda candidate: estimates[candidate].error)
        if verdict != "wrong":
            anchors_in_pixels = format_yaml_value(in_pixels.sizes_wh)
            message += t" The anchors look like grid cells, which in pixels are {anchors_in_pixels}."
        elif estimates[in_pixels].error < estimate.error and estimates[in_pixels].verdict != "wrong":
            code, corrected = "anchors-in-cells", in_pixels
            message = t"The anchors are in grid cells, not pixels. " + message
    if verdict == "wrong" and not corrected:
        corrected = anchors.scale_by(*(1 / estimate.factors_xy).tolist())
        message += t" The corrected anchors are an estimate: prefer those of training, at this input size."
    fix = f"anchors: {format_yaml_value(corrected.sizes_wh)}" if corrected else None
    return [Finding.from_evidence("anchor_scale", verdict, code, message, fix)], corrected or anchors


def _estimate_scale(sampler: Sampler, detector: Detector, labels: Labels | None) -> _ScaleEstimate:
    def estimate_sequentially(
        measure_image: Callable[[int], Measurement],
        fit_rows: Callable[[np.ndarray, np.ndarray], _ScaleEstimate],
    ) -> _ScaleEstimate:
        for image_indices, rows in accumulate_rows(sampler, measure_image, _MAX_IMAGES):
            if (estimate := fit_rows(image_indices, rows)).verdict == "right":
                break  # A wrong scale is measured further, for the factor in its fix.
        return estimate

    if labels:
        measure_ratios = partial(_measure_label_ratios, sampler, detector, labels)
        estimate = estimate_sequentially(measure_ratios, partial(_ScaleEstimate, "labels"))
        if estimate.verdict != "undecided":
            return estimate
    measure_occlusions = partial(_measure_occlusions, sampler, detector)
    estimate = estimate_sequentially(partial(measure_occlusions, ORIGINAL), _fit_occlusions)
    if estimate.verdict == "wrong" and sampler.has_poor_light():  # Unfamiliar light biases a model's sizes.
        return estimate_sequentially(partial(measure_occlusions, AUTOCONTRAST), _fit_occlusions)
    return estimate


def _measure_label_ratios(
    sampler: Sampler, detector: Detector, labels: Labels, image_index: int
) -> Measurement:
    """Return the objects that are centered on a label, and the log ratios of their sizes to the label's."""
    objects = sampler.get_cells(image_index, detector).select_objects()
    boxes = labels.boxes.get(sampler.images[image_index].name)
    if boxes is None or not boxes.counted.any():
        return Measurement(objects[:0], np.zeros((0, 2)))
    xyxy = np.hstack([objects.xy - objects.wh / 2, objects.xy + objects.wh / 2])
    corners = sampler.get_pixels(image_index)[1].map_to_image(xyxy).reshape(-1, 2, 2)
    label_corners = boxes.xyxy[boxes.counted].reshape(-1, 2, 2)
    offsets = np.abs(corners.mean(axis=1)[:, None] - label_corners.mean(axis=1))
    nearest = offsets.max(axis=2).argmin(axis=1)
    label_wh = (label_corners[:, 1] - label_corners[:, 0]).clip(1e-6)[nearest]
    is_centered = (offsets[np.arange(len(corners)), nearest] < 0.2 * label_wh).all(axis=1)
    ratios = ((corners[:, 1] - corners[:, 0]) / label_wh)[is_centered]
    return Measurement(objects[is_centered], np.log(ratios))


def _measure_occlusions(sampler: Sampler, detector: Detector, view: View, image_index: int) -> Measurement:
    """Occlude half of the best object along each axis. A row is the axis, size, new size and shift."""
    objects = sampler.get_cells(image_index, detector, view).select_objects()
    rows = []
    for axis in (0, 1) if len(objects) else ():
        center, size, stride = objects.xy[0], objects.wh[0], objects.stride[0]
        edge = max(round(center[axis]), 1)
        occluded_view = replace(view, occlusion_xy=(0, edge) if axis else (edge, 0))
        cells = sampler.get_cells(image_index, detector, occluded_view)
        offsets, other_axis = center - cells.xy, 1 - axis
        matches = cells[
            (cells.logit > _MIN_OCCLUDED_LOGIT)
            & (cells.class_id == objects.class_id[0])
            & (np.abs(offsets[:, axis]) < max(0.6 * size[axis], 2 * stride))
            & (np.abs(offsets[:, other_axis]) < max(0.2 * size[other_axis], stride / 2))
            & ~cells.match_objects(objects[1:]).any(axis=1)
        ]
        if len(matches):
            rows.append([axis, size[axis], matches.wh[0, axis], center[axis] - matches.xy[0, axis]])
    return Measurement(objects[np.zeros(len(rows), int)], np.reshape(rows, (-1, 4)))


def _fit_occlusions(image_indices: np.ndarray, rows: np.ndarray) -> _ScaleEstimate:
    axes, size, new_size, shift = rows.T
    by_centers, by_edges = (
        np.log(np.clip(length / shift.clip(1e-3), 1 / 64, 64)) for length in (size / 4, (size - new_size) / 2)
    )
    if len(rows) and np.median(new_size / size) > _AMODAL_SIZE_FRACTION:
        # Such a model has opposite biases in x and in y, which cancel in the mean.
        medians = {axis: np.median(by_edges[axes == axis]) for axis in np.unique(axes)}
        by_edges += np.mean(list(medians.values())) - np.array([medians[axis] for axis in axes])
        return _ScaleEstimate("edges", image_indices, by_edges[:, None])
    return _ScaleEstimate("centers", image_indices, by_centers[:, None], control=by_edges)
