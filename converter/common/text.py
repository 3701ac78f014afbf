"""Reading user-written text files (class names, anchors, path lists), and formatting text for messages."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.urls import is_url
from converter.common.yaml_text import parse_yaml

YAML_SUFFIXES = (".yaml", ".yml")
MAX_CLASS_LIST_BYTES = 1 << 20
MODEL = "a model"
COMPILED_MODEL = "an .rknn file"
_SUFFIXES_BY_KIND = {
    COMPILED_MODEL: ".rknn",
    MODEL: ".h5 .hdf5 .keras .onnx .pb .tflite .weights .index .bin .pt .pth",
    "a video": ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .flv .wmv .h264 .h265",
    "an image": ".jpg .jpeg .png .bmp .webp .tif .tiff .heic",
    "an archive": ".zip .tar .gz .tgz .7z .rar",
    "an office document": ".xlsx .xls .docx .doc .pdf",
}


def identify_binary_kind(path: Path) -> str | None:
    """Return a description such as "a video" if `path` has the suffix of a common binary format."""
    suffix = path.suffix.lower()
    return next((kind for kind, suffixes in _SUFFIXES_BY_KIND.items() if suffix in suffixes.split()), None)


def read_text(path: Path, file_role: str, max_bytes: int | None = None) -> str:
    """Read a UTF-8 file, with or without a byte-order mark (BOM). Errors call it `file_role`."""
    cause, remedy = t"The {file_role} {path} is not UTF-8 text.", "Save it as UTF-8."
    if kind := identify_binary_kind(path):
        cause, remedy = t"{path} is {kind}, not the {file_role}.", f"Give the {file_role}, a text file."
    not_text_error = InputError(cause, remedy, ErrorCode.FILE_UNREADABLE)
    try:
        if max_bytes is not None and path.stat().st_size > max_bytes:
            max_kib, remedy = max_bytes // 1024, f"Check that this is the {file_role}."
            cause = t"The {file_role} {path} is larger than the limit of {max_kib:,} KiB."
            raise not_text_error if kind else InputError(cause, remedy, ErrorCode.LIMIT_EXCEEDED)
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text_error from error
    except OSError as error:
        cause, remedy = t"Cannot read the {file_role} {path}: {error.strerror}.", "Check the path."
        if is_url(str(path)):
            cause, remedy = t"The {file_role} is given as a URL.", "Download it, and give its path."
        raise InputError(cause, remedy, ErrorCode.FILE_UNREADABLE) from None
    if "\0" in text:  # UTF-16 without a BOM is valid UTF-8.
        raise not_text_error
    return text


def read_lines(path: Path, file_role: str, max_bytes: int | None = None) -> list[tuple[int, str]]:
    """Return the (line number, stripped text) of each non-blank line."""
    text = read_text(path, file_role, max_bytes).replace("\ufeff", "")  # Joined files have a BOM each.
    lines = enumerate(text.split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_data_lines(path: Path, file_role: str, max_bytes: int) -> list[tuple[int, str]]:
    """Return the result of `read_lines` without the comment lines, which start with #."""
    return [(number, line) for number, line in read_lines(path, file_role, max_bytes) if line[0] != "#"]


def read_data_yaml(path: Path) -> dict[str, Any]:
    """Read a dataset's data.yaml, as Ultralytics and Roboflow write it."""
    data = parse_yaml(read_text(path, "data.yaml", MAX_CLASS_LIST_BYTES), path, "data.yaml")
    if not isinstance(data, dict):
        remedy = "A data.yaml has the keys names, train and val."
        raise InputError(t"{path} contains no keys.", remedy, ErrorCode.CONFIG_SYNTAX)
    return data


def read_darknet_data(path: Path) -> dict[str, str]:
    """Read the `key = value` lines of a Darknet .data file. As in Darknet, a key's first value wins."""
    pairs = (line.partition("=") for _, line in read_lines(path, "Darknet .data file", 1 << 16))
    return {key.strip(): value.strip() for key, _, value in reversed(list(pairs))}


