"""ONNX's operators, of any opset, applied to traced tensors and constants."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx

from converter.frontends.source_node import SourceNode
from converter.frontends.spatial_operators import SPATIAL_OPERATORS
from converter.graph import layers, tensors
from converter.graph.data_movement import NCHW
from converter.graph.node import OPSET, ShapeError, make_node
from converter.graph.tensors import LayoutTensor, RearrangedTensor, TracedTensor
from converter.graph.topology import create_unsupported_operator_error

DATA_MOVEMENT_OPERATORS = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Tile", "Expand"),
    *("Slice", "Gather", "Split", "SpaceToDepth"),
}
_ELEMENTWISE = {
    *("Abs", "Elu", "Erf", "Exp", "Log", "Reciprocal", "Relu", "Selu"),
    *("Sigmoid", "Softplus", "Softsign", "Sqrt", "Tanh"),
}


def trace_node(node: SourceNode, values: list[Any]) -> list[Any]:
    """Return the node's outputs: arrays if all inputs are constant, otherwise traced tensors."""
    traced = [isinstance(value, TracedTensor) for value in values]
    if node.op == "Shape" and traced[0]:
        values, traced = [np.broadcast_to(np.float32(0), values[0].shape)], [False]
    if not any(traced):
        return node.evaluate_outputs(values)
    if node.op in DATA_MOVEMENT_OPERATORS and not any(traced[1:]):
        numbers = node.evaluate_outputs([tensors.get_flat_indices(values[0]), *values[1:]])
        return [RearrangedTensor(values[0].node, part) for part in numbers]
    return [_OPERATORS.get(node.op, _copy_operator)(node, values)]


def _copy_operator(node: SourceNode, values: list[Any]) -> LayoutTensor:
    """Copy an operator that has no translation, if opset 11 has it and its input layout allows."""
    unsupported_error = create_unsupported_operator_error(f"the operator {node.op}")
    first = tensors.resolve_tensor(next(value for value in values if isinstance(value, TracedTensor)))
    if node.op not in _ELEMENTWISE and (not first.has_layout(NCHW) or "max" in node.op):
        raise unsupported_error  # LogSoftmax and Hardmax changed their meaning in opset 13.
    if not onnx.defs.has(node.op, OPSET) or len(node.outputs) > 1:
        raise unsupported_error
    inputs = [
        tensors.get_node_in_layout(value, first.axes)
        if isinstance(value, TracedTensor)
        else _cast_to_float32(value)
        for value in values
        if value is not None
    ]
    try:
        return first.with_node(make_node(node.op, *inputs, **node.attrs))
    except ShapeError as error:
        raise unsupported_error from error


def _cast_to_float32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _make_elementwise_tracer(build: Callable[..., Any]) -> Callable[[SourceNode, list[Any]], LayoutTensor]:
    def trace_elementwise(node: SourceNode, values: list[Any]) -> LayoutTensor:
        tensor = tensors.resolve_tensor(values[0])
        return tensor.with_node(build(tensor.node, partial(node.get_argument, values)))

    return trace_elementwise


def _trace_reduce(node: SourceNode, values: list[Any]) -> LayoutTensor:
    axes = np.ravel(node.get_argument(values, "axes", 1, range(len(values[0].shape)))).tolist()
    return tensors.reduce_tensor(node.op, values[0], axes, bool(node.attrs.get("keepdims", 1)))


def _trace_softmax(node: SourceNode, values: list[Any]) -> LayoutTensor:
    axis = node.attrs["axis"]
    if node.attrs.get("flattens") and math.prod(values[0].shape[axis:]) != values[0].shape[axis]:
        raise create_unsupported_operator_error("a softmax over several axes")
    return tensors.apply_softmax(values[0], axis)


