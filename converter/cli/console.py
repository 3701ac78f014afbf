"""Progress and errors on standard error, and the exit status."""

import hashlib
import io
import json
import logging
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer  # noqa: TID251

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError, Yolo2RknnError, translate_system_errors
from converter.common.text import escape_unprintable

if TYPE_CHECKING:
    from converter.schemas.report import Report


class _Pipe(io.FileIO):
    """Discards writes after the reader has closed the pipe."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def configure_streams() -> None:
    """Make stdout and stderr tolerate a reader that exits early, as `head` does, and unencodable text."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            raw = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            setattr(
                sys, name, io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True)
            )


def print_to_stderr(text: str) -> None:
    print(*map(escape_unprintable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


def print_lines(*lines: str) -> None:
    print(*map(escape_unprintable, lines), sep="\n")


def print_json(result: object) -> None:
    """Print `result`, which may contain records and paths, as JSON in ASCII."""

    def serialize_value(value: Any) -> Any:
        return value.model_dump() if hasattr(value, "model_dump") else str(value)

    print(json.dumps(result, indent=1, default=serialize_value))


class _Progress(logging.Handler):
    """Draws progress bars on a terminal, and prints plain lines elsewhere."""

    bars: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress and sys.stderr.isatty():
            self._draw_bar(*progress)
        elif record.levelno >= logging.INFO:
            print_to_stderr(("Error: " if record.levelno >= logging.ERROR else "") + record.getMessage())
            for argument in record.args or ():
                if isinstance(argument, Yolo2RknnError):
                    print_to_stderr(f"Code: {argument.code}")

    def _draw_bar(self, label: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        if self.bars is None:
            self.bars = Progress(
                *Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)
            )
            self.bars.add_task(label, total=total)
            self.bars.start()
        self.bars.update(self.bars.task_ids[0], completed=done)
        if done == total:
            self.flush()

    def flush(self) -> None:
        if self.bars:
            self.bars.stop()
            self.bars = None


def _handle_sigterm(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)


@contextmanager
def handle_errors(as_json: bool = False) -> Iterator[None]:
    """Show progress, and end any failure with one message and its exit status.

    With `as_json`, the error also goes to standard output.
    """
    logger, handler = logging.getLogger("converter"), _Progress()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    logger.propagate = False
    previous_handler = signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        try:
            with translate_system_errors():
                yield
        finally:
            handler.flush()
    except Yolo2RknnError as error:
        _exit_with_error(error, as_json)
    except KeyboardInterrupt:
        remedy = "Finished stages and the last passed build are kept, and the next run resumes."
        _exit_with_error(ToolError("Stopped.", remedy, ErrorCode.INTERRUPTED), as_json, 128 + signal.SIGINT)
    except Exception:  # Python's own exit status, 1, would mean a failed check.
        print_to_stderr(traceback.format_exc().rstrip())
        cause, remedy = "This is a fault in yolo2rknn.", "Please report it with the lines above."
        _exit_with_error(ToolError(cause, remedy, ErrorCode.INTERNAL_ERROR), as_json)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        logger.removeHandler(handler)
        logger.propagate = True


def _exit_with_error(error: Yolo2RknnError, as_json: bool, exit_status: int | None = None) -> NoReturn:
    print_to_stderr(f"Error: {error}\nCode: {error.code}")
    if as_json:
        print_json({"error": error.to_json()})
    raise typer.Exit(exit_status or error.exit_status) from None


def run_for_targets[T](
    command: Callable[[], dict[str, T]], print_result: Callable[[T], None], as_json: bool
) -> list[T]:
    """Run `command` and print each target's result, also when another target failed.

    With `as_json`, print one object: the results by target, or the error.
    """
    with handle_errors(as_json):
        results: dict[str, T] = {}
        try:
            results = command()
        except Yolo2RknnError as error:
            results = error.finished
            raise
        finally:
            for result in () if as_json else results.values():
                print_result(result)
    if as_json:
        print_json(results)
    return list(results.values())


def run_verification(
    command: Callable[[], dict[str, Report]], out: Path | None, verbose: bool, as_json: bool
) -> None:
    """Run `command` and print its reports. Exit with status 1 if one failed."""

    def print_verdict(report: Report) -> None:
        from converter.reporting.terminal import print_report
        from converter.storage.layout import PASSED, get_report_directory

        print_report(report, verbose=verbose)
        root = out or Path("artifacts", report.name)
        passed_directory = root / PASSED / f"{report.name}-{report.target}"
        # An estimate publishes nothing, so the directory may hold an earlier build.
        digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in passed_directory.glob("*.rknn"))
        if report.passed and report.artifact_sha256 and report.artifact_sha256 in digests:
            print_lines(f"Passed build: {passed_directory}")
        print_lines(f"Report: {root / get_report_directory(report.target, report.engine)}/report.html")

    if not all(report.passed for report in run_for_targets(command, print_verdict, as_json)):
        raise typer.Exit(1)
