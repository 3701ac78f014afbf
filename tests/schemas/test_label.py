import re

import pytest

from converter.schemas.label import MAX_BYTES, Label, find_label, write_label
from tests.runtime.detectors import make_detector

KEY = "0123456789abcdef" * 4
HEADS = [(32, [(81, 82), (135.5, 169)], 1.05), (16, [(10, 14)])]


def stored(text):
    return find_label(b"RKNN\0\0J\0\0\0" + text.encode("ascii") + b"\0\0ONNX")


def test_a_label_reads_back_whatever_the_names_hold():
    names = ["traffic light", 'a,b;c=d"\\\n', "行人", "50%+"]
    text = write_label("gate 2", "rv1126b", KEY, make_detector((416, 256), HEADS, names))
    assert text.startswith(f"yolo2rknn {KEY} ") and re.fullmatch(r"[ !#-&(-\[\]-~]+", text)
    label = stored(text)
    assert (label.key, label.name, label.target, label.head) == (KEY, "gate 2", "rv1126b", "yolov3")
    assert (label.size_wh, label.strides, label.scale_xy) == ((416, 256), [32, 16], [1.05, 1])
    assert label.anchors == [[(81, 82), (135.5, 169)], [(10, 14)]]
    assert (label.classes, label.class_count, label.std) == (names, 4, [255, 255, 255])


@pytest.mark.parametrize("family", ["yolox", "yolov8"])
def test_an_anchor_free_label_has_no_anchors(family):
    label = stored(write_label("m", "rk3588", KEY, make_detector(family=family)))
    assert label.head == family and label.anchors is None


def test_class_names_that_do_not_fit_are_counted():
    detector = make_detector(classes=600)
    text = write_label("m", "rv1126b", KEY, detector)
    label = stored(text)
    assert len(text) <= MAX_BYTES and label.class_count == 600
    assert 50 < len(label.classes) < 600 and label.classes == detector.classes[: len(label.classes)]


def test_thresholds_leave_the_label_alone():
    other = make_detector(score=0.6, iou=0.3, class_scores={"class 0": 0.1})
    assert write_label("m", "rv1126b", KEY, other) == write_label("m", "rv1126b", KEY, make_detector())


def test_an_old_or_corrupt_label_gives_the_key_and_a_foreign_file_nothing():
    assert stored(f"yolo2rknn {KEY}") == stored(f"yolo2rknn {KEY} size=4x") == Label(key=KEY)
    assert stored("made with yolo2rknn 0.1") is None
