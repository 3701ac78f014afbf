"""The graph that ONNX, TensorFlow, TFLite and OpenVINO files are read into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from converter.common.errors import InputError
from converter.frontends.image_input import DEFAULT_TRACE_SIZE, infer_image_layout, require_single_input
from converter.frontends.operators import trace_node
from converter.frontends.source_node import SourceNode
from converter.graph.heads import OperatorRole, find_heads_by_operator
from converter.graph.node import Node, ShapeError, make_input
from converter.graph.tensors import LayoutTensor, RearrangedTensor, resolve_tensor
from converter.graph.topology import sort_topologically

_ROLES = {
    OperatorRole.CONV: ("Conv",),
    OperatorRole.BIAS: ("BatchNormalization", "Add", "Sub", "Mul", "Div"),
    OperatorRole.LAYOUT: ("Transpose", "Identity", "Cast", "Dropout", "Flatten"),
    OperatorRole.SHAPE: ("Shape", "Size"),
    OperatorRole.FEATURE: (
        *("Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Mish"),
        *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"),
    ),
    OperatorRole.SOFTMAX: ("Softmax",),
    OperatorRole.RESHAPE: ("Reshape",),
    OperatorRole.DENSE: ("Gemm", "MatMul"),
}


@dataclass(frozen=True)
class NetworkSubgraph:
    """The part of a source graph from its image input to its heads."""

    image: str
    image_axes: tuple[int, ...]
    size_wh: tuple[int, int] | None
    batch: int
    heads: dict[str, LayoutTensor]
    values: dict[str, Any]
    """Every constant and traced tensor up to the heads, by name."""

    @property
    def nodes(self) -> list[Node]:
        return [head.node for head in self.heads.values()]

    @property
    def layouts(self) -> dict[str, tuple[int, ...]]:
        """The axes of the image and of each head in the source, the image first."""
        return {self.image: self.image_axes} | {name: head.axes for name, head in self.heads.items()}


@dataclass
class SourceGraph:
    """A source graph, indexed by tensor name."""

    inputs: dict[str, list[int | None]] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    producers: dict[str, SourceNode] = field(default_factory=dict)

    def add_node(self, node: SourceNode) -> None:
        self.producers.update(dict.fromkeys(filter(None, node.outputs), node))

    def get_inputs(self, name: str) -> list[str]:
        return list(filter(None, self.producers[name].inputs)) if name in self.producers else []

    def find_heads(self, outputs: Sequence[str]) -> list[str]:
        def get_op(name: str) -> str:
            return self.producers[name].op if name in self.producers else ""

        return find_heads_by_operator(self.inputs, outputs, self.get_inputs, get_op, _ROLES)

    def trace_network(self, heads: Sequence[str]) -> NetworkSubgraph:
        names = sort_topologically(heads, self.get_inputs)
        source = require_single_input([name for name in names if name in self.inputs])
        axes, size = infer_image_layout(self.inputs[source])
        batch = (self.inputs[source][0] or 1) if 0 in axes else 1
        pixels = make_input(size or DEFAULT_TRACE_SIZE, self.inputs[source][axes.index(1)] or 3)
        values: dict[str, Any] = {**self.constants, source: LayoutTensor(pixels, axes), "": None}
        for name in names:
            if name not in values:
                node = self.producers[name]
                values.update(zip(node.outputs, self._trace_node(node, values, batch), strict=False))
                values[""] = None
        return NetworkSubgraph(
            source, axes, size, batch, {name: resolve_tensor(values[name]) for name in heads}, values
        )

    def _trace_node(self, node: SourceNode, values: dict[str, Any], batch: int) -> list[Any]:
        """Trace one node. An error names it, and its producer if that only rearranges data."""
        try:
            return trace_node(node, [values[name] for name in node.inputs])
        except (InputError, ShapeError) as error:
            location = f"{node.op} {node.name!r}"
            for name in node.inputs:
                if isinstance(values[name], RearrangedTensor):
                    location += f", which reads {self.producers[name].op} {self.producers[name].name!r}"
                    break
            if isinstance(error, ShapeError):
                raise ShapeError(f"{error}, in the node {location}") from error
            remedy = error.remedy
            if node.op == "Reshape" and batch > 1:
                remedy = f"The file is for batches of {batch} images. Export it with a batch size of 1."
            raise InputError(
                f"{error.cause} The node is {location}.", remedy, error.code, error.values
            ) from error
