"""Instructions that the board's decoder executes, and conventional decoders: `python -m benchmarks.board`.

For the simulator's int8 outputs of YOLOv3-tiny and YOLOv8n. Counted by callgrind on this machine's CPU, and
for the Cortex-A7 in qemu's trace.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import converter
from benchmarks.c_harness import (
    DRIVER,
    DecoderInput,
    OutputTensor,
    Toolchain,
    assert_same_detections,
    run_decoder,
    write_project,
)
from benchmarks.models import SHARED, write_config
from converter.config import load_config
from converter.dataset.images import find_images
from converter.dataset.inputs import load_pixels
from converter.frontends.describe import describe_detector
from converter.frontends.export import inspect_model
from converter.runtime.spec import Detector

TARGET = "rv1126b"
CONVENTIONAL_SOURCE = Path(__file__).with_name("conventional_decoder.c")
NATIVE = Toolchain("gcc -std=c99 -O3 -Wl,-z,now")
"""The same for all. -O3 vectorizes the conventional loops, and -z now excludes the lookup of `expf`."""
CORTEX_A7 = Toolchain(
    "arm-linux-gnueabihf-gcc -std=c99 -O3 -static -mcpu=cortex-a7 -mfpu=neon-vfpv4",
    "qemu-arm -cpu cortex-a7 -singlestep -d exec,nochain",
)
"""With the Makefile's flags. qemu prints a line for each instruction, which ends with its function."""
TRACED_IMAGE_COUNT = 8


@dataclass(frozen=True)
class Decoder:
    title: str
    function: str
    sources: tuple[Path | str, ...] = ()
    finds_boxes: bool = True

    def build_program(self, tools: Toolchain, directory: Path) -> list[str]:
        return tools.build_program(
            directory, f"-DDETECT={self.function}", DRIVER, "yolo2rknn.c", *self.sources
        )


YOLO2RKNN_DECODER = Decoder("yolo2rknn", "y2r_detect")
DEQUANTIZE = Decoder(
    "Dequantize all, and nothing else", "dequantize_only", (CONVENTIONAL_SOURCE,), finds_boxes=False
)
EAGER = Decoder("Dequantize all, sigmoid all, sort, NMS", "detect_conventionally", (CONVENTIONAL_SOURCE,))
LAZY = Decoder(
    "The same, with sigmoids only where needed",
    "detect_conventionally",
    (CONVENTIONAL_SOURCE, "-DLAZY_SIGMOID"),
)
BASELINE_DECODERS = {"tiny": [EAGER, LAZY, DEQUANTIZE], "yolov8n": [DEQUANTIZE]}
MIN_SPEEDUPS = {"tiny": 20, "yolov8n": 10}
"""The minimum ratio of the first baseline decoder's instruction count to yolo2rknn's."""


def count_instructions(decoder: Decoder, detector: Detector, frames: Sequence[DecoderInput]) -> float:
    """Return the mean count per frame on this CPU. The decoder's boxes must equal Python's."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_project(Path(temporary_directory), detector)
        profile = directory / "callgrind.out"
        options = [
            "--tool=callgrind",
            f"--toggle-collect={decoder.function}",
            f"--callgrind-out-file={profile}",
        ]
        results = run_decoder(["valgrind", *options, *decoder.build_program(NATIVE, directory)], frames)
        (total,) = re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)
    if decoder.finds_boxes:
        for frame, result in zip(frames, results, strict=True):
            assert_same_detections(result.detections, frame.compute_expected(detector), frame.image_wh)
    return int(total) / len(frames)


def trace_instructions(decoder: Decoder, detector: Detector, frames: Sequence[DecoderInput]) -> float:
    """Return the mean count per Cortex-A7 frame, from the decoder's entry until its return to `main`."""
    with tempfile.TemporaryDirectory() as temporary_directory, tempfile.TemporaryFile() as packed:
        command = decoder.build_program(CORTEX_A7, write_project(Path(temporary_directory), detector))
        packed.writelines(frame.to_bytes() for frame in frames)
        packed.seek(0)
        total, inside, entry = 0, False, f" {decoder.function}\n".encode()
        with subprocess.Popen(
            command, stdin=packed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as qemu:
            for line in qemu.stderr or ():
                inside = not line.endswith(b" main\n") if inside else line.endswith(entry)
                total += inside
    if qemu.returncode:
        raise subprocess.CalledProcessError(qemu.returncode, command)
    return total / len(frames)


def simulate_model(model: str, out: Path, image_count: int | None) -> tuple[Detector, list[DecoderInput]]:
    """Quantize `model` with the defaults, and return its raw outputs for the validation images."""
    config = load_config(write_config(out, model))
    outputs = converter.quantize(config, out)[TARGET].outputs
    detector, frames = describe_detector(config, inspect_model(Path(config.model))), []
    with converter.open_simulator(config, out, TARGET) as simulator:
        for image in find_images(SHARED / "coco/val")[:image_count]:
            pixels, transform = load_pixels(image.path, detector.input)
            heads = zip(simulator(pixels), outputs, strict=True)
            tensors = [
                OutputTensor.quantize_values(values, head.scale, head.zero_point) for values, head in heads
            ]
            frames.append(DecoderInput(transform.image_wh, tensors))
    return detector, frames


def print_comparison(model: str, detector: Detector, frames: Sequence[DecoderInput]) -> bool:
    """Print a model's table, and return whether it reaches its goal."""
    counts = {
        decoder: count_instructions(decoder, detector, frames)
        for decoder in (YOLO2RKNN_DECODER, *BASELINE_DECODERS[model])
    }
    print(f"\n{model}, {len(frames)} images, score {detector.score}\n")
    print("| Decoder | Instructions per image | Ratio to yolo2rknn |\n|---|---|---|")
    for decoder, count in counts.items():
        print(f"| {decoder.title} | {count:,.0f} | {count / counts[YOLO2RKNN_DECODER]:.1f} |")
    decoder_count = trace_instructions(YOLO2RKNN_DECODER, detector, frames[:TRACED_IMAGE_COUNT])
    dequantize_count = trace_instructions(DEQUANTIZE, detector, frames[:1])  # The same for every image.
    print(f"\nCortex-A7, {TRACED_IMAGE_COUNT} images: {decoder_count:,.0f}")
    print(f"Dequantizing all: {dequantize_count:,.0f}, a ratio of {dequantize_count / decoder_count:.1f}")
    return counts[BASELINE_DECODERS[model][0]] >= MIN_SPEEDUPS[model] * counts[YOLO2RKNN_DECODER]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", choices=list(MIN_SPEEDUPS), action="append", help="only this one; may repeat"
    )
    parser.add_argument("--images", type=int, help="use only this many images")
    parser.add_argument("--out", type=Path, default=Path("artifacts/benchmark-board"))
    args = parser.parse_args()
    programs = ["gcc", "valgrind", "arm-linux-gnueabihf-gcc", "qemu-arm"]
    if not (SHARED.is_dir() and all(map(shutil.which, programs))):
        parser.error(f"this needs {', '.join(programs)} and ../shared/data")
    reached = [
        print_comparison(model, *simulate_model(model, args.out / model, args.images))
        for model in args.model or MIN_SPEEDUPS
    ]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
