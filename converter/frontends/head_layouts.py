"""Group a model's last convolutions into heads, and list the layouts that fit their shapes and topology."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from converter.frontends.other_tasks import check_detection_task
from converter.graph.heads import compute_head_strides, create_unsupported_head_error
from converter.graph.node import Node
from converter.runtime.heads import list_head_formats
from converter.runtime.heads.base import HeadFormat

_MAX_ANCHOR_COUNT = 16
_SCORE_BIAS_THRESHOLD = -2.0
"""Score biases are initialized far below this logit and box biases above it. Training keeps them there."""


@dataclass(frozen=True)
class HeadLayoutCandidate:
    """One interpretation of the outputs at a stride as a head."""

    stride: int
    head_format: HeadFormat
    outputs: tuple[int, ...]
    """Indices into the model's last convolutions, in the order of the head format's layout."""
    anchor_count: int
    """0 for an anchor-free head format."""
    class_count: int


def list_layout_candidates(
    outputs: Sequence[Node], later_operators: Collection[str] = ()
) -> list[list[HeadLayoutCandidate]]:
    """Return the layouts that fit each stride: strides in descending order, layouts by likelihood."""
    groups = defaultdict(list)
    for index, stride in enumerate(compute_head_strides(outputs)):
        groups[stride].append(index)
    check_detection_task(
        {stride: [outputs[i] for i in group] for stride, group in groups.items()}, later_operators
    )
    heads = []
    for stride in sorted(groups, reverse=True):
        candidates = list(_iter_candidates(stride, groups[stride], outputs))
        if not candidates:
            channels = [outputs[index].channels for index in groups[stride]]
            if len(channels) == 2 and 4 in channels:
                raise create_unsupported_head_error(
                    "its boxes have four channels and no objectness, as in YOLOv6 and end-to-end YOLO26"
                )
            counts = " + ".join(map(str, channels))
            raise create_unsupported_head_error(
                f"at stride {stride} it ends in {counts} channels, which match no head format"
            )
        heads.append(sorted(candidates, key=lambda candidate: _compute_penalties(candidate, outputs)))
    if len({len(head[0].outputs) for head in heads}) > 1:
        raise create_unsupported_head_error("it has more outputs at one stride than at another")
    return heads


def _iter_candidates(stride: int, group: list[int], outputs: Sequence[Node]) -> Iterator[HeadLayoutCandidate]:
    total = sum(outputs[index].channels for index in group)
    for head_format in list_head_formats():
        for anchor_count in range(_MAX_ANCHOR_COUNT, 0, -1) if head_format.uses_anchors else [0]:
            class_count = head_format.infer_class_count(total, anchor_count)
            if class_count is None:
                continue
            layout = head_format.get_layout(anchor_count, class_count)
            for order in permutations(group) if len(layout) == len(group) else ():
                if [outputs[index].channels for index in order] == list(layout.values()):
                    yield HeadLayoutCandidate(stride, head_format, order, anchor_count, class_count)


def _compute_penalties(candidate: HeadLayoutCandidate, outputs: Sequence[Node]) -> tuple[bool, bool]:
    """Return the evidence against `candidate`, strongest first. Ties keep the file's output order."""
    layout = candidate.head_format.get_layout(candidate.anchor_count, candidate.class_count)
    nodes = {role: outputs[index] for role, index in zip(layout, candidate.outputs, strict=True)}
    if "box" not in nodes:
        return False, False
    (branch, bias), objectness = _get_input_and_bias(nodes["box"]), nodes.get("objectness")
    return objectness is not None and _get_input_and_bias(objectness)[
        0
    ] is not branch, bias < _SCORE_BIAS_THRESHOLD


def _get_input_and_bias(output: Node) -> tuple[Node, float]:
    """Return the input and the mean bias of an output's Conv, including Affine nodes after it."""
    bias = 0.0
    while output.op == "Affine":
        output, bias = output.inputs[0], bias + float(output.inputs[2].mean())
    return output.inputs[0], bias + float(output.inputs[2].mean()) if output.op == "Conv" else bias
