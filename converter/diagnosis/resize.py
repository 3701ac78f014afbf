"""The test `resize`: letterbox instead of stretch, or the reverse."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from converter.common.concurrency import map_in_threads
from converter.dataset.images import ImageFile, read_image_size
from converter.dataset.labels import Labels
from converter.diagnosis.sampler import Sampler, replace_input
from converter.metrics.matching import Matches
from converter.metrics.score import bootstrap_map_loss, summarize_rankings
from converter.runtime.heads import get_head_format
from converter.runtime.preprocessing import compute_letterbox
from converter.runtime.spec import Detector, Preprocessing
from converter.schemas.finding import Finding

_MIN_LABELS = 30
_MIN_STRETCH_RATIO = 1.1
"""Stretching also enlarges the objects, which by itself raises the AP of most models."""


def swap_resize_mode(detector: Detector) -> Detector:
    """Replace a letterbox with stretch, or stretch with the head format's letterbox."""
    letterbox = get_head_format(detector.head_format).training_input["resize"]
    return replace_input(detector, resize=letterbox if detector.input.resize == "stretch" else "stretch")


def check_resize(
    sampler: Sampler, detector: Detector, labels: Labels, images: Sequence[ImageFile]
) -> tuple[Finding, bool]:
    """Return the finding, and whether more images might make it `wrong`.

    The classes are pooled, so the AP varies less than mAP on a sample, and ignores wrong class ids.
    """
    create_finding = partial(Finding.from_evidence, "resize")
    spec, other_spec = detector.input, swap_resize_mode(detector).input
    image_labels = [labels.boxes[image.name] for image in images]
    if (label_count := sum(int(boxes.counted.sum()) for boxes in image_labels)) < _MIN_LABELS:
        message = t"The sample has only {label_count} labels."
        return create_finding("undecided", "too-few-labels", message), True
    sizes = {image: read_image_size(image.path) for image in images}
    if all(compute_letterbox(size, spec) == compute_letterbox(size, other_spec) for size in sizes.values()):
        message = t"The images have the shape of the input, so every resize mode gives the same pixels."
        return create_finding("right", "same-shape", message), False

    def match_pooled(get_spec: Callable[[ImageFile], Preprocessing]) -> Matches:
        results = map_in_threads(
            lambda image: sampler.get_detections(image, detector, get_spec(image)), images
        )
        return Matches(
            [replace(boxes, class_ids=np.zeros_like(boxes.class_ids)) for boxes in image_labels],
            [replace(boxes, class_ids=np.zeros_like(boxes.class_ids)) for boxes in results],
        )

    def get_equal_area_spec(image: ImageFile) -> Preprocessing:
        area = math.prod(compute_letterbox(sizes[image], spec).scaled_wh)
        scale = math.sqrt(area / math.prod(spec.size_wh))
        width, height = (math.ceil(side * scale) for side in spec.size_wh)
        return replace(other_spec, size_wh=(width, height))

    first, second = (
        match_pooled(lambda _: spec).compute_rankings(),
        match_pooled(lambda _: other_spec).compute_rankings(),
    )
    configured_ap, alternative_ap = (
        s.map50_95 if s else 0.0 for s in map(summarize_rankings, (first, second))
    )
    configured, alternative, image_count = spec.resize, other_spec.resize, len(images)
    gain_low, gain_high = map(float, bootstrap_map_loss(second, first, image_count))
    message = (
        t"On {image_count} labeled images, AP50-95 over all classes together is {configured_ap:.1f} with "
        t"{configured} and {alternative_ap:.1f} with {alternative} (95% interval of the gain: "
        t"{gain_low:+.1f} to {gain_high:+.1f})."
    )
    is_ahead = alternative_ap >= (_MIN_STRETCH_RATIO if alternative == "stretch" else 1) * configured_ap
    if not (is_ahead and gain_low > 1):
        return create_finding("right" if gain_high < 0 else "undecided", "ap-comparison", message), is_ahead
    if alternative == "stretch":
        control = match_pooled(get_equal_area_spec).compute_rankings()
        if bootstrap_map_loss(control, first, image_count)[0] <= 0:
            message += t" That may be only because stretching enlarges the objects, as a larger input would."
            return create_finding("undecided", "enlarged-objects", message), True
    return create_finding("wrong", "ap-comparison", message, f"input: {{resize: {alternative}}}"), False
