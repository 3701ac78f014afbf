"""The library and the program, on a stand-in for each generation of Rockchip's runtime."""

import functools
import os
import re
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.c_harness import BUILD_KEY, OutputTensor
from converter.codegen.samples import Sample, Samples
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import compute_letterbox, preprocess_image
from converter.runtime.spec import Preprocessing
from tests.codegen.boards import Board, assert_printed_detections
from tests.codegen.standin.recording import FIXED_POINT
from tests.runtime.detectors import make_detector, make_random_outputs

pytestmark = pytest.mark.slow

SELFTEST_FAILED, BAD_INPUT, RUNTIME_FAILED = 1, 2, 3
SCALE, ZERO_POINT = 0.125, -20
# With four classes, YOLOX's boxes and classes have the same shape.
YOLOX = make_detector(
    (96, 64),
    [(32,), (16,)],
    classes=['a"b\\', "two\nlines", "行人", "%s"],
    family="yolox",
    class_scores={"%s": 0.6},
)
GRAY = replace(YOLOX, input=Preprocessing(size_wh=(96, 64), color="gray"))
BOARDS = {
    "rv1126": ("sanitized", "rv1126", GRAY, "emulator"),
    "rv1126b": ("sanitized", "rv1126b", YOLOX, "simulator"),
    "cortex-a7": ("cortex-a7", "rv1126", YOLOX, "simulator"),
    "aarch64": ("aarch64", "rk3588", YOLOX, "simulator"),
}
on_every_board = pytest.mark.parametrize("board", BOARDS, indirect=True)
on_both_generations = pytest.mark.parametrize("board", ["rv1126", "rv1126b"], indirect=True)


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    @functools.cache
    def build(name):
        toolchain, target, detector, reference = BOARDS[name]
        rng, samples = np.random.default_rng(0), []
        for size in [(90, 160, 3), (70, 50, 3)]:
            outputs = [
                OutputTensor.quantize_values(head, SCALE, ZERO_POINT).dequantize_values()
                for head in make_random_outputs(detector, rng, 0)
            ]
            samples.append(Sample(rng.integers(0, 256, size, np.uint8), outputs))
        quantization = [(SCALE, ZERO_POINT)] * len(outputs)
        root = tmp_path_factory.mktemp(name)
        return Board.build(root, toolchain, target, detector, Samples(reference, samples), quantization)

    return build


@pytest.fixture
def board(boards, request):
    return boards(getattr(request, "param", "rv1126b"))


def compute_expected(board, number=0, score=None):
    sample = board.samples.samples[number]
    return postprocess_outputs(
        sample.outputs,
        board.detector,
        compute_letterbox(sample.rgb.shape[1::-1], board.detector.input),
        score,
    )


def modify_recording(board, change, **fields):
    """Return the board's recording in its runtime's order, with `change` applied to each frame."""
    frames = [change(pixels, tensors) for pixels, tensors in board.recording.frames]
    return replace(board.recording, frames=frames, **fields).reorder_outputs(board.order)


@on_every_board
def test_it_prints_the_boxes_of_python_and_passes_its_selftest(board):
    lines = board.detect(board.frame_path, board.frame_path.with_name("input2.ppm"))
    assert [(line["width"], line["height"]) for line in lines] == [(160, 90), (50, 70)]
    for number, line in enumerate(lines):
        assert_printed_detections(line, compute_expected(board, number))
        assert all(box["class"] == board.detector.classes[box["class_id"]] for box in line["detections"])
    process = board.run_program("--selftest")
    assert (process.returncode, process.stdout.splitlines()[-1]) == (0, "Self-test PASSED")
    assert ("no simulator" in process.stdout) == (board.samples.reference == "emulator")


@pytest.mark.parametrize(("toolchain", "target"), [("cortex-a7", "rv1126"), ("aarch64", "rv1126b")])
def test_real_simulator_outputs(toolchain, target, tmp_path, shared, tiny_simulator_heads):
    detector, image_outputs, quantization = tiny_simulator_heads
    paths = sorted((shared / "coco/val").iterdir())[::10]
    samples = [
        Sample(cv2.imread(str(path))[..., ::-1], heads)
        for path, (_, heads) in zip(paths[:2], image_outputs, strict=False)
    ]
    real = Board.build(tmp_path, toolchain, target, detector, Samples("simulator", samples), quantization)
    assert_printed_detections(real.detect(real.frame_path)[0], compute_expected(real))
    assert real.run_program("--selftest").returncode == 0


@on_both_generations
def test_float16_and_fixed_point_outputs_are_read_as_floats(board):
    float16_recording = modify_recording(
        board, lambda pixels, tensors: (pixels, [OutputTensor(t.dequantize_values()) for t in tensors])
    )
    assert_printed_detections(
        board.detect(board.frame_path, recording=float16_recording)[0], compute_expected(board)
    )
    fixed = replace(board.recording, quantization=FIXED_POINT).reorder_outputs(board.order)
    assert_printed_detections(board.detect(board.frame_path, recording=fixed)[0], compute_expected(board))


