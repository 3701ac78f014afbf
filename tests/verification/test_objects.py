"""The evidence of a fixed camera: a drawn street, whose boxes stand in for a model's."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from converter.config import Verify
from converter.metrics.agreement import drop_non_finite
from converter.metrics.duplicates import StaticObjectTracker, create_thumbnail
from converter.runtime.detections import Detections
from converter.verification.evaluation import evaluate_checks
from converter.verification.objects import count_required_images, deduplicate_objects
from tests.verification.scenes import create_detector, create_inputs, perturb_boxes

SIZE_WH = (640, 360)
PERSON, VEHICLE = 0, 2


def generate_texture(seed, size_wh, cells):
    colors = np.random.default_rng(seed).integers(30, 220, (*cells, 3), np.uint8)
    return cv2.resize(colors, size_wh, interpolation=cv2.INTER_LINEAR)


STREET = generate_texture(0, SIZE_WH, (12, 20))
NOISE = np.random.default_rng(0).normal(0, 8, (400, 680, 3)).astype(np.float32)


def create_parked_cars(count):
    """Objects as (look, left, top, width, height, class)."""
    return [(n + 1, 8 + 52 * (n % 12), 6 + 30 * (n // 12), 44, 24, VEHICLE) for n in range(count)]


def generate_traffic(seed):
    """Cars in two lanes, and a far pedestrian, each with a look of its own."""
    texture_seeds, left = np.random.default_rng(seed).integers((10**9, 560), size=(3, 2)).T
    return [
        (texture_seeds[0], left[0], 220, 70, 36, VEHICLE),
        (texture_seeds[1], left[1], 270, 70, 36, VEHICLE),
        (texture_seeds[2], left[2], 325, 8, 20, PERSON),
    ]


def render_frame(objects, seed):
    """With its own noise, exposure and shake: the image, and the objects' boxes."""
    random, image = np.random.default_rng(seed), STREET.copy()
    for texture_seed, left, top, width, height, _ in objects:
        image[top : top + height, left : left + width] = generate_texture(
            texture_seed, (width, height), (3, 3)
        )
    (x, y), (dx, dy) = random.integers(40, size=2), random.integers(-1, 2, 2)
    image = np.roll(image, (dy, dx), (0, 1)) * np.float32(random.uniform(0.85, 1.1))
    image = np.clip(image + NOISE[y : y + 360, x : x + 640], 0, 255).astype(np.uint8)
    rows = [[x + dx, y + dy, x + dx + w, y + dy + h, 0.8, kind] for _, x, y, w, h, kind in objects]
    return image, Detections.from_rows(rows)


def render_scenes(scenes, seed=0):
    images, detections = zip(
        *(render_frame(objects, seed + n) for n, objects in enumerate(scenes)), strict=True
    )
    return [create_thumbnail(image) for image in images], perturb_boxes(detections, 0.02)


def run_gate(thumbnails, reference, quantized=None, calibration=()):
    evidence = create_inputs(
        reference,
        quantized or reference,
        thumbnails=thumbnails,
        calibration_thumbnails=calibration,
        sizes_wh=[SIZE_WH] * len(reference),
    )
    return evaluate_checks(evidence, None, Verify())


def list_failed_checks(report):
    return [check.name for check in report.checks if check.failed]


@pytest.fixture(scope="module")
def crossroad():
    """30 frames with 20 parked cars and 90 objects that pass, and calibration frames of the same street."""
    calibration, _ = render_scenes(
        [create_parked_cars(20) + generate_traffic(100 + n) for n in range(12)], seed=100
    )
    return *render_scenes([create_parked_cars(20) + generate_traffic(n) for n in range(30)]), calibration


def test_copies_of_an_image_count_once():
    thumbnails, detections = render_scenes([create_parked_cars(7)])
    report = run_gate(thumbnails * 20, detections * 20)
    assert (report.boxes.float, report.objects, list_failed_checks(report)) == (140, 7, ["evidence"])
    assert report.checks[0].values["duplicate_count"] == 133


def test_objects_that_are_stationary_count_once():
    report = run_gate(*render_scenes([create_parked_cars(7)] * 20))
    assert (report.objects, list_failed_checks(report)) == (7, ["evidence"])


def test_boxes_that_come_and_go_in_a_still_scene_are_no_new_evidence():
    thumbnails, detections = render_scenes([create_parked_cars(60)] * 6)
    report = run_gate(thumbnails, [boxes[10 * n : 10 * n + 10] for n, boxes in enumerate(detections)])
    assert (report.objects, list_failed_checks(report)) == (10, ["evidence"])


def test_a_still_scene_that_calibration_saw_is_no_evidence_however_full():
    thumbnails, detections = render_scenes([create_parked_cars(60)] * 8)
    assert run_gate(thumbnails[:4], detections[:4]).objects == 60
    report = run_gate(thumbnails[:4], detections[:4], calibration=thumbnails[4:])
    assert (report.objects, report.drift, list_failed_checks(report)) == (0, 0, ["evidence"])


