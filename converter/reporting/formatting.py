"""Phrases and number formats that all report formats share. Imports no NumPy."""

from converter.backends.registry import ENGINES
from converter.schemas.report import Pair, Report, Scores
from converter.targets.methods import METHODS
from converter.verification.config_lines import format_class_scores

NONE = "\N{EN DASH}"
PASTE_INSTRUCTION = "Append these lines to the config, replacing any line with the same key:"
_MAX_MODEL_FILES = 3


def get_quantized_name(report: Report) -> str:
    return "FP16" if METHODS[report.method].is_float16 else "INT8"


def format_subject(report: Report) -> str:
    return f"{report.name} for {report.target}"


def format_setting(report: Report) -> str:
    images = f"{report.photos:,} image" + "s" * (report.photos != 1)
    return f"{ENGINES[report.engine].title} against ONNX Runtime on {images}, method {report.method}"


def format_identity(report: Report) -> list[str]:
    """Return the lines that identify the model. Reports of release 0.1.0 have none."""
    lines = [f"SHA-256 of {file.file}: {file.sha256}" for file in report.model_files[:_MAX_MODEL_FILES]]
    if spec := report.input:
        lines.insert(0, f"Input {spec.width}x{spec.height}, {spec.color}, {spec.resize}; head {report.head}")
    return lines


def format_skipped(report: Report) -> list[str]:
    """Return a line for each reason for which checks, classes or tests were skipped."""
    by_reason: dict[str, list[str]] = {}
    for check in report.checks:
        if check.passed is None:
            by_reason.setdefault(check.advice or "", []).append(check.title)
    checks = [f"Skipped: {'; '.join(titles)}. {reason}" for reason, titles in by_reason.items()]
    return [*checks, *(gap.sentence for gap in report.not_judged)]


def format_map(report: Report, scores: Pair[Scores]) -> str:
    return (
        f"Float to {get_quantized_name(report)}: mAP50 {scores.float.map50:.2f} to {scores.int8.map50:.2f}; "
        f"mAP50-95 {scores.float.map50_95:.2f} to {scores.int8.map50_95:.2f}"
    )


def format_suggested_scores(report: Report) -> str | None:
    """Return the config line with each class's best-F1 threshold, or None if no threshold would change.

    A class with too few labels for a suggestion keeps its configured threshold.
    """
    best = {group.name: group.at_best_f1.score for group in report.classes if group.at_best_f1}
    if all(score == report.class_scores.get(name, report.score) for name, score in best.items()):
        return None
    return format_class_scores(report.class_scores | best)


def format_map_loss(report: Report) -> str:
    ends = " to ".join(format_decimal(end, 2) for end in report.map_lost_interval or ())
    return f"lost {format_decimal(report.map_lost, 2)}" + (f" (95%: {ends})" if ends else "")


def format_decimal(value: float | None, digits: int = 1) -> str:
    """Format `value` with `digits` decimals, never as a negative zero."""
    return NONE if value is None else f"{round(value, digits) + 0:.{digits}f}"
