"""Whether one build is clearly less accurate than an earlier one, and how far their boxes agree."""

import math
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from converter.common.text import format_names
from converter.metrics.agreement import compute_drift
from converter.metrics.matching import Matches
from converter.metrics.score import (
    average_class_aps,
    bootstrap_ap_differences,
    compute_class_aps,
    compute_mean_interval,
)
from converter.schemas.comparison import Accuracy, AccuracyChange, Agreement, Difference, RateChange
from converter.verification.baseline_rates import compare_rates, count_shared_objects, get_thresholds
from converter.verification.disagreements import find_disagreements
from converter.verification.figures import MIN_LABELED_IMAGES, MIN_LABELS
from converter.verification.pairing import Pairing
from converter.verification.stored_build import StoredBuild

MARGIN = 2.0
"""Points of mAP. Two quantizations of one model may differ by less, however many images show it."""
CLASS_MARGIN = 10.0
"""Points of AP50. One class is clearly worse if it loses this much, and over half of what it had."""
_MAX_LISTED_RATES = 6
_DESIGN_EFFECT = 2.0
"""How many times larger an AP's variance is than that of a share of independent labels."""
_CORRELATION = 0.5
"""Of two builds' APs on the same images. Even two different networks reach about 0.7."""


def compare_accuracy(old: StoredBuild, new: StoredBuild, pairing: Pairing | None) -> AccuracyChange:
    """Compare image by image if `pairing` allows it, and otherwise by the figures in the two reports."""
    same = old.image_set == new.image_set if old.image_set and new.image_set else None
    if same is None and old.report.photos != new.report.photos:
        same = False
    scored = _compare_paired(pairing) if pairing else None
    paired = scored is not None
    comparable = same is not False and _has_same_labels(old, new)
    overall, classes = scored or _compare_reports(old, new, comparable)
    has_interval = overall is not None and overall.map50.interval is not None
    rates = compare_rates(old.report, new.report, pairing, paired, has_interval)
    worse_in = list(_list_worse_measures(overall, classes)) if overall else []
    worse_in += [rate.title for rate in rates if rate.worse]
    worse, reason = _resolve_verdict(overall, rates, worse_in, same)
    return AccuracyChange(
        worse=worse,
        reason=reason,
        worse_in=worse_in,
        same_photos=same,
        paired=paired,
        overall=overall,
        classes=classes,
        rates=rates,
        notes=list(
            _generate_notes(old, new, same, len(pairing.image_names) if pairing and paired else None, overall)
        ),
    )


def compare_boxes(pairing: Pairing, old: StoredBuild, new: StoredBuild) -> Agreement | None:
    """Return the agreement, at each build's own thresholds; None if the builds share no image or no class."""
    if not pairing.image_names or not pairing.classes:
        return None
    thresholds = get_thresholds(new.report, pairing.classes)
    pairs = list(zip(pairing.old, pairing.new, strict=True))
    lost, added = (
        100 * side.unmatched.sum() / max(side.confident.sum(), 1)
        for side in count_shared_objects(old.report, new.report, pairing)
    )
    distance = compute_drift(pairing.old, pairing.new, thresholds)
    return Agreement(
        photos=len(pairs),
        drift=None if distance is None else round(distance, 4),
        lost=round(lost, 4),
        new=round(added, 4),
        disagreements=find_disagreements(pairing.image_names, pairs, thresholds),
    )


def _compare_paired(pairing: Pairing) -> tuple[Accuracy, list[Accuracy]] | None:
    """Score both builds against the same labels, with a paired bootstrap. Return None with too few labels."""
    counts = [labels.counted.sum() for labels in pairing.truth if labels is not None]
    if np.count_nonzero(counts) < MIN_LABELED_IMAGES or sum(counts) < MIN_LABELS:
        return None
    old, new = (
        Matches(pairing.truth, detections).compute_rankings() for detections in (pairing.old, pairing.new)
    )
    resampled = bootstrap_ap_differences(new, old, len(counts))
    class_aps = compute_class_aps(old), compute_class_aps(new)
    row = {class_id: position for position, class_id in enumerate(new)}

    def compare_classes(name: str, class_ids: list[int]) -> Accuracy:
        a, b = (average_class_aps({key: side[key] for key in class_ids}) for side in class_aps)
        table = resampled[[row[key] for key in class_ids]]
        return Accuracy(
            name=name,
            labels=sum(len(new[key].label_image_indices) for key in class_ids),
            map50=_create_difference(a.map50, b.map50, compute_mean_interval(table[..., 0])),
            map50_95=_create_difference(a.map50_95, b.map50_95, compute_mean_interval(table.mean(axis=2))),
        )

    return compare_classes("all", list(new)), [compare_classes(pairing.classes[key], [key]) for key in new]


def _has_same_labels(old: StoredBuild, new: StoredBuild) -> bool:
    """Return whether each shared class has the same label count in both reports."""
    counts = {group.name: group.labels for group in old.report.classes}
    return all(counts.get(group.name, group.labels) == group.labels for group in new.report.classes)


