"""Time and memory of sampling frames from 1080p recordings of 10 minutes and of an hour.

    python -m benchmarks.video [--codec libx264|libx265] [--folder DIR]

Encoding an hour would take too long, so each two seconds are one keyframe, of 320 different scenes, and one
predicted frame whose packet is repeated. A long recording is sampled at its keyframes alone, so the work is
that of a real one. The files take 4 GB.
"""

import argparse
import hashlib
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.models import SHARED
from converter.dataset.frames import sample_frames
from converter.dataset.images import find_images, load_image

RATE, KEYFRAME_INTERVAL, SCENE_COUNT = 25, 50, 320
CODECS = {
    "libx264": ("h264", {"preset": "superfast", "qp": "25", "x264-params": "keyint=2:bframes=0:scenecut=0"}),
    "libx265": (
        "h265",
        {"preset": "ultrafast", "x265-params": "qp=25:keyint=2:bframes=0:open-gop=0:log-level=none"},
    ),
}


def generate_scenes() -> Iterator[np.ndarray]:
    """Yield two frames per scene: three moving images on a fixed background of 16 others."""
    images = [load_image(image.path) for image in find_images(SHARED / "coco/calibration")]
    tiles = [cv2.resize(image, (480, 270)) for image in images[:16]]
    background = np.vstack([np.hstack(tiles[row : row + 4]) for row in range(0, 16, 4)])
    rng = np.random.default_rng(0)
    for _ in range(SCENE_COUNT):
        objects = [(rng.integers(len(images)), rng.integers(1600), rng.integers(880)) for _ in range(3)]
        for step in (0, 9):
            frame = background.copy()
            for index, x, y in objects:
                frame[y : y + 200, x + step : x + step + 280] = cv2.resize(images[index], (280, 200))
            yield frame


def encode_scenes(codec: str) -> list[bytes]:
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 1920, 1080, "yuv420p"
    encoder.framerate, encoder.time_base = Fraction(RATE), Fraction(1, RATE)
    encoder.options = CODECS[codec][1]
    packets = [
        packet
        for rgb in generate_scenes()
        for packet in encoder.encode(av.VideoFrame.from_ndarray(rgb, "rgb24"))
    ]
    return [bytes(packet) for packet in packets + encoder.encode(None)]


def write_raw(path: Path, packets: list[bytes], minutes: int) -> None:
    with path.open("wb") as file:
        for group in range(minutes * 60 * RATE // KEYFRAME_INTERVAL):
            first = 2 * (group % SCENE_COUNT)
            file.write(packets[first] + packets[first + 1] * (KEYFRAME_INTERVAL - 1))


def convert_to_mp4(raw: Path, path: Path) -> None:
    with av.open(raw) as source, av.open(path, "w") as container:
        track = container.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = index
            packet.stream, packet.time_base, packet.duration = track, Fraction(1, RATE), 1
            container.mux(packet)


def measure_sampling(path: Path) -> str:
    """Hash and sample a video as a build does, and return a table row."""
    start, cpu = time.perf_counter(), time.process_time()
    with path.open("rb") as file:
        hashlib.file_digest(file, "sha256")
    with tempfile.TemporaryDirectory() as directory:
        frames = sample_frames([path], Path(directory), hold_out=True).frames
    wall_seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu
    held_out = sum(frame.held_out for frame in frames)
    return (
        f"| {path.name} | {path.stat().st_size / 1e9:.2f} GB | {len(frames) - held_out} + {held_out} "
        f"| {wall_seconds:.0f} s | {cpu_seconds:.0f} s | {get_peak_megabytes()} MB |"
    )


def get_peak_megabytes() -> int:
    """Return this process's peak RSS. getrusage would include the parent's from before the fork."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codec", choices=CODECS, default="libx264")
    parser.add_argument(
        "--folder", dest="directory", type=Path, help="Keep the videos here, and use those that are there."
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory, suffix = arguments.directory or Path(scratch), CODECS[arguments.codec][0]
        short, hour, mp4 = (
            directory / name for name in (f"10min.{suffix}", f"hour.{suffix}", f"hour-{suffix}.mp4")
        )
        if not mp4.exists():
            directory.mkdir(parents=True, exist_ok=True)
            packets = encode_scenes(arguments.codec)
            write_raw(short, packets, 10)
            write_raw(hour, packets, 60)
            convert_to_mp4(hour, mp4)
        print("| Video | Size | Frames to calibrate + verify | Wall time | CPU time | Peak memory |")
        print("|---|---|---|---|---|---|")
        for path in (short, hour, mp4):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(measure_sampling, path).result(), flush=True)


if __name__ == "__main__":
    main()
