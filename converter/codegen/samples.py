"""The self-test's samples: synthesized frames, with the raw outputs of the quantized model on the host.

Raw outputs are stored instead of boxes, so that new thresholds need no new simulation.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

import numpy as np

from converter.codegen.samples_file import SYNTHESIZED_MARKER, is_synthesized
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import preprocess_image
from converter.runtime.spec import Detector

CLEAR_SCORE = 0.5
MIN_CLEAR_DETECTIONS = 4

Reference = Literal["simulator", "emulator"]


@dataclass(frozen=True, eq=False)
class Sample:
    rgb: np.ndarray
    outputs: list[np.ndarray]
    """In the order of `Detector.get_output_shapes()`."""


@dataclass(frozen=True, eq=False)
class Samples:
    """The self-test's frames and outputs. They depend on the build, but on no threshold."""

    reference: Reference
    """The engine that computed the outputs."""
    samples: list[Sample]

    @classmethod
    def record_outputs(
        cls,
        frame_sets: Iterable[Sequence[np.ndarray]],
        detector: Detector,
        engine: Callable[[np.ndarray], Sequence[np.ndarray]],
        reference: Reference,
    ) -> Samples:
        """Run `engine` on each set of RGB frames until one has MIN_CLEAR_DETECTIONS above CLEAR_SCORE.

        If none has, return the set with the highest score.
        """
        best_samples: list[Sample] = []
        best_score = -1.0
        for frames in frame_sets:
            samples, scores = [], []
            for rgb in frames:
                pixels, transform = preprocess_image(rgb, detector.input)
                samples.append(Sample(rgb, [np.array(output, np.float32) for output in engine(pixels)]))
                scores += postprocess_outputs(
                    samples[-1].outputs, detector, transform, CLEAR_SCORE / 10
                ).scores.tolist()
            if sum(score > CLEAR_SCORE for score in scores) >= MIN_CLEAR_DETECTIONS:
                return cls(reference, samples)
            if (top_score := max(scores, default=0)) > best_score:
                best_samples, best_score = samples, top_score
        return cls(reference, best_samples)

    def save(self, path: Path) -> None:
        arrays = {"reference": np.array(self.reference), "count": np.array(len(self.samples))}
        arrays[SYNTHESIZED_MARKER] = np.array(True)
        for sample_index, sample in enumerate(self.samples):
            arrays[f"photo_{sample_index}"] = sample.rgb
            arrays |= {
                f"output_{sample_index}_{index}": output for index, output in enumerate(sample.outputs)
            }
        with path.open("wb") as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> Samples:
        """Load what `save` wrote. A file of release 0.2.0 holds user images, so it yields no samples."""
        if not is_synthesized(path):
            return cls("simulator", [])
        with np.load(path) as arrays:
            samples = [
                Sample(
                    arrays[f"photo_{sample_index}"],
                    [arrays[name] for name in arrays.files if name.startswith(f"output_{sample_index}_")],
                )
                for sample_index in range(int(arrays["count"]))
            ]
            return cls(cast(Reference, str(arrays["reference"])), samples)
