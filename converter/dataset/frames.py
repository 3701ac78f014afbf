"""Sampling diverse frames with objects from a whole recording, and saving them as images.

Several videos count as one recording, in the order given. No model takes part, so every model and input size
is evaluated on the same frames.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.progress import track_progress
from converter.dataset.bit_depth import apply_bit_depth, find_16_bit_paths, measure_sample_ranges
from converter.dataset.images import ImageFile, find_media, get_relative_names
from converter.dataset.video import Frame, Video, map_frames, scan_video
from converter.schemas.frames import FrameSample, SavedFrame

log = logging.getLogger(__name__)

MAX_FRAMES = 150
"""The limit for calibration, and separately for verification."""
_MIN_CANDIDATES, _MAX_CANDIDATES = 300, 720
_MAX_KEYFRAME_BYTES = 250e6
"""Decoding time grows with the bytes, so large keyframes reduce the number of candidates."""
_MAX_DECODED_PIXELS = 4000 * 1920 * 1080
"""The decoding budget for reaching the frames between keyframes."""
_MIN_SEGMENT_SECONDS, _MAX_HELD_OUT_SEGMENTS = 5, 60
_GAP_FRACTION = 0.25
"""The fraction of a segment that is left unused on each side of a held-out segment."""
_THUMBNAIL_WH, _BLANK_LEVEL = (128, 72), 128
_CHANGE_THRESHOLD, _MIN_CHANGED_PIXELS = 12, 3


class _Candidate(NamedTuple):
    video_index: int
    frame_index: int
    segment: int
    held_out: bool


def find_images_and_frames(source: Path, directory: Path, key: str = "images") -> list[ImageFile]:
    """Return the images in `source` and sampled frames of its videos, saved in the existing `directory`."""
    images, videos = find_media(source, key)
    images = apply_bit_depth(images, measure_sample_ranges(find_16_bit_paths(images)))
    if not videos:
        return images
    sample = sample_frames(videos, directory, hold_out=False, required=not images)
    for note in sample.notes:
        log.warning("%s", note)
    return images + [ImageFile(directory / frame.file, frame.name) for frame in sample.frames]


def sample_frames(
    paths: Sequence[Path], directory: Path, hold_out: bool, required: bool = True
) -> FrameSample:
    """Save sampled frames in `directory`. With `hold_out`, mark those in every third time segment.

    An unreadable video is skipped with a note. If `required`, raise InputError when there is no frame.
    """
    videos, errors = [], []
    for path in paths:
        try:
            videos.append(scan_video(path))
        except InputError as error:
            errors.append(error)
    notes = [f"{error.cause} It is skipped." for error in errors]
    frames = []
    if videos:
        depth = _choose_decode_depth(videos)
        notes += [note for video in videos for note in (*video.notes, *_describe_gaps(video, depth))]
        candidates = _select_candidates(videos, depth, hold_out)
        log.info(
            "Selecting frames from %s of video",
            _format_timestamp(sum(video.seconds for video in videos))[:-4],
        )
        frames = _save_frames(
            videos, _select_diverse_frames(candidates, _compute_thumbnails(videos, candidates)), directory
        )
    if required and not frames:
        cause = t"All frames of {paths[0]} are blank or corrupt."
        raise errors[0] if errors else InputError(cause, "Give another video.", ErrorCode.NO_IMAGES)
    return FrameSample(frames=frames, notes=notes)


def _get_keyframe_offsets(video: Video) -> np.ndarray:
    """Return each frame's distance from the preceding keyframe, or -1 before the first keyframe."""
    indices = np.arange(len(video))
    keyframe = np.maximum.accumulate(np.where(video.is_keyframe, indices, -1))
    return np.where(keyframe < 0, -1, indices - keyframe)


