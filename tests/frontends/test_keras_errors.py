"""A malformed Keras file raises InputError, and a bug in the reader is not reported as one."""

import copy
import json
import random
import zipfile

import h5py
import numpy as np
import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.keras.read import read_keras
from converter.graph.node import ShapeError
from tests.frontends.converting import expect_input_error

WEIGHT_SHAPES = {"conv": [(1, 1, 3, 4), (4,)], "norm": [(4,)] * 4, "head": [(1, 1, 4, 18), (18,)]}


def create_model_json():
    convolution = {"kernel_size": [1, 1], "strides": [2, 2], "padding": "same", "use_bias": True}
    layers = [
        ("image", "InputLayer", {"batch_input_shape": [None, 16, 16, 3]}, None),
        ("conv", "Conv2D", {**convolution, "filters": 4, "activation": "relu"}, {}),
        ("norm", "BatchNormalization", {"epsilon": 0.001}, {}),
        ("leaky", "LeakyReLU", {"alpha": 0.1}, {}),
        ("pad", "ZeroPadding2D", {"padding": [[1, 1], [1, 1]]}, {}),
        ("pool", "MaxPooling2D", {"pool_size": [3, 3], "strides": [2, 2], "padding": "valid"}, {}),
        ("up", "UpSampling2D", {"size": [2, 2]}, {}),
        ("add", "TFOpLambda", {"function": "__operators__.add"}, {"y": 3.0}),
        ("resize", "TFOpLambda", {"function": "image.resize"}, {"size": [8, 8], "method": "nearest"}),
        ("mish", "Lambda", {"function": "mish", "arguments": {}}, {}),
        ("concat", "Concatenate", {"axis": -1}, {}),
        ("head", "Conv2D", {**convolution, "filters": 18}, {}),
    ]
    entries = []
    for name, class_name, config, kwargs in layers:
        nodes = [[[entries[-1]["name"], 0, 0, kwargs]]] if entries else []
        entries.append({"name": name, "class_name": class_name, "config": config, "inbound_nodes": nodes})
    config = {"layers": entries, "input_layers": [["image", 0, 0]], "output_layers": [["head", 0, 0]]}
    return json.loads(json.dumps({"class_name": "Functional", "config": config}))


@pytest.fixture
def weights_path(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.attrs["layer_names"] = list(WEIGHT_SHAPES)
        for layer, shapes in WEIGHT_SHAPES.items():
            group = file.create_group(layer)
            group.attrs["weight_names"] = names = [f"{layer}/{index}" for index in range(len(shapes))]
            for name, shape in zip(names, shapes, strict=True):
                group[name] = np.ones(shape, np.float32)
    return tmp_path / "model.h5"


@pytest.fixture(params=["embedded", "separate"])
def read_with_json(request, weights_path):
    """Return a function that reads the weights with a JSON, stored in the .h5 or in a file beside it."""

    def read_model(text):
        architecture = None
        if request.param == "embedded":
            with h5py.File(weights_path, "r+") as file:
                file.attrs["model_config"] = text
        else:
            architecture = weights_path.with_suffix(".json")
            architecture.write_text(text)
        return read_keras(weights_path, False, architecture, {}, weights_path.parent)

    return read_model


def iterate_key_paths(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *rest) for rest in iterate_key_paths(value[key]))


def replace_value(model, key_path, value):
    """Return the JSON text of `model` with one value replaced, or deleted if `value` is Ellipsis."""
    parent = model = copy.deepcopy(model)
    for key in key_path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[key_path[-1]]
    else:
        parent[key_path[-1]] = value
    return json.dumps(model)


def test_valid_model_is_read(read_with_json):
    assert [head.shape for head in read_with_json(json.dumps(create_model_json())).heads] == [(1, 18, 4, 4)]


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "{}", "[" * 500 + "]" * 500], ids=lambda t: t[:4])
def test_json_that_is_no_model_is_rejected(read_with_json, text):
    with pytest.raises(
        InputError, match=r"model\.h5 is .* not a valid Keras model|model\.json is not valid Keras"
    ):
        read_with_json(text)


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ((1, "config", "strides"), ..., "'conv', field strides: Field required"),
        ((1, "config", "strides"), [0, 0], "'conv', field strides: .* greater than 0"),
        ((2, "class_name"), 7, "layer 2 of the model, field class_name"),
        ((2, "inbound_nodes", 0, 0, 0), "missing", "undefined layer 'missing'"),
        ((2, "inbound_nodes"), [], "'norm' has no input"),
        ((9, "config", "function"), [1], "not a list of code, defaults and closure"),
    ],
)
def test_error_names_the_invalid_field(read_with_json, key_path, value, message):
    with expect_input_error(ErrorCode.MODEL_CORRUPT, message):
        read_with_json(replace_value(create_model_json(), ("config", "layers", *key_path), value))


def test_mutated_json_raises_no_internal_error(read_with_json):
    model, failures = create_model_json(), []
    values = [..., None, "head", -1, 0, 5, 1.5, [], {}, [[]], {"class_name": "__tuple__"}]
    mutations = [(key_path, value) for key_path in iterate_key_paths(model) for value in values]
    for key_path, value in random.Random(0).sample(mutations, 150):
        try:
            read_with_json(replace_value(model, key_path, value))
        except InputError, ShapeError:  # read_model reports ShapeError as InputError.
            continue
        except Exception as error:
            failures.append((key_path, value, repr(error)))
    assert failures == []


@pytest.mark.parametrize("value", [None, "text", np.ones(3), np.ones((0, 1, 3, 4)), h5py.Empty("f")])
@pytest.mark.parametrize("name", ["conv", "conv/conv/0", "norm/norm/1"])
def test_invalid_weights_are_rejected(read_with_json, weights_path, name, value):
    with h5py.File(weights_path, "r+") as file:
        del file[name]
        if value is not None:
            file[name] = value
    with pytest.raises((InputError, ShapeError)):
        read_with_json(json.dumps(create_model_json()))


@pytest.mark.parametrize("members", [{}, {"config.json": "{", "model.weights.h5": ""}])
def test_invalid_zip_is_rejected(tmp_path, members):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    with expect_input_error(ErrorCode.MODEL_CORRUPT):
        read_keras(tmp_path / "model.keras", False, None, {}, tmp_path)


@pytest.mark.parametrize("error_type", [TypeError, KeyError, ValueError, AttributeError])
@pytest.mark.parametrize(
    "target",
    [
        "archive._read_named_layers",
        "schema._validate_entry",
        "model.unwrap_model",
        "topology._expand_model",
        "layers._build_grouped_conv",
    ],
)
def test_internal_error_is_not_reported_as_a_corrupt_file(read_with_json, monkeypatch, target, error_type):
    def raise_error(*args, **kwargs):
        raise error_type("injected bug")

    monkeypatch.setattr(f"converter.frontends.keras.{target}", raise_error)
    with pytest.raises(error_type, match="injected bug"):
        read_with_json(json.dumps(create_model_json()))
