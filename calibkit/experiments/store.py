"""A results file: JSON Lines, one run a line, appended as each finishes."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from calibkit.errors import CalibkitError
from calibkit.experiments.run import FORMAT_VERSION, Run
from calibkit.files import PathLike, cannot_write, holds_results

_OPENING = f'{{"format_version":{FORMAT_VERSION},'.encode()
_OUR_KEYS = (b'"content_free_inputs"', b'"label_words"')
"""Every run has both, so a file with neither is another tool's, and not a damaged one of ours."""


def read_runs(path: PathLike, containing: str = "") -> tuple[list[Run], int]:
    """Read a file's runs, and count the bytes that hold them. A torn last line is left out.

    Lines that lack the text `containing` are skipped unparsed, which saves time and memory.
    """
    try:
        with open(path, "rb") as file:
            content = file.read(os.fstat(file.fileno()).st_size)  # a device would never end
    except OSError as error:
        raise CalibkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    runs: list[Run] = []
    lines = content.split(b"\n")
    for number, line in enumerate(lines, 1):
        if not line.strip() or containing.encode() not in line:
            continue
        try:
            found = json.loads(line)
        except (ValueError, RecursionError):
            if number == len(lines) and _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)]):
                return runs, len(content) - len(line)
            found = None
        version = found.get("format_version") if isinstance(found, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CalibkitError(
                f"{path} has results in format {version}, newer than this calibkit's "
                f"({FORMAT_VERSION}). Upgrade calibkit, or use another file."
            )
        try:
            runs.append(Run.model_validate(found).found_in(os.fspath(path)))
        except ValidationError as error:
            if not any(key in content for key in _OUR_KEYS):
                raise CalibkitError(
                    f"{path} is not a calibkit results file. Name one that a sweep wrote. To "
                    "calibrate another tool's scores, give them to calibkit.calibrate as an array."
                ) from None
            fault = error.errors()[0]
            cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"]]) if found else "not JSON"
            raise CalibkitError(
                f"Line {number} of {path} is not a calibkit result ({cause}), so the file is "
                "damaged. Delete that line to have its run done again."
            ) from None
    return runs, len(content)


class ResultsFile:
    """The one writer of a file. `runs` has the runs that it holds, by key."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.runs: dict[str, Run] = {}

    def __enter__(self) -> Self:
        if Path(self.path).suffix.lower() not in (".jsonl", "") and not holds_results(self.path):
            raise CalibkitError(
                f"Results are stored as JSON Lines, so end {self.path} in .jsonl. For a "
                "spreadsheet of them, `calibkit run` has --table."
            )
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(open(self.path, "a+b", buffering=0))
                # The system releases this lock when its process dies, however it dies.
                stack.enter_context(FileLock(f"{os.path.realpath(self.path)}.lock", timeout=0))
                runs, length = read_runs(self.path)
                self._file.truncate(length)
                self._file.seek(max(length - 1, 0))
                self._unended = self._file.read(1) not in (b"", b"\n")
            except Timeout as error:
                raise CalibkitError(
                    f"Another sweep is writing {self.path}. Wait for it, or use another file."
                ) from error
            except OSError as error:
                raise cannot_write(self.path, error) from error
            self.runs = {run.key: run for run in runs}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def append(self, run: Run) -> None:
        """Add a run. If that fails half way, the next sweep drops the torn line."""
        line = json.dumps(dict(run), separators=(",", ":")).encode() + b"\n"
        line = b"\n" + line if self._unended else line
        try:
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from error
        self._unended = False
        self.runs[run.key] = run
