"""Content digests of files and of values, which decide what is stale."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, ToolError
from converter.common.version import __version__
from converter.dataset.image_path import add_bit_depth_to_digest
from converter.environments.versions import get_library_versions
from converter.storage.cache import Cache
from converter.targets import Target

_MIN_AGE_NS = 2 * 10**9
"""A file changed more recently could change again within one tick of a coarse clock, undetected."""


class Hasher:
    """SHA-256 digests. As in git, a file is read again only if its size, times or inode have changed."""

    def __init__(self, cache: Cache) -> None:
        self._namespace = cache.open_namespace("digests", __version__)
        self._entries: dict[str, list[str]] = json.loads(self._namespace.get() or "{}")
        self._is_dirty = False

    def hash_file(self, path: Path) -> str:
        try:
            status = path.stat()
            signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
            if (entry := self._entries.get(str(path))) and entry[0] == signature:
                return add_bit_depth_to_digest(entry[1], path)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(
                t"Cannot read {path}: {error.strerror}.", "Check the file.", ErrorCode.FILE_UNREADABLE
            ) from error
        if time.time_ns() - status.st_ctime_ns > _MIN_AGE_NS:
            self._entries[str(path)], self._is_dirty = [signature, digest], True
        return add_bit_depth_to_digest(digest, path)

    def has_digest(self, path: Path, digest: str | None) -> bool:
        return path.is_file() and self.hash_file(path) == digest

    def hash_directory(self, directory: Path) -> dict[str, str]:
        """Return the digest of each file below `directory`, by relative path."""
        paths = filter(Path.is_file, sorted(directory.rglob("*")))
        return {str(path.relative_to(directory)): self.hash_file(path) for path in paths}

    def hash_values(self, *values: object) -> str:
        """Return one digest of `values` and of this release's version.

        A `Path` counts by its content. A dataclass counts by its fields, except those with `compare=False`.
        A path inside a config section counts only as being set.
        """
        return hashlib.sha256(
            json.dumps([__version__, *values], default=self._encode_value).encode()
        ).hexdigest()

    def compute_cache_key(self, *values: object) -> str:
        """Return a digest of `values` and of the versions of the libraries that compute the cache entry."""
        return self.hash_values(*values, get_library_versions())

    def clear_digests(self) -> None:
        """Forget every path, in memory and in the cache."""
        self._entries, self._is_dirty = {}, False
        self._namespace.clear_results()

    def save_digests(self) -> None:
        """Store the digests, without the paths that no longer exist."""
        existing = {path: entry for path, entry in self._entries.items() if os.path.lexists(path)}
        if self._is_dirty or len(existing) < len(self._entries):
            with suppress(ToolError):  # It only saves time, and must not hide another error.
                self._namespace.put(json.dumps(existing).encode())

    def _encode_value(self, value: object) -> object:
        if isinstance(value, Path):
            return self.hash_directory(value) if value.is_dir() else self.hash_file(value)
        if isinstance(value, Target):
            return value.name
        if isinstance(value, BaseModel):
            return {name: isinstance(item, Path) or item for name, item in value}
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
        return sorted(value) if isinstance(value, set | frozenset) else to_jsonable_python(value)
