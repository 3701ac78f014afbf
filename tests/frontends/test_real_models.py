"""Real weights: the same heads and the same graph from every form."""

import xml.etree.ElementTree as ElementTree

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.forms import FORMS
from benchmarks.seeded import write_seeded_yolov3
from converter.frontends.export import inspect_model
from converter.frontends.keras.archive import open_archive
from converter.frontends.keras.standard import match_standard_network
from tests.frontends.converting import assert_same_heads, convert

pytestmark = pytest.mark.slow
TINY = {"size": (416, 416), "classes": 80}
TINY_ANCHORS = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]
PIXELS = {"color": "bgr", "std": 1}


@pytest.fixture(scope="module")
def h5(shared):
    return shared / "models/yolov3-tiny/yolov3-tiny.h5"


@pytest.fixture(scope="module")
def tiny(h5, tmp_path_factory):
    return convert(h5, tmp_path_factory.mktemp("tiny"), **TINY)


@pytest.fixture(scope="module")
def tf1(h5):
    stored = np.load(h5.with_name("tf1-outputs.npz"))
    return stored["u8"].reshape(1, 416, 416, 3), [stored["y0"], stored["y1"]]


def serialize_structure(converted):
    """All of the file but the values of its weights."""
    graph = converted.graph
    for tensor in graph.initializer:
        if tensor.name.startswith(("conv", "head")):
            tensor.ClearField("raw_data")
    return str(graph)


def test_tiny_matches_tensorflow_1(tiny, tf1):
    assert_same_heads(tiny.run_model(tf1[0] / 255), tf1[1], 1e-3)
    assert tiny.ops == {"Conv": 13, "LeakyRelu": 11, "MaxPool": 6, "Resize": 1, "Concat": 1}
    assert "matched" not in tiny.conversion.parity.reference
    onnx.checker.check_model(tiny.path, full_check=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_heads_and_graph(form, h5, tiny, tf1, tmp_path):
    pixels = form == "openvino.xml"
    FORMS[form](h5, tmp_path / form)
    converted = convert(tmp_path / form, tmp_path, input=PIXELS if pixels else None, **TINY)
    assert_same_heads(converted.run_model(tf1[0][..., ::-1] if pixels else tf1[0] / 255), tf1[1], 1e-3)
    assert serialize_structure(converted) == serialize_structure(tiny)
    assert converted.facts.rebuilt == (form in ("weights-only.h5", "keras3.weights.h5", "checkpoint.tf"))
    assert ("matched" in converted.conversion.parity.reference) == converted.facts.rebuilt


def fill_intel_ir(xml, graph, path):
    """Intel's XML, with a .bin made of our weights and of the constants that its upsampling needs."""
    root = ElementTree.parse(xml).getroot()
    layers = {layer.get("id"): layer for layer in root.iter("layer")}
    consumers = {
        edge.get("from-layer"): (edge.get("to-layer"), edge.get("to-port")) for edge in root.iter("edge")
    }
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    convs = [[stored[name] for name in node.input[1:]] for node in graph.node if node.op_type == "Conv"]
    convs[0][0] = convs[0][0][:, ::-1] / 255
    data = bytearray(40_000_000)
    # Intel's layer names number the convolutions in Darknet's order, which is that of our nodes.
    for number, layer in layers.items():
        if layer.get("type") != "Const":
            continue
        consumer, port = layers[consumers[number][0]], int(consumers[number][1])
        kind, spec = consumer.get("type"), layer.find("data").attrib
        if kind in ("Convolution", "Add"):
            conv = (
                consumer
                if kind == "Convolution"
                else layers[
                    next(
                        source
                        for source, (target, _) in consumers.items()
                        if target == consumer.get("id") and source != number
                    )
                ]
            )
            index = conv.get("name").partition("/")[0].partition("_")[2] or 0
            values = convs[int(index)][kind == "Add"]
        else:
            # Rows and columns are sliced from the shape once that is turned to NHWC.
            values = {
                "PReLU": [0.1],
                "Gather": [0, 2, 3, 1] if port == 1 else [0],
                "StridedSlice": [3] if port == 2 else [1],
                "Multiply": [2, 2],
                "Interpolate": [2, 3],
            }[kind]
        dtype = {"f32": "<f4", "i32": "<i4", "i64": "<i8"}[spec["element_type"]]
        start, size = int(spec["offset"]), int(spec["size"])
        data[start : start + size] = np.asarray(values, dtype).tobytes()
    path.write_bytes(xml.read_bytes())
    path.with_suffix(".bin").write_bytes(data)


def test_intel_xml_with_real_weights(shared, tiny, tf1, tmp_path):
    path = tmp_path / "tiny.xml"
    fill_intel_ir(shared / "models/graphs/yolo-v3-tiny-tf.xml", tiny.graph, path)
    converted = convert(path, tmp_path, input=PIXELS, anchors=None, masks=None, **TINY)
    # This XML has no layer for the biases of the heads.
    biases = [numpy_helper.to_array(t) for t in tiny.graph.initializer if t.name in ("head_0_b", "head_1_b")]
    expected = [head - bias for head, bias in zip(tf1[1], biases, strict=True)]
    assert_same_heads(converted.run_model(tf1[0][..., ::-1]), expected, 1e-3)
    assert serialize_structure(converted) == serialize_structure(tiny)
    facts = converted.facts
    assert (facts.anchors, facts.masks, facts.class_count) == (TINY_ANCHORS, [[3, 4, 5], [1, 2, 3]], 80)


def test_training_checkpoint_is_cut_at_its_heads(shared, tmp_path):
    path = shared / "models/yolo-fastest-checkpoint/fastest_coco_relu6.h5"
    converted = convert(path, tmp_path, size=(320, 192), classes=80, anchors=None)
    facts = converted.facts
    assert (facts.size_wh, facts.class_count, facts.masks, facts.anchors[5]) == (
        (320, 320),
        80,
        None,
        (242, 238),
    )
    assert converted.ops.keys() == {"Conv", "Clip", "Add", "Resize", "Concat"}


def test_darknet_model_says_all_about_itself(shared, tmp_path):
    path = shared / "models/yolo-fastest-darknet/yolo-fastest-1.1.weights"
    converted = convert(path, tmp_path, size=(320, 320), classes=80, anchors=None, masks=None)
    assert converted.facts.masks == [[3, 4, 5], [0, 1, 2]]
    assert converted.conversion.parity.max_error < 1e-4


def test_full_yolov3_weights_find_their_layers(shared, tmp_path):
    """Keras stores the three heads' layers mixed together; each must still get its own weights."""
    path = write_seeded_yolov3(tmp_path / "yolov3.h5", shared / "models/graphs/yolov3-keras-2.2.4.json")
    assert inspect_model(path).strides == [32, 16, 8]
    name, _, weights = match_standard_network(open_archive(path), None)
    stored = [arrays[0].name.split("/")[2] for arrays in weights.values()]
    assert name == "yolov3"
    assert [n for n in stored if "conv" in n] == [f"conv2d_{n}" for n in range(1, 76)]
    assert [n for n in stored if "norm" in n] == [f"batch_normalization_{n}" for n in range(1, 73)]
