"""Combine the decodes of all heads into facts about the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from converter.config.schema import HeadFormatName
from converter.frontends.decode.boxes import RELATIVE_TOLERANCE
from converter.frontends.decode.head import HeadDecode, create_decode_error, read_head
from converter.frontends.decode.postprocessing import PostprocessingSubgraph
from converter.frontends.decode.probe import DecodeProbe
from converter.frontends.head_layouts import HeadLayoutCandidate
from converter.frontends.image_input import DEFAULT_TRACE_SIZE

_SECOND_SIZE = (512, 512)


@dataclass(frozen=True)
class ModelDecode:
    """Lists have one item per head, in descending stride. None means undetermined."""

    heads: list[HeadLayoutCandidate]
    head_format: HeadFormatName | None = None
    class_count: int | None = None
    anchors: list[tuple[float, float]] | None = None
    masks: list[list[int]] | None = None
    scale_xy: list[float] | None = None
    is_complete: bool = False
    """The graph outputs final boxes, and they match the head format with these constants."""
    objectness_only: bool = False
    notes: list[str] = field(default_factory=list)


def read_decode(
    postprocessing: PostprocessingSubgraph,
    candidates: Sequence[Sequence[HeadLayoutCandidate]],
    size_wh: tuple[int, int] | None,
) -> ModelDecode:
    """Identify the decode, given each head's `candidates`. `size_wh` is None if it is not yet set."""
    decode = _read_decode_at_size(postprocessing, candidates, size_wh or DEFAULT_TRACE_SIZE)
    if size_wh or not decode.anchors:
        return decode
    second = _read_decode_at_size(postprocessing, candidates, _SECOND_SIZE).anchors or []
    if len(second) == len(decode.anchors) and np.allclose(second, decode.anchors, rtol=RELATIVE_TOLERANCE):
        return decode
    note = "The graph's anchors depend on the input size, so they are known once that is set."
    return replace(decode, anchors=None, masks=None, is_complete=False, notes=[note])


def _read_decode_at_size(
    postprocessing: PostprocessingSubgraph,
    candidates: Sequence[Sequence[HeadLayoutCandidate]],
    size_wh: tuple[int, int],
) -> ModelDecode:
    evaluator = postprocessing.create_evaluator(size_wh)
    probe = DecodeProbe(evaluator)
    heads = [read_head(probe, head_candidates) for head_candidates in candidates]
    head_formats = {head.head_format for head in heads if head.head_format}
    if len(head_formats) > 1:
        raise create_decode_error(
            heads[0].candidate.stride, f"its heads mix {' and '.join(sorted(head_formats))}"
        )
    counts, scales = {head.class_count for head in heads}, [head.scale_xy for head in heads if head.scale_xy]
    is_complete, notes = all(head.is_complete for head in heads), []
    if evaluator.skipped_nodes and not is_complete:
        node = evaluator.skipped_nodes[0]
        notes = [f"The graph's decode could be read only as far as {node.op} ({node.name!r})."]
    return ModelDecode(
        [head.candidate for head in heads],
        head_formats.pop() if head_formats else None,
        counts.pop() if len(counts) == 1 else None,
        *_build_anchors_and_masks(heads),
        scale_xy=scales if len(scales) == len(heads) else None,
        is_complete=is_complete,
        objectness_only=all(head.objectness_only for head in heads),
        notes=notes,
    )


def _build_anchors_and_masks(
    heads: Sequence[HeadDecode],
) -> tuple[list[tuple[float, float]] | None, list[list[int]] | None]:
    """Return the anchors, numbered from the smallest stride as in training, and the masks."""
    anchors_by_head = [head.anchors_wh for head in heads if head.anchors_wh]
    if len(anchors_by_head) < len(heads):
        return None, None
    anchors = list(dict.fromkeys(anchor for head in reversed(anchors_by_head) for anchor in head))
    return anchors, [[anchors.index(anchor) for anchor in head] for head in anchors_by_head]
