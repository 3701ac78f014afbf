"""Parse a Darknet cfg."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import read_lines

_MAX_INTEGER = 65536
_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool"}


@dataclass
class Section:
    """One `[kind]` of a cfg with its options, as text."""

    kind: str
    location: str
    """The file and line, for errors."""
    options: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    """The line of each option."""

    def create_error(
        self,
        problem: str,
        remedy: str = "Use the cfg that the weights were trained with.",
        code: ErrorCode = ErrorCode.MODEL_CORRUPT,
    ) -> InputError:
        return InputError(t"{self.location}: [{self.kind}] {problem}.", remedy, code)

    def format_option(self, key: str) -> str:
        """Format the option `key` with its value and line number, for an error message."""
        return f"{key}={self.options[key][:60]} (line {self.lines[key]})"

    def get_floats(self, key: str) -> list[float]:
        words = [word for word in self.options.get(key, "").split(",") if word]
        if not all(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", word) for word in words):
            raise self.create_error(
                f"has {self.format_option(key)}, which is not a list of numbers", "Correct that line."
            )
        return [float(word) for word in words]

    @property
    def activation(self) -> str:
        return self.options.get("activation", "logistic" if self.kind == "convolutional" else "linear")

    @property
    def has_batch_norm(self) -> bool:
        """Whether a convolution has batch norm. Cross-iteration batch norm differs only in training."""
        return any(self.get_integer(key, 0, 0) for key in ("batch_normalize", "cbn"))

    def get_integers(self, key: str) -> list[int]:
        return [int(line_number) for line_number in self.get_floats(key)]

    def get_integer(self, key: str, default: int, minimum: int = 1) -> int:
        value = (self.get_integers(key) or [default])[0]
        if not minimum <= value <= _MAX_INTEGER:
            raise self.create_error(
                f"needs {key} to be from {minimum} to {_MAX_INTEGER}", "Correct that line."
            )
        return value


def read_cfg(path: Path) -> list[Section]:
    """Return [net], then the layers. As in Darknet, white space is ignored and a key's first value wins."""
    sections: list[Section] = []
    for line_number, raw_line in read_lines(path, "Darknet cfg", 1 << 20):
        line = re.sub(r"\s+|[#;].*", "", raw_line)
        if match := re.fullmatch(r"\[(\w+)\]", line):
            sections.append(Section(_ALIASES.get(match[1], match[1]), f"{path}, line {line_number}"))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key, value)
            sections[-1].lines.setdefault(key, line_number)
        elif line:
            raise InputError(
                t"{path}, line {line_number} is not a [section] or a key=value in one: {raw_line[:60]!r}.",
                "Correct that line, or start it with # to make it a comment.",
                ErrorCode.MODEL_CORRUPT,
            )
    if not sections or sections[0].kind != "net":
        raise InputError(
            t"{path} does not start with [net].",
            "Check that this is the model's Darknet cfg.",
            ErrorCode.MODEL_CORRUPT,
        )
    return sections
