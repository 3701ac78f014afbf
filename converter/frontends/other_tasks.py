"""Detect and reject YOLO models whose outputs are not plain boxes for NMS."""

import re
from collections.abc import Collection, Mapping, Sequence

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.graph.node import Node
from converter.runtime.heads.yolov8 import BINS

END_TO_END = "end2end"
LANDMARKS = "landmarks"
_DETECTOR_REMEDY = "Give a detection model: in Ultralytics, one trained with task=detect, such as yolo11n.pt."
TASKS = {
    "segment": ("a segmentation model", _DETECTOR_REMEDY),
    "pose": ("a pose model", _DETECTOR_REMEDY),
    LANDMARKS: ("a model with landmarks (keypoints)", "Give a detection model without landmarks."),
    "obb": ("a model of oriented boxes (OBB)", _DETECTOR_REMEDY),
    "classify": ("a classifier", _DETECTOR_REMEDY),
    END_TO_END: (
        "an end-to-end (NMS-free) detector, as YOLOv10 and YOLO26 are",
        "Give a detector whose boxes go through NMS, such as YOLOv8 or YOLO11.",
    ),
}
_MASK_PROTOTYPES = 32
_YOLOV5_SEGMENT_HEAD = 3 * (5 + 1 + _MASK_PROTOTYPES)
"""The minimum channel count of a YOLOv5 segmentation head."""


def create_task_error(task: str, evidence: str) -> InputError:
    name, remedy = TASKS[task]
    return InputError(
        t"The model is {name}, which cannot be converted: {evidence}.", remedy, ErrorCode.UNSUPPORTED_HEAD
    )


def check_detection_task(outputs: Mapping[int, Sequence[Node]], later_operators: Collection[str]) -> None:
    """Raise InputError if the last convolutions by stride, or `later_operators`, show another task."""
    channels = {stride: [node.channels for node in nodes] for stride, nodes in outputs.items()}
    finest, coarsest = min(channels), max(channels)
    counts = channels[coarsest]
    if channels[finest] == [_MASK_PROTOTYPES] and (len(counts) > 1 or counts[0] >= _YOLOV5_SEGMENT_HEAD):
        raise create_task_error("segment", f"it gives {_MASK_PROTOTYPES} mask prototypes at stride {finest}")
    later = " ".join(later_operators).lower()
    if len(counts) > 1 and "topk" in later and not re.search("nms|non_?max", later):
        raise create_task_error(END_TO_END, "it gives its best boxes by TopK, with no NMS")
    if len(counts) == 4 and counts.count(4 * BINS) >= 2:
        raise create_task_error(END_TO_END, "it has a one-to-one head beside the usual one")
    branches = {node.inputs[0] for node in outputs[coarsest]}
    if len(counts) != 3 or 4 * BINS not in counts:
        return
    # YOLOX with 64 classes has such counts too, but two of its three outputs are on one branch.
    if {4, 1} <= set(counts) and (len(branches) < 3 or counts[0] != 4 * BINS):
        return
    extra = counts[-1]
    task = {1: "obb", _MASK_PROTOTYPES: "segment"}.get(extra, "pose")
    raise create_task_error(
        task, f"each head has a third output of {extra} channels beside the boxes and classes"
    )
