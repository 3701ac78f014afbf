"""The model's predictions for one view of an image, in a form that is the same for every head format."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from converter.runtime.logits import to_logit
from converter.runtime.predictions import Predictions

MIN_LOGIT = to_logit(0.02)
CONFIDENT_LOGIT = to_logit(0.3)
MAX_CELLS = 400
_MAX_LOG_SIZE = 3.0
"""A box twenty times the size of its anchor is saturation, not an object."""


def compute_axis_distances(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Return the pairwise absolute differences of two N x 2 arrays: one matrix for x, one for y."""
    return [np.abs(np.subtract.outer(first[:, axis], second[:, axis], dtype=np.float32)) for axis in (0, 1)]


@dataclass(frozen=True, eq=False)
class Cells:
    """Predictions as parallel arrays, by descending confidence, in pixels of the model's input."""

    head_index: np.ndarray
    anchor_index: np.ndarray
    """Into the concatenated anchors of all heads. Sizes with one index are comparable for any anchors."""
    stride: np.ndarray
    xy: np.ndarray
    wh: np.ndarray
    log_wh: np.ndarray
    """The logarithm of the box's size over its anchor's, which does not depend on the anchor."""
    logit: np.ndarray
    """The objectness logit, or that of the best class in a head format without objectness."""
    class_id: np.ndarray
    """The best class channel."""

    @classmethod
    def from_predictions(cls, heads: Sequence[Predictions]) -> Cells:
        parts, anchor_offset = [], 0
        for head_index, predictions in enumerate(heads):
            anchors_wh, corners = predictions.head.anchors_wh, predictions.xyxy.reshape(-1, 2, 2)
            wh = (corners[:, 1] - corners[:, 0]).clip(1e-6)
            cells = cls(
                head_index=np.full(len(predictions), head_index),
                anchor_index=anchor_offset + predictions.anchor,
                stride=np.full(len(predictions), predictions.head.stride, np.float32),
                xy=corners.mean(axis=1),
                wh=wh,
                log_wh=np.log(wh / np.array(anchors_wh or [(1, 1)])[predictions.anchor]),
                logit=predictions.confidence_logits,
                class_id=predictions.class_logits.argmax(axis=1),
            )
            parts.append(cells[np.abs(cells.log_wh).max(axis=1) < _MAX_LOG_SIZE] if anchors_wh else cells)
            anchor_offset += len(anchors_wh)
        return merge_cells(*parts)[:MAX_CELLS]

    def __len__(self) -> int:
        return len(self.logit)

    def __getitem__(self, index: np.ndarray | slice) -> Cells:
        return Cells(*(getattr(self, field.name)[index] for field in fields(self)))

    def compute_distances(self, other: Cells) -> np.ndarray:
        """Return the pairwise distances of the centers, in units of each pair's larger stride."""
        pixels = np.maximum(*compute_axis_distances(self.xy, other.xy))
        return pixels / np.maximum(self.stride[:, None], other.stride)

    def match_objects(self, other: Cells, max_distance: float = 0.5) -> np.ndarray:
        """Return a pairwise mask of the cells that have one class and are closer than `max_distance`."""
        return (self.compute_distances(other) < max_distance) & (self.class_id[:, None] == other.class_id)

    def select_objects(self) -> Cells:
        """Return the confident local maxima. The detector's selection would depend on the box sizes."""
        confident = self[self.logit > CONFIDENT_LOGIT]
        return confident[~np.tril(confident.compute_distances(confident) < 1, -1).any(axis=1)]


def merge_cells(*parts: Cells) -> Cells:
    merged = Cells(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Cells)))
    return merged[np.argsort(-merged.logit, kind="stable")]
