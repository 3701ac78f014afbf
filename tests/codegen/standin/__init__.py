"""A stand-in for Rockchip's runtime. It replays recorded outputs, so that the board's code runs on a PC."""

import json
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent
LIBRARIES = {1: "librknn_api.a", 2: "librknnrt.a"}
RECORDING = "recording.bin"


def build_runtime(compiler, generation, directory):
    """Put rknn_api.h and the library into `directory`. By default it replays the RECORDING there."""
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(SOURCES / "rknn_api.h", directory)
    recording = json.dumps(str(directory.resolve() / RECORDING), ensure_ascii=False)
    (directory / "standin_settings.h").write_text(
        f"#define STANDIN_GENERATION {generation}\n#define STANDIN_RECORDING {recording}\n", encoding="utf-8"
    )
    archiver = subprocess.check_output([*compiler.split(), "-print-prog-name=ar"], text=True).strip()
    subprocess.run([*compiler.split(), "-I.", "-c", SOURCES / "runtime.c"], cwd=directory, check=True)
    subprocess.run([archiver, "rcs", LIBRARIES[generation], "runtime.o"], cwd=directory, check=True)
