"""Diagnosis on the demo model (three heads, not square, one kind of scene), its variants and a real one."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from benchmarks.diagnosis import LIGHTS, generate_mistakes, load_right_config, transform_images
from converter.config.schema import FindingName
from converter.dataset.images import ImageFile, find_images, load_image, read_image_size
from converter.dataset.labels import load_labels
from converter.diagnosis.anchors import Anchors
from converter.diagnosis.resize import check_resize
from converter.diagnosis.sampler import Sampler
from converter.runtime.detections import Detections
from converter.runtime.preprocessing import compute_letterbox
from converter.schemas.finding import Finding
from tests.diagnosis.subjects import Subject, get_fixes, get_verdicts
from tests.runtime.detectors import make_empty_outputs, split_heads

pytestmark = pytest.mark.slow

RIGHT_MASKS = "masks: [[6, 7, 8], [3, 4, 5], [0, 1, 2]]"
RIGHT_STD = "input: {mean: 0, std: 255}"


def test_right_config_passes_every_test(demo):
    names = set(get_args(FindingName)) - {"objectness_only"}
    assert get_verdicts(demo.diagnose(labeled=True)) == dict.fromkeys(names, "right")


def test_findings_have_a_code_and_values_that_survive_json(demo):
    for finding in demo.diagnose(labeled=True).values():
        assert finding.code and Finding.model_validate_json(finding.model_dump_json()) == finding
        counts = [value for name, value in finding.values.items() if name.endswith("_count")]
        assert {type(count) for count in counts} == {int}
        assert not any(image.path.name in finding.model_dump_json() for image in demo.images)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"masks": [[6, 7, 8], [3, 4, 5], [1, 2, 3]]}, {"masks": RIGHT_MASKS}),
        ({"masks": [[6, 7, 8], [2, 3, 4], [0, 1, 2]]}, {"masks": RIGHT_MASKS}),
        ({"masks": [[5, 6, 7], [3, 4, 5], [0, 1, 2]]}, {"masks": RIGHT_MASKS}),
        ({"masks": [[8, 7, 6], [5, 4, 3], [2, 1, 0]]}, {"masks": RIGHT_MASKS}),
        ({"masks": [[0, 1, 2], [3, 4, 5], [6, 7, 8]]}, {"head_order": RIGHT_MASKS}),
        ({"masks": [[6, 7, 8], [0, 1, 2], [3, 4, 5]]}, {"head_order": RIGHT_MASKS}),
        ({"input": {"color": "bgr"}}, {"color": "input: {color: rgb}"}),
        ({"input": {"std": 1}}, {"std": RIGHT_STD}),
        ({"input": {"std": 127.5}}, {"std": RIGHT_STD}),
        ({"input": {"mean": 127.5, "std": 127.5}}, {"std": RIGHT_STD}),
        (
            {"input": {"color": "bgr"}, "masks": [[6, 7, 8], [3, 4, 5], [1, 2, 3]]},
            {"color": "input: {color: rgb}", "masks": RIGHT_MASKS},
        ),
    ],
    ids=str,
)
def test_each_mistake_is_named_alone_with_its_fix(demo, change, expected):
    assert get_fixes(demo.diagnose(demo.make_detector(**change))) == expected


def test_another_models_anchors(demo):
    stock = [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)]
    findings = demo.diagnose(demo.make_detector(anchors=stock), anchors=stock)
    assert get_fixes(findings) == {"masks": None}
    assert (findings["masks"].code, findings["anchor_scale"].code) == ("foreign-anchors", "skipped")


def test_without_the_anchor_list_the_anchors_of_the_heads_are_tried(demo):
    reversed_heads = demo.make_detector(masks=demo.config.masks[::-1])
    assert list(get_fixes(demo.diagnose(reversed_heads, anchors=None))) == ["head_order"]


@pytest.mark.parametrize(
    ("edit", "needs", "expected"),
    [
        (lambda weights: weights[:, ::-1], {"color": "bgr"}, {"color": "input: {color: bgr}"}),
        (lambda weights: weights / 255, {"std": 1}, {"std": "input: {mean: 0, std: 1}"}),
    ],
    ids=["trained on BGR", "divides by 255 itself"],
)
def test_model_that_needs_other_pixels(demo, tmp_path, edit, needs, expected):
    edited = demo.with_weights(tmp_path, edit)
    assert get_fixes(edited.diagnose()) == expected
    assert not get_fixes(edited.diagnose(demo.make_detector(needs)))


def test_model_that_needs_both_bgr_and_raw_pixels(demo, tmp_path):
    edited = demo.with_weights(tmp_path, lambda weights: weights[:, ::-1] / 255)
    assert get_fixes(edited.diagnose()) == {"std": "input: {mean: 0, std: 1}", "color": "input: {color: bgr}"}


def test_one_class_whose_channel_was_never_trained(demo, tmp_path):
    def zero_class_channel(array):
        channels = array.reshape(3, 8, *array.shape[1:])[:, :6].copy()
        channels[:, 5] = 0
        return channels.reshape(18, *array.shape[1:])

    edited = demo.with_weights(tmp_path, zero_class_channel, heads=True)
    assert not get_fixes(edited.diagnose(demo.make_detector(keep_classes={"person": ["person"]})))
    wrong = demo.make_detector(keep_classes={"person": ["person"]}, masks=[[6, 7, 8], [3, 4, 5], [1, 2, 3]])
    assert get_fixes(edited.diagnose(wrong)) == {"masks": RIGHT_MASKS}


def test_color_blind_model_is_undecided(demo, tmp_path):
    edited = demo.with_weights(tmp_path, lambda weights: (weights + weights[:, ::-1]) / 2)
    assert edited.diagnose()["color"].verdict == "undecided"


@pytest.mark.parametrize("light", LIGHTS)
def test_poor_light_raises_no_alarm(demo, tmp_path, light):
    findings = demo.diagnose(images=transform_images(demo.images[:16], LIGHTS[light], tmp_path))
    assert not get_fixes(findings)
    if light == "gray":
        assert findings["color"].verdict == "undecided"
        assert findings["color"].code == "gray-images"


def test_blank_images_decide_nothing(demo, tmp_path):
    levels = iter(range(0, 256, 16))
    images = transform_images(demo.images[:16], lambda _: np.full((90, 160, 3), next(levels)), tmp_path)
    assert set(get_verdicts(demo.diagnose(images=images)).values()) == {"undecided"}


def test_one_image_decides_nothing_however_many_frames_show_it(demo, tmp_path):
    gains, noise = (0.9 + index / 160 for index in range(16)), np.random.default_rng(0)
    frames = transform_images(
        demo.images[:1] * 16, lambda rgb: rgb * next(gains) + noise.normal(0, 2, rgb.shape), tmp_path
    )
    for images in (demo.images[:1], frames):
        findings = demo.diagnose(demo.make_detector({"color": "bgr"}), images)
        assert findings["color"].verdict == "undecided"
        assert not get_fixes(findings)


def test_overruled_finding_is_reported_but_does_not_fail(demo):
    detector = demo.make_detector({"color": "bgr"}, masks=[[6, 7, 8], [3, 4, 5], [1, 2, 3]])
    findings = demo.diagnose(detector, overrule=["masks", "std"])
    assert (findings["masks"].verdict, findings["masks"].overruled) == ("wrong", True)
    assert not findings["std"].overruled
    assert list(get_fixes(findings)) == ["color"]


def test_sample_is_bounded_and_the_same_on_any_number_of_cores(demo, monkeypatch):
    images = [ImageFile(image.path, f"{copy}/{image.name}") for copy in range(1000) for image in demo.images]
    loaded_paths = []
    monkeypatch.setattr(
        "converter.dataset.inputs.load_image", lambda p: loaded_paths.append(p) or load_image(p)
    )
    results = []
    for cores in (1, 5):
        monkeypatch.setattr("converter.common.concurrency.count_usable_cores", lambda cores=cores: cores)
        results.append(demo.copy_with().diagnose(images=images))
    assert results[0] == results[1]
    assert 0 < len(loaded_paths) <= 2 * 96


def test_labels_name_a_wrong_resize(demo):
    findings = demo.diagnose(demo.make_detector({"resize": "stretch"}), labeled=True)
    assert get_fixes(findings) == {"resize": "input: {resize: letterbox}"}


def test_labels_name_a_model_that_needs_stretching(demo, tmp_path):
    """To such a model, objects in their true proportions look as the demo's do in squeezed images."""
    labels, squeezed = load_labels(demo.config.verify.labels, demo.images, demo.detector), (200, 300)
    for image in demo.images:
        pixels, boxes = Image.open(image.path), labels.boxes[image.name]
        labels.boxes[image.name] = replace(
            boxes, xyxy=boxes.xyxy * np.tile(np.divide(squeezed, pixels.size), 2)
        )
        pixels.resize(squeezed).save(tmp_path / image.name)
    sampler = Sampler(demo.model, demo.detector, find_images(tmp_path))
    resize, _ = check_resize(sampler, demo.detector, labels, sampler.images)
    assert resize.fix == "input: {resize: stretch}"


