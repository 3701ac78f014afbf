"""Frames have the geometry, colors and times that a player shows."""

from fractions import Fraction

import av
import numpy as np
import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.frames import find_images_and_frames, sample_frames
from converter.dataset.images import load_image
from converter.dataset.video import decode_all_frames, map_frames, open_video_writer, scan_video
from tests.common.assertions import assert_input_error
from tests.dataset.videos import generate_traffic_frames, parse_frame_seconds, write_video

FRAMES = list(generate_traffic_frames(20))
PAUSED_SECONDS = [index / 10 + 30 * (index >= 10) for index in range(20)]


def encode_video(path, frames, seconds=None, rotation=(0,), time_base=Fraction(1, 1000), **codec_attributes):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "16", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.set_display_rotation(*rotation)
        for name, value in {"time_base": time_base, **codec_attributes}.items():
            setattr(stream.codec_context, name, value)
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
                format="yuv420p",
                dst_colorspace=codec_attributes.get("colorspace"),
                dst_color_range=codec_attributes.get("color_range", 1),
            )
            frame.time_base = time_base
            frame.pts = round((seconds[index] if seconds else index / 10) / time_base)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def assert_displays(path, expected, tolerance=4):
    """Check both ways of decoding."""
    video = scan_video(path)
    for frame in (next(decode_all_frames(video)), *map_frames(lambda frame: frame, video, [0])):
        assert frame.to_rgb().shape == expected.shape
        assert np.abs(frame.to_rgb().astype(int) - expected).mean() < tolerance


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize(("horizontal", "vertical"), [(False, False), (True, False), (False, True)])
def test_the_display_matrix_rotates_and_mirrors(tmp_path, degrees, horizontal, vertical):
    path = encode_video(tmp_path / "a.mp4", FRAMES[:1], rotation=(degrees, horizontal, vertical))
    assert_displays(path, np.rot90(FRAMES[0], degrees // 90)[:: 1 - 2 * vertical, :: 1 - 2 * horizontal])


@pytest.mark.parametrize(("suffix", "degrees"), [("mp4", 0), ("mkv", 0), ("h264", 0), ("mp4", 90)])
def test_anamorphic_video_gets_square_pixels(tmp_path, suffix, degrees):
    frames = [np.ascontiguousarray(rgb[:, ::2]) for rgb in FRAMES[:2]]
    path = encode_video(
        tmp_path / f"a.{suffix}", frames, rotation=(degrees,), sample_aspect_ratio=Fraction(2)
    )
    expected = np.rot90(FRAMES[0], degrees // 90)
    assert_displays(path, expected, tolerance=6)
    assert {load_image(image_file.path).shape for image_file in find_images_and_frames(path, tmp_path)} == {
        expected.shape
    }


def test_an_aspect_ratio_past_the_pixel_limit_is_rejected(tmp_path):
    path = encode_video(
        tmp_path / "a.mp4", [np.zeros((720, 1280, 3), np.uint8)], sample_aspect_ratio=Fraction(100)
    )
    with assert_input_error(ErrorCode.LIMIT_EXCEEDED, ratio="100"):
        scan_video(path)


@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
def test_bt709_colors(tmp_path, color_range):
    rgb = np.full((32, 32, 3), (220, 40, 30), np.uint8)
    assert_displays(encode_video(tmp_path / "a.mp4", [rgb], colorspace=1, color_range=color_range), rgb, 2)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(
    "seconds",
    [PAUSED_SECONDS, [*PAUSED_SECONDS[:10], 60], [0, 0.033, 0.05, 0.2, 0.21, 0.4, 0.9, 1.0]],
    ids=["pause", "pause at the end", "irregular"],
)
def test_a_written_video_keeps_the_times_of_a_variable_frame_rate(tmp_path, suffix, seconds):
    source = scan_video(encode_video(tmp_path / f"a.{suffix}", FRAMES[: len(seconds)], seconds))
    with open_video_writer(tmp_path / "drawn.mp4", source.rate) as write:
        for frame in decode_all_frames(source):
            write(frame.to_rgb(), frame.seconds)
    drawn = scan_video(tmp_path / "drawn.mp4")
    assert [frame.seconds for frame in decode_all_frames(drawn)] == pytest.approx(seconds, abs=1e-3)
    assert not source.cut_off and not drawn.cut_off
    with av.open(drawn.path) as container:
        assert container.duration / av.time_base == pytest.approx(seconds[-1], abs=0.2)


def test_avi_with_b_frames_has_ascending_times(tmp_path):
    path = encode_video(tmp_path / "a.avi", FRAMES, PAUSED_SECONDS, time_base=Fraction(1, 10))
    seconds = [frame.seconds for frame in decode_all_frames(scan_video(path))]
    assert seconds[:5] == pytest.approx(PAUSED_SECONDS[:5]) and min(np.diff(seconds)) > 0


def test_concatenated_transport_streams_have_one_timeline(tmp_path):
    path = write_video(tmp_path / "a.ts", FRAMES)
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.seconds for frame in decode_all_frames(scan_video(path))] == pytest.approx(
        np.arange(40) / 10
    )


def test_a_pause_does_not_bring_held_out_frames_next_to_calibration_frames(tmp_path):
    seconds = [index / 10 + 3000 * (index >= 30) for index in range(60)]
    path = encode_video(tmp_path / "a.mp4", list(generate_traffic_frames(60)), seconds, max_b_frames=0)
    frames = sample_frames([path], tmp_path, hold_out=True).frames
    calibration, held_out = (
        np.array([parse_frame_seconds(frame.name) for frame in frames if frame.held_out == side])
        for side in (False, True)
    )
    assert np.abs(calibration[:, None] - held_out).min() >= 0.5
