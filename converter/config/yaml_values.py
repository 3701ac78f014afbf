"""Writing config values as YAML that can be pasted into a config."""

import json
import re
from typing import Any

_PLAIN_SCALAR = re.compile(r"(\.\./)*[A-Za-z_][A-Za-z0-9_./-]*")
_RESERVED_WORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}


def format_yaml_value(value: Any) -> str:
    """Return `value` as flow-style YAML, quoting each string that could parse as another type."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_yaml_value, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(": ".join(map(format_yaml_value, pair)) for pair in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:.6g}"
    if _PLAIN_SCALAR.fullmatch(value) and value.lower() not in _RESERVED_WORDS:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
