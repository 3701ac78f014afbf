"""Open a Keras file and cut it at its heads, for both the conversion and the reference run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import read_text
from converter.frontends.image_input import require_single_input
from converter.frontends.keras.archive import Archive, Weights, open_archive
from converter.frontends.keras.errors import MalformedModelError
from converter.frontends.keras.functions import FunctionRecognizer, LayerFunction
from converter.frontends.keras.layers import LAYERS
from converter.frontends.keras.operators import get_operator_name, is_keras3_operator
from converter.frontends.keras.pairing import pair_weights
from converter.frontends.keras.schema import parse_model_json, validate_layer_config
from converter.frontends.keras.standard import match_standard_network
from converter.frontends.keras.topology import Json, LayerCall, flatten_model, unwrap_value
from converter.frontends.keras.trace import KerasNetwork, is_keras3
from converter.frontends.keras.weights import match_weights_by_name
from converter.frontends.keras.wrappers import unwrap_model
from converter.graph.heads import OperatorRole, create_unsupported_head_error, find_heads
from converter.graph.topology import sort_topologically

_CONVOLUTIONS = ("Conv2D", "Conv2DTranspose", "DepthwiseConv2D", "SeparableConv2D")
_RECTIFIERS = ("relu", "relu6", "leaky_relu")
_STANDALONE_KERAS_VERSION = re.compile(r"2\.[23]\.\d")
"""The versions before tf.keras, whose bilinear upsampling works from cells' corners, not their centers."""


@dataclass(frozen=True)
class KerasModel:
    """A network with its weights, and where its architecture came from."""

    json: Json
    has_architecture: bool
    """The file holds the JSON as well as the weights."""
    standard: str | None
    """The name of the standard architecture that was supplied, if any."""
    network: KerasNetwork
    weights: Weights


def open_model(path: Path, architecture: Path | str | None, activations: Mapping[str, str]) -> KerasModel:
    archive = open_archive(path)
    if not archive.layers:
        raise MalformedModelError("it holds no layers with weights")
    if archive.model is not None:
        unwrap_model(archive.model, archive.uses_counted_paths)
        calls, outputs = flatten_model(archive.model)
        weights = match_weights_by_name(archive, calls)
        return KerasModel(
            archive.model, True, None, _cut_network(calls, outputs, activations, archive, weights), weights
        )
    if isinstance(architecture, Path):
        model, network = _read_architecture(architecture, activations, archive)
        return KerasModel(model, False, None, network, pair_weights(archive, network))
    standard, blueprint, weights = match_standard_network(archive, architecture)
    network = _cut_network(*flatten_model(blueprint.model), activations, archive, weights)
    return KerasModel(blueprint.model, False, standard, network, weights)


def _cut_network(
    calls: list[LayerCall],
    outputs: list[LayerCall],
    activations: Mapping[str, str],
    archive: Archive,
    weights: Weights,
) -> KerasNetwork:
    heads = find_heads(outputs, lambda call: call.parents, _get_role)
    for head in heads:
        if head.config.get("activation") == "sigmoid":
            head.config["activation"] = "linear"
        if head.config.get("activation") not in (None, "linear"):
            raise create_unsupported_head_error(
                f"its last convolution, {head.path[-1]!r}, has an activation, as in a classifier"
            )
    needed = sort_topologically(heads, lambda call: call.parents)
    for call in needed:
        validate_layer_config(call, is_keras3_operator=is_keras3_operator(call))
    require_single_input([call.path[-1] for call in needed if not call.parents])
    recognizer = FunctionRecognizer(activations, is_keras3(needed[0]), needed)
    standalone = _STANDALONE_KERAS_VERSION.fullmatch(archive.keras_version)
    functions = {}
    for call in needed:
        if call.class_name not in LAYERS and get_operator_name(call) is None:
            if call.path in weights:
                raise InputError(
                    t"The layer {call.path[-1]!r} is a {call.class_name} with weights, which is not read.",
                    "Export the model as a SavedModel or ONNX, and give that.",
                    ErrorCode.UNSUPPORTED_OPERATOR,
                )
            functions[call] = recognizer.identify_layer(call)
        elif (
            standalone
            and call.class_name == "UpSampling2D"
            and call.config.get("interpolation") == "bilinear"
        ):
            functions[call] = LayerFunction("tf1_bilinear", tuple(unwrap_value(call.config["size"])))
            call.entries[-1]["class_name"] = "Activation"
        elif "activation" in call.config:
            functions[call] = recognizer.identify_activation(call)
    return KerasNetwork(calls, heads, needed, functions)


def _read_architecture(
    path: Path, activations: Mapping[str, str], archive: Archive
) -> tuple[Json, KerasNetwork]:
    text = read_text(path, "architecture", 1 << 25)
    try:
        model = parse_model_json(text)
        unwrap_model(model, archive.uses_counted_paths)
        return model, _cut_network(*flatten_model(model), activations, archive, {})
    except MalformedModelError as error:
        raise InputError(
            t"The architecture {path} is not valid Keras JSON: {error}.",
            "Write it with model.to_json().",
            ErrorCode.MODEL_CORRUPT,
        ) from error


def _get_role(call: LayerCall) -> OperatorRole:
    kind, activation = call.class_name, call.config.get("activation")
    if kind in _CONVOLUTIONS:
        return OperatorRole.CONV
    if kind.endswith("BatchNormalization"):
        return OperatorRole.BIAS
    if kind in ("InputLayer", "Dropout", "Flatten") or (kind == "Activation" and activation == "linear"):
        return OperatorRole.LAYOUT
    if kind in ("Reshape", "Permute"):
        return OperatorRole.RESHAPE
    if kind == "Softmax" or activation == "softmax":
        return OperatorRole.SOFTMAX
    if "Pooling" in kind or kind in ("ReLU", "LeakyReLU") or activation in _RECTIFIERS:
        return OperatorRole.FEATURE
    return OperatorRole.DENSE if kind == "Dense" else OperatorRole.OTHER
