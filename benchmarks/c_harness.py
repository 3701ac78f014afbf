"""Compiling the C project and running its decoder on tensors, for the tests and benchmarks/board.py."""

import shutil
import struct
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import SkipTest

import numpy as np

from converter.codegen.export import BuildSpec, write_board
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import LetterboxTransform, compute_letterbox
from converter.runtime.spec import Detector
from converter.targets import find_target

DRIVER = Path(__file__).with_name("decoder_driver.c")
TYPE_CODES = {"float32": 0, "float16": 1, "int8": 2, "uint8": 3}
WARNING_FLAGS = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wdouble-promotion -Wcast-qual -Wvla -Werror"
BUILD_KEY = "0123456789abcdef" * 4


def write_project(
    directory: Path,
    detector: Detector,
    target: str = "rv1126b",
    name: str = "model",
    order: Sequence[int] = (),
    samples: Path | None = None,
    floor: float = 0.005,
) -> Path:
    """`order` gives, for each output of the built file, its index among the detector's."""
    names = list(detector.get_output_shapes())
    output_order = [names[index] for index in order] if order else names
    write_board(
        BuildSpec(detector, name, find_target(target), BUILD_KEY, floor, output_order), samples, directory
    )
    return directory


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    runner: str = ""

    def skip_if_missing(self, *other_programs: str) -> None:
        """Skip the test unless the toolchain and `other_programs` are installed."""
        programs = [
            command.split()[0] for command in (self.compiler, self.runner, *other_programs) if command
        ]
        if missing := [program for program in programs if not shutil.which(program)]:
            raise SkipTest(f"needs {' and '.join(missing)}")

    def run_compiler(self, directory: Path, *arguments: Path | str) -> None:
        """Run the compiler in `directory`, which holds the C project."""
        command = [*self.compiler.split(), *WARNING_FLAGS.split(), "-I.", *map(str, arguments)]
        subprocess.run(command, cwd=directory, check=True)

    def build_program(self, directory: Path, *sources: Path | str) -> list[str]:
        """Link a program in `directory`, and return the command that runs it."""
        self.run_compiler(directory, *sources, "-o", "driver", "-lm")
        return [*self.runner.split(), str(directory / "driver")]


# The ARM compilers keep their default dialect, which fuses multiplies with adds, as on a real board.
TOOLCHAINS = {
    "native": Toolchain("gcc -std=c99 -O2"),
    "sanitized": Toolchain(
        "gcc -std=c99 -O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    ),
    "cortex-a7": Toolchain(
        "arm-linux-gnueabihf-gcc -O3 -static -mcpu=cortex-a7 -mfpu=neon-vfpv4", "qemu-arm -cpu cortex-a7"
    ),
    "aarch64": Toolchain(
        "aarch64-linux-gnu-gcc -O2 -static -mcpu=cortex-a53", "qemu-aarch64 -cpu cortex-a53"
    ),
}


@dataclass(frozen=True)
class OutputTensor:
    raw: np.ndarray
    scale: float = 1.0
    zero_point: int = 0

    @classmethod
    def quantize_values(
        cls, values: np.ndarray, scale: float, zero_point: int, dtype: str = "int8"
    ) -> OutputTensor:
        """Quantize `values`. `zero_point` is that of int8. For uint8, it and every value are 128 higher."""
        if dtype == "float32":
            return cls(values.astype(np.float32))
        shift = 128 if dtype == "uint8" else 0
        raw = np.clip(np.round(values / scale) + zero_point, -128, 127) + shift
        return cls(raw.astype(dtype), scale, int(zero_point) + shift)

    def dequantize_values(self) -> np.ndarray:
        return (self.raw.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)


@dataclass(frozen=True)
class DecoderInput:
    """One call of the decoder. None selects the value in the model's header."""

    image_wh: tuple[int, int]
    tensors: list[OutputTensor]
    score: float | None = None
    capacity: int | None = None

    def to_bytes(self) -> bytes:
        score, capacity = (-1 if value is None else value for value in (self.score, self.capacity))
        return struct.pack("=d4i", score, *self.image_wh, capacity, len(self.tensors)) + b"".join(
            struct.pack("=Iifi", t.raw.nbytes, TYPE_CODES[t.raw.dtype.name], t.scale, t.zero_point)
            + t.raw.tobytes()
            for t in self.tensors
        )

    def compute_expected(self, detector: Detector) -> Detections:
        """Return the detections of the Python decoder."""
        changes = {
            "max_boxes": min(detector.max_boxes, self.capacity or 10**9),
            "score": self.score or detector.score,
        }
        values = [tensor.dequantize_values() for tensor in self.tensors]
        return postprocess_outputs(
            values, replace(detector, **changes), compute_letterbox(self.image_wh, detector.input)
        )


@dataclass(frozen=True)
class DecoderResult:
    status: int
    transform: LetterboxTransform
    detections: Detections


def run_decoder(command: Sequence[str], frames: Sequence[DecoderInput]) -> list[DecoderResult]:
    data = b"".join(frame.to_bytes() for frame in frames)
    output = subprocess.check_output(command, input=data)
    results = []
    for frame, line in zip(frames, output.splitlines(), strict=True):
        status, width, height, left, top, *rows = map(float, line.split())
        transform = LetterboxTransform(frame.image_wh, (int(width), int(height)), (int(left), int(top)))
        results.append(DecoderResult(int(status), transform, Detections.from_rows(rows)))
    return results


def assert_same_detections(actual: Detections, expected: Detections, image_wh: tuple[int, int]) -> None:
    """Assert equal detections in equal order, within the rounding error of two `exp` implementations."""
    np.testing.assert_array_equal(actual.class_ids, expected.class_ids)
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-6)
    np.testing.assert_allclose(actual.xyxy, expected.xyxy, rtol=0, atol=1e-5 * max(image_wh))
