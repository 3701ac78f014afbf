"""`tuned` compared with Rockchip's algorithms, and the emulator compared with the simulator.

Run as `python -m benchmarks.accuracy [MODEL...] [--methods ...] [--per-tensor] [--draws N]`. Rockchip's rows
come from vendor.py. The first draw of `tuned` calibrates on all 100 images, and each later one on a seeded
90. accuracy_baselines.py records the results.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

import converter
from benchmarks.conversion import measure_command
from benchmarks.models import MODELS, SHARED, write_config

VENDOR_ALGORITHMS = ("normal", "kl_divergence", "mmse", "auto_hybrid")
COLUMNS = ("Model", "Method", "Drift", "Emulated", "mAP50-95 lost", "Lost %", "New %", "Cycles", "Quantize")


def _print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def draw_calibration_images(draw: int, directory: Path) -> Path:
    if not draw:
        return SHARED / "coco/calibration"
    images = random.Random(draw).sample(sorted((SHARED / "coco/calibration").glob("*.jpg")), 90)
    listing = directory / f"draw{draw}.txt"
    listing.write_text("".join(f"{image}\n" for image in images))
    return listing


def measure_vendor(name: str, algorithm: str, weights: str, directory: Path) -> None:
    config = write_config(directory, name, quantize={"weights": weights})
    model = converter.convert(config, directory / "out")
    measure_command(
        [sys.executable, "-m", "benchmarks.vendor", config, model, directory / "vendor", algorithm]
    )
    result = json.loads((directory / "vendor/result.json").read_text())
    metrics = (result[key] for key in ("map_lost", "lost", "new"))
    _print_row(
        name,
        f"Rockchip's {algorithm}",
        result["drift"],
        "",
        *metrics,
        f"{result['cycles']:,}",
        f"{result['quantize']:.0f} s",
    )


def measure_tuned(name: str, weights: str, draws: int, directory: Path) -> None:
    out, drifts = directory / "out", []
    converter.convert(write_config(directory, name), out)
    for draw in range(draws):
        calibration = {"images": draw_calibration_images(draw, directory)}
        config = write_config(directory, name, quantize={"weights": weights}, calibration=calibration)
        seconds, _ = measure_command([sys.executable, "-m", "converter", "quantize", config, "--out", out])
        simulated = converter.verify(config, out)["rv1126b"]
        emulated = "" if draw else converter.verify(config, out, engine="emulator")["rv1126b"].drift
        npu = simulated.npu
        cost = f"{npu.cycles:,}, {npu.float_layers} float and {npu.cpu_layers} CPU layers"
        _print_row(
            name,
            simulated.method,
            simulated.drift,
            emulated,
            simulated.map_lost,
            simulated.lost,
            simulated.new,
            cost,
            f"{seconds:.0f} s",
        )
        drifts.append(simulated.drift)
    _print_row(
        name,
        f"median of {draws}; float mAP50-95 {simulated.map.float.map50_95:.2f}",
        statistics.median(drifts),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument(
        "--methods", nargs="+", default=["normal", "mmse", "tuned"], choices=[*VENDOR_ALGORITHMS, "tuned"]
    )
    parser.add_argument("--per-tensor", action="store_true")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    weights = "per_tensor" if args.per_tensor else "per_channel"
    _print_row(*COLUMNS)
    _print_row(*["---"] * len(COLUMNS))
    for name in args.models:
        with tempfile.TemporaryDirectory() as temporary_directory:
            for method in args.methods:
                if method == "tuned":
                    measure_tuned(name, weights, args.draws, Path(temporary_directory))
                else:
                    measure_vendor(name, method, weights, Path(temporary_directory))


if __name__ == "__main__":
    main()
