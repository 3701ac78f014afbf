"""One bit depth for calibration, verification and `detect`."""

import shutil

import numpy as np

import converter
from converter.dataset.images import load_image
from converter.pipeline.context import open_build_context
from tests.dataset.test_bit_depth import BRIGHT, DARK, write_image


def clear_images(project):
    for name in ("calibration", "val"):
        shutil.rmtree(project.directory / name)
        (project.directory / name).mkdir()


def test_dark_verification_images_and_their_cache_keys_follow_the_calibration_images(project):
    clear_images(project)
    write_image(project.directory / "val/dark.png", DARK)
    digests = []
    for bit_depth, expected in ((12, DARK), (14, DARK // 4)):
        write_image(project.directory / "calibration/bright.png", BRIGHT, bit_depth)
        with open_build_context(project.config, project.out) as context:
            (image,) = context.images.verification
            np.testing.assert_allclose(load_image(image.path), expected, atol=1)
            digests.append(context.workspace.hasher.hash_file(image.path))
    assert digests[0] != digests[1]


def test_detect_reads_one_dark_image_at_the_depth_of_the_config(project):
    clear_images(project)
    write_image(project.directory / "calibration/bright.png", BRIGHT)
    path = write_image(project.directory / "dark.png", DARK)
    (result,) = converter.detect(project.config, path, project.out)
    assert abs(load_image(result.drawing).mean() - DARK.mean()) < 2
    assert result.image == path and "dark.png" in result.model_dump_json()
