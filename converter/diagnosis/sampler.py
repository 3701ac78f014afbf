"""Running the float model on views of a sample of the images. Each forward pass is cached."""

import copy
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from converter.common.concurrency import map_in_threads
from converter.dataset.images import ImageFile
from converter.dataset.inputs import load_pixels
from converter.diagnosis.cells import MAX_CELLS, MIN_LOGIT, Cells
from converter.graph.runtime import OnnxRunner
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.predictions import Predictions, gather_predictions
from converter.runtime.preprocessing import LetterboxTransform, normalize_pixels
from converter.runtime.spec import Detector, Preprocessing

SAMPLE_SIZE = 96
_BATCH_SIZE = 8
"""Images between two evaluations of the evidence. Fixed, so that no verdict depends on the core count."""
_SCORE_FLOOR = 0.02
_POOR_LIGHT_CHANGE = 25
"""The mean change of a pixel by autocontrast, in gray levels, above which the light is poor."""


@dataclass(frozen=True)
class View:
    """An augmentation of the model's input."""

    scale: float = 1.0
    center_xy: tuple[float, float] = (0.0, 0.0)
    """The fixed point of the scaling."""
    autocontrast: bool = False
    """Each channel is stretched to the full range, which removes haze, dusk and a color cast."""
    occlusion_xy: tuple[int, int] | None = None
    """The pixels right of this point and below it are replaced by padding."""

    def transform_pixels(self, pixels: np.ndarray, letterbox: LetterboxTransform, pad: int) -> np.ndarray:
        pixels = pixels.copy()
        if self.autocontrast:
            (left, top), (width, height) = letterbox.offset_xy, letterbox.scaled_wh
            for channel in pixels[top : top + height, left : left + width].transpose(2, 0, 1):
                channel[:] = ImageOps.autocontrast(Image.fromarray(channel), cutoff=0.5)
        if self.occlusion_xy:
            pixels[self.occlusion_xy[1] :, self.occlusion_xy[0] :] = pad
        if self.scale == 1:
            return pixels
        shift = (np.array(self.center_xy) - 0.5) * (1 - self.scale)
        matrix = np.column_stack([np.eye(2) * self.scale, shift])
        scaled = cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], borderValue=(pad, pad, pad))
        return scaled.reshape(pixels.shape)

    def map_to_original(self, cells: Cells) -> Cells:
        return replace(
            cells,
            stride=cells.stride / self.scale,
            xy=(cells.xy - self.center_xy) / self.scale + self.center_xy,
            wh=cells.wh / self.scale,
            log_wh=cells.log_wh - np.log(self.scale),
        )


ORIGINAL = View()
AUTOCONTRAST = View(autocontrast=True)


