"""The tests `masks` and `head_order`, of which anchors belong to which head.

An object moves to another anchor when the image is halved or doubled. Only with the right anchors does
its box keep its size.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice, permutations
from string.templatelib import Template

import numpy as np

from converter.config.yaml_values import format_yaml_value
from converter.diagnosis.anchors import Anchors, Masks
from converter.diagnosis.sampler import Sampler, View
from converter.diagnosis.significance import (
    RIGHT_Z_SCORE,
    WRONG_Z_SCORE,
    Measurement,
    PairedErrors,
    accumulate_rows,
    compute_z_score,
)
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding, FindingVerdict

FOREIGN_ANCHORS = "foreign-anchors"
"""The code of a `masks` finding for anchors that fit with no mask."""

_MAX_IMAGES, _MIN_PAIRS, _MAX_CANDIDATES = 48, 8, 500
_NOISE_ERROR = 0.25
"""A median log size ratio up to this is the model's noise."""
_OUTLIER_ERROR = 1.0


@dataclass(frozen=True, eq=False)
class _AnchorPairs:
    """Objects detected at two scales: the image, both anchor indices, and the anchors' expected log ratio."""

    image_indices: np.ndarray
    anchor_indices: np.ndarray
    log_ratios: np.ndarray

    def compute_errors(self, log_anchors: np.ndarray) -> np.ndarray:
        """Return the log size ratio of each pair's boxes, for `log_anchors` in the order of the heads."""
        first, second = log_anchors[self.anchor_indices.T]
        return np.abs(first - second - self.log_ratios).mean(axis=1)

    def compute_fitted_errors(self, anchor_count: int) -> np.ndarray:
        """Return the errors of the anchors that fit best, by least absolute deviations."""
        first, second = np.eye(anchor_count)[self.anchor_indices.T]
        errors = np.ones(len(first))
        for _ in range(10):
            weights = np.maximum(errors, 0.05)[:, None] ** -0.5
            fit = np.linalg.lstsq((first - second) * weights, self.log_ratios * weights, rcond=None)[0]
            errors = self.compute_errors(fit)
        return errors


class _MaskErrors(PairedErrors):
    """The errors of two sets of masks, on the pairs where they differ."""

    @property
    def is_alternative_better(self) -> bool:
        is_better = self.alternative <= _NOISE_ERROR < self.configured
        is_better &= self.configured >= 1.5 * self.alternative
        # Objects of one image vote as one, so a few images need a wide margin instead of a high z-score.
        has_wide_margin = self.count >= 2 * _MIN_PAIRS and self.configured >= 3 * self.alternative
        min_z_score = RIGHT_Z_SCORE if has_wide_margin else WRONG_Z_SCORE
        return is_better and self.count >= _MIN_PAIRS and self.z_score >= min_z_score

    @property
    def is_alternative_worse(self) -> bool:
        return self.z_score <= -RIGHT_Z_SCORE and self.configured <= _NOISE_ERROR


def check_masks(sampler: Sampler, detector: Detector, anchors: Anchors) -> tuple[list[Finding], Anchors]:
    """Return the findings `masks` and `head_order`, and the anchors with their fix."""
    log_anchors = np.log(anchors.sizes_wh)
    alternatives = _list_alternative_masks(anchors.masks, log_anchors)
    for indices, rows in accumulate_rows(sampler, partial(_measure_pairs, sampler, detector), _MAX_IMAGES):
        pairs = _AnchorPairs(indices, rows[:, :2].astype(int), rows[:, 2:])
        findings, best = _evaluate_masks(pairs, anchors.masks, alternatives, log_anchors)
        if findings[0].verdict != "undecided":
            break
    return findings, replace(anchors, masks=best)


def _measure_pairs(sampler: Sampler, detector: Detector, image_index: int) -> Measurement:
    """Return a row for each pair: both anchor indices, and the log ratio of the sizes."""
    objects = sampler.get_cells(image_index, detector).select_objects()
    finest = len(detector.heads) - 1
    views = [View(0.5)] if ((objects.head_index < finest) | (finest == 0)).any() else []
    if (objects.head_index > 0).any():
        x, y = objects.xy[objects.head_index.argmax()].tolist()
        views.append(View(2.0, (x, y)))
    object_indices, rows = [np.zeros(0, int)], [np.zeros((0, 4))]
    for view in views:
        if len(rescaled := sampler.get_cells(image_index, detector, view).select_objects()):
            is_match = objects.match_objects(rescaled)
            distances = np.where(is_match, objects.compute_distances(rescaled), np.inf)
            indices, nearest = np.arange(len(objects)), distances.argmin(axis=1)
            is_mutual = is_match.any(axis=1) & (distances.argmin(axis=0)[nearest] == indices)
            is_paired = is_mutual & (objects.anchor_index != rescaled.anchor_index[nearest])
            first, second = objects[is_paired], rescaled[nearest[is_paired]]
            object_indices.append(indices[is_paired])
            columns = first.anchor_index, second.anchor_index, second.log_wh - first.log_wh
            rows.append(np.column_stack(columns))
    return Measurement(objects, np.concatenate(rows), np.concatenate(object_indices))


