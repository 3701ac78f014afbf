"""Operators that were applied directly to Keras tensors, such as `x + 3` or `tf.nn.relu6(x)`.

TensorFlow 2.0 to 2.3 store them as TensorFlowOpLayer, later ones as TFOpLambda, and Keras 3 as classes.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from converter.frontends.keras.errors import MalformedModelError, translate_parser_errors
from converter.frontends.keras.functions import LayerFunction
from converter.frontends.keras.layers import (
    LAYERS,
    apply_function,
    concatenate_tensors,
    get_resize_mode,
    validate_axes,
)
from converter.frontends.keras.schema import Pair, validate_value
from converter.frontends.keras.topology import LayerCall, unwrap_value
from converter.graph import layers, tensors
from converter.graph.data_movement import NHWC
from converter.graph.tensors import LayoutTensor, TracedTensor
from converter.graph.topology import create_unsupported_operator_error

_OPERATOR_ALIASES = {
    "addv2": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "truedivide": "divide",
    "realdiv": "divide",
    "concatv2": "concat",
    "concatenate": "concat",
    "maxpool2d": "maxpool",
    "silu": "swish",
    "hardsilu": "hardswish",
    "reducemean": "mean",
    "resizenearestneighbor": "nearest",
}
_CONSTANT_OPERATORS: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
}


def get_operator_name(call: LayerCall) -> str | None:
    """Return the call's key in OPERATORS, or None if the call is a layer."""
    if call.class_name in ("TFOpLambda", "SlicingOpLambda"):
        name = call.config["function"].rpartition(".")[2]
    elif call.class_name == "TensorFlowOpLayer":
        name = call.config["node_def"]["op"]
    elif is_keras3_operator(call):
        name = call.class_name
    else:
        return None
    name = name.lower().replace("_", "")
    name = _OPERATOR_ALIASES.get(name, name)
    if name not in OPERATORS:
        raise create_unsupported_operator_error(f"the operator {name} (in the layer {call.path[-1]!r})")
    return name


def is_keras3_operator(call: LayerCall) -> bool:
    nodes = call.entries[-1].get("inbound_nodes")
    return bool(nodes) and "args" in nodes[0] and "trainable" not in call.config  # type: ignore[index]


