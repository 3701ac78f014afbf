import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from ruamel.yaml import YAML
from typer.testing import CliRunner

from benchmarks.diagnosis import cache_forward_passes
from converter.cli import app
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config import FILL_IN, load_config
from converter.dataset.images import find_images, load_image
from converter.diagnosis.sizes import fit_size_to_images
from converter.frontends.describe import describe_detector
from converter.frontends.export import inspect_model
from converter.scaffold.draft import DraftEntry, render_draft
from converter.scaffold.write import init
from converter.schemas.conversion import ModelFacts
from tests.dataset.videos import write_video
from tests.frontends import test_darknet as darknet
from tests.frontends.networks import OnnxBuilder

ROOT = Path(__file__).parents[2]
TINY = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]
ANCHOR_FREE = {"head": "yolov8", "channels": [66, 66], "class_count": 2, "classes": ["cat", "a, b"]}
TINY_LINE = "10,14,  23,27,  37,58,  81,82,  135,169,  344,319\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("two.names").write_text("cat\ndog\n")
    Path("anchors.txt").write_text(TINY_LINE)


@pytest.fixture
def model():
    """Two classes, 64x32; its file knows no anchors."""
    builder = OnnxBuilder()
    return builder.save(Path("pets.onnx"), builder.heads())


@pytest.fixture
def init_with_facts(monkeypatch, model):
    """Run init on a model of which the reader reports these facts."""

    def run_init(facts, **options):
        known = {"format": "Keras weights", "strides": [32, 16], "channels": [21, 21], **facts}
        monkeypatch.setattr("converter.frontends.export.inspect_model", lambda *_: ModelFacts(**known))
        return init(model, **options)

    return run_init


def load_yaml(path):
    return YAML(typ="safe", pure=True).load(path)


def fill_in_likely_values(path):
    path.write_text(re.sub(rf"# Likely: (.*)\n( *\w+: ){FILL_IN}", r"\n\2\1", path.read_text()))


def write_images(sizes):
    Path("images").mkdir()
    for number, size in enumerate(sizes):
        Image.new("RGB", size).save(f"images/{number}.png")
    return Path("images")


def test_what_the_file_does_not_say_is_left_to_fill_in(model):
    path = init(model)
    assert path == Path("pets.yaml")
    with pytest.raises(InputError, match=r"still has FILL_IN for: targets, anchors, masks, classes\."):
        load_config(path)
    written = load_yaml(path)["input"]
    assert written == {
        "width": 64,
        "height": 32,
        "color": "rgb",
        "mean": 0,
        "std": 255,
        "resize": "letterbox",
        "pad": 128,
    }
    for key in ("color", "mean"):
        assert re.search(rf"not checked[^\n]*\n  {key}: ", re.sub(r"\n *# ", " ", path.read_text()))


def test_the_likely_values_make_a_config_that_fits(model):
    path = init(model, targets=["RV1126B", "rk3588", "rv1126b"], classes="two.names")
    fill_in_likely_values(path)
    config = load_config(path)
    assert (config.targets, config.anchors) == (["rv1126b", "rk3588"], TINY)
    assert list(describe_detector(config, inspect_model(model)).get_output_shapes().values()) == [
        (21, 4, 8),
        (21, 8, 16),
    ]


def test_darknet_cfg_gives_all_but_names_and_target(tmp_path):
    weights = darknet.write(tmp_path, name="other")
    config = load_config(init(weights, None, ["rv1126"], classes="two.names", architecture=Path("model.cfg")))
    assert (config.name, config.masks, config.anchors[0]) == ("other", [[3, 4, 5], [0, 1, 2]], (1, 2))
    assert config.architecture == tmp_path / "model.cfg"
    assert "From the model file, not checked" in Path("other.yaml").read_text().replace("\n# ", " ")


def test_paths_are_relative_to_the_config_and_odd_names_stay_text(tmp_path):
    Path("project/模型 #1: x").mkdir(parents=True)
    weights = darknet.write(Path("project/模型 #1: x"))
    shutil.move("two.names", "project/no")
    init(weights, "project/configs/a.yaml", ["rv1126b"], classes="project/no")
    shutil.move("project", "moved")
    config = load_config("moved/configs/a.yaml")
    assert config.model.resolve() == tmp_path / "moved/模型 #1: x/model.weights"
    assert config.classes == ["cat", "dog"]


