"""Axis-aligned boxes alone. The head format's outputs hold all of the result."""

from __future__ import annotations

import numpy as np

from ..detections import Detections
from ..predictions import Predictions
from ..preprocessing import LetterboxTransform
from .base import Task


class DetectTask(Task):
    def decode_arrays(self, predictions: Predictions) -> dict[str, np.ndarray]:
        return {}

    def map_to_image(self, detections: Detections, transform: LetterboxTransform) -> dict[str, np.ndarray]:
        return {}

    def compute_sensitivities(self, predictions: Predictions) -> dict[str, np.ndarray]:
        return {}

    def compute_ranges(self, logits: dict[str, np.ndarray]) -> dict[str, tuple[float, float]]:
        return {}


TASK = DetectTask()
