"""Tying a simulator to the shipped file.

No two exports are equal byte for byte, and toolkit2's simulator cannot run one. So the process that exported
the file records its simulator's outputs on fixed inputs, and every later simulator must give the same.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from converter.runtime.spec import Preprocessing
from converter.schemas.recipe import PROBES

_NOISE_GRID_SIZES = (6, 24)


def generate_fingerprint_inputs(spec: Preprocessing) -> list[np.ndarray]:
    """Return seeded smooth noise, so that no user image is stored in a recipe."""
    random = np.random.default_rng(0)
    noise_grids = [
        random.integers(0, 256, (side, side, spec.channels), np.uint8) for side in _NOISE_GRID_SIZES
    ]
    return [np.atleast_3d(cv2.resize(small, spec.size_wh)) for small in noise_grids]


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A build's outputs in the simulator, on inputs that are stored with them."""

    pixels: np.ndarray
    outputs: np.ndarray
    """One row for each input: all its outputs, flat, in the order of `Detector.get_output_shapes`."""
    output_order: list[str] | None
    """The output names in the built file's order. Release 0.1.0 did not record it."""

    @classmethod
    def from_outputs(
        cls, pixels: list[np.ndarray], outputs: list[list[np.ndarray]], order: list[str]
    ) -> Fingerprint:
        return cls(np.array(pixels), _flatten_outputs(outputs), order)

    @classmethod
    def from_directory(cls, recipe_directory: Path) -> Fingerprint:
        with np.load(recipe_directory / PROBES) as stored:
            order = stored["output_order"].tolist() if "output_order" in stored else None
            return cls(stored["pixels"], stored["outputs"], order)

    def write_file(self, recipe_directory: Path) -> None:
        np.savez_compressed(recipe_directory / PROBES, **vars(self))

    def compute_differences(self, engine: Callable[[np.ndarray], list[np.ndarray]]) -> np.ndarray:
        """Return the absolute differences between the outputs of `engine` and the recorded ones."""
        return np.abs(_flatten_outputs([engine(pixels) for pixels in self.pixels]) - self.outputs)


def _flatten_outputs(outputs: list[list[np.ndarray]]) -> np.ndarray:
    return np.array([np.concatenate(image_outputs, axis=None) for image_outputs in outputs])
