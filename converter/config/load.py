"""Loading a config file, and reporting its first error with a remedy."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import COMPILED_MODEL, MODEL, identify_binary_kind, read_text, resolve_path
from converter.common.urls import is_url
from converter.common.yaml_text import MAX_DEPTH, parse_yaml
from converter.config.schema import Config

FILL_IN = "FILL_IN"
"""What `init` writes for a value that it cannot determine."""

MAX_BYTES = 128 * 1024
MAX_VALUES = 100_000
_REFERENCE = "docs/config.md lists every key."
_INIT_REMEDY = "Write a config with: yolo2rknn init MODEL"
_DATA_YAML = "a dataset's data.yaml"
_REMEDY_BY_KIND = {
    MODEL: _INIT_REMEDY,
    COMPILED_MODEL: "Give the config that it was built from. `yolo2rknn inspect` reads an .rknn.",
    _DATA_YAML: f"{_INIT_REMEDY}. Its keys classes and verify.labels may name this file.",
}


def load_config(path: Path | str) -> Config:
    """Read and validate a config. Its relative paths are resolved against the file's directory."""
    path = Path(path)
    data = expand_dotted_keys(_parse_config(path))
    leaves = list(_iter_leaves(data, path))
    _reject_urls(leaves, path)
    if keys := ", ".join(dict.fromkeys(key for key, value in leaves if value == FILL_IN)):
        remedy = "The model file does not specify these. Fill them in as the config's comments describe."
        raise InputError(t"{path} still has {FILL_IN} for: {keys}.", remedy, ErrorCode.CONFIG_INVALID)
    try:
        return Config.model_validate(data, context={"directory": path.absolute().parent})
    except ValidationError as error:
        # A misspelled key is also a missing key; report the misspelling.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise _convert_validation_error(details, path) from None


def expand_dotted_keys(data: dict[str, Any]) -> dict[str, Any]:
    """Move each top-level `section.key` into its section, where it overrides the same key.

    Messages name keys in this form, so a line from a message can be appended to any config.
    """
    dotted_keys = {key for key in list_keys() if "." in key}
    expanded = {key: value for key, value in data.items() if key not in dotted_keys}
    for key in sorted(dotted_keys & data.keys()):
        section, name = key.split(".")
        if isinstance(values := expanded.get(section) or {}, dict):  # Validation rejects any other type.
            expanded[section] = values | {name: data[key]}
    return expanded


def _parse_config(path: Path) -> dict[str, Any]:
    kind = MODEL if path.suffix.lower() in (".cfg", ".xml") else identify_binary_kind(path)
    if not (kind and os.path.isfile(path)):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        data = parse_yaml(read_text(path, "config", MAX_BYTES), path, "config")
        if not isinstance(data, dict):
            raise InputError(t"{path} contains no keys.", _INIT_REMEDY, ErrorCode.CONFIG_SYNTAX)
        if "model" in data or "names" not in data:
            return data
        kind = _DATA_YAML
    remedy = _REMEDY_BY_KIND.get(kind, "Give the config, a YAML file.")
    raise InputError(t"{path} is {kind}, not a config.", remedy, ErrorCode.CONFIG_SYNTAX)


def _reject_urls(leaves: list[tuple[str, Any]], path: Path) -> None:
    """Reject a URL outside `model`: it would be treated as a path or a name, and appear in messages."""
    for key, value in leaves:
        is_misplaced = key not in ("model", "description") and is_url(str(value))
        if is_url(key) or (is_misplaced and not os.path.exists(resolve_path(path.parent, str(value)))):  # noqa: PTH110
            key = "a key" if is_url(key) else key
            cause = t"{path}: {key} contains a URL, which only model accepts."
            raise InputError(cause, "Download the file, and give its path.", ErrorCode.CONFIG_INVALID)


def _iter_leaves(data: Any, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each scalar with its dotted key. The walk is bounded, since aliases can expand a small file."""
    pending = [("", data)]
    for count, (key, value) in enumerate(pending):
        if len(pending) > MAX_VALUES or key.count(".") > MAX_DEPTH:
            cause = t"{path} nests deeper than {MAX_DEPTH} levels or expands to over {MAX_VALUES:,} values."
            raise InputError(cause, "Check that this is the config.", ErrorCode.LIMIT_EXCEEDED)
        if isinstance(value, dict) and value:
            pending += [(f"{key}.{name}" if count else str(name), item) for name, item in value.items()]
        elif isinstance(value, list) and value:
            pending += [(key, item) for item in value]
        else:
            yield key, value


def list_keys(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from list_keys(field.annotation, f"{name}.")


def _convert_validation_error(details: ErrorDetails, path: Path) -> InputError:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in details["loc"]).lstrip(".")
    if details["type"] == "extra_forbidden":
        known_keys = list(list_keys())
        suggestions = [name for name in known_keys if name.rpartition(".")[2] == details["loc"][-1]]
        suggestion = " or ".join(suggestions or difflib.get_close_matches(key, known_keys, n=1, cutoff=0.5))
        remedy = t"Did you mean {suggestion}?" if suggestion else _REFERENCE
        return InputError(t"{path}: unknown key {key}.", remedy, ErrorCode.CONFIG_INVALID)
    if details["type"] == "missing":
        return InputError(t"{path}: {key} is missing.", f"Add it. {_REFERENCE}", ErrorCode.CONFIG_INVALID)
    problem, value = details["msg"].removeprefix("Value error, ").removeprefix("Input "), details["input"]
    if value is None:
        problem = "has no value"
    elif not (isinstance(value, dict | list) or is_url(str(value))):
        problem += f" (it is {str(value)[:60]!r})"
    cause = t"{path}: {key} {problem}." if key else t"{path}: {problem}."
    return InputError(cause, f"Correct it. {_REFERENCE}", ErrorCode.CONFIG_INVALID)
