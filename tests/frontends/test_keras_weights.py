"""Files that hold weights only: pairing them with a JSON, and assuming a standard network."""

import h5py
import keras
import numpy as np
import pytest
import tf_keras

from converter.common.error_codes import ErrorCode
from converter.frontends.export import inspect_model
from converter.frontends.keras.model import open_model
from converter.frontends.keras.standard import StandardNetwork
from converter.frontends.runners import checkpoint
from tests.frontends.converting import expect_input_error
from tests.frontends.networks import seed_weights

pytestmark = pytest.mark.slow


def build_forked_model(
    keras_module=tf_keras, made=(0, 1), listed=(0, 1), loss=False, widths=(8, 8), nested=False
):
    """Two branches, made and listed in the given orders. Gives the model, and its layers in one order."""
    layers = keras_module.layers
    stem = [layers.Conv2D(8, 3, 2, "same"), layers.BatchNormalization(), layers.Conv2D(8, 3, 2, "same")]
    stem += [layers.BatchNormalization()]
    branches = {n: [layers.Conv2D(widths[n], 1, n + 1), layers.Conv2D(21, 1)] for n in made}
    x = image = keras_module.Input((None, None, 3))
    for layer in [keras_module.Sequential(stem)] if nested else stem:
        x = layer(x)
    heads = [branches[n][1](branches[n][0](x)) for n in listed]
    model = keras_module.Model(image, layers.Lambda(lambda both: both[0])(heads) if loss else heads)
    return seed_weights(model), [*stem, *branches[0], *branches[1]]


@pytest.fixture
def paired(tmp_path, monkeypatch):
    """Saves weights and a JSON, and asserts that each layer of the JSON gets its counterpart's."""
    monkeypatch.chdir(tmp_path)

    def run(trained, described, name, change=lambda path: None):
        path = tmp_path / name
        trained[0].save_weights(str(path))
        if name.endswith("ckpt"):
            path = checkpoint.run(tmp_path / f"{name}.index")
        change(path)
        (tmp_path / "model.json").write_text(described[0].to_json())
        weights = {
            key[-1]: arrays for key, arrays in open_model(path, tmp_path / "model.json", {}).weights.items()
        }
        for source, layer in zip(trained[1], described[1], strict=True):
            for stored, expected in zip(weights[layer.name], source.get_weights(), strict=True):
                np.testing.assert_array_equal(stored[()], expected)

    return run


def drop_names(path):
    with h5py.File(path, "r+") as file:
        file.visititems(lambda _, item: item.attrs.clear())


@pytest.mark.parametrize(
    ("keras_module", "name"), [(tf_keras, "w.h5"), (tf_keras, "w.ckpt"), (keras, "w.weights.h5")]
)
def test_a_training_model_that_lists_its_heads_otherwise(paired, keras_module, name):
    paired(build_forked_model(keras_module, listed=(1, 0), loss=True), build_forked_model(keras_module), name)


@pytest.mark.parametrize("name", ["w.h5", "w.ckpt"])
def test_a_nested_model_whose_first_layers_were_frozen(paired, name):
    trained = build_forked_model(nested=True)
    for layer in trained[1][:2]:
        layer.trainable = False
    paired(trained, build_forked_model(nested=True), name)


@pytest.mark.parametrize("difference", [{"made": (1, 0)}, {"listed": (1, 0)}])
def test_names_that_contradict_the_order_of_the_same_layers_are_rejected(paired, difference):
    with expect_input_error(ErrorCode.WEIGHTS_MISMATCH, "does not show which is which"):
        paired(build_forked_model(**difference), build_forked_model(), "w.h5")


def test_without_names_order_counts_only_where_the_topology_leaves_one(paired):
    paired(
        build_forked_model(keras, widths=(8, 4)),
        build_forked_model(keras, widths=(8, 4)),
        "w.weights.h5",
        drop_names,
    )
    with expect_input_error(ErrorCode.WEIGHTS_MISMATCH, "does not show which is which"):
        paired(
            build_forked_model(keras, listed=(1, 0)), build_forked_model(keras), "w.weights.h5", drop_names
        )


def test_weights_of_another_shape_name_the_layer(paired):
    with expect_input_error(
        ErrorCode.WEIGHTS_MISMATCH, r"lacks weights of shape \[1, 1, 8, 4\], as the layer 'conv2d"
    ):
        paired(build_forked_model(), build_forked_model(widths=(8, 4)), "w.h5")


def build_tiny_model(channels=3):
    return tf_keras.Model.from_config(StandardNetwork("yolov3-tiny", 18, channels).model["config"])


@pytest.mark.parametrize("channels", [3, 1])
def test_standard_weights_with_one_class(channels, tmp_path):
    path = tmp_path / "trained_weights_final.h5"
    build_tiny_model(channels).save_weights(path)
    facts = inspect_model(path)
    assert (facts.strides, facts.channels, facts.rebuilt) == ([32, 16], [18, 18], True)
    assert facts.input_channels == channels
    with expect_input_error(ErrorCode.WEIGHTS_MISMATCH, r"do not fit yolov3\."):
        inspect_model(path, "yolov3")


@pytest.mark.parametrize("name", ["w.h5", "w.ckpt"])
def test_standard_shapes_of_unknown_origin_need_the_architecture(name, tmp_path, monkeypatch):
    """As hunglc007/tensorflow-yolov4-tflite saves them: flat, and with no upsampling layer of Keras's."""
    monkeypatch.chdir(tmp_path)
    description = StandardNetwork("yolov3-tiny", 18).model["config"]
    for entry in description["layers"]:
        if entry["class_name"] == "UpSampling2D":
            entry["config"].update(name="resize", interpolation="bilinear")
    path = tmp_path / name
    tf_keras.Model.from_config(description).save_weights(str(path))
    path = checkpoint.run(tmp_path / "w.ckpt.index") if name == "w.ckpt" else path
    with expect_input_error(ErrorCode.CONFIG_MISMATCH, r"(?s)bilinear.*architecture: yolov3-tiny"):
        inspect_model(path)
    assert inspect_model(path, "yolov3-tiny").strides == [32, 16]
