import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from PIL import Image
from ruamel.yaml import YAML

from converter.api.sweep import format_input_line, sweep
from converter.api.sweep_sizes import extend_sizes_to_budget
from converter.common.errors import CheckError, InputError
from converter.config import load_config
from converter.dataset.images import find_images
from converter.diagnosis.sizes import list_sweep_sizes
from tests.config.pasting import paste_lines
from tests.projects import ROOT, assert_cli_error
from tests.runtime.detectors import make_detector

SIZES = ["192x128", "64x32", "128x96"]


def test_default_sizes_suit_the_images(tmp_path):
    Image.new("RGB", (192, 108)).save(tmp_path / "wide.png")
    assert list_sweep_sizes((416, 416), 32, find_images(tmp_path)) == [
        (160, 96),
        (224, 128),
        (288, 192),
        (352, 224),
        (416, 256),
        (512, 288),
        (416, 416),
    ]
    assert all(width == height for width, height in list_sweep_sizes((416, 416), 32))


def test_without_labels_the_largest_size_is_the_reference(project):
    before = project.read_outputs()
    result = sweep(project.config, project.out, SIZES)
    assert (result.reference, result.photos, result.choice) == ("largest", 24, None)
    assert [size.width for size in result.sizes] == [64, 128, 192]
    small, middle, large = (size.accuracy.map50_95 for size in result.sizes)
    assert small < middle < large == 100
    times = [size.milliseconds.estimate for size in result.sizes]
    assert times == sorted(set(times))
    assert {
        name: data for name, data in project.read_outputs().items() if not name.startswith("sweep/")
    } == before


def test_fps_gives_the_most_accurate_size_that_is_fast_enough(project, monkeypatch):
    project.update_config(verify={"labels": str(ROOT / "demo/assets/scenes.json")})
    first = sweep(project.config, project.out, SIZES)
    assert first.reference == "labels" and 80 < first.sizes[-1].accuracy.map50_95 < 95
    monkeypatch.delattr("converter.diagnosis.size_accuracy.OnnxRunner")  # Another rate measures nothing anew.
    fps = 1000 / first.sizes[1].milliseconds.estimate
    assert (
        sweep(project.config, project.out, SIZES, fps * 0.99).config_line == "input: {width: 128, height: 96}"
    )
    assert sweep(project.config, project.out, SIZES, fps * 1000).choice is None


@pytest.mark.parametrize(
    ("max_width", "has_labels", "resize", "expected_size", "expected_limit"),
    [
        (1400, True, "letterbox", (1376, 800), None),
        (900, False, "stretch", (896, 896), None),
        (100, True, "letterbox", (96, 64), None),
        (9999, False, "letterbox", (960, 544), 960),
        (9999, True, "letterbox", (3840, 2176), 3840),
    ],
)
def test_sizes_extend_to_the_frame_budget(
    tmp_path, max_width, has_labels, resize, expected_size, expected_limit
):
    Image.new("RGB", (960, 540)).save(tmp_path / "wide.png")
    images, detector = find_images(tmp_path), make_detector((416, 416), [(32, [(9, 9)])], resize=resize)
    defaults = list_sweep_sizes((416, 416), 32, images)
    sizes, limit = extend_sizes_to_budget(
        defaults, detector, images, has_labels, lambda size: size[0] <= max_width
    )
    assert (max(size for size in sizes if size[0] <= max_width), limit) == (expected_size, expected_limit)
    widths = sorted(width for width, _ in sizes if width >= 416)
    assert set(defaults) < set(sizes) and all(larger < 1.45 * smaller for smaller, larger in pairwise(widths))


