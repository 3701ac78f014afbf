"""Matching detections to labels by COCO's rules, for every measure that is an average precision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from converter.dataset.labels import GroundTruthBoxes
from converter.runtime.detections import Detections

IOUS = np.linspace(0.5, 0.95, 10)
AREAS = {"all": (0, 1e20), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e20)}


@dataclass(frozen=True, eq=False)
class Ranking:
    """One class's detections, by descending score."""

    scores: np.ndarray
    image_indices: np.ndarray
    """Each detection's image, up to the last that overlaps a label: what follows cannot change an AP."""
    hits: list[np.ndarray]
    """For each IoU threshold, the ranks that found a label."""
    ignored: list[np.ndarray]
    """For each IoU threshold, the ranks that count neither way, such as those on a crowd."""
    label_image_indices: np.ndarray
    """Each label's image."""


def compute_box_areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def is_in_size_range(areas: np.ndarray, size: str) -> np.ndarray:
    return (areas >= AREAS[size][0]) & (areas <= AREAS[size][1])


def compute_label_overlaps(
    detections: Detections, labels: GroundTruthBoxes, pad: int = 0
) -> tuple[np.ndarray, ...]:
    """Return the detection indices, label indices and IoUs of all pairs of the same class.

    For a crowd label, the IoU is the fraction of the detection inside it. `pad` is added to each width and
    height.
    """
    box, label = np.nonzero(detections.class_ids[:, None] == labels.class_ids)
    grow = np.array([0.0, 0.0, pad, pad])
    a, b = detections.xyxy[box] + grow, labels.xyxy[label] + grow
    sides = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]), 0)
    overlap = sides[:, 0] * sides[:, 1]
    union = compute_box_areas(a) + np.where(labels.crowd[label], 0, compute_box_areas(b) - overlap)
    return box, label, overlap / np.maximum(union, 1e-30)


class Matches:
    """Every detection's outcome at each IoU threshold.

    Only the detections that overlap a label of their class are matched. The others, nine in ten
    at a low score floor, are false at every threshold. Images whose labels are None are left out.
    """

    def __init__(
        self,
        truth: Sequence[GroundTruthBoxes | None],
        detections: Sequence[Detections],
        sizes: Sequence[str] = ("all",),
    ) -> None:
        pairs = [
            (labels, boxes) for labels, boxes in zip(truth, detections, strict=True) if labels is not None
        ]
        self.image_count, self.sizes = len(pairs), list(sizes)
        self._pairs = pairs
        self._labels = _BoxTable.from_images([(b.class_ids[b.counted], b.areas[b.counted]) for b, _ in pairs])
        self._detections = _BoxTable.from_images([(d.class_ids, compute_box_areas(d.xyxy)) for _, d in pairs])
        self._scores = scores = np.concatenate([np.zeros(0, np.float32), *(d.scores for _, d in pairs)])
        order = np.lexsort(
            (-scores, self._detections.class_ids)
        )  # Stable: ties go in image order, as in COCO.
        starts = np.flatnonzero(np.diff(self._detections.class_ids[order], prepend=-1))
        self._by_class = {
            int(self._detections.class_ids[part[0]]): part for part in np.split(order, starts)[1:]
        }
        near, self._hit, self._excused = self._match_detections()
        self._column = np.full(len(scores), -1, np.int32)
        self._column[near] = np.arange(len(near))

    def compute_rankings(self, size: str = "all") -> dict[int, Ranking]:
        """Return the ranking of each class that has a label of `size`."""
        at, rankings = self.sizes.index(size), {}
        for class_id, label_image_indices, rows in self._iterate_classes(size):
            rows = rows[(self._column[rows] >= 0) | is_in_size_range(self._detections.areas[rows], size)]
            ranks = np.flatnonzero(self._column[rows] >= 0)
            hit, ignored = (flags[at][:, self._column[rows[ranks]]] for flags in (self._hit, self._excused))
            rankings[class_id] = Ranking(
                self._scores[rows],
                self._detections.image_indices[rows[: ranks.max(initial=-1) + 1]],
                [ranks[flags] for flags in hit & ~ignored],
                [ranks[flags] for flags in ignored],
                label_image_indices,
            )
        return rankings

    def compute_voc_rankings(self) -> dict[int, Ranking]:
        """Return rankings by Pascal VOC's rules: at IoU 0.5, a detection may match only its closest label."""
        hit, ignored = np.zeros((2, len(self._column)), bool)
        start = 0
        for labels, detections in self._pairs:
            box, label, iou = compute_label_overlaps(detections, labels, pad=1)
            close = np.flatnonzero(iou >= 0.5)
            close = close[np.lexsort((-iou[close], labels.crowd[label[close]], box[close]))]
            best = close[np.unique(box[close], return_index=True)[1]]
            best = best[np.argsort(-detections.scores[box[best]], kind="stable")]
            ignored[start + box[best]] = ~labels.counted[label[best]]
            hit[start + box[best[np.unique(label[best], return_index=True)[1]]]] = True
            start += len(detections)
        hit &= ~ignored
        return {
            class_id: Ranking(
                self._scores[rows],
                self._detections.image_indices[rows],
                [np.flatnonzero(hit[rows])],
                [np.flatnonzero(ignored[rows])],
                image_indices,
            )
            for class_id, image_indices, rows in self._iterate_classes("all")
        }

    def _iterate_classes(self, size: str) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield the id, label image indices and ranked detection rows of each class with labels of `size`."""
        is_counted = is_in_size_range(self._labels.areas, size)
        class_ids, image_indices = self._labels.class_ids[is_counted], self._labels.image_indices[is_counted]
        for class_id in np.unique(class_ids).tolist():
            yield (
                class_id,
                image_indices[class_ids == class_id],
                self._by_class.get(class_id, np.zeros(0, int)),
            )

    def _match_detections(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows that overlap a label, and matched and ignored flags as sizes x IoUs x rows."""
        if not self._pairs:
            nothing = np.zeros((len(self.sizes), len(IOUS), 0), bool)
            return np.zeros(0, int), nothing, nothing
        overlaps = []
        first_box = first_label = 0
        for labels, detections in self._pairs:
            box, label, iou = compute_label_overlaps(detections, labels)
            close = iou >= IOUS[0]
            overlaps.append((first_box + box[close], first_label + label[close], iou[close]))
            first_box, first_label = first_box + len(detections), first_label + len(labels)
        box, label, iou = map(np.concatenate, zip(*overlaps, strict=True))
        near, box = np.unique(box, return_inverse=True)

        crowd, counted, areas = (
            np.concatenate([getattr(labels, name) for labels, _ in self._pairs])
            for name in ("crowd", "counted", "areas")
        )
        is_counted = np.array([counted & is_in_size_range(areas, size) for size in self.sizes])
        ranks = _compute_ranks(
            self._detections.image_indices[near], self._detections.class_ids[near], self._scores[near]
        )
        hit, matches_counted = _match_greedily(box, label, iou, ranks, is_counted, crowd)
        fits = np.array([is_in_size_range(self._detections.areas[near], size) for size in self.sizes])
        return near, hit, np.where(hit, ~matches_counted, ~fits[:, None])


