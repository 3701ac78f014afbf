"""The complete C project, built with its Makefile on the stand-in runtime."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.c_harness import BUILD_KEY, TOOLCHAINS, WARNING_FLAGS, OutputTensor, write_project
from converter.codegen.samples import Samples
from converter.runtime.detections import Detections
from converter.runtime.preprocessing import preprocess_image
from converter.runtime.spec import Detector
from converter.targets import find_target
from tests.codegen.standin import RECORDING, build_runtime
from tests.codegen.standin.recording import Recording

COUNTING_MALLOC = f"{Path(__file__).with_name('counting_malloc.c')} -Wl,--wrap=malloc,--wrap=calloc"


@dataclass(frozen=True)
class Board:
    directory: Path
    command: list[str]
    detector: Detector
    samples: Samples
    recording: Recording
    """The runtime's default outputs, in the detector's order."""
    order: list[int]

    @classmethod
    def build(cls, root, toolchain, target, detector, samples, quantization, source=None):
        """The outputs come in reverse order. `quantization` is the int8 scale and zero point of each."""
        tools, chip = TOOLCHAINS[toolchain], find_target(target)
        tools.skip_if_missing("make")
        names = list(detector.get_output_shapes())
        order = list(range(len(names)))[::-1]
        samples.save(root / "selftest.npz")
        directory = write_project(
            root / "board", detector, target, order=order, samples=root / "selftest.npz"
        )
        (root / "model.rknn").write_bytes(f"RKNN\0yolo2rknn {BUILD_KEY} target={target}\0".encode())

        frames = [
            (
                preprocess_image(sample.rgb, detector.input)[0],
                [
                    OutputTensor.quantize_values(values, *pair, chip.npu.number_format)
                    for values, pair in zip(sample.outputs, quantization, strict=True)
                ],
            )
            for sample in samples.samples
        ]
        recording = Recording(
            names if chip.toolkit_generation == 2 else ["attach_Conv/out0"] * len(names), frames
        )
        runtime = root / "the runtime"
        build_runtime(tools.compiler, chip.toolkit_generation, runtime)
        recording.reorder_outputs(order).save(runtime / RECORDING)

        compiler, *flags = tools.compiler.split()
        settings = {
            "CC": compiler,
            "CFLAGS": " ".join([*flags, WARNING_FLAGS]),
            "LDFLAGS": COUNTING_MALLOC if toolchain == "sanitized" else "",
            "RKNN_INCLUDE": runtime,
            "RKNN_LIB": runtime,
        }
        if source:
            settings["SOURCES"] = str(source)
        subprocess.run(
            ["make", *(f"{key}={value}" for key, value in settings.items())], cwd=directory, check=True
        )
        return cls(
            directory, [*tools.runner.split(), str(directory / "detect")], detector, samples, recording, order
        )

    @property
    def frame_path(self):
        return self.directory / "selftest/input1.ppm"

    def run_program(self, *arguments, recording=None, **environment):
        """Run the program. `recording` overrides the board's recording, and is not reordered."""
        if recording:
            environment["STANDIN_RECORDING"] = str(recording.save(self.directory.parent / "other.bin"))
        process = subprocess.run(
            [*self.command, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        assert "Sanitizer" not in process.stderr and "runtime error" not in process.stderr, process.stderr
        return process

    def detect(self, *arguments, **options):
        """Return the parsed JSON line of each frame."""
        process = self.run_program(*arguments, **options)
        assert process.returncode == 0, process.stderr
        return [json.loads(line) for line in process.stdout.split("\n")[:-1]]


def parse_detections(line):
    return Detections.from_rows([[*box["xyxy"], box["score"], box["class_id"]] for box in line["detections"]])


def assert_printed_detections(line, expected):
    """Assert equal detections, to the precision that the program prints."""
    actual = parse_detections(line)
    assert len(expected) > 0
    np.testing.assert_array_equal(actual.class_ids, expected.class_ids)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=0.02)
