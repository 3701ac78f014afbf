"""Build a stand-in for Rockchip's runtime that replays one build's simulator outputs for its self-test."""

import argparse
from pathlib import Path

from benchmarks.c_harness import OutputTensor
from converter.codegen.samples import Samples
from converter.runtime.preprocessing import preprocess_image
from converter.runtime.spec import Preprocessing
from converter.schemas.manifest import Manifest
from converter.targets import find_target
from tests.codegen.standin import RECORDING, build_runtime
from tests.codegen.standin.recording import Recording


def quantize_output(values, output):
    """Return an output's values in the number format that the manifest gives for it."""
    if output.dtype not in ("int8", "uint8"):
        return OutputTensor(values)
    zero_point = output.zero_point - 128 * (output.dtype == "uint8")
    return OutputTensor.quantize_values(values, output.scale, zero_point, output.dtype)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.codegen.standin", description=__doc__)
    parser.add_argument("build", type=Path, help="a target's directory, such as artifacts/rv1126b")
    parser.add_argument("out", type=Path, help="where to put rknn_api.h and the library")
    parser.add_argument("--cc", default="gcc", help="the compiler")
    args = parser.parse_args()
    manifest, samples = Manifest.load(args.build), args.build / "selftest.npz"
    if manifest is None or not samples.is_file():
        parser.error(f"{args.build} holds no build with a self-test. Run `make demo` first.")

    model_input = manifest.input
    spec = Preprocessing(
        size_wh=(model_input.width, model_input.height),
        color=model_input.color,
        resize=model_input.resize,
        pad=model_input.pad,
    )
    frames = [
        (
            preprocess_image(sample.rgb, spec)[0],
            list(map(quantize_output, sample.outputs, manifest.outputs, strict=True)),
        )
        for sample in Samples.load(samples).samples
    ]
    build_runtime(args.cc, find_target(manifest.target).toolkit_generation, args.out)
    Recording([output.name for output in manifest.outputs], frames).save(args.out / RECORDING)


if __name__ == "__main__":
    main()
