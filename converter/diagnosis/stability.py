"""The test `stability`: do the boxes follow the objects when the image is rescaled?

A trained model finds most objects again, with a box that has shrunk or grown with them. An untrained head
puts its boxes elsewhere, or keeps their size.
"""

from functools import partial
from string.templatelib import Template

import numpy as np

from converter.common.concurrency import map_in_threads
from converter.diagnosis.sampler import AUTOCONTRAST, ORIGINAL, Sampler, View
from converter.diagnosis.scale_consistency import DOWNSCALE, measure_consistency
from converter.diagnosis.significance import ObjectDeduplicator
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding, FindingVerdict

_MAX_IMAGES, _MAX_OBJECTS_PER_IMAGE = 48, 10
_MAX_STABLE_SIZE_CHANGE = 0.15
"""A box that keeps its size in pixels has 0.29."""
_WRONG_FRACTION, _RIGHT_FRACTION = 0.18, 0.28
"""Limits on the fraction of stable boxes. Noise gives under 0.1, and real models 0.4 to 0.95."""
_MIN_IMAGES, _MIN_OBJECTS, _MIN_OBJECTS_TO_FAIL = 4, 10, 30


def check_stability(sampler: Sampler, detector: Detector) -> Finding:
    verdict, code, message = _measure_stability(sampler, detector, ORIGINAL)
    if verdict == "wrong":
        if sampler.has_poor_light() and _measure_stability(sampler, detector, AUTOCONTRAST)[0] == "right":
            verdict, code = "undecided", "poor-light"
            message += t" They do once the contrast is stretched: the model is not trained for this light."
        else:
            message += t" Check the input keys, that the weights are trained, and the images' classes."
    return Finding.from_evidence("stability", verdict, code, message)


def _measure_stability(
    sampler: Sampler, detector: Detector, view: View
) -> tuple[FindingVerdict, str, Template]:
    deduplicator = ObjectDeduplicator(sampler)
    is_new_by_image: dict[int, np.ndarray] = {}

    def measure_size_changes(scale: float, image_index: int) -> np.ndarray:
        changes = measure_consistency(sampler, image_index, detector, view, scale).size_change
        return changes[:_MAX_OBJECTS_PER_IMAGE][is_new_by_image[image_index]]

    def count_boxes(scale: float) -> tuple[int, int]:
        """Return the counts of the stable boxes, and of all boxes whose sizes can be compared."""
        changes = np.concatenate([[], *map_in_threads(partial(measure_size_changes, scale), is_new_by_image)])
        return int((changes < _MAX_STABLE_SIZE_CHANGE).sum()), int(np.isfinite(changes).sum())

    verdict: FindingVerdict = "undecided"
    stable_count = box_count = image_count = 0
    for batch in sampler.map_batches(partial(sampler.get_cells, detector=detector, view=view), _MAX_IMAGES):
        for index, cells in batch.items():
            objects = cells.select_objects()[:_MAX_OBJECTS_PER_IMAGE]
            if (is_new := deduplicator.mark_new(index, objects)).any():
                is_new_by_image[index] = is_new
        stable_count, box_count = count_boxes(DOWNSCALE)
        if box_count >= _MIN_OBJECTS_TO_FAIL and stable_count < _RIGHT_FRACTION * box_count:
            # Tiny objects are lost in the smaller copy.
            stable_count, box_count = max((stable_count, box_count), count_boxes(1 / DOWNSCALE))
        if (image_count := len(is_new_by_image)) >= _MIN_IMAGES:
            if box_count >= _MIN_OBJECTS and stable_count >= _RIGHT_FRACTION * box_count:
                verdict = "right"
            elif box_count >= _MIN_OBJECTS_TO_FAIL and stable_count < _WRONG_FRACTION * box_count:
                verdict = "wrong"
        if verdict != "undecided" or deduplicator.is_exhausted:
            break
    if not box_count:
        return verdict, "no-objects", t"The model finds no object whose box could be followed."
    message = t"Of {box_count} distinct boxes in {image_count} images, {stable_count} follow their object"
    return verdict, "stable-boxes", message + t" when the image is rescaled."