class Sampler:
    """A fixed sample of the images, addressed by their index in `images`. Threads may share one.

    The sample is shuffled, so that a test that stops early does not see only the first frames of one video.
    Images in `preferred_names` come first.
    """

    def __init__(
        self,
        model: Path,
        detector: Detector,
        images: Sequence[ImageFile],
        preferred_names: Collection[str] = (),
    ) -> None:
        self._runner, self._detector = OnnxRunner(model, detector.input), detector
        shuffled = random.Random(0).sample(images, len(images))
        self.images = sorted(shuffled, key=lambda image: image.name not in preferred_names)[:SAMPLE_SIZE]
        self._pixels: dict[int, tuple[np.ndarray, LetterboxTransform]] = {}
        self._predictions: dict[tuple[int, Preprocessing, View], list[Predictions]] = {}
        self._detections: dict[tuple[ImageFile, Preprocessing, str], Detections] = {}

    def with_detector(self, detector: Detector) -> Sampler:
        """Return a sampler of the same model and images, for a detector with another `input.resize`."""
        other = copy.copy(self)
        other._detector, other._pixels = detector, {}
        return other

    def map_batches[T](
        self, function: Callable[[int], T], max_count: int = SAMPLE_SIZE
    ) -> Iterator[dict[int, T]]:
        """Yield the results of `function` by image index. Each batch is computed when it is requested."""
        for indices in batched(range(min(max_count, len(self.images))), _BATCH_SIZE, strict=False):
            yield dict(zip(indices, map_in_threads(function, indices), strict=True))

    def get_pixels(self, image_index: int) -> tuple[np.ndarray, LetterboxTransform]:
        """Return the model's input, in RGB order even if the model takes BGR."""
        if image_index not in self._pixels:
            spec = self._detector.input
            spec = replace(spec, color="rgb") if spec.color == "bgr" else spec
            self._pixels[image_index] = load_pixels(self.images[image_index].path, spec)
        return self._pixels[image_index]

    def has_poor_light(self) -> bool:
        """Return whether the images are dim, hazy or tinted enough to repeat a test with autocontrast."""
        changes = []
        for pixels, letterbox in next(self.map_batches(self.get_pixels)).values():
            change = np.abs(AUTOCONTRAST.transform_pixels(pixels, letterbox, 0).astype(np.int16) - pixels)
            changes.append(change.mean(axis=2).sum() / np.prod(letterbox.scaled_wh))
        return bool(np.median(changes) > _POOR_LIGHT_CHANGE)

    def get_cells(self, image_index: int, detector: Detector, view: View = ORIGINAL) -> Cells:
        """`detector` may differ from the sampler's in color, normalization and decode."""
        heads = zip(self.get_predictions(image_index, detector.input, view), detector.heads, strict=True)
        decoded = [replace(predictions, detector=detector, head=head) for predictions, head in heads]
        return view.map_to_original(Cells.from_predictions(decoded))

    def get_predictions(
        self, image_index: int, spec: Preprocessing, view: View = ORIGINAL
    ) -> list[Predictions]:
        key = (image_index, spec, view)
        if key not in self._predictions:
            self._predictions[key] = self.compute_predictions(*key)
        return self._predictions[key]

    def compute_predictions(self, image_index: int, spec: Preprocessing, view: View) -> list[Predictions]:
        """Run one forward pass, and return the most confident predictions of each head."""
        pixels = view.transform_pixels(*self.get_pixels(image_index), spec.pad)
        pixels = pixels[..., ::-1] if spec.color == "bgr" else pixels
        outputs = self._runner.run(normalize_pixels(pixels, spec))
        return list(map(_truncate_predictions, gather_predictions(outputs, self._detector, MIN_LOGIT)))

    def get_detections(self, image: ImageFile, detector: Detector, spec: Preprocessing) -> Detections:
        key = (image, spec, repr(detector))
        if key not in self._detections:
            self._detections[key] = self.compute_detections(image, detector, spec)
        return self._detections[key]

    def compute_detections(self, image: ImageFile, detector: Detector, spec: Preprocessing) -> Detections:
        """Run one forward pass. If `spec` is smaller than the input, it fills the top left corner."""
        pixels, letterbox = load_pixels(image.path, spec)
        right, bottom = np.subtract(detector.input.size_wh, spec.size_wh)
        pixels = np.pad(pixels, ((0, bottom), (0, right), (0, 0)), constant_values=spec.pad)
        outputs = self._runner.run(normalize_pixels(pixels, spec))
        return postprocess_outputs(outputs, detector, letterbox, _SCORE_FLOOR)


def replace_input(detector: Detector, **changes: Any) -> Detector:
    return replace(detector, input=replace(detector.input, **changes))


def _truncate_predictions(predictions: Predictions) -> Predictions:
    """Keep MAX_CELLS rows and no task logits. An untrained head predicts in every cell."""
    indices = np.argsort(-predictions.confidence_logits, kind="stable")[:MAX_CELLS]
    arrays: dict[str, Any] = {
        name: value[indices] for name, value in vars(predictions).items() if isinstance(value, np.ndarray)
    }
    return replace(predictions, **arrays, task_logits={})
