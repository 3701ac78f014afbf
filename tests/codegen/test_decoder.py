"""The C decoder, compared with the Python decoder."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.board import DEQUANTIZE, EAGER, MIN_SPEEDUPS, YOLO2RKNN_DECODER, count_instructions
from benchmarks.c_harness import TOOLCHAINS, DecoderInput, OutputTensor, assert_same_detections, run_decoder
from converter.runtime.postprocessing import decode_outputs, postprocess_outputs
from converter.runtime.preprocessing import compute_letterbox
from tests.runtime.detectors import VARIED, make_detector, make_empty_outputs, make_random_outputs

TYPES = ("int8", "uint8", "float32")
BAD_ARGUMENT, BAD_TYPE, BAD_SCALE, BAD_SHAPE, BELOW_FLOOR = -1, -2, -3, -4, -5
MERGED = {"vehicle": [4, 0, 2], "person": [1], "bike": [5, 3]}
DETECTORS = VARIED | {
    "yolov5, merged, a threshold for a class": make_detector(
        (96, 64),
        [(32, [(30, 61), (62, 45)]), (8, [(10, 13), (16, 30)])],
        classes=6,
        family="yolov5",
        merged=MERGED,
        class_scores={"person": 0.1},
    ),
    "yolox, outputs of one size": make_detector((96, 64), [(32,), (16,), (8,)], classes=4, family="yolox"),
    "yolov8, merged, thresholds for classes": make_detector(
        (192, 136),
        [(8,)],
        classes=6,
        family="yolov8",
        merged=MERGED,
        class_scores={"bike": 0.6, "person": 0.2},
    ),
    "yolov8, outputs of one size": make_detector((96, 64), [(32,), (16,)], classes=16, family="yolov8"),
}


def make_random_frame(detector, rng, dtype, **options):
    """Coarse steps make many equal scores, and fine ones clip."""
    heads = make_random_outputs(detector, rng, objectness=rng.uniform(-6, 1))
    tensors = [
        OutputTensor.quantize_values(
            head, rng.choice([0.02, 0.11, 0.5, 1.0, 3.0]), rng.integers(-60, 100), dtype
        )
        for head in heads
    ]
    return DecoderInput(tuple(rng.integers(1, 2000, 2).tolist()), tensors, **options)


def make_simulator_frames(image_outputs, quantization, dtype="int8", score=None):
    return [
        DecoderInput(
            transform.image_wh,
            [
                OutputTensor.quantize_values(head, *grid, dtype)
                for head, grid in zip(heads, quantization, strict=True)
            ],
            score,
        )
        for transform, heads in image_outputs
    ]


def compare_decoders(command, detector, frames):
    """Assert that C and Python agree, and return the box count of each frame."""
    results = run_decoder(command, frames)
    for frame, result in zip(frames, results, strict=True):
        assert result.status == len(result.detections)
        assert result.transform == compute_letterbox(frame.image_wh, detector.input)
        assert_same_detections(result.detections, frame.compute_expected(detector), frame.image_wh)
    return [result.status for result in results]


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", TOOLCHAINS)
@pytest.mark.parametrize("kind", DETECTORS)
def test_random_heads_give_the_detections_of_python(board_program, kind, toolchain):
    detector, rng = DETECTORS[kind], np.random.default_rng(0)
    frames = [
        make_random_frame(detector, rng, dtype, score=score, capacity=capacity)
        for dtype in TYPES
        for score in (None, None, 0.005, 0.9)
        for capacity in (None, detector.max_boxes, 5, 1)
    ]
    assert sum(compare_decoders(board_program(detector, toolchain), detector, frames)) > len(frames)


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_simulator_outputs_give_the_detections_of_python(board_program, toolchain, request):
    TOOLCHAINS[toolchain].skip_if_missing()
    detector, image_outputs, quantization = request.getfixturevalue("tiny_simulator_heads")
    command, boxes = board_program(detector, toolchain), 0
    for dtype, score in [("int8", None), ("uint8", None), ("float32", None), ("int8", 0.005)]:
        frames = make_simulator_frames(image_outputs, quantization, dtype, score)
        for (transform, heads), result in zip(image_outputs, run_decoder(command, frames), strict=True):
            assert result.transform == transform
            assert_same_detections(
                result.detections, postprocess_outputs(heads, detector, transform, score), transform.image_wh
            )
            boxes += result.status
    assert boxes > 10 * len(image_outputs)


@pytest.mark.slow
def test_it_executes_under_a_twentieth_of_the_conventional_instruction_count(tiny_simulator_heads):
    TOOLCHAINS["native"].skip_if_missing("valgrind")
    detector, image_outputs, quantization = tiny_simulator_heads
    frames = make_simulator_frames(image_outputs[:5], quantization)
    actual_count, baseline_count = (
        count_instructions(decoder, detector, frames) for decoder in (YOLO2RKNN_DECODER, EAGER)
    )
    assert 0 < MIN_SPEEDUPS["tiny"] * actual_count <= baseline_count


@pytest.mark.slow
def test_without_objectness_it_executes_under_a_tenth_of_dequantizing():
    """YOLOv8n's shapes, with about as many candidates as it has in a COCO image."""
    TOOLCHAINS["native"].skip_if_missing("valgrind")
    detector = make_detector((640, 640), [(32,), (16,), (8,)], classes=80, family="yolov8")
    rng = np.random.default_rng(0)
    outputs = make_random_outputs(detector, rng, objectness=-14)
    for classes in outputs[1::2]:
        for class_id, row, column in rng.integers(0, 18, (2, 3)):
            classes[0, class_id, row : row + 3, column : column + 3] = rng.uniform(-1, 3, (3, 3))
    frames = [DecoderInput((640, 480), [OutputTensor.quantize_values(output, 0.08, 0) for output in outputs])]
    actual_count, baseline_count = (
        count_instructions(decoder, detector, frames) for decoder in (YOLO2RKNN_DECODER, DEQUANTIZE)
    )
    assert 0 < MIN_SPEEDUPS["yolov8n"] * actual_count <= baseline_count


