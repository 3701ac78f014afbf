"""Gathering the logits of the cells that may hold an object, for every head format and task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .heads import get_head_format
from .heads.base import Logits
from .logits import apply_sigmoid
from .spec import Detector, Head


@dataclass(frozen=True, eq=False)
class Predictions:
    """A subset of one head's predictions, one in each row, ordered by anchor, row and column."""

    detector: Detector
    head: Head
    anchor: np.ndarray
    row: np.ndarray
    column: np.ndarray
    box_logits: np.ndarray
    objectness_logits: np.ndarray | None
    """N x 1; None in a format without objectness."""
    class_logits: np.ndarray
    """N x class channels, before classes are merged."""
    task_logits: dict[str, np.ndarray] = field(default_factory=dict)
    """N x channels for each output role of the task."""

    def __len__(self) -> int:
        return len(self.anchor)

    @property
    def confidence_logits(self) -> np.ndarray:
        """The objectness logit, or else the highest class logit. No score exceeds its sigmoid."""
        return _get_confidence_logits(self.objectness_logits, self.class_logits)

    @cached_property
    def xyxy(self) -> np.ndarray:
        """The boxes in input pixels."""
        cell_xy = np.column_stack([self.column, self.row])
        head_format = get_head_format(self.detector.head_format)
        return head_format.decode_boxes(self.box_logits, cell_xy, self.anchor, self.head)

    @cached_property
    def channel_scores(self) -> np.ndarray:
        """N x class channels."""
        if self.objectness_logits is None:
            return apply_sigmoid(self.class_logits)
        objectness = apply_sigmoid(self.objectness_logits)
        return objectness if self.detector.objectness_only else objectness * apply_sigmoid(self.class_logits)

    @property
    def scores(self) -> np.ndarray:
        """N x the detector's classes. A merged class has the highest score of its members."""
        sizes = [len(members) for members in self.detector.members]
        if max(sizes) == 1:
            return self.channel_scores
        return np.maximum.reduceat(self.channel_scores, np.cumsum([0, *sizes[:-1]]), axis=1)


def gather_predictions(
    outputs: Sequence[np.ndarray], detector: Detector, min_confidence_logit: float
) -> Iterator[Predictions]:
    """Yield, for each head, the predictions whose confidence logit exceeds `min_confidence_logit`."""
    for head, head_outputs in detector.group_by_head(outputs):
        logits, task_logits = _split_outputs(head_outputs, detector, head)
        confidence = _get_confidence_logits(logits.objectness, logits.classes)
        anchor, row, column = np.nonzero(confidence > min_confidence_logit)
        index = (anchor, slice(None), row, column)
        objectness = None if logits.objectness is None else logits.objectness[index]
        task_rows = {role: values[index] for role, values in task_logits.items()}
        yield Predictions(
            detector,
            head,
            anchor,
            row,
            column,
            logits.box[index],
            objectness,
            logits.classes[index],
            task_rows,
        )


def scatter_to_outputs(
    predictions: Predictions,
    box: np.ndarray,
    objectness: np.ndarray | None,
    classes: np.ndarray,
    task_values: Mapping[str, np.ndarray] | None = None,
) -> list[np.ndarray]:
    """Return arrays shaped like the head's outputs: these values at the predictions, and zero elsewhere."""
    shapes = predictions.detector.get_output_shapes()
    outputs = [np.zeros((1, *shapes[output.name]), np.float32) for output in predictions.head.outputs]
    logits, task_logits = _split_outputs(outputs, predictions.detector, predictions.head)
    index = (predictions.anchor, slice(None), predictions.row, predictions.column)
    logits.box[index], logits.classes[index] = box, classes
    if logits.objectness is not None:
        logits.objectness[index] = objectness
    for role, values in (task_values or {}).items():
        task_logits[role][index] = values
    return outputs


def _split_outputs(
    outputs: Sequence[np.ndarray], detector: Detector, head: Head
) -> tuple[Logits, dict[str, np.ndarray]]:
    """Return views of the head format's logits, and of the task's by role."""
    head_format = get_head_format(detector.head_format)
    count = len(head_format.get_layout(1, 1))
    task_logits = {
        output.role: array.reshape(len(head.anchors_wh) or 1, -1, *array.shape[-2:])
        for output, array in zip(head.outputs[count:], outputs[count:])
    }
    return head_format.split_outputs(outputs[:count], head), task_logits


def _get_confidence_logits(objectness: np.ndarray | None, classes: np.ndarray) -> np.ndarray:
    return classes.max(axis=1) if objectness is None else objectness[:, 0]
