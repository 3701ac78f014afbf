import base64
import json
import marshal
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import backend, layers

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.export import inspect_model
from tests.frontends.converting import assert_same_heads, convert, expect_input_error, generate_image
from tests.frontends.networks import build_keras_detector, run_keras_heads, seed_weights

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:You are saving your model")]
ANCHORS = [[10, 14], [23, 27], [37, 58], [81, 82], [135, 169], [344, 319]]


def mish(x):
    return x * tf.tanh(tf.nn.softplus(x))


def hard_sigmoid(x):
    return tf.nn.relu6(x + 3) / 6


def hard_swish(x):
    return x * hard_sigmoid(x)


def channel_shuffle(x):
    return tf.concat([x[..., n : n + 1] for n in (0, 4, 1, 5, 2, 6, 3, 7)], axis=-1)


def secret(x):
    return tf.maximum(x, 0.25 * x)


class Swish(layers.Layer):
    def call(self, x):
        return x * tf.sigmoid(x)


def edit_layers(path, change):
    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        change(model["config"]["layers"])
        file.attrs["model_config"] = json.dumps(model)


def assert_conversion_matches(model, path, **keys):
    converted = convert(path, path.parent, **keys)
    assert_same_heads(converted.run_model(generate_image()), run_keras_heads(model, generate_image()), 2e-4)
    return converted


def add_mobile_blocks(x):
    """Blocks of the MobileNets, ShuffleNet, SPP and a grouped route, as keras-YOLOv3-model-set has them."""
    groups, group_id, half = 2, 1, 4
    x = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, name="block/depthwise")(x)
    x = layers.Activation(hard_swish)(layers.experimental.SyncBatchNormalization()(x))
    gate = layers.Reshape((1, 1, 16))(layers.Dense(16, "relu")(layers.GlobalAveragePooling2D()(x)))
    x = layers.Multiply()([x, layers.Activation(hard_sigmoid)(layers.Conv2D(16, 1)(gate))])
    x = layers.Lambda(lambda x: tf.split(x, num_or_size_splits=groups, axis=-1)[group_id])(x)
    left, right = (
        layers.Lambda(lambda z: z[:, :, :, 0:half])(x),
        layers.Lambda(lambda z: z[:, :, :, half:])(x),
    )
    x = layers.Lambda(channel_shuffle)(layers.Concatenate()([Swish()(left), layers.Lambda(mish)(right)]))
    x = layers.Lambda(lambda x: x * backend.tanh(backend.softplus(x)), name="relu")(x)
    x = layers.Concatenate()([layers.MaxPooling2D(5, 1, "same")(x), layers.AveragePooling2D(3, 1, "same")(x)])
    x = layers.SeparableConv2D(8, 3, padding="same", dilation_rate=2, activation="swish")(x)
    x = layers.BatchNormalization(scale=False)(layers.PReLU(shared_axes=[1, 2])(x))
    return layers.Lambda(secret)(layers.Dropout(0.5)(layers.ReLU(6.0)(x)))


def test_training_checkpoint_with_mobile_blocks_runs_none_of_its_code(tmp_path):
    body = build_keras_detector(tf_keras, add_mobile_blocks)
    labels = tf_keras.Input((None, None, 3, 7))
    settings = {"anchors": np.array(ANCHORS), "num_classes": 2, "elim_grid_sense": True}
    loss = layers.Lambda(lambda xs, **_: tf.reduce_sum(xs[0]), arguments=settings, name="yolo_loss")
    path, marker = tmp_path / "ep010.h5", tmp_path / "ran"
    tf_keras.Model([body.input, labels], loss([*body.outputs, labels])).save(path)

    def insert_stored_code(entries):
        code = compile(f"open({str(marker)!r}, 'w')", "planted", "eval")
        entries[-1]["config"].update(
            module="planted", function=[base64.b64encode(marshal.dumps(code)).decode(), None, None]
        )
        entries[1]["module"] = "planted"
        entries[1]["config"]["kernel_initializer"] = {"module": "planted", "class_name": "Own", "config": {}}

    edit_layers(path, insert_stored_code)
    with expect_input_error(
        ErrorCode.UNSUPPORTED_OPERATOR, r"(?s)unknown function secret.*activations: \{secret"
    ):
        inspect_model(path)
    facts = assert_conversion_matches(body, path, activations={"secret": "leaky_0.25"}).facts
    assert (facts.anchors[-1], facts.class_count, facts.scale_xy) == ((344, 319), 2, [1.05, 1.05])
    assert facts.rebuilt
    assert not marker.exists()