def test_smaller_copies_of_calibration_images_are_no_evidence():
    images, detections = zip(*(render_frame(generate_traffic(n), n) for n in range(20)), strict=True)
    copies = [create_thumbnail(cv2.resize(image, None, fx=0.5, fy=0.5)) for image in images]
    assert run_gate(list(map(create_thumbnail, images)), list(detections), calibration=copies).objects <= 2


@pytest.mark.slow
def test_a_fixed_camera_with_passing_traffic_passes(crossroad):
    thumbnails, detections, calibration = crossroad
    report = run_gate(thumbnails, detections, perturb_boxes(detections, 0.005), calibration)
    assert report.passed
    assert 86 <= report.objects <= 90


def test_parked_cars_do_not_hide_the_loss_of_those_that_pass(crossroad):
    thumbnails, detections, calibration = crossroad
    without_one_lane = [boxes[np.arange(23) != 20] for boxes in detections]
    assert run_gate((), detections, without_one_lane).passed
    assert "lost" in list_failed_checks(run_gate(thumbnails, detections, without_one_lane, calibration))


def test_one_parked_car_that_is_lost_in_every_frame_counts_once(crossroad):
    thumbnails, detections, calibration = crossroad
    report = run_gate(thumbnails, detections, [boxes[1:] for boxes in detections], calibration)
    assert (report.passed, report.classes[VEHICLE].lost_boxes) == (True, 1)


def test_a_car_that_stops_where_another_stood_is_another_object():
    thumbnails, detections = render_scenes(
        [[(texture_seed, 300, 220, 70, 36, VEHICLE)] for texture_seed in range(1, 61)]
    )
    assert run_gate(thumbnails, detections).objects == 60


def test_the_same_shape_in_another_color_is_another_object():
    tracker, box = StaticObjectTracker(), np.array([[295.0, 215, 375, 260]])

    def is_new(colour):
        image = cv2.rectangle(np.full((360, 640, 3), 110, np.uint8), (300, 220), (370, 255), colour, -1)
        return bool(tracker.add_objects(create_thumbnail(image), SIZE_WH, box)[0])

    red, blue, white, black = (200, 30, 30), (30, 30, 200), (240, 240, 240), (20, 20, 20)
    assert [is_new(colour) for colour in (red, blue, white, black, red)] == [True] * 4 + [False]


def test_grey_images_and_boxes_at_the_edge_are_taken():
    tracker, grey = StaticObjectTracker(), create_thumbnail(STREET[..., :1])
    boxes = np.array([[0.0, 0, 1, 1], [600, 330, 700, 400], [0, 0, 640, 360]])
    assert [tracker.add_objects(grey, SIZE_WH, boxes).tolist() for _ in range(2)] == [[True] * 3, [False] * 3]


@pytest.mark.slow
def test_a_slow_simulator_needs_only_the_images_that_hold_ample_evidence(crossroad):
    thumbnails, detections, calibration = crossroad
    images = detections, thumbnails, [SIZE_WH] * 30, create_detector()
    needed = count_required_images(*images)
    assert run_gate(thumbnails[: needed - 1], detections[: needed - 1]).objects < 100
    assert run_gate(thumbnails[:needed], detections[:needed]).objects >= 100
    assert count_required_images(*images, calibration) is None


@pytest.mark.parametrize("displacement", [0.15, 0.3])
def test_objects_that_moved_since_a_calibration_frame_are_no_evidence(displacement):
    calibration_scenes = [generate_traffic(seed) for seed in range(20)]
    later_scenes = [
        [
            (texture_seed, max(x - round(displacement * width), 0), y, width, *rest)
            for texture_seed, x, y, width, *rest in scene
        ]
        for scene in calibration_scenes
    ]
    thumbnails, detections = render_scenes(later_scenes, seed=50)
    assert run_gate(thumbnails, detections).objects >= 57
    report = run_gate(thumbnails, detections, calibration=render_scenes(calibration_scenes)[0])
    assert report.objects <= 10
    assert list_failed_checks(report) == ["evidence"]


def test_task_arrays_stay_aligned_when_objects_are_excluded():
    thumbnails, detections = render_scenes(
        [create_parked_cars(3) + generate_traffic(seed) for seed in range(3)]
    )
    detections = [replace(image, task_arrays={"corners": image.xyxy.copy()}) for image in detections]
    detections[0].scores[0] = np.nan
    reference, quantized = ([drop_non_finite(image)[start:] for image in detections] for start in (1, 0))
    evidence = create_inputs(reference, quantized, thumbnails=thumbnails, sizes_wh=[SIZE_WH] * 3)
    pairs, _ = deduplicate_objects(evidence)
    assert [len(image) for _, image in pairs] == [5, 4, 3]
    for image in (image for pair in pairs for image in pair):
        np.testing.assert_array_equal(image.task_arrays["corners"], image.xyxy)
