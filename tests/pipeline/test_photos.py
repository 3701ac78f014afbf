import shutil

import pytest

from converter.common.errors import CheckError, InputError
from converter.config import Config
from converter.dataset import frames
from converter.pipeline.context import open_build_context
from tests.dataset.labels.writers import write_images
from tests.dataset.videos import generate_traffic_frames, parse_frame_seconds, truncate_file, write_video


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "camera" / "street.mkv", generate_traffic_frames(150))


@pytest.fixture
def sets(tmp_path):
    def find_image_sets(calibration, **verify):
        config = Config(
            name="m",
            model=tmp_path / "m.onnx",
            targets=["rv1126b"],
            calibration={"images": calibration},
            verify=verify,
        )
        with open_build_context(config, tmp_path / "camera" / "out") as context:
            return context.images.calibration, context.images.verification, context.images.notes

    return find_image_sets


def test_one_video_is_split_by_time_however_it_is_named(sets, video, tmp_path):
    calibration, verification, _ = sets(video)
    assert len(calibration) > 50 and len(verification) > 40
    assert (
        min(
            abs(parse_frame_seconds(a.name) - parse_frame_seconds(b.name))
            for a in calibration
            for b in verification
        )
        > 0.8
    )
    copy = shutil.copy(video, tmp_path)
    for images in (video, video.parent, copy):
        assert sets(video, images=images)[:2] == (calibration, verification)


def test_two_videos_are_each_used_whole(sets, video, tmp_path):
    other = write_video(tmp_path / "other.h264", generate_traffic_frames(30, size_wh=(96, 72)))
    calibration, verification, _ = sets(video, images=other)
    assert [image.name[:10] for image in verification] == ["other.h264"] * 30
    assert [image.name[:10] for image in calibration] == ["street.mkv"] * 150


def test_frames_are_taken_again_only_when_the_video_changes(sets, video, tmp_path, monkeypatch):
    first = sets(truncate_file(video, 0.8).parent)
    assert "street.mkv is cut off" in first[2][0]
    write_video(tmp_path / "camera/out/detect/drawn.mp4", generate_traffic_frames(5))
    with monkeypatch.context() as patch:
        patch.delattr(frames, "sample_frames")
        assert sets(video.parent) == first
    assert len(sets(truncate_file(video, 0.5).parent)[1]) < len(first[1])


def test_labels_leave_videos_to_calibration(sets, video, tmp_path):
    with pytest.raises(InputError, match="labels describe images"):
        sets(video, labels=tmp_path)
    write_images(video.parent, ["a.jpg"])
    calibration, verification, notes = sets(video, images=video.parent, labels=tmp_path)
    assert len(calibration) == 150 and [image.name for image in verification] == ["a.jpg"]
    assert "no part in verification" in notes[0]


def test_a_still_video_is_too_little_evidence(sets, tmp_path):
    with pytest.raises(CheckError, match="longer recording"):
        sets(write_video(tmp_path / "still.mp4", generate_traffic_frames(60, lambda number: False)))
