"""Errors that carry a code, values, a cause, a remedy and an exit status."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from converter.common.error_codes import ErrorCode
from converter.common.templates import Message, extract_values, render_message
from converter.common.urls import redact_urls


class Yolo2RknnError(Exception):
    """Base of every error that the package raises on purpose."""

    exit_status = 3

    def __init__(
        self,
        cause: Message,
        remedy: Message,
        code: ErrorCode,
        values: Mapping[str, Any] | None = None,
    ) -> None:
        """`values` defaults to the variables that the template strings `cause` and `remedy` interpolate."""
        self.cause = redact_urls(render_message(cause))
        self.remedy = render_message(remedy)
        self.code = ErrorCode(code)
        values = extract_values(remedy) | extract_values(cause) if values is None else values
        self.values = {name: to_json_value(value) for name, value in values.items()}
        super().__init__(self.cause, self.remedy, self.code, self.values)
        self.finished: dict[str, Any] = {}
        """In a command over several targets, the results of those that did finish."""

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "values": self.values, "cause": self.cause, "remedy": self.remedy}


def to_json_value(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return redact_urls(str(value))


class CheckError(Yolo2RknnError):
    """A check failed, so the command cannot continue."""

    exit_status = 1


class InputError(Yolo2RknnError):
    """The config, model, images or an artifact is wrong."""

    exit_status = 2


class SimulatorMismatchError(InputError):
    """This machine's simulator does not give the outputs recorded with an artifact."""


class ToolError(Yolo2RknnError):
    """A toolkit or the environment failed."""

    exit_status = 3


@contextmanager
def translate_system_errors() -> Iterator[None]:
    """Translate OSError, MemoryError and ImportError into ToolError."""
    try:
        yield
    except OSError as error:
        reason = f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
        raise ToolError(
            t"The system reported: {reason}.",
            "Check that the output directory is writable and has free space. The last passing build is kept.",
            ErrorCode.SYSTEM_ERROR,
        ) from error
    except MemoryError as error:
        remedy = "Full YOLOv3 needs up to 6 GB."
        raise ToolError("The machine ran out of memory.", remedy, ErrorCode.SYSTEM_ERROR) from error
    except ImportError as error:
        remedy = "Install yolo2rknn again, in a virtual environment of its own."
        raise ToolError(t"A library cannot be loaded: {error}.", remedy, ErrorCode.LIBRARY_MISSING) from error
