"""The C project: the sources that are the same for every model, and the files that describe one model."""

from pathlib import Path

from converter.codegen.build import BuildSpec
from converter.codegen.model_header import render_model_header
from converter.runtime.spec import Detector

__all__ = ["BuildSpec", "find_unsupported_feature", "list_project_files", "write_board"]

_SOURCE_DIRECTORY = Path(__file__).with_name("project")
_RUNTIME_LIBRARIES = {1: "rknn_api", 2: "rknnrt"}
"""The library that the program links to, by toolkit generation."""
_HEAD_FORMATS = ("yolov3", "yolov5", "yolox", "yolov8")
"""The formats that yolo2rknn.c decodes."""
_BIN_COUNT = 16
"""The number of bins that yolo2rknn.c reads for each box edge of a yolov8 head."""


def find_unsupported_feature(detector: Detector) -> str | None:
    """Return the feature of `detector` that yolo2rknn.c does not implement, or None."""
    if detector.head_format not in _HEAD_FORMATS:
        return f"head: {detector.head_format}"
    if detector.task != "detect":
        return f"task: {detector.task}"
    if detector.selection != "nms":
        return f"selection: {detector.selection}"
    if (
        detector.head_format == "yolov8"
        and (bins := detector.heads[0].outputs[0].channels // 4) != _BIN_COUNT
    ):
        return f"head: yolov8 with {bins} bins"
    return None


def list_project_files() -> list[str]:
    """Return every path that `write_board` may write, relative to its `directory`."""
    selftest_files = [f"selftest/{name}" for name in ("expected.h", "input1.ppm", "input2.ppm")]
    return [*_list_sources(), "Makefile", "yolo2rknn_model.h", *selftest_files]


def write_board(build: BuildSpec, samples_path: Path | None, directory: Path) -> None:
    """Write the project into `directory`. Without `samples_path`, its self-test skips the box check."""
    from converter.codegen.selftest import write_selftest

    for name in _list_sources():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes((_SOURCE_DIRECTORY / name).read_bytes())
    makefile = (_SOURCE_DIRECTORY / "Makefile.in").read_text(encoding="ascii")
    runtime = _RUNTIME_LIBRARIES[build.target.toolkit_generation]
    (directory / "Makefile").write_text(makefile.replace("@RUNTIME@", runtime), encoding="ascii")
    (directory / "yolo2rknn_model.h").write_text(render_model_header(build), encoding="ascii")
    write_selftest(build, samples_path, directory / "selftest")


def _list_sources() -> list[str]:
    return sorted(
        path.relative_to(_SOURCE_DIRECTORY).as_posix() for path in _SOURCE_DIRECTORY.rglob("*.[ch]")
    )