def test_bare_operators_sigmoid_heads_and_a_keras_2_zip(tmp_path):
    def operators(x):
        x = x * (layers.ReLU(6.0)(x + 3.0) * (1 / 6))
        left, right = tf.split(x * tf.math.tanh(tf.math.softplus(x)), 2, axis=-1)
        x = tf.concat([tf.nn.leaky_relu(right, alpha=0.1), 1.0 - left[:, :, :, ::-1]], axis=-1)
        small = tf.nn.max_pool(tf.pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]]), 3, 2, "VALID")
        return x + tf.image.resize(small, (small.shape[1] * 2, small.shape[2] * 2), method="nearest")

    build_keras_detector(tf_keras, operators, size=(64, 64), head="sigmoid").save(tmp_path / "model.keras")
    converted = convert(tmp_path / "model.keras", tmp_path)
    raw = build_keras_detector(tf_keras, operators, size=(32, 64))
    assert_same_heads(converted.run_model(generate_image()), run_keras_heads(raw, generate_image()))
    assert (converted.ops["HardSigmoid"], converted.ops["Sigmoid"]) == (1, 0)
    assert converted.conversion.parity.reference.endswith("own size, 64x64")


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_keras_3(name, tmp_path):
    def middle(x):
        keras_layers = keras.layers
        x = keras.Sequential(
            [keras_layers.DepthwiseConv2D(3, padding="same"), keras_layers.BatchNormalization()]
        )(x)
        x = keras_layers.Activation("hard_sigmoid")(keras_layers.Lambda(mish)(x))
        x = keras_layers.Lambda(lambda y: y * keras.ops.sigmoid(y))(keras_layers.Rescaling(3.0, -1.0)(x))
        x = keras_layers.UpSampling2D(interpolation="bilinear")(keras_layers.MaxPooling2D()(x))
        return keras.ops.relu6(x * 2.0) + x if name.endswith("keras") else x

    model = build_keras_detector(keras, middle)
    model.save(tmp_path / name)
    assert "matched" not in assert_conversion_matches(model, tmp_path / name).conversion.parity.reference


def test_weights_with_a_json_whose_default_names_have_shifted(tmp_path):
    model = build_keras_detector(tf_keras)
    model.save_weights(tmp_path / "weights.h5")
    (tmp_path / "model.json").write_text("\ufeff" + build_keras_detector(tf_keras).to_json())
    with expect_input_error(
        ErrorCode.WEIGHTS_MISMATCH, r"(?s)weights only.*neither yolov3 nor yolov3-tiny.*architecture:"
    ):
        inspect_model(tmp_path / "weights.h5")
    assert_conversion_matches(model, tmp_path / "weights.h5", architecture=tmp_path / "model.json")

    (tmp_path / "other.json").write_text(build_keras_detector(tf_keras, layers.Conv2D(8, 1)).to_json())
    with expect_input_error(ErrorCode.WEIGHTS_MISMATCH, "do not fit the architecture"):
        inspect_model(tmp_path / "weights.h5", tmp_path / "other.json")


def test_operator_layers_of_early_tensorflow_2(tmp_path):
    path = tmp_path / "model.h5"
    model = build_keras_detector(tf_keras, lambda x: layers.ReLU(6.0)(x + 3.0))
    model.save(path)

    def convert_to_legacy_format(entries):
        entry = next(entry for entry in entries if entry["class_name"] == "TFOpLambda")
        node = {"name": "add", "op": "AddV2", "input": ["x", "y"], "attr": {"T": {"type": "DT_FLOAT"}}}
        entry["class_name"], entry["inbound_nodes"] = (
            "TensorFlowOpLayer",
            [[[*entry["inbound_nodes"][0][:3], {}]]],
        )
        entry["config"] = {
            "name": entry["name"],
            "trainable": True,
            "node_def": node,
            "constants": {"1": 3.0},
        }

    edit_layers(path, convert_to_legacy_format)
    assert_conversion_matches(model, path)


