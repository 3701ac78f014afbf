import av
import numpy as np
import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset.video import decode_all_frames, map_frames, open_video_writer, scan_video
from tests.common.assertions import assert_input_error
from tests.dataset.videos import generate_traffic_frames, truncate_file, write_video

FRAMES = list(generate_traffic_frames(40))
FORMATS = [
    ("a.mp4", {"movflags": "faststart"}),
    ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ("a.mp4", {"movflags": "faststart", "codec": "libx265"}),
    ("a.mkv", {}),
    ("a.avi", {}),
    ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    ("a.h264", {}),
    ("a.h265", {}),
]


def compute_mean_error(rgb, expected):
    return np.abs(rgb.astype(int) - expected).mean()


@pytest.mark.parametrize(("name", "options"), FORMATS)
def test_each_format_gives_its_frames_whole_or_truncated(tmp_path, name, options):
    video = scan_video(write_video(tmp_path / f"街 1%d:{name}", FRAMES, **options))
    assert (len(video), video.seconds, video.size_wh, video.notes) == (40, 4, (192, 108), [])
    frames = list(decode_all_frames(video))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(40) / 10)
    assert all(compute_mean_error(frame.to_rgb(), rgb) < 4 for frame, rgb in zip(frames, FRAMES, strict=True))

    numbers = [5, *np.flatnonzero(video.is_keyframe)[-2:]]
    selected = list(map_frames(lambda frame: (frame.index, frame.to_rgb()), video, numbers))
    assert [number for number, _ in selected] == numbers
    assert all(any(np.array_equal(rgb, frame.to_rgb()) for frame in frames) for _, rgb in selected)

    short = scan_video(truncate_file(video.path, 0.63))
    assert "cut off" in short.notes[0] and 15 < len(short) < 30
    assert all(
        min(compute_mean_error(frame.to_rgb(), rgb) for rgb in FRAMES) < 4
        for frame in decode_all_frames(short)
    )


def test_a_longer_audio_stream_is_not_truncation(tmp_path):
    with (
        av.open(tmp_path / "a.mkv", "w") as container,
        av.open(write_video(tmp_path / "b.mkv", FRAMES)) as silent,
    ):
        video_stream = container.add_stream_from_template(silent.streams.video[0])
        audio_stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        for packet in silent.demux():
            if packet.size:
                packet.stream = video_stream
                container.mux(packet)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(audio_stream.encode(silence))
    video = scan_video(tmp_path / "a.mkv")
    assert len(video) == 40 and not video.cut_off


def test_a_phone_video_is_rotated_upright(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        track = container.add_stream("libx264", 10, {"crf": "16"}, width=192, height=108)
        track.set_display_rotation(-90)
        container.mux([*track.encode(av.VideoFrame.from_ndarray(FRAMES[0], "rgb24")), *track.encode(None)])
    (rgb,) = map_frames(lambda frame: frame.to_rgb(), scan_video(tmp_path / "a.mp4"), [0])
    assert compute_mean_error(rgb, np.rot90(FRAMES[0], -1)) < 4


def test_an_mp4_without_its_index_names_the_cause(tmp_path):
    with assert_input_error(ErrorCode.IMAGE_UNREADABLE, "cut off before its index"):
        scan_video(truncate_file(write_video(tmp_path / "a.mp4", FRAMES), 0.6))


@pytest.mark.parametrize("name", ["a.mkv", "a.h264", "a.ts"])
@pytest.mark.parametrize("content", [b"", b"<html>404</html>", b"ffconcat version 1.0\nfile b.mkv\n"])
def test_what_is_no_video_is_named(tmp_path, name, content):
    write_video(tmp_path / "b.mkv", FRAMES[:2])
    (tmp_path / name).write_bytes(content)
    with assert_input_error(ErrorCode.IMAGE_UNREADABLE, path=str(tmp_path / name)):
        scan_video(tmp_path / name)


@pytest.mark.parametrize("width", [192, 191])
def test_a_written_video_keeps_size_and_times(tmp_path, width):
    rate = scan_video(write_video(tmp_path / "a.mp4", FRAMES[:5])).rate
    with open_video_writer(tmp_path / "b.mp4", rate) as write:
        for rgb, seconds in zip(FRAMES, [0, 0.1, 0.5], strict=False):
            write(np.ascontiguousarray(rgb[:, :width]), seconds)
    frames = list(decode_all_frames(scan_video(tmp_path / "b.mp4")))
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.1, 0.5])
    assert compute_mean_error(frames[2].to_rgb(), FRAMES[2][:, :width]) < 8
