"""Parse a Keras model's JSON, and validate the fields that the conversion reads."""

import json
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from converter.frontends.keras.errors import MalformedModelError, translate_parser_errors
from converter.frontends.keras.topology import Json, LayerCall, unwrap_value

_MAX_JSON_DEPTH = 100

type Pair[Item] = Annotated[list[Item], Field(min_length=2, max_length=2)]
type _Numbers = float | list[float]


class _Entry(TypedDict):
    class_name: str
    config: Json | list[Json]
    name: NotRequired[str | None]
    inbound_nodes: NotRequired[list[list[Any] | Json]]


class _CommonConfig(TypedDict, total=False):
    layers: list[Json] | None
    arguments: Json | None


class _FunctionalConfig(TypedDict):
    layers: list[Json]
    input_layers: list[Any] | Json
    output_layers: list[Any] | Json


class _NodeDefinition(TypedDict):
    op: str
    attr: NotRequired[dict[str, Json]]


_CONVOLUTION_FIELDS = {
    "kernel_size": Pair[PositiveInt],
    "strides": Pair[PositiveInt],
    "padding": Literal["same", "valid"],
    "use_bias": bool | Literal[0, 1],
    "dilation_rate": NotRequired[Pair[PositiveInt]],
}
_POOLING_FIELDS = {"pool_size": Pair[PositiveInt], "strides": Pair[PositiveInt] | None, "padding": str}
_BATCH_NORM_FIELDS = {"epsilon": float, "scale": NotRequired[int | bool], "center": NotRequired[int | bool]}
_CONFIG_FIELDS: dict[str, dict[str, Any]] = {
    "Conv2D": {**_CONVOLUTION_FIELDS, "filters": PositiveInt},
    "Conv2DTranspose": {
        **_CONVOLUTION_FIELDS,
        "filters": PositiveInt,
        "output_padding": NotRequired[NonNegativeInt | Pair[NonNegativeInt] | None],
    },
    "DepthwiseConv2D": _CONVOLUTION_FIELDS,
    "SeparableConv2D": {**_CONVOLUTION_FIELDS, "filters": PositiveInt},
    "Dense": {"units": PositiveInt, "use_bias": bool | Literal[0, 1]},
    "BatchNormalization": _BATCH_NORM_FIELDS,
    "SyncBatchNormalization": _BATCH_NORM_FIELDS,
    "Normalization": {"mean": NotRequired[_Numbers | None], "variance": NotRequired[_Numbers | None]},
    "Rescaling": {"scale": _Numbers, "offset": _Numbers},
    "ReLU": {"max_value": NotRequired[float | None], "negative_slope": NotRequired[float]},
    "PReLU": {"shared_axes": NotRequired[list[int] | None]},
    "ELU": {"alpha": float},
    "MaxPooling2D": _POOLING_FIELDS,
    "AveragePooling2D": _POOLING_FIELDS,
    "UpSampling2D": {"size": Pair[PositiveInt]},
    "ZeroPadding2D": {"padding": Pair[Pair[NonNegativeInt]]},
    "Cropping2D": {"cropping": Pair[Pair[NonNegativeInt]]},
    "Reshape": {"target_shape": list[int]},
    "Permute": {"dims": list[PositiveInt]},
    "Concatenate": {"axis": int},
    "TFOpLambda": {"function": str},
    "SlicingOpLambda": {"function": str},
    "TensorFlowOpLayer": {
        "node_def": _NodeDefinition,
        "constants": dict[Annotated[str, Field(pattern=r"^[0-9]{1,4}$")], Any] | None,
    },
}
"""The type of each config field after `plain`, by layer class. Other fields are ignored."""


def validate_value(value: Any, expected_type: Any, description: str) -> Any:
    """Return `value`, or raise MalformedModelError that names the first field of the wrong type."""
    adapter = _get_adapter(expected_type)
    try:
        adapter.validate_python(value, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        field = "".join(f", field {part}" for part in first["loc"][:1])
        raise MalformedModelError(f"{description}{field}: {first['msg']}") from error
    return value


def parse_model_json(text: str | bytes) -> Json:
    """Parse a model's JSON, and validate the structure of the model and of each layer entry."""
    with translate_parser_errors(ValueError, RecursionError):
        model = json.loads(text)
    level = [model]
    for _ in range(_MAX_JSON_DEPTH):
        containers = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        level = [item for container in containers for item in container]
    if level:
        raise MalformedModelError(f"the JSON is nested more than {_MAX_JSON_DEPTH} levels deep")
    _validate_entry(model, "the model")
    return model


def validate_layer_config(call: LayerCall, *, is_keras3_operator: bool) -> None:
    """Validate the config of a layer that is converted. Layers after the heads may hold anything."""
    config, description = unwrap_value(call.config), f"the layer {call.path[-1]!r}"
    if not isinstance(config, dict):
        raise MalformedModelError(f"the config of {description} is not an object")
    if not call.parents and call.class_name == "InputLayer":
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        validate_value(shape, list[PositiveInt | None], f"the input shape of {description}")
    elif not call.parents:
        raise MalformedModelError(f"{description} has no input and is not an InputLayer")
    elif call.class_name in _CONFIG_FIELDS and not is_keras3_operator:
        validate_value(config, _create_config_type(call.class_name), description)


def _validate_entry(entry: Any, description: str) -> None:
    config = layers = validate_value(entry, _Entry, description)["config"]
    if isinstance(config, dict):
        layers = validate_value(config, _CommonConfig, description).get("layers") or []
        if "output_layers" in config:
            validate_value(config, _FunctionalConfig, description)
        if entry["class_name"].endswith("Lambda") and "function" not in config:
            raise MalformedModelError(f"{description} has no function")
        if entry["class_name"].endswith("PruneLowMagnitude"):
            _validate_entry(config.get("layer"), f"the layer wrapped by {description}")
            validate_value(config["layer"]["config"], Json, f"the config of the layer in {description}")
    elif not layers:
        raise MalformedModelError(f"the config of {description} is an empty list")
    for index, layer in enumerate(layers):
        layer_description = f"layer {index} of {description}"
        _validate_entry(layer, layer_description)
        if not layer.get("name"):
            name = layer["config"].get("name") if isinstance(layer["config"], dict) else None
            validate_value(name, str, f"the name of {layer_description}")


@cache
def _get_adapter(expected_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(expected_type)


@cache
def _create_config_type(class_name: str) -> Any:
    fields = dict.fromkeys(("groups", "depth_multiplier"), NotRequired[PositiveInt])
    return TypedDict(class_name, fields | _CONFIG_FIELDS[class_name])  # type: ignore[operator]
