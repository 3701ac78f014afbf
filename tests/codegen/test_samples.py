"""Recording and storing the self-test's samples, and the boxes expected in them."""

import re

import numpy as np
from PIL import Image

from benchmarks.c_harness import write_project
from converter.codegen.samples import Sample, Samples
from converter.codegen.selftest import MAX_CANDIDATES
from tests.runtime.detectors import make_detector, make_empty_outputs, make_random_outputs

DETECTOR = make_detector(resize="stretch")


def run_engine(pixels):
    """Two objects, whose logits are a tenth of the image's gray level, less 10."""
    (head,) = make_empty_outputs(DETECTOR)
    head[0, 4:6, 0, :2] = pixels[0, 0, 0] / 10 - 10
    return [head]


def make_frames(*levels, shape=(20, 30, 3)):
    return iter([np.full(shape, level, np.uint8) for level in levels])


def get_gray_levels(recorded):
    return [int(sample.rgb[0, 0, 0]) for sample in recorded.samples]


def test_recording_stops_at_the_first_frame_set_with_clear_detections():
    frame_sets = iter([list(make_frames(*pair)) for pair in [(0, 150), (150, 140), (255, 255)]])
    assert get_gray_levels(Samples.record_outputs(frame_sets, DETECTOR, run_engine, "simulator")) == [
        150,
        140,
    ]
    assert len(list(frame_sets)) == 1


def test_without_clear_detections_the_frame_set_with_the_highest_score_is_recorded():
    frame_sets = [list(make_frames(*pair)) for pair in [(95, 96), (0, 102), (97, 98)]]
    assert get_gray_levels(Samples.record_outputs(frame_sets, DETECTOR, run_engine, "simulator")) == [0, 102]


def test_frames_are_written_unchanged(tmp_path):
    recorded = Samples.record_outputs([list(make_frames(150))], DETECTOR, run_engine, "emulator")
    recorded.save(tmp_path / "samples")
    directory = write_project(tmp_path / "board", DETECTOR, samples=tmp_path / "samples")
    np.testing.assert_array_equal(Image.open(directory / "selftest/input1.ppm"), recorded.samples[0].rgb)


def test_the_images_in_a_file_of_release_0_2_are_not_written(tmp_path):
    (rgb,) = make_frames(150)
    path = tmp_path / "selftest.npz"
    np.savez_compressed(path, reference="simulator", count=1, photo_0=rgb, output_0_0=run_engine(rgb)[0])
    directory = write_project(tmp_path / "board", DETECTOR, samples=path) / "selftest"
    assert [file.name for file in directory.iterdir()] == ["expected.h"]
    assert "selftest_boxes" not in (directory / "expected.h").read_text()


def test_outputs_keep_their_order_in_the_file(tmp_path):
    outputs = [np.full((1, 1), number, np.float32) for number in range(12)]
    Samples("emulator", [Sample(next(make_frames(0)), outputs)]).save(tmp_path / "samples")
    loaded = Samples.load(tmp_path / "samples")
    assert loaded.reference == "emulator"
    np.testing.assert_array_equal(loaded.samples[0].outputs, outputs)


def test_at_the_candidate_limit_boxes_are_compared_only_where_all_their_candidates_are_listed(tmp_path):
    detector = make_detector((256, 256), [(4, [(3, 3)])])
    outputs = make_random_outputs(detector, np.random.default_rng(0), objectness=0)
    Samples("simulator", [Sample(np.zeros((256, 256, 3), np.uint8), outputs)]).save(tmp_path / "samples")
    header = (
        write_project(tmp_path, detector, samples=tmp_path / "samples") / "selftest/expected.h"
    ).read_text()
    boxes, candidates = map(int, re.search(r"selftest_boxes_1, (\d+), (\d+)", header).groups())
    score, lowest = (float(value) for value in re.findall(r"SELFTEST_(?:CANDIDATE_)?SCORE (.*)", header))
    assert 0 < boxes < candidates == MAX_CANDIDATES
    assert 0.3 < lowest < score - 0.1
