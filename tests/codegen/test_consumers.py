"""A consumer takes one module and one registration, and `native` writes only a C project that is correct."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from converter.codegen import consumers
from converter.codegen.build import BuildSpec
from converter.codegen.consumers import check_consumer, get_consumer
from converter.codegen.samples import Sample, Samples
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.targets import TARGETS
from converter.targets.consumers import CONSUMER_NAMES
from tests.runtime.detectors import make_detector, make_empty_outputs

DETECTOR = make_detector()
BUILD = BuildSpec(DETECTOR, "model", TARGETS["rv1126b"], "0" * 64, 0.005, list(DETECTOR.get_output_shapes()))
LABELS_MODULE = """
from converter.codegen.consumers.base import Consumer


class LabelsConsumer(Consumer):
    def find_incompatibility(self, target, detector):
        return "it needs toolkit2" if target.toolkit_generation == 1 else None

    def list_files(self, build):
        return ["labels.txt"]

    def write_files(self, build, samples_path, directory):
        (directory / "labels.txt").write_text(" ".join(build.detector.classes))


CONSUMER = LabelsConsumer()
"""


@pytest.fixture
def labels_consumer(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("consumers")
    (directory / "labels.py").write_text(LABELS_MODULE)
    monkeypatch.setattr(consumers, "__path__", [*consumers.__path__, str(directory)])
    CONSUMER_NAMES.append("labels")
    yield "labels"
    CONSUMER_NAMES.remove("labels")


def list_written_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def test_a_new_consumer_writes_its_files_and_rejects_a_build_with_alternatives(labels_consumer, tmp_path):
    check_consumer(labels_consumer, BUILD.target, DETECTOR)
    get_consumer(labels_consumer).write_files(BUILD, None, tmp_path)
    assert (tmp_path / "labels.txt").read_text() == "class 0 class 1"
    with pytest.raises(InputError) as raised:
        check_consumer(labels_consumer, TARGETS["rv1126"], DETECTOR)
    assert raised.value.code == ErrorCode.TARGET_UNSUPPORTED
    assert raised.value.values.items() >= {"reason": "it needs toolkit2", "alternatives": "native"}.items()


@pytest.mark.parametrize("name", CONSUMER_NAMES)
def test_a_consumer_writes_the_files_that_it_lists(name, tmp_path):
    sample = Sample(np.zeros((8, 8, 3), np.uint8), make_empty_outputs(DETECTOR))
    Samples("simulator", [sample, sample]).save(tmp_path / "samples")
    get_consumer(name).write_files(BUILD, tmp_path / "samples", tmp_path / "output")
    assert list_written_files(tmp_path / "output") == sorted(get_consumer(name).list_files(BUILD))


def make_yolov8_detector(bin_count):
    detector = make_detector(family="yolov8")
    box, *others = detector.heads[0].outputs
    head = replace(detector.heads[0], outputs=[replace(box, channels=4 * bin_count), *others])
    return replace(detector, heads=[head])


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"target": TARGETS["rv1106"]}, ""),
        ({"detector": replace(DETECTOR, head_format="yolo26")}, "head: yolo26"),
        ({"detector": replace(DETECTOR, task="pose")}, "task: pose"),
        ({"detector": replace(DETECTOR, selection="topk")}, "selection: topk"),
        ({"detector": make_yolov8_detector(17)}, "17 bins"),
    ],
)
def test_a_build_that_the_c_cannot_decode_gets_no_c_project(changes, warning, tmp_path, caplog):
    build, native = replace(BUILD, **changes), get_consumer("native")
    check_consumer("native", build.target, build.detector)
    native.write_files(build, None, tmp_path)
    assert native.list_files(build) == list_written_files(tmp_path) == []
    assert not native.needs_selftest(build.target, build.detector)
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_consumers_import_no_numpy():
    script = f"""
import sys
from converter.codegen.consumers import get_consumer
for name in {CONSUMER_NAMES}:
    get_consumer(name)
print("numpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
