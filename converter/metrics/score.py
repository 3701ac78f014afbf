"""Average precision from matched detections: COCO's, Pascal VOC's, and over resampled images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from converter.dataset.labels import GroundTruthBoxes
from converter.metrics.matching import IOUS, Matches, Ranking
from converter.runtime.detections import Detections

RECALLS = np.linspace(0, 1, 101)
RESAMPLES = 400
_MAX_CELLS = 2_000_000
"""Resamples times detections that are held at once."""


@dataclass(frozen=True)
class MeanAp:
    """In points. The means are over the classes that have a label."""

    map50: float
    map50_95: float
    ap50: dict[int, float]
    ap50_95: dict[int, float]


def compute_map(truth: Sequence[GroundTruthBoxes | None], detections: Sequence[Detections]) -> MeanAp | None:
    """Return the COCO mAP, or None without labels. Images whose `truth` is None are excluded."""
    return summarize_rankings(Matches(truth, detections).compute_rankings())


def summarize_rankings(rankings: Mapping[int, Ranking]) -> MeanAp | None:
    """Return the mean AP, or None if no class has a label."""
    return compute_class_mean(rankings) if rankings else None


def compute_class_mean(rankings: Mapping[int, Ranking]) -> MeanAp:
    return average_class_aps(compute_class_aps(rankings))


def compute_class_aps(rankings: Mapping[int, Ranking]) -> dict[int, np.ndarray]:
    """Return each class's AP at each of `IOUS`."""
    return {class_id: _compute_coco_ap(ranking)[0] for class_id, ranking in rankings.items()}


def average_class_aps(class_aps: Mapping[int, np.ndarray]) -> MeanAp:
    table = np.array(list(class_aps.values()))
    ap50, ap50_95 = table[:, 0], table.mean(axis=1)
    return MeanAp(
        float(ap50.mean()),
        float(ap50_95.mean()),
        dict(zip(class_aps, ap50.tolist(), strict=True)),
        dict(zip(class_aps, ap50_95.tolist(), strict=True)),
    )


def compute_voc_ap(ranking: Ranking) -> float:
    """Return the area under the precision-recall curve, in points."""
    ((recall, precision),) = _compute_curves(ranking)
    return 100 * float(np.sum(np.diff(recall, prepend=0) * precision))


def compute_precision_curves(ranking: Ranking) -> np.ndarray:
    """Return the interpolated precision as IoU thresholds x `RECALLS`."""
    return np.array(
        [
            np.append(precision, 0)[np.searchsorted(recall[0], RECALLS)]
            for recall, precision in _compute_curves(ranking)
        ]
    )


def bootstrap_map_loss(
    first: Mapping[int, Ranking], second: Mapping[int, Ranking], image_count: int
) -> tuple[float, float]:
    """Return the 95% paired bootstrap interval of the mAP50-95 of `first` minus that of `second`."""
    return compute_mean_interval(bootstrap_ap_differences(first, second, image_count).mean(axis=2))


def bootstrap_ap_differences(
    first: Mapping[int, Ranking], second: Mapping[int, Ranking], image_count: int
) -> np.ndarray:
    """Return the AP of `first` minus that of `second` on bootstrap samples, as classes x resamples x IoUs.

    It is NaN where a resample has no label of the class.
    """
    random = np.random.default_rng(0)
    weights = np.empty((RESAMPLES, image_count), np.uint8)
    for row in weights:
        row[:] = np.bincount(random.integers(image_count, size=image_count), minlength=image_count)
    differences = np.empty((len(first), RESAMPLES, len(IOUS)))
    for table, (class_id, a) in zip(differences, first.items(), strict=True):
        b = second[class_id]
        step = max(
            1, _MAX_CELLS // max(len(a.image_indices), len(b.image_indices), len(a.label_image_indices))
        )
        for start in range(0, RESAMPLES, step):
            part = weights[start : start + step]
            labeled = part[:, a.label_image_indices].any(axis=1, keepdims=True)
            table[start : start + step] = np.where(
                labeled, _compute_coco_ap(a, part) - _compute_coco_ap(b, part), np.nan
            )
    return differences


def compute_mean_interval(resampled: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the mean over classes of `resampled`, classes x resamples, ignoring NaN."""
    means = np.nanmean(resampled[:, ~np.isnan(resampled).all(axis=0)], axis=0)
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def compute_precision_recall(ranking: Ranking, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both in percent, at IoU 0.5 and each threshold in `scores`.

    Without detections, precision is NaN.
    """
    detection_counts = np.searchsorted(-ranking.scores, -scores.astype(np.float32))
    hits, ignored = (np.searchsorted(ranks[0], detection_counts) for ranks in (ranking.hits, ranking.ignored))
    evaluated_counts = np.where(detection_counts > ignored, detection_counts - ignored, np.nan)
    return 100 * hits / evaluated_counts, 100 * hits / len(ranking.label_image_indices)


def _compute_curves(
    ranking: Ranking, weights: np.ndarray | None = None, iou_indices: Collection[int] = ()
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return recall and interpolated precision, as resamples x hits, for `iou_indices` (default: all).

    `weights` is resamples x images: how often each image counts. Without it, each counts once.
    """
    if weights is None:
        counts, labels = (
            np.ones((1, len(ranking.image_indices)), np.uint8),
            np.array([[len(ranking.label_image_indices)]]),
        )
    else:
        counts = weights.take(ranking.image_indices, axis=1)
        labels = np.maximum(weights.take(ranking.label_image_indices, axis=1).sum(axis=1, keepdims=True), 1)
    cumulative_counts, curves = counts.cumsum(axis=1, dtype=np.int32), []
    for index in iou_indices or range(len(ranking.hits)):
        hits, ignored = ranking.hits[index], ranking.ignored[index]
        hit_counts, evaluated_counts = (
            counts.take(hits, axis=1).cumsum(axis=1, dtype=np.int32),
            cumulative_counts.take(hits, axis=1),
        )
        if len(ignored):
            skipped = np.zeros((len(counts), len(ignored) + 1), np.int32)
            counts.take(ignored, axis=1).cumsum(axis=1, dtype=np.int32, out=skipped[:, 1:])
            evaluated_counts -= skipped.take(np.searchsorted(ignored, hits), axis=1)
        precision = hit_counts / np.maximum(evaluated_counts, 1)
        curves.append((hit_counts / labels, np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]))
    return curves


def _compute_coco_ap(ranking: Ranking, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the mean precision at `RECALLS` in points, as resamples x IoU thresholds."""
    # IoU thresholds with equal matches have equal AP, and a rare class has few distinct sets of matches.
    keys = [
        (hits.tobytes(), ignored.tobytes()) if len(hits) else None
        for hits, ignored in zip(ranking.hits, ranking.ignored, strict=True)
    ]
    indices = {key: index for index, key in enumerate(keys)}
    columns = {}
    for key, (recall, precision) in zip(
        indices, _compute_curves(ranking, weights, indices.values()), strict=True
    ):
        reached = np.searchsorted(RECALLS, recall, side="right")
        reached[:, 1:] = reached[:, 1:] - reached[:, :-1]
        columns[key] = np.einsum("ij,ij->i", reached, precision)
    return np.column_stack([columns[key] for key in keys]) * (100 / len(RECALLS))
