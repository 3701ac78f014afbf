"""Decoding video through FFmpeg: every frame in turn, or a few frames of a long recording.

Raw H.264 and H.265 streams have no index and no timestamps, so nothing here seeks. Demuxing a file's packets
without decoding them is fast, and a packet's index identifies its frame in every format.
"""

import itertools
import math
import threading
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from converter.common.concurrency import map_in_threads
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.dataset.images import MAX_PIXELS

_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,dhav,h264,hevc,m4v,mjpeg"
"""No playlist format, since a playlist would make FFmpeg open other files or URLs."""
_FORMATS_WITH_DURATION = ("mov", "matroska", "avi")
_DEFAULT_RATE = Fraction(25)
_MAX_CHECKED_GOP_LENGTH = 1000
_OUTPUT_TIME_BASE = Fraction(1, 90_000)
_MP4_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp")


@dataclass(frozen=True)
class Video:
    """The result of demuxing a file. Each array has one element per frame, in decoding order."""

    path: Path
    size_wh: tuple[int, int]
    """As stored, before the sample aspect ratio and the display matrix are applied."""
    sample_aspect_ratio: Fraction
    rate: Fraction
    """The typical frames per second. Pauses in the recording do not lower it."""
    timestamps: np.ndarray
    """Seconds since the first frame. Where the format stores no presentation times, they only ascend."""
    packet_bytes: np.ndarray
    is_keyframe: np.ndarray
    cut_off: bool

    def __len__(self) -> int:
        return len(self.packet_bytes)

    @property
    def seconds(self) -> float:
        """The recorded duration, without pauses."""
        return float(len(self) / self.rate)

    @property
    def notes(self) -> list[str]:
        """Warnings for the user."""
        note = f"{self.path.name} is cut off, or was never closed. The {self.seconds:.1f} s in it were read."
        return [note] if self.cut_off else []


@dataclass(frozen=True)
class Frame:
    """One decoded frame."""

    index: int
    seconds: float
    av_frame: av.VideoFrame
    sample_aspect_ratio: Fraction

    def to_rgb(self) -> np.ndarray:
        """Return height x width x 3 uint8 as a player shows it: square pixels, rotated and mirrored."""
        rgb = self.av_frame.to_ndarray(format="rgb24")
        if self.sample_aspect_ratio != 1:
            width = max(1, round(self.av_frame.width * self.sample_aspect_ratio))
            rgb = cv2.resize(rgb, (width, self.av_frame.height), interpolation=cv2.INTER_CUBIC)
        if (matrix := self.av_frame.side_data.get("DISPLAYMATRIX")) is not None:
            rgb = _apply_display_matrix(rgb, np.frombuffer(bytes(matrix), np.int32).reshape(3, 3))
        return np.ascontiguousarray(rgb)

    def to_thumbnail(self, size_wh: tuple[int, int]) -> np.ndarray:
        """Return height x width uint8 gray, downscaled by area averaging."""
        return self.av_frame.reformat(*size_wh, "gray", interpolation="AREA").to_ndarray().copy()


