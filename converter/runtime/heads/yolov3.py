"""YOLOv3 and YOLOv4: one output at each stride, with a block of channels for each anchor.

center = (cell + (sigmoid(t) - 0.5) * scale_xy + 0.5) * stride
size = exp(t) * anchor
"""

from collections.abc import Sequence

import numpy as np

from ..logits import SATURATED, apply_sigmoid
from ..spec import Head
from .base import MAX_SIZE_LOGIT, HeadFormat, Logits, to_corners


class YoloV3(HeadFormat):
    name = "yolov3"
    uses_anchors = True
    training_side = 416

    def get_layout(self, anchor_count: int, class_count: int) -> dict[str, int]:
        return {"anchors": anchor_count * (5 + class_count)}

    def split_outputs(self, outputs: Sequence[np.ndarray], head: Head) -> Logits:
        (output,) = outputs
        blocks = output.reshape(len(head.anchors_wh), -1, *output.shape[-2:])
        return Logits(blocks[:, :4], blocks[:, 4:5], blocks[:, 5:])

    def decode_boxes(
        self, logits: np.ndarray, cell_xy: np.ndarray, anchor: np.ndarray, head: Head
    ) -> np.ndarray:
        offset = (apply_sigmoid(logits[:, :2]) - 0.5) * head.scale_xy + 0.5
        size = self.compute_size_factor(logits[:, 2:]) * np.array(head.anchors_wh)[anchor]
        return to_corners((cell_xy + offset) * head.stride, size)

    def compute_box_sensitivity(self, logits: np.ndarray, anchor: np.ndarray, head: Head) -> np.ndarray:
        offset = apply_sigmoid(logits[:, :2])
        size = self.compute_size_factor(logits[:, 2:].clip(-3, 3)) * np.array(head.anchors_wh)[anchor]
        shift = offset * (1 - offset) * head.scale_xy * head.stride / size
        # A shift moves both edges of the box, so it costs twice what a change of size does.
        return np.hstack([np.minimum(2 * shift, 4), self.compute_log_size_slope(logits[:, 2:])])

    def compute_box_range(self, logits: np.ndarray) -> tuple[float, float]:
        sizes = logits[:, 2:]
        return min(sizes.min(initial=0) - 0.5, -SATURATED), max(sizes.max(initial=0) + 0.5, SATURATED)

    def compute_size_factor(self, logits: np.ndarray) -> np.ndarray:
        """A box's size over its anchor's."""
        return np.exp(np.minimum(logits, MAX_SIZE_LOGIT))

    def compute_log_size_slope(self, logits: np.ndarray) -> np.ndarray:
        """The derivative of the logarithm of `compute_size_factor`."""
        return np.ones_like(logits)


HEAD_FORMAT = YoloV3()
