"""A head format and a task each take one module and one registration, and the package stands alone."""

import ast
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from converter.quantization.importance import compute_importance, compute_output_ranges, observe_logits
from converter.runtime.detections import Detections
from converter.runtime.heads.yolox import YoloX
from converter.runtime.session import Session
from converter.runtime.spec import Detector, Output, Preprocessing
from converter.runtime.tasks.base import Task
from tests.projects import ROOT


class DistanceFormat(YoloX):
    """The four box channels are distances from the cell's center, in cells."""

    name = "distances"

    def decode_boxes(self, logits, cell_xy, anchor, head):
        return np.hstack([cell_xy + 0.5 - logits[:, :2], cell_xy + 0.5 + logits[:, 2:]]) * head.stride


class PointTask(Task):
    """One point for each box, as an offset from its cell."""

    def decode_arrays(self, predictions):
        cell_xy = np.column_stack([predictions.column, predictions.row])
        return {"point": (cell_xy + predictions.task_logits["point"]) * predictions.head.stride}

    def map_to_image(self, detections, transform):
        return {"point": transform.map_to_image(detections.task_arrays["point"])}

    def compute_sensitivities(self, predictions):
        return {"point": np.full((len(predictions), 2), 3.0)}

    def compute_ranges(self, logits):
        return {"point": (logits["point"].min(), logits["point"].max())}


@pytest.fixture
def detector(monkeypatch):
    head_format = DistanceFormat()
    monkeypatch.setitem(
        sys.modules, "converter.runtime.heads.distances", SimpleNamespace(HEAD_FORMAT=head_format)
    )
    monkeypatch.setitem(sys.modules, "converter.runtime.tasks.point", SimpleNamespace(TASK=PointTask()))
    head = head_format.make_head(0, 16, 1)
    head = replace(head, outputs=[*head.outputs, Output("points", "point", 2)])
    return Detector(Preprocessing((64, 32)), [head], ["a"], ["a"], [[0]], "distances", "point")


@pytest.fixture
def outputs():
    """Two adjacent cells that predict the same box; the second has the higher score."""
    box, objectness, classes, point = (np.zeros((1, count, 2, 4), np.float32) for count in (4, 1, 1, 2))
    objectness[:] = -9
    box[0, :, 0, 1], box[0, :, 0, 2] = (0.5, 0.5, 1.5, 0.5), (1.5, 0.5, 0.5, 0.5)
    objectness[0, 0, 0, 1:3], classes[0, 0, 0, 1:3] = (2, 3), 5
    point[0, :, 0, 1], point[0, :, 0, 2] = (30, 0), (-0.5, 0.25)
    return [box, objectness, classes, point]


def test_task_arrays_follow_their_boxes_through_nms_and_the_cache(detector, outputs):
    detections = Session(detector, lambda pixels: outputs).detect(np.zeros((64, 128, 3), np.uint8))
    restored = Detections.from_bytes(detections.to_bytes())
    assert restored.xyxy.tolist() == [[32, 0, 96, 32]]
    assert restored.task_arrays["point"].tolist() == [[48, 8]]


def test_top_k_keeps_duplicates(detector, outputs):
    session = Session(replace(detector, selection="topk"), lambda pixels: outputs)
    assert session.detect(np.zeros((32, 64, 3), np.uint8)).task_arrays["point"].tolist() == [
        [24, 4],
        [496, 0],
    ]


def test_the_quantizer_takes_the_range_and_sensitivity_from_the_task(detector, outputs):
    low, high = compute_output_ranges([observe_logits(outputs, detector, 0.01)], detector, 0.01, 255)[
        "points"
    ]
    assert -1 < low < -0.5 and high == 30
    assert compute_importance(outputs, detector)[3][0, :, 0].tolist() == [[0, 3, 3, 0]] * 2


def test_a_role_has_no_default_range(detector, outputs):
    detector = replace(detector, task="detect")
    with pytest.raises(KeyError, match="point"):
        compute_output_ranges([observe_logits(outputs, detector, 0.01)], detector, 0.01, 255)


def test_a_copy_of_the_package_reads_a_manifest_with_numpy_and_opencv_alone(fake_toolkit1_project, tmp_path):
    for path in shutil.copytree(ROOT / "converter/runtime", tmp_path / "copied").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))
    script = """
import json, sys
sys.modules.update(converter=None, pydantic=None, PIL=None, scipy=None)
import dataclasses, copied.session, copied.spec
print(json.dumps(dataclasses.asdict(copied.spec.Detector.from_manifest(json.load(open(sys.argv[1]))))))
"""
    manifest = fake_toolkit1_project.out / "rv1126/manifest.json"
    actual = json.loads(subprocess.check_output([sys.executable, "-c", script, manifest], cwd=tmp_path))
    assert (actual["classes"], actual["members"]) == (["person", "bike", "vehicle"], [[0], [1], [2]])
    assert [head["stride"] for head in actual["heads"]] == [32, 16, 8]
    assert actual["input"]["size_wh"] == [192, 128] and len(actual["heads"][0]["anchors_wh"][0]) == 2
