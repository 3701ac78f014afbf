"""Reducing an output directory to what a CI service may cache: no pixels, annotations or image names.

Both lists here are allow-lists, so a new output or cache namespace is removed until it is added to one.
"""

import re
from contextlib import ExitStack
from pathlib import Path

from converter.schemas.manifest import MANIFEST
from converter.schemas.recipe import MODEL, PROBES, SETTINGS
from converter.storage.layout import (
    BACKUPS,
    BOARD,
    CONVERSION,
    FLOAT_MODEL,
    PASSED,
    RECIPE,
    REPORT_DIRECTORIES,
    SELFTEST,
    get_first_component,
    get_report_directory,
)
from converter.storage.migration import SELFTEST_IMAGES_0_2
from converter.storage.output_directory import INDEX_FILE
from converter.storage.passed import redact_passed_build
from converter.storage.workspace import Workspace
from converter.targets import TARGETS

_CACHEABLE_NAMESPACES = re.compile(
    r"detector|image sizes|float boxes|recipe \w+ \w+|\w+ \w+ (boxes|head sums)"
)
_CACHEABLE_BUILD_FILES = {MANIFEST, SELFTEST, *(f"{RECIPE}/{name}" for name in (MODEL, SETTINGS, PROBES))}


def remove_private_data(workspace: Workspace) -> None:
    """Delete the generated files and cache entries that are not allow-listed, and redact every pass.

    A file that yolo2rknn did not write, or that was edited since, stays.
    """
    output_directory = workspace.root
    for log_path in workspace.logs.glob("*.log"):
        log_path.unlink()
    for name in _list_output_subdirectories(output_directory):
        directory = workspace.get_directory(name)
        files = set(directory.list_generated_files())
        directory.publish_files(None, files - _select_cacheable_files(name, files))
    with ExitStack() as steps:  # Every step runs, in reverse order, even if another raises.
        steps.callback(workspace.cache.prune_namespaces, _CACHEABLE_NAMESPACES)
        steps.callback(workspace.hasher.clear_digests)
        for parent in (PASSED, BACKUPS):
            for build_directory in sorted((output_directory / parent).glob("[!.]*/")):
                steps.callback(redact_passed_build, workspace, build_directory.resolve())


def _list_output_subdirectories(output_directory: Path) -> set[str]:
    """Return the relative directories of generated files, except nested builds and projects."""
    return {
        ".",
        *(get_report_directory(target, engine) for target in TARGETS for engine in REPORT_DIRECTORIES),
        *(
            index_path.parent.name
            for index_path in output_directory.glob(f"*/{INDEX_FILE}")
            if not any(index_path.with_name(name).exists() for name in (MANIFEST, CONVERSION))
        ),
    }


def _select_cacheable_files(directory: str, names: set[str]) -> set[str]:
    """`directory` is relative to the output directory, and `names` are its generated files."""
    if directory == ".":
        return {FLOAT_MODEL, CONVERSION}
    if directory not in TARGETS or names.intersection(SELFTEST_IMAGES_0_2):
        return set()
    return _CACHEABLE_BUILD_FILES | {
        name for name in names if get_first_component(name) == BOARD or name.endswith(".rknn")
    }
