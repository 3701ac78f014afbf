"""One EXIF convention for a whole label set. The images are stored as 400x300."""

import pytest
from PIL import Image

from converter.common.error_codes import ErrorCode
from converter.dataset.images import find_images
from converter.dataset.labels import load_labels
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import to_rows, write_coco, write_keras_yolo3, write_labelme, write_voc
from tests.verification.scenes import create_detector

FITS_BOTH = [10, 20, 110, 70, 0]
FITS_UPRIGHT = [10, 320, 110, 390, 0]
FITS_STORED = [320, 20, 390, 70, 0]


def load_rows(directory, images, write=write_coco, size=(400, 300)):
    """`images` has one (EXIF orientation, label row) for each image."""
    for index, (orientation, _) in enumerate(images):
        exif = Image.Exif()
        exif[274] = orientation
        Image.new("L", (400, 300)).save(directory / f"{index}.jpg", exif=exif)
    path = write(directory, {f"{index}.jpg": [row] for index, (_, row) in enumerate(images)}, size=size)
    return [
        rows[0] for rows in to_rows(load_labels(path, find_images(directory), create_detector())).values()
    ]


@pytest.mark.parametrize("write", [write_coco, write_voc, write_labelme, write_keras_yolo3])
def test_upright_boxes_with_the_stored_size_are_not_rotated(tmp_path, write):
    images = [(6, FITS_BOTH), (8, FITS_BOTH), (3, FITS_BOTH), (6, FITS_UPRIGHT)]
    assert load_rows(tmp_path, images, write) == [row for _, row in images]


@pytest.mark.parametrize("write", [write_coco, write_keras_yolo3])
def test_stored_pixel_convention_covers_every_orientation(tmp_path, write):
    images = [(6, FITS_STORED), (6, FITS_BOTH), (3, FITS_BOTH), (2, FITS_BOTH), (1, FITS_BOTH)]
    assert load_rows(tmp_path, images, write) == [
        [230, 320, 280, 390, 0],
        [230, 10, 280, 110, 0],
        [290, 230, 390, 280, 0],
        [290, 20, 390, 70, 0],
        FITS_BOTH,
    ]


def test_labels_of_a_smaller_copy_of_the_stored_pixels(tmp_path):
    assert load_rows(tmp_path, [(6, [160, 10, 195, 35, 0])], size=(200, 150)) == [[230, 320, 280, 390, 0]]


def test_one_overflowing_box_does_not_decide(tmp_path):
    images = [(6, FITS_STORED), *[(6, FITS_UPRIGHT)] * 4, (6, FITS_BOTH)]
    assert load_rows(tmp_path, images)[-1] == FITS_BOTH


def test_mixed_conventions_are_rejected(tmp_path):
    with assert_input_error(ErrorCode.LABELS_INVALID, "mix two EXIF conventions"):
        load_rows(tmp_path, [(6, FITS_STORED), (6, FITS_UPRIGHT)])
