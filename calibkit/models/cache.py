"""Finished work, kept so that nothing is computed or paid for twice."""

import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import diskcache
import numpy as np

from calibkit.calibration import Scores
from calibkit.errors import warn
from calibkit.files import cache_path, fingerprint
from calibkit.models.protocol import Model

SIZE_LIMIT = 4_000_000_000
"""The bytes in each cache. Beyond that, entries are dropped at random to make room."""

LABELS_PER_STEP = 256
"""Contexts times labels between two writes to the disk: a few seconds' work."""


class _BytesOnly(diskcache.Disk):
    """diskcache would unpickle an entry that asks for it, and a pickle can run code."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        return bytes(value) if mode == diskcache.core.MODE_RAW else None


class Cache:
    """Bytes by key, where a key is a hash of all that decides them.

    Threads and processes may share one. Without a name, or if the disk fails, memory stands in.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name, self._memory = name, dict[str, bytes]()
        self._disk: Any = None
        self._used: set[str] = set()
        self._spare: list[str] | None = None
        with self._guarded():
            options = {"eviction_policy": "none", "disk_min_file_size": SIZE_LIMIT}
            self._disk = name and diskcache.Cache(cache_path(name), disk=_BytesOnly, **options)

    def get(self, key: str) -> bytes | None:
        """What is kept under a key, if anything."""
        self._used.add(key)
        with self._guarded():
            if self._disk is not None and key not in self._memory:
                return self._disk.get(key)  # type: ignore[no-any-return]
        return self._memory.get(key)

    def put(self, values: Mapping[str, bytes]) -> None:
        """Keep some values, all or none."""
        with self._guarded():
            if self._disk is not None:
                self._used |= values.keys()
                if self._make_room(sum(map(len, values.values()))):
                    with self._disk.transact():
                        for key, value in values.items():
                            self._disk.set(key, value)
                return
        self._memory |= values

    def _make_room(self, size: int) -> bool:
        """Drop entries that this job has not used, if there are enough, until `size` bytes fit.

        Dropping the oldest would cost a large job, when it comes back, just those it needs next.
        """
        while self._disk.volume() + size > SIZE_LIMIT:
            if self._spare is None:
                keys = sorted(self._disk)  # they are hashes, and a text's entries sort together
                start = secrets.randbelow(len(keys) + 1)
                self._spare = keys[start:] + keys[:start]
            if not self._spare:
                return False
            if (key := self._spare.pop()) not in self._used:
                self._disk.delete(key)
        return True

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            self._disk = None
            warn(
                f"Cannot keep progress in {cache_path(str(self._name))} ({error}), so this work "
                "cannot resume. Delete that folder, or set CALIBKIT_CACHE to one with room."
            )


class CachedModel:
    """A model that scores each context once. With `on_disk`, an interrupted job also resumes.

    It has whatever else the model has. `progress` is told of every few contexts that are done.
    """

    def __init__(self, model: Model, on_disk: bool = False) -> None:
        self._model, self._cache = model, Cache("scores" if on_disk else None)
        self._on_disk = on_disk
        self.progress: Callable[[int], object] = lambda count: None
        self.scored, self.seconds = 0, 0.0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._model, name)
        return partial(self._read, name) if name.startswith("log_probs") else found

    def _read(self, kind: str, contexts: Sequence[str], labels: Sequence[str], *more: Any) -> Any:
        """What the model's method `kind` returns: the scores, or the scores and some states."""
        if not contexts:
            return getattr(self._model, kind)(contexts, labels, *more)
        shared = fingerprint([self._model.name, dict(self._model.settings), labels])
        # The scores have a key of their own, so that a call for the scores alone finds them.
        suffixes = ["", fingerprint([kind, more])][: 1 + (kind != "log_probs")]
        size = max(LABELS_PER_STEP // len(labels), 16) if self._on_disk else len(contexts)
        rows: list[list[bytes]] = []
        for step in (contexts[start : start + size] for start in range(0, len(contexts), size)):
            keys = {c: [fingerprint([shared, c]) + end for end in suffixes] for c in step}
            found = {key: self._cache.get(key) for mine in keys.values() for key in mine}
            if new := [c for c, mine in keys.items() if not all(found[key] for key in mine)]:
                began, result = time.perf_counter(), getattr(self._model, kind)(new, labels, *more)
                self.scored += len(new)
                self.seconds += time.perf_counter() - began
                arrays = result if isinstance(result, tuple) else (result,)
                fresh = {
                    key: np.asarray(row, kept).tobytes()
                    for context, *parts in zip(new, *arrays, strict=True)
                    for key, row, kept in zip(keys[context], parts, _KEPT_AS, strict=False)
                }
                self._cache.put(fresh)
                found |= fresh
            rows += [[found[key] or b"" for key in keys[context]] for context in step]
            self.progress(len(step))
        scores, *states = (
            _joined(*pair) for pair in zip(zip(*rows, strict=True), _KEPT_AS, strict=False)
        )
        return (scores, *states) if states else scores


_KEPT_AS = (np.float64, np.float32)  # scores, and hidden states


def _joined(rows: Sequence[bytes], kept: Any) -> Scores:
    return np.frombuffer(b"".join(rows), kept).reshape(len(rows), -1).copy()
