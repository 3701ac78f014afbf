"""False alarms of the gate on samples of a labelled build's images. No model runs: the detections are stored.

python -m benchmarks.gate OUT/TARGET [OUT/TARGET ...] [--images DIRECTORY]
python -m benchmarks.gate NEW/TARGET --baseline OLD/TARGET [--no-labels]

`--images` is the builds' `verify.images`. Without it, no image groups are formed and every box is an object.
`--baseline float` takes each build's own float model as its baseline.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import repeat
from pathlib import Path

import numpy as np

from converter.config import Verify
from converter.dataset.images import ImageFile, load_image
from converter.dataset.labels import Labels
from converter.metrics.duplicates import create_thumbnail
from converter.reporting.detections import read_detections
from converter.reporting.stored import read_build
from converter.runtime.spec import Detector, Preprocessing
from converter.verification.evaluation import evaluate_checks
from converter.verification.inputs import VerificationInputs
from converter.verification.pairing import pair_builds
from converter.verification.stored_build import StoredBuild


@cache
def load_builds(directory: Path) -> tuple[StoredBuild, StoredBuild]:
    """Return the build with its float model's detections, and with its quantized model's."""
    build = read_build(directory, "OUT/TARGET")
    detections, category_ids = read_detections(directory / "detections/float.json")
    return replace(build, detections=detections, category_ids=category_ids), build


@cache
def load_thumbnail(path: Path) -> tuple[bytes, tuple[int, int]]:
    """Return the image's thumbnail and size."""
    pixels = load_image(path)
    return create_thumbnail(pixels), (pixels.shape[1], pixels.shape[0])


def count_outcomes(directory: Path, options: argparse.Namespace) -> Counter[str]:
    """Count the samples that pass, and how often each check fails or is not judged."""
    float_build, build = load_builds(directory)
    pairing, report = pair_builds(float_build, build), build.report
    if pairing is None or report.input is None:
        raise SystemExit(f"{directory} is from release 0.1.0, which stored no labels.")
    baseline = options.baseline and (
        float_build if options.baseline == "float" else load_builds(Path(options.baseline))[1]
    )
    class_ids = list(range(len(pairing.classes)))
    detector = Detector(
        input=Preprocessing(size_wh=(report.input.width, report.input.height)),
        heads=[],
        classes=pairing.classes,
        source_classes=pairing.classes,
        members=[[class_id] for class_id in class_ids],
        score=report.score,
        class_scores=report.class_scores,
    )
    boxes = {
        name: truth
        for name, truth in zip(pairing.image_names, pairing.truth, strict=True)
        if truth is not None
    }
    labels = Labels("yolo", boxes, {}, list(class_ids)) if boxes and options.labels else None
    if baseline and baseline.index and not options.labels:
        images = [image.model_copy(update={"labels": None}) for image in baseline.index.photos]
        baseline = replace(baseline, index=baseline.index.model_copy(update={"photos": images}))
    random, counts = np.random.default_rng(0), Counter[str](passed=0)
    for sample_index in range(options.samples):
        indices = random.choice(len(pairing.image_names), options.photos, replace=False)
        names = [pairing.image_names[index] for index in indices]
        thumbnails = [load_thumbnail(options.images / name) for name in names] if options.images else []
        evidence = VerificationInputs(
            name=report.name,
            target=report.target,
            engine=report.engine,
            method=report.method,
            detector=detector,
            photos=[ImageFile(Path(), name) for name in names],
            digests=[pairing.digests[index] for index in indices],
            thumbnails=[jpeg for jpeg, _ in thumbnails],
            sizes_wh=[size_wh for _, size_wh in thumbnails],
            reference=[pairing.old[index] for index in indices],
            quantized=[pairing.new[index] for index in indices],
            baseline=baseline,
        )
        sample = evaluate_checks(evidence, labels, Verify())
        counts["passed"] += sample.passed
        for check in sample.checks:
            if not check.passed:
                counts[f"{check.name} {'failed' if check.failed else 'skipped'}"] += 1
            if check.failed:
                advice = f" {check.advice}" if options.verbose else ""
                print(
                    f"{directory}, sample {sample_index}: {check.name}: {check.failure}{advice}", flush=True
                )
    return counts


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--photos", type=int, default=50)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--baseline")
    parser.add_argument("--labels", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--verbose", action="store_true", help="Print the advice of each failure.")
    options = parser.parse_args(arguments)
    with ProcessPoolExecutor() as pool:
        results = pool.map(count_outcomes, options.directories, repeat(options))
        for directory, counts in zip(options.directories, results, strict=True):
            outcomes = ", ".join(f"{count} {name}" for name, count in counts.items())
            print(f"{directory}, of {options.samples} samples: {outcomes}", flush=True)


if __name__ == "__main__":
    main()
