import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from converter.common.error_codes import ErrorCode
from converter.dataset.images import find_images, load_image, load_preview, read_image_size
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import write_file, write_images

PIXELS = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
NAMES = ["B.JPG", "a b.png", "夜晚/街 道.jpeg"]


def list_names(source):
    return [image_file.name for image_file in find_images(source)]


def test_nested_directories_without_the_stray_files(tmp_path):
    write_images(tmp_path, NAMES)
    for stray in (
        "Thumbs.db",
        "._B.JPG",
        "__MACOSX/x.jpg",
        ".cache/x.jpg",
        "@eaDir/x.jpg",
        "dir.jpg/notes.txt",
    ):
        write_file(tmp_path / stray, "x")
    (tmp_path / "夜晚" / "loop").symlink_to(tmp_path)
    assert list_names(tmp_path) == NAMES


def test_a_list_file_in_another_directory_as_windows_saves_it(tmp_path):
    write_images(tmp_path / "photos", NAMES)
    lines = [
        "\ufeff# Street",
        "..\\photos\\B.JPG  ",
        "",
        f'"{tmp_path}/photos/a b.png"',
        "../photos/夜晚/街 道.jpeg",
    ]
    assert list_names(write_file(tmp_path / "lists" / "list.txt", "\r\n".join([*lines, lines[1]]))) == NAMES


@pytest.mark.parametrize("directory", ["data", "export"])
def test_darknets_list_starts_where_darknet_ran(tmp_path, directory):
    write_images(tmp_path / directory / "obj", NAMES)
    assert (
        list_names(write_file(tmp_path / directory / "train.txt", "\n".join(f"data/obj/{n}" for n in NAMES)))
        == NAMES
    )


def test_a_list_in_a_linked_directory_goes_up_as_the_system_does(tmp_path):
    write_images(tmp_path / "disk" / "photos", NAMES)
    write_file(tmp_path / "disk" / "lists" / "list.txt", "../photos/B.JPG")
    (tmp_path / "link").symlink_to(tmp_path / "disk" / "lists")
    assert list_names(tmp_path / "link" / "list.txt") == ["B.JPG"]


def test_a_relative_list_may_mix_relative_and_absolute_paths(tmp_path, monkeypatch):
    write_images(tmp_path, NAMES)
    monkeypatch.chdir(tmp_path)
    assert (
        list_names(write_file(tmp_path / "list.txt", f"B.JPG\n{tmp_path}/a b.png").relative_to(tmp_path))
        == NAMES[:2]
    )


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("\nnone.jpg", ErrorCode.FILE_UNREADABLE, r"line 2: there is no image at .*none\.jpg"),
        ("~nobody-here/a.jpg", ErrorCode.FILE_UNREADABLE, "no image at"),
        ("a\0.jpg", ErrorCode.FILE_UNREADABLE, "not UTF-8"),
        pytest.param("x" * 5000, ErrorCode.FILE_UNREADABLE, "no image at", id="long"),
        ("\n\n", ErrorCode.NO_IMAGES, "contains no images"),
    ],
)
def test_a_bad_list_names_the_cause(tmp_path, text, code, cause):
    with assert_input_error(code, cause):
        find_images(write_file(tmp_path / "list.txt", text))


def test_a_missing_or_empty_directory_names_its_key(tmp_path):
    with assert_input_error(ErrorCode.FILE_UNREADABLE, key="verify.images"):
        find_images(tmp_path / "none", "verify.images")
    with assert_input_error(ErrorCode.NO_IMAGES, source=str(tmp_path)):
        find_images(tmp_path)


@pytest.mark.parametrize(
    ("name", "image", "rgb"),
    [
        ("grey.jpg", Image.new("L", (9, 5), 90), (90, 90, 90)),
        ("bits.png", Image.new("1", (9, 5), 1), (255, 255, 255)),
        ("alpha.png", Image.new("RGBA", (9, 5), (200, 100, 50, 128)), (200, 100, 50)),
        ("grey-alpha.png", Image.new("LA", (9, 5), (90, 128)), (90, 90, 90)),
        ("palette.png", Image.new("RGB", (9, 5), (200, 100, 50)).quantize(), (200, 100, 50)),
        ("cmyk.jpg", Image.new("CMYK", (9, 5), (55, 155, 205, 0)), (200, 100, 50)),
        ("deep.png", Image.new("I;16", (9, 5), 90 * 257), (90, 90, 90)),
        ("deep.tif", Image.frombytes("I;16B", (9, 5), b"\x5a\x01" * 45), (90, 90, 90)),
        ("deep.pgm", Image.new("I;16", (9, 5), 90 * 257), (90, 90, 90)),
        ("colour.bmp", Image.new("RGB", (9, 5), (200, 100, 50)), (200, 100, 50)),
    ],
)
def test_every_kind_of_pixel_becomes_8_bit_rgb(tmp_path, name, image, rgb):
    image.save(tmp_path / name)
    for pixels in (load_image(tmp_path / name), load_preview(tmp_path / name)):
        assert (pixels.dtype, pixels.shape) == (np.uint8, (5, 9, 3))
        np.testing.assert_allclose(pixels, np.broadcast_to(rgb, pixels.shape), atol=1)


