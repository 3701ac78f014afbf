"""The reference for Keras: Keras itself builds the file's JSON, cut at the heads, and loads its weights.

It is given no module name, no stored function and no class that is not in the allowlists.
"""

import importlib
import inspect
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # noqa: TID251

from converter.frontends.keras.archive import PRUNED_PREFIX
from converter.frontends.keras.functions import LayerFunction
from converter.frontends.keras.layers import LAYERS
from converter.frontends.keras.model import KerasModel, open_model
from converter.frontends.keras.operators import get_operator_name, is_keras3_operator
from converter.frontends.keras.topology import (
    Json,
    LayerCall,
    get_layer_entries,
    get_layer_name,
    is_sequential,
    list_references,
    unwrap_value,
)

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "linear": lambda x: x,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "leaky": lambda x: tf.nn.leaky_relu(x, 0.1),
    "sigmoid": tf.sigmoid,
    "tanh": tf.tanh,
    "softplus": tf.nn.softplus,
    "elu": tf.nn.elu,
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "swish": lambda x: x * tf.sigmoid(x),
    "hard_sigmoid": lambda x: tf.nn.relu6(x + 3) / 6,
    "keras2_hard_sigmoid": lambda x: tf.clip_by_value(0.2 * x + 0.5, 0, 1),
    "hard_swish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "slope": tf.nn.leaky_relu,
    "scale": lambda x, factor: x * factor,
    "group": lambda x, groups, index: tf.split(x, groups, axis=-1)[index],
    "channels": lambda x, start, stop: x[..., start:stop],
    "cells": lambda x, row, column: x[:, row::2, column::2],
    "tf1_bilinear": lambda x, *scales: tf.compat.v1.image.resize_bilinear(x, tf.shape(x)[1:3] * scales),
    "shuffle": lambda x, groups: tf.gather(x, np.arange(x.shape[-1]).reshape(groups, -1).T.ravel(), axis=-1),
}


def run(
    images: np.ndarray, path: Path, architecture: Path | str | None, activations: Mapping[str, str]
) -> tuple[str, list[np.ndarray]]:
    source = open_model(path, architecture, activations)
    keras = importlib.import_module("keras" if source.network.keras3 else "tf_keras")
    paths = {call: call.path for call in source.network.required_calls}
    objects: dict[str, Any] = {}
    for call in {id(call.entries[-1]): call for call in source.network.required_calls}.values():
        _sanitize_layer(call, source, keras, objects)
    _cut_model(
        source.json,
        {id(entry) for call in source.network.required_calls for entry in call.entries},
        nested=False,
    )
    model_class = keras.Sequential if is_sequential(source.json) else keras.Model
    with keras.utils.custom_object_scope(objects):
        model = model_class.from_config(source.json["config"], custom_objects=objects)

    def get_layer(names: tuple[str, ...]) -> Any:
        layer = model
        for name in names:
            layer = layer.get_layer(name)
        return layer

    name = f"Keras {keras.__version__} on TensorFlow {tf.__version__}"
    # Keras would skip the masks of a pruned model.
    pruned = any(names[-1].startswith(PRUNED_PREFIX) for names in source.weights)
    if pruned or not (source.has_architecture and _load_weights(model, path)):
        name += ", with the weights as we matched them to layers"
        for names in set(paths.values()) & source.weights.keys():
            for variable, array in zip(get_layer(names).weights, source.weights[names], strict=False):
                variable.assign(array[()])

    outputs: dict[tuple[str, ...], list[np.ndarray]] = {paths[head]: [] for head in source.network.heads}
    for names, results in outputs.items():
        layer = get_layer(names)
        layer.call = partial(_call_and_record, layer.call, results)
    model(tf.constant(images.transpose(0, 2, 3, 1)), training=False)
    return name, [result for results in outputs.values() for result in results]


def _call_and_record(call: Callable[..., Any], outputs: list[np.ndarray], *args: Any, **kwargs: Any) -> Any:
    result = call(*args, **kwargs)
    if tf.executing_eagerly():
        outputs.append(result.numpy().transpose(0, 3, 1, 2))
    return result


