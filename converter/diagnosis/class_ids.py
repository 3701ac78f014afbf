"""The test `class_ids`: class ids that are shifted, or class names in the wrong order."""

from collections.abc import Mapping, Sequence
from functools import partial
from string.templatelib import Template

import numpy as np
from scipy.optimize import linear_sum_assignment

from converter.config.yaml_values import format_yaml_value
from converter.diagnosis.labeled_image import MATCH_IOU, LabeledImage, find_distinct_boxes
from converter.runtime.detections import compute_box_iou
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding

_MIN_MATCHES = 10
_MIN_SUSPECT_MATCHES, _MIN_MISNAMED_MATCHES = 3, 8
"""Distinct objects that make a single class suspect, and that prove it misnamed."""
_MIN_RECALL = 0.15
"""The fraction of the other class's labels that a misnamed class must find. Confusion finds fewer."""
_MIN_CLASS_LABELS = 5
_MIN_UNMATCHED_COUNT = 15
_MAX_CHANCE_MATCHES = 0.1
"""The fraction of detections that may overlap a label of an unrelated class."""


def check_class_ids(
    images: Sequence[LabeledImage], detector: Detector, source_index_by_number: Mapping[int, int] | None
) -> Finding:
    """Fail if another pairing of the classes explains many more labels, or one class is clearly another."""
    create_finding = partial(Finding.from_evidence, "class_ids")
    names, kept_count = [*detector.classes, *detector.source_classes], len(detector.classes)
    label_counts = np.bincount(np.concatenate([i.label_class_ids for i in images]), minlength=len(names))
    matches = np.vstack([_match_labels(image) for image in images])
    confusion = _count_matches(matches, kept_count, len(names))
    kept_confusion = confusion[:, :kept_count]
    matched_count, agreed_count = int(kept_confusion.sum()), int(np.trace(kept_confusion))
    message = t"Of {matched_count} labels that the model finds, it gives {agreed_count} the same class."

    is_confused = matches[:, 4] != matches[:, 5]
    confused = matches[is_confused][find_distinct_boxes(matches[is_confused, :4])]
    distinct_confusion = _count_matches(confused, kept_count, len(names))
    suspects = _find_suspect_classes(confusion, distinct_confusion, label_counts)
    rows, columns = linear_sum_assignment(kept_confusion + 0.5 * np.eye(kept_count), maximize=True)
    explained_count = int(kept_confusion[rows, columns].sum())
    gain = explained_count - agreed_count
    if gain >= max(_MIN_MATCHES, 0.2 * matched_count) and explained_count >= 0.6 * matched_count:
        pairs = zip(rows.tolist(), columns.tolist(), strict=True)
        remapping = {row: column for row, column in pairs if row != column and confusion[row, column] > 1}
        remapping = suspects | remapping
        code, message = "class-order", message + t" With the classes reordered it would be {explained_count}."
    elif any(distinct_confusion[pair] >= _MIN_MISNAMED_MATCHES for pair in suspects.items()):
        code, remapping = "misnamed-class", suspects
    elif unmatched := _describe_unmatched_class(images, detector, confusion, label_counts):
        return create_finding("wrong", "unmatched-class", message + unmatched)
    else:
        # The objects of a class that is never found may have gone to a channel that was dropped.
        is_undetected = (label_counts[:kept_count] >= _MIN_UNMATCHED_COUNT) & (np.diag(kept_confusion) == 0)
        drops_classes = len(detector.source_class_indices) < len(detector.source_classes)
        is_suspect = suspects or (drops_classes and is_undetected.any())
        is_right = matched_count >= _MIN_MATCHES and agreed_count >= 0.6 * matched_count and not is_suspect
        return create_finding("right" if is_right else "undecided", "class-agreement", message)

    examples = [
        f"class {row}, {names[row]!r}, is labeled {names[column]!r} {confusion[row, column]} times"
        for row, column in sorted(remapping.items(), key=lambda pair: -confusion[pair])[:3]
    ]
    message += t" Its {'; its '.join(examples)}. List classes in the order of training; if they are, "
    message += t"correct the labels with verify.class_map."
    finding = create_finding("wrong", code, message, _format_fix(remapping, detector, source_index_by_number))
    label_by_class = {names[row]: names[column] for row, column in remapping.items()}
    return finding.model_copy(update={"values": finding.values | {"label_by_class": label_by_class}})


