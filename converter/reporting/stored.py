"""Reading a verified build back from its target's directory. Imports no NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from converter.backends.registry import ENGINES
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import format_names
from converter.schemas.manifest import MANIFEST, Manifest, Photos
from converter.schemas.photo_index import PhotoIndex
from converter.schemas.record import check_not_newer
from converter.schemas.report import Report

if TYPE_CHECKING:
    from converter.verification.stored_build import StoredBuild


REPORT = "report.json"
QUANTIZED = "detections/int8.json"
INDEX = "detections/photos.json"
_SUBDIRECTORIES = [
    engine.report_directory
    for engine in sorted(ENGINES.values(), key=lambda engine: engine.is_estimate)
    if engine.report_directory
]
"""The engines' report directories. An estimate comes last."""


def list_build_files(directory: Path, argument_name: str = "verify.baseline") -> list[Path]:
    """Return the files that `read_build` reads. `argument_name` names `directory` in errors."""
    reports = _find_report_directory(directory, argument_name)
    files = [
        reports / REPORT,
        reports / QUANTIZED,
        reports / INDEX,
        _get_target_directory(directory) / MANIFEST,
    ]
    return [file for file in files if file.is_file()]


def read_manifest(directory: Path) -> Manifest | None:
    return Manifest.load(_get_target_directory(directory))


def read_build(directory: Path, argument_name: str = "verify.baseline") -> StoredBuild:
    from converter.reporting.detections import read_detections
    from converter.verification.stored_build import StoredBuild

    reports = _find_report_directory(directory, argument_name)

    def read_file[T](name: str, parse: Callable[[Path], T]) -> T:
        path = reports / name
        try:
            return parse(path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            if name == REPORT:
                check_not_newer(path, Report)
            raise InputError(
                t"{argument_name}: {path} is corrupt, or was not written by yolo2rknn.",
                "Copy the build's directory again, or verify that build again.",
                ErrorCode.BUILD_CORRUPT,
            ) from error

    report = read_file(REPORT, lambda path: Report.model_validate_json(path.read_bytes()))
    detections, category_ids = (
        read_file(QUANTIZED, read_detections) if (reports / QUANTIZED).exists() else (None, [])
    )
    if (reports / INDEX).exists():
        index = read_file(INDEX, lambda path: PhotoIndex.model_validate_json(path.read_bytes()))
        return StoredBuild(
            report, Photos.of(image.sha256 for image in index.photos), index, detections, category_ids
        )
    manifest = read_manifest(directory)
    image_set = manifest.verdict.photos if manifest and manifest.verdict else None
    return StoredBuild(report, image_set, None, detections, category_ids)


def _get_target_directory(directory: Path) -> Path:
    return directory.parent if directory.name in _SUBDIRECTORIES else directory


def _find_report_directory(directory: Path, argument_name: str) -> Path:
    """Return `directory` or, for a build that no simulator verified, another engine's subdirectory."""
    for candidate in (directory, *(directory / name for name in _SUBDIRECTORIES)):
        if (candidate / REPORT).is_file():
            return candidate
    if not directory.is_dir():
        problem = "is not a directory" if directory.exists() else "does not exist"
        raise InputError(
            t"{argument_name}: {directory} {problem}.",
            "Name a target's directory, such as artifacts/NAME/rv1126b.",
            ErrorCode.BUILD_MISSING,
        )
    below = [
        str(file.parent)
        for pattern in ("*", "passed/*")
        for file in sorted(directory.glob(f"{pattern}/{REPORT}"))
    ]
    raise InputError(
        t"{argument_name}: {directory} holds no report.json.",
        f"Name a target's directory, such as {format_names(below)}."
        if below
        else "Run `yolo2rknn verify` on that build.",
        ErrorCode.BUILD_MISSING,
    )
