"""The test `label_geometry` on generated labels and detections."""

import numpy as np
import pytest
from pytest import approx

from converter.dataset.labels.orientation import ImageHeader
from converter.diagnosis.label_geometry import check_label_geometry
from converter.diagnosis.labeled_image import LabeledImage
from tests.verification.scenes import SIZE_WH, generate_scenes

WIDTH, HEIGHT = SIZE_WH


def check_scenes(transform, orientations=(1,), image_count=16, seed=0):
    """With several `orientations`, only the images that have an EXIF rotation get `transform`."""
    images, headers = [], []
    for index, (boxes, detections) in enumerate(
        zip(*generate_scenes(image_count, seed=seed, box_noise=0.06), strict=True)
    ):
        orientation = orientations[index % len(orientations)]
        xyxy = boxes.xyxy if orientation == 1 and len(orientations) > 1 else transform(boxes.xyxy)
        images.append(LabeledImage(xyxy, boxes.class_ids, detections.filter_by_score(0.25)))
        headers.append(ImageHeader(SIZE_WH, orientation))
    return check_label_geometry(images, headers)


def rotate_180(xyxy):
    return np.tile(SIZE_WH, 2) - xyxy[:, [2, 3, 0, 1]]


def rotate_counter_clockwise(xyxy):
    return xyxy[:, [1, 2, 3, 0]] * [1, -1, 1, -1] + [0, WIDTH, 0, WIDTH]


@pytest.mark.parametrize("seed", range(3))
def test_matching_labels_are_right(seed):
    assert check_scenes(lambda xyxy: xyxy, orientations=(1, 3, 6), seed=seed).verdict == "right"


@pytest.mark.parametrize(
    ("transform", "code", "values"),
    [
        (lambda xyxy: xyxy * 0.89, "scaled", {"scale": approx(1.125, abs=0.01)}),
        (lambda xyxy: xyxy * 3, "scaled", {"scale": approx(0.33, abs=0.005)}),
        (
            lambda xyxy: xyxy * [1.6, 2.13, 1.6, 2.13],
            "scaled",
            {"scale_x": approx(0.625, abs=0.01), "scale_y": approx(0.47, abs=0.005)},
        ),
        (
            lambda xyxy: np.add(xyxy, [0, 50, 0, 50]),
            "shifted",
            {"scale": None, "shift_x": approx(0, abs=1), "shift_y": approx(-50, abs=1)},
        ),
        (lambda xyxy: xyxy * 1.6 + [0, 80, 0, 80], "shifted", {"scale": approx(0.625, abs=0.01)}),
        (rotate_180, "rotated", {"rotation": "rotated by 180 degrees"}),
        (rotate_counter_clockwise, "rotated", {"rotation": "rotated by 90 degrees clockwise"}),
        (
            lambda xyxy: xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [WIDTH, 0, WIDTH, 0],
            "rotated",
            {"rotation": "mirrored left to right"},
        ),
        (
            lambda xyxy: xyxy + np.tile(xyxy[:, 2:] - xyxy[:, :2], 2) / 2,
            "box-format",
            {"box_format": "cxcywh"},
        ),
        (
            lambda xyxy: np.hstack([xyxy[:, :2], xyxy[:, :2] + xyxy[:, 2:]]),
            "box-format",
            {"box_format": "xyxy"},
        ),
    ],
)
def test_misaligned_labels_are_named_with_the_transform(transform, code, values):
    finding = check_scenes(transform)
    assert (finding.verdict, finding.code, finding.fix) == ("wrong", f"labels-{code}", None)
    assert {name: finding.values.get(name) for name in values} == values


@pytest.mark.parametrize("orientations", [(3,), (1, 1, 1, 3)], ids=["all", "a quarter"])
def test_labels_for_the_stored_pixels_of_exif_180_images(orientations):
    finding = check_scenes(rotate_180, orientations)
    assert finding.fails
    assert (finding.code, finding.values["rotation"]) == ("labels-exif-ignored", "rotated by 180 degrees")


def test_labels_of_other_images_fail():
    other_labels = iter(generate_scenes(16, seed=9)[0])
    finding = check_scenes(lambda _: next(other_labels).xyxy)
    assert finding.fails
    assert finding.code == "labels-unrelated"


def test_one_image_decides_nothing():
    assert check_scenes(rotate_180, image_count=1).verdict == "undecided"


def test_static_objects_count_once():
    (boxes,), (detections,) = generate_scenes(1)
    images = [LabeledImage(boxes.xyxy + 15, boxes.class_ids, detections.filter_by_score(0.25))] * 32
    assert check_label_geometry(images, [ImageHeader(SIZE_WH, 1)] * 32).verdict == "undecided"