def test_names_take_precedence_over_the_recorded_order(board):
    assert_printed_detections(
        board.detect(board.frame_path, recording=board.recording)[0], compute_expected(board)
    )


def test_without_names_shapes_take_precedence_over_the_recorded_order(boards):
    board = boards("rv1126")
    heads_swapped = board.recording.reorder_outputs([2, 1, 0, 5, 4, 3])
    assert_printed_detections(
        board.detect(board.frame_path, recording=heads_swapped)[0], compute_expected(board)
    )


@on_both_generations
def test_a_model_of_other_shapes_is_rejected(board):
    def transpose_tensor(tensor):
        return replace(tensor, raw=tensor.raw.swapaxes(2, 3))

    recordings = {
        "takes 64 x 96": modify_recording(board, lambda pixels, tensors: (pixels.swapaxes(0, 1), tensors)),
        "x 2 pixels": modify_recording(board, lambda pixels, tensors: (pixels[..., [0, 0]], tensors)),
        "has no output head_0": modify_recording(
            board, lambda pixels, rest: (pixels, [transpose_tensor(rest[0]), *rest[1:]])
        ),
        "5 outputs": board.recording.reorder_outputs(board.order[:5]),
    }
    for message, recording in recordings.items():
        process = board.run_program(board.frame_path, recording=recording)
        assert (process.returncode, process.stdout) == (BAD_INPUT, "")
        assert message in process.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"yolo2rknn {BUILD_KEY}", None),
        (f"yolo2rknn {BUILD_KEY} " + "x" * 2000, None),
        (f"yolo2rknn {BUILD_KEY[::-1]}", f"is build {BUILD_KEY[::-1]}"),
        (f"yolo2rknn {BUILD_KEY[:-1]}", "is build"),
        (f"yolo2rknn {BUILD_KEY}0", "is build"),
        ("another tool", "not built by yolo2rknn"),
    ],
    ids=["alone", "long", "other", "shorter", "longer", "other tool"],
)
def test_the_build_key_must_match_the_header(board, tmp_path, text, message):
    (tmp_path / "other.rknn").write_text(text)
    process = board.run_program(tmp_path / "other.rknn", board.frame_path)
    assert process.returncode == (BAD_INPUT if message else 0)
    assert (message or "") in process.stderr


@on_both_generations
def test_each_failing_call_is_reported_and_nothing_leaks(board):
    failed = []
    for number in count(1):
        process = board.run_program(board.frame_path, STANDIN_FAIL=f"{number} -13")
        if not (call := re.search(r"stand-in: failing (\w+)", process.stderr)):
            break
        failed.append(call[1])
        assert process.returncode == RUNTIME_FAILED
        assert f"{call[1]} returned -13. The file is for another chip." in process.stderr
    assert process.returncode == 0
    calls = ["init", "query", "inputs_set", "run", "outputs_get", "outputs_release", "destroy"]
    assert list(dict.fromkeys(failed)) == [f"rknn_{call}" for call in calls]


def test_each_failing_allocation_is_reported_and_none_occurs_per_frame(board):
    once, often = (
        int(board.run_program("--bench", "--repeats", repeats, COUNT_ALLOCATIONS="1").stderr)
        for repeats in ("1", "20")
    )
    assert once == often > 0
    for number in range(1, once + 1):
        process = board.run_program(board.frame_path, FAIL_ALLOCATION=str(number))
        assert (process.returncode, "memory" in process.stderr) == (RUNTIME_FAILED, True)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda role, values: values + SCALE * (role != "box"), 0),
        (lambda role, values: values - 2 * (role == "objectness"), SELFTEST_FAILED),
        (lambda role, values: values + 3 * (role == "objectness"), SELFTEST_FAILED),
        (lambda role, values: values + 0.5 * (role == "box"), SELFTEST_FAILED),
        (lambda role, values: values[:, ::-1] if role == "classes" else values, SELFTEST_FAILED),
        (lambda role, values: values * 0 - 10, SELFTEST_FAILED),
    ],
    ids=["a step off", "weaker", "stronger", "moved", "other classes", "nothing"],
)
def test_the_selftest_distinguishes_rounding_from_a_fault(board, change, status):
    roles = [output.role for head in board.detector.heads for output in head.outputs]

    def inject_fault(pixels, tensors):
        return pixels, [
            OutputTensor(change(role, t.dequantize_values())) for role, t in zip(roles, tensors, strict=True)
        ]

    process = board.run_program("--selftest", recording=modify_recording(board, inject_fault))
    assert process.returncode == status
    assert ("PASSED" in process.stdout, "FAILED" in process.stdout) == (not status, bool(status))