def run_operator(call: LayerCall, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if call.class_name == "TensorFlowOpLayer":
        for position, constant in sorted((int(k), v) for k, v in (call.config["constants"] or {}).items()):
            args.insert(position, constant)
        attributes = call.config["node_def"].get("attr", {})
        kwargs = {key: next(iter(value.values())) for key, value in attributes.items() if value}
        if name == "concat":
            kwargs["axis"] = args.pop()
        if name == "split":
            split_count = _convert_to_array(kwargs.get("num_split"), int).tolist()
            kwargs = {"axis": args.pop(0), "num_or_size_splits": split_count}
    elif is_keras3_operator(call):
        kwargs = {**unwrap_value(call.config), **kwargs}
    operator = OPERATORS[name]
    signature = inspect.signature(operator)
    with translate_parser_errors(TypeError):
        bound = signature.bind(*args, **kwargs)
    if (
        name not in ("getitem", "identity")
        and "x" in bound.arguments
        and not isinstance(bound.arguments["x"], TracedTensor)
    ):
        raise MalformedModelError(f"the input of {name} is not a tensor")
    return operator(*args, **kwargs)


def _convert_to_array(value: Any, dtype: type) -> np.ndarray:
    if value is None:
        raise MalformedModelError("a numeric argument is null")
    with translate_parser_errors(TypeError, ValueError, OverflowError):
        return np.asarray(value, dtype)


def _apply_binary(op: str, /, *args: Any, **kwargs: Any) -> Any:
    operands = [*args, *(kwargs[key] for key in ("x", "x1", "y", "x2") if key in kwargs)]
    if len(operands) != 2:
        raise MalformedModelError(f"{op} has {len(operands)} operands, expected 2")
    for operand in operands:
        if not isinstance(operand, TracedTensor) and not _convert_to_array(operand, float).size:
            raise MalformedModelError(f"an operand of {op} is empty")
    left, right = operands
    if isinstance(left, TracedTensor) or isinstance(right, TracedTensor):
        return tensors.apply_elementwise(op, left, right)
    operator = _CONSTANT_OPERATORS[op]
    with translate_parser_errors(TypeError, ValueError):
        return operator(left, right)


def _apply_activation(name: str, x: TracedTensor, /, **_: Any) -> TracedTensor:
    return apply_function(LayerFunction(name), x)


def _apply_leaky_relu(
    x: TracedTensor, alpha: float = 0.2, negative_slope: float | None = None, **_: Any
) -> TracedTensor:
    slope = validate_value(alpha if negative_slope is None else negative_slope, float, "the slope")
    return apply_function(LayerFunction("slope", (slope,)), x)


def _apply_split(
    x: TracedTensor, num_or_size_splits: Any = None, axis: int = 0, **kwargs: Any
) -> list[TracedTensor]:
    cuts = kwargs.get("indices_or_sections") or num_or_size_splits
    validate_axes(x, [axis])
    cuts = validate_value(_convert_to_array(cuts, int).tolist(), PositiveInt | list[int], "the split sizes")
    if isinstance(num_or_size_splits, list):
        cuts = np.cumsum(cuts)[:-1]
    indices = tensors.get_flat_indices(x)
    with translate_parser_errors(ValueError):
        parts = np.split(indices, cuts, axis)
    return [tensors.RearrangedTensor(x.node, part) for part in parts]


def _apply_getitem(x: Any, key: Any = None, slice_spec: Any = None, **_: Any) -> Any:
    key = slice_spec if key is None else key
    key = tuple(key) if isinstance(key, list) else key
    array = tensors.get_flat_indices(x) if isinstance(x, TracedTensor) else x
    with translate_parser_errors(IndexError, TypeError, ValueError):
        selected = np.asarray(array)[key]
    return tensors.RearrangedTensor(x.node, selected) if isinstance(x, TracedTensor) else selected


def _apply_pad(x: TracedTensor, paddings: Any, **_: Any) -> TracedTensor:
    pairs = _convert_to_array(paddings, int).tolist()
    if len(validate_value(pairs, list[Pair[NonNegativeInt]], "paddings")) != len(x.shape):
        raise MalformedModelError(f"paddings has {len(pairs)} pairs for a tensor of rank {len(x.shape)}")
    return tensors.pad_with_zeros(x, *np.transpose(pairs))


def _apply_resize(x: TracedTensor, size: Any, method: str = "bilinear", **kwargs: Any) -> TracedTensor:
    validate_value(_convert_to_array(size, float).tolist(), Pair[PositiveFloat], "size")
    node = tensors.get_node_in_layout(x, NHWC)
    mode = get_resize_mode(kwargs.get("interpolation", method))
    return LayoutTensor(layers.make_resize(node, np.divide(size, node.shape[2:]).tolist(), mode), NHWC)


def _apply_max_pool(x: TracedTensor, ksize: int, strides: int, padding: str, **_: Any) -> TracedTensor:
    validate_value([ksize, strides], list[PositiveInt | list[PositiveInt]], "ksize and strides")
    validate_value(padding, str, "padding")
    size, steps = ([v, v] if isinstance(v, int) else v[1:3] if len(v) == 4 else v for v in (ksize, strides))
    validate_value([size, steps], list[Pair[PositiveInt]], "ksize and strides")
    return LAYERS["MaxPooling2D"]({"pool_size": size, "strides": steps, "padding": padding.lower()}, [], x)


def _apply_mean(
    x: TracedTensor, axis: Any, keepdims: bool = False, keep_dims: bool = False, **_: Any
) -> TracedTensor:
    axes = _convert_to_array(axis, int).ravel().tolist()
    validate_axes(x, axes)
    return tensors.reduce_tensor("ReduceMean", x, axes, keepdims or keep_dims)


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": partial(_apply_binary, "Add"),
    "subtract": partial(_apply_binary, "Sub"),
    "multiply": partial(_apply_binary, "Mul"),
    "divide": partial(_apply_binary, "Div"),
    "maximum": partial(_apply_binary, "Max"),
    **{
        name.replace("_", ""): partial(_apply_activation, name)
        for name in ("relu", "relu6", "sigmoid", "tanh", "softplus", "swish", "hard_swish", "hard_sigmoid")
    },
    "leakyrelu": _apply_leaky_relu,
    "identity": lambda x, **_: x,
    "shape": lambda x, **_: np.array(x.shape),
    "concat": lambda *parts, axis, **_: concatenate_tensors(parts, axis),
    "split": _apply_split,
    "getitem": _apply_getitem,
    "pad": _apply_pad,
    "resize": _apply_resize,
    "nearest": lambda x, size, **_: _apply_resize(x, size, "nearest"),
    "maxpool": _apply_max_pool,
    "mean": _apply_mean,
}
