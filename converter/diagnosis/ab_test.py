"""A paired comparison of two preprocessings: which gives higher confidence, or more stable box sizes?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import NamedTuple

import numpy as np

from converter.diagnosis.cells import CONFIDENT_LOGIT, Cells, merge_cells
from converter.diagnosis.sampler import AUTOCONTRAST, ORIGINAL, Sampler, View
from converter.diagnosis.scale_consistency import LOST_SIZE_CHANGE, measure_consistency
from converter.diagnosis.significance import (
    FUTILITY_IMAGE_COUNT,
    RIGHT_Z_SCORE,
    WRONG_Z_SCORE,
    ObjectDeduplicator,
    compute_z_score,
)
from converter.runtime.logits import apply_sigmoid
from converter.runtime.spec import Detector

MIN_IMAGE_COUNT = 4
"""With objects in fewer images, neither side wins."""
_MIN_RATIO = 1.5
"""The ratio of two size changes that counts as a difference."""


class Margin(NamedTuple):
    """The lead that the alternative needs to win."""

    z_score: float = WRONG_Z_SCORE
    gain: float = 0.15
    """The mean gain in logits. An insensitive model has no wrong setting, however significant the gain."""


@dataclass(frozen=True, eq=False)
class ABResult:
    """One row for each distinct object of either side. The columns are the configured and the alternative."""

    image_indices: np.ndarray
    logits: np.ndarray
    size_changes: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> ABResult:
        return cls(rows[:, 0].astype(int), rows[:, 1:3], rows[:, 3:])

    @property
    def is_confirmed(self) -> np.ndarray:
        """A mask of the objects that at least one side confirmed in a smaller copy."""
        return (self.logits > CONFIDENT_LOGIT).any(axis=1)

    @property
    def image_count(self) -> int:
        return len(np.unique(self.image_indices[self.is_confirmed]))

    @property
    def alternative_finds_more(self) -> bool:
        configured, alternative = (self.logits > CONFIDENT_LOGIT).T
        return bool((alternative & ~configured).sum() > 1)  # One false positive may recur by chance.

    def compare_confidence(self) -> tuple[float, float]:
        """Return the z-score and the mean of the alternative's gain in logits."""
        gains = np.diff(self.logits[self.is_confirmed]).ravel()
        z_score = compute_z_score(np.tanh(2 * gains), self.image_indices[self.is_confirmed])
        return z_score, float(gains.sum() / max(len(gains), 1))

    def compare_stability(self) -> tuple[float, float]:
        """Return the z-score and the median of the configured size change over the alternative's."""
        in_both = (self.logits > CONFIDENT_LOGIT).all(axis=1) & np.isfinite(self.size_changes).all(axis=1)
        gains = -np.diff(np.log(self.size_changes[in_both])).ravel()
        z_score = compute_z_score(np.tanh(2 * gains), self.image_indices[in_both])
        return z_score, float(np.exp(_compute_median(gains, 0)))

    def is_alternative_better(self, margin: Margin) -> bool:
        """Unstable boxes are a veto, since a model of one scene can detect more in unfamiliar pixels."""
        configured_change, change = (_compute_median(c, LOST_SIZE_CHANGE) for c in self.size_changes.T)
        stability_z, ratio = self.compare_stability()
        is_less_stable = change > _MIN_RATIO * configured_change or (
            stability_z <= -RIGHT_Z_SCORE and ratio <= 1 / _MIN_RATIO
        )
        if self.image_count < MIN_IMAGE_COUNT or is_less_stable or change >= 0.7 * LOST_SIZE_CHANGE:
            return False
        confidence_z, gain = self.compare_confidence()
        configured_count, count = (self.logits > CONFIDENT_LOGIT).sum(axis=0).tolist()
        return (
            (confidence_z >= margin.z_score and gain >= margin.gain)
            or (stability_z >= margin.z_score and ratio >= _MIN_RATIO and 2 * count >= configured_count)
            # A few images cannot give a high z-score, but can show that one side detects almost nothing.
            or (confidence_z >= 1.5 and count >= max(8, 5 * configured_count))
        )

    def is_alternative_worse(self) -> bool:
        swapped = ABResult(self.image_indices, self.logits[:, ::-1], self.size_changes[:, ::-1])
        return swapped.is_alternative_better(Margin(RIGHT_Z_SCORE, gain=0.1))

    def is_futile(self) -> bool:
        z_score = max(self.compare_confidence()[0], self.compare_stability()[0] - 1)
        return self.image_count >= FUTILITY_IMAGE_COUNT and z_score < 0.5

    def describe_evidence(self, configured: str, alternative: str) -> tuple[str, Template]:
        """Return a code and a message, in which `configured` and `alternative` name the two sides."""
        if not self.image_count:
            return "no-objects", t"The model finds no object with {configured} or with {alternative}."
        first, second = self.logits[self.is_confirmed].T
        object_count, configured_wins, alternative_wins = len(first), first > second, second > first
        configured_count, alternative_count = int(configured_wins.sum()), int(alternative_wins.sum())
        configured_score, alternative_score = (float(apply_sigmoid(side).mean()) for side in (first, second))
        message = (
            t"Of {object_count} distinct objects in {self.image_count} images, {configured_count} score "
            t"higher with {configured} and {alternative_count} with {alternative} "
            t"(mean confidence {configured_score:.2f} and {alternative_score:.2f})."
        )
        changes = [_compute_median(column, np.nan) for column in self.size_changes.T]
        if np.isfinite(changes).all() and max(changes) >= _MIN_RATIO * min(changes):
            configured_boxes, alternative_boxes = (
                "are mostly lost" if c >= LOST_SIZE_CHANGE else f"change by {np.expm1(c):.0%}"
                for c in changes
            )
            message += t" In a smaller copy, the first's boxes {configured_boxes}"
            message += t" and the second's {alternative_boxes}."
        return "confidence-comparison", message


