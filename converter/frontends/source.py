"""The result of every reader."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import HeadFormatName
from converter.frontends.decode.postprocessing import PostprocessingSubgraph
from converter.frontends.reference import Reference
from converter.graph.node import Node
from converter.runtime.spec import Resize


@dataclass(frozen=True)
class SourceModel:
    """A model cut at its heads. Lists run over `heads`, which are in the file's order."""

    format: str
    heads: list[Node]
    reference: Reference
    size_wh: tuple[int, int] | None = None
    head: HeadFormatName | None = None
    """The head format, if the file states it."""
    anchors: list[tuple[float, float]] | None = None
    masks: list[list[int]] | None = None
    scale_xy: list[float] | None = None
    class_count: int | None = None
    classes: list[str] | None = None
    resize: Resize | None = None
    nms_kind: str | None = None
    postprocessing: PostprocessingSubgraph | None = None
    """The nodes after the heads."""
    rebuilt: bool = False
    notes: list[str] = field(default_factory=list)


def to_anchor_pairs(numbers: Sequence[float]) -> list[tuple[float, float]]:
    return [(float(w), float(h)) for w, h in zip(numbers[::2], numbers[1::2], strict=True)]


def merge_anchors(
    heads: Sequence[tuple[Sequence[float], Sequence[int]]],
) -> tuple[list[tuple[float, float]] | None, list[list[int]] | None]:
    """Merge each head's (anchor values, mask) into one anchor list and masks that index it."""
    tables: list[list[tuple[float, float]]] = []
    masks = []
    for numbers, stored_mask in heads:
        if not numbers:
            return None, None
        mask = stored_mask or range(len(numbers) // 2)
        if len(numbers) % 2 or min(numbers) <= 0 or not 0 <= min(mask) <= max(mask) < len(numbers) // 2:
            raise InputError(
                t"The model gives a head the mask {list(mask)} and {len(numbers)} numbers for its anchors.",
                "Correct it: anchors are positive pairs, and a mask counts them from 0.",
                ErrorCode.MODEL_CORRUPT,
            )
        if to_anchor_pairs(numbers) not in tables:
            tables.append(to_anchor_pairs(numbers))
        offset = sum(map(len, tables[: tables.index(to_anchor_pairs(numbers))]))
        masks.append([offset + index for index in mask])
    return [anchor for table in tables for anchor in table], masks
