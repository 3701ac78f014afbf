"""Label sets laid out as each tool exports them, with another class order than the model's."""

import json

import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.labels import list_label_files, load_labels
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import (
    make_coco_data,
    to_rows,
    write_cvat,
    write_file,
    write_images,
    write_keras_yolo3,
    write_yolo,
)
from tests.verification.scenes import CLASSES, create_detector

EXPECTED_ROWS = {"a.jpg": [[10, 20, 110, 70, 2], [0, 0, 400, 300, 0]], "b.jpg": [[5, 6, 7, 8, 1]]}
ORDER = sorted(CLASSES)
EXPORTED_ROWS = {
    name: [[*row[:4], ORDER.index(CLASSES[row[4]])] for row in rows] for name, rows in EXPECTED_ROWS.items()
}
CLASS_LIST = "\n".join(ORDER) + "\n"


def write_flat_yolo(directory, prefix=""):
    scratch = write_yolo(directory / "scratch", EXPORTED_ROWS)
    for file in scratch.iterdir():
        file.rename(directory / (prefix + file.name))


def write_other_split(directory):
    """Write other boxes under the same image names."""
    for name in "ab":
        write_file(directory / f"{name}.txt", "0 .5 .5 .1 .1")


def write_roboflow_yolo_export(root):
    write_file(
        root / "data.yaml",
        f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {ORDER}",
    )
    write_file(root / "README.roboflow.txt", "Exported on 1 May, v1 0.5")
    write_flat_yolo(root / "valid/labels")
    write_other_split(root / "train/labels")
    return "valid/images"


def write_roboflow_darknet_export(root):
    write_flat_yolo(root / "valid")
    write_other_split(root / "train")
    for split in ("train", "valid"):
        write_file(root / split / "_darknet.labels", CLASS_LIST)
    return "valid"


def write_roboflow_keras_export(root):
    write_keras_yolo3(root / "valid", EXPORTED_ROWS).rename(root / "valid/_annotations.txt")
    write_file(root / "valid/_classes.txt", CLASS_LIST)
    return "valid"


def write_roboflow_coco_export(root):
    shifted = {name: [[*row[:4], row[4] + 1] for row in rows] for name, rows in EXPORTED_ROWS.items()}
    write_file(
        root / "valid/_annotations.coco.json", json.dumps(make_coco_data(shifted, ["street-things", *ORDER]))
    )
    return "valid"


def write_label_studio_export(root):
    """With the images under their names from before the upload."""
    write_flat_yolo(root / "labels", prefix="0a1b2c3d-")
    write_file(root / "classes.txt", CLASS_LIST)
    write_file(root / "notes.json", "{}")
    return "../photos"


def write_cvat_yolo_export(root):
    write_flat_yolo(root / "obj_train_data")
    write_file(root / "obj.names", CLASS_LIST)
    write_file(
        root / "obj.data", "classes = 3\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n"
    )
    write_file(root / "train.txt", "".join(f"data/obj_train_data/{name}\n" for name in EXPECTED_ROWS))
    return "obj_train_data"


def write_cvat_xml_export(root):
    write_cvat(root, EXPORTED_ROWS, ORDER)
    return "images"


def write_ultralytics_export(root):
    names = "".join(f"  {number}: {name}\n" for number, name in enumerate(ORDER))
    write_file(
        root / "street.yaml",
        f"path: ../datasets/street\ntrain: train.txt\nval: images/val\ntest:\nnames:\n{names}",
    )
    write_file(root / "train.txt", "./images/train/a.jpg\n")
    write_file(root / "hyp.yaml", "lr0: 0.01")
    write_flat_yolo(root / "labels/val")
    write_other_split(root / "labels/train")
    return "images/val"


def write_darknet_export(root):
    write_flat_yolo(root / "data/obj")
    write_file(root / "data/obj.names", CLASS_LIST)
    write_file(
        root / "cfg/obj.data",
        "classes= 3\ntrain  = data/gone.txt\nvalid  = data/test.txt\nnames = data/obj.names",
    )
    write_file(root / "data/test.txt", "".join(f"data\\obj\\{name}\r\n" for name in EXPECTED_ROWS))
    return "data/obj"


LABEL_PATHS = {
    write_roboflow_yolo_export: [".", "data.yaml", "valid", "valid/labels"],
    write_roboflow_darknet_export: [".", "valid"],
    write_roboflow_keras_export: [".", "valid", "valid/_annotations.txt"],
    write_roboflow_coco_export: ["valid", "valid/_annotations.coco.json"],
    write_label_studio_export: [".", "labels"],
    write_cvat_yolo_export: [".", "obj_train_data", "obj.data", "train.txt"],
    write_cvat_xml_export: [".", "annotations.xml"],
    write_ultralytics_export: [".", "street.yaml", "labels", "labels/val"],
    write_darknet_export: ["data", "data/obj", "cfg/obj.data", "data/test.txt"],
}
"""What `verify.labels` may name in each export."""


@pytest.mark.parametrize(
    ("export", "label_path"), [(export, name) for export in LABEL_PATHS for name in LABEL_PATHS[export]]
)
def test_every_box_gets_its_class_from_the_listed_files_alone(export, label_path, tmp_path):
    root = tmp_path / "project/export"
    images = write_images((root / export(root)).resolve(), EXPECTED_ROWS)
    assert to_rows(load_labels(root / label_path, images, create_detector())) == EXPECTED_ROWS

    read_files = list_label_files(root / label_path)
    for file in root.rglob("*"):
        if file.is_file() and file.suffix != ".jpg" and file not in read_files:
            file.unlink()
    assert to_rows(load_labels(root / label_path, images, create_detector())) == EXPECTED_ROWS


def test_the_class_list_that_was_used_is_named(tmp_path):
    images = write_images(tmp_path / "set" / write_cvat_yolo_export(tmp_path / "set"), EXPECTED_ROWS)
    notes = load_labels(tmp_path / "set/obj_train_data", images, create_detector()).notes
    assert notes == ["The labels' class numbers were read with the names in set/obj.names."]


def test_a_list_nearby_with_no_known_name_leaves_the_models_order(tmp_path):
    write_file(tmp_path / "classes.txt", "行人\n自行车\n汽车\n")
    labels = load_labels(
        write_yolo(tmp_path, EXPECTED_ROWS),
        write_images(tmp_path / "images", EXPECTED_ROWS),
        create_detector(),
    )
    assert to_rows(labels) == EXPECTED_ROWS
    assert "the model's class order was assumed: 0 person" in labels.notes[0]


def test_class_lists_that_differ_are_not_chosen_between(tmp_path):
    images = write_images(tmp_path / write_roboflow_darknet_export(tmp_path), EXPECTED_ROWS)
    write_file(tmp_path / "train/_darknet.labels", "\n".join(CLASSES))
    with assert_input_error(ErrorCode.LABELS_INVALID, other=str(tmp_path / "valid/_darknet.labels")):
        load_labels(tmp_path, images, create_detector())
