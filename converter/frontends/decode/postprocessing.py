"""The part of a graph that follows the heads, evaluated as far as it is plain arithmetic.

Evaluation stops before NMS, sorting, custom operators and any node that needs a second graph input.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from converter.common.errors import InputError
from converter.frontends.image_input import from_nchw
from converter.frontends.operators import DATA_MOVEMENT_OPERATORS
from converter.frontends.source_graph import NetworkSubgraph, SourceGraph
from converter.frontends.source_node import SourceNode
from converter.graph.canonical import resize_graph_input
from converter.graph.tensors import LayoutTensor, TracedTensor, resolve_tensor
from converter.graph.topology import sort_topologically

_MAX_BROADCAST_GROWTH = 16
"""No decode makes a tensor this many times as large as its operands. A table of all overlaps does."""
_ELEMENTWISE_OPERATORS = {
    *("Identity", "Sigmoid", "Softplus", "Relu", "Exp", "Log", "Neg", "Reciprocal", "Sqrt", "Tanh"),
    *("Add", "Sum", "Sub", "Mul", "Div", "Pow", "Max", "Min"),
}


class PostprocessingSubgraph:
    """The nodes from the heads to the graph's outputs."""

    def __init__(self, graph: SourceGraph, network: NetworkSubgraph, outputs: Sequence[str]) -> None:
        self._network, self._outputs = network, set(outputs)
        # Arithmetic on shapes is done again even where the network shares it, since the size may change.
        known = graph.constants | {
            name: v for name, v in network.values.items() if isinstance(v, TracedTensor)
        }
        names = sort_topologically(outputs, lambda name: [] if name in known else graph.get_inputs(name))
        after = [name for name in names if name not in known and name in graph.producers]
        self._nodes = list(dict.fromkeys(graph.producers[name] for name in after))
        self._known_values = {name: known[name] for name in names if name in known}

    @property
    def operators(self) -> set[str]:
        return {node.op for node in self._nodes}

    def create_evaluator(self, size_wh: tuple[int, int]) -> PostprocessingEvaluator:
        traced = {
            name: resolve_tensor(value)
            for name, value in self._known_values.items()
            if isinstance(value, TracedTensor)
        }
        traced |= self._network.heads
        nodes = resize_graph_input([tensor.node for tensor in traced.values()], size_wh)
        tensors = {name: traced[name].with_node(node) for name, node in zip(traced, nodes, strict=True)}
        heads = {name: tensors[name] for name in self._network.heads}
        return PostprocessingEvaluator(
            self._nodes, self._known_values | tensors, heads, self._outputs, self._network.batch
        )


class PostprocessingEvaluator:
    """Evaluates a PostprocessingSubgraph at one input size."""

    def __init__(
        self,
        source_nodes: Sequence[SourceNode],
        known_values: Mapping[str, Any],
        heads: Mapping[str, LayoutTensor],
        outputs: set[str],
        batch: int,
    ) -> None:
        self._nodes, self._heads, self._batch = source_nodes, heads, batch
        self._constants = {"": None} | {
            name: _cast_half_to_float32(value) for name, value in known_values.items()
        }
        self.shapes = [head.node.shape for head in heads.values()]
        """The NCHW shapes of the last convolutions."""
        self.output_names = set(outputs)
        """The file's outputs, and after a run also the tensors that feed a node which was not evaluated."""
        self.skipped_nodes: list[SourceNode] = []
        """After a run, the nodes that depend on the logits and were not evaluated."""

    def compute_tensors(self, logits: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return every tensor that depends on the NCHW `logits`, in topological order."""
        varying = {
            name: from_nchw(values.repeat(self._batch, axis=0), head.axes)
            for (name, head), values in zip(self._heads.items(), logits, strict=True)
        }
        self.skipped_nodes = []
        for node in self._nodes:
            if all(name in self._constants for name in node.outputs):
                continue
            varying_inputs = [] if node.op == "Shape" else [name for name in node.inputs if name in varying]
            results = None
            if all(name in varying or name in self._constants for name in node.inputs):
                values = [varying[name] if name in varying else self._constants[name] for name in node.inputs]
                with np.errstate(all="ignore"):
                    results = (
                        _evaluate_on_logits(node, values, varying_inputs)
                        if varying_inputs
                        else _evaluate_on_constants(node, values)
                    )
            if results is not None:
                (varying if varying_inputs else self._constants).update(
                    zip(node.outputs, results, strict=False)
                )
            elif varying_inputs:
                self.output_names.update(varying_inputs)
                self.skipped_nodes.append(node)
        return varying


def _cast_half_to_float32(value: Any) -> Any:
    """Cast float16 to float32: half precision is too coarse to distinguish formulas."""
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float16 else value


def _evaluate_on_constants(node: SourceNode, values: list[Any]) -> list[np.ndarray] | None:
    if node.op == "Shape":
        values = [np.broadcast_to(np.float32(0), values[0].shape)]
    if any(isinstance(value, TracedTensor) for value in values):
        return None
    results = _evaluate_source_operator(node, values)
    return results and [_cast_half_to_float32(result) for result in results]


def _evaluate_source_operator(node: SourceNode, values: list[Any]) -> list[np.ndarray] | None:
    """Evaluate the source format's operator. Return None if it is missing or rejects the operands."""
    try:
        return node.evaluate_outputs(values)
    except InputError, LookupError, TypeError, ValueError:
        return None


def _evaluate_onnx_operator(op: str, operands: list[np.ndarray]) -> np.ndarray:
    """Evaluate an operator without attributes in float32, with ONNX's reference implementation."""
    from onnx.reference import ReferenceEvaluator  # Takes 0.2 s, and bare heads do not need it.

    feeds = {f"x{index}": np.asarray(operand, np.float32) for index, operand in enumerate(operands)}
    (result,) = ReferenceEvaluator(helper.make_node(op, list(feeds), ["y"])).run(None, feeds)
    return np.asarray(result)


def _broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return None for incompatible shapes, as when a constant grid was exported for another size."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _evaluate_on_logits(
    node: SourceNode, values: list[Any], varying_inputs: list[str]
) -> list[np.ndarray] | None:
    if any(isinstance(value, TracedTensor) for value in values):
        return None
    if node.op in _ELEMENTWISE_OPERATORS:
        shape = _broadcast_shapes(*map(np.shape, values))
        if shape is None or math.prod(shape) > _MAX_BROADCAST_GROWTH * max(map(np.size, values)):
            return None
        return [_evaluate_onnx_operator(node.op, values)]
    if node.op in _CUSTOM_EVALUATORS:
        result = _CUSTOM_EVALUATORS[node.op](node, values)
        return None if result is None else [result]
    if node.op == "Concat" or (
        node.op in (*DATA_MOVEMENT_OPERATORS, "Transpose") and varying_inputs == node.inputs[:1]
    ):
        return _evaluate_source_operator(node, values)
    return None


