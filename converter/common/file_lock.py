"""A lock between processes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


@contextmanager
def hold_file_lock(path: Path, waiting_message: str) -> Iterator[None]:
    """Hold the lock file `path`. If another process holds it, log `waiting_message` and wait."""
    lock = FileLock(path)
    try:
        acquired = lock.acquire(blocking=False)
    except Timeout:
        log.info("%s", waiting_message)
        acquired = lock.acquire()
    with acquired:
        yield
