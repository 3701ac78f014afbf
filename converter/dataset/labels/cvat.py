"""CVAT for images: one XML file with an <image> for each image, and corners in pixels."""

from functools import partial
from itertools import batched
from pathlib import Path
from xml.etree.ElementTree import Element

from converter.dataset.labels.annotations import (
    AnnotationSet,
    BoxAnnotation,
    Corners,
    ImageAnnotations,
    ImageEntry,
    LabelId,
)
from converter.dataset.labels.parsing import (
    MAX_FILE_BYTES,
    LabelFormatError,
    enclose_points,
    enclose_rotated_box,
    get_field,
    get_numbers,
    make_corners,
    parse_number,
    parse_size,
    report_format_errors,
)
from converter.dataset.labels.voc import parse_xml

_REMEDY = "Export the labels from CVAT in the format 'CVAT for images 1.1'."


def read_cvat(path: Path) -> AnnotationSet:
    root = parse_xml(path, MAX_FILE_BYTES, _REMEDY)
    with report_format_errors(str(path), _REMEDY):
        if root.find("track") is not None:
            raise LabelFormatError("it contains tracks, as 'CVAT for video' writes them")
        entries = [
            ImageEntry(get_field(image.attrib, "name"), partial(_read_annotations, path, image))
            for image in root.iterfind("image")
        ]
    names: dict[LabelId, str] = {
        name: name for label in root.iterfind("meta//labels/label") if (name := label.findtext("name"))
    }
    return AnnotationSet("cvat", entries, names)


def _read_annotations(path: Path, image: Element) -> ImageAnnotations:
    with report_format_errors(f"{path}, the labels of {image.attrib['name']}", _REMEDY):
        boxes = [
            BoxAnnotation(get_field(shape.attrib, "label"), xyxy)
            for shape in image
            if (xyxy := _compute_bounding_box(shape))
        ]
        return ImageAnnotations(boxes, parse_size(image.get("width"), image.get("height")))


def _compute_bounding_box(shape: Element) -> Corners | None:
    """Return the shape's bounding box, or None for tags, points, lines and other shapes without an area."""
    attributes = shape.attrib
    if shape.tag == "box":
        left, top, right, bottom = xyxy = make_corners(*get_numbers(attributes, "xtl", "ytl", "xbr", "ybr"))
        return enclose_rotated_box(
            xyxy, parse_number(shape.get("rotation", 0)), ((left + right) / 2, (top + bottom) / 2)
        )
    if shape.tag == "polygon":
        tokens = get_field(shape.attrib, "points").replace(";", ",").split(",")
        return enclose_points(batched(map(parse_number, tokens), 2, strict=False))
    if shape.tag == "mask":
        left, top, width, height = get_numbers(attributes, "left", "top", "width", "height")
        return make_corners(left, top, left + width, top + height)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = get_numbers(attributes, "cx", "cy", "rx", "ry")
        return enclose_rotated_box(
            (x - radius_x, y - radius_y, x + radius_x, y + radius_y),
            parse_number(shape.get("rotation", 0)),
            (x, y),
        )
    return None