@given(
    st.text(st.characters(max_codepoint=0xFFFF, codec="utf-8")) | st.sampled_from(["1e3", "Null", ".5", "~"])
)
def test_any_text_survives_as_value_and_as_comment(text):
    draft = {
        "a.b": DraftEntry(text, text),
        "c": DraftEntry({text: [text]}),
        "d.e": DraftEntry(None, f"{text}."),
    }
    expected = {"a": {"b": text}, "c": {text: [text]}, "d": None}
    assert YAML(typ="safe", pure=True).load(render_draft([text], draft)) == expected


@pytest.mark.parametrize("version", [(1, 1), (1, 2)])
def test_class_names_stay_text_in_either_yaml_version(version):
    names, yaml = (
        ["no", "On", "007", "1_000", "12:30", "2024-01-01", "null", "a: b"],
        YAML(typ="safe", pure=True),
    )
    yaml.version = version
    assert yaml.load(render_draft([], {"classes": DraftEntry(names)})) == {"classes": names}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("keras.txt", TINY_LINE),
        ("windows.txt", "\ufeff10,14\r\n23,27\r\n37,58\r\n81,82\r\n135,169\r\n344,319 \r\n\r\n"),
        ("tf2.txt", str([(w / 416, h / 416) for w, h in TINY])),
        ("tiny.cfg", f"[net]\n[yolo]\nmask = 3,4,5\nanchors = {TINY_LINE}"),
    ],
)
def test_anchors_as_the_repositories_write_them(init_with_facts, name, text):
    Path(name).write_bytes(text.encode())
    written = load_yaml(init_with_facts({}, anchors=name))
    assert written["anchors"] == [list(pair) for pair in TINY]
    assert written["input"]["resize"] == ("stretch" if name == "tf2.txt" else "letterbox")


def test_fractions_follow_each_side_of_a_fixed_size(init_with_facts):
    Path("tf2.txt").write_text("0.5,0.25 " * 6)
    assert load_yaml(init_with_facts({"size_wh": (640, 320)}, anchors="tf2.txt"))["anchors"][0] == [320, 80]


def test_one_class_checkpoint_gets_the_conventions_of_yolov3_tf2(init_with_facts):
    written = load_yaml(init_with_facts({"format": "TensorFlow checkpoint", "channels": [18, 18]}))
    assert (written["input"]["resize"], written["postprocess"]) == ("stretch", {"objectness_only": True})


def test_openvino_pixels_are_not_assumed(init_with_facts):
    path = init_with_facts({"format": "OpenVINO IR v10"})
    assert [load_yaml(path)["input"][key] for key in ("color", "std")] == [FILL_IN, FILL_IN]
    fill_in_likely_values(path)
    assert [load_yaml(path)["input"][key] for key in ("color", "std")] == ["bgr", 1]


@pytest.mark.parametrize(
    ("facts", "options", "code", "values"),
    [
        (
            {"channels": [255, 255]},
            {"classes": "two.names"},
            ErrorCode.CONFIG_MISMATCH,
            {"name_count": 2, "class_count": 80},
        ),
        (
            {"channels": [21] * 3, "strides": [32, 16, 8]},
            {"anchors": "anchors.txt"},
            ErrorCode.CONFIG_MISMATCH,
            {"anchor_count": 6, "expected_count": 9},
        ),
        ({}, {"size": "large"}, ErrorCode.INVALID_OPTION, {"text": "large"}),
        ({}, {"keep": ["a=cat,b=dog"]}, ErrorCode.INVALID_OPTION, {"text": "a=cat,b=dog"}),
        ({}, {"keep": ["cat,", "dog"]}, ErrorCode.INVALID_OPTION, {"text": "cat,"}),
        ({}, {"keep": ["cat", "cat=dog"]}, ErrorCode.INVALID_OPTION, {"text": "cat=dog"}),
        (ANCHOR_FREE, {"anchors": "anchors.txt"}, ErrorCode.INVALID_OPTION, {"name": "yolov8"}),
        ({}, {"output": "two.names/a.yaml"}, ErrorCode.INVALID_OPTION, {"output": "two.names/a.yaml"}),
    ],
)
def test_bad_option_writes_nothing(init_with_facts, facts, options, code, values):
    with pytest.raises(InputError) as caught:
        init_with_facts(facts, **options)
    assert caught.value.code == code
    assert values.items() <= caught.value.values.items()
    assert not list(Path().glob("*.yaml"))