def _trace_matmul(node: SourceNode, values: list[Any]) -> LayoutTensor:
    if node.op == "MatMul" and all(isinstance(value, TracedTensor) for value in values):
        transpose_flags = [node.attrs.get(key) for key in ("transA", "transB")]
        return tensors.multiply_matrices(
            *(
                tensors.transpose_tensor(x, (0, 1, 3, 2)) if is_transposed else x
                for x, is_transposed in zip(values, transpose_flags, strict=True)
            )
        )
    weights = node.get_argument(values, "weight", 1) * node.attrs.get("alpha", 1)
    if node.attrs.get("transA") or weights.ndim != 2:
        raise create_unsupported_operator_error("a matrix product")
    product = tensors.apply_dense(values[0], weights.T if node.attrs.get("transB") else weights)
    return tensors.apply_elementwise(
        "Add", product, node.get_argument(values, "bias", 2, 0) * node.attrs.get("beta", 1)
    )


def _trace_concat(node: SourceNode, values: list[Any]) -> TracedTensor:
    if not all(isinstance(value, TracedTensor) for value in values):
        raise create_unsupported_operator_error("a concatenation with a constant")
    return tensors.concatenate_tensors(values, node.attrs["axis"])


def _trace_cast(node: SourceNode, values: list[Any]) -> TracedTensor:
    if onnx.helper.tensor_dtype_to_np_dtype(node.attrs["to"]).kind != "f":
        raise create_unsupported_operator_error("a cast to an integer type")
    return values[0]


def _trace_batch_norm(node: SourceNode, values: list[Any]) -> LayoutTensor:
    tensor = tensors.resolve_tensor(values[0])
    gamma, beta, mean, variance = (
        node.get_argument(values, "statistic", position) for position in (1, 2, 3, 4)
    )
    epsilon = node.attrs.get("epsilon", 1e-5)
    return tensor.with_node(
        layers.make_batch_norm(tensors.get_node_in_layout(tensor, NCHW), gamma, beta, mean, variance, epsilon)
    )


def _trace_arithmetic(node: SourceNode, values: list[Any]) -> LayoutTensor:
    return reduce(partial(tensors.apply_elementwise, "Add" if node.op == "Sum" else node.op), values)


_OPERATORS: dict[str, Callable[[SourceNode, list[Any]], TracedTensor]] = {
    **SPATIAL_OPERATORS,
    **dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu"), _trace_arithmetic),
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceSum"), _trace_reduce),
    **dict.fromkeys(("Gemm", "MatMul"), _trace_matmul),
    **dict.fromkeys(("Identity", "Dropout"), lambda _, values: values[0]),
    "Softmax": _trace_softmax,
    "BatchNormalization": _trace_batch_norm,
    "Concat": _trace_concat,
    "Cast": _trace_cast,
    "Transpose": lambda node, values: tensors.transpose_tensor(
        values[0], node.get_argument(values, "perm", 1, (3, 2, 1, 0))
    ),
    "Neg": _make_elementwise_tracer(lambda x, _: layers.make_affine(x, -1)),
    "LeakyRelu": _make_elementwise_tracer(lambda x, get: layers.make_leaky_relu(x, get("alpha", 1, 0.01))),
    "Clip": _make_elementwise_tracer(
        lambda x, get: layers.make_clip(x, *np.ravel([get("min", 1, -np.inf), get("max", 2, np.inf)]))
    ),
    "HardSigmoid": _make_elementwise_tracer(
        lambda x, get: layers.make_hard_sigmoid(x, get("alpha", 1, 0.2), get("beta", 2, 0.5))
    ),
    "HardSwish": _make_elementwise_tracer(lambda x, _: layers.ACTIVATIONS["hard_swish"](x)),
    "Mish": _make_elementwise_tracer(lambda x, _: layers.ACTIVATIONS["mish"](x)),
    "Swish": _make_elementwise_tracer(
        lambda x, get: make_node("Mul", x, make_node("Sigmoid", layers.make_affine(x, get("alpha", 1, 1))))
    ),
}
