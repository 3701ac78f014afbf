"""Removing private data from records and messages. Imports no NumPy."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from converter.common.errors import Yolo2RknnError
from converter.common.text import escape_unprintable
from converter.dataset.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from converter.reporting.public_fields import PUBLIC_FIELDS, TEXT_FIELDS

WITHHELD = "(withheld: see the local report)"
WITHHELD_ERROR = "(withheld, since it contains a file name or path: see the job's log)"

_MEDIA_SUFFIXES = "|".join(suffix[1:] for suffix in sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))
_MEDIA_NAME = re.compile(rf"(?<=\S)\.(?!264\b|265\b)({_MEDIA_SUFFIXES})\b|[^\d\s]\.26[45]\b", re.IGNORECASE)
_ABSOLUTE_PATH = re.compile(r"(?<![\w./%])/[^\s/]|file://|\b[A-Za-z]:\\")
_MODEL_OR_CONFIG_NAME = r"[^\s/]+\.(?:h5|hdf5|keras|onnx|pb|pt|tflite|weights|cfg|rknn|ya?ml)\b"
_NAME_PREFIX_LENGTH = 60
"""Messages truncate long names, so only this many leading characters are searched for."""


def contains_private_text(text: str, image_names: Collection[str] = ()) -> bool:
    """Whether `text` contains an absolute path, an image or video file name, or one of `image_names`."""
    return bool(_ABSOLUTE_PATH.search(text) or _MEDIA_NAME.search(text)) or any(
        escape_unprintable(name[:_NAME_PREFIX_LENGTH]) in escape_unprintable(text) for name in image_names
    )


def redact_record[T: BaseModel](record: T, image_names: Collection[str] = ()) -> T:
    """Return a copy of `record` with only the fields that `public_fields` lists.

    A private field gets its default, or WITHHELD if it is a required string.
    """
    class_name = type(record).__name__.partition("[")[0]
    public_names, text_names = (table.get(class_name, "").split() for table in (PUBLIC_FIELDS, TEXT_FIELDS))

    def redact_value(value: Any, is_text: bool) -> Any:
        match value:
            case BaseModel():
                return redact_record(value, image_names)
            case list() | tuple():
                return type(value)(redact_value(item, is_text) for item in value)
            case dict():
                return {key: redact_value(item, is_text) for key, item in value.items()}
            case str() if is_text and contains_private_text(value, image_names):
                return WITHHELD
        return value

    values = {}
    for name, field in type(record).model_fields.items():
        if name in public_names or name in text_names:
            values[name] = redact_value(getattr(record, name), name in text_names)
        elif field.is_required():
            values[name] = WITHHELD
    return type(record)(**values)


def redact_error(error: Yolo2RknnError, config_path: Path, output_directory: Path) -> str:
    """Return the cause and the remedy of `error`, each withheld whole if it contains private text.

    The path of a model or config file below the directory of `config_path` is reduced to its file name,
    and `output_directory` to OUT.
    """
    model_path = rf"{re.escape(str(config_path.absolute().parent))}/(?:[^\s/]+/)*({_MODEL_OR_CONFIG_NAME})"

    def redact_text(text: str) -> str:
        text = re.sub(model_path, r"\1", text.replace(f"{output_directory.absolute()}/", "OUT/"))
        return WITHHELD_ERROR if contains_private_text(text) else text

    return "\n".join(map(redact_text, (error.cause, error.remedy)))
