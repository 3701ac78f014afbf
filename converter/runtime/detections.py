"""The detections of one image, from the decode to the report."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Union

import numpy as np

Score = Union[float, Sequence[float], np.ndarray]
"""A threshold: one number, or one for each class."""


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays: N x 4 float32 corners, N float32 scores, N int32 class indices, and the task's."""

    xyxy: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    task_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Further results by name, each with N rows. The task `detect` has none."""

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        best = f", best score {self.scores.max():.2f}" if len(self) else ""
        return f"<Detections: {len(self)} {'box' if len(self) == 1 else 'boxes'}{best}>"

    def __getitem__(self, index: np.ndarray | slice) -> Detections:
        task_arrays = {name: array[index] for name, array in self.task_arrays.items()}
        return Detections(self.xyxy[index], self.scores[index], self.class_ids[index], task_arrays)

    def exceeds_score(self, score: Score) -> np.ndarray:
        """Return a mask of the detections that score above the threshold of their class."""
        thresholds = np.asarray(score, np.float32)
        return self.scores > (thresholds[self.class_ids] if thresholds.ndim else thresholds)

    def filter_by_score(self, score: Score) -> Detections:
        return self[self.exceeds_score(score)]

    def to_rows(self) -> np.ndarray:
        """Return the boxes as N x 6 float32: corners, score, class."""
        return np.column_stack([self.xyxy, self.scores, self.class_ids]).astype(np.float32)

    @classmethod
    def from_rows(cls, rows: np.ndarray | list) -> Detections:
        table = np.asarray(rows, np.float32).reshape(-1, 6)
        return cls(table[:, :4], table[:, 4], table[:, 5].astype(np.int32))

    def to_bytes(self) -> bytes:
        """Serialize all arrays, as consecutive `.npy` streams."""
        stream = io.BytesIO()
        for array in (self.to_rows(), np.array(list(self.task_arrays), str), *self.task_arrays.values()):
            np.save(stream, array, allow_pickle=False)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Detections:
        stream = io.BytesIO(data)
        boxes, names = cls.from_rows(np.load(stream)), np.load(stream).tolist()
        return cls(boxes.xyxy, boxes.scores, boxes.class_ids, {name: np.load(stream) for name in names})


def concatenate_detections(parts: Sequence[Detections]) -> Detections:
    """Join one or more sets of detections of the same task."""
    xyxy, scores, class_ids = map(np.concatenate, zip(*((p.xyxy, p.scores, p.class_ids) for p in parts)))
    arrays = {name: np.concatenate([p.task_arrays[name] for p in parts]) for name in parts[0].task_arrays}
    return Detections(xyxy, scores, class_ids, arrays)


def compute_box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each box in `first` with each in `second`; 0 where both are empty."""
    width = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    height = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    intersection = np.maximum(width, 0) * np.maximum(height, 0)
    first_area, second_area = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]) for box in (first, second))
    return intersection / np.maximum(first_area[:, None] + second_area - intersection, 1e-30)


def compute_same_class_iou(first: Detections, second: Detections) -> np.ndarray:
    """Return the pairwise box IoU, with 0 for boxes of different classes."""
    return compute_box_iou(first.xyxy, second.xyxy) * (first.class_ids[:, None] == second.class_ids)
