"""Label Studio's own JSON: a list of tasks, each an image with regions in percent of its size."""

from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from converter.dataset.images import IMAGE_SUFFIXES
from converter.dataset.labels.annotations import AnnotationSet, BoxAnnotation, ImageAnnotations, ImageEntry
from converter.dataset.labels.parsing import (
    LabelFormatError,
    enclose_points,
    enclose_rotated_box,
    get_field,
    get_numbers,
    get_objects,
    get_points,
    make_corners,
    parse_number,
    parse_size,
    report_format_errors,
)

_REMEDY = "Export the labels from Label Studio as JSON, COCO or YOLO."


def is_label_studio(data: Any) -> bool:
    return bool(data) and isinstance(data, list) and isinstance(data[0], dict) and "annotations" in data[0]


def read_label_studio(path: Path, tasks: list[dict]) -> AnnotationSet:
    """Read each task's last annotation that was not cancelled. Skip a task that has none."""
    entries = []
    with report_format_errors(str(path), _REMEDY):
        for task in tasks:
            completed = [item for item in get_objects(task, "annotations") if not item.get("was_cancelled")]
            if completed:
                name = _find_image_path(get_field(task, "data", dict))
                read = partial(_read_annotations, f"{path}, the labels of {name}", completed[-1])
                entries.append(ImageEntry(name, read))
    return AnnotationSet("label-studio", entries)


def _find_image_path(data: dict) -> str:
    """Return the image path in the task's URL. For a local file it is in the query."""
    for value in data.values():
        path = unquote(str(value).rpartition("?d=")[2].partition("?")[0].split("://")[-1].rpartition("@")[2])
        if path.lower().endswith(tuple(IMAGE_SUFFIXES)):
            return path
    raise LabelFormatError("a task names no image")


def _read_annotations(location: str, annotation: dict) -> ImageAnnotations:
    boxes, size = [], None
    with report_format_errors(location, _REMEDY):
        for region in get_objects(annotation, "result"):
            value = get_field({"value": {}} | region, "value", dict)
            names_key = "rectanglelabels" if value.get("rectanglelabels") else "polygonlabels"
            if not value.get(names_key):
                continue
            size = parse_size(get_field(region, "original_width"), get_field(region, "original_height"))
            if size is None:
                raise LabelFormatError("a region does not state the image's size")
            scale_x, scale_y = size[0] / 100, size[1] / 100
            if "points" in value:
                xyxy = enclose_points([(x * scale_x, y * scale_y) for x, y in get_points(value)])
            else:
                x, y, width, height = get_numbers(value, "x", "y", "width", "height")
                xyxy = make_corners(x * scale_x, y * scale_y, (x + width) * scale_x, (y + height) * scale_y)
                xyxy = enclose_rotated_box(xyxy, parse_number(value.get("rotation", 0)), xyxy[:2])
            boxes += [BoxAnnotation(str(name), xyxy) for name in get_field(value, names_key, list)]
    return ImageAnnotations(boxes, size)
