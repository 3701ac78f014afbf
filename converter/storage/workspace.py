"""An output directory, locked for one run."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.file_lock import hold_file_lock
from converter.storage.cache import Cache
from converter.storage.digests import Hasher
from converter.storage.layout import BACKUPS, BOARD, DRAWINGS, PASSED
from converter.storage.migration import migrate_output_directory
from converter.storage.output_directory import OutputDirectory, remove_if_empty
from converter.storage.swap import remove_swap_siblings

_PRIVATE_DIRECTORY = ".yolo2rknn"
"""Holds the lock, the cache and unfinished work. Safe to delete between runs."""


class Workspace:
    """The locked output directory `root`, with its cache."""

    def __init__(self, root: Path, cache: Cache) -> None:
        self.root = root
        self.cache = cache
        self.hasher = Hasher(cache)
        self.scratch = root / _PRIVATE_DIRECTORY / "scratch"
        self.logs = root / "logs"

    def get_directory(self, name: str | Path) -> OutputDirectory:
        """`name` is relative to `root`, such as "." or "rv1126b"."""
        return OutputDirectory(self.root / name, self.hasher, self.root / BACKUPS / "release-0.1.0" / name)

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield an empty directory to write outputs into. What is not published from it is deleted."""
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as parent:
            (staged := Path(parent, "staged")).mkdir()
            yield staged

    def is_generated_image(self, path: Path) -> bool:
        """Return whether `path` is among the drawings or self-test frames, which are no inputs."""
        return path.is_relative_to(self.root) and (
            path.parent == self.root / DRAWINGS
            or path.is_relative_to(self.root / BACKUPS)
            or path.match(f"{BOARD}/selftest/*")
        )


@contextmanager
def open_workspace(path: Path) -> Iterator[Workspace]:
    """Wait for any other run on `path`, clean up after a killed one, and migrate earlier releases' files."""
    if path.exists() and not path.is_dir():
        raise InputError(
            t"The output directory {path} is a file.", "Set --out to a directory.", ErrorCode.OUTPUT_CONFLICT
        )
    private_directory = path.absolute() / _PRIVATE_DIRECTORY
    private_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(hold_file_lock(private_directory / "lock", f"Waiting for another run on {path}"))
        cache = Cache(private_directory)
        stack.callback(cache.close)
        workspace = Workspace(path.absolute(), cache)
        stack.callback(workspace.hasher.save_digests)
        if not workspace.logs.exists():
            stack.callback(remove_if_empty, workspace.logs)  # It holds a log only if a toolkit failed.
        shutil.rmtree(workspace.scratch, ignore_errors=True)
        workspace.scratch.mkdir(exist_ok=True)
        for parent in (PASSED, BACKUPS):
            remove_swap_siblings(workspace.root / parent)
        migrate_output_directory(workspace.get_directory, workspace.hasher, private_directory)
        yield workspace