@pytest.mark.parametrize(
    ("options", "bad_value"),
    [
        ({"size": "100x64"}, "100"),
        ({"classes": "two.names", "keep": ["cta"]}, "cta"),
        ({"targets": ["rv1162"]}, "rv1162"),
        ({"images": "nowhere"}, "nowhere"),
        ({"anchors": "two.names"}, "two.names"),
    ],
)
def test_option_that_fails_validation_is_named_and_writes_nothing(init_with_facts, options, bad_value):
    with pytest.raises(InputError, match=bad_value):
        init_with_facts({}, **options)
    assert not list(Path().glob("*.yaml"))


def test_existing_file_is_not_replaced(model):
    Path("pets.yaml").write_text("mine")
    with pytest.raises(InputError) as caught:
        init(model)
    assert caught.value.code == ErrorCode.OUTPUT_CONFLICT
    assert Path("pets.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(160, 90)] * 3, (416, 256)),
        ([(90, 160)], (256, 416)),
        ([(160, 120)] * 19 + [(120, 160)], (416, 320)),
        ([(160, 90), (90, 160)], None),
        ([(50, 50)], None),
    ],
)
def test_size_that_fits_the_images(sizes, expected):
    assert fit_size_to_images(find_images(write_images(sizes)), (416, 416), 32) == expected


def test_images_that_decide_nothing_leave_the_masks_open(model):
    path = init(model, images=write_images([(32, 32)] * 2), anchors="anchors.txt")
    assert load_yaml(path)["masks"] == FILL_IN
    text = re.sub(r"\n *# ", " ", path.read_text())
    assert "32x32 fits the shape of your images" in text
    assert [load_yaml(path)["input"][side] for side in ("width", "height")] == [32, 32]
    assert text.count("The images do not decide it.") == 4


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (ANCHOR_FREE, ("rgb", 255, "letterbox", 114)),
        (ANCHOR_FREE | {"head": "yolox", "channels": [7, 7]}, ("bgr", 1, "letterbox_top_left", 114)),
    ],
    ids=["yolov8", "yolox"],
)
def test_a_file_with_names_and_no_anchors_needs_no_edits(init_with_facts, facts, expected):
    config = load_config(init_with_facts(facts, targets=["rv1126b"]))
    assert (config.head, config.classes, config.anchors) == (facts["head"], ["cat", "a, b"], None)
    assert (config.input.color, config.input.std[0], config.input.resize, config.input.pad) == expected


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        (["a, b", "cat"], ["a, b", "cat"]),
        ("cat", ["cat"]),
        ({"pet": ["cat", "a, b"]}, {"pet": ["cat", "a, b"]}),
    ],
    ids=str,
)
def test_keep_classes_with_odd_names(init_with_facts, keep, expected):
    assert load_yaml(init_with_facts(ANCHOR_FREE, keep=keep))["keep_classes"] == expected


def test_command_takes_a_size_and_merges_classes(model):
    options = ["--size", "96x64", "--keep", "person, dog", "--keep", "vehicle=car,bus"]
    assert CliRunner().invoke(app, ["init", str(model), *options]).exit_code == 0
    written = load_yaml(Path("pets.yaml"))
    assert (written["input"]["width"], written["input"]["height"]) == (96, 64)
    assert written["keep_classes"] == {"person": ["person"], "dog": ["dog"], "vehicle": ["car", "bus"]}


def test_what_a_darknet_cfg_says_of_resize_and_nms(init_with_facts):
    path = init_with_facts({"resize": "stretch", "nms_kind": "diounms"})
    assert load_yaml(path)["input"]["resize"] == "stretch"
    assert "nms_kind=diounms" in path.read_text()


def test_one_channel_has_no_color_order(init_with_facts):
    assert "color" not in load_yaml(init_with_facts({"input_channels": 1}))["input"]


def test_anchors_in_grid_cells_are_written_in_pixels(init_with_facts, caplog):
    Path("cells.txt").write_text(str((np.array(TINY) / np.repeat([[16], [32]], 3, axis=0)).tolist()))
    assert load_yaml(init_with_facts({}, anchors="cells.txt"))["anchors"] == [list(pair) for pair in TINY]
    assert "grid cells" in caplog.text


