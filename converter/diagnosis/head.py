"""The test `head`: head formats that share a layout but not a formula, such as YOLOv3 and YOLOv5.

In a smaller copy of the image an object lies elsewhere within its cell, and has another size. Only the right
formula, with the right `scale_xy`, gives it the same box both times. Neither measure depends on the anchors.
"""

from dataclasses import dataclass, replace
from functools import partial
from string.templatelib import Template

import numpy as np

from converter.diagnosis.sampler import Sampler
from converter.diagnosis.scale_consistency import rescale_view
from converter.diagnosis.significance import (
    FUTILITY_IMAGE_COUNT,
    RIGHT_Z_SCORE,
    WRONG_Z_SCORE,
    Measurement,
    PairedErrors,
    accumulate_rows,
    compute_z_score,
)
from converter.runtime.heads import get_head_format, list_head_formats
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding

_MIN_OBJECTS = 16
_SCALE_XY_TOLERANCE = 0.3
"""Values this close, such as YOLOv4's 1.2 and 1, cannot be distinguished."""
_MIN_ERROR_RATIO = 1.15
"""The ratio of two mean errors that counts as a difference."""


@dataclass(frozen=True)
class _DecodeErrors(PairedErrors):
    """The errors of two decodes: of the centers, or of the sizes if both have one `scale_xy`."""

    by_size: bool

    @property
    def is_alternative_better(self) -> bool:
        is_significant = self.count >= _MIN_OBJECTS and self.z_score >= WRONG_Z_SCORE
        return is_significant and self.configured >= _MIN_ERROR_RATIO * self.alternative

    @property
    def is_alternative_worse(self) -> bool:
        return self.count >= _MIN_OBJECTS and self.z_score <= -RIGHT_Z_SCORE

    def describe_evidence(self, *decodes: Detector) -> tuple[str, Template]:
        object_count, configured_error, alternative_error = self.count, self.configured, self.alternative
        if object_count < _MIN_OBJECTS:
            return "too-few-objects", t"Only {object_count} objects recur in a smaller copy of their image."
        configured, alternative = map(_format_decode, decodes)
        message = t"In a smaller copy of their image, {object_count} distinct objects' "
        if self.by_size:
            code, message = "size-error", message + t"sizes change by {configured_error:.0%}"
        else:
            code, message = "center-error", message + t"centers move by {configured_error:.0%} of a cell"
        return code, message + t" with {configured}, and by {alternative_error:.0%} with {alternative}."


def check_head(sampler: Sampler, detector: Detector) -> tuple[list[Finding], Detector]:
    """Return the finding `head`, and the detector with its fix."""
    decodes = [detector, *list_alternative_decodes(detector)]
    alternatives = range(1, len(decodes))

    def compare_decodes(first: int, second: int) -> _DecodeErrors:
        """Compare two of `decodes` on the rows that the loop below has accumulated."""
        by_size = _has_same_scale(decodes[first], decodes[second])
        pairs = errors[:, [first, second], int(by_size)]
        is_known = np.isfinite(pairs).all(axis=1)
        pairs = pairs[is_known]
        first_mean, second_mean = (pairs.sum(axis=0) / max(len(pairs), 1)).tolist()
        z_score = compute_z_score(np.tanh(8 * (pairs[:, 0] - pairs[:, 1])), image_indices[is_known])
        return _DecodeErrors(len(pairs), first_mean, second_mean, z_score, by_size)

    for image_indices, errors in accumulate_rows(sampler, partial(_measure_errors, sampler, decodes)):  # noqa: B007
        best = 0
        for index in alternatives:
            best = index if compare_decodes(best, index).is_alternative_better else best
        others = [compare_decodes(best, index) for index in range(len(decodes)) if index != best]
        is_futile = len(set(image_indices)) >= FUTILITY_IMAGE_COUNT and max(o.z_score for o in others) < 1
        if is_futile or all(other.is_alternative_worse for other in others):
            break
    code, message = compare_decodes(0, best or 1).describe_evidence(detector, decodes[best or 1])
    open_decodes = [
        decodes[i] for i in alternatives if i != best and not compare_decodes(best, i).is_alternative_worse
    ]
    if not best:
        is_open = any(map(_has_default_scale, open_decodes))
        return [Finding.from_evidence("head", "undecided" if is_open else "right", code, message)], detector
    corrected = decodes[best]
    for decode in filter(partial(_has_same_scale, corrected), open_decodes):
        not_ruled_out = _format_decode(decode)
        message += t" That does not rule out {not_ruled_out}."
    fix = _format_fix(detector, corrected)
    return [Finding.from_evidence("head", "wrong", code, message, fix)], corrected