def _compute_median(values: np.ndarray, default: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else default


@dataclass(frozen=True)
class ABTest:
    """A sequential, paired test of two detectors that differ in their `input`."""

    sampler: Sampler
    configured: Detector
    alternative: Detector
    max_image_count: int
    is_usable: Callable[[Sampler, int], bool] = lambda *_: True
    margin: Margin = Margin()  # noqa: RUF009 (immutable)
    view: View = ORIGINAL

    def collect_result(self) -> ABResult:
        """Add batches of images until one side wins, or a significant result is out of reach."""
        deduplicator, table = ObjectDeduplicator(self.sampler), np.zeros((0, 5))
        result, max_count = ABResult.from_rows(table), min(self.max_image_count, len(self.sampler.images))
        skip_empty = False

        def measure_image(image_index: int) -> tuple[Cells, np.ndarray] | None:
            return self._measure_image(image_index, skip_empty)

        for batch in self.sampler.map_batches(measure_image, max_count):
            for image_index, measurement in batch.items():
                if measurement is not None:
                    objects, rows = measurement
                    is_confirmed = ABResult.from_rows(rows).is_confirmed
                    is_counted = ~is_confirmed
                    is_counted[is_confirmed] = deduplicator.mark_new(image_index, objects[is_confirmed])
                    table = np.concatenate([table, rows[is_counted]])
            result = ABResult.from_rows(table)
            skip_empty = not result.alternative_finds_more
            projected_count = (result.image_count + 1) / (max(batch) + 1) * max_count
            if deduplicator.is_exhausted or result.is_futile() or projected_count < 2 * MIN_IMAGE_COUNT:
                break
            if result.is_alternative_worse() or result.is_alternative_better(self.margin):
                break
        return result

    def is_better_with_autocontrast(self) -> bool:
        """Run the control for a win: an alternative can also gain by undoing haze, dusk or a color cast."""
        margin = self.margin._replace(z_score=RIGHT_Z_SCORE)
        return replace(self, margin=margin, view=AUTOCONTRAST).collect_result().is_alternative_better(margin)

    def _measure_image(self, image_index: int, skip_empty: bool) -> tuple[Cells, np.ndarray] | None:
        """Return the objects and their rows. With `skip_empty`, only if the configured side confirms one."""
        if not self.is_usable(self.sampler, image_index):
            return None
        first = measure_consistency(self.sampler, image_index, self.configured, self.view)
        if skip_empty and not len(first.confirmed.select_objects()):
            return first.objects[:0], np.zeros((0, 5))
        second = measure_consistency(self.sampler, image_index, self.alternative, self.view)
        objects = merge_cells(first.objects, second.objects).select_objects()
        logits, changes = zip(first.sample_at(objects), second.sample_at(objects), strict=True)
        return objects, np.column_stack([np.full(len(objects), image_index), *logits, *changes])
