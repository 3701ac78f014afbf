"""labelme and X-AnyLabeling: one JSON file for each image, with shapes in pixels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from converter.dataset.labels.annotations import BoxAnnotation, Corners, ImageAnnotations
from converter.dataset.labels.parsing import (
    LabelFormatError,
    enclose_points,
    get_field,
    get_objects,
    get_points,
    parse_json,
    parse_size,
    report_format_errors,
)

_REMEDY = "A labelme file contains shapes, each with a label, a shape_type and points as x, y pairs."
_MAX_FILE_BYTES = 1 << 28
"""A file may embed its image as base64."""
_RESERVED_LABELS = ("__ignore__", "_background_")
_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_SEGMENT_TYPES = ("polygon", "mask")
_BOX_TYPES = ("rectangle", "rotation", "oriented_rectangle", "quadrilateral", "cuboid")


def read_labelme(path: Path) -> ImageAnnotations:
    """Polygons and masks with the same `label` and `group_id` are parts of one object."""
    data = parse_json(path, _MAX_FILE_BYTES)
    boxes, part_corners = [], defaultdict[tuple[str, str], list[Sequence[float]]](list)
    with report_format_errors(str(path), _REMEDY):
        for shape in get_objects(data, "shapes"):
            label, shape_type = get_field(shape, "label", str), shape.get("shape_type") or "polygon"
            if label in _RESERVED_LABELS or shape_type in _TYPES_WITHOUT_AREA:
                continue
            xyxy = _compute_bounding_box(shape_type, get_points(shape))
            if shape_type in _SEGMENT_TYPES and shape.get("group_id") is not None:
                part_corners[label, str(shape["group_id"])] += xyxy[:2], xyxy[2:]
            else:
                boxes.append(BoxAnnotation(label, xyxy, difficult=shape.get("difficult") is True))
        boxes += [
            BoxAnnotation(label, enclose_points(corners)) for (label, _), corners in part_corners.items()
        ]
        return ImageAnnotations(boxes, parse_size(data.get("imageWidth"), data.get("imageHeight")))


def _compute_bounding_box(shape_type: object, points: list[tuple[float, float]]) -> Corners:
    if shape_type not in ("circle", *_SEGMENT_TYPES, *_BOX_TYPES):
        raise LabelFormatError(f"the shape_type {shape_type!r} is unknown")
    if len(points) < 2:
        raise LabelFormatError(f"a {shape_type} has {len(points)} points, and needs at least 2")
    if shape_type == "circle":  # The center, then a point on the circumference.
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return x - radius, y - radius, x + radius, y + radius
    return enclose_points(points)
