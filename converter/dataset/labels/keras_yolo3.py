"""keras-yolo3's annotation file: one line for each image, its path and then its boxes."""

import re
from functools import partial
from pathlib import Path

from converter.common.text import read_data_lines
from converter.dataset.images import IMAGE_SUFFIXES
from converter.dataset.labels.annotations import BoxAnnotation, ImageAnnotations, ImageEntry
from converter.dataset.labels.parsing import (
    MAX_FILE_BYTES,
    LabelFormatError,
    make_corners,
    parse_class_index,
    parse_number,
    report_format_errors,
)

_REMEDY = (
    "Write one image per line: path x_min,y_min,x_max,y_max,class ... "
    "For YOLO or VOC labels, name their directory instead."
)
_PATH_END = re.compile(rf"""({"|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"?(?=\s|$)""", re.IGNORECASE)


def read_keras_yolo3(path: Path) -> list[ImageEntry]:
    entries = []
    for line_number, line in read_data_lines(path, "label file", MAX_FILE_BYTES):
        location = f"{path}, line {line_number}"
        with report_format_errors(location, _REMEDY):
            # A path may contain spaces and commas, so it ends at the last image extension.
            end = max((match.end() for match in _PATH_END.finditer(line)), default=0)
            if not end:
                raise LabelFormatError(f"{line[:80]!r} does not start with an image's path")
        entries.append(ImageEntry(line[:end].strip('"'), partial(_read_annotations, location, line[end:])))
    return entries


def _read_annotations(location: str, text: str) -> ImageAnnotations:
    with report_format_errors(location, _REMEDY):
        boxes = []
        for token in ",".join(part.strip() for part in text.split(",")).split():
            *values, label = token.split(",")
            if len(values) != 4:
                raise LabelFormatError(f"{token!r} is not five numbers")
            boxes.append(BoxAnnotation(parse_class_index(label), make_corners(*map(parse_number, values))))
        return ImageAnnotations(boxes)
