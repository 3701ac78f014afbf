"""Every config line that a finding or a message prints works when pasted."""

from dataclasses import asdict

import pytest

from converter.common.errors import InputError
from converter.config import load_config
from converter.dataset.labels import load_labels
from converter.diagnosis.fixes import complete_fixes
from converter.frontends.describe import describe_detector
from converter.schemas.conversion import ModelFacts
from converter.schemas.finding import Finding
from tests.config.pasting import paste_lines
from tests.dataset.labels.writers import write_coco, write_images

CONFIG = """\
name: a
model: a.onnx
targets: [rv1126b]
input:
  width: 64
  height: 32
  color: bgr
  resize: stretch
anchors: [[10, 12], [20, 24]]
masks: [[0], [1]]
classes: ['yes', 'a, b']
postprocess:
  class_scores: {'a, b': 0.4}
verify:
  images: private
"""
FACTS = ModelFacts(format="ONNX", strides=[32, 16], channels=[7, 7])


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "a.yaml").write_text(text)
        return load_config(tmp_path / "a.yaml")

    return load_text


def complete_lines(config, lines, facts=FACTS):
    return complete_fixes(
        [Finding(name="std", verdict="wrong", evidence="Evidence.", fix=line) for line in lines],
        config,
        facts,
    )


@pytest.mark.parametrize("step", [1, -1])
def test_pasted_fixes_keep_the_other_settings_in_any_order(load, step):
    lines = [
        "input: {mean: [123.675, 116.28, 103.53], std: 58}",
        "input: {color: rgb}",
        "head: yolov5\npostprocess: {scale_xy: 1.5}",
        "masks: [[1], [0]]",
        "anchors: [[5, 6], [7.5, 8]]",
        "verify.class_map: {0: 'yes'}",
    ]
    text = CONFIG
    for finding in complete_lines(load(CONFIG), lines)[::step]:
        assert "private" not in finding.fix
        text = paste_lines(text, finding.fix)
    config = load(text)
    detector = describe_detector(config, FACTS)
    assert asdict(detector.input) == {
        "size_wh": (64, 32),
        "color": "rgb",
        "mean": (123.675, 116.28, 103.53),
        "std": (58, 58, 58),
        "resize": "stretch",
        "pad": 114,
    }
    assert (detector.head_format, detector.class_scores) == ("yolov5", {"a, b": 0.4})
    assert (detector.heads[0].anchors_wh, detector.heads[0].scale_xy) == ([(7.5, 8)], 1.5)
    assert (config.verify.class_map, config.verify.images.name) == ({"0": "yes"}, "private")


def test_fix_that_the_model_file_contradicts_is_not_printed(load):
    (finding,) = complete_lines(load(CONFIG), ["head: yolov5"], FACTS.model_copy(update={"head": "yolov3"}))
    assert (finding.verdict, finding.fix) == ("wrong", None)


def test_finding_of_an_earlier_release_opens_without_a_code():
    finding = Finding.model_validate_json(
        '{"name": "std", "verdict": "wrong", "evidence": "A.", "fix": null}'
    )
    assert (finding.fails, finding.code, finding.values) == (True, "", {})


def test_dotted_key_can_be_appended(load):
    config = load(CONFIG + "input.color: rgb\nverify.overrule: [std]\nquantize.method: normal\n")
    assert (config.input.color, config.input.size_wh) == ("rgb", (64, 32))
    assert (config.verify.overrule, config.quantize.method) == (["std"], "normal")


def test_class_map_from_the_label_error_can_be_appended(load, tmp_path):
    rows, detector = {"a.jpg": [[1, 2, 30, 40, 0]]}, describe_detector(load(CONFIG), FACTS)
    arguments = write_coco(tmp_path, rows, classes=["sign: stop"]), write_images(tmp_path, rows), detector
    with pytest.raises(InputError) as caught:
        load_labels(*arguments)
    config = load(CONFIG + caught.value.remedy.partition("such as: ")[2])
    assert load_labels(*arguments, config.verify.class_map).boxes["a.jpg"].class_ids.tolist() == [0]
