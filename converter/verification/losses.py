"""Whether a candidate model clearly loses recall, precision or objects against a reference model.

A loss is clear if it exceeds a relative margin and is significant. The tests are paired by image.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from converter.schemas.comparison import RateChange, RateName
from converter.verification.counts import LabelCounts, ObjectCounts, Subset, list_subsets
from converter.verification.significance import (
    FALSE_ALARM_RATE,
    compute_paired_p_value,
    compute_significance_level,
)

MAX_UNMATCHED_SHARE = 0.5
"""Above this share of lost objects, the candidate's additional detections do not offset the loss."""


@dataclass(frozen=True)
class LossCriteria:
    """What is compared, and which relative loss is tolerated."""

    class_names: Sequence[str]
    image_groups: Mapping[str, np.ndarray]
    overall_margin: float
    subset_margin: float
    """For one class or one image group."""
    allow_tradeoff: bool = False
    """Whether recall may be exchanged for precision, or the reverse, while F1 does not fall."""
    design_effects: Mapping[str | None, float] = field(default_factory=dict)
    """Detections per distinct object by class name, and under None for all classes."""

    def list_subsets(self) -> list[Subset]:
        groups = [(None, None), *self.image_groups.items()]
        return [subset for group in groups for subset in list_subsets(self.class_names, *group)]

    def compute_p_value(self, subset: Subset, differences: np.ndarray) -> float:
        design_effects = np.array(
            [self.design_effects.get(name, 1) for name in self.class_names[subset.columns]]
        )
        return compute_paired_p_value(subset.select_counts(differences), design_effects)


@dataclass(frozen=True)
class LossTest:
    """One rate of both models on one subset, as fractions."""

    measure: RateName
    subset: Subset
    old: float
    new: float
    p_value: float
    min_p_value: float
    """The p-value that the worst possible candidate would get."""
    is_tradeoff: bool = False


def compare_label_counts(old: LabelCounts, new: LabelCounts, criteria: LossCriteria) -> list[RateChange]:
    """Compare recall and precision. Both models must be scored against the same labels."""
    lost_hits = old.true_positives - new.true_positives
    added_false_positives = new.false_positives - old.false_positives

    def generate_tests(subset: Subset) -> Iterator[LossTest]:
        label_count = subset.sum_counts(old.labels)
        old_hits, new_hits = (subset.sum_counts(side.true_positives) for side in (old, new))
        if not old_hits:
            return
        old_count = old_hits + subset.sum_counts(old.false_positives)
        new_count = new_hits + subset.sum_counts(new.false_positives)
        is_tradeoff = new_hits / (new_count + label_count) >= old_hits / (old_count + label_count)
        min_p_value = criteria.compute_p_value(subset, old.true_positives)
        p_value = criteria.compute_p_value(subset, lost_hits)
        recalls = old_hits / label_count, new_hits / label_count
        yield LossTest("recall", subset, *recalls, p_value, min_p_value, is_tradeoff)
        if new_count:
            p_value = criteria.compute_p_value(subset, added_false_positives)
            precisions = old_hits / old_count, new_hits / new_count
            yield LossTest("precision", subset, *precisions, p_value, min(min_p_value, p_value), is_tradeoff)

    return resolve_tests(
        [test for subset in criteria.list_subsets() for test in generate_tests(subset)], criteria
    )


def compare_object_counts(old: ObjectCounts, new: ObjectCounts, criteria: LossCriteria) -> list[RateChange]:
    """Compare without labels: the share of the old model's confident objects that the new one retains.

    Two equally good models each find objects that the other misses, so those that only the new model finds
    offset those that it loses, unless it clearly loses over `MAX_UNMATCHED_SHARE`.
    """
    net_losses = old.unmatched - new.unmatched
    excess_losses = old.unmatched - MAX_UNMATCHED_SHARE * old.confident
    tests = []
    for subset in criteria.list_subsets():
        if object_count := subset.sum_counts(old.confident):
            net_p_value, gross_p_value, min_p_value = (
                criteria.compute_p_value(subset, counts)
                for counts in (net_losses, excess_losses, old.confident)
            )
            is_gross = gross_p_value < FALSE_ALARM_RATE
            retained = 1 - subset.sum_counts(old.unmatched if is_gross else net_losses) / object_count
            p_value = min(net_p_value, gross_p_value)
            tests.append(LossTest("objects", subset, 1, retained, p_value, min_p_value))
    return resolve_tests(tests, criteria)


def resolve_tests(tests: Sequence[LossTest], criteria: LossCriteria) -> list[RateChange]:
    """Return the overall rates, and those of the classes and image groups that are clearly worse."""
    subset_level = compute_significance_level([t.min_p_value for t in tests if not t.subset.is_overall])
    changes = []
    for test in tests:
        margin, level = (
            (criteria.overall_margin, FALSE_ALARM_RATE)
            if test.subset.is_overall
            else (criteria.subset_margin, subset_level)
        )
        exceeds_margin = test.new < (1 - margin) * test.old - 1e-9
        is_loss = exceeds_margin and not (criteria.allow_tradeoff and test.is_tradeoff)
        worse: bool | None = is_loss and test.p_value < level
        if not worse and (is_loss or test.min_p_value >= level or margin >= 1):
            worse = None
        if worse or test.subset.is_overall:
            changes.append(
                RateChange(
                    measure=test.measure,
                    class_name=test.subset.class_name,
                    image_group=test.subset.image_group,
                    old=round(100 * test.old, 2),
                    new=round(100 * test.new, 2),
                    worse=worse,
                )
            )
    return changes