def _choose_decode_depth(videos: list[Video]) -> int:
    """Return how many frames to decode from each keyframe on: all in a short video, 1 in a long one."""
    pixels = np.array([video.size_wh[0] * video.size_wh[1] for video in videos])
    if pixels @ [len(video) for video in videos] <= _MAX_DECODED_PIXELS:
        return max(map(len, videos))
    keyframes = np.array([video.is_keyframe.sum() for video in videos])
    return 1 if keyframes.sum() >= _MIN_CANDIDATES else max(1, _MAX_DECODED_PIXELS // int(pixels @ keyframes))


def _describe_gaps(video: Video, depth: int) -> list[str]:
    gap = float((_get_keyframe_offsets(video).max() + 1 - depth) / video.rate)
    if gap < 60:
        return []
    return [f"{video.path.name} has so few keyframes that up to {gap:.0f} s in a row were not sampled."]


def _select_candidates(videos: list[Video], depth: int, hold_out: bool) -> list[_Candidate]:
    """Return the frames to compare: half spread evenly over time, half in proportion to motion.

    An encoder spends bytes on changes, so the sizes of the packets between keyframes measure motion.
    """
    rows, start = [], 0.0
    for index, video in enumerate(videos):
        offsets = _get_keyframe_offsets(video)
        (indices,) = np.nonzero((offsets >= 0) & (offsets < depth))
        motion = np.add.reduceat(np.where(video.is_keyframe, 0.0, video.packet_bytes), indices)
        rows.append([np.full(len(indices), index), indices, start + indices / float(video.rate), motion])
        start += video.seconds
    video_indices, indices, seconds, motion = map(np.concatenate, zip(*rows, strict=True))

    position = seconds / start * _choose_segment_count(start)
    from_middle = np.abs(position % 3 - 1.5)  # Every third segment is held out.
    held_out = hold_out & (from_middle < 0.5)
    (usable,) = np.nonzero(held_out | (from_middle >= 0.5 + _GAP_FRACTION) | (not hold_out))
    count = _choose_candidate_count(videos)
    if len(usable) > count:
        weights = np.cumsum(1 / len(usable) + motion[usable] / max(1, motion[usable].sum()))
        steps = (np.arange(count) + 0.5) / count * weights[-1]
        usable = usable[np.unique(np.searchsorted(weights, steps))]
    columns = [column[usable].tolist() for column in (video_indices, indices, position.astype(int), held_out)]
    return list(map(_Candidate, *columns, strict=True))


def _choose_candidate_count(videos: list[Video]) -> int:
    keyframe_bytes = np.concatenate([video.packet_bytes[video.is_keyframe] for video in videos]).mean()
    return min(_MAX_CANDIDATES, max(_MIN_CANDIDATES, int(_MAX_KEYFRAME_BYTES / keyframe_bytes)))


def _choose_segment_count(seconds: float) -> int:
    """Return a multiple of 3. Long segments separate the two sets; short ones let both see a brief event."""
    held_out = min(seconds / 3 / _MIN_SEGMENT_SECONDS, seconds**0.5, _MAX_HELD_OUT_SEGMENTS)
    return 3 * max(1, round(held_out))


def _map_candidates[T](
    function: Callable[[_Candidate, Frame], T],
    videos: list[Video],
    candidates: list[_Candidate],
    caption: str,
) -> Iterator[tuple[_Candidate, T]]:
    """Yield (candidate, `function(candidate, frame)`) for each candidate that can be decoded."""

    def map_video(index: int) -> Iterator[tuple[_Candidate, T]]:
        by_frame = {item.frame_index: item for item in candidates if item.video_index == index}
        return map_frames(
            lambda frame: (candidate := by_frame[frame.index], function(candidate, frame)),
            videos[index],
            by_frame,
        )

    indices = sorted({candidate.video_index for candidate in candidates})
    return track_progress(
        (result for index in indices for result in map_video(index)), caption, len(candidates)
    )


def _compute_thumbnails(videos: list[Video], candidates: list[_Candidate]) -> np.ndarray:
    """Return high-pass thumbnails, which show objects but hardly lighting. A corrupt frame's is blank."""

    def apply_high_pass(_: _Candidate, frame: Frame) -> np.ndarray:
        gray = frame.to_thumbnail(_THUMBNAIL_WH)
        return cv2.addWeighted(gray, 1, cv2.blur(gray, (9, 9)), -1, _BLANK_LEVEL)

    thumbnails = np.full((len(candidates), *_THUMBNAIL_WH[::-1]), _BLANK_LEVEL, np.uint8)
    rows = dict(zip(candidates, thumbnails, strict=True))
    for candidate, thumbnail in _map_candidates(apply_high_pass, videos, candidates, "Comparing frames"):
        rows[candidate][:] = thumbnail
    return thumbnails


def _select_diverse_frames(candidates: list[_Candidate], thumbnails: np.ndarray) -> list[_Candidate]:
    """Run farthest-point sampling, where distance is the count of pixels that differ by _CHANGE_THRESHOLD.

    Empty frames are similar, so once one is selected, those with objects are the farthest. Dividing by the
    count already selected from a frame's segment spreads the selection over time. A blank frame or a near
    duplicate is never selected, so none appears in both the calibration and the held-out set.
    """
    if not candidates:
        return []
    segments = np.array([candidate.segment for candidate in candidates])
    held_out = np.array([candidate.held_out for candidate in candidates])

    def compute_distances(thumbnail: np.ndarray) -> np.ndarray:
        differences = (cv2.absdiff(other, thumbnail) for other in thumbnails)
        return np.array([np.count_nonzero(difference > _CHANGE_THRESHOLD) for difference in differences])

    min_distances = compute_distances(np.full_like(thumbnails[0], _BLANK_LEVEL))
    is_selected, segment_counts = np.zeros(len(candidates), bool), np.ones(len(candidates))
    while True:
        set_sizes = np.where(held_out, (is_selected & held_out).sum(), (is_selected & ~held_out).sum())
        has_capacity = set_sizes < MAX_FRAMES
        is_eligible = has_capacity & (min_distances >= _MIN_CHANGED_PIXELS) & (~held_out | is_selected.any())
        if not is_eligible.any():
            return [candidates[index] for index in np.flatnonzero(is_selected)]
        best = np.argmax(is_eligible * min_distances / segment_counts)
        is_selected[best] = True
        segment_counts[segments == segments[best]] += 1
        min_distances = np.minimum(min_distances, compute_distances(thumbnails[best]))


def _save_frames(videos: list[Video], candidates: list[_Candidate], directory: Path) -> list[SavedFrame]:
    names = get_relative_names([video.path.absolute() for video in videos])

    def save_frame(candidate: _Candidate, frame: Frame) -> SavedFrame:
        file = f"{candidate.video_index}-{candidate.frame_index}.jpg"
        Image.fromarray(frame.to_rgb()).save(directory / file, quality=97, subsampling=0)
        name = f"{names[candidate.video_index]}@{_format_timestamp(frame.seconds)}"
        return SavedFrame(file=file, name=name, held_out=candidate.held_out)

    return [frame for _, frame in _map_candidates(save_frame, videos, candidates, "Saving frames")]


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
