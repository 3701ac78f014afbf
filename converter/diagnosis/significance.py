"""The significance of evidence that consists of one vote for each distinct object."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from converter.diagnosis.cells import Cells
from converter.diagnosis.sampler import SAMPLE_SIZE, Sampler
from converter.metrics.duplicates import StaticObjectTracker, create_thumbnail

WRONG_Z_SCORE = 3.0
"""Required for a `wrong` verdict. Chance gives it about once in a thousand."""
RIGHT_Z_SCORE = 2.0
"""Required for a `right` verdict, and for a control."""
FUTILITY_IMAGE_COUNT = 24
"""With objects in this many images and no alternative ahead, more images would not make one win."""

_MAX_IDLE_IMAGES = 16
_PATCH_SIDE_CELLS = 3


def compute_z_score(votes: np.ndarray, image_indices: np.ndarray) -> float:
    """Return the votes' distance from zero, in standard errors. The votes of one image count as one."""
    if not len(votes):
        return 0.0
    by_image = np.bincount(image_indices, votes) / np.sqrt(np.maximum(np.bincount(image_indices), 1))
    return float(by_image.sum() / max(np.linalg.norm(by_image), 1e-9))


class Measurement(NamedTuple):
    """An image's objects, and rows of values. By default there is one row for each object."""

    objects: Cells
    rows: np.ndarray
    object_indices: np.ndarray | slice = slice(None)


@dataclass(frozen=True)
class PairedErrors:
    """The typical errors of the configured setting and of an alternative, on the same `count` objects."""

    count: int
    configured: float
    alternative: float
    z_score: float
    """Positive if the alternative's errors are smaller."""


class ObjectDeduplicator:
    """Gives each object one vote, however many images show it."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._tracker, self._idle_image_count = sampler, StaticObjectTracker(), 0

    @property
    def is_exhausted(self) -> bool:
        """Whether so many consecutive images had no new object that a test should stop."""
        return self._idle_image_count >= _MAX_IDLE_IMAGES

    def mark_new(self, image_index: int, objects: Cells) -> np.ndarray:
        """Record an image's objects, and return a mask of those that no earlier image showed."""
        pixels = self._sampler.get_pixels(image_index)[0]
        radius = objects.stride[:, None] * _PATCH_SIDE_CELLS / 2  # Not the box: the anchors may be wrong.
        patches = np.hstack([objects.xy - radius, objects.xy + radius])
        is_new = self._tracker.add_objects(
            create_thumbnail(pixels), (pixels.shape[1], pixels.shape[0]), patches
        )
        self._idle_image_count = 0 if is_new.any() else self._idle_image_count + 1
        return is_new


def accumulate_rows(
    sampler: Sampler, measure_image: Callable[[int], Measurement], max_count: int = SAMPLE_SIZE
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the image indices and rows of all distinct objects after each batch, until no new ones appear."""
    deduplicator, image_indices, tables = ObjectDeduplicator(sampler), [], []
    for batch in sampler.map_batches(measure_image, max_count):
        for image_index, (objects, rows, object_indices) in batch.items():
            tables.append(rows[deduplicator.mark_new(image_index, objects)[object_indices]])
            image_indices += [image_index] * len(tables[-1])
        yield np.array(image_indices, int), np.concatenate(tables)
        if deduplicator.is_exhausted:
            return
