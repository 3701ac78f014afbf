"""The library's letterbox, compared with the one that `verify` uses."""

import struct
import subprocess
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.c_harness import TOOLCHAINS, write_project
from converter.runtime.preprocessing import preprocess_image
from converter.runtime.spec import Preprocessing
from tests.runtime.detectors import make_detector

FORMATS = ("rgb", "bgr", "gray", "nv12", "nv12 full")
COLORS = ("rgb", "bgr", "gray")
RESIZES = ("letterbox", "letterbox_top_left", "stretch")
SIZES = [(1, 1), (1, 50), (301, 1), (33, 17), (288, 32), (576, 64), (864, 96), (640, 480), (97, 403)]


def make_random_frame(frame_format, width, height, rng):
    """Return a random frame's planes, each rows x bytes, and its RGB image as OpenCV converts it."""
    if frame_format in ("rgb", "bgr"):
        rgb = rng.integers(0, 256, (height, width, 3), np.uint8)
        return [(rgb if frame_format == "rgb" else rgb[..., ::-1]).reshape(height, -1)], rgb
    if frame_format == "gray":
        gray = rng.integers(0, 256, (height, width), np.uint8)
        return [gray], np.dstack([gray] * 3)
    luma = rng.integers(0, 256, (height + height % 2, width + width % 2), np.uint8)
    chroma = rng.integers(0, 256, (len(luma) // 2, luma.shape[1]), np.uint8)
    if frame_format == "nv12":
        rgb = cv2.cvtColor(np.vstack([luma, chroma]), cv2.COLOR_YUV2RGB_NV12)
    else:
        u, v = (chroma[:, first::2].repeat(2, 0).repeat(2, 1) - 128.0 for first in (0, 1))
        rgb = np.dstack([luma + 1.402 * v, luma - 0.344136 * u - 0.714136 * v, luma + 1.772 * u])
        rgb = rgb.round().clip(0, 255).astype(np.uint8)
    return [luma[:height, :width], chroma], np.ascontiguousarray(rgb[:height, :width])


def pack_frame(spec, frame_format, size_wh, planes, gap, separate_uv):
    """`gap` bytes follow each row of the first plane. `separate_uv` gives UV its own buffer."""
    stride = planes[0].shape[1] + gap if gap else 0
    first, *rest = (np.pad(p, [(0, 0), (0, max(stride - p.shape[1], 0))]).tobytes() for p in planes)
    data, uv = (first, b"".join(rest)) if separate_uv else (b"".join([first, *rest]), b"")
    model = (*spec.size_wh, COLORS.index(spec.color), RESIZES.index(spec.resize), spec.pad)
    return (
        struct.pack("=11i", *model, *size_wh, FORMATS.index(frame_format), stride, len(data), len(uv))
        + data
        + uv
    )


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", ["sanitized", "cortex-a7", "aarch64"])
def test_frames_of_any_format_size_and_stride_are_within_one_gray_level(tmp_path, toolchain):
    tools, rng = TOOLCHAINS[toolchain], np.random.default_rng(0)
    tools.skip_if_missing()
    sources = Path(__file__).with_name("frame_driver.c"), "library/y2r_frame.c", "yolo2rknn.c"
    command = tools.build_program(write_project(tmp_path, make_detector()), *sources)
    frames, expected = [], []
    for frame_format, size_wh, color in product(FORMATS, SIZES, COLORS):
        spec = Preprocessing(size_wh=(288, 32), color=color, resize=str(rng.choice(RESIZES)), pad=114)
        planes, rgb = make_random_frame(frame_format, *size_wh, rng)
        frames.append(
            pack_frame(spec, frame_format, size_wh, planes, rng.choice([0, 1, 64]), rng.random() < 0.5)
        )
        expected.append(preprocess_image(rgb, spec)[0].ravel())
    actual = np.frombuffer(subprocess.check_output(command, input=b"".join(frames)), np.uint8)
    assert np.abs(actual.astype(int) - np.concatenate(expected)).max() <= 1
