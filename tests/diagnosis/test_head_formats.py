"""Diagnosis in each head format and on gray input, and the tests `head` and `stability`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.diagnosis import LIGHTS, transform_images
from converter.config import Postprocess
from converter.dataset.images import find_images
from converter.diagnosis.head import list_alternative_decodes
from converter.diagnosis.sampler import replace_input
from converter.graph.runtime import OnnxRunner
from converter.runtime.heads import list_head_formats
from converter.runtime.heads.yolov3 import YoloV3
from converter.runtime.spec import Preprocessing
from tests.diagnosis.subjects import get_fixes, get_verdicts
from tests.runtime.detectors import make_detector

pytestmark = pytest.mark.slow

ANCHOR_FREE = ["yolox", "yolov8"]
WITHOUT_ANCHORS = ["std", "stability", "color"]
WITH_ANCHORS = [*WITHOUT_ANCHORS, "head", "masks", "head_order", "anchor_scale"]


@pytest.fixture(scope="module")
def demo_as(demo):
    """The demo in another head format. Tests of one format share its forward passes."""
    get_subject = cache(demo.with_head_format)
    return lambda name, scale_xy=None: get_subject(name, scale_xy)


def test_a_registered_head_format_becomes_an_alternative_decode(monkeypatch):
    class NewFormat(YoloV3):
        name, scale_xy = "new", 2.0

    formats = [*list_head_formats(), NewFormat()]
    monkeypatch.setattr("converter.diagnosis.head.list_head_formats", lambda: formats)
    decodes = [(d.head_format, d.heads[0].scale_xy) for d in list_alternative_decodes(make_detector())]
    assert decodes == [("yolov5", 2), ("new", 2), ("yolov3", 2)]


@pytest.mark.parametrize("head_format", ["yolov5", *ANCHOR_FREE])
def test_right_config_gets_just_the_tests_that_apply(demo_as, head_format):
    findings = demo_as(head_format).diagnose(labeled=True)
    names = WITHOUT_ANCHORS if head_format in ANCHOR_FREE else WITH_ANCHORS
    assert get_verdicts(findings) == dict.fromkeys([*names, "label_geometry", "resize", "class_ids"], "right")


@pytest.mark.parametrize("head_format", ANCHOR_FREE)
def test_wrong_pixels_are_named_without_anchors(demo_as, head_format):
    detector = replace_input(demo_as(head_format).detector, color="bgr", std=(1, 1, 1))
    assert get_fixes(demo_as(head_format).diagnose(detector)) == {
        "std": "input: {mean: 0, std: 255}",
        "color": "input: {color: rgb}",
    }


def test_merged_classes_raise_no_alarm(demo):
    merged = demo.make_detector(keep_classes={"light": ["person", "bike"], "vehicle": ["vehicle"]})
    assert set(get_verdicts(demo.diagnose(merged, labeled=True)).values()) == {"right"}


def test_gray_input_has_no_color_test(demo):
    class GrayRunner(OnnxRunner):
        def run(self, normalized):
            return super().run(np.repeat(normalized, 3, axis=1))

    spec = Preprocessing(size_wh=demo.detector.input.size_wh, color="gray", mean=(0,), std=(1,))
    findings = demo.copy_with(runner_class=GrayRunner).diagnose(replace(demo.detector, input=spec))
    assert list(findings) == [name for name in WITH_ANCHORS if name != "color"]
    assert get_fixes(findings) == {"std": "input: {mean: 0, std: 255}"}


@pytest.mark.parametrize(
    ("head_format", "scale_xy", "config", "fix"),
    [
        ("yolov5", None, {}, "head: yolov5"),
        ("yolov3", None, {"head": "yolov5"}, "head: yolov3"),
        ("yolov3", None, {"postprocess": Postprocess(scale_xy=2)}, "postprocess: {scale_xy: 1}"),
        ("yolov3", 1.1, {}, None),
    ],
    ids=str,
)
def test_wrong_decode_is_named_alone(demo, demo_as, head_format, scale_xy, config, fix):
    findings = demo_as(head_format, scale_xy).diagnose(demo.make_detector(**config))
    assert get_fixes(findings) == ({"head": fix} if fix else {})


def test_a_formula_that_fits_as_well_is_mentioned(demo, demo_as):
    """The demo's boxes are close to their anchors, where the two formulas for the size agree."""
    finding = demo_as("yolov3", 2).diagnose(demo.detector)["head"]
    assert finding.fix == "head: yolov5"
    assert finding.values["not_ruled_out"] == "yolov3's formula and scale_xy 2"


def test_head_is_not_tested_where_the_file_determines_it(demo):
    assert "head" not in demo.diagnose(skipped_tests=["head"])


@pytest.mark.parametrize("spread", [0.1, 1, 3])
def test_untrained_head_fails_on_stability_alone(demo, tmp_path, spread):
    noise = np.random.default_rng(0)
    untrained = demo.with_weights(tmp_path, lambda a: noise.normal(0, spread * a.std(), a.shape), heads=True)
    findings = untrained.diagnose(images=demo.images[:16], labeled=True)
    assert list(get_fixes(findings)) == ["stability"]
    assert findings["class_ids"].verdict == "undecided"


@pytest.mark.parametrize("head_format", ANCHOR_FREE)
def test_untrained_anchor_free_head_fails(demo, head_format):
    def randomize_outputs(source_outputs, detector):
        noise = np.random.default_rng(0)
        return [
            np.einsum("oc,nchw->nohw", noise.normal(0, 0.2, (output.channels, x.shape[1])), x / x.std())
            for head, x in zip(detector.heads, source_outputs, strict=True)
            for output in head.outputs
        ]

    untrained = demo.with_head_format(head_format, convert_outputs=randomize_outputs)
    assert list(get_fixes(untrained.diagnose(images=demo.images[:16]))) == ["stability"]


def test_a_model_that_is_lost_at_dusk_is_not_called_untrained(demo, tmp_path):
    images = find_images(demo.config.calibration.images)[:50]
    finding = demo.diagnose(images=transform_images(images, LIGHTS["dusk"], tmp_path))["stability"]
    assert (finding.verdict, finding.code) == ("undecided", "poor-light")


def test_objects_too_small_for_the_smaller_copy_are_stable(demo, tmp_path):
    images = transform_images(
        demo.images, lambda rgb: np.pad(rgb, ((200, 200), (400, 400), (0, 0)), "edge"), tmp_path
    )
    assert not demo.diagnose(images=images)["stability"].fails