def test_a_full_buffer_retains_the_highest_scores_when_they_come_last(board_program):
    detector = make_detector(classes=1, objectness_only=True)
    (head,) = make_empty_outputs(detector)
    head[0, 4] = np.arange(8).reshape(2, 4)
    (result,) = run_decoder(
        board_program(detector), [DecoderInput((64, 32), [OutputTensor(head)], capacity=2)]
    )
    assert result.detections.xyxy.tolist() == [[48, 20, 64, 28], [32, 20, 48, 28]]


def test_a_buffer_full_of_one_object_loses_no_other(board_program):
    detector = make_detector((320, 320), max_boxes=4)
    (head,) = make_empty_outputs(detector)
    head[0, 2:6] = 6
    head[0, 2:, -1, -1] = 0, 0, 1, -30, 1
    assert len(decode_outputs([head], detector, detector.score)) == 400
    frame = DecoderInput((320, 320), [OutputTensor(head)], capacity=4)
    assert compare_decoders(board_program(detector), detector, [frame]) == [2]


def test_thresholds_are_strict(board_program):
    detector = make_detector(iou=0.5)
    (head,) = make_empty_outputs(detector)
    head[0, 4:6, 0, 0] = 0  # 0.5 x 0.5 is the threshold itself.
    head[0, 4:6, 1, 1] = 0, 1
    head[0, 4:6, 1, 3] = 30, 0
    frames = [
        DecoderInput((64, 32), [OutputTensor.quantize_values(head, 0.25, 0, dtype)], score)
        for score in (0.25, 0.5)
        for dtype in TYPES
    ]
    assert compare_decoders(board_program(detector), detector, frames) == [2, 2, 2, 0, 0, 0]


@pytest.mark.parametrize(("iou", "count"), [(0.5, 2), (0.499, 1)])
def test_an_overlap_at_the_limit_is_not_suppressed(board_program, iou, count):
    detector = make_detector(heads=[(16, [(16, 8), (16, 16)])], classes=1, iou=iou)
    (values,) = make_empty_outputs(detector)
    values[0, [4, 5, 10, 11], 0, 0] = 3
    assert compare_decoders(
        board_program(detector), detector, [DecoderInput((64, 32), [OutputTensor(values)])]
    ) == [count]


def test_extreme_values(board_program):
    detector = make_detector()
    shape = (1, *detector.get_output_shapes()["head_0"])
    tensors = [
        OutputTensor(np.full(shape, raw, dtype), scale, zero_point)
        for dtype, ends in [("int8", (-128, 127)), ("uint8", (0, 255))]
        for raw in ends
        for zero_point in ends
        for scale in (1e-30, 0.1, 1e30)
    ] + [OutputTensor(np.full(shape, value, np.float32)) for value in (np.inf, -np.inf, np.nan)]
    counts = compare_decoders(
        board_program(detector), detector, [DecoderInput((64, 32), [t], score=0.2) for t in tensors]
    )
    assert counts[-3:] == [2, 0, 0]


@pytest.mark.parametrize("resize", ["letterbox", "letterbox_top_left", "stretch"])
def test_placement_is_that_of_python_where_32_bits_overflow(board_program, resize):
    detector = make_detector(resize=resize)
    sides = [1, 2, 3, 32, 63, 64, 65, 128, 1080, 1920, 2**31 - 1]
    tensors = [OutputTensor(head) for head in make_empty_outputs(detector)]
    frames = [DecoderInput((width, height), tensors) for width in sides for height in sides]
    assert not any(compare_decoders(board_program(detector, "cortex-a7"), detector, frames))


