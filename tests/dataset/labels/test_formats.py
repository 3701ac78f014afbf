import json

import numpy as np
import pytest
from PIL import Image

from converter.common.error_codes import ErrorCode
from converter.common.text import read_class_names
from converter.dataset.images import find_images, load_image
from converter.dataset.labels import list_label_files, load_labels
from converter.metrics.score import compute_map
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import (
    WRITERS,
    make_coco_data,
    to_rows,
    write_coco,
    write_file,
    write_images,
    write_voc,
    write_yolo,
)
from tests.verification.scenes import create_detector, generate_scenes

ROWS = {
    "a.jpg": [[10, 20, 110, 70, 2], [0, 0, 400, 300, 0]],
    "街 道/b, 1.v2.PNG": [[5, 6, 7, 8, 1]],
    "c.jpg": [],
}
ONE_BOX = {"a.jpg": ROWS["a.jpg"][:1]}


def load_test_labels(path, images):
    return load_labels(path, images, create_detector(), {})


def test_the_same_boxes_give_the_same_map_in_each_format(tmp_path):
    truth, detections = generate_scenes(12, box_noise=0.08)
    rows = {f"{n:02}.jpg": np.column_stack([b.xyxy, b.class_ids]).tolist() for n, b in enumerate(truth)}
    images = write_images(tmp_path / "photos", rows)
    for write in WRITERS:
        labels = load_test_labels(write(tmp_path, rows), images)
        assert compute_map(labels.get_boxes(images), detections) == compute_map(truth, detections)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("windows", [False, True])
def test_files_as_users_save_them(tmp_path, write, windows):
    path = write(tmp_path, ROWS)
    for file in list_label_files(path) if windows else []:
        write_file(file, "\ufeff\r\n" + file.read_text("utf-8").replace("\n", " \t\r\n\r\n"))
        write_file(file.with_name("._" + file.name), "\0\5")
    labels = load_test_labels(path, write_images(tmp_path / "photos", ROWS))
    assert to_rows(labels) == ROWS
    assumed = (
        "The labels have no class list, so the model's class order was assumed: 0 person, 1 bike, 2 vehicle."
    )
    assert labels.notes == [assumed] * (labels.format in ("yolo", "keras-yolo3"))


def test_coco_ids_crowds_and_areas(tmp_path):
    data = make_coco_data(ROWS)
    data["annotations"][0] |= {"area": 77, "iscrowd": 1, "image_id": "100", "segmentation": [[1, 2]]}
    data["annotations"][1]["category_id"] = 1.0
    labels = load_test_labels(
        write_file(tmp_path / "a.JSON", json.dumps(data)), write_images(tmp_path / "photos", ROWS)
    )
    assert (labels.image_ids["c.jpg"], labels.category_ids) == (102, [1, 6, 11])
    assert labels.boxes["a.jpg"].areas.tolist() == [77, 120_000]
    assert labels.boxes["a.jpg"].crowd.tolist() == [True, False]


def test_voc_difficult_boxes_parts_and_a_size_of_zero(tmp_path):
    file = write_voc(tmp_path, ROWS, size=(0, 0)) / "a.xml"
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    write_file(
        file, file.read_text().replace("<difficult>0</difficult>", f"{part}<difficult>1</difficult>", 1)
    )
    write_file(tmp_path / "ImageSets" / "val.txt", "a\nc\n")
    labels = load_test_labels(tmp_path, write_images(tmp_path / "JPEGImages", ROWS))
    assert to_rows(labels) == ROWS
    assert labels.boxes["a.jpg"].difficult.tolist() == [True, False]


def test_yolo_labels_beside_the_images_with_a_polygon_and_a_stray_file(tmp_path):
    write_file(tmp_path / "a.txt", "2.0 0.1 0.1 0.5 0.2 0.25 0.5")
    write_file(tmp_path / "README.txt", "Not labels.")
    assert to_rows(load_test_labels(tmp_path, write_images(tmp_path, ONE_BOX))) == {
        "a.jpg": [[40, 30, 200, 150, 2]]
    }


