"""From an image to the model's input, and the inverse transform for coordinates."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from .spec import Preprocessing


@dataclass(frozen=True)
class LetterboxTransform:
    """The size and offset of an image inside the model's input."""

    image_wh: tuple[int, int]
    scaled_wh: tuple[int, int]
    offset_xy: tuple[int, int]

    def map_to_image(self, xy: np.ndarray) -> np.ndarray:
        """Map coordinates from input to image pixels, unclipped. The last axis alternates x and y."""
        point_count = xy.shape[-1] // 2
        scale = np.divide(self.image_wh, self.scaled_wh)
        return (xy - np.tile(self.offset_xy, point_count)) * np.tile(scale, point_count)


def compute_letterbox(image_wh: tuple[int, int], spec: Preprocessing) -> LetterboxTransform:
    """Use integer arithmetic that rounds halves up, so that the C library gets the same result."""
    (width, height), (input_width, input_height) = image_wh, spec.size_wh
    if spec.resize == "stretch":
        return LetterboxTransform(image_wh, spec.size_wh, (0, 0))
    if width * input_height >= height * input_width:
        scaled_wh = (input_width, max(1, (2 * height * input_width + width) // (2 * width)))
    else:
        scaled_wh = (max(1, (2 * width * input_height + height) // (2 * height)), input_height)
    centered_xy = ((input_width - scaled_wh[0]) // 2, (input_height - scaled_wh[1]) // 2)
    return LetterboxTransform(image_wh, scaled_wh, centered_xy if spec.resize == "letterbox" else (0, 0))


def preprocess_image(rgb: np.ndarray, spec: Preprocessing) -> tuple[np.ndarray, LetterboxTransform]:
    """Return the input of an `.rknn`: height x width x channels uint8, in the model's channel order."""
    transform = compute_letterbox((rgb.shape[1], rgb.shape[0]), spec)
    (width, height), (left, top) = transform.scaled_wh, transform.offset_xy
    scaled = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_LINEAR)
    if spec.color == "gray":
        scaled = cv2.cvtColor(scaled, cv2.COLOR_RGB2GRAY)[..., None]
    pixels = np.full((spec.size_wh[1], spec.size_wh[0], spec.channels), spec.pad, np.uint8)
    pixels[top : top + height, left : left + width] = scaled[..., ::-1] if spec.color == "bgr" else scaled
    return pixels, transform


def normalize_pixels(pixels: np.ndarray, spec: Preprocessing) -> np.ndarray:
    """Return the float NCHW input of the ONNX model. On the chip, the NPU does this step."""
    mean, std = (np.array(values, np.float32)[:, None, None] for values in (spec.mean, spec.std))
    return ((np.ascontiguousarray(pixels.transpose(2, 0, 1)) - mean) / std)[None]
