"""The report as lines for a terminal or a log. Imports no NumPy."""

import sys
from collections.abc import Iterator
from typing import TextIO

from converter.common.text import escape_unprintable
from converter.reporting import formatting
from converter.reporting.headlines import format_frame_time, format_headlines
from converter.schemas.report import Report

MAX_SUMMARY_WIDTH = 110
_CHECK_STYLES = {True: "green", False: "bold red", None: "yellow"}

StyledLine = tuple[str, str]
"""Text, and its Rich style."""


def print_report(report: Report, file: TextIO | None = None, verbose: bool = False) -> None:
    """Print a summary of at most 10 lines, or with `verbose` every check and note; then the failed checks.

    `file` defaults to standard output. Only a terminal gets colors.
    """
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"

    def escape_text(text: str) -> str:
        return escape_unprintable(text).encode(encoding, "backslashreplace").decode(encoding)

    lines = [
        (
            f"{report.verdict}: {formatting.format_subject(report)}",
            "bold green" if report.passed else "bold red",
        ),
        (formatting.format_setting(report), "dim"),
        *((warning, "yellow") for warning in report.warnings),
        *(_generate_details(report) if verbose else _generate_summary(report)),
    ]
    lines = [(escape_text(text) if verbose else _truncate_line(escape_text(text)), s) for text, s in lines]
    lines += [(escape_text(text), style) for text, style in _generate_failures(report)]
    if file.isatty():
        from rich.console import Console
        from rich.text import Text

        # Without soft_wrap, Rich would insert line breaks into config lines.
        Console(file=file, soft_wrap=True).print(*(Text(*line) for line in lines), sep="\n")
    else:
        print(*(text for text, _ in lines), sep="\n", file=file)


def _truncate_line(text: str) -> str:
    return text if len(text) <= MAX_SUMMARY_WIDTH else text[: MAX_SUMMARY_WIDTH - 3] + "..."


def _generate_summary(report: Report) -> Iterator[StyledLine]:
    passed_count = sum(check.passed is True for check in report.checks)
    yield (
        f"Drift {report.drift:.2f}; lost {report.lost:.1f}%; new {report.new:.1f}%. "
        f"{passed_count} of {len(report.checks)} checks passed. --verbose prints all checks and notes.",
        "",
    )
    if scores := (report.emulator or report).map:
        yield formatting.format_map(report, scores) + " (emulator, all images)" * bool(report.emulator), ""
    else:
        yield "mAP: not measured, since no image has a label (verify.labels).", ""
    if report.board and report.board.milliseconds:
        yield f"Frame time, measured on the board: {report.board.milliseconds:.1f} ms", ""
    elif report.npu and report.npu.milliseconds:
        yield f"Frame time, estimated: {format_frame_time(report.npu.milliseconds)}", ""
    else:
        yield "Frame time: no estimate for this build.", ""
    if names := [check.name for check in report.checks if check.passed is None]:
        yield f"Skipped checks ({len(names)}): {', '.join(names)}", "yellow"
    if counts := [f"{entry.name.replace('_', ' ')} ({len(entry.items)})" for entry in report.not_judged]:
        yield f"Skipped: {', '.join(counts)}", "yellow"


def _generate_details(report: Report) -> Iterator[StyledLine]:
    yield from ((line, "dim") for line in formatting.format_identity(report))
    yield from ((line, "yellow") for line in formatting.format_skipped(report))
    width = max((len(escape_unprintable(check.title)) for check in report.checks), default=0)
    for check in report.checks:
        title = escape_unprintable(check.title)
        row = f"  {title:<{width}}  {check.formatted_value:>8}  {check.formatted_limit:<16}"
        yield f"{row}  {check.result}", _CHECK_STYLES[check.passed]
    yield from ((line, "") for line in format_headlines(report))
    yield from ((f"Note: {note}", "dim") for note in report.notes)
    if config_line := formatting.format_suggested_scores(report):
        yield f"For the best F1 on these images: {formatting.PASTE_INSTRUCTION}", ""
        yield config_line, ""


def _generate_failures(report: Report) -> Iterator[StyledLine]:
    failed_checks = [check for check in report.checks if check.failed]
    for check in failed_checks:
        yield from ((check.failure, "bold red"), (f"  {check.advice}", ""))
    # Not indented, since YAML would then read them as part of the config's last section.
    if config_lines := dict.fromkeys(line for check in failed_checks for line in check.config_lines):
        yield from ((line, "") for line in (formatting.PASTE_INSTRUCTION, *config_lines))
