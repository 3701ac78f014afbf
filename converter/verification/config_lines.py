"""Config lines that work when they are appended to a config. Imports no NumPy."""

import json
import re
from collections.abc import Mapping


def format_class_scores(scores: Mapping[str, float]) -> str:
    """Return the line that sets `postprocess.class_scores` to `scores`."""
    entries = ", ".join(f"{_quote_key(name)}: {score}" for name, score in scores.items())
    return f"postprocess.class_scores: {{{entries}}}"


def _quote_key(name: str) -> str:
    """Quote `name` unless YAML must read it as a string. Escape U+00A0, which the config reader replaces."""
    is_keyword = name.lower() in ("true", "false", "yes", "no", "on", "off", "null", "y", "n")
    is_plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*([ -][A-Za-z0-9_]+)*", name) and not is_keyword
    return name if is_plain else json.dumps(name, ensure_ascii=False).replace("\xa0", r"\xa0")