@pytest.fixture(scope="module")
def demo_forward_passes():
    return {}


@pytest.fixture
def demo(demo_onnx, demo_forward_passes):
    """Run init on the demo with its anchors times a factor."""
    expected = load_config(ROOT / "configs" / "demo.yaml")
    Path("three.names").write_text("\n".join(expected.classes))

    def run_init(factor=1, images=expected.calibration.images):
        Path("anchors.txt").write_text(str((np.array(expected.anchors) * factor).tolist()))
        with cache_forward_passes(demo_forward_passes if images == expected.calibration.images else {}):
            path = init(demo_onnx, "a.yaml", ["rv1126b"], images, "anchors.txt", "three.names")
        return expected, load_config(path)

    return run_init


@pytest.mark.slow
def test_images_decide_the_demo(demo):
    expected, config = demo()
    assert (config.masks, config.input.color, config.input.std) == (expected.masks, "rgb", (255, 255, 255))
    assert (config.head, config.anchors) == ("yolov3", expected.anchors)
    assert config.calibration.images.resolve() == expected.calibration.images.resolve()
    assert Path("a.yaml").read_text().count("# Measured.") == 4


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "tolerance"), [(2, 0.15), (1 / 32, 0)])
def test_images_rescale_the_anchors(demo, caplog, factor, tolerance):
    expected, config = demo(factor)
    assert np.array(config.anchors) == pytest.approx(np.array(expected.anchors), rel=tolerance)
    assert "rescaled" in caplog.text


@pytest.mark.slow
def test_a_video_decides_the_demo(demo):
    scenes = find_images(ROOT / "demo/assets/scenes")[:40]
    frames = [np.asarray(Image.fromarray(load_image(image.path)).resize((384, 216))) for image in scenes]
    write_video(Path("street.mp4"), frames, rate=1, keyframes=1)
    expected, config = demo(images="street.mp4")
    assert (config.masks, config.calibration.images.name) == (expected.masks, "street.mp4")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n", "yolo11n"])
def test_an_ultralytics_export_needs_no_edits(shared, name):
    config = load_config(init(shared / "models" / name / f"{name}.onnx", targets=["rv1126b"]))
    assert (config.head, len(config.classes), config.input.size_wh) == ("yolov8", 80, (640, 640))


@pytest.mark.slow
def test_bare_yolov5_heads_are_recognized(shared):
    source, coco = shared / "models/yolov5n/yolov5n.onnx", shared / "coco"
    graph = onnx.load(source).graph
    filters = {tensor.name: tensor.dims[:1] for tensor in graph.initializer}
    heads = [n.output[0] for n in graph.node if n.op_type == "Conv" and filters[n.input[1]] == [255]]
    onnx.utils.extract_model(source, "bare.onnx", [graph.input[0].name], heads)
    written = load_yaml(init("bare.onnx", images=coco / "calibration", size="320x320"))
    assert (written["head"], written["input"]["pad"], written["anchors"]) == ("yolov5", 114, FILL_IN)


@pytest.mark.slow
def test_images_beat_the_cfgs_masks(shared):
    source = shared / "models" / "yolo-fastest-darknet"
    Path("fastest.weights").symlink_to(source / "yolo-fastest-1.1.weights")
    cfg, edits = re.subn(r"mask *= *0,1,2", "mask=1,2,3", (source / "yolo-fastest-1.1.cfg").read_text())
    Path("fastest.cfg").write_text(cfg)
    path = init("fastest.weights", images=shared / "coco" / "calibration")
    assert (edits, load_yaml(path)["masks"]) == (1, [[3, 4, 5], [0, 1, 2]])


@pytest.mark.slow
def test_stock_tiny_needs_no_edits(shared):
    coco, model = shared / "coco", shared / "models" / "yolov3-tiny" / "yolov3-tiny.h5"
    config = load_config(
        init(model, None, ["rv1126b"], coco / "calibration", "anchors.txt", coco / "coco.names")
    )
    assert (config.masks, config.input.size_wh) == ([[3, 4, 5], [1, 2, 3]], (416, 416))
    assert (config.input.color, config.input.std) == ("rgb", (255, 255, 255))
