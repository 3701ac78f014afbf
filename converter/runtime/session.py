"""A detector together with an engine that runs its network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .detections import Detections
from .postprocessing import postprocess_outputs
from .preprocessing import preprocess_image
from .spec import Detector


@dataclass(frozen=True)
class Session:
    detector: Detector
    engine: Callable[[np.ndarray], Sequence[np.ndarray]]
    """Maps height x width x channels uint8 pixels to float NCHW outputs, in the detector's order."""

    def detect(self, rgb: np.ndarray, score: float | None = None) -> Detections:
        """Return the detections in the pixels of the image `rgb`. `score` overrides the thresholds."""
        pixels, transform = preprocess_image(rgb, self.detector.input)
        return postprocess_outputs(self.engine(pixels), self.detector, transform, score)
