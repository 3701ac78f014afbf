"""Split a TensorFlow or TFLite graph at its heads, and the result of translating the parts to ONNX."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from converter.frontends.source_node import SourceNode
from converter.graph.heads import OperatorRole
from converter.graph.topology import sort_topologically

TENSORFLOW_ROLES = {
    OperatorRole.CONV: ("Conv2D", "DepthwiseConv2dNative"),
    OperatorRole.BIAS: (
        "BiasAdd",
        "Add",
        "AddV2",
        "Sub",
        "Mul",
        *(f"FusedBatchNorm{v}" for v in ("", "V2", "V3")),
    ),
    OperatorRole.LAYOUT: ("Transpose", "Cast"),
    OperatorRole.SHAPE: ("Shape", "ShapeN", "Size", "Rank"),
    OperatorRole.FEATURE: ("Relu", "Relu6", "LeakyRelu", "MaxPool", "AvgPool", "Mean"),
    OperatorRole.SOFTMAX: ("Softmax",),
    OperatorRole.RESHAPE: ("Reshape",),
    OperatorRole.DENSE: ("MatMul",),
}
_DECODE_OPERATORS = {
    *("Const", "Cast", "Shape", "Range", "Fill", "Tile", "BroadcastTo", "GatherV2", "OnesLike", "ZerosLike"),
    *("Reshape", "Transpose", "ExpandDims", "Squeeze", "ReverseV2", "ConcatV2", "Pack", "Unpack", "Split"),
    *("SplitV", "Slice", "StridedSlice", "Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "FloorDiv"),
    *("Pow", "Square", "Neg", "Sqrt", "Maximum", "Minimum", "Sigmoid", "Exp", "Log", "Tanh", "Softplus"),
    *("Softmax", "Sum", "Conv2D", "MatMul", "BatchMatMulV2", "Size", "Prod", "Floor", "FloorMod"),
    "Reciprocal",
}
"""The TensorFlow operators that a decode consists of. None of them has state or calls a function."""


@dataclass(frozen=True)
class Translation:
    """A graph in two ONNX models, which keep the names of its image, its heads and its outputs."""

    network: bytes
    """From the image to the heads, which are its outputs."""
    postprocessing: bytes | None
    """The plain arithmetic after the heads, if there is any and it could be translated."""
    untranslated: list[SourceNode]
    """The other nodes after the heads, which are never evaluated."""
    outputs: list[str]
    image: str
    image_shape: list[int | None]
    directory: Path
    """Holds the network for the reference run, and in kernels.npz any weights that `network` leaves out."""


@dataclass(frozen=True)
class PostprocessingPartition:
    """The tensors after a graph's heads."""

    inputs: list[str]
    """The heads, and any other tensor of the network that `arithmetic` reads."""
    arithmetic: list[str]
    """The results and constants of decode operators. In topological order, as is `unsupported`."""
    unsupported: list[str]
    outputs: list[str]
    """The tensors of `arithmetic` that are graph outputs or inputs of `unsupported`."""


def partition_postprocessing(
    image: str,
    heads: Sequence[str],
    outputs: Sequence[str],
    get_inputs: Callable[[str], Collection[str]],
    get_op: Callable[[str], str],
) -> PostprocessingPartition:
    """Partition the tensors after `heads`. Shape arithmetic that the network also uses is in both."""
    network = {image}
    for name in sort_topologically(heads, get_inputs):
        if not network.isdisjoint(get_inputs(name)) and get_op(name) != "Shape":
            network.add(name)

    def list_ancestors(names: Sequence[str]) -> list[str]:
        return sort_topologically(names, lambda name: [] if name in network else get_inputs(name))

    computable, varying, unsupported = set(network), set(network), []
    for name in list_ancestors(outputs):
        if name in network:
            continue
        if get_op(name) not in _DECODE_OPERATORS or not computable.issuperset(get_inputs(name)):
            unsupported.append(name)
            continue
        computable.add(name)
        if not varying.isdisjoint(get_inputs(name)):
            varying.add(name)
    consumed = dict.fromkeys([*outputs, *(parent for name in unsupported for parent in get_inputs(name))])
    ends = [name for name in consumed if name in varying and name not in network]
    needed = list_ancestors(ends)
    inputs, arithmetic = ([name for name in needed if (name in network) == side] for side in (True, False))
    return PostprocessingPartition(inputs, arithmetic, unsupported, ends)