def test_a_layers_name_says_nothing(tmp_path):
    build_keras_detector(tf_keras, layers.Lambda(lambda x: x * x, name="mish")).save(tmp_path / "model.h5")
    with expect_input_error(ErrorCode.UNSUPPORTED_OPERATOR, r"(?s)'mish'.*activations"):
        inspect_model(tmp_path / "model.h5")
    with expect_input_error(ErrorCode.CONFIG_INVALID, value="mosh"):
        inspect_model(tmp_path / "model.h5", activations={"mish": "mosh"})


def test_keras_2_hard_sigmoid_is_not_guessed(tmp_path):
    build_keras_detector(tf_keras, layers.Activation("hard_sigmoid")).save(tmp_path / "model.h5")
    with expect_input_error(ErrorCode.CONFIG_MISMATCH, "does not say which"):
        inspect_model(tmp_path / "model.h5")
    assert inspect_model(
        tmp_path / "model.h5", activations={"hard_sigmoid": "keras2_hard_sigmoid"}
    ).strides == [8, 4]


@pytest.mark.parametrize(
    "tail",
    [
        lambda: [layers.Conv2D(21, 3, activation="relu"), layers.Flatten(), layers.Dense(10)],
        lambda: [
            layers.Conv2D(21, 3),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.GlobalMaxPooling2D(),
        ],
        lambda: [layers.Conv2D(21, 3), layers.Activation("swish"), layers.Flatten(), layers.Dense(10)],
        lambda: [layers.GlobalAveragePooling2D(keepdims=True), layers.Conv2D(21, 1)],
    ],
)
def test_a_classifier_is_named(tail, tmp_path):
    seed_weights(tf_keras.Sequential([tf_keras.Input((32, 32, 3)), *tail()])).save(tmp_path / "model.h5")
    with pytest.raises(InputError, match="classifier"):
        inspect_model(tmp_path / "model.h5")


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_truncated_file_is_named(name, tmp_path):
    path = tmp_path / name
    build_keras_detector(keras).save(path)
    path.write_bytes(path.read_bytes()[:-2000])
    with expect_input_error(ErrorCode.MODEL_CORRUPT):
        inspect_model(path)


def test_a_zip_of_something_else_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as bundle:
        bundle.writestr("readme", "")
    with expect_input_error(ErrorCode.MODEL_CORRUPT):
        inspect_model(tmp_path / "model.keras")


def yolo5_loss(inputs, **_):
    return tf.reduce_sum(inputs[0])


def get_slice(data, i, parts):
    return data[i::parts]


def test_a_gray_yolov5_checkpoint_with_focus_and_transposed_convolutions(tmp_path):
    image = tf_keras.Input((None, None, 1))
    slices = [
        layers.Lambda(lambda z: z[:, ::2, ::2, :]),
        layers.Lambda(lambda z: z[:, 1::2, ::2, :]),
        layers.Lambda(lambda z: z[:, ::2, 1::2, :]),
        layers.Lambda(lambda z: z[..., 1::2, 1::2, :]),
    ]
    x = layers.Conv2D(8, 3, 4, "same")(layers.Concatenate()([part(image) for part in slices]))
    settings = [(2, "valid", None), (1, "valid", None), (3, "same", None), (4, "same", None), (3, "same", 1)]
    larger = layers.Add()([layers.Conv2DTranspose(4, size, 2, *rest)(x) for size, *rest in settings])
    body = seed_weights(tf_keras.Model(image, [layers.Conv2D(21, 1)(each) for each in (x, larger)]))
    loss = layers.Lambda(yolo5_loss, arguments={"anchors": ANCHORS, "num_classes": 2}, name="yolo_loss")
    tf_keras.Model(image, loss(body.outputs)).save(tmp_path / "model.h5")

    converted, grey = convert(tmp_path / "model.h5", tmp_path), generate_image()[..., :1]
    assert_same_heads(converted.run_model(grey), run_keras_heads(body, grey))
    assert (converted.facts.head, converted.facts.scale_xy) == ("yolov5", [1.05, 1.05])
    assert (converted.facts.input_channels, converted.ops["Slice"]) == (1, 0)


