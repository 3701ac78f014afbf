"""Pascal VOC XML: one file for each image, with class names and corners in pixels."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from converter.common.text import read_text
from converter.dataset.labels.annotations import BoxAnnotation, ImageAnnotations
from converter.dataset.labels.parsing import (
    MAX_IMAGE_FILE_BYTES,
    LabelFormatError,
    make_corners,
    parse_number,
    parse_size,
    report_format_errors,
)

_REMEDY = "A VOC file is an <annotation> in which each <object> has a <name> and a <bndbox> of four corners."


def parse_xml(path: Path, max_bytes: int, remedy: str) -> Element:
    text = read_text(path, "label file", max_bytes)
    with report_format_errors(str(path), remedy):
        try:
            return ElementTree.fromstring(text.lstrip())
        except ElementTree.ParseError as error:
            raise LabelFormatError(f"it is not valid XML ({error})") from error
        except DefusedXmlException as error:
            raise LabelFormatError("it declares XML entities, which are not read") from error


def read_voc(path: Path) -> ImageAnnotations:
    root = parse_xml(path, MAX_IMAGE_FILE_BYTES, _REMEDY)
    with report_format_errors(str(path), _REMEDY):
        if root.tag.rpartition("}")[2] != "annotation":
            raise LabelFormatError(f"it starts with <{root.tag}>")
        size = parse_size(*(_find_text(root, f"size/{side}") for side in ("width", "height")))
        return ImageAnnotations([_parse_object(item) for item in root.iterfind("{*}object")], size)


def _find_text(element: Element, path: str) -> str:
    return element.findtext("/".join("{*}" + tag for tag in path.split("/")), "").strip()


def _parse_object(item: Element) -> BoxAnnotation:
    fields = ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")
    name, *values = texts = [_find_text(item, field) for field in fields]
    if "" in texts:
        raise LabelFormatError(f"an object has no {fields[texts.index('')]}")
    difficult = _find_text(item, "difficult").lower() in ("1", "true")
    return BoxAnnotation(name, make_corners(*map(parse_number, values)), difficult=difficult)
