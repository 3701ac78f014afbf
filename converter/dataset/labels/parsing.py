"""Parsing label values. Each function raises LabelFormatError, to which the caller adds the location."""

import cmath
import json
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import read_text
from converter.dataset.labels.annotations import Corners

MAX_FILE_BYTES = 1 << 30
"""The limit for a file that labels a whole dataset."""
MAX_IMAGE_FILE_BYTES = 1 << 24
"""The limit for a file that labels one image."""
_MAX_VALUE = 1e12


class LabelFormatError(Exception):
    """A label file violates its format. `report_format_errors` converts it to an InputError."""


@contextmanager
def report_format_errors(location: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except LabelFormatError as error:
        reason = str(error)[:300]
        raise InputError(t"{location}: {reason}.", remedy, ErrorCode.LABELS_INVALID) from error


def parse_json(path: Path, max_bytes: int, object_hook: Callable[[dict], dict] | None = None) -> Any:
    text = read_text(path, "label file", max_bytes)
    with report_format_errors(str(path), "Export the labels again."):
        try:
            return json.loads(text, object_hook=object_hook)
        except (ValueError, RecursionError) as error:
            raise LabelFormatError(f"it is not valid JSON ({error})") from error


def get_field(item: Any, key: str, expected_type: type = object) -> Any:
    """Return `item[key]`. Raise LabelFormatError if it is missing or not an `expected_type`."""
    if not isinstance(item, dict):
        raise LabelFormatError(f"expected an object with {key!r}, but found {reprlib.repr(item)}")
    if key not in item:
        raise LabelFormatError(f"{key!r} is missing")
    if not isinstance(item[key], expected_type):
        raise LabelFormatError(f"{key!r} should be a {expected_type.__name__}, not {reprlib.repr(item[key])}")
    return item[key]


def get_numbers(item: Any, *keys: str) -> list[float]:
    return [parse_number(get_field(item, key)) for key in keys]


def get_objects(item: Any, key: str) -> list[dict]:
    """Return `item[key]`, which must be a list of JSON objects."""
    values = get_field(item, key, list)
    if not all(isinstance(value, dict) for value in values):
        raise LabelFormatError(f"{key!r} should be a list of objects")
    return values


def get_points(item: Any) -> list[tuple[float, float]]:
    """Return `item["points"]`, which must be a list of x, y pairs."""
    points = get_field(item, "points", list)
    if not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise LabelFormatError("'points' should be a list of x, y pairs")
    return [(parse_number(x), parse_number(y)) for x, y in points]


def parse_number(raw_value: Any) -> float:
    try:
        value = float(raw_value)
    except ValueError, TypeError, OverflowError:
        value = math.nan
    if not abs(value) < _MAX_VALUE:
        raise LabelFormatError(f"{raw_value!r} is not a number")
    return value


def parse_class_index(raw_value: str) -> int:
    value = parse_number(raw_value)
    if value < 0 or not value.is_integer():
        raise LabelFormatError(f"{raw_value!r} is not a class index")
    return int(value)


def make_corners(left: float, top: float, right: float, bottom: float) -> Corners:
    if right < left or bottom < top:
        raise LabelFormatError(
            f"the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}) has a negative size"
        )
    return left, top, right, bottom


def enclose_points(points: Iterable[Sequence[float]]) -> Corners:
    """Return the bounding box of (x, y) `points`."""
    if not (points := list(points)) or len(points[-1]) != 2:
        raise LabelFormatError(f"a polygon has {sum(map(len, points))} coordinates, which are not x, y pairs")
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def enclose_rotated_box(xyxy: Corners, degrees: float, pivot: tuple[float, float]) -> Corners:
    """Return the axis-aligned bounding box of `xyxy` rotated clockwise about `pivot`."""
    if not degrees:
        return xyxy
    center, rotation = complex(*pivot), cmath.rect(1, math.radians(degrees))
    points = [center + (complex(x, y) - center) * rotation for x in xyxy[::2] for y in xyxy[1::2]]
    return enclose_points((point.real, point.imag) for point in points)


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return (width, height), or None if a tool omitted the size or wrote zeros."""
    size = parse_number(width or 0), parse_number(height or 0)
    return size if min(size) > 0 else None
