"""Does diagnosis name each mistake, and pass the right config?

python -m benchmarks.diagnosis [MODEL...] [--samples 20] [--pool 447]

Needs ../shared/data for all models but the demo. Exits 1 on a miss or a false alarm. The samples share their
forward passes, so the cost of a diagnosis is given in passes and not in seconds.
"""

import argparse
import random
import statistics
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.models import MODELS, write_config
from converter.config import Config, load_config
from converter.dataset.images import ImageFile, find_images, load_image
from converter.dataset.labels import Labels, load_labels
from converter.diagnosis.anchors import Anchors
from converter.diagnosis.run import diagnose
from converter.diagnosis.sampler import Sampler, replace_input
from converter.frontends.describe import describe_detector
from converter.frontends.export import export_onnx
from converter.runtime.heads import DEFAULT_HEAD_FORMAT, get_head_format
from converter.runtime.spec import Detector

IMAGE_COUNT = 50
LIGHTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gray": lambda rgb: rgb.mean(axis=2),
    "dusk": lambda rgb: rgb * 0.25,
    "haze": lambda rgb: rgb * 0.35 + 150,
    "orange light": lambda rgb: rgb * [1, 0.7, 0.35],
    "blue light": lambda rgb: rgb * [0.5, 0.75, 1],
}


def load_right_config(name: str, directory: Path) -> Config:
    """The config of a real model is written to `directory`."""
    demo = Path(__file__).parents[1] / "configs/demo.yaml"
    return load_config(demo if name == "demo" else write_config(directory, name))


def generate_mistakes(detector: Detector, anchors: Anchors) -> Iterator[tuple[str, str, Detector, Anchors]]:
    """Yield a description, the expected finding, and the settings with that mistake."""
    spec = detector.input
    other_color, other_std = "bgr" if spec.color == "rgb" else "rgb", 1 if spec.std[0] > 1 else 255
    for case, finding, changes in [
        (f"color: {other_color}", "color", {"color": other_color}),
        (f"std: {other_std}", "std", {"std": (other_std,) * 3}),
        ("std: 65025", "std", {"std": (255 * 255,) * 3}),
        ("-1..1", "std", {"mean": (127.5,) * 3, "std": (127.5,) * 3}),
    ]:
        yield case, finding, replace_input(detector, **changes), anchors
    if not get_head_format(detector.head_format).uses_anchors:
        return
    default = get_head_format(DEFAULT_HEAD_FORMAT)
    if detector.head_format != default.name:
        heads = [replace(head, scale_xy=default.scale_xy) for head in detector.heads]
        yield (
            f"head: {default.name}",
            "head",
            replace(detector, head_format=default.name, heads=heads),
            anchors,
        )
    *coarse, fine = anchors.masks
    shifted = tuple(index + (1 if fine[0] == 0 else -1) for index in fine)
    in_cells = anchors.convert_to_pixels([1 / head.stride for head in detector.heads])
    for case, finding, changed in [
        (f"last mask {list(shifted)}", "masks", replace(anchors, masks=(*coarse, shifted))),
        ("masks reversed", "head_order", replace(anchors, masks=anchors.masks[::-1])),
        ("anchors times 2", "anchor_scale", anchors.scale_by(2, 2)),
        ("anchors times 0.5", "anchor_scale", anchors.scale_by(0.5, 0.5)),
        ("anchors in cells", "anchor_scale", in_cells),
    ]:
        yield case, finding, changed.apply_to(detector), changed


def transform_images(
    images: list[ImageFile], transform: Callable[[np.ndarray], np.ndarray], directory: Path
) -> list[ImageFile]:
    for index, image in enumerate(images):
        pixels = transform(load_image(image.path)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{index}.bmp")
    return find_images(directory)


@contextmanager
def cache_forward_passes(cache: dict[Hashable, Any]) -> Iterator[list[Hashable]]:
    """Make all samplers, which must run one model, use `cache`. Yield a list that records each request."""
    requests: list[Hashable] = []
    compute_predictions, compute_detections = Sampler.compute_predictions, Sampler.compute_detections

    def get_or_compute(key: Hashable, compute: Callable[[], Any]) -> Any:
        requests.append(key)
        if key not in cache:
            cache[key] = compute()
        return cache[key]

    def get_predictions(sampler: Sampler, index: int, *arguments: Any) -> Any:
        key = (sampler.images[index].path, *arguments)
        return get_or_compute(key, lambda: compute_predictions(sampler, index, *arguments))

    def get_detections(sampler: Sampler, image: ImageFile, detector: Detector, spec: Any) -> Any:
        key = (image.path, spec, repr(detector))
        return get_or_compute(key, lambda: compute_detections(sampler, image, detector, spec))

    with mock.patch.multiple(Sampler, compute_predictions=get_predictions, compute_detections=get_detections):
        yield requests


def run_cases(name: str, sample_count: int, pool_size: int, scratch: Path) -> Iterator[tuple[str, bool, str]]:
    """Yield each case's description, whether its result is the expected one, and the result."""
    config, model = load_right_config(name, scratch), scratch / "model.onnx"
    facts = export_onnx(config, config.model, model, scratch).facts
    right_detector = describe_detector(config, facts)
    right_anchors = Anchors.from_detector(right_detector, config.anchors or facts.anchors)
    calibration, verification = find_images(config.calibration.images), find_images(config.verify.images)
    all_labels = load_labels(config.verify.labels, verification, right_detector)

    def list_failures(
        images: list[ImageFile],
        detector: Detector = right_detector,
        anchors: Anchors = right_anchors,
        labels: Labels | None = None,
    ) -> list[str]:
        """Run every test, `head` too, as if the model file had no decode."""
        findings = diagnose(model, detector, images, labels, anchors=anchors.sizes_wh).findings
        return [finding.name for finding in findings if finding.fails]

    with cache_forward_passes({}) as requests:
        for kind, labels in (("without", None), ("with", all_labels)):
            alarm_count, pass_counts = 0, []
            for seed in range(sample_count):
                requests.clear()
                sample = random.Random(seed).sample(verification[:pool_size], IMAGE_COUNT)
                alarm_count += bool(list_failures(sample, labels=labels))
                pass_counts.append(len(requests))
            median = statistics.median(pass_counts)
            yield (
                f"right config, {sample_count} samples of {IMAGE_COUNT} images {kind} labels",
                not alarm_count,
                f"{alarm_count} alarms; median {median:.0f} passes, max {max(pass_counts)}",
            )
        for case, light in LIGHTS.items():
            with tempfile.TemporaryDirectory(dir=scratch) as directory:
                failures = list_failures(transform_images(calibration[:IMAGE_COUNT], light, Path(directory)))
            yield f"right config, {case}", not failures, ", ".join(failures) or "no alarm"
        for case, finding, detector, anchors in generate_mistakes(right_detector, right_anchors):
            failures = list_failures(calibration, detector, anchors)
            yield case, failures == [finding], ", ".join(failures) or "nothing"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS, "demo"], help=", ".join([*MODELS, "demo"]))
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--pool", type=int, default=447, help="how many images the samples are drawn from")
    args = parser.parse_args()
    passed = True
    print("| Model | Case | Found | As expected |\n|---|---|---|---|")
    for name in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            for case, is_expected, result in run_cases(name, args.samples, args.pool, Path(scratch)):
                print(f"| {name} | {case} | {result} | {'yes' if is_expected else '**no**'} |", flush=True)
                passed &= is_expected
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