def _compare_reports(
    old: StoredBuild, new: StoredBuild, comparable: bool
) -> tuple[Accuracy | None, list[Accuracy]]:
    """Return the reported APs, with a normal interval that treats each AP as a proportion of its labels."""
    earlier = {group.name: group.ap.int8 for group in old.report.classes if group.ap}
    shared = [
        (g.name, g.labels, earlier[g.name], g.ap.int8)
        for g in new.report.classes
        if g.ap and g.name in earlier
    ]
    enough = new.report.labelled_photos >= MIN_LABELED_IMAGES and sum(row[1] for row in shared) >= MIN_LABELS

    def estimate_difference(rows: list[tuple[int, float, float]]) -> Difference:
        a, b = fmean(row[1] for row in rows), fmean(row[2] for row in rows)
        variance = sum(_compute_ap_variance(labels, ap) for labels, *aps in rows for ap in aps)
        half_width = 1.96 * math.sqrt((1 - _CORRELATION) * variance) / len(rows)
        return _create_difference(
            a, b, (b - a - half_width, b - a + half_width) if comparable and enough else None
        )

    def compare_classes(name: str, rows: list) -> Accuracy:
        return Accuracy(
            name=name,
            labels=sum(labels for _, labels, _, _ in rows),
            map50=estimate_difference([(labels, a.map50, b.map50) for _, labels, a, b in rows]),
            map50_95=estimate_difference([(labels, a.map50_95, b.map50_95) for _, labels, a, b in rows]),
        )

    return compare_classes("all", shared) if shared else None, [
        compare_classes(row[0], [row]) for row in shared
    ]


def _compute_ap_variance(labels: int, ap: float) -> float:
    """Return the variance of `ap` in squared points. Laplace's rule keeps it positive at 0 and 100."""
    share = (ap / 100 * labels + 1) / (labels + 2)
    return _DESIGN_EFFECT * 100**2 * share * (1 - share) / (labels + 2)


def _create_difference(old: float, new: float, interval: tuple[float, float] | None) -> Difference:
    ends = interval and (round(interval[0], 4), round(interval[1], 4))
    return Difference(old=round(old, 4), new=round(new, 4), interval=ends)


def _has_significant_loss(measure: Difference, margin: float) -> bool:
    """Return whether the loss exceeds `margin` and its interval excludes zero."""
    interval = measure.interval
    return measure.old - measure.new > margin and interval is not None and interval[1] < 0


def _list_worse_measures(overall: Accuracy, classes: list[Accuracy]) -> Iterator[str]:
    yield from (name for name, measure in overall.measures.items() if _has_significant_loss(measure, MARGIN))
    for accuracy in classes:
        if accuracy.labels >= MIN_LABELS and _has_significant_loss(
            accuracy.map50, max(CLASS_MARGIN, accuracy.map50.old / 2)
        ):
            yield f"AP50 of {accuracy.name}"


def _resolve_verdict(
    overall: Accuracy | None, rates: list[RateChange], worse_in: list[str], same_images: bool | None
) -> tuple[bool | None, str]:
    """Return `worse` and the reason."""
    measures = overall.measures if overall else {}
    figures = [f"{name} {measure.old:.1f} to {measure.new:.1f}" for name, measure in measures.items()]
    moves = ", ".join([*figures, *(rate.description for rate in rates[:_MAX_LISTED_RATES])])
    if worse_in:
        return True, f"The new build is clearly worse in {format_names(worse_in)}: {moves}."
    has_interval = overall is not None and overall.map50.interval is not None
    if not has_interval and not rates:
        if overall is None:
            return None, "Accuracy cannot be compared: the builds share no labels and no confident objects."
        cause = "the images differ" if same_images is False else "the labels differ or are too few"
        return None, f"Accuracy cannot be compared, since {cause}: {moves}."
    if has_interval and any(measure.old - measure.new > MARGIN for measure in measures.values()):
        return None, f"Accuracy fell, but on these images that may be chance: {moves}."
    if any(rate.worse is None for rate in rates):
        return None, f"There are too few distinct objects to tell a loss from chance: {moves}."
    if overall and not rates and overall.map50.old <= MARGIN:
        return None, f"Skipped: the old build's mAP50 is too low to fall by {MARGIN:g} points: {moves}."
    return (
        False,
        f"The new build is not clearly worse{'' if has_interval else ', compared without labels'}: {moves}.",
    )


def _generate_notes(
    old: StoredBuild,
    new: StoredBuild,
    same: bool | None,
    paired_image_count: int | None,
    overall: Accuracy | None,
) -> Iterator[str]:
    if same is False:
        shared = (
            f" Accuracy is compared on the {paired_image_count:,} that they share."
            if paired_image_count
            else ""
        )
        counts = f"the old build saw {old.report.photos:,} and the new {new.report.photos:,}"
        yield f"The images differ: {counts}.{shared}"
    elif same is None:
        yield "A directory does not record its images, so they may differ."
    elif old.report.labelled_photos and new.report.labelled_photos and not _has_same_labels(old, new):
        yield "The labels differ." + (
            " Both builds are scored against the new one's." if paired_image_count else ""
        )
    if overall and overall.map50.interval and not paired_image_count:
        yield (
            "The stored files, like those of release 0.1.0, do not allow scoring image by image. "
            "So the intervals are not paired: they are wide estimates from the numbers of labels."
        )
    names = [[group.name for group in build.report.classes] for build in (old, new)]
    for side, class_names, other in (("old", *names), ("new", *names[::-1])):
        if exclusive_names := [name for name in class_names if name not in other]:
            listed_names = format_names(exclusive_names)
            yield f"Classes that only the {side} build has, which are left out: {listed_names}."
