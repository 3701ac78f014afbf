"""Calibration images that are withheld from the tuner to evaluate its result."""

from dataclasses import dataclass

import numpy as np

from converter.common.concurrency import map_in_threads
from converter.metrics.agreement import compute_drift, compute_mean_box_error
from converter.quantization.calibration_choice import HoldoutScores
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.importance import DEFAULT_SCORE
from converter.quantization.minmax import Observation, detect_with_default_limits
from converter.runtime.detections import Detections
from converter.runtime.spec import Detector

MIN_BOXES = 50


@dataclass(frozen=True)
class Holdout:
    observations: list[Observation]
    detector: Detector
    score_floor: float

    @classmethod
    def from_observations(
        cls, observations: list[Observation], detector: Detector, score_floor: float
    ) -> Holdout:
        """Take the first sixth, or up to a third to reach MIN_BOXES. Take none if a third has too few."""
        box_counts = np.cumsum([len(image.detections) for image in observations[: len(observations) // 3]])
        (indices,) = np.nonzero(box_counts >= MIN_BOXES)
        image_count = max(indices[0] + 1, len(observations) // 6) if len(indices) else 0
        return cls(observations[:image_count], detector, score_floor)

    def __len__(self) -> int:
        return len(self.observations)

    def evaluate_model(self, model: QuantizedModel) -> HoldoutScores:
        runner = model.create_runner(self.detector.input)

        def detect_objects(image: Observation) -> Detections:
            return detect_with_default_limits(runner(image.pixels), self.detector, self.score_floor)

        reference = [image.detections for image in self.observations]
        quantized = list(map_in_threads(detect_objects, self.observations))
        return HoldoutScores(
            compute_drift(reference, quantized, DEFAULT_SCORE) or 0.0,
            compute_mean_box_error(reference, quantized, DEFAULT_SCORE),
        )
