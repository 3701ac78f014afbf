import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.labels import load_labels
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import to_rows, write_file, write_images
from tests.verification.scenes import create_detector

BOX = "0 0.75 0.7 0.2 0.2"
CORNERS = "0.66 0.61 0.84 0.61 0.84 0.79 0.66 0.79"


def load_rows(directory, row, kpt_shape, path="data.yaml"):
    declaration = f"kpt_shape: {kpt_shape}\n" if kpt_shape else ""
    write_file(directory / "data.yaml", f"val: images/val\n{declaration}names: [plate]\n")
    write_file(directory / "labels/val/a.txt", row)
    images = write_images(directory / "images/val", ["a.png"], size=(200, 100))
    return to_rows(load_labels(directory / path, images, create_detector(["plate"])))["a.png"]


@pytest.mark.parametrize("path", ["data.yaml", "labels/val"])
@pytest.mark.parametrize(
    ("keypoints", "kpt_shape"),
    [
        (CORNERS, [4, 2]),
        (f"{CORNERS} 0.9", [4, 2]),
        (f"{CORNERS} 0.9 17", [4, 2]),
        ("", [4, 2]),
        ("0.7 0.7", [1, 2]),
        ("0.7 0.7 2 0 0 0 0.8 0.7 1", [3, 3]),
    ],
    ids=str,
)
def test_pose_row_gives_its_box(tmp_path, keypoints, kpt_shape, path):
    assert load_rows(tmp_path, f"{BOX} {keypoints}", kpt_shape, path) == [[130, 60, 170, 80, 0]]


@pytest.mark.parametrize(
    ("keypoints", "kpt_shape", "cause"),
    [
        (CORNERS, None, "look like a box with keypoints"),
        ("0.7 0.7 1 0 0 0", None, "look like a box with keypoints"),
        (CORNERS, [17, 3], "13 values, but kpt_shape implies 56"),
        (CORNERS, [4], "kpt_shape is"),
    ],
    ids=str,
)
def test_undeclared_or_mismatched_keypoints_are_rejected(tmp_path, keypoints, kpt_shape, cause):
    with assert_input_error(ErrorCode.LABELS_INVALID, cause):
        load_rows(tmp_path, f"{BOX} {keypoints}", kpt_shape)


def test_small_polygon_is_not_taken_for_keypoints(tmp_path):
    assert load_rows(tmp_path, "0 .4 .4 .5 .4 .5 .5 .4 .5", None) == [[80, 40, 100, 50, 0]]
