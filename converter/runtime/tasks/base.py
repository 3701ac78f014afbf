"""The interface of a task."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from ..detections import Detections, compute_same_class_iou
from ..predictions import Predictions
from ..preprocessing import LetterboxTransform


class Task(ABC):
    """What a model predicts beside boxes. Its outputs follow the head format's in each head.

    A task states the range and the sensitivity of each of its output roles. The quantizer has no default.
    """

    @abstractmethod
    def decode_arrays(self, predictions: Predictions) -> dict[str, np.ndarray]:
        """Return `Detections.task_arrays` in input pixels, with one row for each prediction."""

    @abstractmethod
    def map_to_image(self, detections: Detections, transform: LetterboxTransform) -> dict[str, np.ndarray]:
        """Return the task arrays of the selected `detections` in image pixels."""

    @abstractmethod
    def compute_sensitivities(self, predictions: Predictions) -> dict[str, np.ndarray]:
        """Return, for each role, the cost of a unit error in each logit, on the scale of a box's error."""

    @abstractmethod
    def compute_ranges(self, logits: dict[str, np.ndarray]) -> dict[str, tuple[float, float]]:
        """Return the quantization range of each role, given its logits at the observed detections."""

    def compute_overlap(self, first: Detections, second: Detections) -> np.ndarray:
        """Return the pairwise overlap by which NMS suppresses."""
        return compute_same_class_iou(first, second)