def _match_labels(image: LabeledImage) -> np.ndarray:
    """Return a row for each detected label: its corners, its best detection's class, and its class."""
    if not len(image.detections):
        return np.zeros((0, 6))
    overlaps = compute_box_iou(image.label_xyxy, image.detections.xyxy) >= MATCH_IOU
    detected_class_ids = image.detections.class_ids[overlaps.argmax(axis=1)]
    rows = np.column_stack([image.label_xyxy, detected_class_ids, image.label_class_ids])
    return rows[overlaps.any(axis=1)]


def _count_matches(matches: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Return the confusion matrix, detected class by labeled class."""
    confusion = np.zeros((row_count, column_count), int)
    np.add.at(confusion, tuple(matches[:, 4:].astype(int).T), 1)
    return confusion


def _find_suspect_classes(
    confusion: np.ndarray, distinct_confusion: np.ndarray, label_counts: np.ndarray
) -> dict[int, int]:
    """Map each class that finds another class's labels, and hardly its own, to that other class."""
    suspects = {}
    for row, column in enumerate(confusion.argmax(axis=1).tolist()):
        match_count = confusion[row, column]
        if column < len(confusion):
            is_corroborated = confusion[column, column] <= 0.1 * match_count
        else:  # The model has no output for a dropped class.
            is_corroborated = label_counts[row] >= _MIN_CLASS_LABELS
        if (
            is_corroborated
            and distinct_confusion[row, column] >= _MIN_SUSPECT_MATCHES
            and confusion[row, row] <= 0.1 * match_count
            and match_count >= _MIN_RECALL * label_counts[column]
        ):
            suspects[row] = column
    return suspects


def _describe_unmatched_class(
    images: Sequence[LabeledImage], detector: Detector, confusion: np.ndarray, label_counts: np.ndarray
) -> Template | None:
    """Return evidence that `keep_classes` selected the channel of a class for which there are no labels."""
    if len(detector.source_class_indices) == len(detector.source_classes):
        return None
    for class_id, class_name in enumerate(detector.classes):
        xyxy = np.vstack([image.detections.xyxy[image.detections.class_ids == class_id] for image in images])
        detection_count, label_count = int(find_distinct_boxes(xyxy).sum()), int(label_counts[class_id])
        hit_count, count = int(confusion[class_id, class_id]), min(detection_count, label_count)
        if count >= _MIN_UNMATCHED_COUNT and hit_count <= _MAX_CHANCE_MATCHES * count:
            return (
                t" But only {hit_count} of its {detection_count} detections of {class_name!r} match one of "
                t"the {label_count} labels of that class. List classes in the order of training."
            )
    return None


def _format_fix(
    remapping: Mapping[int, int], detector: Detector, source_index_by_number: Mapping[int, int] | None
) -> str | None:
    """Return the config line that applies `remapping`, or None if they do not determine one class order."""
    names = detector.source_classes
    members = [*detector.members, *([index] for index in range(len(names)))]
    if any(len(members[index]) > 1 for pair in remapping.items() for index in pair):
        return None
    # For each class channel of the source model, the index of the name that its labels have.
    order = {members[row][0]: members[column][0] for row, column in remapping.items()}
    unnamed, unused = set(order.values()) - order.keys(), order.keys() - set(order.values())
    if not order or len(unused) > 1 or len(unnamed) != len(unused):
        return None
    order |= dict(zip(unnamed, unused, strict=True))
    if source_index_by_number is None:
        return (
            f"classes: {format_yaml_value([names[order.get(index, index)] for index in range(len(names))])}"
        )
    channels = {name_index: channel for channel, name_index in order.items()}
    class_map = {
        number: names[channels.get(index, index)] for number, index in source_index_by_number.items()
    }
    return f"verify.class_map: {format_yaml_value(class_map)}"
