"""YOLO text files: one per image, each row a class and a box normalized to the image size."""

from collections.abc import Collection
from itertools import batched
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import read_data_lines, read_data_yaml
from converter.dataset.labels.annotations import BoxAnnotation, ImageAnnotations
from converter.dataset.labels.parsing import (
    MAX_IMAGE_FILE_BYTES,
    LabelFormatError,
    enclose_points,
    make_corners,
    parse_class_index,
    parse_number,
    report_format_errors,
)

_REMEDY = "Write one box per line: class x_center y_center width height, the last four from 0 to 1."
_MAX_FRACTION = 2
"""Boxes may extend past the image's edge, but a value this large is in pixels or is not a coordinate."""
_EDGE_TOLERANCE = 0.01
_KEYPOINT_REMEDY = (
    "For pose labels, set verify.labels to a data.yaml that has kpt_shape, such as kpt_shape: [17, 3]"
)
_MIN_POSE_LIKE_FRACTION = 0.6
_KEYPOINT_MARGIN = 0.1
"""How far outside its box a keypoint may lie, relative to the box size."""


def read_keypoint_value_count(data_yaml: Path) -> int:
    """Return the number of values that follow the box in a row, from `kpt_shape`; 0 without that key."""
    shape = read_data_yaml(data_yaml).get("kpt_shape")
    if shape is None:
        return 0
    with report_format_errors(
        str(data_yaml), "Write the keypoint count and 2 or 3, such as kpt_shape: [17, 3]"
    ):
        sizes = list(map(parse_number, shape)) if isinstance(shape, list) else []
        if len(sizes) != 2 or sizes[0] < 1 or not sizes[0].is_integer() or sizes[1] not in (2, 3):
            raise LabelFormatError(f"kpt_shape is {shape!r}")
    return int(sizes[0] * sizes[1])


def read_yolo(path: Path, keypoint_value_count: int = 0) -> ImageAnnotations:
    """Return the normalized boxes. A pose row has `keypoint_value_count` values after its box."""
    lines = read_data_lines(path, "label file", MAX_IMAGE_FILE_BYTES)
    rows = {line_number: line.split() for line_number, line in lines}
    is_tracked = all(map(_is_tracker_row, rows.values()))
    boxes, pose_like = [], []
    for line_number, tokens in rows.items():
        with report_format_errors(f"{path}, line {line_number}", f"{_REMEDY} {_KEYPOINT_REMEDY}"):
            if keypoint_value_count:
                _check_pose_row(tokens, keypoint_value_count)
            box_tokens = tokens[:5] if keypoint_value_count or is_tracked or len(tokens) == 6 else tokens
            boxes.append(_parse_box(box_tokens))
            parse_number(tokens[-1])
            if len(box_tokens) > 5:
                pose_like.append(_is_pose_like([parse_number(token) for token in tokens[1:]]))
    return ImageAnnotations(boxes, polygon_count=len(pose_like), pose_like_count=sum(pose_like))


def reject_undeclared_keypoints(path: Path, annotations_by_image: Collection[ImageAnnotations]) -> None:
    """Raise InputError if most rows that were read as polygons look like pose rows."""
    pose_like_count = sum(annotations.pose_like_count for annotations in annotations_by_image)
    polygon_count = sum(annotations.polygon_count for annotations in annotations_by_image)
    if pose_like_count > _MIN_POSE_LIKE_FRACTION * polygon_count:
        raise InputError(
            t"{pose_like_count} of the {polygon_count} long rows in {path} look like a box with keypoints, "
            t"not like a polygon, and no kpt_shape is declared.",
            _KEYPOINT_REMEDY,
            ErrorCode.LABELS_INVALID,
        )


def _check_pose_row(tokens: list[str], keypoint_value_count: int) -> None:
    """Accept a bare box, or a box with all keypoints and optionally a confidence and a track id."""
    if len(tokens) != 5 and not 0 <= len(tokens) - 5 - keypoint_value_count <= 2:
        raise LabelFormatError(
            f"it has {len(tokens)} values, but kpt_shape implies {5 + keypoint_value_count}"
        )


def _is_pose_like(values: list[float]) -> bool:
    """Return whether the first four values are a box in the image that contains the points after them.

    A small polygon can satisfy that too, but then its second vertex, read here as the size, is in the box.
    """
    x, y, width, height, *rest = values

    def contains_point(point: tuple[float, ...]) -> bool:
        reach = 0.5 + _KEYPOINT_MARGIN
        return abs(point[0] - x) <= reach * width and abs(point[1] - y) <= reach * height

    has_visibility = len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1}
    points = [point for point in batched(rest, 3 if has_visibility else 2, strict=True) if any(point)]
    in_image = _is_inside_image(x, y, width, height)
    return (
        len(rest) >= 4
        and in_image
        and all(map(contains_point, points))
        and not contains_point((width, height))
    )


def _is_tracker_row(tokens: list[str]) -> bool:
    """Return whether a row can be a tracker's output: a box, a confidence, and optionally a track id.

    A triangle also has seven values. If the last is written as 0 or 1, the row is a tracker's only if its
    box is inside the image.
    """
    if len(tokens) != 7:
        return len(tokens) == 6
    try:
        x, y, width, height, confidence, track_id = map(float, tokens[1:])
    except ValueError:
        return False
    is_id = abs(track_id) > 1 or ("." not in tokens[6] and _is_inside_image(x, y, width, height))
    return 0 <= confidence <= 1 and track_id.is_integer() and is_id


def _is_inside_image(x: float, y: float, width: float, height: float) -> bool:
    return max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.5 + _EDGE_TOLERANCE


def _parse_box(tokens: list[str]) -> BoxAnnotation:
    if len(tokens) < 5 or len(tokens) % 2 == 0:
        raise LabelFormatError(
            f"it has {len(tokens)} values, where a box has 5, a confidence and a track id may follow them, "
            "and a polygon has an odd number. Keypoints need kpt_shape, "
            "and polygons with a confidence are not read"
        )
    values = [parse_number(token) for token in tokens[1:]]
    if (largest := max(map(abs, values))) >= _MAX_FRACTION:
        extra = ", so the row is in pixels or has keypoints or a track id" if len(values) > 4 else ""
        raise LabelFormatError(f"{largest:g} is not a fraction of the image's size{extra}")
    label = parse_class_index(tokens[0])
    if len(values) > 4:  # A polygon, from a segmentation or oriented-box dataset.
        return BoxAnnotation(label, enclose_points(batched(values, 2, strict=True)))
    x, y, width, height = values
    return BoxAnnotation(label, make_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2))
