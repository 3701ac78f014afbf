"""One bit depth for a whole set of 16-bit images."""

import pickle
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from converter.common.error_codes import ErrorCode
from converter.dataset.frames import find_images_and_frames
from converter.dataset.image_path import copy_bit_depth
from converter.dataset.images import load_image, load_preview, read_image_size
from tests.common.assertions import assert_input_error

BRIGHT = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
DARK = BRIGHT // 20


def write_image(path, rgb, bit_depth=12):
    samples = np.round(rgb / 255 * (2**bit_depth - 1)).astype(np.uint16)
    path.write_bytes(cv2.imencode(path.suffix, samples[..., ::-1])[1].tobytes())
    return path


def load_set(directory):
    return [load_image(image_file.path) for image_file in find_images_and_frames(directory, directory)]


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("suffix", "channel_count"), [("png", 1), ("tif", 1), ("pgm", 1), ("png", 3), ("tif", 3), ("ppm", 3)]
)
def test_dark_and_black_images_get_the_depth_of_their_set(tmp_path, caplog, suffix, channel_count, bit_depth):
    images = [rgb[..., :channel_count] for rgb in (BRIGHT, BRIGHT // 2, DARK, 0 * DARK)]
    for index, rgb in enumerate(images):
        write_image(tmp_path / f"夜 {index}.{suffix}", rgb, bit_depth)
    for image_file, expected in zip(find_images_and_frames(tmp_path, tmp_path), images, strict=True):
        for actual in (load_image(image_file.path), load_preview(image_file.path)):
            np.testing.assert_allclose(actual, np.broadcast_to(expected, BRIGHT.shape), atol=1)
    assert caplog.text.count(f"read as {bit_depth}-bit") == (bit_depth < 16)


def test_a_dark_image_of_a_full_range_set_stays_dark(tmp_path):
    write_image(tmp_path / "a.png", BRIGHT, 16)
    write_image(tmp_path / "b.png", BRIGHT, 12)
    np.testing.assert_allclose(load_set(tmp_path)[1], BRIGHT // 16, atol=1)


def test_8_bit_images_in_the_set_are_unchanged(tmp_path):
    write_image(tmp_path / "a.png", BRIGHT)
    Image.fromarray(DARK).save(tmp_path / "b.png")
    np.testing.assert_allclose(load_set(tmp_path), [BRIGHT, DARK], atol=1)


def test_an_image_that_darkens_most_of_the_set_is_named(tmp_path, caplog):
    for name, bit_depth in {"a": 12, "b": 12, "outlier": 16}.items():
        write_image(tmp_path / f"{name}.png", BRIGHT, bit_depth)
    load_set(tmp_path)
    assert "outlier.png. That leaves 2 of them nearly black" in caplog.text


def test_opaque_alpha_does_not_count_toward_the_depth(tmp_path):
    cv2.imwrite(
        tmp_path / "a.png", np.dstack([BRIGHT[..., ::-1] * np.uint16(16), np.full((16, 24), 65535, "u2")])
    )
    np.testing.assert_array_equal(load_set(tmp_path), [BRIGHT])


def test_the_maximum_that_a_pgm_declares_is_used(tmp_path):
    (tmp_path / "a.pgm").write_bytes(
        b"P5 24 16 4095 " + (DARK[..., 0] * np.uint16(16)).astype(">u2").tobytes()
    )
    np.testing.assert_allclose(load_set(tmp_path)[0][..., 0], DARK[..., 0], atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_color_follows_the_exif_orientation(tmp_path, suffix, orientation):
    path, samples, exif = tmp_path / f"a.{suffix}", BRIGHT[..., ::-1] * np.uint16(16), Image.Exif()
    exif[274] = orientation
    if suffix == "png":
        cv2.imwriteWithMetadata(
            path, samples, [cv2.IMAGE_METADATA_EXIF], [np.frombuffer(exif.tobytes()[6:], "u1")]
        )
    else:  # Replace the entry PlanarConfiguration = 1, which is the default, with the orientation.
        content, entry = (
            cv2.imencode(".tif", samples)[1].tobytes(),
            np.array([284, 3, 1, 0, 1], "<u2").tobytes(),
        )
        path.write_bytes(content.replace(entry, np.array([274, 3, 1, 0, orientation], "<u2").tobytes()))
    expected = Image.fromarray(BRIGHT)
    expected.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(expected)
    np.testing.assert_array_equal(load_set(tmp_path), [expected])
    assert read_image_size(path) == expected.size


def test_a_truncated_16_bit_image_is_named(tmp_path):
    path = write_image(tmp_path / "bad.png", BRIGHT)
    path.write_bytes(path.read_bytes()[:-200])
    with assert_input_error(ErrorCode.IMAGE_UNREADABLE, "truncated", path=str(path)):
        load_set(tmp_path)


def test_the_depth_survives_pickling_and_copying_to_a_worker(tmp_path):
    write_image(tmp_path / "a.png", DARK)
    write_image(tmp_path / "b.png", BRIGHT)
    path = pickle.loads(pickle.dumps(find_images_and_frames(tmp_path, tmp_path)[0].path))
    np.testing.assert_allclose(
        load_image(copy_bit_depth(path, shutil.copy(path, tmp_path / "copy"))), DARK, atol=1
    )
    assert path.resolve() == path.parent / "a.png" == path.with_suffix(".png")
