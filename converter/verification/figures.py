"""Measuring two sets of detections against each other and against labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from converter.dataset.labels import GroundTruthBoxes
from converter.metrics.agreement import match_detections, to_pseudo_labels
from converter.metrics.matching import AREAS, IOUS, Matches, Ranking, compute_box_areas
from converter.metrics.score import (
    bootstrap_map_loss,
    compute_precision_curves,
    compute_voc_ap,
    summarize_rankings,
)
from converter.runtime.detections import Detections
from converter.schemas.comparison import Disagreement
from converter.schemas.report import Curve, Group, Pair, Scores
from converter.verification.counts import LabelCounts, ObjectCounts, count_label_matches, count_object_matches
from converter.verification.disagreements import find_disagreements
from converter.verification.image_groups import group_images
from converter.verification.inputs import VerificationInputs
from converter.verification.objects import (
    MIN_OBJECTS,
    DetectionPairs,
    count_class_objects,
    deduplicate_objects,
)
from converter.verification.thresholds import compute_operating_point, find_best_f1_point

SIZES = ("small", "medium", "large")
MAX_CLASS_CURVES = 6
MIN_LABELED_IMAGES, MIN_LABELS = 10, 20
"""The minimum for which mAP is checked."""

Rankings = Mapping[int, Ranking]


@dataclass(frozen=True)
class Metrics:
    """The measurements that the gate checks and the report shows."""

    objects: int
    """The float model's distinct objects, less those that a calibration image shows."""
    labeled_image_count: int
    nonempty_image_count: int
    overall: Group
    classes: list[Group]
    sizes: list[Group]
    disagreements: list[Disagreement]
    curves: list[Curve]
    map_lost_interval: tuple[float, float] | None
    class_objects: dict[str, int]
    """As `objects`, by class name."""
    distinct_pairs: DetectionPairs
    """Both models' detections, with each object only in the first image that shows it."""
    object_counts: tuple[ObjectCounts, ObjectCounts]
    """Of `distinct_pairs`: the float model's, then the quantized model's."""
    truth: Sequence[GroundTruthBoxes | None]
    label_counts: LabelCounts | None
    """The quantized model's; None without a label."""
    image_masks: dict[str, np.ndarray]

    @property
    def missed_classes(self) -> list[str]:
        """The labeled classes of which the quantized model finds no label at its threshold."""
        return [g.name for g in self.classes if g.at_threshold and not g.at_threshold.recall.int8]

    @property
    def drift(self) -> float:
        """The drift; 100 if the float model detected nothing, so that two empty sets do not agree."""
        return 100.0 if self.overall.drift is None else self.overall.drift

    @property
    def map_lost(self) -> float | None:
        ap = self.overall.ap
        return round(ap.float.map50_95 - ap.int8.map50_95, 4) if ap else None


@dataclass
class _ModelScores:
    """One model against one set of labels, by class index and by size name ("all" among them)."""

    scores: dict[int | str, Scores] = field(default_factory=dict)
    labels: dict[int | str, int] = field(default_factory=dict)
    rankings: Rankings = field(default_factory=dict)


def compute_metrics(
    evidence: VerificationInputs, truth: Sequence[GroundTruthBoxes | None] | None, score_floor: float
) -> Metrics:
    """Compute the metrics of both models. `truth` has each image's labels, if there are any."""
    names, thresholds = evidence.detector.classes, evidence.detector.thresholds
    distinct_pairs, novel_pairs = deduplicate_objects(evidence)
    class_objects = sum(
        (
            count_class_objects(detections.filter_by_score(thresholds), len(names))
            for detections, _ in novel_pairs
        ),
        np.zeros(len(names), int),
    )
    objects = int(class_objects.sum())
    # With too few objects the gate fails anyway, and the drift of them all says more than that of a handful.
    evaluated_pairs = novel_pairs if objects >= MIN_OBJECTS else distinct_pairs
    pseudo_labels = [to_pseudo_labels(detections, thresholds) for detections, _ in evaluated_pairs]
    agreement = _score_matches(
        Matches(pseudo_labels, [detections for _, detections in evaluated_pairs], list(AREAS)), voc=False
    )
    first, second = (
        _ModelScores() if truth is None else _score_matches(Matches(truth, detections, list(AREAS)), voc=True)
        for detections in (evidence.reference, evidence.quantized)
    )
    all_pairs = list(zip(evidence.reference, evidence.quantized, strict=True))
    by_class, by_size = _count_by_group(all_pairs, distinct_pairs, thresholds)

    def create_group(name: str, key: int | str, counts: np.ndarray) -> Group:
        boxes, distinct, confident, missed = counts.tolist()
        agreed = agreement.scores.get(key)
        return Group(
            name=name,
            boxes=Pair[int](float=boxes[0], int8=boxes[1]),
            objects=Pair[int](float=distinct[0], int8=distinct[1]),
            confident=Pair[int](float=confident[0], int8=confident[1]),
            lost_boxes=missed[0],
            new_boxes=missed[1],
            drift=None if agreed is None else round(100 - agreed.map50_95, 4),
            labels=first.labels.get(key, 0),
            ap=Pair[Scores](float=first.scores[key], int8=second.scores[key])
            if key in first.scores
            else None,
        )

    def create_class_group(index: int) -> Group:
        figures = create_group(names[index], index, by_class[index])
        if index not in first.rankings:
            return figures
        pair = first.rankings[index], second.rankings[index]
        points = {
            "at_threshold": compute_operating_point(*pair, thresholds[index]),
            "at_best_f1": find_best_f1_point(*pair, thresholds[index], score_floor),
        }
        return figures.model_copy(update=points)

    labeled = sum(labels is not None for labels in truth or ())
    interval = None
    if first.rankings and labeled >= MIN_LABELED_IMAGES:
        low, high = bootstrap_map_loss(first.rankings, second.rankings, labeled)
        interval = round(low, 4), round(high, 4)
    if first.rankings:
        curves = _create_curves(first.rankings, second.rankings, names)
    else:
        curves = _create_curves(None, agreement.rankings, names)
    return Metrics(
        objects=objects,
        labeled_image_count=labeled,
        nonempty_image_count=sum(bool(labels and labels.counted.any()) for labels in truth or ()),
        overall=create_group("all", "all", by_class.sum(axis=0)),
        classes=[create_class_group(index) for index in range(len(names))],
        sizes=[create_group(size, size, by_size[index]) for index, size in enumerate(SIZES)],
        disagreements=find_disagreements([image.name for image in evidence.photos], all_pairs, thresholds),
        curves=curves,
        map_lost_interval=interval,
        class_objects=dict(zip(names, class_objects.tolist(), strict=True)),
        distinct_pairs=distinct_pairs,
        object_counts=count_object_matches(distinct_pairs, len(names), thresholds, thresholds),
        truth=truth or [None] * len(all_pairs),
        label_counts=count_label_matches(truth, evidence.quantized, thresholds)
        if truth and first.rankings
        else None,
        image_masks=group_images(evidence.thumbnails),
    )


