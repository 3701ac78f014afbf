"""Counts at the deployed thresholds, as arrays of images x classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converter.dataset.labels import GroundTruthBoxes
from converter.metrics.agreement import match_detections
from converter.metrics.matching import Matches
from converter.runtime.detections import Detections, Score


@dataclass(frozen=True, eq=False)
class LabelCounts:
    """One model against the labels at IoU 0.5. All counts are 0 for unlabeled images and classes."""

    labels: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray


@dataclass(frozen=True, eq=False)
class ObjectCounts:
    """One model against another."""

    detected: np.ndarray
    confident: np.ndarray
    unmatched: np.ndarray
    """Confident, and the other model has no matching detection."""


def count_label_matches(
    truth: Sequence[GroundTruthBoxes | None], detections: Sequence[Detections], thresholds: Sequence[float]
) -> LabelCounts:
    """Match the detections above `thresholds`, which has one entry for each class, to the labels."""
    deployed = [image_detections.filter_by_score(thresholds) for image_detections in detections]
    image_indices = np.flatnonzero([labels is not None for labels in truth])
    labels, true_positives, false_positives = np.zeros((3, len(truth), len(thresholds)), int)
    for image_index in image_indices:
        np.add.at(false_positives[image_index], deployed[image_index].class_ids, 1)
    for class_id, ranking in Matches(truth, deployed).compute_rankings().items():
        hit_images, ignored_images = (
            image_indices[ranking.image_indices[ranks[0]]] for ranks in (ranking.hits, ranking.ignored)
        )
        np.add.at(labels[:, class_id], image_indices[ranking.label_image_indices], 1)
        np.add.at(true_positives[:, class_id], hit_images, 1)
        np.subtract.at(false_positives[:, class_id], np.concatenate([hit_images, ignored_images]), 1)
    return LabelCounts(labels, true_positives, false_positives * labels.any(axis=0))


def count_object_matches(
    pairs: Sequence[tuple[Detections, Detections]],
    class_count: int,
    first_thresholds: Score,
    second_thresholds: Score,
) -> tuple[ObjectCounts, ObjectCounts]:
    """Match two models' detections in each image, each model at its own thresholds."""
    counts = np.zeros((2, 3, len(pairs), class_count), int)
    for image_index, pair in enumerate(pairs):
        for model_counts, side in zip(
            counts, match_detections(*pair, first_thresholds, second_thresholds), strict=True
        ):
            for table, flags in zip(
                model_counts, (np.ones(len(side.boxes), bool), side.confident, side.missed), strict=True
            ):
                np.add.at(table[image_index], side.boxes.class_ids, flags)
    return ObjectCounts(*counts[0]), ObjectCounts(*counts[1])


@dataclass(frozen=True, eq=False)
class Subset:
    """The part of a count array that one test covers. None stands for all classes, or all images."""

    class_name: str | None = None
    class_id: int | None = None
    image_group: str | None = None
    image_mask: np.ndarray | None = None

    @property
    def is_overall(self) -> bool:
        return self.class_name is None and self.image_group is None

    @property
    def columns(self) -> slice:
        return slice(None) if self.class_id is None else slice(self.class_id, self.class_id + 1)

    def select_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return the subset's rows and columns of `counts`."""
        return counts[slice(None) if self.image_mask is None else self.image_mask, self.columns]

    def sum_counts(self, counts: np.ndarray) -> int:
        return int(self.select_counts(counts).sum())


def list_subsets(
    class_names: Sequence[str], image_group: str | None = None, image_mask: np.ndarray | None = None
) -> list[Subset]:
    """Return all classes together, then each class if there are several."""
    classes = list(enumerate(class_names)) if len(class_names) > 1 else []
    return [
        Subset(None, None, image_group, image_mask),
        *(Subset(name, class_id, image_group, image_mask) for class_id, name in classes),
    ]
