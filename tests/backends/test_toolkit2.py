"""On the real rknn-toolkit2."""

import re

import numpy as np
import pytest

import converter
from converter.config import load_config
from converter.dataset.images import find_images
from converter.dataset.inputs import load_pixels
from converter.environments.toolkits import TOOLKIT2_VARIABLE
from converter.frontends.describe import describe_detector
from converter.graph.onnx_io import read_onnx
from converter.quantization.minmax import compute_minmax_ranges, observe_images, stack_peaks
from converter.runtime.spec import Preprocessing
from converter.schemas.conversion import Conversion
from converter.targets import TARGETS
from tests.projects import assert_cli_error

pytestmark = pytest.mark.slow


def test_every_chip_gets_a_separate_8_bit_file(project):
    chips = [name for name, target in TARGETS.items() if target.toolkit_generation == 2]
    manifests = converter.quantize(
        project.update_config(quantize={"method": "tuned"}).config, project.out, chips
    )
    assert list(manifests) == chips
    for chip, manifest in manifests.items():
        assert (manifest.npu.float_layers, manifest.npu.cpu_layers) == (0, 0), chip
        assert len(manifest.npu.layers) > 20 and manifest.quantization.head_ranges_confirmed, chip
        assert (project.out / chip / "board").exists() == TARGETS[chip].board_code
        assert manifest.npu.cycles > 0 and (manifest.npu.milliseconds is None) == chip.startswith("rv110")
        # The compiler writes the chip into the file, apart from our own label.
        content = (project.out / chip / manifest.artifacts[0].file).read_bytes()
        assert re.findall(rb'"target_platform":\["(\w+)"\]', content) == [chip.encode()]


@pytest.mark.parametrize(
    ("method", "weights"), [("kl_divergence", "per_channel"), ("mmse", "per_tensor"), ("float16", None)]
)
def test_the_simulator_is_rebuilt_for_each_method(project, method, weights):
    report = converter.build(
        project.update_config(quantize={"method": method, "weights": weights}).config, project.out
    )["rv1126b"]
    assert report.passed and report.method == method and report.drift < 10
    assert bool(report.npu.float_layers) == (method == "float16") != bool(report.layer_errors)


def test_calibration_sees_the_same_pixels_as_inference(project):
    settings = {
        "color": "bgr",
        "mean": [10, 50, 120],
        "std": [200, 255, 100],
        "resize": "letterbox_top_left",
        "pad": 0,
    }
    converter.quantize(project.update_config(input=settings).config, project.out)
    spec = Preprocessing(size_wh=(192, 128), **settings)
    images = [load_pixels(image.path, spec)[0] for image in find_images(project.directory / "calibration")]
    facts = Conversion.model_validate_json((project.out / "conversion.json").read_bytes()).facts
    detector = describe_detector(load_config(project.config), facts)
    expected_ranges = compute_minmax_ranges(
        stack_peaks(observe_images(read_onnx(project.out / "model.onnx"), images, detector, 0.005))
    )
    toolkit_ranges = project.read_json("rv1126b/recipe/recipe.json")["toolkit_ranges"]
    for name in ("conv0", "head_0", "head_2"):
        np.testing.assert_allclose(toolkit_ranges[name], expected_ranges[name], rtol=1e-3)


def test_another_toolkit_release_builds_the_file_again(built_project, monkeypatch):
    monkeypatch.delenv(TOOLKIT2_VARIABLE, raising=False)
    built_project.update_config(quantize={"toolkit_version": "2.3.2"})
    assert assert_cli_error(built_project.run("verify"), 2, "is stale", "2.3.2")
    assert converter.build(built_project.config, built_project.out)["rv1126b"].passed
    assert built_project.read_json("rv1126b/manifest.json")["tools"]["rknn-toolkit2"] == "2.3.2"
    assert b"2.3.2" in (built_project.out / "rv1126b/demo.rknn").read_bytes()
