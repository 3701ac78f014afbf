"""The interface of a head format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..spec import Head, Output

MAX_SIZE_LOGIT = 20.0
"""A size logit is capped at this value before the exponential, so that a box's area is finite in float32."""
MIN_TRAINED_CLASS_SCORE = 0.9
"""A constant class score below this requires `objectness_only`. One-class YOLOv5 has a harmless 0.98."""


@dataclass(frozen=True, eq=False)
class Logits:
    """Views of one head's outputs, each anchors x channels x rows x columns. Anchor-free heads have one."""

    box: np.ndarray
    objectness: np.ndarray | None
    classes: np.ndarray


class HeadFormat(ABC):
    """The layout of a head's outputs, and the formula from their logits to a box."""

    name: ClassVar[str]
    uses_anchors: ClassVar[bool] = False
    """Whether box sizes are multiples of anchors, which the model file or the config must give."""
    has_objectness: ClassVar[bool] = True
    scale_xy: ClassVar[float] = 1.0
    """The default where neither the model file nor the config gives one."""
    training_side: ClassVar[int] = 640
    """The usual input side in training, for a model file that leaves the size open."""
    training_input: ClassVar[dict[str, Any]] = {"color": "rgb", "std": 255, "resize": "letterbox", "pad": 128}
    """The `input` values of the format's training code: a config's defaults, and what `init` writes."""

    @abstractmethod
    def get_layout(self, anchor_count: int, class_count: int) -> dict[str, int]:
        """Return the channel count of each output of a head by role, in the converted model's order."""

    @abstractmethod
    def split_outputs(self, outputs: Sequence[np.ndarray], head: Head) -> Logits:
        """Return views of a head's outputs, each of which is 1 x channels x rows x columns."""

    @abstractmethod
    def decode_boxes(
        self, logits: np.ndarray, cell_xy: np.ndarray, anchor: np.ndarray, head: Head
    ) -> np.ndarray:
        """Return the corners in input pixels for N rows of box logits, cells and anchor indices."""

    @abstractmethod
    def compute_box_sensitivity(self, logits: np.ndarray, anchor: np.ndarray, head: Head) -> np.ndarray:
        """Return the change of a box, relative to its size, for a unit error in each of its logits."""

    @abstractmethod
    def compute_box_range(self, logits: np.ndarray) -> tuple[float, float]:
        """Return a range to which the observed box `logits` can be clipped without moving their boxes."""

    def infer_class_count(self, channels: int, anchor_count: int) -> int | None:
        """Return the class count of a head with `channels` channels in total, or None if none fits."""
        base, with_one_class = (sum(self.get_layout(anchor_count, count).values()) for count in (0, 1))
        count, remainder = divmod(channels - base, with_one_class - base)
        return count if count > 0 and not remainder else None

    def make_head(
        self,
        index: int,
        stride: int,
        class_count: int,
        anchors_wh: Sequence[tuple[float, float]] = (),
        scale_xy: float | None = None,
    ) -> Head:
        """Return the head at `index`, where heads are ordered by descending stride."""
        layout = self.get_layout(len(anchors_wh), class_count)
        outputs = [
            Output(f"head_{index}" + f"_{role}" * (len(layout) > 1), role, channels)
            for role, channels in layout.items()
        ]
        return Head(stride, outputs, list(anchors_wh), scale_xy or self.scale_xy)

    def select_channels(
        self, head: Head, source_class_count: int, class_indices: Sequence[int]
    ) -> list[list[int]]:
        """Return, for each output of the source's head, the channels that remain with `class_indices`."""
        layout = self.get_layout(len(head.anchors_wh), source_class_count)
        sources = [np.arange(channels).reshape(1, -1, 1, 1) for channels in layout.values()]
        results = [np.zeros((1, output.channels, 1, 1), int) for output in head.outputs]
        source, result = self.split_outputs(sources, head), self.split_outputs(results, head)
        result.box[:] = source.box
        result.classes[:] = source.classes[:, list(class_indices)]
        if result.objectness is not None:
            result.objectness[:] = source.objectness
        return [channels.ravel().tolist() for channels in results]


def to_corners(center_xy: np.ndarray, size_wh: np.ndarray) -> np.ndarray:
    return np.hstack([center_xy - size_wh / 2, center_xy + size_wh / 2])
