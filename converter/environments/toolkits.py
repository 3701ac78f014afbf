"""Which installation of Rockchip's toolkit serves a chip. Light to import."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, ToolError
from converter.config.schema import ToolkitVersion
from converter.environments.environment import LOCKS_DIRECTORY, Environment
from converter.environments.fork_server import Interpreter
from converter.environments.worker import WorkerProcess
from converter.targets import Target

TOOLKIT1_VARIABLE = "YOLO2RKNN_TOOLKIT1_PYTHON"
TOOLKIT2_VARIABLE = "YOLO2RKNN_TOOLKIT2_PYTHON"
TOOLKIT2_VERSIONS: tuple[str, ...] = get_args(ToolkitVersion)
"""The first is the default."""
_DISTRIBUTIONS = {1: "rknn-toolkit", 2: "rknn-toolkit2"}
_TOOLKIT1_VERSIONS = ("1.7.3", "1.7.5")
_RECORDED_LIBRARIES = ("numpy", "onnx", "onnxruntime", "opencv-python", "opencv-python-headless")
_VERSION_QUERY_TIMEOUT_SECONDS = 60
_TOOLKIT1_REMEDY = f"""\
If your chip is marked RV1126B, use --target rv1126b; its files do not load on the original. Otherwise:
  1. Download https://github.com/rockchip-linux/rknn-toolkit/releases/download/v1.7.3/rknn-toolkit-v1.7.3-packages.tar.gz
  2. In a new Python 3.8 environment, install its rknn_toolkit-1.7.3-cp38-cp38-linux_x86_64.whl
     (docs/chips.md has the commands), or build the Dockerfile's rv1126 stage.
  3. Set {TOOLKIT1_VARIABLE} to that environment's python.
`yolo2rknn verify CONFIG --engine emulator` estimates the accuracy now, with no toolkit."""


@dataclass(frozen=True)
class ToolkitInstallation:
    """A toolkit release and where it runs: in the user's interpreter, or in an environment of ours."""

    generation: Literal[1, 2]
    version: str
    source: Path | Environment
    package_versions: dict[str, str]

    @property
    def distribution(self) -> str:
        return _DISTRIBUTIONS[self.generation]

    @property
    def has_simulator(self) -> bool:
        """Release 1.7.5 dropped both the simulator and precompiling."""
        return self.generation == 2 or self.version == "1.7.3"

    def get_tool_versions(self) -> dict[str, str]:
        """Return the versions of the toolkit and its libraries, by their names in the manifest."""
        versions = {name: self.package_versions.get(name) for name in _RECORDED_LIBRARIES}
        libraries = {f"{self.distribution}/{name}": version for name, version in versions.items() if version}
        return {self.distribution: self.version, **libraries}

    def ensure_command(self) -> tuple[str, ...]:
        """Return the command that starts its Python, and create the environment if need be."""
        if isinstance(self.source, Path):
            return (str(self.source),)
        return (str(self.source.ensure_python()), "-s")


def find_toolkit(target: Target, toolkit2_version: str | None = None) -> ToolkitInstallation:
    """Return the toolkit for `target`. This creates no environment."""
    return find_toolkit2(toolkit2_version) if target.toolkit_generation == 2 else _find_toolkit1(target)


def find_toolkit2(version: str | None = None) -> ToolkitInstallation:
    """With no `version`, return the release in the user's interpreter, or else the default release."""
    if version not in (None, *TOOLKIT2_VERSIONS):
        raise InputError(
            t"rknn-toolkit2 {version} is not supported.",
            f"Choose from: {', '.join(TOOLKIT2_VERSIONS)}.",
            ErrorCode.INVALID_OPTION,
        )
    if not os.environ.get(TOOLKIT2_VARIABLE):
        version = version or TOOLKIT2_VERSIONS[0]
        name = f"toolkit2-{version}"
        locks = LOCKS_DIRECTORY / "toolkit2.conda.lock", LOCKS_DIRECTORY / f"{name}.pip.lock"
        environment = Environment(name, *locks, "rknn.api", TOOLKIT2_VARIABLE)
        return ToolkitInstallation(2, version, environment, environment.read_versions())
    try:
        return _query_interpreter(2, TOOLKIT2_VARIABLE, (version,) if version else TOOLKIT2_VERSIONS)
    except _UnusableInterpreterError as error:
        raise ToolError(
            t"{TOOLKIT2_VARIABLE} cannot be used: {error}.",
            "Unset it, and yolo2rknn creates an environment with the toolkit by itself.",
            ErrorCode.TOOLKIT_MISSING,
        ) from None


def _find_toolkit1(target: Target) -> ToolkitInstallation:
    try:
        return _query_interpreter(1, TOOLKIT1_VARIABLE, _TOOLKIT1_VERSIONS)
    except _UnusableInterpreterError as error:
        raise ToolError(
            t"The {target.name} is of the original RV1126 family, which only rknn-toolkit 1.x builds for; "
            t"rknn-toolkit2 serves the RV1126B, another chip. {error}.",
            _TOOLKIT1_REMEDY,
            ErrorCode.TOOLKIT_MISSING,
        ) from None


class _UnusableInterpreterError(Exception):
    pass


def _query_interpreter(
    generation: Literal[1, 2], variable: str, expected_versions: tuple[str, ...]
) -> ToolkitInstallation:
    """Return the toolkit in the interpreter that the environment variable `variable` names."""
    if not (program := os.environ.get(variable)):
        raise _UnusableInterpreterError(f"{variable} is not set")
    if not (located := shutil.which(program)):
        raise _UnusableInterpreterError(f"{variable} names {program}, which is no program")
    python = Path(located).absolute()  # Not resolved: a virtual environment's python is a link.
    with (
        tempfile.TemporaryDirectory(prefix="yolo2rknn-") as scratch,
        WorkerProcess(Interpreter((str(python),)), "distributions", Path(scratch), Path(scratch)) as worker,
    ):
        worker.timeout_seconds = _VERSION_QUERY_TIMEOUT_SECONDS
        try:
            packages = worker.call("list_versions")
        except ToolError as error:
            reason = f"{program} cannot run the worker, which needs Python 3.6 or later"
            raise _UnusableInterpreterError(f"{reason}. {error.cause.rstrip('.')}") from error
    distribution = _DISTRIBUTIONS[generation]
    if (version := packages.get(distribution)) is None:
        raise _UnusableInterpreterError(f"{program} has no {distribution}")
    if (release := version[:5]) not in expected_versions:
        raise _UnusableInterpreterError(
            f"{program} has release {version}, and {' or '.join(expected_versions)} is required"
        )
    return ToolkitInstallation(generation, release, python, packages)
