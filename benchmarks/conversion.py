"""Wall time and peak memory of `yolo2rknn convert`: beside tf2onnx, for each head format and each format.

Run as `python -m benchmarks.conversion [ROW...]`, where a row is a model of the first two tables or a form
of the third. Memory is the highest sum of resident memory over the whole process tree.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.seeded import ANCHORS, MASKS, SHARED, write_seeded_yolov3

MODELS = {
    "checkpoint": (SHARED / "models/yolo-fastest-checkpoint/fastest_coco_relu6.h5", 320, 2),
    "yolov3-tiny": (SHARED / "models/yolov3-tiny/yolov3-tiny.h5", 416, 2),
    "yolov3": (None, 416, 3),
}
LATER_MODELS = {
    "yolov5n": "yolov5n/yolov5n.onnx",
    "yolox": "yolox-nano/yolox_nano.onnx",
    "yolov8n": "yolov8n/yolov8n.onnx",
    "yolo11n": "yolo11n/yolo11n.onnx",
}


def measure_command(command: Sequence[str | Path]) -> tuple[float, float]:
    """Seconds and gigabytes."""
    with tempfile.TemporaryFile() as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
        return time.perf_counter() - start, peak / 1e9


def measure_yolov3(model: Path, size: int, heads: int, directory: Path) -> tuple[float, float]:
    pixels = {"width": size, "height": size, "std": 1 if model.suffix == ".xml" else 255}
    return measure_convert(model, directory, input=pixels, anchors=ANCHORS, masks=MASKS[-heads:])


def measure_convert(model: Path, directory: Path, **keys: object) -> tuple[float, float]:
    config = {
        "name": "benchmark",
        "model": str(model),
        "targets": ["rv1126b"],
        "classes": str(SHARED / "coco/coco.names"),
        **keys,
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    command = Path(sys.executable).with_name("yolo2rknn")
    return measure_command([command, "convert", directory / "config.yaml", "--out", directory / "out"])


def _format_cells(*results: tuple[float, float]) -> str:
    return " | ".join(f"{seconds:.1f} s | {gigabytes:.2f} GB" for seconds, gigabytes in results)


def main(rows: list[str]) -> None:
    print("| ONNX | convert | Memory |\n|---|---|---|")
    for name in (name for name in LATER_MODELS if name in rows or not rows):
        with tempfile.TemporaryDirectory() as directory:
            convert_cost = measure_convert(SHARED / "models" / LATER_MODELS[name], Path(directory))
        print(f"| {name} | {_format_cells(convert_cost)} |", flush=True)
    if rows and LATER_MODELS.keys() >= set(rows):
        return
    python = [sys.executable, "-m"]
    forms = subprocess.check_output(
        [*python, "benchmarks.forms"], text=True, stderr=subprocess.DEVNULL
    ).split()
    with tempfile.TemporaryDirectory() as top:
        full = write_seeded_yolov3(Path(top, "yolov3.h5"))
        print("\n| Model | convert | Memory | tf2onnx | Memory |\n|---|---|---|---|---|")
        for name in (name for name in MODELS if name in rows or not rows):
            model, size, heads = MODELS[name]
            with tempfile.TemporaryDirectory() as directory:
                convert_cost = measure_yolov3(model or full, size, heads, Path(directory))
                tf2onnx_cost = measure_command(
                    [*python, "benchmarks.baseline", model or full, f"{directory}/b.onnx", str(size)]
                )
            print(f"| {name} | {_format_cells(convert_cost, tf2onnx_cost)} |", flush=True)
        print("\n| YOLOv3 saved as | convert | Memory |\n|---|---|---|")
        for form in (form for form in forms if form in rows or not rows):
            with tempfile.TemporaryDirectory() as directory:
                measure_command([*python, "benchmarks.forms", full, directory, form])
                convert_cost = measure_yolov3(Path(directory, form), 416, 3, Path(directory))
            print(f"| {form} | {_format_cells(convert_cost)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
