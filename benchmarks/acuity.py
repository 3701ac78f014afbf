"""The emulator against acuitylite, the simulator of the company that designed the original RV1126's NPU.

    micromamba create --prefix ~/acuity --channel conda-forge python=3.10 pytorch-cpu=2.3.0 numpy=1.26.4 pip
    ~/acuity/bin/pip install acuitylite==6.57.1
    python -m benchmarks.acuity ~/acuity/bin/python FOLDER [MODEL or CONFIG ...] [--photos N] [--method M]

With `normal`, acuitylite works out its own ranges from the same images. With `tuned` it gets our weights, and
our ranges through the code that edits toolkit 1.x's hybrid config. Exits 1 if a drift is over 10% off.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.models import MODELS, write_config
from converter.backends.emulator import open_emulator
from converter.backends.rknn1_ranges import HybridConfig
from converter.common.errors import ToolError
from converter.config import load_config
from converter.dataset.diversity import select_diverse_images
from converter.dataset.inputs import load_pixels
from converter.environments.fork_server import Interpreter
from converter.environments.worker import WorkerProcess
from converter.graph.onnx_io import read_onnx
from converter.graph.runtime import OnnxRunner
from converter.metrics.agreement import compute_drift
from converter.pipeline.context import BuildContext, open_build_context
from converter.pipeline.convert import ensure_converted
from converter.pipeline.quantize import plan_build
from converter.pipeline.recipe import declare_recipe
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import normalize_pixels
from converter.schemas.recipe import MODEL, Recipe
from converter.targets import TARGETS

_TOLERANCE = 0.1


def start_acuitylite(python: Path, directory: Path) -> WorkerProcess:
    interpreter = Interpreter((str(python),), variables=(("PYTHONPATH", str(Path(__file__).parent)),))
    return WorkerProcess(interpreter, "acuity_worker", directory, directory)


def compare(
    context: BuildContext, worker: WorkerProcess, max_image_count: int | None
) -> tuple[float, float, float]:
    """acuitylite's drift, the emulator's, and the percent of output values that both give alike."""
    build = plan_build(context, model := ensure_converted(context), TARGETS["rv1126"])
    detector, spec = model.detector, model.detector.input
    pixels = [
        load_pixels(image.path, spec)[0] for image in select_diverse_images(context.images.calibration, 100)
    ]
    directory = context.runner.ensure_directory(declare_recipe(build), pixels=pixels).absolute()
    recipe = Recipe.load(directory)
    tuned = recipe.method == "tuned"
    inputs = [normalize_pixels(image_pixels, spec) for image_pixels in pixels[: 1 if tuned else None]]
    config = HybridConfig(
        read_onnx(directory / MODEL), worker.call("calibrate", *inputs, model=str(directory / MODEL))
    )
    worker.call("start", edits=config.compute_edits(recipe.ranges) if tuned else {})

    exact, emulator = OnnxRunner(model.path, spec), open_emulator(directory, spec)
    detections: list[list[Detections]] = []
    alike = []
    for image in context.images.verification[:max_image_count]:
        image_pixels, placement = load_pixels(image.path, spec)
        outputs = (
            exact(image_pixels),
            worker.call("infer", normalize_pixels(image_pixels, spec)),
            emulator(image_pixels),
        )
        detections.append(
            [
                postprocess_outputs(side, detector, placement, context.config.verify.score_floor)
                for side in outputs
            ]
        )
        acuity_values, emulator_values = (np.concatenate(side, axis=None) for side in outputs[1:])
        alike.append(np.isclose(acuity_values, emulator_values, atol=1e-3).mean())
    reference, *quantized = zip(*detections, strict=True)
    their_drift, our_drift = (
        compute_drift(reference, side, detector.thresholds) or 0.0 for side in quantized
    )
    return their_drift, our_drift, 100 * float(np.mean(alike))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--photos", type=int)
    parser.add_argument("--method", choices=("normal", "tuned"), action="append")
    options, misses = parser.parse_args(), 0
    print("| Model | Method | acuitylite | Emulator | Off by | Equal values |\n|---|---|---|---|---|---|")
    for model in options.models:
        config = load_config(write_config(options.folder, model) if model in MODELS else model)
        out = options.folder.absolute() / config.name
        for method in options.method or ("normal", "tuned"):
            settings = config.quantize.model_copy(update={"method": method})
            with (
                open_build_context(config.model_copy(update={"quantize": settings}), out) as context,
                start_acuitylite(options.python.absolute(), out.parent) as worker,
            ):
                try:
                    acuity_drift, emulator_drift, alike = compare(context, worker, options.photos)
                except ToolError as error:
                    print(f"| {config.name} | {method} | Refused: {error} | | | |", flush=True)
                    continue
            off = emulator_drift / max(acuity_drift, 1e-9) - 1
            misses += abs(off) > _TOLERANCE
            print(
                f"| {config.name} | {method} | {acuity_drift:.1f} | {emulator_drift:.1f} | "
                f"{off:+.0%} | {alike:.0f}% |",
                flush=True,
            )
    raise SystemExit(bool(misses))


if __name__ == "__main__":
    main()
