"""Accuracy on real models and images. The baselines are in benchmarks/accuracy_baselines.py."""

import json
import shutil
from statistics import mean

import pytest
from PIL import Image

import converter
from benchmarks.ablation import generate_static_scene
from benchmarks.accuracy_baselines import (
    BASELINE_RESIZE,
    BASELINES,
    MAP_TOLERANCE,
    SUBSET_BASELINES,
    SUBSET_STEP,
    compute_drift_tolerance,
)
from benchmarks.models import MODELS, write_config

TARGET = "rv1126b"
EMULATOR_TOLERANCE = 0.1
"""The relative difference allowed between the emulator's drift and the simulator's."""


@pytest.fixture(scope="module")
def output_directories(shared, tmp_path_factory):
    """One for each model, so that its tests convert it and run it in float only once."""
    directory = tmp_path_factory.mktemp("real")
    return {model: directory / model for model in MODELS}


@pytest.fixture(scope="module")
def subset(shared, tmp_path_factory):
    """The config's `verify` section for every SUBSET_STEP-th validation image."""
    directory = tmp_path_factory.mktemp("subset")
    labels = json.loads((shared / "coco/val.json").read_text())
    images = sorted(labels["images"], key=lambda image: image["file_name"])[::SUBSET_STEP]
    image_ids = {image["id"] for image in images}
    annotations = [annotation for annotation in labels["annotations"] if annotation["image_id"] in image_ids]
    (directory / "val.json").write_text(json.dumps(labels | {"images": images, "annotations": annotations}))
    (directory / "val").mkdir()
    for image in images:
        shutil.copy(shared / "coco/val" / image["file_name"], directory / "val")
    return {"images": directory / "val", "labels": directory / "val.json"}


def estimate_accuracy(config, output_directory, target=TARGET):
    return converter.verify(config, output_directory, [target], "emulator")[target]


def assert_tuned_build_passes(report, baseline, max_drift):
    assert report.passed and report.method == "tuned" and report.npu.cpu_layers == 0
    assert report.map.float.map50_95 == pytest.approx(baseline.float_map50_95, abs=MAP_TOLERANCE)
    assert report.drift < max_drift


def assert_matches_baseline(report, model):
    baseline = BASELINES[model]
    assert_tuned_build_passes(report, baseline, mean(baseline.tuned_drifts) * (1 + compute_drift_tolerance()))
    if baseline.float_layer_count:  # On another processor, the search may select other layers.
        assert report.npu.cycles <= 1.1 * baseline.cycles
    else:
        assert report.npu.float_layers == 0 and report.npu.cycles <= baseline.cycles


def test_tiny_matches_its_baseline(tiny_build):
    _, _, report = tiny_build
    assert_matches_baseline(report, "tiny")


@pytest.mark.parametrize("model", ["checkpoint", "yolox"])
def test_the_default_build_matches_its_baseline(model, output_directories, tmp_path):
    config = write_config(tmp_path, model, input=MODELS[model]["input"] | BASELINE_RESIZE)
    report = converter.build(config, output_directories[model])[TARGET]
    assert_matches_baseline(report, model)


@pytest.mark.parametrize(("model", "side"), SUBSET_BASELINES)
def test_the_default_build_matches_its_baseline_on_the_subset(model, side, subset, tmp_path):
    """These configs give no head, anchors or masks. Their files have an input of 640 x 640."""
    changes = {} if side == 640 else {"input": {"width": side, "height": side}}
    config = write_config(tmp_path, model, verify=subset, **changes)
    report, baseline = converter.build(config, tmp_path / "out")[TARGET], SUBSET_BASELINES[model, side]
    max_drift = baseline.tuned_drift * (1 + compute_drift_tolerance(SUBSET_STEP))
    assert_tuned_build_passes(report, baseline, max_drift)
    assert report.npu.float_layers == 0 and report.npu.cycles <= baseline.cycles


def test_the_emulator_matches_the_simulator_with_per_tensor_weights(output_directories, tmp_path):
    config = write_config(tmp_path, "checkpoint", quantize={"method": "normal", "weights": "per_tensor"})
    emulated = estimate_accuracy(config, output_directories["checkpoint"])
    simulated = converter.build(config, output_directories["checkpoint"])[TARGET]
    assert emulated.drift == pytest.approx(simulated.drift, rel=EMULATOR_TOLERANCE)


def test_darknet_fails_with_normal_and_passes_with_tuned(output_directories, tmp_path):
    directory = output_directories["darknet"]
    config = write_config(tmp_path, "darknet", quantize={"method": "normal"})
    normal = converter.build(config, directory)[TARGET]
    assert not normal.passed
    assert normal.drift == pytest.approx(BASELINES["darknet"].normal_drift, rel=compute_drift_tolerance())
    assert estimate_accuracy(config, directory).drift == pytest.approx(normal.drift, rel=EMULATOR_TOLERANCE)

    tuned = converter.build(write_config(tmp_path, "darknet"), directory)[TARGET]
    assert_matches_baseline(tuned, "darknet")
    assert tuned.lost <= normal.lost and tuned.new <= normal.new and tuned.npu.cycles <= normal.npu.cycles


def test_tuning_on_one_scene_has_less_drift_than_normal_on_other_scenes(shared, output_directories, tmp_path):
    frames = tmp_path / "frames"
    frames.mkdir()
    for index, frame in enumerate(generate_static_scene(min((shared / "coco/calibration").iterdir()))):
        Image.fromarray(frame).save(frames / f"{index}.jpg", quality=95)
    tuned, normal = (
        estimate_accuracy(
            write_config(tmp_path, "darknet", calibration={"images": frames}, quantize=quantize),
            output_directories["darknet"],
        )
        for quantize in ({"method": "tuned", "max_slowdown": 0}, {"method": "normal"})
    )
    assert tuned.method == "tuned" and tuned.drift < normal.drift


def test_the_rv1126_gets_an_estimate_without_a_toolkit(tiny_build, subset, tmp_path):
    directory = shutil.copytree(tiny_build[1], tmp_path / "out")
    config = write_config(tmp_path, "tiny", quantize={"method": "normal"}, verify=subset)
    report = estimate_accuracy(config, directory, "rv1126")
    stored = json.loads((directory / "rv1126/estimate/report.json").read_text())
    assert stored["engine"] == "emulator" and stored["npu"] is None
    assert 15 < report.drift < 45 and not list((directory / "rv1126").glob("*.rknn"))
