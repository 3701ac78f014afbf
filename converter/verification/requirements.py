"""The checks that a config adds: `verify.required_classes` and `verify.max_frame_time_ms`."""

from collections.abc import Collection, Mapping, Sequence

from converter.common.diagnostics import Diagnostic
from converter.common.text import format_names
from converter.schemas.npu import BoardMeasurements, Npu
from converter.schemas.report import Check
from converter.verification.checks import (
    check_at_most,
    check_failure_count,
    join_advice,
    skip_check,
)

MIN_REQUIRED_OBJECTS = 10
"""The distinct objects that the float model must find of each required class."""


def check_required_classes(
    required_classes: Sequence[str], object_counts: Mapping[str, int], missed_classes: Collection[str] = ()
) -> Check:
    """`object_counts` has the distinct objects by class. No label of `missed_classes` was found."""
    failures = []
    for name in dict.fromkeys(required_classes):
        if (count := object_counts.get(name, 0)) < MIN_REQUIRED_OBJECTS:
            failures.append(
                f"{format_names([name])}: {count} distinct objects, of {MIN_REQUIRED_OBJECTS} required"
            )
        elif name in missed_classes:
            failures.append(f"{format_names([name])}: no label is found")
    message = "Add images that show these classes to verify.images, and check the classes' thresholds."
    advice = Diagnostic("too-few-objects", message)
    return check_failure_count("required_classes", "Required classes without evidence", failures, advice)


def check_frame_time(limit_ms: float, npu: Npu | None, board: BoardMeasurements | None) -> Check:
    """Check the time measured on a board or, without one, the estimate."""
    advice = Diagnostic("too-slow", "`yolo2rknn sweep` compares smaller input sizes.")
    if board and (measured_ms := board.milliseconds):
        return check_at_most(
            "frame_time", "Frame time, measured", measured_ms, limit_ms, "milliseconds", advice
        )
    title = "Frame time, estimated"
    if npu and (time := npu.milliseconds):
        message = t"The estimate is {time.low:.1f} to {time.high:.1f} ms. Measure it with --engine board."
        advice = join_advice(Diagnostic(advice.code, message), advice)
        return check_at_most("frame_time", title, time.estimate, limit_ms, "milliseconds", advice)
    reason = Diagnostic("no-estimate", "This build has no estimate. Measure it with --engine board.")
    return skip_check(check_at_most("frame_time", title, 0, limit_ms, "milliseconds", advice), reason)
