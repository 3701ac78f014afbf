"""Which logits decide the detections, how much, and over what range."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converter.runtime.heads import get_head_format
from converter.runtime.logits import SATURATED, apply_sigmoid, to_logit
from converter.runtime.predictions import Predictions, gather_predictions, scatter_to_outputs
from converter.runtime.spec import Detector
from converter.runtime.tasks import get_task

DEFAULT_SCORE = 0.25
"""The score threshold wherever a result must not depend on `postprocess.score`."""

_SCORE_WEIGHT = 1.0
"""The cost of an error in the logarithm of a score, against the same error in that of a box's width."""
_MIN_LOGIT = to_logit(0.002)
"""Predictions below this logit are ignored, unless an image has no others."""


def mask_deciding_logits(
    outputs: Sequence[np.ndarray], detector: Detector, score_floor: float
) -> list[np.ndarray]:
    """Return, for each output, a mask of the logits of the detections above `score_floor`."""
    masks = []
    for predictions in gather_predictions(outputs, detector, to_logit(score_floor)):
        everywhere = np.ones((len(predictions), 1))
        task_masks = dict.fromkeys(predictions.task_logits, everywhere)
        masks += scatter_to_outputs(
            predictions, everywhere, everywhere, predictions.class_logits > to_logit(score_floor), task_masks
        )
    return [mask > 0 for mask in masks]


def compute_importance(outputs: Sequence[np.ndarray], detector: Detector) -> list[np.ndarray]:
    """Return the derivative of a box, or of a log score, with respect to each logit of one image.

    A detection has weight 1 at or above DEFAULT_SCORE, and a proportionally lower weight below it.
    """
    heads = list(gather_predictions(outputs, detector, _MIN_LOGIT))
    if not any(map(len, heads)):
        heads = list(gather_predictions(outputs, detector, -np.inf))
    weights = []
    for predictions in heads:
        counts = (predictions.channel_scores / DEFAULT_SCORE).clip(1e-6, 1)
        box_counts = counts.max(axis=1, keepdims=True)
        box = get_head_format(detector.head_format).compute_box_sensitivity(
            predictions.box_logits, predictions.anchor, predictions.head
        )
        classes = (
            _SCORE_WEIGHT
            * (1 - apply_sigmoid(predictions.class_logits))
            * counts
            * (not detector.objectness_only)
        )
        objectness = None
        if (
            predictions.objectness_logits is not None
        ):  # Confident boxes still compete in selection, so this stays above 0.
            objectness = (
                _SCORE_WEIGHT * (1 - apply_sigmoid(predictions.objectness_logits)).clip(0.1) * box_counts
            )
        sensitivities = get_task(detector.task).compute_sensitivities(predictions)
        task_weights = {role: sensitivities[role] * box_counts for role in predictions.task_logits}
        weights += scatter_to_outputs(predictions, box * box_counts, objectness, classes, task_weights)
    return weights


@dataclass(frozen=True, eq=False)
class ObservedLogits:
    """The box logits and the lowest score logit of each detection above the score floor in one head."""

    box: np.ndarray
    score: np.ndarray
    task_logits: dict[str, np.ndarray]

    @classmethod
    def from_predictions(cls, predictions: Predictions, score_floor: float) -> ObservedLogits:
        score = predictions.confidence_logits
        if not predictions.detector.objectness_only:
            score = np.minimum(score, predictions.class_logits.max(axis=1))
        is_above_floor = score > to_logit(score_floor)
        task_logits = {role: logits[is_above_floor] for role, logits in predictions.task_logits.items()}
        return cls(predictions.box_logits[is_above_floor], score[is_above_floor], task_logits)


def observe_logits(
    outputs: Sequence[np.ndarray], detector: Detector, score_floor: float
) -> list[ObservedLogits]:
    """Return the `ObservedLogits` of each head for one image."""
    return [
        ObservedLogits.from_predictions(predictions, score_floor)
        for predictions in gather_predictions(outputs, detector, to_logit(score_floor))
    ]


def compute_output_ranges(
    images: Sequence[Sequence[ObservedLogits]], detector: Detector, score_floor: float, steps: int
) -> dict[str, tuple[float, float]]:
    """Return each output's range, limited to the values that affect decoding.

    All score logits below `score_floor` decode alike, so the range starts just below it. It ends where
    saturation causes few ties. Box logits get the range that their head format specifies.
    """
    ranges = {}
    for head, observations in zip(detector.heads, zip(*images, strict=True), strict=True):
        box = get_head_format(detector.head_format).compute_box_range(
            np.concatenate([image.box for image in observations])
        )
        scores = np.concatenate([image.score for image in observations])
        top = np.quantile(scores[scores > -1], 0.98) + 1 if (scores > -1).any() else 0
        score = to_logit(score_floor), min(max(top, SATURATED), to_logit(1 - 1e-7))
        combined_range = min(box[0], score[0]), max(box[1], score[1])
        task_logits = {
            role: np.concatenate([image.task_logits[role] for image in observations])
            for role in observations[0].task_logits
        }
        role_ranges = {"anchors": combined_range, "box": box, "objectness": score, "classes": score}
        role_ranges |= get_task(detector.task).compute_ranges(task_logits)
        for output in head.outputs:
            low, high = role_ranges[output.role]
            ranges[output.name] = float(low - 2 * (high - low) / steps), float(high)
    return ranges
