"""Changing several files of a directory in one step, so that a kill leaves the old or the new content."""

import ctypes
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SIBLING_SUFFIX = ".yolo2rknn-swap"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def edit_atomically(directory: Path) -> Iterator[Path]:
    """Yield the path at which to edit `directory`. The changes appear when the block ends without an error.

    Meanwhile `directory` is a hard-linked snapshot, so the block may replace files but not write into them.
    On a file system without hard links or atomic exchange, such as NFS, this yields `directory` itself.
    """
    sibling = directory.with_name(f".{directory.name}{_SIBLING_SUFFIX}")
    shutil.rmtree(sibling, ignore_errors=True)
    try:
        if not directory.exists():
            yield sibling
            sibling.rename(directory)
        elif _swap_in_snapshot(directory, sibling):
            yield sibling
            _exchange_directories(directory, sibling)
        else:
            yield directory
    finally:
        shutil.rmtree(sibling, ignore_errors=True)


def remove_swap_siblings(parent: Path) -> None:
    """Remove what a killed `edit_atomically` left beside the directories in `parent`."""
    for sibling in parent.glob(f".*{_SIBLING_SUFFIX}"):
        shutil.rmtree(sibling, ignore_errors=True)


def _swap_in_snapshot(directory: Path, sibling: Path) -> bool:
    """Move `directory` to `sibling` and leave a snapshot at its path. Return False if that is unsupported."""
    with suppress(OSError):
        shutil.copytree(directory, sibling, symlinks=True, copy_function=os.link)
        _exchange_directories(directory, sibling)
        return True
    return False


def _exchange_directories(first: Path, second: Path) -> None:
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)  # Only Linux has it.
    arguments = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE)
    if renameat2 is None or renameat2(*arguments) != 0:
        raise OSError(ctypes.get_errno(), "Cannot exchange the directories", str(first), None, str(second))