def test_outputs_may_come_in_any_order_and_of_mixed_types(board_program):
    detector = VARIED["three heads, wide"]
    heads = make_random_outputs(detector, np.random.default_rng(1))
    frame = DecoderInput(
        (640, 480), [OutputTensor.quantize_values(h, 0.1, 9, t) for h, t in zip(heads, TYPES, strict=True)]
    )
    (result,) = run_decoder(board_program(detector), [replace(frame, tensors=frame.tensors[::-1])])
    assert result.status > 0
    assert_same_detections(result.detections, frame.compute_expected(detector), frame.image_wh)


@pytest.mark.parametrize("kind", [kind for kind in DETECTORS if "of one size" in kind])
def test_outputs_of_one_size_are_distinguished_by_the_recorded_order(board_program, kind):
    detector = DETECTORS[kind]
    frame = make_random_frame(detector, np.random.default_rng(3), "int8")
    order = list(range(len(frame.tensors)))[::-1]
    (result,) = run_decoder(
        board_program(detector, order=order), [replace(frame, tensors=frame.tensors[::-1])]
    )
    assert result.status > 0
    assert_same_detections(result.detections, frame.compute_expected(detector), frame.image_wh)


def test_a_merged_class_gives_one_box_with_the_maximum_member_score(board_program):
    detector = make_detector(classes=3, family="yolov8", merged={"vehicle": [0, 1, 2]}, iou=1)
    box, classes = make_empty_outputs(detector)
    classes[0, :, 0, 0] = 1, 3, 3
    (result,) = run_decoder(
        board_program(detector), [DecoderInput((64, 32), [OutputTensor(box), OutputTensor(classes)])]
    )
    assert result.detections.scores == pytest.approx([0.9526], abs=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_skipping_blocks_misses_no_isolated_value(board_program, dtype):
    detector = make_detector(
        (296, 248), [(8,)], family="yolov8"
    )  # 2294 class logits: no whole number of blocks.
    frames = []
    for index in (0, 15, 63, 64, 255, 256, 700, 1023, 1024, 1025, 2047, 2048, 2239, 2240, 2293):
        box, classes = make_empty_outputs(detector)
        classes.flat[index] = -1  # The lowest level above the threshold.
        frames.append(
            DecoderInput(
                (296, 248), [OutputTensor.quantize_values(part, 0.125, 9, dtype) for part in (box, classes)]
            )
        )
    assert set(compare_decoders(board_program(detector), detector, frames)) == {1}


def test_no_threshold_may_be_below_the_floor(board_program):
    detector = make_detector(class_scores={"class 0": 0.5})
    frame = DecoderInput((64, 32), [OutputTensor(head) for head in make_empty_outputs(detector)])
    scores = (0.0049, 0.005, float(np.float32(0.005)))
    results = run_decoder(board_program(detector), [replace(frame, score=score) for score in scores])
    assert [result.status for result in results] == [BELOW_FLOOR, 0, 0]
    low_class = make_detector(class_scores={"class 0": 0.1})
    assert run_decoder(board_program(low_class, floor=0.2), [frame])[0].status == BELOW_FLOOR


def test_invalid_calls_return_error_codes(board_program):
    detector = make_detector()
    (head,) = make_empty_outputs(detector)
    valid_tensor = OutputTensor.quantize_values(head, 0.5, 0)
    frame = DecoderInput((64, 32), [valid_tensor])
    cases = [
        (frame, 0),
        (replace(frame, image_wh=(0, 32)), BAD_ARGUMENT),
        (replace(frame, capacity=0), BAD_ARGUMENT),
        (replace(frame, score=0), BAD_ARGUMENT),
        (replace(frame, score=25), BAD_ARGUMENT),
        (replace(frame, tensors=[OutputTensor(head.astype(np.float16))]), BAD_TYPE),
        (replace(frame, tensors=[replace(valid_tensor, scale=0)]), BAD_SCALE),
        (replace(frame, tensors=[replace(valid_tensor, scale=np.nan)]), BAD_SCALE),
        (replace(frame, tensors=[replace(valid_tensor, zero_point=200)]), BAD_SCALE),
        (replace(frame, tensors=[]), BAD_SHAPE),
        (replace(frame, tensors=[valid_tensor, valid_tensor]), BAD_SHAPE),
        (replace(frame, tensors=[replace(valid_tensor, raw=valid_tensor.raw[:, 1:])]), BAD_SHAPE),
        (replace(frame, tensors=[replace(valid_tensor, raw=head.view(np.int8))]), BAD_SHAPE),
    ]
    results = run_decoder(board_program(detector), [case for case, _ in cases])
    assert [result.status for result in results] == [status for _, status in cases]
