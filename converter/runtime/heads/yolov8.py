"""YOLOv8, YOLO11 and Ultralytics' `u` models: no anchors, no objectness, and a distribution for each edge.

The distance from a cell's center to the left, top, right and bottom edge, in cells, is the mean of 0..15
under a softmax over 16 logits (distribution focal loss, DFL).
"""

from collections.abc import Sequence

import numpy as np

from ..spec import Head
from .base import HeadFormat, Logits

BINS = 16
_DISTANCES = np.arange(BINS, dtype=np.float32)
_NEGLIGIBLE = 8.0
"""A bin this far below its edge's likeliest has under a 2,000th of the weight, so it may be clipped there."""


class YoloV8(HeadFormat):
    name = "yolov8"
    has_objectness = False
    training_input = HeadFormat.training_input | {"pad": 114}

    def get_layout(self, anchor_count: int, class_count: int) -> dict[str, int]:
        return {"box": 4 * BINS, "classes": class_count}

    def split_outputs(self, outputs: Sequence[np.ndarray], head: Head) -> Logits:
        box, classes = outputs
        return Logits(box, None, classes)

    def decode_boxes(
        self, logits: np.ndarray, cell_xy: np.ndarray, anchor: np.ndarray, head: Head
    ) -> np.ndarray:
        distances, center = _compute_bin_weights(logits) @ _DISTANCES, cell_xy + 0.5
        return np.hstack([center - distances[:, :2], center + distances[:, 2:]]) * head.stride

    def compute_box_sensitivity(self, logits: np.ndarray, anchor: np.ndarray, head: Head) -> np.ndarray:
        weights = _compute_bin_weights(logits)
        distances = weights @ _DISTANCES
        sides = np.tile(distances[:, :2] + distances[:, 2:], 2).clip(0.5)
        slopes = weights * (_DISTANCES - distances[..., None])
        # The factor makes one edge's error cost as much as it does in the families with center and size.
        return (2**0.5 * slopes / sides[..., None]).reshape(logits.shape)

    def compute_box_range(self, logits: np.ndarray) -> tuple[float, float]:
        if not len(logits):
            return -_NEGLIGIBLE, 2 * _NEGLIGIBLE
        peaks = logits.reshape(-1, BINS).max(axis=1)
        return max(peaks.min() - _NEGLIGIBLE, logits.min()), peaks.max() + 0.5


def _compute_bin_weights(logits: np.ndarray) -> np.ndarray:
    """The softmax of each edge: N x 4 x bins."""
    edges = logits.reshape(-1, 4, BINS)
    weights = np.exp(edges - edges.max(axis=2, keepdims=True))
    return weights / weights.sum(axis=2, keepdims=True)


HEAD_FORMAT = YoloV8()