def _list_alternative_masks(configured: Masks, log_anchors: np.ndarray) -> list[Masks]:
    """Return `configured` in other orders, and runs of anchors that descend from the largest."""
    candidates = list(permutations(configured)) if len(configured) <= 5 else [configured[::-1]]
    count, sizes = len(log_anchors), list(map(len, configured))
    for order in (list(range(count)), np.argsort(log_anchors.sum(axis=1), kind="stable").tolist()):
        for ends in islice(combinations(range(count - 1, 0, -1), len(configured) - 1), _MAX_CANDIDATES):
            runs = [(end - size, end) for end, size in zip((count, *ends), sizes, strict=True)]
            if all(start >= 0 for start, _ in runs):
                candidates.append(tuple(tuple(order[start:end]) for start, end in runs))
    unique = {_gather_anchors(m, log_anchors).tobytes(): m for m in reversed([configured, *candidates])}
    return [m for m in reversed(unique.values()) if m != configured and list(map(len, m)) == sizes]


def _gather_anchors(masks: Masks, log_anchors: np.ndarray) -> np.ndarray:
    return log_anchors[[index for mask in masks for index in mask]]


def _compare_errors(first: np.ndarray, second: np.ndarray, image_indices: np.ndarray) -> _MaskErrors:
    if not (differs := np.abs(first - second) > 1e-6).any():
        return _MaskErrors(0, 0, 0, 0)
    votes = np.tanh(4 * (np.minimum(first, _OUTLIER_ERROR) - np.minimum(second, _OUTLIER_ERROR)))[differs]
    first_error, second_error = (float(np.median(errors[differs])) for errors in (first, second))
    return _MaskErrors(len(votes), first_error, second_error, compute_z_score(votes, image_indices[differs]))


def _evaluate_masks(
    pairs: _AnchorPairs, configured: Masks, alternatives: list[Masks], log_anchors: np.ndarray
) -> tuple[list[Finding], Masks]:
    """Return the findings `masks` and `head_order`, and the best masks."""
    if (pair_count := len(pairs.image_indices)) < _MIN_PAIRS:
        message = t"Only {pair_count} objects recur at half or twice the size."
        return _create_findings("undecided", "undecided", "too-few-objects", message), configured

    errors = {m: pairs.compute_errors(_gather_anchors(m, log_anchors)) for m in (configured, *alternatives)}
    losses = {masks: np.minimum(errors[masks], _OUTLIER_ERROR).mean() for masks in alternatives}
    results = {m: _compare_errors(errors[configured], errors[m], pairs.image_indices) for m in alternatives}
    better_masks = [masks for masks, result in results.items() if result.is_alternative_better]
    best = min(better_masks, key=losses.__getitem__, default=configured)
    error, anchor_count = float(np.median(errors[best])), sum(map(len, best))
    message = _describe_error(pair_count, error)

    # If the configured masks have lost, only the choice of the fix is open, which needs less evidence.
    min_error, pairs_per_anchor = (_NOISE_ERROR, 6) if best == configured else (_NOISE_ERROR / 2, 4)
    has_enough_pairs = pair_count >= pairs_per_anchor * anchor_count and len(set(pairs.image_indices)) >= 8
    if error > min_error and has_enough_pairs:
        fitted = float(np.median(pairs.compute_fitted_errors(anchor_count)))
        if error >= 2.5 * fitted:
            fitted_error = math.expm1(fitted)
            message += t" No mask of these anchors does better, but other anchors give {fitted_error:.0%}."
            message += t" Set anchors to those that the model was trained with."
            return _create_findings("wrong", "undecided", FOREIGN_ANCHORS, message), configured

    def is_reordered(masks: Masks) -> bool:
        return _rank_heads(masks, log_anchors) != _rank_heads(configured, log_anchors)

    masks_verdict: FindingVerdict
    if best != configured:
        configured_masks, alternative_masks = format_yaml_value(configured), format_yaml_value(best)
        alternative_error = math.expm1(results[best].alternative)
        message = _describe_error(results[best].count, results[best].configured)
        message += t" That is with {configured_masks}; {alternative_masks} gives {alternative_error:.0%}."
        masks_verdict = "right" if sorted(configured) == sorted(best) else "wrong"
        order_verdict: FindingVerdict = "wrong" if is_reordered(best) else "right"
        fix = f"masks: {alternative_masks}"
        return _create_findings(masks_verdict, order_verdict, "size-error", message, fix), best

    if open_masks := [masks for masks, result in results.items() if not result.is_alternative_worse]:
        not_ruled_out = format_yaml_value(min(open_masks, key=losses.__getitem__))
        message += t" That does not rule out {not_ruled_out}."
    masks_verdict = "undecided" if open_masks or error > _NOISE_ERROR else "right"
    order_verdict = "undecided" if any(map(is_reordered, open_masks)) else "right"
    return _create_findings(masks_verdict, order_verdict, "size-error", message), configured


def _create_findings(
    masks: FindingVerdict, order: FindingVerdict, code: str, message: Template, fix: str | None = None
) -> list[Finding]:
    return [
        Finding.from_evidence("masks", masks, code, message, fix if masks == "wrong" else None),
        Finding.from_evidence("head_order", order, code, message, fix if order == "wrong" else None),
    ]


def _rank_heads(masks: Masks, log_anchors: np.ndarray) -> list[int]:
    """Return the head indices by descending anchor size."""
    return sorted(range(len(masks)), key=lambda head: -log_anchors[list(masks[head])].mean())


def _describe_error(pair_count: int, log_ratio: float) -> Template:
    size_error = math.expm1(log_ratio)
    return t"In {pair_count} pairs of boxes on one object at two scales, sizes differ by {size_error:.0%}."
