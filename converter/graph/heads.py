"""Finding a detector's raw heads from the topology alone, in a graph of any source format."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.graph.node import Node, list_nodes
from converter.graph.topology import sort_topologically


class OperatorRole(Enum):
    """What an operator means for the search."""

    CONV = auto()
    BIAS = auto()
    """A bias, batch norm or constant factor: still part of the convolution before it."""
    LAYOUT = auto()
    """Passes its values on, at most transposed."""
    RESHAPE = auto()
    SHAPE = auto()
    """Reads only the shape of its input."""
    FEATURE = auto()
    """A rectifier or pooling, which no raw head goes straight into."""
    SOFTMAX = auto()
    """As FEATURE. A convolution that reads one is part of the decode: YOLOv8's `dfl`."""
    DENSE = auto()
    OTHER = auto()


def find_heads[Key: Hashable](
    outputs: Iterable[Key], parents: Callable[[Key], Iterable[Key]], role: Callable[[Key], OperatorRole]
) -> list[Key]:
    """Return the convolutions that have no later convolution, each including its bias operators."""

    def list_data_inputs(key: Key) -> list[Key]:
        return [] if role(key) is OperatorRole.SHAPE else list(dict.fromkeys(parents(key)))

    keys = sort_topologically(outputs, list_data_inputs)
    consumers = defaultdict(list)
    for key in keys:
        for producer in list_data_inputs(key):
            consumers[producer].append(key)
    probabilities: set[Key] = set()
    convolutions = []
    for key in keys:
        follows_softmax = not probabilities.isdisjoint(list_data_inputs(key))
        if role(key) is OperatorRole.SOFTMAX or (
            follows_softmax and role(key) in (OperatorRole.LAYOUT, OperatorRole.RESHAPE)
        ):
            probabilities.add(key)
        elif role(key) is OperatorRole.CONV and not follows_softmax:
            convolutions.append(key)
    inner = set(
        sort_topologically(
            [producer for key in convolutions for producer in list_data_inputs(key)], list_data_inputs
        )
    )
    last = [key for key in convolutions if key not in inner]
    if not last:
        raise create_unsupported_head_error("it has no convolution")

    heads, activated = [], 0
    for key in last:
        head = key
        while len(consumers[key]) == 1 and role(consumers[key][0]) in (
            OperatorRole.BIAS,
            OperatorRole.LAYOUT,
        ):
            (key,) = consumers[key]
            head = key if role(key) is OperatorRole.BIAS else head
        activated += any(
            role(consumer) in (OperatorRole.FEATURE, OperatorRole.SOFTMAX) for consumer in consumers[key]
        )
        heads.append(head)
    if activated:
        kind = "a classifier" if activated == len(heads) else "the masks of a segmentation model"
        raise create_unsupported_head_error(
            f"a last convolution feeds an activation or pooling, as in {kind}"
        )
    if len(heads) == 1 and OperatorRole.DENSE in map(role, sort_topologically(heads, consumers.__getitem__)):
        raise create_unsupported_head_error("it ends in a dense layer, as a classifier does")
    return heads


def find_heads_by_operator(
    inputs: Iterable[str],
    outputs: Sequence[str],
    parents: Callable[[str], list[str]],
    op_of: Callable[[str], str],
    operators: Mapping[OperatorRole, Sequence[str]],
) -> list[str]:
    """Find the heads in a graph of primitive operators, where a bias needs a constant operand."""
    role_of = {op: role for role, ops in operators.items() for op in ops}
    varying = set(inputs)
    roles = {}
    for name in sort_topologically(outputs, parents):
        role = role_of.get(op_of(name), OperatorRole.OTHER)
        count = sum(producer in varying for producer in parents(name))
        roles[name] = OperatorRole.OTHER if role is OperatorRole.BIAS and count > 1 else role
        if count and role is not OperatorRole.SHAPE:
            varying.add(name)
    return find_heads(outputs, parents, roles.__getitem__)


def compute_head_strides(heads: Sequence[Node]) -> list[int]:
    """Return each head's stride in input pixels."""
    height, width = list_nodes(heads)[0].shape[2:]
    strides = []
    for head in heads:
        rows, columns = head.shape[2:]
        if rows * columns == 1 and len(heads) == 1:
            raise create_unsupported_head_error(
                "it gives one set of scores for the whole image, as a classifier does"
            )
        if height % rows or height * columns != width * rows:
            raise create_unsupported_head_error(
                f"a head of {columns}x{rows} cells does not tile its {width}x{height} input"
            )
        strides.append(height // rows)
    return strides


def create_unsupported_head_error(reason: str) -> InputError:
    return InputError(
        t"The model is no YOLO detector of a kind that can be converted: {reason}.",
        "Give a detector with the heads of YOLOv3, YOLOv5, YOLOX or YOLOv8; see docs/models.md.",
        ErrorCode.UNSUPPORTED_HEAD,
    )
