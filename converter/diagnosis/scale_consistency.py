"""Separating objects from false positives: an object recurs, with the same box, in a rescaled copy."""

from dataclasses import dataclass, replace

import numpy as np

from converter.diagnosis.cells import MIN_LOGIT, Cells, compute_axis_distances
from converter.diagnosis.sampler import ORIGINAL, Sampler, View
from converter.runtime.logits import to_logit
from converter.runtime.spec import Detector

DOWNSCALE = 0.75
LOST_SIZE_CHANGE = 0.5
"""The size change of an object that does not recur, and the upper limit of any."""

_MIN_SIZE_CHANGE, _MAX_SUPPORTING_SIZE_CHANGE = 0.01, 0.3
_SUPPORT_LOGIT, _MAX_LOGIT = to_logit(0.15), to_logit(0.999)
_CHANCE_FRACTION = 0.25
"""Up to this fraction of many false positives recurs by chance."""


@dataclass(frozen=True, eq=False)
class ScaleConsistency:
    """An image's objects, and the cells that a rescaled copy confirms."""

    objects: Cells
    size_change: np.ndarray
    """For each object, the log ratio of its two sizes; NaN if it moved to another anchor."""
    confirmed: Cells
    """The cells that recur, with the mean of their two logits."""

    def sample_at(self, queries: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Return the confirmed logit and the size change at the center of each of `queries`."""
        is_near = queries.compute_distances(self.confirmed) < 1
        logits = np.where(is_near, self.confirmed.logit, MIN_LOGIT).max(axis=1, initial=MIN_LOGIT)
        changes = np.where(queries.compute_distances(self.objects) < 1, self.size_change, np.nan)
        return logits, np.fmin.reduce(changes, axis=1, initial=np.nan)


def rescale_view(detector: Detector, scale: float = DOWNSCALE, view: View = ORIGINAL) -> View:
    """Return `view`, scaled about the center of the input."""
    width, height = detector.input.size_wh
    return replace(view, scale=scale, center_xy=(width / 2, height / 2))


def measure_consistency(
    sampler: Sampler, image_index: int, detector: Detector, view: View = ORIGINAL, scale: float = DOWNSCALE
) -> ScaleConsistency:
    cells = sampler.get_cells(image_index, detector, view)
    objects = cells.select_objects()
    if not len(objects):
        return ScaleConsistency(objects, np.zeros(0), cells)
    rescaled = sampler.get_cells(image_index, detector, rescale_view(detector, scale, view))
    if not len(rescaled):
        return ScaleConsistency(objects, np.full(len(objects), LOST_SIZE_CHANGE), rescaled)
    support, size_change = _match_rescaled(objects, rescaled)
    is_noise = len(objects) >= 1 / _CHANCE_FRACTION and np.mean(support > _SUPPORT_LOGIT) <= _CHANCE_FRACTION
    cell_support = _match_rescaled(cells, rescaled)[0]
    averaged = replace(cells, logit=(np.minimum(cells.logit, _MAX_LOGIT) + cell_support) / 2)
    return ScaleConsistency(objects, size_change, averaged[(cell_support > MIN_LOGIT) & (not is_noise)])


def _match_rescaled(cells: Cells, rescaled: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `cells`, the highest logit of its matches in `rescaled`, and its size change."""
    is_match = cells.match_objects(rescaled)
    is_comparable = is_match & (cells.anchor_index[:, None] == rescaled.anchor_index)
    changes = compute_axis_distances(cells.log_wh, rescaled.log_wh)
    is_support = is_match & ~(is_comparable & (np.maximum(*changes) > _MAX_SUPPORTING_SIZE_CHANGE))
    support = np.where(is_support, np.minimum(rescaled.logit, _MAX_LOGIT), MIN_LOGIT)
    best = np.arange(len(cells)), is_comparable.argmax(axis=1)
    change = np.clip((changes[0][best] + changes[1][best]) / 2, _MIN_SIZE_CHANGE, LOST_SIZE_CHANGE)
    fallback = np.where(is_match.any(axis=1), np.nan, LOST_SIZE_CHANGE)
    return support.max(axis=1, initial=MIN_LOGIT), np.where(is_comparable.any(axis=1), change, fallback)
