"""The real YOLOv5n, YOLOX-Nano, YOLOv8n and YOLO11n."""

import numpy as np
import onnx
import pytest

from benchmarks.conversion import LATER_MODELS
from converter.frontends.export import inspect_model
from converter.frontends.onnx_file import build_source_graph
from tests.frontends.converting import convert

pytestmark = pytest.mark.slow
HEADS = {"yolov5n": "yolov5", "yolox": "yolox", "yolov8n": "yolov8", "yolo11n": "yolov8"}
STOCK_ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]


def cut_to_bare_heads(path, destination):
    model = onnx.load(path)
    heads = build_source_graph(model).find_heads([output.name for output in model.graph.output])
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, heads))
    onnx.save(model, destination)
    return destination


@pytest.mark.parametrize("name", LATER_MODELS)
def test_the_export_and_its_bare_heads_give_one_file_at_another_size(name, shared, tmp_path):
    path = shared / "models" / LATER_MODELS[name]
    facts = inspect_model(path)
    assert (facts.head, facts.class_count, facts.strides) == (HEADS[name], 80, [32, 16, 8])
    assert np.ravel(facts.anchors or []).tolist() == (STOCK_ANCHORS if name == "yolov5n" else [])
    keys = {"size": (320, 192), "classes": 80, "anchors": facts.anchors, "masks": facts.masks}
    whole, bare = (convert(p, tmp_path, **keys) for p in (path, cut_to_bare_heads(path, tmp_path / "b.onnx")))
    assert whole.path.read_bytes() == bare.path.read_bytes()
    assert whole.run_model(np.zeros((1, 192, 320, 3)))[0].shape[1:3] == (6, 10)
