import json

import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.labels import load_labels
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import to_rows, write_file, write_images
from tests.verification.scenes import create_detector

RECTANGLE = {"label": "bike", "shape_type": "rectangle", "points": [[130, 60], [170, 80]]}


def load_rows(directory, shapes, path=".", **fields):
    write_file(directory / "a.json", json.dumps({"shapes": shapes, **fields}, sort_keys=True))
    return to_rows(load_labels(directory / path, write_images(directory, ["a.png"]), create_detector()))[
        "a.png"
    ]


@pytest.mark.parametrize(
    ("shape_type", "points"),
    [
        ("rectangle", [[30, 50], [10, 30]]),
        ("rectangle", [[10, 30], [30, 30], [30, 50], [10, 50]]),
        ("polygon", [[10, 40], [20, 30], [30, 50]]),
        (None, [[10, 40], [20, 30], [30, 50]]),
        ("circle", [[20, 40], [26, 48]]),
        ("mask", [[10, 30], [30, 50]]),
    ],
    ids=str,
)
def test_shapes_count_as_their_bounding_boxes(tmp_path, shape_type, points):
    shapes = [
        {"label": "bike", "shape_type": shape_type, "points": points},
        {"label": "wheel", "shape_type": "point", "points": [[1, 2]]},
        RECTANGLE | {"label": "__ignore__"},
    ]
    assert load_rows(tmp_path, shapes) == [[10, 30, 30, 50, 1]]


def test_polygons_of_one_group_are_one_object(tmp_path):
    parts = [
        RECTANGLE | {"shape_type": "polygon", "group_id": 0, "points": [[x, 5], [x + 5, 9]]} for x in (0, 20)
    ]
    assert load_rows(tmp_path, parts) == [[0, 5, 25, 9, 1]]


@pytest.mark.parametrize("path", [".", "a.json"])
def test_embedded_image_and_other_files_do_not_matter(tmp_path, path):
    write_file(tmp_path / "labels.txt", "__ignore__\n_background_\nbike\n")
    write_file(tmp_path / "settings.json", "{}")
    assert load_rows(tmp_path, [RECTANGLE], path, imageData="A" * 50_000) == [[130, 60, 170, 80, 1]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape_type": "spline"}, "shape_type 'spline' is unknown"),
        ({"points": [[1, 2]]}, "has 1 points"),
        ({"points": [1, 2, 3, 4]}, "x, y pairs"),
    ],
)
def test_malformed_shape_is_rejected_with_its_file(tmp_path, change, cause):
    with assert_input_error(ErrorCode.LABELS_INVALID, cause, location=str(tmp_path / "a.json")):
        load_rows(tmp_path, [RECTANGLE | change])


def test_empty_file_among_valid_ones_is_rejected(tmp_path):
    write_file(tmp_path / "b.json", "")
    write_images(tmp_path, ["b.png"])
    with assert_input_error(ErrorCode.LABELS_INVALID, location=str(tmp_path / "b.json")):
        load_rows(tmp_path, [RECTANGLE])
