"""The self-test's synthesized frames."""

from dataclasses import replace

import numpy as np
import pytest

from converter.codegen.samples import CLEAR_SCORE, MIN_CLEAR_DETECTIONS, Samples
from converter.codegen.synthesis import MAX_FRAME_SIDE, MAX_ROUNDS, synthesize_frames
from converter.graph.graph import Graph
from converter.graph.node import make_input, make_node
from converter.graph.onnx_io import read_onnx
from converter.graph.runtime import OnnxRunner
from converter.pipeline.context import open_build_context
from converter.pipeline.convert import ensure_converted
from converter.runtime.detections import compute_same_class_iou
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import compute_letterbox, preprocess_image
from converter.runtime.spec import Preprocessing
from converter.storage.output_directory import GeneratedFileIndex
from tests.runtime.detectors import make_detector


def test_frames_are_reproducible_and_their_boxes_expose_preprocessing_faults(project):
    with open_build_context(project.config, project.out) as context:
        detector = (model := ensure_converted(context)).detector
    graph, engine = read_onnx(model.path), OnnxRunner(model.path, detector.input)
    frames = next(synthesize_frames(graph, detector))
    np.testing.assert_equal(frames, next(synthesize_frames(graph, detector)))

    def count_matches(corrupt):
        match_count = 0
        for rgb in frames:
            pixels, transform = preprocess_image(rgb, detector.input)
            assert transform.image_wh != transform.scaled_wh != detector.input.size_wh
            expected = postprocess_outputs(engine(pixels), detector, transform, CLEAR_SCORE)
            actual = postprocess_outputs(engine(corrupt(pixels)), detector, transform, CLEAR_SCORE - 0.15)
            match_count += (compute_same_class_iou(expected, actual) > 0.7).any(axis=1).sum()
        return match_count

    detection_count = count_matches(lambda pixels: pixels)
    assert detection_count >= MIN_CLEAR_DETECTIONS
    assert count_matches(lambda pixels: pixels ^ 1) == detection_count
    assert count_matches(lambda pixels: pixels[..., ::-1]) < detection_count / 2
    assert count_matches(lambda pixels: np.roll(pixels, 16, axis=0)) < detection_count / 2


@pytest.mark.parametrize(("size_wh", "color"), [((16, 16), "gray"), ((2048, 32), "bgr")])
def test_a_model_with_constant_outputs_yields_a_bounded_number_of_valid_frames(size_wh, color):
    spec = Preprocessing(size_wh=size_wh, color=color, mean=(0,), std=(255,))
    detector = replace(make_detector(), input=spec)
    weight, bias = np.zeros((7, spec.channels, 1, 1), np.float32), np.full(7, -200, np.float32)
    attributes = {"kernel_shape": [1, 1], "strides": [16, 16], "dilations": [1, 1], "pads": [0] * 4}
    head = make_node("Conv", make_input(size_wh, spec.channels), weight, bias, group=1, **attributes)
    frame_sets = list(synthesize_frames(Graph.from_outputs([head], ["head_0"]), detector))
    assert len(frame_sets) == MAX_ROUNDS
    for rgb in frame_sets[-1]:
        assert (rgb.dtype, rgb.shape[2]) == (np.uint8, 3) and max(rgb.shape) <= MAX_FRAME_SIDE
        assert compute_letterbox(rgb.shape[1::-1], spec).scaled_wh != size_wh


def test_a_build_ships_synthesized_frames_and_removes_those_of_release_0_2(fake_toolkit1_project):
    directory = fake_toolkit1_project.out / "rv1126"
    with open_build_context(fake_toolkit1_project.config, fake_toolkit1_project.out) as context:
        model = ensure_converted(context)
        expected = next(synthesize_frames(read_onnx(model.path), model.detector))
        np.testing.assert_equal(
            [sample.rgb for sample in Samples.load(directory / "selftest.npz").samples], expected
        )

        np.savez(directory / "selftest.npz", reference="simulator", count=1, photo_0=expected[0])
        (directory / "board/selftest/photo1.ppm").write_bytes(b"P6 1 1 255 abc")
        output_directory = context.workspace.get_directory("rv1126")
        names = [*output_directory.list_generated_files(), "board/selftest/photo1.ppm"]
        output_directory.save_index(
            GeneratedFileIndex(
                files={name: context.workspace.hasher.hash_file(directory / name) for name in names}
            )
        )
    assert fake_toolkit1_project.run("quantize").exit_code == 0
    assert not [*directory.rglob("*.ppm"), *directory.glob("*.npz")]