def test_16_bit_color(tmp_path):
    import cv2

    cv2.imwrite(str(tmp_path / "a.png"), PIXELS[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(load_image(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_rotation(tmp_path, suffix, orientation):
    image, exif = Image.fromarray(PIXELS), Image.Exif()
    exif[274] = orientation
    image.save(plain := tmp_path / f"plain.{suffix}")
    image.save(path := tmp_path / f"turned.{suffix}", exif=exif)
    expected = Image.fromarray(load_image(plain))
    expected.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(expected)
    np.testing.assert_array_equal(load_image(path), expected)
    assert read_image_size(path) == expected.size


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("exif", [b"Exif\0\0rubbish!", b"Exif\0\0II*\0\x08\0\0\0\xff\xff", b"Exif\0\0II*\0"])
def test_corrupt_exif_counts_as_upright(tmp_path, suffix, exif):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert load_image(path).shape[1::-1] == read_image_size(path) == (24, 16)


def encode_image(image, kind):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        pytest.param(b"", ErrorCode.IMAGE_UNREADABLE, "in no supported format", id="empty"),
        pytest.param(b"<html>404</html>", ErrorCode.IMAGE_UNREADABLE, "in no supported format", id="text"),
        pytest.param(
            encode_image(Image.fromarray(PIXELS), "JPEG")[:-100],
            ErrorCode.IMAGE_UNREADABLE,
            "truncated",
            id="cut JPEG",
        ),
        pytest.param(
            encode_image(Image.fromarray(PIXELS), "PNG")[:-100],
            ErrorCode.IMAGE_UNREADABLE,
            "truncated",
            id="cut PNG",
        ),
        pytest.param(
            encode_image(Image.new("F", (4, 4), 0.5), "TIFF"),
            ErrorCode.IMAGE_UNREADABLE,
            "neither 8-bit nor 16-bit",
            id="float",
        ),
        pytest.param(b"P5 10000 8001 255 ", ErrorCode.LIMIT_EXCEEDED, "over 80 million pixels", id="large"),
        pytest.param(b"P5 90000 90000 255 ", ErrorCode.LIMIT_EXCEEDED, "over 80 million pixels", id="huge"),
    ],
)
def test_an_unreadable_image_is_named(tmp_path, data, code, cause):
    (tmp_path / "bad.jpg").write_bytes(data)
    with assert_input_error(code, cause, path=str(tmp_path / "bad.jpg")):
        load_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
def test_a_phone_image_is_discovered_and_read_upright(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    smooth, exif = Image.fromarray(PIXELS[:2, :3]).resize((96, 64), Image.Resampling.BICUBIC), Image.Exif()
    exif[274] = 6
    smooth.save(path := tmp_path / f"a.{suffix}", exif=exif.tobytes(), quality=95)
    assert list_names(tmp_path) == [path.name] and read_image_size(path) == (64, 96)
    assert np.abs(load_image(path) - np.rot90(smooth, -1).astype(int)).mean() < 4
    assert load_preview(path).shape[2] == 3
    path.write_bytes(path.read_bytes()[:-200])
    with assert_input_error(ErrorCode.IMAGE_UNREADABLE, path=str(path)):
        load_image(path)


def test_files_that_cannot_be_read_are_counted_and_labels_are_not(tmp_path, caplog):
    for name in ("1.CR2", "2.cr2", "3.jxl", "a b.txt", "data.yaml"):
        write_file(tmp_path / name, "x")
    with assert_input_error(ErrorCode.NO_IMAGES, skipped="2 .cr2, 1 .jxl"):
        find_images(tmp_path)
    write_images(tmp_path, NAMES)
    assert list_names(tmp_path) == NAMES and caplog.messages[-1].endswith(": 2 .cr2, 1 .jxl.")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_gray_of_any_depth_in_a_16_bit_png(tmp_path, bits):
    gray = PIXELS[..., 0]
    Image.fromarray(np.round(gray / 255 * (2**bits - 1)).astype(np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_allclose(load_image(tmp_path / "a.png")[..., 1], gray, atol=1)


def test_a_dark_16_bit_image_stays_dark(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) // 20 * 257).save(tmp_path / "a.png")
    np.testing.assert_array_equal(load_image(tmp_path / "a.png")[..., 0], PIXELS[..., 0] // 20)
