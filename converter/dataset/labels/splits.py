"""Resolving a YOLO dataset's index files (data.yaml, Darknet's .data, image lists) to label directories.

All splits are resolved, since `verify.images` decides which images count.
"""

from pathlib import Path, PurePosixPath

from converter.common.text import find_listed_path, read_darknet_data, read_data_lines, read_data_yaml
from converter.dataset.images import IMAGE_SUFFIXES
from converter.dataset.labels.parsing import MAX_FILE_BYTES

_IMAGE_DIRECTORIES = ("images", "JPEGImages")


def resolve_yaml_splits(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the label directories of a data.yaml, and the image lists that were read to find them."""
    data = read_data_yaml(path)
    splits = []
    for key in ("val", "valid", "validation", "test", "train", "Validation", "Test", "Train"):
        value = data.get(key)
        splits += [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
    # Ultralytics resolves `path` against a per-machine setting, so it is tried first but may not exist.
    if isinstance(base := data.get("path"), str):
        directories, image_lists = _resolve_splits(
            path, [str(_to_posix_path(base) / _to_posix_path(item)) for item in splits]
        )
        if directories:
            return directories, image_lists
    return _resolve_splits(path, splits)


def resolve_darknet_splits(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the label directories of a Darknet .data file, and the image lists read to find them."""
    data = read_darknet_data(path)
    return _resolve_splits(path, [data[key] for key in ("valid", "test", "train") if data.get(key)])


def is_image_list(path: Path) -> bool:
    """Return whether each line is an image path with no boxes after it."""
    lines = _read_list_entries(path)
    return bool(lines) and all(line.lower().endswith(tuple(IMAGE_SUFFIXES)) for line in lines)


def find_listed_directories(list_path: Path) -> list[Path]:
    """Return the label directories of the images in a list file."""
    directories = dict.fromkeys(
        line.replace("\\", "/").rpartition("/")[0] for line in _read_list_entries(list_path)
    )
    return list(filter(None, (_find_label_directory(list_path, directory) for directory in directories)))


def _read_list_entries(list_path: Path) -> list[str]:
    return [line.strip('"') for _, line in read_data_lines(list_path, "label file", MAX_FILE_BYTES)]


def _resolve_splits(index_path: Path, splits: list[str]) -> tuple[list[Path], list[Path]]:
    """Resolve each split, which is an image directory or an image list. Skip one that does not exist."""
    directories, image_lists = [], []
    for split in splits:
        if (list_path := find_listed_path(index_path, split)) and list_path.is_file():
            image_lists.append(list_path)
            directories += find_listed_directories(list_path)
        elif directory := _find_label_directory(index_path, split):
            directories.append(directory)
    return directories, image_lists


def _find_label_directory(index_path: Path, image_directory: str) -> Path | None:
    """Return `image_directory` with its last `images` replaced by `labels`, or else unchanged."""
    parts = list(_to_posix_path(image_directory).parts)
    if indices := [index for index, part in enumerate(parts) if part in _IMAGE_DIRECTORIES]:
        parts[indices[-1]] = "labels"
    for candidate in (str(PurePosixPath(*parts)), image_directory):
        if (directory := find_listed_path(index_path, candidate)) and directory.is_dir():
            return directory.resolve() if ".." in directory.parts else directory
    return None


def _to_posix_path(path_text: str) -> PurePosixPath:
    return PurePosixPath(path_text.replace("\\", "/"))
