"""How well one model's detections agree with another's, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converter.dataset.labels import GroundTruthBoxes
from converter.metrics.matching import Matches, compute_box_areas
from converter.metrics.score import bootstrap_map_loss, compute_class_mean, compute_map
from converter.runtime.detections import Detections, Score, compute_same_class_iou

CONFIDENCE_MARGIN = 0.1
MATCH_IOU = 0.5
STILL_IOU = 0.85
"""A matched box with less overlap than this has moved."""


def drop_non_finite(detections: Detections) -> Detections:
    """Return the detections that contain no NaN or infinity."""
    is_finite = np.isfinite(detections.xyxy).all(axis=1) & np.isfinite(detections.scores)
    return detections if is_finite.all() else detections[is_finite]


def to_pseudo_labels(detections: Detections, score: Score) -> GroundTruthBoxes:
    """Return the detections above `score` as pseudo-labels."""
    selected = detections.filter_by_score(score)
    xyxy, flags = selected.xyxy.astype(float), np.zeros(len(selected), bool)
    return GroundTruthBoxes(xyxy, selected.class_ids, flags, flags, compute_box_areas(xyxy))


def compute_drift(
    reference: Sequence[Detections], candidate: Sequence[Detections], score: Score
) -> float | None:
    """Return 100 minus the COCO mAP50-95 of `candidate`, with `reference` above `score` as the labels.

    Return None if `reference` has no such detection.
    """
    result = compute_map([to_pseudo_labels(detections, score) for detections in reference], candidate)
    return None if result is None else max(0.0, 100 - result.map50_95)


def compute_min_drift(
    pairs: Sequence[tuple[Detections, Detections]], score: Score, limit: float
) -> float | None:
    """Return the lower end of the drift's 95% bootstrap interval if it exceeds `limit`, else None."""
    truth = [to_pseudo_labels(reference, score) for reference, _ in pairs]
    candidate = Matches(truth, [pair[1] for pair in pairs]).compute_rankings()
    if not candidate or 100 - compute_class_mean(candidate).map50_95 <= limit:
        return None
    reference = Matches(truth, [pair[0] for pair in pairs]).compute_rankings()
    min_drift, _ = bootstrap_map_loss(reference, candidate, len(pairs))
    return min_drift if min_drift > limit else None


def compute_mean_box_error(
    reference: Sequence[Detections], candidate: Sequence[Detections], score: Score
) -> float:
    """Return the mean, over both models' boxes above `score`, of 1 - best IoU + score difference.

    Drift averages over classes, so on a few images one box of a rare class decides it. Here all weigh the
    same.
    """
    errors: list[float] = []
    for pair in zip(reference, candidate, strict=True):
        for detections, other in (pair, pair[::-1]):
            boxes = detections.filter_by_score(score)
            changes = 1 - compute_same_class_iou(boxes, other) + np.abs(boxes.scores[:, None] - other.scores)
            errors += changes.min(axis=1, initial=1).tolist()
    return float(np.mean(errors)) if errors else 0.0


def compute_confident_score(score: Score) -> np.ndarray:
    """Return `score` plus CONFIDENCE_MARGIN. Near 1 the margin shrinks, so that boxes can still reach it."""
    limits = np.asarray(score)
    return limits + np.minimum(CONFIDENCE_MARGIN, (1 - limits) / 2)


@dataclass(frozen=True, eq=False)
class MatchedDetections:
    """One model's detections above the threshold in one image, matched to another model's."""

    boxes: Detections
    confident: np.ndarray
    missed: np.ndarray
    """Confident, and the other model has no such box."""
    moved: np.ndarray
    """The other model has the box, but with an IoU under `STILL_IOU`."""
    iou: np.ndarray
    """Each box's IoU with the closest of the other model's boxes."""


def match_detections(
    first: Detections, second: Detections, score: Score, second_score: Score | None = None
) -> tuple[MatchedDetections, MatchedDetections]:
    """Match two models' detections in one image. Unmatched ones are lost if in `first`, new if in `second`.

    `second_score` is the second model's threshold, if it differs from `score`.
    """
    second_score = score if second_score is None else second_score
    first, second = first.filter_by_score(score), second.filter_by_score(second_score)
    overlaps = compute_same_class_iou(first, second)

    def create_side(boxes: Detections, threshold: Score, axis: int) -> MatchedDetections:
        best = overlaps.max(axis=axis, initial=0)
        confident, matched = boxes.exceeds_score(compute_confident_score(threshold)), best >= MATCH_IOU
        return MatchedDetections(boxes, confident, confident & ~matched, matched & (best < STILL_IOU), best)

    return create_side(first, score, 1), create_side(second, second_score, 0)
