"""Omitted `input` keys take the values of the head format's training code."""

import pytest

from converter.common.error_codes import ErrorCode
from converter.config import Config
from converter.frontends.describe import describe_detector
from converter.pipeline.context import open_build_context
from converter.pipeline.convert import ensure_converted
from converter.pipeline.quantize import plan_build
from converter.schemas.conversion import ModelFacts
from converter.targets import find_target
from tests.frontends.converting import expect_input_error

CHANNEL_COUNTS = {"yolov3": 7, "yolov5": 7, "yolox": 7, "yolov8": 66}


def resolve_input(family, input_channels=3, **keys):
    anchors = {"anchors": [[9, 9]], "masks": [[0]]} if family in ("yolov3", "yolov5") else {}
    config = Config(name="a", model="a.onnx", targets="rv1126b", classes=["a", "b"], **anchors | keys)
    facts = ModelFacts(
        format="ONNX",
        strides=[8],
        channels=[CHANNEL_COUNTS[family]],
        head=None if "head" in keys else family,
        size_wh=(64, 32),
        input_channels=input_channels,
    )
    spec = describe_detector(config, facts).input
    return spec.color, spec.std, spec.resize, spec.pad


@pytest.mark.parametrize(
    ("family", "keys", "expected"),
    [
        ("yolov3", {}, ("rgb", (255,) * 3, "letterbox", 128)),
        ("yolov5", {}, ("rgb", (255,) * 3, "letterbox", 114)),
        ("yolov5", {"head": "yolov5"}, ("rgb", (255,) * 3, "letterbox", 114)),
        ("yolov8", {"input": None}, ("rgb", (255,) * 3, "letterbox", 114)),
        ("yolov8", {"input": {"pad": 0}}, ("rgb", (255,) * 3, "letterbox", 0)),
        ("yolox", {}, ("bgr", (1,) * 3, "letterbox_top_left", 114)),
        ("yolox", {"input": {"width": 32, "height": 32}}, ("bgr", (1,) * 3, "letterbox_top_left", 114)),
        ("yolox", {"input": {"color": "rgb", "std": 255}}, ("rgb", (255,) * 3, "letterbox_top_left", 114)),
        ("yolox", {"input_channels": 1}, ("gray", (1,), "letterbox_top_left", 114)),
    ],
    ids=str,
)
def test_omitted_keys_follow_the_head_format(family, keys, expected):
    assert resolve_input(family, **keys) == expected


def test_required_classes_must_be_kept_classes():
    with expect_input_error(ErrorCode.CONFIG_MISMATCH, key="verify.required_classes", name="b"):
        resolve_input("yolox", keep_classes=["a"], verify={"required_classes": ["b"]})


def test_build_is_stale_when_a_key_with_the_former_default_is_removed(project):
    def get_pad_and_build_key():
        with open_build_context(project.config, project.out) as context:
            build = plan_build(context, ensure_converted(context), find_target("rv1126b"))
            return build.model.detector.input.pad, build.key

    project.update_config(head="yolov5", input={"pad": 128})
    explicit_pad, explicit_key = get_pad_and_build_key()
    project.update_config(input=None).update_config(input={"width": 192, "height": 128})
    default_pad, default_key = get_pad_and_build_key()
    assert (explicit_pad, default_pad) == (128, 114)
    assert explicit_key != default_key
