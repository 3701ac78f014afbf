"""Wall time and peak memory of the commands, compared with the conventional build and at scale.

Run as `python -m benchmarks.speed [build] [quantize [MODEL...]] [commands] [startup] [scale] [yolov3]`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.conversion import measure_command
from benchmarks.models import MODELS, SHARED, write_config
from benchmarks.seeded import ANCHORS, MASKS, write_seeded_yolov3

PYTHON = [sys.executable, "-m"]
COMMAND = Path(sys.executable).with_name("yolo2rknn")


def time_command(title: str, *command: str | Path) -> None:
    seconds, gigabytes = measure_command(command)
    print(f"| {title} | {seconds:.2f} s | {gigabytes:.2f} GB |", flush=True)


def write_image_copies(source: Path, count: int, directory: Path) -> Path:
    """Write `count` images with distinct digests. Decoders ignore bytes after the end of a JPEG."""
    images = sorted(source.glob("*.jpg"))
    directory.mkdir()
    for index in range(count):
        (directory / f"{index}.jpg").write_bytes(
            images[index % len(images)].read_bytes() + str(index).encode()
        )
    return directory


def measure_build(directory: Path) -> None:
    config = write_config(directory, "tiny")
    measure_command([COMMAND, "convert", config, "--out", directory])
    source, model = SHARED / "models" / MODELS["tiny"]["model"], directory / "baseline.onnx"
    exported, _ = measure_command([*PYTHON, "benchmarks.baseline", source, model, "416"])
    measure_command([*PYTHON, "benchmarks.vendor", config, model, directory / "vendor", "mmse"])
    result = json.loads((directory / "vendor/result.json").read_text())
    print(
        f"| tiny: conventional (drift {result['drift']:.1f}) | {exported + result['total']:.2f} s | |",
        flush=True,
    )
    time_command("tiny: build with an empty cache", COMMAND, "build", config, "--out", directory / "out")


def compare_quantize_time(title: str, config: Path, algorithm: str) -> None:
    out = config.parent / "out"
    measure_command([COMMAND, "convert", config, "--out", out])
    vendor = [*PYTHON, "benchmarks.vendor", config, out / "model.onnx", config.parent / "vendor", algorithm]
    time_command(f"{title}: Rockchip's {algorithm}", *vendor, "--quantize-only")
    time_command(f"{title}: quantize", COMMAND, "quantize", config, "--out", out)


def measure_quantize(directory: Path) -> None:
    normal = write_config(directory / "normal", "tiny", quantize={"method": "normal"})
    compare_quantize_time("tiny, method normal", normal, "normal")
    for name in [word for word in sys.argv if word in MODELS] or MODELS:
        compare_quantize_time(name, write_config(directory / name, name), "mmse")


def measure_commands(directory: Path) -> None:
    config, out = write_config(directory, "tiny"), directory / "out"
    source = SHARED / "models" / MODELS["tiny"]["model"]
    time_command("tiny: build with an empty cache", COMMAND, "build", config, "--out", out)
    time_command("tiny: build with nothing changed", COMMAND, "build", config, "--out", out)
    config = write_config(directory, "tiny", postprocess={"score": 0.3, "class_scores": {"person": 0.4}})
    time_command("tiny: build with new thresholds", COMMAND, "build", config, "--out", out)
    shutil.rmtree(out / ".yolo2rknn")
    time_command("tiny: verify, with diagnosis", COMMAND, "verify", config, "--out", out)
    shutil.rmtree(out / ".yolo2rknn")
    time_command("tiny: diagnose", COMMAND, "diagnose", config, "--out", out)
    time_command("tiny: compare", COMMAND, "compare", out / "rv1126b", out / "passed/tiny-rv1126b")
    time_command("tiny: inspect the source", COMMAND, "inspect", source)
    time_command("tiny: inspect the .rknn", COMMAND, "inspect", out / "rv1126b/tiny.rknn")
    sweep_config = write_config(
        directory / "sweep", "tiny", verify={"images": SHARED / "coco/calibration"}, calibration={}
    )
    sizes = [f"--size={side}x{side}" for side in range(256, 576 + 1, 64)]
    time_command(
        "tiny: sweep, six sizes on 100  images", COMMAND, "sweep", sweep_config, *sizes, "--out", out
    )
    time_command(
        "tiny: detect, 1 image", COMMAND, "detect", config, min((SHARED / "coco/val").iterdir()), "--out", out
    )
    time_command("tiny: detect, 447  images", COMMAND, "detect", config, SHARED / "coco/val", "--out", out)
    time_command(
        "tiny: init --images",
        COMMAND,
        "init",
        source,
        "-o",
        directory / "new.yaml",
        "--images",
        SHARED / "coco/calibration",
    )


def measure_startup(directory: Path) -> None:
    time_command("--help", COMMAND, "--help")
    start = time.perf_counter()
    process = subprocess.run(
        [COMMAND, "build", write_config(directory, "tiny", nmae="x")], capture_output=True
    )
    print(f"| A config error (status {process.returncode}) | {time.perf_counter() - start:.2f} s | |")
    time_command("demo", COMMAND, "demo", "--out", directory / "command")
    for title in ("with an empty cache", "with nothing changed"):
        time_command(
            f"converter.demo() {title}",
            sys.executable,
            "-c",
            "import converter, sys; converter.demo(sys.argv[1])",
            directory / "function",
        )


def measure_scale(directory: Path) -> None:
    out = directory / "out"
    measure_command([COMMAND, "convert", write_config(directory, "checkpoint"), "--out", out])
    for count in (1000, 100):
        calibration = {
            "images": write_image_copies(
                SHARED / "coco/calibration", count, directory / f"calibration{count}"
            )
        }
        config = write_config(directory, "checkpoint", calibration=calibration)
        time_command(f"checkpoint: quantize, {count:,}  images", COMMAND, "quantize", config, "--out", out)
    for count in (447, 4470):
        verify = {"images": write_image_copies(SHARED / "coco/val", count, directory / f"val{count}")}
        config = write_config(directory, "checkpoint", calibration=calibration, verify=verify)
        shutil.rmtree(out / ".yolo2rknn")
        time_command(f"checkpoint: verify, {count:,}  images", COMMAND, "verify", config, "--out", out)


def measure_yolov3(directory: Path) -> None:
    """Seeded weights detect nothing real, so the gate's verdict is ignored."""
    changes = {"model": write_seeded_yolov3(directory / "yolov3.h5"), "anchors": ANCHORS, "masks": MASKS}
    config = write_config(
        directory,
        "tiny",
        verify={"images": write_image_copies(SHARED / "coco/val", 50, directory / "val")},
        **changes,
    )
    compare_quantize_time("YOLOv3", config, "normal")
    for command in ("diagnose", "verify"):  # The second finds the first's results in the cache.
        any_verdict = ["sh", "-c", '"$@"; test $? -le 1', "-"]
        time_command(
            f"YOLOv3: {command}, 50  images",
            *any_verdict,
            COMMAND,
            command,
            config,
            "--out",
            directory / "out",
        )
    npu = json.loads((directory / "out/rv1126b/manifest.json").read_text())["npu"]
    print(
        f"\nYOLOv3: {npu['cycles']:,} cycles, {npu['float_layers']} float and {npu['cpu_layers']} CPU layers"
    )


if __name__ == "__main__":
    print("| Job | Time | Memory |\n|---|---|---|")
    for part in (
        measure_build,
        measure_quantize,
        measure_commands,
        measure_startup,
        measure_scale,
        measure_yolov3,
    ):
        if part.__name__.removeprefix("measure_") in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
