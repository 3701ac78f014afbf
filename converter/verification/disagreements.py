"""Choosing the images on which two models differ most."""

from collections.abc import Sequence

import numpy as np

from converter.common.text import escape_unprintable
from converter.metrics.agreement import match_detections
from converter.runtime.detections import Score
from converter.schemas.comparison import Disagreement
from converter.verification.objects import DetectionPairs

MIN_DISAGREEMENTS, MAX_DISAGREEMENTS = 2, 8
_MOVED_WEIGHT = 0.25
"""What a moved box counts for, where a lost or new one counts 1."""


def find_disagreements(names: Sequence[str], pairs: DetectionPairs, score: Score) -> list[Disagreement]:
    """Return the images with the most mismatches, worst first. Ties go to those whose boxes overlap least."""
    counts, gaps = np.zeros((len(names), 3), int), np.zeros(len(names))
    for index, pair in enumerate(pairs):
        first, second = match_detections(*pair, score)
        counts[index] = first.missed.sum(), second.missed.sum(), first.moved.sum()
        gaps[index] = (1 - first.iou).sum() + (1 - second.iou).sum()
    weight = counts @ [1, 1, _MOVED_WEIGHT]
    worst = np.lexsort((-gaps, -weight))[
        : np.clip(np.count_nonzero(weight), MIN_DISAGREEMENTS, MAX_DISAGREEMENTS)
    ].tolist()
    return [
        Disagreement(photo=escape_unprintable(names[index]), index=index, lost=lost, new=new, moved=moved)
        for index, (lost, new, moved) in zip(worst, counts[worst].tolist(), strict=True)
        if gaps[index] > 1e-4
    ]