def _load_weights(model: Any, path: Path) -> bool:
    """Return False if Keras cannot load `path` into the cut model, as when another version nested it."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
    link = Path("model.keras" if zipped else "model.h5")
    link.symlink_to(path)
    try:
        if zipped:
            model.load_weights(str(link))
        else:
            model.load_weights(str(link), by_name=True)
    except ValueError, KeyError:
        traceback.print_exc()
        return False
    return True


def _sanitize_layer(call: LayerCall, source: KerasModel, keras: Any, objects: dict[str, Any]) -> None:
    """Rewrite a layer's JSON so that it refers only to classes that this adds to `objects`."""
    entry, config, kind = call.entries[-1], call.config, call.class_name
    if get_operator_name(call):
        if is_keras3_operator(call):
            modules = (importlib.import_module(f"keras.src.ops.{name}") for name in ("numpy", "nn", "image"))
            kind = f"Operator{kind}"
            objects[kind] = next(getattr(m, call.class_name) for m in modules if hasattr(m, call.class_name))
        config.pop("dtype", None)
    else:
        kind = kind.removeprefix("Sync") if kind in LAYERS else "Activation"
        objects[kind] = getattr(keras.layers, kind)
        accepted = {*inspect.signature(objects[kind].__init__).parameters, "trainable", "batch_input_shape"}
        config = {
            key: "zeros" if key.endswith("_initializer") else unwrap_value(value)
            for key, value in config.items()
            if key in accepted and not key.endswith(("_regularizer", "_constraint", "dtype", "synchronized"))
        }
        for key in config.keys() & {"batch_shape", "batch_input_shape"}:
            config[key] = [None] * (len(config[key]) - 1) + config[key][-1:]
        if call in source.network.functions:
            config["activation"] = partial(_apply_function, source.network.functions[call])
        if call.class_name not in LAYERS:
            _drop_keywords(entry)
    name = get_layer_name(entry)
    connections = {key: entry[key] for key in entry.keys() & {"inbound_nodes"}}
    entry.clear()
    entry.update(name=name, class_name=kind, config={**config, "name": name}, **connections)


def _apply_function(function: LayerFunction, x: Any) -> Any:
    return _FUNCTIONS[function.name](x, *function.parameters)


def _drop_keywords(entry: Json) -> None:
    for node in entry.get("inbound_nodes", []):
        if isinstance(node, dict):
            node["kwargs"] = {}
        else:
            node[:] = [[*link[:3], {}] for link in node]


def _cut_model(model: Json, retained_ids: set[int], nested: bool) -> None:
    """Remove the layers after the heads. A nested model keeps the indices of its outputs."""
    entries = get_layer_entries(model) or []
    retained_entries = [entry for entry in entries if id(entry) in retained_ids]
    if isinstance(model["config"], list):
        model["config"] = {"name": "sequential"}
    old = model["config"]
    config = {
        "name": old.get("name", "model"),
        "layers": retained_entries,
        "trainable": old.get("trainable", True),
    }
    if "output_layers" in old:
        names = set(map(get_layer_name, retained_entries))
        inputs, outputs = (list_references(old[key]) for key in ("input_layers", "output_layers"))
        removed_nodes = [entry.get("inbound_nodes") for entry in entries if id(entry) not in retained_ids]
        ends = [k for k in dict.fromkeys([*outputs, *list_references(removed_nodes)]) if k.layer in names]
        if nested:
            outputs = [link if link.layer in names else ends[0] for link in outputs]
            ends = outputs + [link for link in ends if link not in outputs]
        config["input_layers"] = [list(link) for link in inputs if link.layer in names]
        config["output_layers"] = [list(link) for link in ends]
    for entry in retained_entries:
        if get_layer_entries(entry):
            _cut_model(entry, retained_ids, nested=True)
    for key in model.keys() - {"name", "inbound_nodes"}:
        del model[key]
    model.update(class_name="Functional" if "output_layers" in old else "Sequential", config=config)
