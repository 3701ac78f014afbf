import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from converter.dataset.inputs import load_pixels
from converter.runtime.preprocessing import compute_letterbox, normalize_pixels, preprocess_image
from converter.runtime.spec import Preprocessing

MODES = ("letterbox", "letterbox_top_left", "stretch")
IMAGE_SIZES = st.tuples(st.integers(1, 10_000), st.integers(1, 10_000))
input_sizes = st.tuples(*[st.integers(1, 40).map(lambda cells: 32 * cells)] * 2)


@pytest.mark.parametrize(
    ("resize", "image_wh", "size_wh", "scaled_wh", "offset_xy"),
    [
        ("letterbox", (416, 416), (416, 416), (416, 416), (0, 0)),
        ("letterbox", (1920, 1080), (416, 416), (416, 234), (0, 91)),
        ("letterbox", (1080, 1920), (416, 416), (234, 416), (91, 0)),
        ("letterbox", (1920, 1080), (416, 256), (416, 234), (0, 11)),
        ("letterbox", (640, 480), (416, 256), (341, 256), (37, 0)),
        ("letterbox", (4, 2), (64, 64), (64, 32), (0, 16)),
        pytest.param("letterbox", (128, 5), (64, 64), (64, 3), (0, 30), id="a half rounds up"),
        pytest.param("letterbox", (9000, 1), (64, 64), (64, 1), (0, 31), id="at least one row"),
        ("letterbox_top_left", (1920, 1080), (416, 416), (416, 234), (0, 0)),
        ("stretch", (1920, 1080), (416, 256), (416, 256), (0, 0)),
    ],
)
def test_placement(resize, image_wh, size_wh, scaled_wh, offset_xy):
    transform = compute_letterbox(image_wh, Preprocessing(size_wh=size_wh, resize=resize))
    assert (transform.scaled_wh, transform.offset_xy) == (scaled_wh, offset_xy)


@given(IMAGE_SIZES, input_sizes)
def test_a_letterbox_is_centred_keeps_the_shape_and_fills_one_side(image_wh, size_wh):
    transform = compute_letterbox(image_wh, Preprocessing(size_wh=size_wh))
    spare = np.subtract(size_wh, transform.scaled_wh)
    ideal = np.multiply(image_wh, np.divide(size_wh, image_wh).min())
    assert spare.min() == 0
    assert set(spare - np.multiply(transform.offset_xy, 2)) <= {0, 1}
    assert np.abs(np.maximum(ideal, 1) - transform.scaled_wh).max() <= 0.5 + 1e-9


@given(IMAGE_SIZES, input_sizes, st.sampled_from(MODES), st.tuples(*[st.floats(0, 1)] * 4))
def test_each_point_of_the_scaled_image_maps_back_exactly(image_wh, size_wh, resize, fractions):
    transform = compute_letterbox(image_wh, Preprocessing(size_wh=size_wh, resize=resize))
    in_input = np.multiply([fractions], transform.scaled_wh * 2) + transform.offset_xy * 2
    np.testing.assert_allclose(
        transform.map_to_image(in_input), np.multiply([fractions], image_wh * 2), atol=1e-6
    )


@pytest.mark.parametrize("resize", MODES)
@pytest.mark.parametrize("size_wh", [(416, 416), (320, 128)])
def test_an_off_center_box_in_a_16_by_9_image_maps_back(resize, size_wh):
    """From the pixels themselves, so that a resize and a placement that disagree are caught."""
    image = np.zeros((180, 320, 3), np.uint8)
    image[20:70, 200:290] = 255
    pixels, transform = preprocess_image(image, Preprocessing(size_wh=size_wh, resize=resize, pad=0))
    cover = pixels[..., 0] / 255
    profiles = cover.max(axis=0), cover.max(axis=1)
    centre = np.array([np.average(np.arange(len(p)) + 0.5, weights=p) for p in profiles])
    half = np.array([p.sum() / 2 for p in profiles])
    actual = transform.map_to_image(np.hstack([centre - half, centre + half]))
    np.testing.assert_allclose(actual, [200, 20, 290, 70], atol=0.25)


@pytest.mark.parametrize(("color", "pixel"), [("rgb", [10, 20, 30]), ("bgr", [30, 20, 10])])
@pytest.mark.parametrize(("resize", "rows"), list(zip(MODES, [(1, 2), (0, 1), (0, 1, 2, 3)], strict=True)))
def test_colour_order_and_padding(tmp_path, color, pixel, resize, rows):
    Image.new("RGB", (12, 4), (10, 20, 30)).save(tmp_path / "photo.png")
    spec = Preprocessing(size_wh=(6, 4), color=color, resize=resize, pad=7)
    pixels, transform = load_pixels(tmp_path / "photo.png", spec)
    assert (pixels.dtype, transform.image_wh) == (np.uint8, (12, 4))
    assert pixels.tolist() == [[pixel if row in rows else [7] * 3] * 6 for row in range(4)]


def test_normalize_gives_float32_nchw_with_mean_and_std_in_the_pixels_order():
    spec = Preprocessing(size_wh=(2, 1), color="bgr", mean=(10, 20, 30), std=(1, 2, 4))
    values = normalize_pixels(np.array([[[0, 0, 0], [11, 24, 42]]], np.uint8), spec)
    assert values.dtype == np.float32
    assert values.flags.c_contiguous
    assert values.tolist() == [[[[-10, 1]], [[-10, 2]], [[-7.5, 3]]]]


def test_a_one_channel_model_gets_the_luma():
    spec = Preprocessing(size_wh=(4, 4), color="gray", mean=(10,), std=(2,), pad=7)
    pixels, _ = preprocess_image(np.full((2, 4, 3), (200, 100, 50), np.uint8), spec)
    assert pixels.shape == (4, 4, 1) and pixels[:, 0, 0].tolist() == [7, 124, 124, 7]
    assert (
        normalize_pixels(pixels, spec).shape == (1, 1, 4, 4)
        and normalize_pixels(pixels, spec)[0, 0, 1, 0] == 57
    )
