from dataclasses import replace

import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.labels import load_labels
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import (
    write_coco,
    write_file,
    write_images,
    write_keras_yolo3,
    write_voc,
    write_yolo,
)
from tests.verification.scenes import CLASSES, create_detector


def write_named_yolo(directory, images, classes):
    write_file(directory / "labels" / "classes.txt", "\n".join(classes))
    return write_yolo(directory, images)


@pytest.fixture
def match(tmp_path):
    """Label one box of each class, and give each label class's model class."""

    def match_classes(write, names, class_map=None, classes=CLASSES, keep=None, merge=None):
        path = write(tmp_path, {"a.jpg": [[n, 0, 99, 99, n] for n in range(len(names))]}, names)
        detector = create_detector(classes, keep)
        if merge:
            detector = replace(detector, classes=list(merge), members=list(merge.values()))
        match_classes.labels = load_labels(
            path, write_images(tmp_path / "photos", ["a.jpg"]), detector, class_map
        )
        boxes = match_classes.labels.boxes["a.jpg"]
        return {
            names[int(x)]: detector.classes[c] for x, c in zip(boxes.xyxy[:, 0], boxes.class_ids, strict=True)
        }

    return match_classes


@pytest.mark.parametrize("write", [write_coco, write_voc, write_named_yolo])
class TestNamed:
    def test_by_name_in_any_order_and_case(self, match, write):
        assert match(write, ["Vehicle", "person"]) == {"Vehicle": "vehicle", "person": "person"}

    def test_a_class_that_the_model_lacks_is_left_out(self, match, write):
        assert match(write, ["dog", *CLASSES]) == {name: name for name in CLASSES}
        assert "left out: dog." in match.labels.notes[0]

    def test_class_map_joins_classes(self, match, write):
        joined = {"car": "vehicle", "bus": "vehicle"}
        names = ["person", "car", "dog", "bus"]
        assert match(write, names, joined | {"tram": "vehicle"}) == {"person": "person", **joined}

    def test_class_map_beats_position(self, match, write):
        assert match(write, ["person", "car", "dog"], {"car": "vehicle"}) == {
            "person": "person",
            "car": "vehicle",
        }

    @pytest.mark.parametrize(
        ("names", "class_map", "cause"),
        [
            (["cat", "dog", "bird"], {}, "do not match the model's"),
            (["bicycle", "person", "car"], {}, "do not match the model's"),
            (["person", "car"], {}, "class_map"),
            (["person", "truck"], {"truk": "vehicle"}, "Did you mean 'truck'"),
            (["person", "truck"], {"truck": "vehicel"}, "Did you mean 'vehicle'"),
        ],
    )
    def test_anything_else_is_rejected(self, match, write, names, class_map, cause):
        with assert_input_error(ErrorCode.LABELS_MISMATCH, cause):
            match(write, names, class_map)


@pytest.mark.parametrize("write", [write_coco, write_named_yolo])
def test_other_spellings_at_the_same_positions(match, write):
    assert match(write, ["person", "bicycle", "car"]) == {
        "person": "person",
        "bicycle": "bike",
        "car": "vehicle",
    }
    assert match(write, ["person", "bicycle", "car"], keep=["vehicle"]) == {"car": "vehicle"}


def test_voc_names_have_no_positions(match):
    with assert_input_error(ErrorCode.LABELS_MISMATCH, "class_map"):
        match(write_voc, ["auto", "bike", "car"])


@pytest.mark.parametrize(
    ("write", "ids"), [(write_coco, [11, 1]), (write_yolo, [2, 0]), (write_keras_yolo3, [2, 0])]
)
def test_labels_are_matched_to_all_classes_and_cut_to_the_kept(match, write, ids):
    assert match(write, CLASSES, keep=["vehicle", "person"]) == {"person": "person", "vehicle": "vehicle"}
    assert match.labels.category_ids == ids


@pytest.mark.parametrize("write", [write_yolo, write_keras_yolo3])
def test_numbers_are_mapped_by_number_or_by_the_models_name(match, write):
    matched = match(write, list("0123"), {"3": "person", "bike": "vehicle"})
    assert matched == {"0": "person", "1": "vehicle", "2": "vehicle", "3": "person"}
    assert match.labels.category_ids == [0, None, 2]
    with assert_input_error(ErrorCode.LABELS_MISMATCH, key="car"):
        match(write, list("012"), {"car": "vehicle"})


@pytest.mark.parametrize("write", [write_coco, write_voc, write_named_yolo])
@pytest.mark.parametrize(
    ("names", "class_map"),
    [(["bus", "car"], {}), (["car"], {}), (["Vehicle"], {}), (["van", "bus"], {"van": "vehicle"})],
)
def test_labels_follow_a_merge(match, write, names, class_map):
    classes, merge = ["car", "cat", "person", "x", "bus", "y"], {"person": [2], "vehicle": [0, 4]}
    matched = match(write, ["dog", *names, "person"], class_map, classes, merge=merge)
    assert matched == {"person": "person", **dict.fromkeys(names, "vehicle")}


def test_names_that_are_the_models_numbers_sorted_as_text(match):
    classes = list("abcdefghijk")
    matched = match(write_named_yolo, sorted(map(str, range(11))), classes=classes)
    assert matched == {str(number): name for number, name in enumerate(classes)}


def test_class_map_takes_numbers_beside_a_class_list(match, tmp_path):
    write_file(tmp_path / "classes.txt", "\n".join(CLASSES))
    assert match(write_keras_yolo3, list("0123"), {"3": "person", "1": "vehicle"}) == {
        "0": "person",
        "1": "vehicle",
        "2": "vehicle",
        "3": "person",
    }
