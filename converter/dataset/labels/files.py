"""Finding the files of a label set, and detecting their format."""

import os
import re
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import (
    YAML_SUFFIXES,
    find_darknet_class_list,
    format_names,
    read_darknet_data,
    read_data_yaml,
)
from converter.dataset.images import walk_files
from converter.dataset.labels.class_list import CLASS_LIST_NAMES, find_class_list
from converter.dataset.labels.splits import (
    find_listed_directories,
    is_image_list,
    resolve_darknet_splits,
    resolve_yaml_splits,
)

_REMEDY = (
    "Give a COCO .json, a data.yaml, a Darknet .data or image list, CVAT's XML, a keras-yolo3 annotation "
    "file, or a directory of YOLO .txt, VOC .xml or labelme .json files."
)
_ROBOFLOW_KERAS_FILE = "_annotations.txt"


@dataclass(frozen=True)
class LabelFiles:
    """The files of one label set."""

    format: str
    root: Path
    """The base of the relative paths by which label files are paired with images."""
    paths: list[Path]
    class_list: Path | None = None
    indexes: list[Path] = field(default_factory=list)
    """Other files that were read to find `paths`, such as a data.yaml's image lists."""


def find_label_files(path: Path) -> LabelFiles:
    if not path.exists():
        raise InputError(t"verify.labels: {path} does not exist.", _REMEDY, ErrorCode.FILE_UNREADABLE)
    if path.is_dir():
        return _find_in_directory(path)
    suffix, directory = path.suffix.lower(), path.parent
    if suffix == ".json":
        return LabelFiles("labelme" if _is_labelme(path) else "coco", directory, [path])
    if suffix == ".xml":
        if _is_cvat(path):
            return LabelFiles("cvat", directory, [path])
        raise InputError(t"verify.labels: {path} is not CVAT's XML.", _REMEDY, ErrorCode.LABELS_INVALID)
    if suffix in YAML_SUFFIXES:
        class_list = path if "names" in read_data_yaml(path) else None
        return _find_indexed_files(path, *resolve_yaml_splits(path), class_list)
    if suffix == ".data":
        class_list = find_darknet_class_list(path) if "names" in read_darknet_data(path) else None
        return _find_indexed_files(path, *resolve_darknet_splits(path), class_list)
    if is_image_list(path):
        return _find_indexed_files(path, find_listed_directories(path), [], None)
    return LabelFiles("keras-yolo3", directory, [path], *find_class_list(directory, [], levels_up=0))


def list_label_files(path: Path) -> list[Path]:
    """Return every file whose content affects the result of `load_labels`."""
    files = find_label_files(path)
    return list(dict.fromkeys([*files.paths, *filter(None, [files.class_list]), *files.indexes]))


def _find_in_directory(directory: Path) -> LabelFiles:
    descendants = list(walk_files(directory))
    xml, text, json = (_filter_label_files(descendants, suffix) for suffix in (".xml", ".txt", ".json"))
    if keras_files := [file for file in text if file.name == _ROBOFLOW_KERAS_FILE]:
        class_lists = find_class_list(directory, descendants, levels_up=0)
        return LabelFiles("keras-yolo3", directory, keras_files, *class_lists)
    if json and not xml and not any(map(_has_yolo_rows, text)):
        if any(map(_is_labelme, json)):  # All files count, so that a truncated one is reported.
            return LabelFiles("labelme", directory, json)
        if len(json) == 1:
            return LabelFiles("coco", directory, json)
    if xml and _is_cvat(xml[0]):
        return LabelFiles("cvat", directory, xml)
    if not xml and not text:
        cause, remedy = t"verify.labels: {directory} contains no .txt or .xml files.", _REMEDY
        if json:
            cause = t"verify.labels: {directory} contains several JSON files."
            remedy = f"Give one of: {format_names([str(file.relative_to(directory)) for file in json], 3)}."
        raise InputError(cause, remedy, ErrorCode.LABELS_INVALID)
    # A VOC tree has a few lists in .txt files. If both formats cover the images, VOC has more data.
    if 2 * len(xml) >= len(text):
        return LabelFiles("voc", directory, xml, *find_class_list(directory, [], levels_up=0))
    return LabelFiles("yolo", directory, text, *find_class_list(directory, descendants, levels_up=2))


def _find_indexed_files(
    index_path: Path, directories: list[Path], image_lists: list[Path], class_list: Path | None
) -> LabelFiles:
    """Find the YOLO files in the `directories` that a data.yaml, a .data or an image list refers to."""
    indexes = [index_path, *image_lists]
    descendants = list(dict.fromkeys(chain.from_iterable(map(walk_files, dict.fromkeys(directories)))))
    files = [file for file in _filter_label_files(descendants, ".txt") if file not in indexes]
    if not files:
        raise InputError(
            t"verify.labels: {index_path} leads to no YOLO label files.",
            "They belong beside their images, or in `labels` in place of `images`. Correct the paths in that "
            "file, or give the label directory itself.",
            ErrorCode.LABELS_INVALID,
        )
    other_lists: list[Path] = []
    if class_list is None:
        common_directory = Path(os.path.commonpath([directory.resolve() for directory in directories]))
        class_list, other_lists = find_class_list(common_directory, descendants, levels_up=2)
    if class_list is None:
        class_list, other_lists = find_class_list(index_path.parent, [], levels_up=0)
    return LabelFiles("yolo", index_path.parent.absolute(), files, class_list, indexes + other_lists)


def _filter_label_files(paths: list[Path], suffix: str) -> list[Path]:
    def is_label_file(name: str) -> bool:
        return name.lower().endswith(suffix) and not (name in CLASS_LIST_NAMES or name.startswith("README."))

    return [path for path in paths if is_label_file(path.name)]


def _read_prefix(path: Path, byte_count: int = 1024) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError as error:
        cause = t"Cannot read the label file {path}: {error.strerror}."
        raise InputError(cause, "Check the path.", ErrorCode.FILE_UNREADABLE) from error


def _is_cvat(path: Path) -> bool:
    """Match CVAT's root element <annotations>. VOC's is <annotation>."""
    return bool(re.search(rb"<annotations\s*>", _read_prefix(path)))


def _is_labelme(path: Path) -> bool:
    """Match labelme's top-level keys. They may follow a long list of flags, or be sorted by name."""
    return bool(re.search(rb'"(shapes|imagePath|imageData)"\s*:', _read_prefix(path, 1 << 14)))


def _has_yolo_rows(path: Path) -> bool:
    return bool(re.search(rb"\d[ \t]+\d*\.\d", _read_prefix(path)))
