"""Whether one class loses or gains more boxes than chance explains, however rare it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from converter.common.diagnostics import Diagnostic
from converter.common.text import format_names
from converter.schemas.report import Check, Group
from converter.verification.checks import check_at_most, join_advice, skip_check
from converter.verification.significance import FALSE_ALARM_RATE, compute_binomial_tail

COMMON_OBJECTS = 20
"""From this many confident objects on, a class is held to a plain percentage."""
CLASS_ALLOWANCE = 3
"""That percentage, in times `verify.max_mismatch`."""

MismatchKind = Literal["lost", "new"]


@dataclass(frozen=True)
class _MismatchCount:
    """The confident objects of one class or of several pooled, and how many the other model missed."""

    names: list[str]
    objects: int
    missed: int
    limit: float
    """In percent. At 100 there are too few objects to test."""

    @property
    def percent(self) -> float:
        return 100 * self.missed / self.objects


def check_worst_class(
    classes: Sequence[Group], kind: MismatchKind, max_mismatch: float, advice: Diagnostic
) -> Check | None:
    """Check the class with the most mismatches; return None if there is no confident object.

    Classes that are too rare to test separately are pooled.
    """
    counts = _count_mismatches(classes, kind, max_mismatch)
    if not counts:
        return None
    overall = 100 * sum(count.missed for count in counts) / sum(count.objects for count in counts)
    over = sorted((c for c in counts if c.percent > c.limit + 1e-9), key=lambda c: (-c.percent, -c.objects))
    testable = [count for count in counts if count.limit < 100 and count.percent >= overall - 1e-9]
    worst = max(over or testable or counts, key=lambda count: (count.percent, count.objects))
    title = f"{kind.capitalize()} boxes, worst class"
    if worst.missed:
        name = format_names(worst.names) if len(worst.names) == 1 else "the rarest together"
        title += f" ({name}: {worst.missed} of {worst.objects})"
    names = [name for count in over for name in count.names]
    message = f"Check that the calibration images show {format_names(names)}."
    advice = join_advice(Diagnostic("class-mismatch", message, {"classes": names}), advice)
    check = check_at_most(f"{kind}_in_class", title, worst.percent, worst.limit, "percent", advice)
    if over or testable or CLASS_ALLOWANCE * max_mismatch >= 100:
        return check
    message = f"Add images that show {format_names(worst.names)}."
    return skip_check(check, Diagnostic("too-few-objects", message, {"classes": worst.names}))


def list_rare_classes(classes: Sequence[Group], max_mismatch: float) -> list[str]:
    """Return the classes detected so rarely in float that losing all objects is not significant."""
    test_count = sum(group.confident.float > 0 for group in classes)
    return [
        group.name
        for group in classes
        if group.boxes.float
        and group.confident.float < COMMON_OBJECTS
        and _compute_mismatch_limit(group.confident.float, max_mismatch, test_count) >= 100
    ]


def _count_mismatches(
    classes: Sequence[Group], kind: MismatchKind, max_mismatch: float
) -> list[_MismatchCount]:
    rows = [
        (group.name, group.confident.float, group.lost_boxes)
        if kind == "lost"
        else (group.name, group.confident.int8, group.new_boxes)
        for group in classes
    ]
    rows = [row for row in rows if row[1]]

    def create_count(names: list[str], objects: int, missed: int) -> _MismatchCount:
        return _MismatchCount(
            names, objects, missed, _compute_mismatch_limit(objects, max_mismatch, len(rows))
        )

    class_counts = [create_count([name], objects, missed) for name, objects, missed in rows]
    rare = [entry for entry in class_counts if entry.limit >= 100]
    if not rare:
        return class_counts
    pooled = create_count(
        [entry.names[0] for entry in rare], sum(c.objects for c in rare), sum(c.missed for c in rare)
    )
    return [*(entry for entry in class_counts if entry.limit < 100), pooled]


def _compute_mismatch_limit(objects: int, max_mismatch: float, test_count: int) -> float:
    """Return the percentage of a class's confident objects that may be missed.

    A rare class must lose over half, and more than a one-sided binomial test allows. `test_count` is the
    number of classes, for Bonferroni's correction.
    """
    plain, rate = CLASS_ALLOWANCE * max_mismatch, max_mismatch / 100
    if objects >= COMMON_OBJECTS:
        return min(plain, 100)
    for missed in range(objects, objects // 2, -1):
        if compute_binomial_tail(missed, objects, rate) * test_count > FALSE_ALARM_RATE + 1e-12:
            return min(max(plain, math.ceil(100 * missed / objects)), 100)
    return min(max(plain, 50), 100) if objects else 100
