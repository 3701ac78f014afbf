"""Selecting the final detections from the candidates: by non-maximum suppression or by top-k."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .detections import Detections, compute_same_class_iou

Overlap = Callable[[Detections, Detections], np.ndarray]
_BLOCK_SIZE = 160


def select_by_nms(
    candidates: Detections, iou: float, max_count: int, compute_overlap: Overlap = compute_same_class_iou
) -> Detections:
    """Return the best `max_count` candidates that no better one overlaps by more than `iou`.

    Ties go to the earlier candidate. Candidates are processed in blocks, best first, so no full pairwise
    matrix is built and the work ends at `max_count`.
    """
    order = np.argsort(-candidates.scores, kind="stable")
    selected: list[int] = []
    for start in range(0, len(order), _BLOCK_SIZE):
        indices = order[start : start + _BLOCK_SIZE]
        if selected:
            overlaps = compute_overlap(candidates[indices], candidates[np.array(selected)])
            indices = indices[(overlaps <= iou).all(axis=1)]
        block = candidates[indices]
        compatible = compute_overlap(block, block) <= iou
        unsuppressed = np.ones(len(indices), bool)
        for block_index, index in enumerate(indices.tolist()):
            if unsuppressed[block_index]:
                selected.append(index)
                if len(selected) == max_count:
                    return candidates[np.array(selected)]
                unsuppressed &= compatible[block_index]
    return candidates[np.array(selected, int)]


def select_top_k(candidates: Detections, iou: float, max_count: int, compute_overlap: Overlap) -> Detections:
    """Return the best `max_count` candidates, whether or not they overlap. For NMS-free heads."""
    return candidates[np.argsort(-candidates.scores, kind="stable")[:max_count]]


SELECTIONS: dict[str, Callable[[Detections, float, int, Overlap], Detections]] = {
    "nms": select_by_nms,
    "topk": select_top_k,
}
