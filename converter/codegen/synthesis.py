"""Synthesis of the self-test's frames from the float model and seeded noise. No user image is read.

Gradient ascent turns noise into a small tile in which the model detects objects, and each frame repeats that
tile. The cost therefore does not depend on the model's input size.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from converter.graph.canonical import resize_graph_input
from converter.graph.graph import Graph
from converter.runtime.logits import apply_sigmoid
from converter.runtime.predictions import gather_predictions, scatter_to_outputs
from converter.runtime.preprocessing import compute_letterbox, normalize_pixels
from converter.runtime.spec import Detector

TILE_SIDE = 160
MAX_FRAME_SIDE = 960
"""Frames are stored uncompressed, so their longer side is limited."""
STEPS_PER_ROUND, MAX_ROUNDS = 20, 3
_LEARNING_RATE = 10.0
"""The RMS change of a pixel in one step, in 8-bit levels."""
_MOMENTUM = 0.6
_NOISE_SIGMA = 6.0
"""Of the noise added in each step, in 8-bit levels, so that the detections tolerate quantization error."""
_BLUR_SIGMA = 1.25
"""Of the low-pass filter on the gradient, in pixels, so that the detections tolerate resampling."""
_SCORE_EXPONENT = 3
"""Predictions are weighted by this power of their score, so that the gradient concentrates on the best."""
_SWAP_INTERVAL, _MAX_SWAPPED_SCORE = 3, 0.15
"""Every third step also lowers the scores above 0.15 that the tile gets with red and blue swapped."""
_TARGET_SCORE = 0.9
_BACKGROUND = 128


def synthesize_frames(graph: Graph, detector: Detector) -> Iterator[list[np.ndarray]]:
    """Yield a landscape and a portrait RGB frame after each of MAX_ROUNDS rounds of optimization."""
    for tile in _optimize_tile(graph, detector):
        yield [_render_frame(tile, detector, fill_wh) for fill_wh in ((1, 0.75), (0.75, 1))]


def _optimize_tile(graph: Graph, detector: Detector) -> Iterator[np.ndarray]:
    """Yield the RGB tile after every STEPS_PER_ROUND steps."""
    from converter.quantization.input_gradient import compile_input_gradient

    stride = detector.heads[0].stride
    width, height = (min(side, math.ceil(TILE_SIDE / stride) * stride) for side in detector.input.size_wh)
    spec = replace(detector.input, size_wh=(width, height))
    tile_detector = replace(detector, input=spec)
    compute_gradient = compile_input_gradient(
        Graph.from_outputs(resize_graph_input(graph.outputs, spec.size_wh), graph.output_names)
    )
    generator = np.random.default_rng(0)
    shape = (height, width, spec.channels)
    pixels = _BACKGROUND + 20 * _apply_blur(generator.standard_normal(shape, np.float32))
    velocity = np.zeros_like(pixels)

    def compute_ascent_direction(pixels: np.ndarray, min_score: float) -> np.ndarray:
        noisy = pixels + _NOISE_SIGMA * generator.standard_normal(shape, np.float32)
        gradient = compute_gradient(
            normalize_pixels(noisy, spec),
            lambda outputs: _compute_score_gradients(outputs, tile_detector, min_score),
        )
        return _scale_to_unit_rms(
            _apply_blur(np.nan_to_num(gradient[0].transpose(1, 2, 0), posinf=0, neginf=0))
        )

    for _ in range(MAX_ROUNDS):
        for step in range(1, STEPS_PER_ROUND + 1):
            velocity = _MOMENTUM * velocity + compute_ascent_direction(pixels, 0)
            if spec.channels > 1 and step % _SWAP_INTERVAL == 0:
                velocity -= compute_ascent_direction(pixels[..., ::-1], _MAX_SWAPPED_SCORE)[..., ::-1]
            pixels = (pixels + _LEARNING_RATE * _scale_to_unit_rms(velocity)).clip(0, 255)
        tile = np.broadcast_to(pixels.round().astype(np.uint8), (height, width, 3))
        yield np.ascontiguousarray(tile[..., ::-1] if spec.color == "bgr" else tile)


def _compute_score_gradients(
    outputs: list[np.ndarray], detector: Detector, min_score: float
) -> list[np.ndarray]:
    """Return the gradient that raises each head's best scores above `min_score` near the tile's center."""
    gradients = []
    for head in gather_predictions(outputs, detector, -math.inf):
        center_xy = (np.column_stack([head.column, head.row]) + 0.5) * head.head.stride
        distance = np.linalg.norm(center_xy / detector.input.size_wh - 0.5, axis=1)
        scores = head.channel_scores.astype(np.float64)
        weights = (scores > min_score) * scores**_SCORE_EXPONENT * np.exp(-((distance / 0.2) ** 2))[:, None]
        weights /= weights.sum() or 1
        objectness = None
        if head.objectness_logits is not None:
            objectness = weights.sum(1, keepdims=True) * (
                _TARGET_SCORE - apply_sigmoid(head.objectness_logits)
            )
        classes = (
            weights * (_TARGET_SCORE - apply_sigmoid(head.class_logits)) * (not detector.objectness_only)
        )
        gradients += scatter_to_outputs(head, np.zeros_like(head.box_logits), objectness, classes)
    return gradients


def _apply_blur(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(np.ascontiguousarray(pixels), (0, 0), _BLUR_SIGMA).reshape(pixels.shape)


def _scale_to_unit_rms(values: np.ndarray) -> np.ndarray:
    return values / (float(np.sqrt(np.square(values, dtype=np.float64).mean())) or 1)


def _render_frame(tile: np.ndarray, detector: Detector, fill_wh: tuple[float, float]) -> np.ndarray:
    """Return a frame that has to be resized and padded, and then shows copies of `tile` aligned to the grid.

    `fill_wh` is the fraction of the input's width and height that the letterboxed frame covers.
    """
    input_width, input_height = detector.input.size_wh
    scale = min(1.5, MAX_FRAME_SIDE / max(input_width, input_height))
    frame_wh = round(input_width * fill_wh[0] * scale), round(input_height * fill_wh[1] * scale)
    transform = compute_letterbox(frame_wh, detector.input)
    (left, top), (width, height) = transform.offset_xy, transform.scaled_wh
    canvas = np.full((input_height, input_width, 3), _BACKGROUND, np.uint8)
    stride, (tile_height, tile_width) = detector.heads[0].stride, tile.shape[:2]
    for y, x in product(
        _compute_tile_offsets(top, height, tile_height, input_height, stride),
        _compute_tile_offsets(left, width, tile_width, input_width, stride),
    ):
        canvas[y : y + tile_height, x : x + tile_width] = tile
    return cv2.resize(
        canvas[top : top + height, left : left + width], frame_wh, interpolation=cv2.INTER_CUBIC
    )


def _compute_tile_offsets(start: int, length: int, tile_side: int, input_side: int, stride: int) -> range:
    """Return offsets on one axis, in multiples of `stride`, of tiles centered on `start` + `length` / 2."""
    tile_count = max(1, length // tile_side)
    first = round((start + (length - tile_count * tile_side) / 2) / stride) * stride
    first = min(max(first, 0), input_side - tile_count * tile_side)
    return range(first, first + tile_count * tile_side, tile_side)
