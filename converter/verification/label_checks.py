"""Each class's recall and precision at its deployed threshold, which mAP does not depend on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from converter.common.diagnostics import Diagnostic
from converter.common.text import format_names
from converter.config import Verify
from converter.schemas.report import Check, Group, OperatingPoint
from converter.verification.checks import (
    check_failure_count,
    get_quantization_advice,
    join_advice,
)
from converter.verification.class_checks import CLASS_ALLOWANCE
from converter.verification.config_lines import format_class_scores
from converter.verification.counts import LabelCounts, count_label_matches
from converter.verification.figures import Metrics
from converter.verification.inputs import VerificationInputs
from converter.verification.losses import LossCriteria, compare_label_counts
from converter.verification.significance import compute_shortfall_p_value, compute_significance_level

NO_HIT_FACTOR = 1 / 2
"""A class that is never found is tested against this share of its best F1 or of the other classes' recall."""
BEST_F1_FACTOR = 1 / 4
"""Recall and precision must reach this share of the F1 that the class has at its best threshold."""
OTHER_CLASSES_FACTOR = 1 / 10
"""Recall must reach this share of the other classes' mean recall."""

_TOO_FEW_LABELS = Diagnostic("too-few-labels", "Too few images have labels for this check to fail.")


@dataclass(frozen=True)
class _RateTest:
    """Whether one class's recall or precision is clearly below `expected_rate`."""

    group: Group
    hit_count: int
    total_count: int
    image_count: int
    expected_rate: float
    min_p_value: float

    @property
    def p_value(self) -> float:
        return compute_shortfall_p_value(
            self.hit_count / self.total_count, self.expected_rate, self.image_count
        )


def check_class_rates(figures: Metrics, class_scores: dict[str, float]) -> Iterator[Check]:
    """Check the quantized model's recall and precision in each labeled class.

    Small models miss whole classes of small objects, so the limits are relative to what the model achieves
    in its other classes, and in this class at another threshold.
    """
    if counts := figures.label_counts:
        yield _check_rates("recall", list(_generate_recall_tests(figures.classes, counts)), class_scores)
        yield _check_rates(
            "precision", list(_generate_precision_tests(figures.classes, counts)), class_scores
        )


def check_quantization_loss(evidence: VerificationInputs, figures: Metrics, settings: Verify) -> Check:
    """Check the quantized model's recall and precision against the float model's, on distinct objects."""
    detector, margin = evidence.detector, settings.max_mismatch / 100
    reference, quantized = (
        count_label_matches(
            figures.truth, [pair[side] for pair in figures.distinct_pairs], detector.thresholds
        )
        for side in (0, 1)
    )
    criteria = LossCriteria(detector.classes, figures.image_masks, margin, CLASS_ALLOWANCE * margin)
    changes = compare_label_counts(reference, quantized, criteria)
    reason = Diagnostic("too-few-labels", "These labels cannot show a loss over verify.max_mismatch.")
    is_decided = bool(changes) and all(change.worse is False for change in changes)
    return check_failure_count(
        "recall_precision_drop",
        "Clear losses of recall or precision",
        [change.description for change in changes if change.worse],
        get_quantization_advice(evidence),
        None if is_decided else reason,
    )


def _generate_recall_tests(classes: list[Group], counts: LabelCounts) -> Iterator[_RateTest]:
    label_counts, hit_counts = counts.labels.sum(axis=0), counts.true_positives.sum(axis=0)
    recalls = hit_counts / np.maximum(label_counts, 1)
    image_counts = np.count_nonzero(counts.labels, axis=0)
    labeled_ids = np.flatnonzero(label_counts)
    for class_id in labeled_ids:
        other_recall = (recalls.sum() - recalls[class_id]) / max(len(labeled_ids) - 1, 1)
        best_f1, image_count = _compute_f1(classes[class_id].at_best_f1), int(image_counts[class_id])
        no_hit_rate = NO_HIT_FACTOR * max(best_f1, other_recall)
        hit_rate = max(BEST_F1_FACTOR * best_f1, OTHER_CLASSES_FACTOR * other_recall)
        yield _RateTest(
            classes[class_id],
            int(hit_counts[class_id]),
            int(label_counts[class_id]),
            image_count,
            hit_rate if hit_counts[class_id] else no_hit_rate,
            compute_shortfall_p_value(0, no_hit_rate, image_count),
        )


def _generate_precision_tests(classes: list[Group], counts: LabelCounts) -> Iterator[_RateTest]:
    detection_counts = counts.true_positives + counts.false_positives
    for class_id in np.flatnonzero(detection_counts.any(axis=0)):
        expected_rate = BEST_F1_FACTOR * _compute_f1(classes[class_id].at_best_f1)
        image_count = int(np.count_nonzero(detection_counts[:, class_id]))
        yield _RateTest(
            classes[class_id],
            int(counts.true_positives[:, class_id].sum()),
            int(detection_counts[:, class_id].sum()),
            image_count,
            expected_rate,
            compute_shortfall_p_value(0, expected_rate, image_count),
        )


def _compute_f1(point: OperatingPoint | None) -> float:
    """Return the quantized model's F1 as a fraction, or 0 without `point`."""
    if point is None or not point.precision.int8:
        return 0
    return 2 * point.precision.int8 * point.recall.int8 / (point.precision.int8 + point.recall.int8) / 100


def _check_rates(
    measure: Literal["recall", "precision"], tests: list[_RateTest], class_scores: dict[str, float]
) -> Check:
    level = compute_significance_level([test.min_p_value for test in tests])
    failed_tests = [test for test in tests if test.p_value < level]
    outcome = "labels are found" if measure == "recall" else "detections are correct"
    failures, best_scores = [], {}
    for test in failed_tests:
        current, best = test.group.at_threshold, test.group.at_best_f1
        failure = f"{format_names([test.group.name])}: {test.hit_count:,} of {test.total_count:,} {outcome}"
        if current and best and _compute_f1(best) > 2 * _compute_f1(current):
            failure += f" at threshold {current.score}, and the best F1 is at {best.score}"
            best_scores[test.group.name] = best.score
        failures.append(failure)
    line = format_class_scores(class_scores | best_scores)
    advice = (
        [Diagnostic("wrong-threshold", f"Set `{line}`.", {"config_lines": [line]})] if best_scores else []
    )
    if len(best_scores) < len(failed_tests) or not advice:
        message = (
            "Check the order of classes, keep_classes and verify.class_map. "
            "If the model cannot detect a class, remove it from keep_classes."
        )
        advice.append(Diagnostic("class-not-detected", message))
    skip_reason = None if any(test.min_p_value < level for test in tests) else _TOO_FEW_LABELS
    title = f"Classes with too low a {measure}"
    return check_failure_count(f"class_{measure}", title, failures, join_advice(*advice), skip_reason)
