"""Matching label files in any format to the images and to the model's classes."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import YAML_SUFFIXES, format_names, read_class_names
from converter.dataset.images import ImageFile
from converter.dataset.labels.annotations import AnnotationSet, ImageAnnotations, ImageEntry, LabelId, Labels
from converter.dataset.labels.classes import ClassMatch, has_known_name, match_names, match_numbers
from converter.dataset.labels.coco import read_coco, read_json
from converter.dataset.labels.cvat import read_cvat
from converter.dataset.labels.files import LabelFiles, find_label_files
from converter.dataset.labels.geometry import transform_boxes
from converter.dataset.labels.keras_yolo3 import read_keras_yolo3
from converter.dataset.labels.label_studio import is_label_studio, read_label_studio
from converter.dataset.labels.labelme import read_labelme
from converter.dataset.labels.pairing import pair_images
from converter.dataset.labels.voc import read_voc
from converter.dataset.labels.yolo import read_keypoint_value_count, read_yolo, reject_undeclared_keypoints
from converter.runtime.spec import Detector

_NUMBERED_FORMATS = ("yolo", "keras-yolo3")
"""Formats whose boxes give their class as a bare number."""
_NAMED_FORMATS = ("voc", "cvat", "label-studio", "labelme")
"""Formats whose boxes give their class as a name."""


def assemble_labels(
    path: Path, images: Sequence[ImageFile], detector: Detector, class_map: Mapping[str, str]
) -> Labels:
    files = find_label_files(path)
    dataset = _read_annotation_set(files)
    entries = pair_images(dataset.entries, images) if images else {}
    if not entries:
        raise InputError(
            t"The labels in {path} match none of the images. They are for "
            t"{format_names([entry.path for entry in dataset.entries], 2)}; "
            t"the images are {format_names([image.name for image in images], 2)}.",
            "Set verify.images to the images that these labels describe.",
            ErrorCode.LABELS_MISMATCH,
        )
    annotations = {image: entry.read() for image, entry in entries.items()}
    reject_undeclared_keypoints(path, annotations.values())
    used_labels = {box.label for item in annotations.values() for box in item.boxes}
    match = _match_classes(path, files, dataset, used_labels, detector, class_map)
    source_indices, notes = match.source_indices, list(match.notes)
    if unused_count := len(dataset.entries) - len(entries):
        notes.append(f"Skipped label entries whose image is not among those verified: {unused_count}.")
    is_yolo = dataset.format == "yolo"
    if is_yolo and (unlabeled := [image for image in images if image not in annotations]):
        annotations |= dict.fromkeys(unlabeled, ImageAnnotations([]))
        notes.append(f"Images without a label file, which in YOLO format show no object: {len(unlabeled)}.")

    kept_indices = np.full(len(detector.source_classes), -1, np.int32)
    for index, members in enumerate(detector.members):
        kept_indices[list(members)] = index
    class_ids = {label: int(kept_indices[source]) for label, source in source_indices.items()}
    source_boxes, geometry_notes = transform_boxes(annotations, source_indices, is_normalized=is_yolo)
    boxes, dropped_boxes = {}, {}
    for name, image_boxes in source_boxes.items():
        ids = kept_indices[image_boxes.class_ids]
        boxes[name] = replace(image_boxes, class_ids=ids)[ids >= 0]
        dropped_boxes[name] = image_boxes[ids < 0]
    notes += filter(None, [*geometry_notes, match.order_note])
    if not any(image_boxes.counted.any() for image_boxes in boxes.values()):
        raise InputError(
            t"The labels in {path} contain no box of the model's classes "
            t"({format_names(detector.classes)}) in these images.",
            "Check verify.labels, verify.class_map and keep_classes.",
            ErrorCode.LABELS_MISMATCH,
        )
    image_ids: dict[str, LabelId] = {name: name for name in boxes}
    image_ids |= {image.name: entry.id for image, entry in entries.items() if entry.id is not None}
    category_ids = _map_category_ids(dataset, class_ids, detector)
    numbers = {int(label): source for label, source in source_indices.items()} if match.by_number else None
    return Labels(dataset.format, boxes, image_ids, category_ids, notes, dropped_boxes, numbers)


def _select_reader(files: LabelFiles) -> Callable[[Path], ImageAnnotations]:
    """Return the reader of a format that has one file per image."""
    if files.format != "yolo":
        return read_voc if files.format == "voc" else read_labelme
    candidates = filter(None, [*files.indexes[:1], files.class_list])
    counts = (read_keypoint_value_count(file) for file in candidates if file.suffix.lower() in YAML_SUFFIXES)
    return partial(read_yolo, keypoint_value_count=next(filter(None, counts), 0))


def _read_annotation_set(files: LabelFiles) -> AnnotationSet:
    if files.format == "coco":
        (path,) = files.paths
        data = read_json(path)
        return read_label_studio(path, data) if is_label_studio(data) else read_coco(path, data)
    if files.format == "cvat":
        sets = [read_cvat(file) for file in files.paths]
        return replace(sets[0], entries=[entry for part in sets for entry in part.entries])
    if files.format == "keras-yolo3":
        entries = [entry for file in files.paths for entry in read_keras_yolo3(file)]
    else:
        read, root = _select_reader(files), f"{files.root}{os.sep}"
        entries = [ImageEntry(str(file).removeprefix(root), partial(read, file)) for file in files.paths]
    if files.class_list is None:
        return AnnotationSet(files.format, entries)
    names = enumerate(read_class_names(files.class_list))
    names_by_id = {name if files.format in _NAMED_FORMATS else index: name for index, name in names}
    return AnnotationSet(files.format, entries, names_by_id)


def _match_classes(
    path: Path,
    files: LabelFiles,
    dataset: AnnotationSet,
    used_labels: Collection[LabelId],
    detector: Detector,
    class_map: Mapping[str, str],
) -> ClassMatch:
    names = dataset.names
    if dataset.format not in _NUMBERED_FORMATS:
        if names and all(label in names for label in used_labels):
            return match_names(names, used_labels, True, detector, class_map)
        used_names: dict[LabelId, str] = {name: name for name in sorted(map(str, used_labels))}
        return match_names(used_names, used_labels, False, detector, class_map)
    identity_numbers = {label: int(label) for label in used_labels}
    if names is None or files.class_list is None:
        return match_numbers(identity_numbers, detector, class_map, "The labels have no class list")

    source = f"{files.class_list.parent.name}/{files.class_list.name}"
    # A key of class_map may be a class's number, even one that the list does not reach.
    by_number: dict[LabelId, str] = {
        int(key): key for key in class_map if key.isdecimal() and key not in names.values()
    }
    if unnamed := identity_numbers.keys() - names.keys() - by_number.keys():
        raise InputError(
            t"The labels in {path} use class number {max(map(int, unnamed))}, "
            t"but the class list {files.class_list} has {len(names)} names.",
            "Complete that list, or remove it if the numbers are the model's.",
            ErrorCode.LABELS_MISMATCH,
        )
    if not has_known_name(names.values(), detector, class_map):
        reason = f"No name in {source} is a class of the model"
        if all(name.isdecimal() for name in names.values()):  # As Roboflow keeps numbers, sorted as text.
            numbers = {label: int(names.get(label, label)) for label in used_labels}
            return match_numbers(numbers, detector, class_map, reason)
        is_explicit = path in (files.class_list, files.class_list.parent)
        if not is_explicit and len(names) == len(detector.source_classes):
            return match_numbers(identity_numbers, detector, class_map, reason)
    match = match_names({**names, **by_number}, used_labels, not by_number, detector, class_map)
    return replace(match, order_note=f"The labels' class numbers were read with the names in {source}.")


def _map_category_ids(
    dataset: AnnotationSet, class_ids: Mapping[LabelId, int], detector: Detector
) -> list[LabelId | None]:
    """Return each kept class's id in the labels. Of merged ones, prefer that with the same name."""
    if dataset.format in _NAMED_FORMATS:
        return list(range(len(detector.classes)))
    names = dataset.names or dict(enumerate(detector.source_classes))
    ids: list[LabelId | None] = [None] * len(detector.classes)
    for label, index in class_ids.items():
        if index >= 0 and (ids[index] is None or names.get(label) == detector.classes[index]):
            ids[index] = label
    if dataset.names is None:
        return [
            source if label is None and source not in class_ids else label
            for label, (source, *_) in zip(ids, detector.members, strict=True)
        ]
    return ids
