"""The base of all stored data, and loading it."""

import json
import re
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.version import __version__


class Record(BaseModel):
    """Immutable data that stages exchange and store as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def write_json(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")


def load_record[R: Record](path: Path, record_type: type[R]) -> R:
    """Load a type with a `format` field. Raise InputError: BUILD_MISSING, BUILD_NEWER or BUILD_CORRUPT."""
    remedy = "Copy the build's directory again, or run `yolo2rknn build`."
    if not path.is_file():
        raise InputError(t"{path} is missing.", remedy, ErrorCode.BUILD_MISSING)
    try:
        return record_type.model_validate_json(path.read_bytes())
    except ValidationError as error:
        check_not_newer(path, record_type)
        raise InputError(
            t"{path} is corrupt, or is not a file of yolo2rknn.", remedy, ErrorCode.BUILD_CORRUPT
        ) from error


def check_not_newer(path: Path, record_type: type[Record]) -> None:
    """Raise InputError if the file has a later `format` than `record_type`, or names a later release."""
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):  # Missing or corrupt.
        content = json.loads(path.read_bytes())
        if content.get("format", 0) > record_type.model_fields["format"].default or _parse_version(
            content.get("tools", {}).get("yolo2rknn", "")
        ) > _parse_version(__version__):
            raise InputError(
                t"A later release of yolo2rknn wrote {path}; this is {__version__}.",
                "Upgrade yolo2rknn, delete that directory, or set --out to another one.",
                ErrorCode.BUILD_NEWER,
            )


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