def test_the_printed_lines_work_when_pasted_and_are_within_the_frame_budget(project):
    for path in sorted((project.directory / "val").iterdir())[3:]:
        path.unlink()
    project.update_config(input={"resize": "letterbox_top_left", "pad": 114})
    (row,) = sweep(project.config, project.out, ["288x192"]).sizes
    project.update_config(verify={"max_frame_time_ms": row.milliseconds.estimate})
    lines = "\n".join(re.findall(r"^input.*", project.run("sweep", "--fps", 1).stdout, re.MULTILINE))
    expected = load_config(project.config).input.model_copy(update={"width": 288, "height": 192})
    YAML().dump(json.loads(project.config.read_text()), project.config)
    original = project.config.read_text()
    for text in (
        paste_lines(original, project.read_json("sweep/sweep.json")["config_line"]),
        original + lines,
    ):
        project.config.write_text(text)
        assert load_config(project.config).input == expected
    assert json.loads(project.run("detect", project.directory / "val", "--json").stdout)[0]["detections"]


@pytest.mark.parametrize(
    "section",
    [
        "input:\n  width: 416\n  height: 416\n  color: bgr\n  mean: 0\n"
        "  std: 1\n  resize: letterbox_top_left\n  pad: 114\n",
        "input: {mean: [123.675, 116.28, 103.53], std: [0.00392157, 1e-5, 100], pad: 0}\n",
        "",
    ],
    ids=["yolox", "per channel", "no section"],
)
def test_the_line_changes_only_the_size(tmp_path, section):
    path, other_keys = tmp_path / "config.yaml", "name: a\nmodel: a.onnx\ntargets: rv1126b\n"
    path.write_text(other_keys + section)
    original = load_config(path).input
    path.write_text(other_keys + format_input_line(original, (832, 512)))
    assert load_config(path).input == original.model_copy(update={"width": 832, "height": 512})


def test_a_float16_config_gets_float16_frame_times(project):
    (int8,) = sweep(project.config, project.out, ["128x96"]).sizes
    (float16,) = sweep(
        project.update_config(quantize={"method": "float16"}).config, project.out, ["128x96"]
    ).sizes
    assert float16.milliseconds.estimate > int8.milliseconds.estimate


def test_command_prints_and_plots(project):
    options = [word for size in SIZES for word in ("--size", size)]
    project.update_config(name="<b>x")
    printed = project.run("sweep", *options, "--fps", 1).stdout
    assert "\ninput.width: 192\ninput.height: 128\n" in printed
    assert len(re.findall(r"^ *\d+x\d+  ", printed, re.MULTILINE)) == 3
    page = (project.out / "sweep/sweep.html").read_text()
    plot = ElementTree.fromstring(re.search("<svg.*</svg>", page, re.DOTALL)[0])
    assert len(plot.find("polyline").get("points").split()) == 3
    assert "<b>" not in page and "http" not in page.replace("http-equiv", "")
    assert json.loads(project.run("sweep", *options, "--json").stdout) == project.read_json(
        "sweep/sweep.json"
    )


def test_the_model_of_another_config_is_left_alone(project):
    before = (project.out / "model.onnx").read_bytes()
    result = sweep(
        project.update_config(keep_classes=["person"]).config, project.out, [(96, 64)], target="rv1106"
    )
    assert result.sizes[0].milliseconds is None
    assert (project.out / "model.onnx").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sizes": ["100x64"]}, "stride, 32"),
        ({"sizes": ["416"]}, "WIDTHxHEIGHT"),
        ({"sizes": ["8192x32"]}, "at most 4096"),
        ({"fps": 0}, "--fps is 0"),
        ({"fps": 25, "target": "rv1106"}, "no estimate of frame time"),
    ],
    ids=str,
)
def test_bad_options(project, options, words):
    with pytest.raises(InputError, match=words):
        sweep(project.config, project.out, **options)


def test_images_without_objects_are_too_little_evidence(project):
    for image in (project.directory / "val").iterdir():
        Image.new("RGB", (96, 64), "grey").save(image)
    with pytest.raises(CheckError, match="finds no object"):
        sweep(project.config, project.out, SIZES)


def test_a_file_of_the_users_is_not_replaced(project):
    (project.out / "sweep").mkdir()
    (project.out / "sweep/sweep.html").write_text("mine")
    assert assert_cli_error(project.run("sweep"), 2, "sweep.html")
    assert (project.out / "sweep/sweep.html").read_text() == "mine"