def test_a_gain_that_comes_from_larger_objects_is_no_wrong_resize(demo, monkeypatch):
    """The model here takes any proportions, and finds the objects that cover enough pixels."""
    labels = load_labels(demo.config.verify.labels, demo.images, demo.detector)

    def detect_large_objects(sampler, image, detector, spec):
        boxes, letterbox = labels.boxes[image.name], compute_letterbox(read_image_size(image.path), spec)
        is_large = boxes.areas * np.prod(np.divide(letterbox.scaled_wh, letterbox.image_wh)) > 1000
        return Detections(boxes.xyxy, np.ones(len(boxes)), boxes.class_ids)[is_large]

    monkeypatch.setattr(Sampler, "compute_detections", detect_large_objects)
    spec = replace(demo.detector.input, size_wh=(192, 256))
    detector = replace(demo.detector, input=spec)
    sampler = Sampler(demo.model, detector, demo.images)
    resize, _ = check_resize(sampler, detector, labels, sampler.images)
    assert (resize.verdict, resize.code) == ("undecided", "enlarged-objects")


@pytest.mark.parametrize("classes", [["bike", "vehicle", "person"], ["person", "vehicle", "bike"]])
def test_labels_name_classes_in_the_wrong_order(demo, classes):
    findings = demo.diagnose(demo.make_detector(classes=classes), labeled=True)
    assert list(get_fixes(findings)) == ["class_ids"]
    assert findings["class_ids"].values["label_by_class"][classes[2]] == "vehicle"


