"""Inferring the masks and the class count of a model's heads from their channel counts."""

from dataclasses import dataclass

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.diagnosis.anchors import Anchors
from converter.runtime.heads import DEFAULT_HEAD_FORMAT, get_head_format
from converter.runtime.heads.base import HeadFormat
from converter.schemas.conversion import ModelFacts

AnchorSizes = list[tuple[float, float]]

_USUAL_ANCHORS_PER_HEAD = 3
_MAX_ANCHORS_PER_HEAD = 9
"""More means that the class count only happens to divide the channels."""


@dataclass(frozen=True)
class HeadLayout:
    head_format: HeadFormat
    class_count: int
    masks: list[list[int]]
    """From the model file, or else the defaults. Empty in an anchor-free head format."""

    @property
    def anchor_count(self) -> int:
        return max(map(max, self.masks)) + 1

    def convert_cell_anchors(self, sizes_wh: AnchorSizes, strides: list[int]) -> AnchorSizes | None:
        """Return `sizes_wh` in pixels, or None if they are too large to be in grid cells."""
        anchors = Anchors(tuple(sizes_wh), tuple(map(tuple, self.masks)))
        return list(anchors.convert_to_pixels(strides).sizes_wh) if anchors.can_be_in_cells(strides) else None


def infer_head_layout(
    facts: ModelFacts, anchors: AnchorSizes | None, classes: list[str] | None
) -> HeadLayout:
    """Raise InputError if `anchors` or `classes` do not fit the heads."""
    head_format = get_head_format(facts.head or DEFAULT_HEAD_FORMAT)
    if anchors and not head_format.uses_anchors:
        cause = t"The model has {head_format.name} heads, which use no anchors."
        raise InputError(cause, "Omit --anchors.", ErrorCode.INVALID_OPTION)
    counts = range(1, _MAX_ANCHORS_PER_HEAD + 1) if head_format.uses_anchors else [0]
    by_head = [{head_format.infer_class_count(total, n): n for n in counts} for total in facts.channels]
    # For each class count that fits every head: the anchor count of each head.
    candidates = {n: [head[n] for head in by_head] for n in by_head[0] if n and all(n in h for h in by_head)}

    declared_count = facts.class_count or (
        facts.masks and head_format.infer_class_count(facts.channels[0], len(facts.masks[0]))
    )
    likely_counts = [n for n, per_head in candidates.items() if anchors and sum(per_head) == len(anchors)]
    likely_counts += [n for n, per_head in candidates.items() if per_head[0] == _USUAL_ANCHORS_PER_HEAD]
    likely_counts = [declared_count] if declared_count else likely_counts
    if classes and len(classes) not in (likely_counts if declared_count or anchors else candidates):
        name_count, class_count = len(classes), next(iter(likely_counts), 0)
        cause = t"--classes lists {name_count} classes, but heads of {facts.channels} channels hold "
        raise InputError(
            cause + (t"{class_count} classes." if likely_counts else t"another number."),
            "Give the class list used in training, with every class; --keep can drop some.",
            ErrorCode.CONFIG_MISMATCH,
        )
    class_count = len(classes) if classes else next(iter([*likely_counts, *candidates]), 0)
    if class_count not in candidates:
        raise InputError(
            t"Heads of {facts.channels} channels fit no number of anchors and classes.",
            "Give a model whose outputs are a YOLO detector's heads.",
            ErrorCode.UNSUPPORTED_HEAD,
        )
    if not head_format.uses_anchors:
        return HeadLayout(head_format, class_count, [])
    mask_sizes = candidates[class_count]
    min_count = max(map(max, facts.masks)) + 1 if facts.masks else sum(mask_sizes) - len(mask_sizes) + 1
    if anchors and not min_count <= len(anchors) <= (len(facts.anchors or ()) or sum(mask_sizes)):
        anchor_count, head_count, expected_count = len(anchors), len(mask_sizes), sum(mask_sizes)
        raise InputError(
            t"There are {anchor_count} anchors, but the model's {head_count} heads use {expected_count}.",
            "Give --anchors the file used in training; YOLOv3 and YOLOv3-tiny each have their own.",
            ErrorCode.CONFIG_MISMATCH,
        )
    masks = facts.masks or _create_default_masks(mask_sizes, len(anchors or ()) or sum(mask_sizes))
    return HeadLayout(head_format, class_count, masks)


def _create_default_masks(mask_sizes: list[int], anchor_count: int) -> list[list[int]]:
    """Return runs of consecutive anchor indices, descending from the last anchor."""
    ends = [max(size, anchor_count - sum(mask_sizes[:head])) for head, size in enumerate(mask_sizes)]
    return [list(range(end - size, end)) for end, size in zip(ends, mask_sizes, strict=True)]