def _score_matches(matches: Matches, voc: bool) -> _ModelScores:
    scored = _ModelScores(rankings=matches.compute_rankings())
    vocs = (
        {key: compute_voc_ap(ranking) for key, ranking in matches.compute_voc_rankings().items()}
        if voc
        else {}
    )

    def round_scores(map50: float, map50_95: float, voc: float | None = None) -> Scores:
        return Scores(map50=round(map50, 4), map50_95=round(map50_95, 4), voc=voc and round(voc, 4))

    for size in AREAS:
        rankings = scored.rankings if size == "all" else matches.compute_rankings(size)
        if (result := summarize_rankings(rankings)) is None:
            continue
        mean_voc = sum(vocs.values()) / len(vocs) if vocs and size == "all" else None
        scored.scores[size] = round_scores(result.map50, result.map50_95, mean_voc)
        scored.labels[size] = sum(len(ranking.label_image_indices) for ranking in rankings.values())
        if size == "all":
            for key, ranking in rankings.items():
                scored.scores[key] = round_scores(result.ap50[key], result.ap50_95[key], vocs.get(key))
                scored.labels[key] = len(ranking.label_image_indices)
    return scored


def _count_by_group(
    all_pairs: DetectionPairs, distinct_pairs: DetectionPairs, thresholds: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Count by class and size: (boxes, objects, confident objects, missed objects) x (float, quantized)."""
    by_class, by_size = (np.zeros((count, 4, 2), int) for count in (len(thresholds), len(SIZES)))

    def add_counts(model: int, boxes: Detections, columns: slice, flags: np.ndarray | int) -> None:
        sizes = np.searchsorted(AREAS["medium"], compute_box_areas(boxes.xyxy))
        np.add.at(by_class[:, columns, model], boxes.class_ids, flags)
        np.add.at(by_size[:, columns, model], sizes, flags)

    for pair, distinct in zip(all_pairs, distinct_pairs, strict=True):
        for model, side in enumerate(match_detections(*distinct, thresholds)):
            add_counts(model, pair[model].filter_by_score(thresholds), slice(1), 1)
            flags = np.column_stack([np.ones(len(side.boxes), int), side.confident, side.missed])
            add_counts(model, side.boxes, slice(1, None), flags)
    return by_class, by_size


def _create_curves(first: Rankings | None, second: Rankings, names: list[str]) -> list[Curve]:
    """Return the mean curves at three IoUs, then the most frequent classes'.

    If `first` is None, its precision is 1.
    """
    if not second:
        return []
    tables = np.ones((2, len(second), len(IOUS), 101), np.float32)
    for model, rankings in enumerate((first, second)):
        for row, ranking in enumerate((rankings or {}).values()):
            tables[model, row] = compute_precision_curves(ranking)

    def create_curve(name: str | None, pair: np.ndarray, threshold: int) -> Curve:
        a, b = (100 * pair[:, threshold].astype(float)).round(1).tolist()
        return Curve(
            class_name=name, iou=round(IOUS[threshold], 2), precision=Pair[list[float]](float=a, int8=b)
        )

    keys = list(second)
    commonest = sorted(range(len(keys)), key=lambda row: -len(second[keys[row]].label_image_indices))
    means = [create_curve(None, tables.mean(axis=1), threshold) for threshold in (0, 5, 8)]
    plotted_rows = commonest[:MAX_CLASS_CURVES] if first or len(keys) > 1 else []
    return means + [create_curve(names[keys[row]], tables[:, row], 0) for row in plotted_rows]
