"""Finding the file that gives names to the class numbers of a label set."""

import re
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import MAX_CLASS_LIST_BYTES, YAML_SUFFIXES, read_class_names

CLASS_LIST_NAMES = ("_darknet.labels", "_classes.txt", "obj.names", "classes.names", "classes.txt")
"""In order of precedence: an export tool's own file name is stronger evidence than a generic one."""
_DATA_YAML = "data.yaml"


def find_class_list(
    directory: Path, descendants: list[Path], levels_up: int
) -> tuple[Path | None, list[Path]]:
    """Return the nearest class list, and the other class lists that were compared with it.

    Search `directory`, then `descendants`, then `levels_up` ancestors. Two levels up, where unrelated files
    are likely, only a data.yaml counts.
    """
    candidates = _list_class_lists(directory) or [
        file for file in descendants if file.name in (*CLASS_LIST_NAMES, _DATA_YAML)
    ]
    for level, ancestor in enumerate(directory.resolve().parents[:levels_up]):
        candidates = candidates or (_list_data_yamls(ancestor) if level else _list_class_lists(ancestor))
    if not candidates:
        return None, []
    first, *others = candidates
    for other in others:
        if read_class_names(other) != read_class_names(first):
            raise InputError(
                t"The labels in {directory} have two class lists that differ: {first} and {other}.",
                "Set verify.labels to the data.yaml, or to the one directory, that belongs to the images.",
                ErrorCode.LABELS_INVALID,
            )
    return first, others


def _list_class_lists(directory: Path) -> list[Path]:
    return (
        _list_data_yamls(directory)
        or [directory / name for name in CLASS_LIST_NAMES if (directory / name).is_file()][:1]
    )


def _list_data_yamls(directory: Path) -> list[Path]:
    """Return the directory's data.yaml, or else its YAML files that have a `names` key."""
    files = [
        file
        for suffix in YAML_SUFFIXES
        for file in sorted(directory.glob(f"[!.]*{suffix}"))
        if _has_names_key(file)
    ]
    return [file for file in files if file.name == _DATA_YAML] or files


def _has_names_key(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(re.search(rb"(?m)^(\xef\xbb\xbf)?names\s*:", file.read(MAX_CLASS_LIST_BYTES)))
    except OSError:  # An unreadable file is not part of these labels.
        return False
