"""An image's labels beside the float model's confident detections: the input of the label-based tests."""

from dataclasses import dataclass

import numpy as np

from converter.dataset.labels import Labels
from converter.runtime.detections import Detections, compute_box_iou

CONFIDENT_SCORE = 0.25
MATCH_IOU = 0.5
_DUPLICATE_IOU = 0.7


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """Labels without crowd regions, including those of the classes that `keep_classes` drops."""

    label_xyxy: np.ndarray
    label_class_ids: np.ndarray
    """Indices into `Detector.classes` followed by `Detector.source_classes`, for the dropped classes."""
    detections: Detections

    @classmethod
    def from_labels(cls, labels: Labels, name: str, detections: Detections) -> LabeledImage:
        boxes = labels.boxes[name]
        dropped = labels.dropped_boxes.get(name, boxes[np.zeros(len(boxes), bool)])
        is_single = ~np.concatenate([boxes.crowd, dropped.crowd])
        class_ids = np.concatenate([boxes.class_ids, dropped.class_ids + len(labels.category_ids)])
        xyxy = np.vstack([boxes.xyxy, dropped.xyxy])
        return cls(xyxy[is_single], class_ids[is_single], detections.filter_by_score(CONFIDENT_SCORE))


def find_distinct_boxes(xyxy: np.ndarray) -> np.ndarray:
    """Return a mask of the boxes that repeat no earlier one, as a static object does in each frame."""
    is_distinct = np.ones(len(xyxy), bool)
    for index in range(1, len(xyxy)):
        is_distinct[index] = compute_box_iou(xyxy[index : index + 1], xyxy[:index]).max() <= _DUPLICATE_IOU
    return is_distinct
