"""The metadata that Ultralytics' exporters write into a model file."""

import ast
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from converter.config.schema import MAX_INPUT_SIDE
from converter.frontends.other_tasks import END_TO_END, TASKS, create_task_error

_MAX_TEXT_LENGTH = 1_000_000


@dataclass(frozen=True)
class Metadata:
    classes: list[str] | None
    size_wh: tuple[int, int] | None
    """The size of the export, which a file with a dynamic input size stores only here."""


def read_metadata(metadata: Mapping[str, Any]) -> Metadata:
    """Parse `metadata`. Raise InputError if it states an unsupported task."""
    task = metadata.get("task")
    if isinstance(task, str) and task in TASKS:
        raise create_task_error(task, f"its metadata says task: {task}")
    if str(metadata.get("end2end")).lower() == "true" or metadata.get("head") == "v10Detect":
        raise create_task_error(END_TO_END, "its metadata says so")
    names, size = (
        _parse_literal(v) if isinstance(v, str) else v for v in map(metadata.get, ("names", "imgsz"))
    )
    match size:
        case [int(height), int(width)] if 0 < min(size) <= max(size) <= MAX_INPUT_SIDE:
            return Metadata(_parse_class_names(names), (width, height))
    return Metadata(_parse_class_names(names), None)


def _parse_class_names(names: Any) -> list[str] | None:
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if isinstance(names, list) and names and all(isinstance(name, str | int) for name in names):
        return [str(name) for name in names]
    return None


def load_metadata_yaml(directory: Path) -> Mapping[str, Any]:
    """Load the metadata.yaml that Ultralytics writes into an OpenVINO or SavedModel directory."""
    with suppress(OSError, ValueError, YAMLError):
        content = YAML(typ="safe").load(directory / "metadata.yaml")
        if isinstance(content, dict):
            return content
    return {}


def load_appended_metadata(path: Path) -> Mapping[str, Any]:
    """Load the zip archive that Ultralytics appends to a TFLite file, which holds JSON or a literal."""
    with suppress(OSError, ValueError, IndexError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        with archive.open(archive.namelist()[0]) as file:
            text = file.read(_MAX_TEXT_LENGTH).decode()
        content = _parse_literal(text) or json.loads(text)
        if isinstance(content, dict):
            return content
    return {}


def _parse_literal(text: str) -> Any:
    """Parse a Python literal without executing it. Return None for any other text."""
    try:
        return ast.literal_eval(text) if len(text) <= _MAX_TEXT_LENGTH else None
    except SyntaxError, ValueError, TypeError, MemoryError, RecursionError:
        return None
