import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.export import inspect_model
from tests.frontends.converting import assert_same_heads, convert, expect_input_error, generate_image
from tests.frontends.generated_models import ANCHORS, MASKS
from tests.frontends.networks import build_keras_detector, run_keras_heads

pytestmark = pytest.mark.slow
v1 = tf.compat.v1


def test_keras_3_export_gets_resize_and_named_activations(tmp_path):
    def middle(x):
        x = keras.layers.Activation("hard_swish")(keras.layers.DepthwiseConv2D(3, padding="same")(x))
        gate = keras.layers.Dense(8, "sigmoid")(keras.layers.GlobalAveragePooling2D()(x))
        return keras.layers.Activation("mish")(x * keras.layers.Reshape((1, 1, 8))(gate))

    model = build_keras_detector(keras, middle)
    model.export(tmp_path / "exported", verbose=False)
    converted = convert(tmp_path / "exported", tmp_path)
    assert_same_heads(converted.run_model(generate_image()), run_keras_heads(model, generate_image()))
    assert converted.ops == {
        **dict.fromkeys(["Resize", "Concat", "LeakyRelu", "GlobalAveragePool"], 1),
        **dict.fromkeys(["HardSigmoid", "Sigmoid", "Softplus", "Tanh"], 1),
        **{"Conv": 6, "Mul": 3},
    }


def build_tf1_heads(x, make_variable=tf.constant):
    random = np.random.default_rng(0)

    def conv(x, shape, stride):
        kernel = make_variable(random.normal(0, 0.2, shape).astype("f"))
        return tf.nn.bias_add(
            tf.nn.conv2d(x, kernel, stride, "SAME"), random.normal(0, 1, shape[3]).astype("f")
        )

    x = conv(x, (5, 5, 3, 8), 4)
    x = tf.maximum(0.1 * x, x)
    return [conv(x, (3, 3, 8, 21), 2), conv(x, (1, 1, 8, 21), 1)]


def test_tensorflow_1_saved_model_with_a_training_switch_and_bytes_in(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        image = v1.placeholder(tf.uint8, (None, 32, 64, 3))
        training = v1.placeholder_with_default(False, ())
        serving, learning = tf.raw_ops.Switch(data=tf.cast(image, tf.float32) / 255, pred=training)
        heads = build_tf1_heads(
            tf.raw_ops.Merge(inputs=[serving, learning * 2])[0], lambda a: v1.Variable(a, use_resource=False)
        )
        marker = tmp_path / "ran"
        with tf.control_dependencies([tf.io.write_file(str(marker), "")]):
            scores = tf.sigmoid(tf.concat([tf.reshape(head, (-1, 7)) for head in heads], 0))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"image": image}, {"scores": scores})
        pixels = (generate_image() * 255).astype(np.uint8)
        expected = session.run(heads, {image: pixels})
    converted = convert(tmp_path / "saved", tmp_path, input={"std": 1})
    assert_same_heads(converted.run_model(pixels), expected)
    assert converted.ops == {"Conv": 3, "LeakyRelu": 1}
    assert "divides its input by 255" in converted.facts.notes[0]
    assert not marker.exists()


def test_a_python_operator_before_the_heads_is_rejected(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.py_func(lambda x: x, [v1.placeholder(tf.float32, (1, 32, 64, 3))], tf.float32, stateful=False)
        build_tf1_heads(tf.reshape(x, (1, 32, 64, 3)))
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(InputError, match="PyFunc"):
        inspect_model(tmp_path / "frozen.pb")


def test_a_truncated_graph_is_named(tmp_path):
    with tf.Graph().as_default() as graph:
        build_tf1_heads(v1.placeholder(tf.float32, (1, 32, 64, 3)))
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString()[:2000])
    with expect_input_error(ErrorCode.MODEL_CORRUPT):
        inspect_model(tmp_path / "frozen.pb")


def decode_heads(head, anchors, image):
    """As keras-yolo3 decodes: y first, normalised, with the grid made from the tensors' own shapes."""
    cells_hw = tf.shape(head)[1:3]
    grid = tf.cast(tf.stack(tf.meshgrid(tf.range(cells_hw[1]), tf.range(cells_hw[0])), -1), tf.float32)
    blocks = tf.reshape(head, [-1, cells_hw[0], cells_hw[1], 3, 7])
    xy = (tf.sigmoid(blocks[..., :2]) + grid[:, :, None]) / tf.cast(cells_hw[::-1], tf.float32)
    wh = tf.exp(blocks[..., 2:4]) * anchors / tf.cast(tf.shape(image)[2:0:-1], tf.float32)
    boxes = tf.concat([(xy - wh / 2)[..., ::-1], (xy + wh / 2)[..., ::-1]], -1)
    scores = tf.sigmoid(blocks[..., 4:5]) * tf.sigmoid(blocks[..., 5:])
    return tf.reshape(boxes, [-1, 4]), tf.reshape(scores, [-1, 2])


def detect(image):
    heads = [
        decode_heads(*pair, image)
        for pair in zip(build_tf1_heads(image), (ANCHORS[3:], ANCHORS[:3]), strict=True)
    ]
    boxes, scores = (tf.concat(parts, 0) for parts in zip(*heads, strict=True))
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, tf.reduce_max(scores, 1), 10))


def test_the_decode_of_a_frozen_graph_with_an_open_size_and_nms_is_read(tmp_path):
    with tf.Graph().as_default() as graph:
        detect(v1.placeholder(tf.float32, (None, None, None, 3)))
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    facts = inspect_model(tmp_path / "frozen.pb")
    assert facts.notes == []
    assert (facts.head, facts.anchors, facts.masks, facts.decode_read) == ("yolov3", ANCHORS, MASKS, True)


def write_tflite(path, **settings):
    function = tf.function(detect, autograph=False).get_concrete_function(tf.TensorSpec((1, 32, 64, 3)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = settings.get("types", [])
    converter.representative_dataset = settings.get("photos")
    path.write_bytes(converter.convert())
    return path


def test_float_tflite_converts_with_its_decode_and_names(tmp_path):
    path = write_tflite(tmp_path / "model.tflite", types=[tf.float16])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", json.dumps({"task": "detect", "names": {0: "cat", 1: "dog"}}))
    converted = convert(path, tmp_path, anchors=None, masks=None)
    assert_same_heads(
        converted.run_model(generate_image()), build_tf1_heads(tf.constant(generate_image())), 0.01
    )
    facts = converted.facts
    assert (facts.head, facts.anchors, facts.classes) == ("yolov3", ANCHORS, ["cat", "dog"])
    assert converted.conversion.parity.reference.startswith("TFLite")


def test_quantized_and_truncated_tflite_files_are_named(tmp_path):
    path = write_tflite(tmp_path / "model.tflite", photos=lambda: [[generate_image()]])
    with expect_input_error(ErrorCode.MODEL_QUANTIZED):
        inspect_model(path)
    path.write_bytes(path.read_bytes()[:3000])
    with expect_input_error(ErrorCode.MODEL_CORRUPT):
        inspect_model(path)