@dataclass(frozen=True, eq=False)
class _BoxTable:
    """The boxes of all images, concatenated."""

    image_indices: np.ndarray
    class_ids: np.ndarray
    areas: np.ndarray

    @classmethod
    def from_images(cls, image_indices: list[tuple[np.ndarray, np.ndarray]]) -> _BoxTable:
        return cls(
            np.repeat(
                np.arange(len(image_indices), dtype=np.int32),
                [len(class_ids) for class_ids, _ in image_indices],
            ),
            np.concatenate([np.zeros(0, np.int32), *(class_ids for class_ids, _ in image_indices)]),
            np.concatenate([np.zeros(0, np.float32), *(areas for _, areas in image_indices)]),
        )


def _compute_ranks(image_indices: np.ndarray, class_ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each detection's rank by score within its image and class, from 0."""
    order = np.lexsort((-scores, class_ids, image_indices))
    first = (np.diff(image_indices[order], prepend=-1) != 0) | (np.diff(class_ids[order], prepend=-1) != 0)
    positions, ranks = np.arange(len(order)), np.empty(len(order), int)
    ranks[order] = positions - np.maximum.accumulate(positions * first)
    return ranks


def _match_greedily(
    box: np.ndarray,
    label: np.ndarray,
    iou: np.ndarray,
    ranks: np.ndarray,
    is_counted: np.ndarray,
    crowd: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Run COCO's greedy matching.

    Return two masks of sizes x IoUs x detections: matched, and matched a counted label. `box`, `label` and
    `iou` list the overlapping pairs, and `is_counted` is sizes x labels. In order of rank, each detection
    takes the closest unmatched label, preferring a counted one. A crowd can be matched repeatedly. Detections
    of equal rank differ in image or class and cannot compete, so each rank is one array operation.
    """
    is_matched, matches_counted = np.zeros((2, len(is_counted), len(IOUS), len(ranks)), bool)
    taken = np.zeros((len(is_counted), len(IOUS), len(crowd)), bool)
    order = np.lexsort((label, iou, box, ranks[box]))  # Of one detection's pairs, the last is the best.
    for pairs in np.split(order, np.flatnonzero(np.diff(ranks[box[order]], prepend=-1)))[1:]:
        labels, count = label[pairs], len(pairs)
        free = (iou[pairs] >= IOUS[:, None]) & ~taken[..., labels]
        preference = (np.arange(count) + count * is_counted[:, None, labels]).astype(np.int32)
        starts = np.flatnonzero(np.diff(box[pairs], prepend=-1))
        best = np.maximum.reduceat(np.where(free, preference, -1), starts, axis=-1)
        boxes = box[pairs[starts]]
        is_matched[..., boxes], matches_counted[..., boxes] = best >= 0, best >= count
        size, threshold, column = np.nonzero(best >= 0)
        claimed = labels[best[size, threshold, column] % count]
        taken[size, threshold, claimed] = ~crowd[claimed]
    return is_matched, matches_counted