@pytest.mark.parametrize("more", ["0.87", "12", "0.87 1", "0.87 12", "1 12.0"])
def test_a_confidence_and_a_track_id_leave_the_box_as_it_is(tmp_path, more):
    write_file(tmp_path / "a.txt", f"2 0.5 0.5 0.25 0.5 {more}")
    assert to_rows(load_test_labels(tmp_path, write_images(tmp_path, ONE_BOX))) == {
        "a.jpg": [[150, 75, 250, 225, 2]]
    }


@pytest.mark.parametrize("last", ["1", "1.0"])
def test_a_triangle_that_ends_on_the_edge_is_no_tracked_box(tmp_path, last):
    write_file(tmp_path / "a.txt", f"2 0.1 0.1 0.5 0.2 0.25 {last}")
    assert to_rows(load_test_labels(tmp_path, write_images(tmp_path, ONE_BOX))) == {
        "a.jpg": [[40, 30, 200, 300, 2]]
    }


def test_cvat_shapes_count_as_the_boxes_around_them(tmp_path):
    shapes = (
        '<box label="bike" xtl="10" ytl="40" xbr="70" ybr="60" rotation="90"/>'
        '<polygon label="bike" points="1,2;9,4;5,8"/><points label="bike" points="1,2"/>'
        '<mask label="bike" left="3" top="4" width="5" height="6"/>'
    )
    write_file(
        tmp_path / "annotations.xml", f'<annotations><image name="a.jpg">{shapes}</image></annotations>'
    )
    rows = to_rows(load_test_labels(tmp_path, write_images(tmp_path / "images", ONE_BOX)))
    assert rows == {"a.jpg": [[30, 20, 50, 80, 1], [1, 2, 9, 8, 1], [3, 4, 8, 10, 1]]}


def test_label_files_include_the_class_list(tmp_path):
    directory = write_yolo(tmp_path, ONE_BOX)
    write_file(directory / "classes.txt", "a\nb\nc\n")
    assert [file.name for file in list_label_files(directory)] == ["a.txt", "classes.txt"]


ERROR_CODES = {
    "names no class list that exists": ErrorCode.FILE_UNREADABLE,
    "is an archive": ErrorCode.FILE_UNREADABLE,
    "class number 3, but the model's classes are 0 to 2": ErrorCode.LABELS_MISMATCH,
    "no box of the model's classes": ErrorCode.LABELS_MISMATCH,
    "match none of the images": ErrorCode.LABELS_MISMATCH,
}
"""By cause. Every other cause is LABELS_INVALID."""


