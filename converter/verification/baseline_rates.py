"""A build against its baseline at each build's own deployed thresholds, with labels or without."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from converter.schemas.comparison import RateChange, RateName
from converter.schemas.report import Group, Report
from converter.verification.counts import ObjectCounts, Subset, count_label_matches, count_object_matches
from converter.verification.losses import (
    LossCriteria,
    LossTest,
    compare_label_counts,
    compare_object_counts,
    resolve_tests,
)
from converter.verification.pairing import Pairing
from converter.verification.significance import compute_unpaired_p_value

OVERALL_MARGIN = 0.2
"""The relative loss over all classes that two models of equal mAP may show."""
SUBSET_MARGIN = 0.5
"""The same for one class or one image group."""


def get_thresholds(report: Report, class_names: list[str]) -> list[float]:
    return [report.class_scores.get(name, report.score) for name in class_names]


def count_shared_objects(old: Report, new: Report, pairing: Pairing) -> tuple[ObjectCounts, ObjectCounts]:
    thresholds = (get_thresholds(report, pairing.classes) for report in (old, new))
    return count_object_matches(
        list(zip(pairing.old, pairing.new, strict=True)), len(pairing.classes), *thresholds
    )


def compare_rates(
    old: Report, new: Report, pairing: Pairing | None, has_paired_labels: bool, use_reports: bool
) -> list[RateChange]:
    """Compare recall and precision in the labeled classes, and the detected objects in the others.

    `has_paired_labels` says that `pairing` has enough labels. Otherwise `use_reports` says that both reports
    were scored on the same images and labels.
    """
    criteria = LossCriteria([], {}, OVERALL_MARGIN, SUBSET_MARGIN, True, _compute_design_effects(old))
    if pairing:
        masks = {name: np.isin(pairing.digests, digests) for name, digests in new.image_groups.items()}
        criteria = replace(criteria, class_names=pairing.classes, image_groups=masks)
    changes, labeled_classes = [], set()
    if pairing and has_paired_labels:
        old_counts = count_label_matches(pairing.truth, pairing.old, get_thresholds(old, pairing.classes))
        new_counts = count_label_matches(pairing.truth, pairing.new, get_thresholds(new, pairing.classes))
        changes = compare_label_counts(old_counts, new_counts, criteria)
        labeled_classes = {pairing.classes[index] for index in np.flatnonzero(old_counts.labels.any(axis=0))}
    elif use_reports:
        old_groups = {group.name: group for group in old.classes if group.at_threshold}
        pairs = [(old_groups[g.name], g) for g in new.classes if g.at_threshold and g.name in old_groups]
        changes = resolve_tests(list(_generate_report_tests(pairs, criteria)), criteria)
        labeled_classes = {group.name for group, _ in pairs}
    if (
        pairing
        and pairing.image_names
        and (is_unlabelled := ~np.isin(pairing.classes, list(labeled_classes))).any()
    ):
        old_objects, new_objects = (
            replace(side, confident=side.confident * is_unlabelled, unmatched=side.unmatched * is_unlabelled)
            for side in count_shared_objects(old, new, pairing)
        )
        if labeled_classes:
            # The remaining classes are a part of the whole, and too few objects among them decide nothing.
            criteria = replace(criteria, overall_margin=1)
        object_changes = compare_object_counts(old_objects, new_objects, criteria)
        changes += [change for change in object_changes if change.worse or not labeled_classes]
    return changes


def _compute_design_effects(report: Report) -> dict[str | None, float]:
    """Return the boxes per distinct object. Reports of release 0.1.0 do not count distinct objects."""
    counts = {group.name: (group.boxes.int8, group.objects.int8) for group in report.classes if group.objects}
    totals = sum(boxes for boxes, _ in counts.values()), sum(objects for _, objects in counts.values())
    return {
        name: max(boxes / max(objects, 1), 1) for name, (boxes, objects) in [*counts.items(), (None, totals)]
    }


def _generate_report_tests(pairs: list[tuple[Group, Group]], criteria: LossCriteria) -> Iterator[LossTest]:
    """Test the rates in two reports, where neither build has its labels. These tests are not paired."""
    subsets = [(Subset(), pairs), *((Subset(pair[0].name), [pair]) for pair in pairs if len(pairs) > 1)]
    for subset, members in subsets:
        label_count = sum(group.labels for group, _ in members)
        (old_hits, old_count), (new_hits, new_count) = (
            np.reshape([_recover_counts(pair[side]) for pair in members], (-1, 2)).sum(axis=0).tolist()
            for side in (0, 1)
        )
        if not old_hits:
            continue
        is_tradeoff = new_hits / (new_count + label_count) >= old_hits / (old_count + label_count)
        design_effect = criteria.design_effects.get(subset.class_name, 1)
        totals: dict[RateName, tuple[int, int]] = {
            "recall": (label_count, label_count),
            "precision": (old_count, new_count),
        }
        for measure, (old_total, new_total) in totals.items():
            if new_total:
                old_rate, new_rate = old_hits / old_total, new_hits / new_total
                p_value, min_p_value = (
                    compute_unpaired_p_value(
                        old_rate, old_total / design_effect, rate, new_total / design_effect
                    )
                    for rate in (new_rate, 0)
                )
                yield LossTest(measure, subset, old_rate, new_rate, p_value, min_p_value, is_tradeoff)


def _recover_counts(group: Group) -> tuple[int, int]:
    """Return the quantized model's true positives, and those plus its false positives."""
    point = group.at_threshold
    if point is None or not point.precision.int8:
        return 0, group.boxes.int8
    hit_count = round(point.recall.int8 * group.labels / 100)
    return hit_count, round(100 * hit_count / point.precision.int8)
