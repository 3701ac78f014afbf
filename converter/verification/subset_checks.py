"""The quantized model against the float one within each class and each image group, without labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from converter.common.diagnostics import Diagnostic
from converter.common.text import format_names
from converter.config import Verify
from converter.metrics.agreement import compute_min_drift
from converter.schemas.report import Check
from converter.verification.checks import check_failure_count, join_advice
from converter.verification.class_checks import CLASS_ALLOWANCE, COMMON_OBJECTS
from converter.verification.counts import Subset, list_subsets
from converter.verification.figures import Metrics
from converter.verification.inputs import VerificationInputs
from converter.verification.significance import (
    FALSE_ALARM_RATE,
    compute_binomial_tail,
    compute_shortfall_p_value,
    compute_significance_level,
)

COUNT_ALLOWANCE = 2
"""The rate at which chance changes an object count, in multiples of `verify.max_mismatch`."""
GROUP_RECALL_FACTOR = 1 / 4
"""With labels, an image group's recall must reach this share of the other images' recall."""


@dataclass(frozen=True)
class _MismatchTest:
    """Whether `mismatch_count` of `object_count` is over `margin`, and significantly over `chance_rate`."""

    description: str
    mismatch_count: int
    object_count: int
    chance_rate: float
    margin: float

    @property
    def min_p_value(self) -> float:
        return self.chance_rate**self.object_count if self.margin < 1 else 1

    def is_failed(self, level: float) -> bool:
        return (
            self.mismatch_count > self.margin * self.object_count
            and compute_binomial_tail(self.mismatch_count, self.object_count, self.chance_rate) < level
        )


def check_class_box_counts(
    evidence: VerificationInputs, figures: Metrics, settings: Verify, advice: Diagnostic
) -> Check:
    """Check each class's object count. It covers classes whose scores are too low to be confident."""
    subsets = [Subset(name, class_id) for class_id, name in enumerate(evidence.detector.classes)]
    failures, can_fail = _run_tests([_create_count_test(subset, figures, settings) for subset in subsets])
    message = "No class has enough objects to fail at verify.max_mismatch."
    skip_reason = None if can_fail else Diagnostic("too-few-objects", message)
    return check_failure_count(
        "box_count_in_class", "Classes whose box count changes", failures, advice, skip_reason
    )


def check_image_groups(
    evidence: VerificationInputs, figures: Metrics, settings: Verify, advice: Diagnostic
) -> Iterator[Check]:
    """Yield one check for each image group. A group with few objects can fail, but not pass."""
    for group_name, mask in figures.image_masks.items():
        subsets = list_subsets(evidence.detector.classes, group_name, mask)
        failures, can_fail = _run_tests(
            [test for subset in subsets for test in _generate_mismatch_tests(subset, figures, settings)]
        )
        object_count = subsets[0].sum_counts(figures.object_counts[0].detected)
        if object_count >= COMMON_OBJECTS:
            pairs = list(compress(figures.distinct_pairs, mask))
            if drift := compute_min_drift(pairs, evidence.detector.thresholds, settings.max_drift):
                failures.append(f"drift is at least {drift:.1f}")
        message = t"Add {group_name} images to calibration.images."
        group_advice = join_advice(Diagnostic("image-group-mismatch", message), advice)
        if recall_failure := _test_group_recall(figures, mask):
            if not failures:
                message = t"Quantization is not the cause, so train the model on {group_name} images."
                group_advice = Diagnostic("image-group-recall", message)
            failures.append(recall_failure)
        skip_reason = None
        if object_count < COMMON_OBJECTS:
            message = t"The float model finds {object_count} objects, of {COMMON_OBJECTS} required."
            skip_reason = Diagnostic("too-few-objects", message)
        elif not can_fail and settings.max_drift >= 100:
            skip_reason = Diagnostic(
                "cannot-fail", "No result can exceed verify.max_mismatch or verify.max_drift."
            )
        title = f"Failures on {group_name} images ({mask.sum():,})"
        yield check_failure_count(f"{group_name}_images", title, failures, group_advice, skip_reason)


def _run_tests(tests: list[_MismatchTest]) -> tuple[list[str], bool]:
    """Return the descriptions of the failed tests, and whether any test could fail."""
    level = compute_significance_level([test.min_p_value for test in tests])
    failures = [test.description for test in tests if test.is_failed(level)]
    return failures, any(test.min_p_value < level for test in tests)


def _get_subset_name(subset: Subset) -> str:
    return format_names([subset.class_name]) if subset.class_name else "all classes"


def _create_count_test(subset: Subset, figures: Metrics, settings: Verify) -> _MismatchTest:
    reference, quantized = (subset.sum_counts(side.detected) for side in figures.object_counts)
    rate = settings.max_mismatch / 100
    return _MismatchTest(
        f"{_get_subset_name(subset)}: {reference:,} objects in float and {quantized:,} quantized",
        abs(reference - quantized),
        max(reference, quantized),
        COUNT_ALLOWANCE * rate,
        max(CLASS_ALLOWANCE * rate, 0.5 if subset.class_name else 0.2),
    )


def _generate_mismatch_tests(subset: Subset, figures: Metrics, settings: Verify) -> Iterator[_MismatchTest]:
    yield _create_count_test(subset, figures, settings)
    rate = settings.max_mismatch / 100
    for outcome, side in zip(("lost", "new"), figures.object_counts, strict=True):
        unmatched, confident = subset.sum_counts(side.unmatched), subset.sum_counts(side.confident)
        yield _MismatchTest(
            f"{_get_subset_name(subset)}: {unmatched:,} of {confident:,} confident objects are {outcome}",
            unmatched,
            confident,
            rate,
            CLASS_ALLOWANCE * rate if subset.class_name else rate,
        )


def _test_group_recall(figures: Metrics, mask: np.ndarray) -> str | None:
    """Describe the failure if the quantized model's recall inside `mask` is far below that outside."""
    if (counts := figures.label_counts) is None:
        return None
    inside, outside = (
        counts.true_positives[part].sum() / max(counts.labels[part].sum(), 1) for part in (mask, ~mask)
    )
    image_count = int(np.count_nonzero(counts.labels[mask].any(axis=1)))
    p_value = compute_shortfall_p_value(inside, GROUP_RECALL_FACTOR * outside, image_count)
    if p_value < FALSE_ALARM_RATE / len(figures.image_masks):
        return f"recall is {inside:.0%}, against {outside:.0%} on the other images"
    return None
