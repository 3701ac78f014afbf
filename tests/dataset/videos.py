"""Generated test videos."""

import av
import numpy as np

CODECS = {".h265": "libx265", ".avi": "mpeg4"}


def write_video(path, frames, rate=10, codec=None, keyframes=10, pixel_format="yuv420p", **container_options):
    """Encode RGB `frames`. The suffix selects the container and the default codec."""
    codec = codec or CODECS.get(path.suffix, "libx264")
    options = {
        "libx264": {"crf": "16", "preset": "veryfast", "sc_threshold": "0"},
        "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:crf=16"},
    }.get(codec, {"qmax": "3"})
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=container_options) as container:
        track = container.add_stream(codec, rate, options)
        encoder = track.codec_context
        encoder.gop_size, encoder.pix_fmt = keyframes, pixel_format
        for number, rgb in enumerate(frames):
            if number == 0:
                encoder.height, encoder.width = rgb.shape[:2]
            container.mux(track.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(track.encode(None))
    return path


def truncate_file(path, fraction):
    """Truncate the file to `fraction` of its bytes."""
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    return path


def generate_traffic_frames(count, busy=lambda number: True, size_wh=(192, 108)):
    """Yield a static scene with sensor noise. Frames for which `busy` is true have two random white boxes."""
    rng = np.random.default_rng(0)
    width, height = size_wh
    street = rng.integers(40, 120, (height // 12, width // 12, 3)).repeat(12, 0).repeat(12, 1)
    for number in range(count):
        frame = (street + rng.integers(-3, 4, (*street.shape[:2], 1))).astype(np.uint8)
        for _ in range(2 * busy(number)):
            x, y = rng.integers(width - 20), rng.integers(height - 14)
            frame[y : y + 14, x : x + 20] = 250
        yield frame


def parse_frame_seconds(name):
    """Return the timestamp in a frame's name, in seconds."""
    hours, minutes, seconds = map(float, name.rpartition("@")[2].split(":"))
    return 3600 * hours + 60 * minutes + seconds
