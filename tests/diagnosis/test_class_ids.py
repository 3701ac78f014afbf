"""The test `class_ids` on generated labels and detections."""

from dataclasses import replace

import numpy as np

from converter.diagnosis.class_ids import check_class_ids
from converter.diagnosis.labeled_image import LabeledImage
from tests.verification.scenes import create_detector, generate_scenes

NAMES = [f"c{index}" for index in range(20)]


def check_scenes(detector, label_id_by_class, detected_id_by_class, numbers=None, image_count=60):
    """Objects of true class `n` get the ids at index `n` of the two lists, and are omitted for -1."""
    images = []
    for boxes, detections in zip(*generate_scenes(image_count, classes=len(label_id_by_class)), strict=True):
        label_ids = np.array(label_id_by_class)[boxes.class_ids]
        detections = replace(detections, class_ids=np.array(detected_id_by_class)[detections.class_ids])
        detections = detections[detections.class_ids >= 0].filter_by_score(0.25)
        images.append(LabeledImage(boxes.xyxy[label_ids >= 0], label_ids[label_ids >= 0], detections))
    return check_class_ids(images, detector, numbers)


def test_selected_class_that_finds_a_dropped_class():
    detector = create_detector(["person", "vehicle", "bike"], keep=["person", "vehicle"])
    finding = check_scenes(detector, [0, 4, 1], [0, 1, -1])
    assert (finding.verdict, finding.fix) == ("wrong", "classes: [person, bike, vehicle]")


def test_selected_class_that_finds_an_unlabeled_class():
    detector = create_detector(["person", "vehicle", "bike"], keep=["person", "vehicle"])
    finding = check_scenes(detector, [0, -1, 1], [0, 1, -1], image_count=16)
    assert (finding.verdict, finding.fix) == ("wrong", None)
    assert (finding.code, finding.values["class_name"]) == ("unmatched-class", "vehicle")


def test_selected_class_that_also_finds_a_dropped_class_is_right():
    detector = create_detector(["person", "truck", "car"], keep=["person", "truck"])
    assert check_scenes(detector, [0, 1, 4, 4], [0, 1, 1, 1]).verdict == "right"


def test_two_swapped_classes_among_twenty():
    finding = check_scenes(create_detector(NAMES), range(20), [1, 0, *range(2, 20)])
    assert (finding.code, finding.values["label_by_class"]) == ("misnamed-class", {"c0": "c1", "c1": "c0"})
    assert finding.fix == f"classes: [c1, c0, {', '.join(NAMES[2:])}]"


def test_numbered_labels_are_corrected_by_class_map():
    finding = check_scenes(create_detector(), [1, 2, 0], [0, 1, 2], numbers={0: 0, 1: 1, 2: 2})
    assert finding.fix == "verify.class_map: {0: vehicle, 1: person, 2: bike}"


def test_undetermined_order_has_no_fix():
    finding = check_scenes(create_detector(NAMES), [1, 6, 11], [0, 5, 10])
    assert (finding.verdict, finding.fix) == ("wrong", None)


def test_selected_class_that_is_never_detected_is_undecided():
    detector = create_detector(["person", "vehicle", "bike"], keep=["person", "vehicle"])
    assert check_scenes(detector, [0, 1], [0, -1], image_count=16).verdict == "undecided"