class PruneLowMagnitude(layers.Wrapper):
    """Stored as tensorflow-model-optimization stores its wrapper, with a mask that is not yet applied."""

    def __init__(self, layer):
        super().__init__(layer, name=f"prune_low_magnitude_{layer.name}")

    def build(self, shape):
        with tf.name_scope(self.layer.name):
            self.layer.build(shape)
        if hasattr(self.layer, "kernel"):
            self.mask = self.add_weight("mask", self.layer.kernel.shape, trainable=False)
            self.add_weight("threshold", (), trainable=False)
        self.add_weight("pruning_step", (), trainable=False)

    def call(self, x):
        return self.layer(x)


def wrap_in_pruning(x):
    return PruneLowMagnitude(layers.ReLU())(PruneLowMagnitude(layers.Conv2D(8, 3, padding="same"))(x))


def test_a_pruned_model_copied_for_two_gpus(tmp_path):
    body = build_keras_detector(tf_keras, wrap_in_pruning)
    wrapper = next(layer for layer in body.layers if hasattr(layer, "mask"))
    wrapper.mask.assign(np.float32(wrapper.mask.numpy() > 0))
    image = tf_keras.Input((None, None, 3))
    copies = [body(layers.Lambda(get_slice, arguments={"i": i, "parts": 2})(image)) for i in range(2)]
    joined = [layers.Concatenate(axis=0)(list(parts)) for parts in zip(*copies, strict=True)]
    tf_keras.Model(image, joined).save(tmp_path / "model.h5")
    wrapper.layer.kernel.assign(wrapper.layer.kernel * wrapper.mask)
    assert_conversion_matches(body, tmp_path / "model.h5")


@pytest.mark.parametrize(
    ("wrapper", "cause"), [("QuantizeWrapperV2", "already quantized"), ("ClusterWeights", "strip_clustering")]
)
def test_other_wrappers_are_rejected_by_name(wrapper, cause, tmp_path):
    build_keras_detector(tf_keras).save(tmp_path / "model.h5")
    edit_layers(tmp_path / "model.h5", lambda entries: entries[1].update(class_name=wrapper))
    with pytest.raises(InputError, match=cause):
        inspect_model(tmp_path / "model.h5")


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.UpSampling2D(1, interpolation="bicubic", name="odd"),
        lambda: layers.ReLU(threshold=1.0, name="odd"),
        lambda: layers.LayerNormalization(name="odd"),
    ],
)
def test_an_error_names_the_layer(layer, tmp_path):
    build_keras_detector(tf_keras, layer()).save(tmp_path / "model.h5")
    with pytest.raises(InputError, match="layer 'odd'"):
        inspect_model(tmp_path / "model.h5")


def test_a_softmax_over_the_classes_is_rejected(tmp_path):
    body = build_keras_detector(tf_keras)
    scores = [layers.Softmax()(layers.Reshape((-1, 7))(head)[..., 5:]) for head in body.outputs]
    tf_keras.Model(body.input, body.outputs + scores).save(tmp_path / "model.h5")
    with expect_input_error(ErrorCode.UNSUPPORTED_HEAD, "softmax over the classes"):
        inspect_model(tmp_path / "model.h5")


def test_bilinear_upsampling_of_standalone_keras_works_from_the_corners(tmp_path):
    def call_replica(upsample):
        return build_keras_detector(tf_keras, lambda x: upsample(layers.MaxPooling2D()(x)))

    call_replica(layers.UpSampling2D(interpolation="bilinear")).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["keras_version"] = np.bytes_("2.2.4")
    corners = layers.Lambda(lambda x: tf.compat.v1.image.resize_bilinear(x, tf.shape(x)[1:3] * 2))
    assert_conversion_matches(call_replica(corners), tmp_path / "model.h5")
