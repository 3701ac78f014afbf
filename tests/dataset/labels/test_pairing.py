from pathlib import Path

import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.images import ImageFile
from converter.dataset.labels import load_labels
from converter.dataset.labels.annotations import ImageEntry
from converter.dataset.labels.pairing import pair_images
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import WRITERS, write_images, write_yolo
from tests.verification.scenes import create_detector


def pair_paths(names, paths):
    images = [ImageFile(Path("/data/val") / name, name) for name in names]
    entries = pair_images([ImageEntry(path, None) for path in paths], images)
    return [entries[image_file].path if image_file in entries else None for image_file in images]


@pytest.mark.parametrize(
    ("names", "paths", "expected"),
    [
        (["1.jpg"], ["C:\\old\\1.jpg"], ["C:\\old\\1.jpg"]),
        (["day/1.jpg"], ["1.jpg"], ["1.jpg"]),
        (["1.JPG", "2.png"], ["2.jpg.txt", "1.xml"], ["1.xml", "2.jpg.txt"]),
        (["1.jpg", "1.png"], ["1.png", "1.jpg"], ["1.jpg", "1.png"]),
        (["1.jpg", "2.png"], ["/x/1.jpg", "/x/2.jpg"], ["/x/1.jpg", "/x/2.jpg"]),
        (["1.jpg", "1.png"], ["1.png"], [None, "1.png"]),
        (["e\u0301.jpg"], ["\xe9.jpg"], ["\xe9.jpg"]),
        (["a/1.jpg", "b/1.jpg"], ["/x/b/1.jpg", "/x/a/1.jpg"], ["/x/a/1.jpg", "/x/b/1.jpg"]),
        (["a/images/1.jpg", "b/images/1.jpg"], ["b/labels/1.txt"], [None, "b/labels/1.txt"]),
        (["a/1.jpg", "b/1.jpg"], ["a/1.jpg", "c/1.jpg"], ["a/1.jpg", None]),
        (["1.jpg", "a/1.jpg"], ["1.txt"], ["1.txt", None]),
        (["1.jpg", "a/1.jpg"], ["/x/1.jpg", "/x/a/1.jpg"], ["/x/1.jpg", "/x/a/1.jpg"]),
        (["1.jpg", "2.jpg"], ["train/1.txt", "train/2.txt", "val/1.txt"], ["val/1.txt", None]),
        (["1.jpg", "2.jpg"], ["1.txt", "2.txt", "old/2.txt"], ["1.txt", "2.txt"]),
        (["1.jpg", "2.jpg"], ["1.txt", "old/1.txt", "old/2.txt"], ["1.txt", None]),
    ],
)
def test_each_image_is_paired_with_its_entry(names, paths, expected):
    assert pair_paths(names, paths) == expected


@pytest.mark.parametrize(
    ("names", "paths", "cause"),
    [
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], "fit both a/1.jpg and b/1.jpg"),
        (["1.jpg", "1.png"], ["1.txt"], "fit both 1.jpg and 1.png"),
        (["1.jpg"], ["1.jpg", "1.jpg"], "labeled twice"),
        (["1.jpg"], ["x/1.jpg", "y/1.jpg"], "labeled twice"),
    ],
)
def test_an_ambiguous_name_is_rejected(names, paths, cause):
    with assert_input_error(ErrorCode.LABELS_MISMATCH, cause):
        pair_paths(names, paths)


@pytest.mark.parametrize("write", WRITERS)
def test_labels_and_images_that_only_overlap(tmp_path, write):
    path = write(tmp_path, {"both.jpg": [[0, 0, 9, 9, 0]], "gone.jpg": [[0, 0, 9, 9, 1]]})
    images = write_images(tmp_path / "photos", ["both.jpg", "unlabelled.jpg"])
    labels = load_labels(path, images, create_detector(), {})
    counts = [None if boxes is None else len(boxes) for boxes in labels.get_boxes(images)]
    assert counts == [1, 0 if write is write_yolo else None]
    assert labels.notes[0].endswith("not among those verified: 1.")