def make_coco_text(**fields):
    data = make_coco_data(ONE_BOX)
    data["annotations"][0] |= fields
    return json.dumps(data)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.json", '{"images": [', "not valid JSON"),
        pytest.param("x.json", "[" * 100_000, "not valid JSON", id="deep"),
        ("x.json", '[{"image_id": 1}]', "as detection results do"),
        ("x.json", '{"regions": []}', "'categories' is missing"),
        (
            "x.json",
            '{"categories": [], "images": [{"id": 1}, {"id": 1, "a": 2}]}',
            "two images have the id 1",
        ),
        ("x.json", make_coco_text(bbox=[1, 2, 3]), "not four numbers"),
        ("x.json", make_coco_text(bbox=[1, 2, float("nan"), 4]), "nan is not a number"),
        ("x.json", make_coco_text(bbox=[9, 9, -3, 4]), "negative size"),
        ("x.json", make_coco_text(category_id=4), "category_id 4, which the file does not list"),
        ("d/a.txt", "\n0 50 50 20 20", "line 2: 50 is not a fraction"),
        ("d/a.txt", "0 0,5 0,5 0,2 0,2", "'0,5' is not a number"),
        ("d/a.txt", "0 .5 .5 .2", "4 values"),
        ("d/a.txt", "0 .5 .5 .2 .2 high", "'high' is not a number"),
        ("d/a.txt", "0 .5 .5 .2 .2 .4 .4 2", "Keypoints"),
        ("d/a.txt", "0 .5 .5 .2 .2 .4 .4 2 .6 .6 2", "keypoints or a track id"),
        ("x.xml", "<annotation/>", "not CVAT's"),
        ("x.xml", "<annotations><track/></annotations>", "CVAT for video"),
        ("x.yaml", "val: gone\nnames: [a]", "leads to no YOLO label files"),
        ("x.data", "names = gone.names", "names no class list that exists"),
        ("x.zip", "PK\0", "is an archive"),
        ("d/a.txt", "person .5 .5 .2 .2", "'person' is not a number"),
        ("d/a.txt", "-1 .5 .5 .2 .2", "not a class index"),
        ("d/a.txt", "3 .5 .5 .2 .2", "class number 3, but the model's classes are 0 to 2"),
        ("d/a.txt", "", "no box of the model's classes"),
        ("d/b.txt", "0 .5 .5 .2 .2", "match none of the images"),
        ("d/a.xml", "<annotation>", "not valid XML"),
        ("d/a.xml", "<annotations/>", "starts with <annotations>"),
        ("d/a.xml", "<annotation><object><name>bike</name></object></annotation>", "no bndbox/xmin"),
        ("d/a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "entities"),
        ("d/a.json", "{}", "'categories' is missing"),
        ("d/a.csv", "", "no .txt or .xml files"),
        ("x.txt", "a.jpg 1,2,3,4", "line 1: '1,2,3,4' is not five numbers"),
        ("x.txt", "0 .5 .5 .2 .2", "does not start with an image's path"),
        ("x.txt", "", "match none of the images"),
    ],
)
def test_bad_labels_are_rejected_with_the_cause(tmp_path, name, text, cause):
    write_file(tmp_path / name, text)
    with assert_input_error(ERROR_CODES.get(cause, ErrorCode.LABELS_INVALID), cause):
        load_test_labels(tmp_path / name.split("/")[0], write_images(tmp_path / "photos", ONE_BOX))


@pytest.mark.parametrize("write", [write_coco, write_voc])
def test_labels_follow_images_that_were_scaled(tmp_path, write):
    labels = load_test_labels(
        write(tmp_path, ONE_BOX), write_images(tmp_path / "photos", ONE_BOX, size=(200, 150))
    )
    assert to_rows(labels) == {"a.jpg": [[5, 10, 55, 35, 2]]}
    assert "scaled: 1" in labels.notes[0]


def test_an_image_of_another_shape_is_rejected(tmp_path):
    with assert_input_error(ErrorCode.LABELS_MISMATCH, declared_size="400x300", actual_size="300x400"):
        load_test_labels(
            write_coco(tmp_path, ONE_BOX), write_images(tmp_path / "photos", ONE_BOX, size=(300, 400))
        )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_exif_rotation_stay_on_their_object(tmp_path, orientation):
    image, exif = Image.new("L", (400, 300)), Image.Exif()
    image.paste(255, (10, 20, 110, 70))
    exif[274] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    rows, columns = np.nonzero(load_image(tmp_path / "a.png")[..., 0])
    upright = {
        "a.png": [[int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1, 2]]
    }
    images = find_images(tmp_path)
    assert to_rows(load_test_labels(write_coco(tmp_path, ONE_BOX), images)) == upright
    for write in WRITERS:
        assert to_rows(load_test_labels(write(tmp_path, upright, size=(300, 400)), images)) == upright


def test_the_real_coco_labels_with_darknet_spellings(shared):
    detector = create_detector(read_class_names(shared / "coco" / "coco.names"))
    labels = load_labels(shared / "coco" / "val.json", find_images(shared / "coco" / "val"), detector, {})
    assert (len(labels.boxes), sum(map(len, labels.boxes.values()))) == (447, 3886)
    assert labels.category_ids[detector.classes.index("tvmonitor")] == 72
