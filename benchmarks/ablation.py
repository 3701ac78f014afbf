"""What each of the tuner's techniques is worth, and how it copes with poor calibration images.

Run as `python -m benchmarks.ablation [MODEL[:per_tensor]...]`. Figures are the emulator's, on the validation
images.
"""

import sys
import tempfile
from dataclasses import fields
from pathlib import Path

import numpy as np

import converter
from benchmarks.models import MODELS, SHARED, write_config
from converter.common.concurrency import map_in_threads
from converter.config import load_config
from converter.dataset.images import find_images, load_image
from converter.dataset.inputs import load_pixels
from converter.frontends.describe import describe_detector
from converter.graph.onnx_io import read_onnx
from converter.graph.runtime import OnnxRunner
from converter.metrics.agreement import compute_drift
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.minmax import compute_normal_ranges, observe_images, stack_peaks
from converter.quantization.scheme import QuantizationScheme
from converter.quantization.tuner.tune import Techniques, Tuner
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import preprocess_image
from converter.schemas.conversion import Conversion
from converter.targets.profiles import TOOLKIT2_NPU

FLOOR = 0.005


def generate_static_scene(path: Path) -> list[np.ndarray]:
    """Sixty frames of a shaky, noisy camera that looks at one image."""
    random, image = np.random.default_rng(0), load_image(path)
    frames = (image[a : -1 - b, c : -1 - d] for a, b, c, d in random.integers(0, 24, (60, 4)))
    noisy = (frame * random.uniform(0.9, 1.1) + random.normal(0, 2, frame.shape) for frame in frames)
    return [frame.clip(0, 255).astype(np.uint8) for frame in noisy]


def run_ablation(name: str, scheme: QuantizationScheme, directory: Path) -> None:
    config = write_config(directory, name)
    model = converter.convert(config, directory)
    facts = Conversion.model_validate_json((directory / "conversion.json").read_bytes()).facts
    detector = describe_detector(load_config(config), facts)
    graph, spec, calibration = read_onnx(model), detector.input, find_images(SHARED / "coco/calibration")
    inputs = [load_pixels(image.path, spec) for image in find_images(SHARED / "coco/val")]

    def detect(runner: OnnxRunner) -> list:
        return list(
            map_in_threads(
                lambda sample: postprocess_outputs(runner(sample[0]), detector, sample[1], FLOOR), inputs
            )
        )

    reference = detect(OnnxRunner(model, spec))

    def print_row(label: str, method: str, quantized: QuantizedModel) -> None:
        figure = compute_drift(reference, detect(quantized.create_runner(spec)), detector.score)
        print(f"| {name} | {label} | {method} | {figure:.1f} |", flush=True)

    images = [load_pixels(image.path, spec)[0] for image in calibration]
    poor = ["augment", "allow_for_unseen"]
    for label, chosen, removed in (
        ("100 photos", images, [field.name for field in fields(Techniques)][1:]),
        ("10 photos", images[:10], poor[:1]),
        (
            "one scene",
            [preprocess_image(frame, spec)[0] for frame in generate_static_scene(calibration[0].path)],
            poor,
        ),
    ):
        observations = observe_images(graph, chosen, detector, FLOOR)
        print_row(
            label,
            "normal",
            QuantizedModel(graph, compute_normal_ranges(graph, stack_peaks(observations), scheme), scheme),
        )
        for off in (None, *removed):
            tuner = Tuner(
                graph, observations, detector, FLOOR, scheme, Techniques(**{off: False} if off else {})
            )
            print_row(label, f"without {off}" if off else "tuned", tuner.tune_model().model)


if __name__ == "__main__":
    print("| Model | Calibration | Method | Drift |\n|---|---|---|---|")
    for word in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            run_ablation(
                word.partition(":")[0], QuantizationScheme(TOOLKIT2_NPU, ":" not in word), Path(scratch)
            )