def list_alternative_decodes(detector: Detector) -> list[Detector]:
    """Return the detector with each other decode that the layout of its anchored heads permits.

    Each head format has its default `scale_xy`, then the largest default of any, as in Scaled-YOLOv4.
    """
    layout = get_head_format(detector.head_format).get_layout(1, 1)
    formats = [each for each in list_head_formats() if each.uses_anchors and each.get_layout(1, 1) == layout]
    defaults = [(head_format.name, head_format.scale_xy) for head_format in formats]
    widened = [(name, max(scale for _, scale in defaults)) for name, _ in defaults]
    decodes = [
        replace(detector, head_format=name, heads=[replace(h, scale_xy=scale) for h in detector.heads])
        for name, scale in dict.fromkeys(defaults + widened)
    ]
    return [d for d in decodes if d.head_format != detector.head_format or not _has_same_scale(d, detector)]


def _measure_errors(sampler: Sampler, decodes: list[Detector], image_index: int) -> Measurement:
    """Return the objects, and an array of objects x decodes x (center error, size error); NaN if unknown."""
    objects = sampler.get_cells(image_index, decodes[0]).select_objects()
    errors = np.full((len(objects), len(decodes), 2), np.nan)
    for column, decode in enumerate(decodes if len(objects) else []):
        original = sampler.get_cells(image_index, decode).select_objects()
        rescaled = sampler.get_cells(image_index, decode, rescale_view(decode)).select_objects()
        if len(original) and len(rescaled):
            original = original[objects.compute_distances(original).argmin(axis=1)]
            is_match = original.match_objects(rescaled, max_distance=1)
            distances = np.where(is_match, original.compute_distances(rescaled), np.inf)
            rescaled, is_paired = rescaled[distances.argmin(axis=1)], is_match.any(axis=1)
            strides = np.maximum(original.stride, rescaled.stride)
            shifts = np.abs(original.xy - rescaled.xy).mean(axis=1) / strides
            size_changes = np.abs(original.log_wh - rescaled.log_wh).mean(axis=1)
            is_comparable = is_paired & (original.anchor_index == rescaled.anchor_index)
            errors[is_paired, column, 0] = shifts[is_paired]
            errors[is_comparable, column, 1] = size_changes[is_comparable]
    return Measurement(objects, errors)


def _has_same_scale(first: Detector, second: Detector) -> bool:
    pairs = zip(first.heads, second.heads, strict=True)
    return all(abs(a.scale_xy - b.scale_xy) < _SCALE_XY_TOLERANCE for a, b in pairs)


def _has_default_scale(detector: Detector) -> bool:
    return all(head.scale_xy == get_head_format(detector.head_format).scale_xy for head in detector.heads)


def _format_decode(detector: Detector) -> str:
    scale = "" if _has_default_scale(detector) else f" and scale_xy {detector.heads[0].scale_xy:g}"
    return f"{detector.head_format}'s formula{scale}"


def _format_fix(detector: Detector, corrected: Detector) -> str:
    lines = [f"head: {corrected.head_format}"] if corrected.head_format != detector.head_format else []
    can_keep_scale = _has_default_scale(detector) or _has_same_scale(detector, corrected)
    if not (_has_default_scale(corrected) and can_keep_scale):
        lines.append(f"postprocess: {{scale_xy: {corrected.heads[0].scale_xy:g}}}")
    return "\n".join(lines)
