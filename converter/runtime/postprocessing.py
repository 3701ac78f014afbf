"""From a model's raw outputs to its detections in an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .detections import Detections, Score, concatenate_detections
from .logits import to_logit
from .predictions import gather_predictions
from .preprocessing import LetterboxTransform
from .selection import SELECTIONS
from .spec import Detector
from .tasks import get_task


def decode_outputs(outputs: Sequence[np.ndarray], detector: Detector, score: Score) -> Detections:
    """Return the candidates above `score`, in input pixels, by head, anchor, row, column and class."""
    parts = []
    for predictions in gather_predictions(outputs, detector, to_logit(float(np.min(score)))):
        scores = predictions.scores
        indices, class_ids = np.nonzero(scores > np.asarray(score, np.float32))
        arrays = get_task(detector.task).decode_arrays(predictions)
        parts.append(
            Detections(
                predictions.xyxy[indices].astype(np.float32),
                scores[indices, class_ids].astype(np.float32),
                class_ids.astype(np.int32),
                {name: array[indices] for name, array in arrays.items()},
            )
        )
    return concatenate_detections(parts)


def select_detections(candidates: Detections, detector: Detector) -> Detections:
    """Apply the detector's selection, with its task's overlap measure. The best detection comes first."""
    overlap = get_task(detector.task).compute_overlap
    return SELECTIONS[detector.selection](candidates, detector.iou, detector.max_boxes, overlap)


def postprocess_outputs(
    outputs: Sequence[np.ndarray],
    detector: Detector,
    transform: LetterboxTransform,
    score: float | None = None,
) -> Detections:
    """Decode, select, then map to the image's pixels and clip the boxes to the image.

    `score` overrides the detector's thresholds. Boxes that lie entirely in the padding are dropped last, so
    they count toward `max_boxes`.
    """
    candidates = decode_outputs(outputs, detector, detector.thresholds if score is None else score)
    selected = select_detections(candidates, detector)
    xyxy = np.clip(transform.map_to_image(selected.xyxy), 0, np.tile(transform.image_wh, 2)).astype(
        np.float32
    )
    arrays = get_task(detector.task).map_to_image(selected, transform)
    return replace(selected, xyxy=xyxy, task_arrays=arrays)[np.all(xyxy[:, 2:] > xyxy[:, :2], axis=1)]
