"""The `compare` command: two builds side by side."""

from pathlib import Path

from converter.common.errors import translate_system_errors
from converter.common.text import escape_unprintable
from converter.reporting.changes import collect_settings, list_changes
from converter.reporting.stored import read_build, read_manifest
from converter.schemas.comparison import BuildSummary, Comparison
from converter.schemas.report import Report
from converter.verification.comparison import compare_accuracy, compare_boxes
from converter.verification.pairing import pair_builds


def compare(old: Path | str, new: Path | str) -> Comparison:
    """Compare two builds. Each is a target's directory or its copy in `passed/`. It writes nothing."""
    old, new = Path(old), Path(new)
    with translate_system_errors():
        before, after = read_build(old, "OLD"), read_build(new, "NEW")
        pairing = pair_builds(before, after)
        accuracy = compare_accuracy(before, after, pairing)
        return Comparison(
            worse=bool(accuracy.worse),
            old=_summarize_build(old, before.report),
            new=_summarize_build(new, after.report),
            changes=list_changes(
                collect_settings(before.report, read_manifest(old)),
                collect_settings(after.report, read_manifest(new)),
            ),
            accuracy=accuracy,
            agreement=compare_boxes(pairing, before, after) if pairing else None,
        )


def _summarize_build(directory: Path, report: Report) -> BuildSummary:
    return BuildSummary(
        folder=escape_unprintable(str(directory)),
        **report.model_dump(include={"name", "target", "engine", "passed", "photos", "drift"}),
        cycles=report.npu.cycles if report.npu else None,
        milliseconds=report.npu.milliseconds if report.npu else None,
        measured_milliseconds=report.board.milliseconds if report.board else None,
    )
