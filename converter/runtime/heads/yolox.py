"""YOLOX: no anchors, and an output each for the box, the objectness and the classes.

center = (cell + t) * stride
size = exp(t) * stride
"""

from collections.abc import Sequence

import numpy as np

from ..spec import Head
from .base import MAX_SIZE_LOGIT, HeadFormat, Logits, to_corners


class YoloX(HeadFormat):
    name = "yolox"
    training_input = {"color": "bgr", "std": 1, "resize": "letterbox_top_left", "pad": 114}

    def get_layout(self, anchor_count: int, class_count: int) -> dict[str, int]:
        return {"box": 4, "objectness": 1, "classes": class_count}

    def split_outputs(self, outputs: Sequence[np.ndarray], head: Head) -> Logits:
        return Logits(*outputs)

    def decode_boxes(
        self, logits: np.ndarray, cell_xy: np.ndarray, anchor: np.ndarray, head: Head
    ) -> np.ndarray:
        size = np.exp(np.minimum(logits[:, 2:], MAX_SIZE_LOGIT)).astype(np.float64)
        return to_corners((cell_xy + logits[:, :2]) * head.stride, size * head.stride)

    def compute_box_sensitivity(self, logits: np.ndarray, anchor: np.ndarray, head: Head) -> np.ndarray:
        cells_wh = np.exp(logits[:, 2:].clip(-3, 6))
        # A shift moves both edges of the box, so it costs twice what a change of size does.
        return np.hstack([np.minimum(2 / cells_wh, 4), np.ones_like(cells_wh)])

    def compute_box_range(self, logits: np.ndarray) -> tuple[float, float]:
        # Training takes cells up to 2.5 from an object's center, so offsets reach that far on any image.
        return min(logits.min(initial=0) - 0.25, -2.0), max(logits.max(initial=0) + 0.25, 3.0)


HEAD_FORMAT = YoloX()