def test_wrong_mask_is_not_also_blamed_on_the_labels(demo):
    assert list(
        get_fixes(demo.diagnose(demo.make_detector(masks=demo.config.masks[::-1]), labeled=True))
    ) == ["head_order"]


def test_real_model(shared, tmp_path):
    real = Subject(load_right_config("darknet", tmp_path), tmp_path)
    images = find_images(shared / "coco" / "calibration")
    assert set(get_verdicts(real.diagnose(images=images, skipped_tests=["head"])).values()) == {"right"}
    for case, name, detector, anchors in generate_mistakes(
        real.detector, Anchors.from_detector(real.detector)
    ):
        assert list(get_fixes(real.diagnose(detector, images, anchors=anchors.sizes_wh))) == [name], case


@pytest.mark.parametrize(("logit", "max_passes"), [(-29, 64), (0, 150)], ids=["nothing", "a little noise"])
def test_a_model_that_finds_no_real_object_costs_few_passes(demo, logit, max_passes):
    def make_false_positive(source_outputs, detector):
        outputs, noise = (
            make_empty_outputs(detector),
            np.random.default_rng(int(abs(source_outputs[0].sum()) * 1000)),
        )
        split_heads(detector, outputs)[0].objectness[0, 0, noise.integers(4), noise.integers(6)] = logit
        return outputs

    noisy = demo.with_head_format("yolov3", convert_outputs=make_false_positive)
    findings = noisy.diagnose(images=find_images(demo.config.verify.images)[:50])
    assert "right" not in get_verdicts(findings).values()
    assert noisy.pass_count <= max_passes
