"""Scores of an unfinished job. The file holds numbers only, and may be deleted at any time."""

import json
from contextlib import suppress
from typing import Any

from calibkit.errors import warn
from calibkit.files import cache_path


class Checkpoint:
    """Parts of a job by name. `key` is a hash of all that decides them."""

    def __init__(self, key: str) -> None:
        self._path = cache_path("jobs") / f"{key}.jsonl"
        self._writable = True
        self.parts: dict[str, Any] = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # a torn line is done again
                    self.parts |= json.loads(line)

    def add(self, name: str, part: Any) -> None:
        self.parts[name] = part
        if not self._writable:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write("\n" + json.dumps({name: part}))
        except OSError as error:
            self._writable = False
            warn(
                f"Cannot keep progress in {self._path.parent} ({error.strerror}), so this job "
                "cannot resume. Set CALIBKIT_CACHE to a folder that you can write."
            )

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()
