import numpy as np
import pytest

from converter.common.error_codes import ErrorCode
from converter.dataset import frames
from converter.dataset.frames import find_images_and_frames, sample_frames
from converter.dataset.images import load_image
from tests.common.assertions import assert_input_error
from tests.dataset.labels.writers import write_images
from tests.dataset.videos import generate_traffic_frames, parse_frame_seconds, truncate_file, write_video


@pytest.fixture(scope="module")
def minute_video(tmp_path_factory):
    """Objects are there in one second of every four."""
    path = tmp_path_factory.mktemp("video") / "street.mkv"
    return write_video(path, generate_traffic_frames(600, lambda number: number % 40 < 10))


def has_objects(path):
    return (load_image(path) > 200).any()


@pytest.mark.slow
@pytest.mark.parametrize("keyframes_only", [False, True])
def test_frames_have_objects_span_the_length_and_keep_apart(
    minute_video, tmp_path, monkeypatch, keyframes_only
):
    monkeypatch.setattr(frames, "MAX_FRAMES", 20)
    if keyframes_only:
        monkeypatch.setattr(frames, "_MAX_DECODED_PIXELS", 1)
    sample = sample_frames([minute_video], tmp_path, hold_out=True)
    assert sum(not has_objects(tmp_path / frame.file) for frame in sample.frames) <= 1 and not sample.notes
    calibration, held_out = (
        np.array([parse_frame_seconds(frame.name) for frame in sample.frames if frame.held_out == side])
        for side in (False, True)
    )
    for seconds in (calibration, held_out):
        assert seconds.min() < 15 and seconds.max() > 45 and (keyframes_only or len(seconds) == 20)
    assert np.abs(calibration[:, None] - held_out).min() >= 1


@pytest.mark.slow
def test_the_same_video_gives_the_same_files(minute_video, tmp_path):
    contents = []
    for directory in (tmp_path / "a", tmp_path / "b"):
        directory.mkdir()
        sample = sample_frames([minute_video], directory, hold_out=True)
        contents.append([(frame, (directory / frame.file).read_bytes()) for frame in sample.frames])
    assert contents[0] == contents[1]


def test_movement_draws_the_candidates_to_a_rare_event(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_MAX_CANDIDATES", 20)
    still, *moving = generate_traffic_frames(21, lambda number: number > 0)
    video = write_video(tmp_path / "a.mkv", [still] * 300 + moving + [still] * 80, keyframes=50)
    sample = sample_frames([video], tmp_path, hold_out=False)
    assert sum(has_objects(tmp_path / frame.file) for frame in sample.frames) >= 5  # Even steps give one.


def test_a_scene_that_repeats_is_taken_once(tmp_path):
    video = write_video(tmp_path / "a.mkv", list(generate_traffic_frames(10)) * 30)
    sample = sample_frames([video], tmp_path, hold_out=True)
    assert len(sample.frames) == 10 and {frame.held_out for frame in sample.frames} == {False, True}


def test_a_directory_of_images_and_clips_gives_what_it_has(tmp_path, caplog):
    source, clip = tmp_path / "camera", list(generate_traffic_frames(40))
    write_images(source, ["a.jpg"])
    write_video(source / "1.h264", clip[:10])
    truncate_file(write_video(source / "night" / "2.mkv", clip[10:]), 0.7)
    truncate_file(write_video(source / "3.mp4", clip), 0.5)
    names = {image_file.name.partition("@")[0] for image_file in find_images_and_frames(source, tmp_path)}
    assert names == {"a.jpg", "1.h264", "night/2.mkv"}
    assert "2.mkv is cut off" in caplog.text and "3.mp4" in caplog.text


def test_a_blank_video_is_rejected(tmp_path):
    video = write_video(tmp_path / "a.mp4", [np.zeros((48, 64, 3), np.uint8)] * 5)
    with assert_input_error(ErrorCode.NO_IMAGES):
        find_images_and_frames(video, tmp_path)