def _evaluate_softmax(node: SourceNode, values: list[Any]) -> np.ndarray | None:
    """Evaluate Softmax. ONNX's reference ignores that opsets before 13 flatten the axes from `axis` on."""
    x, axis = values[0], node.attrs["axis"]
    if not -x.ndim <= axis < x.ndim:
        return None
    axes = tuple(range(axis % x.ndim, x.ndim)) if node.attrs.get("flattens") else axis
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)


def _evaluate_pointwise_conv(node: SourceNode, values: list[Any]) -> np.ndarray | None:
    if values[0].ndim != 4 or values[1].shape[1:] != (values[0].shape[1], 1, 1):
        return None
    return _evaluate_onnx_operator("Conv", [value for value in values if value is not None])


def _evaluate_matmul(node: SourceNode, values: list[Any]) -> np.ndarray | None:
    left = values[0].mT if node.attrs.get("transA") else values[0]
    right = values[1].mT if node.attrs.get("transB") else values[1]
    if min(left.size, right.size) > 4096:
        return None  # Too large for a weighted sum of a box's bins or corners.
    try:
        return left @ right
    except ValueError:  # The shapes do not match at this input size.
        return None


def _evaluate_reduce_sum(node: SourceNode, values: list[Any]) -> np.ndarray | None:
    axes = np.ravel(node.get_argument(values, "axes", 1, range(values[0].ndim)))
    if not all(-values[0].ndim <= axis < values[0].ndim for axis in axes):
        return None
    return values[0].sum(tuple(axes), keepdims=bool(node.attrs.get("keepdims", 1)))


def _evaluate_scatter(node: SourceNode, values: list[Any]) -> np.ndarray | None:
    """Evaluate ScatterND, PyTorch's slice assignment. ONNX's reference loops over every index in Python."""
    result, indices, updates = values[0].copy(), values[1], values[2]
    index = tuple(np.moveaxis(indices, -1, 0))
    try:
        result[index] = updates
    except IndexError, ValueError:  # The indices were exported for another input size.
        return None
    return result


def _evaluate_cast(node: SourceNode, values: list[Any]) -> np.ndarray | None:
    return values[0] if helper.tensor_dtype_to_np_dtype(node.attrs["to"]).kind == "f" else None


_CUSTOM_EVALUATORS: dict[str, Callable[[SourceNode, list[Any]], np.ndarray | None]] = {
    "Softmax": _evaluate_softmax,
    "Conv": _evaluate_pointwise_conv,
    "MatMul": _evaluate_matmul,
    "ReduceSum": _evaluate_reduce_sum,
    "ScatterND": _evaluate_scatter,
    "Cast": _evaluate_cast,
    "Clip": lambda node, values: values[0].clip(
        node.get_argument(values, "min", 1, -np.inf), node.get_argument(values, "max", 2, np.inf)
    ),
}
