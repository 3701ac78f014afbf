"""Messages as template strings, which keep their values apart from their text."""

import re
from string.templatelib import Template, convert
from typing import Any

Message = str | Template


def render_message(message: Message) -> str:
    """Return the text that an f-string in place of `message` would give."""
    if isinstance(message, str):
        return message
    return "".join(
        part if isinstance(part, str) else format(convert(part.value, part.conversion), part.format_spec)
        for part in message
    )


def extract_values(message: Message) -> dict[str, Any]:
    """Return the interpolated variables and attributes by their last name: `{config.model}` is `model`."""
    return {
        part.expression.rpartition(".")[2].strip("_").lower(): part.value
        for part in (() if isinstance(message, str) else message.interpolations)
        if re.fullmatch(r"[\w.]+", part.expression)
    }
