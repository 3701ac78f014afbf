"""Precision and recall at a class's threshold, and the threshold with the best F1."""

import math

import numpy as np

from converter.metrics.matching import Ranking
from converter.metrics.score import compute_precision_recall
from converter.schemas.report import OperatingPoint, Pair

MIN_LABELS = 10
"""With fewer labels of a class, no threshold is suggested for it."""
_CANDIDATES = np.arange(1, 100) / 100


def compute_operating_point(reference: Ranking, quantized: Ranking, score: float) -> OperatingPoint:
    (precision_a, recall_a), (precision_b, recall_b) = (
        [round(value.item(), 2) for value in compute_precision_recall(ranking, np.array([score]))]
        for ranking in (reference, quantized)
    )
    first, second = (None if math.isnan(value) else value for value in (precision_a, precision_b))
    return OperatingPoint(
        score=score,
        precision=Pair[float | None](float=first, int8=second),
        recall=Pair[float](float=recall_a, int8=recall_b),
    )


def find_best_f1_point(
    reference: Ranking, quantized: Ranking, score: float, floor: float
) -> OperatingPoint | None:
    """Return the point with the quantized model's best F1; None with under MIN_LABELS labels or no hit.

    `score` wins a tie; among other equal thresholds, the median does.
    """
    if len(quantized.label_image_indices) < MIN_LABELS:
        return None
    scores = np.append(_CANDIDATES[floor <= _CANDIDATES], score)
    precision, recall = compute_precision_recall(quantized, scores)
    f1 = np.nan_to_num(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    if not f1.any():
        return None
    best = scores[f1 == f1.max()]
    return compute_operating_point(
        reference, quantized, score if score in best else float(best[len(best) // 2])
    )
