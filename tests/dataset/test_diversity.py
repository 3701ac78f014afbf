import numpy as np
import pytest
from PIL import Image

from converter.dataset.diversity import select_diverse_images
from converter.dataset.images import find_images


def write_noisy_images(directory, colors):
    rng = np.random.default_rng(0)
    for index, color in enumerate(colors):
        pixels = (color + rng.integers(0, 9, (8, 8, 3))).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{index:04}.png")
    return find_images(directory)


def test_rare_scenes_are_selected(tmp_path):
    images = write_noisy_images(tmp_path, [(100, 100, 100)] * 60 + [(0, 0, 0), (200, 0, 0)])
    selected = select_diverse_images(images, 5)
    assert len(selected) == 5 and selected[-2:] == images[-2:]
    assert select_diverse_images(images[:3], 5) == images[:3]


@pytest.mark.slow
def test_a_set_past_the_candidate_limit_is_sampled_over_its_whole_length(tmp_path):
    images = write_noisy_images(tmp_path, [(0, 0, 0), (200, 0, 0), (0, 0, 200)])
    # Without the limit, the distance matrix of 300,000 images would take 360 GB.
    assert select_diverse_images([image for image in images for _ in range(100_000)], 3) == images
