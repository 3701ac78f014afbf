"""A Python environment that is created from lock files on first use."""

import hashlib
import logging
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.common.file_lock import hold_file_lock
from converter.common.progress import track_progress
from converter.environments.fork_server import WORKERS_DIRECTORY, get_inherited_variables

log = logging.getLogger(__name__)

CACHE_VARIABLE = "YOLO2RKNN_CACHE"
LOCKS_DIRECTORY = Path(__file__).with_name("locks")
_PIP_OPTIONS = ("--no-deps", "--no-user", "--no-compile", "--no-input", "--only-binary=:all:")
_PIP_VARIABLES = {
    "PIP_REQUIRE_VIRTUALENV": "false",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_DISABLE_PIP_VERSION_CHECK": "true",
    "PYTHONUNBUFFERED": "1",
}


def get_cache_directory() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_dir("yolo2rknn")).expanduser().absolute()


@dataclass(frozen=True)
class Environment:
    """Packages from conda-forge, then from pip. Its directory exists only once it is complete."""

    name: str
    conda_lock: Path
    pip_lock: Path
    check_module: str
    """A module whose import shows that the installation works."""
    override_variable: str
    """The variable with which the user names an interpreter to use instead."""

    @cached_property
    def directory_name(self) -> str:
        digest = hashlib.sha256(self.conda_lock.read_bytes() + self.pip_lock.read_bytes())
        return f"{self.name}-{digest.hexdigest()[:12]}"

    def read_versions(self) -> dict[str, str]:
        """Return the locked version of each package, without creating the environment."""
        conda_files = (line.split()[0].split("/")[1] for line in self.conda_lock.read_text().splitlines())
        conda_pins = (file_name.rsplit("-", 2)[:2] for file_name in conda_files)
        pip_pins = (line.split("==") for line in self.pip_lock.read_text().splitlines())
        return {name: version for name, version in (*conda_pins, *pip_pins)}  # noqa: C416 (they are lists)

    def ensure_python(self) -> Path:
        """Return the environment's interpreter. Create the environment unless it is built in or cached."""
        for root in (Path(sys.prefix, "share", "yolo2rknn"), get_cache_directory()):
            directory = root / "environments" / self.directory_name
            if (python := directory / "bin" / "python").exists():
                return python
        try:
            self._create_with_lock(directory)
        except OSError as error:
            raise self._create_error(f"{error.strerror or error} in {directory.parent}") from error
        return python

    def _create_with_lock(self, directory: Path) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise self._create_error(
                f"it needs x86-64 Linux, and this is {platform.machine()} {sys.platform}"
            )
        directory.parent.mkdir(parents=True, exist_ok=True)
        waiting_message = f"Waiting for another process to create the {self.name} environment"
        with hold_file_lock(directory.with_name(f"{directory.name}.lock"), waiting_message):
            if not (directory / "bin" / "python").exists():
                self._install_atomically(directory)

    def _install_atomically(self, directory: Path) -> None:
        """Install into a staging directory, then rename it. The caller holds the lock."""
        log.info("Creating the %s environment in %s. This is done once.", self.name, directory)
        staging_prefix = f".{directory.name}.staging-"
        for abandoned in (directory, *directory.parent.glob(f"{staging_prefix}*")):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=staging_prefix, dir=directory.parent, ignore_cleanup_errors=True
        ) as staging:
            prefix = Path(staging, "prefix")
            python = (prefix / "bin" / "python", "-s")
            host_path = {"PYTHONPATH": os.pathsep.join(sys.path)}
            installer: list[str | Path] = [sys.executable, "-P", WORKERS_DIRECTORY / "conda_installer.py"]
            command = [*installer, self.conda_lock, prefix, directory]
            _track_downloads(self._run_command(command, staging, host_path), "conda-forge", self.conda_lock)
            command = [*python, "-m", "pip", "install", *_PIP_OPTIONS, "-r", self.pip_lock]
            _track_downloads(self._run_command(command, staging), "pip", self.pip_lock)
            deque(self._run_command([*python, "-c", f"import {self.check_module}"], staging), 0)
            prefix.rename(directory)

    def _run_command(
        self, command: Sequence[str | Path], staging: str, variables: dict[str, str] | None = None
    ) -> Iterator[str]:
        """Yield the lines that `command` prints. Raise ToolError with the last ones if it fails."""
        last_lines: deque[str] = deque(maxlen=4)
        with subprocess.Popen(
            command,
            cwd=staging,
            env=get_inherited_variables() | _PIP_VARIABLES | {"TMPDIR": staging} | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    if not line.startswith("Collecting "):
                        last_lines.append(line)
                    yield line
                process.wait()
            finally:
                process.kill()
        if process.returncode:
            raise self._create_error(
                " ".join(" ".join(last_lines).split())[-600:] or "the installer was killed"
            )

    def _create_error(self, reason: str) -> ToolError:
        reason = reason.rstrip(".")
        return ToolError(
            t"Cannot create the {self.name} environment: {reason}.",
            "Run `yolo2rknn setup` with access to conda-forge and PyPI, or to your mirrors of them, and 3 GB "
            f"free in {CACHE_VARIABLE}. Or set {self.override_variable} to a Python that has the packages.",
            ErrorCode.ENVIRONMENT_FAILED,
        )


def _track_downloads(installer_output: Iterator[str], source: str, lock: Path) -> None:
    """Read `installer_output` to its end, and log progress against the package count of `lock`."""
    downloads = (line for line in installer_output if line.startswith(("Collecting ", "Requirement already")))
    deque(track_progress(downloads, f"Packages from {source}", len(lock.read_text().splitlines())), 0)