def test_a_selftest_with_no_objects_is_skipped(tmp_path):
    outputs = make_random_outputs(YOLOX, np.random.default_rng(0), objectness=-14)
    samples = Samples("simulator", [Sample(np.zeros((8, 8, 3), np.uint8), outputs)])
    process = Board.build(tmp_path, "native", "rv1126b", YOLOX, samples, [(SCALE, 0)] * 6).run_program(
        "--selftest"
    )
    assert (process.returncode, "NOT JUDGED" in process.stdout, "PASSED" in process.stdout) == (
        BAD_INPUT,
        True,
        False,
    )
    assert "the box check was skipped" in process.stdout


def test_the_library_rejects_invalid_calls_and_recovers_from_a_failure(tmp_path):
    outputs = [
        OutputTensor.quantize_values(head, SCALE, 0).dequantize_values()
        for head in make_random_outputs(YOLOX, np.random.default_rng(0))
    ]
    samples = Samples("simulator", [Sample(np.zeros((64, 96, 3), np.uint8), outputs)])
    source = Path(__file__).with_name("library_calls.c")
    board = Board.build(tmp_path, "sanitized", "rv1126b", YOLOX, samples, [(SCALE, 0)] * 6, source)
    process = board.run_program(tmp_path / "model.rknn")
    assert (process.returncode, process.stdout) == (0, f"{len(compute_expected(board))}\n"), process.stderr


def test_bench_times_each_step(board):
    (line,) = board.detect("--bench", "--repeats", "5")
    *steps, total = line["milliseconds"].values()
    assert list(line["milliseconds"]) == ["letterbox", "input", "npu", "outputs", "decode", "total"]
    assert (line["frames"], sum(steps)) == (5, pytest.approx(total, abs=0.01))
    assert line["fps"] == pytest.approx(1000 / total, rel=0.05, abs=0.1)


def test_one_score_replaces_every_threshold(board):
    assert_printed_detections(
        board.detect("--score", "0.1", board.frame_path)[0], compute_expected(board, score=0.1)
    )


def test_raw_nv12_frames_with_a_stride(board, tmp_path):
    nv12 = np.random.default_rng(0).integers(0, 256, (135, 160), np.uint8)
    pixels, _ = preprocess_image(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), board.detector.input)
    (tmp_path / "frames").write_bytes(np.pad(nv12, [(0, 0), (0, 32)]).tobytes() * 2)
    recording = modify_recording(board, lambda _, tensors: (pixels, tensors))
    lines = board.detect("--nv12", "160x90", "--stride", "192", tmp_path / "frames", recording=recording)
    assert [line["frame"] for line in lines] == [0, 1]
    assert_printed_detections(lines[1], compute_expected(board))


def test_ppm_files_as_programs_write_them_and_any_file_name(board, tmp_path):
    pixels = board.samples.samples[0].rgb.tobytes()
    name = b'"\\\n\xc3\xa9\xff\xed\xa0\x80\xe2'
    file = tmp_path / os.fsdecode(name)
    file.write_bytes(
        b"P6\n# Created by GIMP\n160 90\n255\n" + pixels + b"P6 160\t90#c\n255 " + pixels + b"\n"
    )
    first, second = board.detect(file)
    assert first["file"] == f"{tmp_path}/{name.decode(errors='replace')}"
    assert first["detections"] == second["detections"] != []


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b"", "FILE", "is empty"),
        (b"\xff\xd8\xff", "FILE", "not a binary PPM"),
        (b"P6 2 2 255 abc", "FILE", "middle of a frame"),
        (b"P6 2 2 65535 ", "FILE", "8 bits"),
        (b"P6 99999999999999999999 2 255 ", "FILE", "malformed header"),
        (b"P6 0 2 255 ", "FILE", "cannot be read"),
        (b"P6 32768 32768 255 ", "FILE", "256 MB"),
        (b"1234567", "--nv12 2x2 FILE", "has 7 bytes, and a frame has 6"),
        (b"123456", "--nv12 4x2 --stride 2 FILE", "holds a row"),
        (b"", "--nv12 4 FILE", "--nv12 cannot be 4"),
        (b"", "--stride 4 FILE", "need both"),
        (b"", "--score 0.001 FILE", "score floor"),
        (b"", "--score nan FILE", "--score cannot be"),
        (b"", "--selftest FILE", "takes only"),
        (b"", "--unknown", "See --help"),
        (b"", "", "Name a file"),
        (b"", "missing.ppm", "Cannot open missing.ppm"),
        (b"", "/", "Cannot read /"),
        (b"", "missing.rknn FILE", "Cannot open missing.rknn"),
    ],
)
def test_invalid_input_reports_its_cause(board, tmp_path, content, arguments, message):
    (tmp_path / "file").write_bytes(content)
    process = board.run_program(
        *(tmp_path / "file" if word == "FILE" else word for word in arguments.split())
    )
    assert (process.returncode, process.stdout) == (BAD_INPUT, "")
    assert message in process.stderr
