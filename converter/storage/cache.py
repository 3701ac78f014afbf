"""The cache of an output directory. It only saves time, and may be deleted between runs.

A *namespace* names a kind of result, such as "findings" or "rv1126b simulator boxes". A *key* is a digest of
all that the result depends on. Storing a result evicts those of other keys from its namespace, so the cache
does not grow with each change. A lookup never deletes anything.
"""

import hashlib
import json
import re
import shutil
import sqlite3
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError


class Cache:
    """Small results in a database, and files in directories beside it. Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._files_root, self._path = directory / "files", directory / "cache.sqlite"
        self._lock = threading.Lock()
        self._database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        self._execute_sql("PRAGMA synchronous = OFF")  # A killed process still loses nothing.
        self._execute_sql(
            "PRAGMA secure_delete = ON"
        )  # Free pages must not retain deleted thumbnails or paths.
        self._execute_sql(
            "CREATE TABLE IF NOT EXISTS results (slot, item, key, data, PRIMARY KEY (slot, item))"
        )

    def open_namespace(self, name: str, key: str) -> CacheNamespace:
        return CacheNamespace(self._execute_sql, name, key)

    def ensure_directory(self, name: str, key: str, write_files: Callable[[Path], object]) -> Path:
        """Return the directory that `write_files` fills. It runs again if `key` or a file's size changed."""
        directory, namespace = self._get_directory(name), self.open_namespace(name, key)

        def list_sizes() -> bytes:
            paths = sorted(directory.rglob("*"))
            return ascii([(str(path.relative_to(directory)), path.stat().st_size) for path in paths]).encode()

        if not directory.is_dir() or namespace.get() != list_sizes():
            self.delete_namespace(name)
            directory.mkdir(parents=True)
            write_files(directory)
            namespace.put(list_sizes())
        return directory

    def delete_namespace(self, name: str) -> None:
        """Delete the results and the directory of the namespace `name`."""
        self._execute_sql("DELETE FROM results WHERE slot = ?", name)
        shutil.rmtree(self._get_directory(name), ignore_errors=True)

    def prune_items(self, image_digests: Collection[str]) -> None:
        """Delete the per-image results, in every namespace, of each image that is not in `image_digests`."""
        self._execute_sql(
            "DELETE FROM results WHERE item != '' AND item NOT IN (SELECT value FROM json_each(?))",
            json.dumps(list(image_digests)),
        )

    def prune_namespaces(self, pattern: re.Pattern[str]) -> None:
        """Delete every namespace that does not match `pattern`, and rewrite the database without them."""
        names = {name for (name,) in self._execute_sql("SELECT DISTINCT slot FROM results")}
        retained_names = set(filter(pattern.fullmatch, names))
        for name in names - retained_names:
            self.delete_namespace(name)
        for directory in set(self._files_root.glob("*")) - set(map(self._get_directory, retained_names)):
            shutil.rmtree(directory)  # A killed run left it without a database row.
        self._execute_sql("VACUUM")

    def close(self) -> None:
        self._database.close()

    def _get_directory(self, name: str) -> Path:
        return self._files_root / hashlib.sha256(name.encode()).hexdigest()[:16]

    def _execute_sql(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise ToolError(
                t"Cannot use {self._path}: {error}.",
                "Free some disk space, or delete that file; it only saves time.",
                ErrorCode.SYSTEM_ERROR,
            ) from error


class CacheNamespace:
    """The results of one key: a single one, or one for each item, such as an image's digest."""

    def __init__(self, execute: Callable[..., list[Any]], name: str, key: str) -> None:
        self._execute_sql, self.name, self._key = execute, name, key
        self._has_evicted = False

    def get(self, item: str = "") -> bytes | None:
        query = "SELECT data FROM results WHERE slot = ? AND key = ? AND item = ?"
        rows = self._execute_sql(query, self.name, self._key, item)
        return rows[0][0] if rows else None

    def put(self, data: bytes, item: str = "") -> None:
        if not self._has_evicted:
            self._execute_sql("DELETE FROM results WHERE slot = ? AND key != ?", self.name, self._key)
            self._has_evicted = True
        self._execute_sql(
            "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", self.name, item, self._key, data
        )

    def list_items(self) -> set[str]:
        rows = self._execute_sql("SELECT item FROM results WHERE slot = ? AND key = ?", self.name, self._key)
        return {item for (item,) in rows}

    def clear_results(self) -> None:
        self._execute_sql("DELETE FROM results WHERE slot = ?", self.name)