def read_class_names(path: Path) -> list[str]:
    """Return the names in a data.yaml, in a Darknet .data file's class list, or in a file of one per line."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return _read_yaml_names(path)
    if path.suffix.lower() == ".data":
        path = find_darknet_class_list(path)
    if names := [line for _, line in read_lines(path, "class list", MAX_CLASS_LIST_BYTES)]:
        return names
    raise InputError(t"The class list {path} is empty.", "Write one name per line.", ErrorCode.CONFIG_SYNTAX)


def find_darknet_class_list(path: Path) -> Path:
    """Return the file that the `names` key of the Darknet .data file at `path` refers to."""
    if (value := read_darknet_data(path).get("names")) and (class_list := find_listed_path(path, value)):
        return class_list
    remedy = "Correct its line such as: names = data/obj.names"
    raise InputError(t"{path} names no class list that exists.", remedy, ErrorCode.FILE_UNREADABLE)


def _read_yaml_names(path: Path) -> list[str]:
    names = read_data_yaml(path).get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise InputError(
            t"{path} has no `names` with a name for each class index from 0.",
            "Write them as names: [person, car], or as names: {0: person, 1: car}.",
            ErrorCode.CONFIG_SYNTAX,
        )
    return names


def read_anchors(path: Path) -> list[tuple[float, float]]:
    """Return the (width, height) pairs in a file of numbers separated by commas or whitespace."""
    text = unicodedata.normalize("NFKC", read_text(path, "anchor file", 1 << 16))  # Full-width commas.
    tokens = re.findall(r"[^\s,;\[\]()]+", re.sub(r"^\s*anchors\s*[=:]", "", text))
    if "," in text and ";" in text:
        cause = t"The anchor file {path} has commas and semicolons, so 1,5 may mean 1.5."
    elif token := next((token[:40] for token in tokens if not _is_positive_number(token)), None):
        cause = t"The anchor file {path} contains {token!r}, which is not a positive number."
    elif (count := len(tokens)) % 2 or not count:
        cause = t"The anchor file {path} contains {count} numbers, which do not form pairs."
    else:
        return [(width, height) for width, height in batched(map(float, tokens), 2, strict=True)]
    remedy = "Write width,height pairs in pixels, such as: 10,14, 23,27, 37,58"
    raise InputError(cause, remedy, ErrorCode.CONFIG_SYNTAX)


def _is_positive_number(token: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.\d*)?([eE][+-]?\d+)?", token)) and 0 < float(token) < math.inf


def resolve_path(directory: Path, path_text: str) -> Path:
    """Return `path_text`, which may use either kind of slash, relative to `directory`."""
    return directory / os.path.expanduser(path_text.replace("\\", "/"))  # noqa: PTH111 (Path's raises on ~name)


def find_listed_path(list_path: Path, path_text: str) -> Path | None:
    """Return the existing path that the entry `path_text` of the file `list_path` refers to, or None.

    Darknet's paths, such as data/obj/1.jpg, are relative to its working directory: the list's directory or
    an ancestor. An export may also lack the leading directories, or come from another machine.
    """
    directory = list_path.parent.absolute()
    parts = resolve_path(Path(), path_text).parts
    ancestors = directory.parents[:3] if len(parts) > 1 and parts[0] != ".." else ()
    candidates = [base.joinpath(*parts) for base in (directory, *ancestors)]
    # A bare file name could match an unrelated file, unless its parent was `data` or the list's directory.
    min_depth = 1 if parts[-2:-1] in (("data",), (directory.name,)) else 2
    candidates += [directory.joinpath(*parts[-n:]) for n in range(min(len(parts) - 1, 32), min_depth - 1, -1)]
    return next(filter(os.path.exists, candidates), None)


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `most` names for a message, and count the rest."""
    prefix = ", ".join(name[:100] for name in names[:max_count]) or "none"
    return prefix + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


def escape_unprintable(text: str) -> str:
    """Escape control characters, direction overrides and undecodable bytes."""
    pattern = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(pattern, lambda match: ascii(match[0])[1:-1], text)
