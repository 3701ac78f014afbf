"""Notes, warnings and decisions as a code with values, so that no program has to parse a sentence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from converter.common.errors import to_json_value
from converter.common.templates import Message, extract_values, render_message


@dataclass(init=False)
class Diagnostic:
    """For example `Diagnostic("cpu-layers", t"{layer_count} layers run on the CPU.")`.

    Programs and tests read `code` and `values`; only the CLI and the reports call `str()`.
    It can be a field of a stored record.
    """

    code: str
    message: str
    values: dict[str, Any]

    def __init__(self, code: str, message: Message, values: Mapping[str, Any] | None = None) -> None:
        """`values` defaults to the variables that the template string `message` interpolates."""
        self.code, self.message = code, render_message(message)
        values = extract_values(message) if values is None else values
        self.values = {name: to_json_value(value) for name, value in values.items()}

    def __str__(self) -> str:
        return self.message
