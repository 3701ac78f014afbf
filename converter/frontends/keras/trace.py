"""Trace the layers of a Keras model, up to its heads, into graph nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from converter.common.errors import InputError
from converter.frontends.image_input import DEFAULT_TRACE_SIZE, infer_image_layout
from converter.frontends.keras.errors import MalformedModelError
from converter.frontends.keras.functions import LayerFunction
from converter.frontends.keras.hdf5 import read_array
from converter.frontends.keras.layers import LAYERS, MERGE_LAYERS, apply_function, validate_weights
from converter.frontends.keras.operators import get_operator_name, run_operator
from converter.frontends.keras.topology import CallOutput, LayerCall, replace_leaves, unwrap_value
from converter.graph import tensors
from converter.graph.data_movement import NHWC
from converter.graph.node import Node, ShapeError, make_input
from converter.graph.topology import create_unsupported_operator_error

WeightSource = Callable[[LayerCall, int], list[Any]]
"""Returns the weights of a layer, given its input channel count."""


@dataclass(frozen=True)
class KerasNetwork:
    """The layer calls of a model, without its weights."""

    calls: list[LayerCall]
    heads: list[LayerCall]
    required_calls: list[LayerCall]
    """The heads and their ancestors in topological order, starting with the image input."""
    functions: dict[LayerCall, LayerFunction]
    """The activation of each needed layer that has one, and the replacements of Lambdas and custom layers."""

    @property
    def input_shape(self) -> list[int | None]:
        config = self.required_calls[0].config
        return unwrap_value(config.get("batch_shape") or config["batch_input_shape"])

    @property
    def keras3(self) -> bool:
        return is_keras3(self.required_calls[0])


def is_keras3(image_input: LayerCall) -> bool:
    return "batch_shape" in image_input.config


def trace_network(network: KerasNetwork, get_weights: WeightSource) -> list[Node]:
    """Return the node of each head. An error names the layer that caused it."""
    shape = network.input_shape
    axes, size = infer_image_layout(shape)
    source = tensors.LayoutTensor(make_input(size or DEFAULT_TRACE_SIZE, shape[axes.index(1)] or 3), axes)
    values: dict[LayerCall, Any] = {network.required_calls[0]: source}

    def get_port_value(port: CallOutput) -> Any:
        if port.call not in values:
            raise MalformedModelError(f"the layer {port.call.path[-1]!r} depends on its own output")
        value = values[port.call]
        if isinstance(value, list) and port.output >= len(value):
            raise MalformedModelError(f"the layer {port.call.path[-1]!r} has no output {port.output}")
        return value[port.output] if isinstance(value, list) else value

    for call in network.required_calls[1:]:
        args, kwargs = replace_leaves([call.args, call.kwargs], CallOutput, get_port_value)
        try:
            values[call] = _trace_call(call, args, kwargs, network, get_weights)
        except ShapeError as error:
            raise ShapeError(f"at {call.path[-1]!r}, {error}") from error
        except MalformedModelError as error:
            raise MalformedModelError(f"at the layer {call.path[-1]!r}, {error}") from error
        except InputError as error:
            location = f"It is at the layer {call.path[-1]!r} ({call.class_name})."
            raise InputError(f"{error.cause} {location}", error.remedy, error.code, error.values) from error
    return [tensors.get_node_in_layout(values[head], NHWC) for head in network.heads]


def _trace_call(
    call: LayerCall, args: list[Any], kwargs: dict[str, Any], network: KerasNetwork, get_weights: WeightSource
) -> Any:
    if call.config.get("data_format") == "channels_first":
        raise create_unsupported_operator_error("a channels_first layer")
    if operator := get_operator_name(call):
        return run_operator(call, operator, args, kwargs)
    if not args or not isinstance(value := args[0], tensors.TracedTensor):
        raise MalformedModelError("the first input is not a tensor")
    if call.class_name in LAYERS:
        if len(args) > 1 and call.class_name not in MERGE_LAYERS:
            raise MalformedModelError(f"a {call.class_name} has {len(args)} inputs, expected 1")
        config, weights = unwrap_value(call.config), list(map(read_array, get_weights(call, value.shape[-1])))
        validate_weights(call.class_name, config, weights)
        value = LAYERS[call.class_name](config, weights, *args)
    elif len(args) > 1:
        raise create_unsupported_operator_error("a Lambda or custom layer with several inputs")
    return apply_function(network.functions[call], value) if call in network.functions else value
