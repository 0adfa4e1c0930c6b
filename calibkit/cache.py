"""Finished work, kept on disk so that nothing is computed or paid for twice."""

import sqlite3
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress

from calibkit.errors import warn
from calibkit.files import cache_path


class Cache:
    """Bytes by key, where a key is a hash of all that decides them. The file is disposable.

    Threads and processes may share one. Without a name, or if the file cannot be used, memory
    stands in.
    """

    def __init__(self, name: str | None = None) -> None:
        self.path = cache_path(f"{name}.sqlite")
        self._memory: dict[str, bytes] | None = None if name else {}
        self._lock = threading.Lock()

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        wanted = list(keys)
        found = self._run("SELECT key, value FROM kept WHERE key = ?", [(key,) for key in wanted])
        memory = self._memory or {}
        return dict(found) | {key: memory[key] for key in wanted if key in memory}

    def put(self, values: Mapping[str, bytes]) -> None:
        self._run("REPLACE INTO kept VALUES (?, ?)", list(values.items()))
        if self._memory is not None:
            self._memory |= values

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _run(self, statement: str, rows: Iterable[tuple[object, ...]]) -> list[tuple[str, bytes]]:
        with self._lock:
            if self._memory is not None:
                return []
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(self.path, timeout=60)) as file, file:
                    file.execute("CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, value)")
                    return [found for row in rows for found in file.execute(statement, row)]
            except (OSError, sqlite3.Error) as error:
                self._memory = {}
                warn(
                    f"Cannot keep progress in {self.path} ({error}), so this work cannot resume. "
                    "Delete that file, or set CALIBKIT_CACHE to a folder that you can write."
                )
                return []
