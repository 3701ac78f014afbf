"""The names of the files and directories in an output directory."""

import re
from pathlib import Path

from converter.backends.registry import ENGINES

FLOAT_MODEL = "model.onnx"
CONVERSION = "conversion.json"
DRAWINGS = "detect"
PASSED = "passed"
BACKUPS = "set-aside"
WITHDRAWN_NAME = re.compile(r"(.*)-withdrawn(?:\.(\d+))?", re.DOTALL)
CHECKSUMS = "SHA256SUMS"

# In a target's directory.
RECIPE = "recipe"
BOARD = "board"
SELFTEST = "selftest.npz"
REPORT = "report.json"
REPORT_DIRECTORIES = {
    name: engine.report_directory for name, engine in ENGINES.items() if engine.report_directory is not None
}
REPORT_ENTRIES = (REPORT, "report.html", "report.md", "junit.xml", "detections")
REPORT_FILES = (*REPORT_ENTRIES[:-1], *(f"detections/{name}.json" for name in ("float", "int8", "photos")))


def get_report_directory(target: str, engine: str) -> str:
    """Return the directory of one engine's reports, relative to the output directory."""
    return str(Path(target, ENGINES[engine].report_directory or ""))


def get_first_component(relative_path: str) -> str:
    return Path(relative_path).parts[0]
