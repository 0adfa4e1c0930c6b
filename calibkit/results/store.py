"""A results file: JSON Lines, one run a line, appended as each finishes."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from calibkit.errors import CalibkitError
from calibkit.files import PathLike, cannot_write

FORMAT_VERSION = 1
Record = dict[str, Any]

_OPENING = f'{{"format_version":{FORMAT_VERSION},'.encode()
_REQUIRED = {
    *("key", "setting", "task", "model", "revision", "dtype", "design", "format", "shots", "seed"),
    *("order", "pattern", "classes", "content_free_inputs", "examples", "gold", "fitted"),
}


def read_records(path: PathLike) -> tuple[list[Record], int]:
    """A file's runs, and how many of its bytes hold them: a torn last line does not count."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise CalibkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    records: list[Record] = []
    lines = content.split(b"\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            if number == len(lines) and _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)]):
                return records, len(content) - len(line)
            record = None
        version = record.get("format_version") if isinstance(record, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CalibkitError(
                f"{path} has results in format {version}, newer than this calibkit's "
                f"({FORMAT_VERSION}). Upgrade calibkit, or use another file."
            )
        if version != FORMAT_VERSION or not record.keys() >= _REQUIRED:
            raise CalibkitError(
                f"Line {number} of {path} is not a calibkit result. Name another file, or if "
                "this one is damaged, delete that line to have its run done again."
            )
        records.append(record)
    return records, len(content)


class ResultsFile:
    """The one writer of a file. `records` has the runs that it holds, by key."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.records: dict[str, Record] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(open(self.path, "a+b"))
                # The system releases this lock when its process dies, however it dies.
                stack.enter_context(FileLock(f"{Path(self.path).resolve()}.lock", timeout=0))
                records, length = read_records(self.path)
                self._file.truncate(length)
                self._file.seek(max(length - 1, 0))
                self._unended = self._file.read(1) not in (b"", b"\n")
            except Timeout as error:
                raise CalibkitError(
                    f"Another sweep is writing {self.path}. Wait for it, or use another file."
                ) from error
            except OSError as error:
                raise cannot_write(self.path, error) from error
            self.records = {record["key"]: record for record in records}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def append(self, record: Record) -> None:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        try:
            self._file.write(b"\n" * self._unended + line)
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from error
        self._unended = False
        self.records[record["key"]] = record
