from pathlib import Path

import pytest

from benchmarks.seeded import write_seeded_yolov3
from converter.config import load_config
from converter.frontends.describe import describe_detector
from converter.frontends.export import export_onnx
from converter.frontends.parity import create_unoptimized_session
from converter.schemas.conversion import ModelFacts
from tests.frontends.generated_models import with_metadata, write_anchored_model, write_yolov8, write_yolox

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize(
    ("name", "strides", "finest"), [("yolov3", [32, 16, 8], (10, 13)), ("yolov3-tiny", [32, 16], (23, 27))]
)
def test_stock_presets_fit_the_stock_heads(name, strides, finest):
    facts = ModelFacts(format="Keras", strides=strides, channels=[255] * len(strides))
    assert describe_detector(load_config(CONFIGS / f"{name}.yaml"), facts).heads[-1].anchors_wh[0] == finest


@pytest.mark.parametrize(
    ("name", "write"), [("yolov5", write_anchored_model), ("yolox", write_yolox), ("yolov8", write_yolov8)]
)
def test_later_presets_fit_an_export_and_feed_it_as_in_training(name, write, tmp_path):
    config = load_config(CONFIGS / f"{name}.yaml")
    path = with_metadata(write(tmp_path / "m.onnx", classes=80), names=str([f"c{n}" for n in range(80)]))
    detector = describe_detector(config, export_onnx(config, path, tmp_path / "out.onnx", tmp_path).facts)
    assert (detector.head_format, len(detector.classes)) == (name, 80)
    spec = detector.input
    expected = ("bgr", 1, "letterbox_top_left", 114) if name == "yolox" else ("rgb", 255, "letterbox", 114)
    assert (spec.color, spec.std[0], spec.resize, spec.pad) == expected


@pytest.mark.slow
def test_crossroad_preset_on_full_yolov3_as_ir(shared, tmp_path):
    from benchmarks.forms import FORMS

    h5 = write_seeded_yolov3(tmp_path / "yolov3.h5")
    FORMS["openvino.xml"](h5, tmp_path / "model.xml")
    config = load_config(CONFIGS / "crossroad.yaml")
    facts = export_onnx(config, tmp_path / "model.xml", tmp_path / "model.onnx", tmp_path).facts
    assert (facts.anchors, facts.masks) == (config.anchors, config.masks)
    shapes = [output.shape for output in create_unoptimized_session(tmp_path / "model.onnx").get_outputs()]
    assert shapes == [[1, 24, 13, 13], [1, 24, 26, 26], [1, 24, 52, 52]]