def _apply_display_matrix(rgb: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the nearest of the eight rotations and reflections. `matrix` maps the row vector (x, y, 1)."""
    (x_scale, x_to_y), (y_to_x, y_scale) = matrix[:2, :2].tolist()
    if abs(x_to_y) > abs(x_scale):
        rgb, x_scale, y_scale = rgb.swapaxes(0, 1), y_to_x, x_to_y
    return rgb[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the container and its video stream."""
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    try:
        with av.open(path.absolute(), options=options) as container:
            track: Any = container.streams.best("video")
            if track is None or track.codec_context is None or not track.codec_context.width:
                raise _make_video_error(path, "it has no video stream that FFmpeg can decode")
            yield container, track
    except av.FFmpegError as error:
        raise _make_video_error(path, error.strerror) from error


def _make_video_error(path: Path, reason: str | None) -> InputError:
    remedy = "Replace or remove it."
    if path.suffix.lower() in _MP4_SUFFIXES:
        remedy = (
            "An MP4 file that was cut off before its index was written cannot be played; untrunc can repair "
            "one. Matroska (.mkv) and raw H.264 survive a cut."
        )
    return InputError(t"Cannot read the video {path}: {reason}.", remedy, ErrorCode.IMAGE_UNREADABLE)


def _demux_packets(container: Any, *tracks: Any) -> Iterator[av.Packet]:
    """Yield the non-empty packets, up to the end of the file or the first invalid data."""
    try:
        yield from (packet for packet in container.demux(*tracks) if packet.size)
    except av.InvalidDataError:
        return


def _is_raw_stream(track: Any) -> bool:
    return bool(track.container.format.flags & av.format.Flags.no_timestamps.value)


def _has_presentation_times(track: Any) -> bool:
    """Return False for raw streams and for AVI, whose times FFmpeg guesses in decoding order."""
    return not _is_raw_stream(track) and track.container.format.name != "avi"


def _get_packet_seconds(track: Any, packet: av.Packet) -> float:
    """Return the packet's stored time, or NaN if it has none."""
    timestamp = packet.pts if packet.pts is not None and _has_presentation_times(track) else packet.dts
    return math.nan if timestamp is None or _is_raw_stream(track) else float(timestamp * track.time_base)


def _estimate_rate(track: Any, stored_seconds: np.ndarray) -> Fraction:
    """Return the header's frame rate, or that of the median frame interval where they differ by over 5%."""
    codec = track.codec_context
    rate = codec.framerate if _is_raw_stream(track) else track.average_rate or track.guessed_rate
    rate = Fraction(rate) if rate and 0 < rate <= 1000 else _DEFAULT_RATE
    intervals = np.diff(np.unique(stored_seconds[np.isfinite(stored_seconds)]))
    if len(intervals) and abs((interval := float(np.median(intervals))) * rate - 1) > 0.05:
        return 1 / Fraction(max(interval, 0.001)).limit_denominator(1000)
    return rate


def _build_timeline(stored_seconds: np.ndarray, is_keyframe: np.ndarray, rate: Fraction) -> np.ndarray:
    """Return each packet's seconds since the first frame.

    A packet without a time follows its predecessor by 1 / `rate`. So does a keyframe at which the clock
    restarts, as in concatenated transport streams, and the later packets are shifted with it.
    """
    timestamps, interval = np.empty_like(stored_seconds), float(1 / rate)
    latest, offset = -math.inf, 0.0
    for index, stored in enumerate(stored_seconds):
        if math.isnan(stored):
            timestamps[index] = timestamps[index - 1] + interval if index else 0
        else:
            if is_keyframe[index] and stored + offset < latest - interval:
                offset = latest + interval - stored
            timestamps[index] = stored + offset
        latest = max(latest, timestamps[index])
    return timestamps - timestamps.min()


def _get_sample_aspect_ratio(track: Any, path: Path) -> Fraction:
    """Return a stored pixel's width over its height. The container's value overrides the codec's."""
    ratio = Fraction(track.sample_aspect_ratio or 1)
    if track.codec_context.width * track.codec_context.height * ratio > MAX_PIXELS:
        raise InputError(
            t"The video {path} has a sample aspect ratio of {ratio}, which gives frames of over "
            t"{MAX_PIXELS // 10**6} million pixels.",
            "Correct the aspect ratio, for example with ffmpeg -i INPUT -c copy -aspect 16:9 OUTPUT.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    return ratio


def scan_video(path: Path) -> Video:
    """Demux a file's packets without decoding them. The result takes 13 bytes per frame."""
    sizes, keyframes, stored_seconds = array("I"), array("B"), array("d")
    ends: dict[int, int] = {}
    last_gop: list[av.Packet] = []
    with _open_video(path) as (container, track):
        for packet in _demux_packets(container):
            timestamp = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
            ends[packet.stream_index] = max(timestamp, ends.get(packet.stream_index, 0))
            if packet.stream_index == track.index:
                sizes.append(packet.size)
                keyframes.append(packet.is_keyframe)
                stored_seconds.append(_get_packet_seconds(track, packet))
                if packet.is_keyframe or len(last_gop) == _MAX_CHECKED_GOP_LENGTH:
                    last_gop = []
                if packet.is_keyframe or last_gop:
                    last_gop.append(packet)
        if not any(keyframes):
            raise _make_video_error(path, "it contains no complete frame")
        end_seconds = max(end * container.streams[index].time_base for index, end in ends.items())
        size = track.codec_context.width, track.codec_context.height
        rate = _estimate_rate(track, np.array(stored_seconds))
        aspect_ratio = _get_sample_aspect_ratio(track, path)
        timestamps = _build_timeline(np.array(stored_seconds), np.array(keyframes, bool), rate)
        cut_off = any(packet.is_corrupt for packet in last_gop[-1:])
        if container.format.name.split(",")[0] in _FORMATS_WITH_DURATION:  # An unclosed file has none.
            declared = _get_declared_seconds(container, track)
            cut_off |= not declared or end_seconds < declared - max(0.2, 2 / float(rate))
        elif last_gop:
            cut_off |= _is_last_packet_truncated(track.codec_context, last_gop)
    complete = slice(-1 if cut_off and any(keyframes[:-1]) else None)  # The last frame may be incomplete.
    packet_bytes, is_keyframe = np.array(sizes)[complete], np.array(keyframes, bool)[complete]
    return Video(path, size, aspect_ratio, rate, timestamps[complete], packet_bytes, is_keyframe, cut_off)


def _get_declared_seconds(container: Any, track: Any) -> float:
    """Return the duration in the file's header. For a truncated AVI file, FFmpeg's own is an estimate."""
    if container.format.name == "avi":
        return float(track.frames * track.time_base)
    return (container.duration or 0) / av.time_base


def _is_last_packet_truncated(decoder: Any, last_gop: list[av.Packet]) -> bool:
    """Decode `last_gop`, the packets from the last keyframe on, and test whether the last is incomplete."""
    decoder.options, decoder.thread_count = {"err_detect": "explode"}, 1
    *preceding, last = last_gop
    last.pts = -1

    def decode_last_frame(packet: av.Packet) -> list[bytes]:
        decoder.flush_buffers()
        for earlier in preceding:
            with suppress(av.FFmpegError):
                decoder.decode(earlier)
        av_frames = decoder.decode(packet) + decoder.decode(None)
        return [av_frame.to_ndarray(format="gray").tobytes() for av_frame in av_frames if av_frame.pts == -1]

    # The H.265 decoder may silently read past the packet's end. Padding then changes the frame.
    padded = av.Packet(bytes(last) + b"\x55" * 64)
    padded.pts = last.pts
    try:
        pixels = decode_last_frame(last)
        return decoder.name == "hevc" and pixels != decode_last_frame(padded)
    except av.FFmpegError:
        return True


def _decode_packets(decoder: Any, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    """Yield the frames of `packets`, skipping undecodable ones, and then reset `decoder`."""
    for packet in itertools.chain(packets, [None]):
        try:
            yield from decoder.decode(packet)
        except av.FFmpegError:
            continue
    decoder.flush_buffers()


def _index_packets(container: Any, track: Any, video: Video) -> Iterator[av.Packet]:
    """Yield the packets with their index as `pts`, which the decoder copies to the frame."""
    for index, packet in enumerate(itertools.islice(_demux_packets(container, track), len(video))):
        packet.pts = index
        yield packet


def decode_all_frames(video: Video) -> Iterator[Frame]:
    """Yield every frame, indexed in presentation order."""
    with _open_video(video.path) as (container, track):
        av_frames = _decode_packets(track.codec_context, _index_packets(container, track, video))
        for index, av_frame in enumerate(av_frames):
            pts = av_frame.pts if av_frame.pts is not None and _has_presentation_times(track) else index
            seconds = float(video.timestamps[min(pts, len(video) - 1)])
            yield Frame(index, seconds, av_frame, video.sample_aspect_ratio)


def map_frames[T](function: Callable[[Frame], T], video: Video, indices: Collection[int]) -> Iterator[T]:
    """Yield `function(frame)` for each intact frame whose packet index is in `indices`, using threads.

    A frame depends on the packets since its keyframe, so only that part of each group of pictures (GOP) is
    decoded.
    """
    requested = set(indices)
    gop_indices = np.cumsum(video.is_keyframe)
    thread_state = threading.local()

    def iter_gops() -> Iterator[list[av.Packet]]:
        gop, ends = [], {gop_indices[index]: index for index in sorted(indices) if gop_indices[index]}
        with _open_video(video.path) as (container, track):
            for index, packet in enumerate(_index_packets(container, track, video)):
                if (gop_index := gop_indices[index]) in ends:
                    gop.append(packet)
                    if index == ends[gop_index]:
                        yield gop
                        gop = []
                        del ends[gop_index]
                if not ends:
                    return

    def decode_gop(gop: list[av.Packet]) -> list[T]:
        if not hasattr(thread_state, "decoder"):
            with _open_video(video.path) as (_, track):
                thread_state.decoder = track.codec_context
            thread_state.decoder.thread_count = 1
        return [
            function(Frame(index, float(video.timestamps[index]), av_frame, video.sample_aspect_ratio))
            for av_frame in _decode_packets(thread_state.decoder, gop)
            if (index := av_frame.pts) is not None and index in requested and not av_frame.is_corrupt
        ]

    for results in map_in_threads(decode_gop, iter_gops()):
        yield from results


@contextmanager
def open_video_writer(path: Path, rate: Fraction) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield `write_frame(rgb, seconds)`, which appends to an H.264 file with the first frame's size."""
    with av.open(path, "w") as container:
        # With B-frames, the MP4 header's duration would omit a pause near the end.
        options = {"preset": "veryfast", "bf": "0"}
        track = container.add_stream("libx264", rate.limit_denominator(1001), options)
        encoder, last_pts = track.codec_context, -1
        encoder.time_base = _OUTPUT_TIME_BASE

        def write_frame(rgb: np.ndarray, seconds: float) -> None:
            nonlocal last_pts
            if last_pts < 0:
                encoder.height, encoder.width = rgb.shape[:2]
                encoder.pix_fmt = "yuv444p" if encoder.height % 2 or encoder.width % 2 else "yuv420p"
            av_frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            av_frame.time_base = _OUTPUT_TIME_BASE
            av_frame.pts = last_pts = max(last_pts + 1, round(seconds / _OUTPUT_TIME_BASE))
            av_frame.duration = round(1 / rate / _OUTPUT_TIME_BASE)
            container.mux(track.encode(av_frame))

        yield write_frame
        container.mux(track.encode(None))
