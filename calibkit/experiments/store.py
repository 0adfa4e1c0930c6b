"""A results file: JSON Lines, one run a line, appended as each finishes."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from calibkit.errors import CalibkitError
from calibkit.files import PathLike, cannot_write

FORMAT_VERSION = 1
Record = dict[str, Any]

_OPENING = f'{{"format_version":{FORMAT_VERSION},'.encode()
_OUR_KEYS = (b'"content_free_inputs"', b'"label_words"')
"""Every run has both, so a file with neither is another tool's, and not a damaged one of ours."""


class _Examples(BaseModel):
    relation: str | None
    labels: list[int] | list[str]


class _Estimated(BaseModel):
    fingerprint: str
    predictions: list[int] | list[str] | None


class _Line(BaseModel):
    """The keys of a record that calibkit reads. docs/formats.md explains them."""

    model_config = ConfigDict(strict=True)

    format_version: Literal[1]
    key: str
    setting: str
    contents: str = ""
    task: str
    model: str
    revision: str | None
    dtype: str | None
    server: str | None = None
    versions: dict[str, str] = {}
    design: str
    format: str
    shots: int
    seed: int
    order: str | None
    pattern: str | None
    template: str | None
    instruction: str | None
    classes: list[str]
    label_words: list[list[str]]
    content_free_inputs: list[str]
    examples: Annotated[list[_Examples], Field(min_length=1)]
    relations: list[str] | None
    gold: list[int] | list[str]
    fitted: bool
    reason: str = ""
    shortened: list[int] = []
    log_probs: list[list[float]] = []
    content_free_log_probs: list[list[float]] = []
    random_words_log_probs: list[list[float]] = []
    example_log_probs: list[list[float]] = []
    predictions: dict[str, list[int] | list[str]] = {}
    trials: dict[str, str] = {}
    estimators: dict[str, _Estimated] = {}

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        answers = [*self.predictions.values(), *(e.predictions for e in self.estimators.values())]
        scores = [getattr(self, key) for key in _Line.model_fields if key.endswith("log_probs")]
        codes = {code for part in (self.gold, *answers) for code in part or []}
        by_row = [
            part for part in (*answers, self.relations, self.log_probs or None) if part is not None
        ]
        if not self.fitted:
            complete = bool(self.reason)
        elif self.classes:
            complete = bool(self.log_probs and self.content_free_log_probs)
        else:
            complete = self.predictions.keys() >= {"none", "contextual"}
        if not complete or not self.gold:
            raise ValueError("its scores or answers are missing")
        if (
            any(len(part) != len(self.gold) for part in by_row)
            or any(len(row) != len(self.classes) for table in scores for row in table)
            or (self.classes and not codes <= set(range(len(self.classes))))
        ):
            raise ValueError("its scores or answers do not match its classes and rows")
        return self


def read_records(path: PathLike) -> tuple[list[Record], int]:
    """A file's runs, and how many of its bytes hold them: a torn last line does not count."""
    try:
        with open(path, "rb") as file:
            content = file.read(os.fstat(file.fileno()).st_size)  # a device would never end
    except OSError as error:
        raise CalibkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    records: list[Record] = []
    lines = content.split(b"\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            if number == len(lines) and _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)]):
                return records, len(content) - len(line)
            record = None
        version = record.get("format_version") if isinstance(record, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CalibkitError(
                f"{path} has results in format {version}, newer than this calibkit's "
                f"({FORMAT_VERSION}). Upgrade calibkit, or use another file."
            )
        try:
            _Line.model_validate(record)
        except ValidationError as error:
            if not any(key in content for key in _OUR_KEYS):
                raise CalibkitError(
                    f"{path} is not a calibkit results file. Name one that a sweep wrote. To "
                    "calibrate another tool's scores, give them to calibkit.calibrate as an array."
                ) from None
            fault = error.errors()[0]
            cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"]]) if record else "not JSON"
            raise CalibkitError(
                f"Line {number} of {path} is not a calibkit result ({cause}), so the file is "
                "damaged. Delete that line to have its run done again."
            ) from None
        records.append(record)
    return records, len(content)


def holds_results(path: PathLike) -> bool:
    """Whether a file begins with a stored run, of any version."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        first = file.read(10**7).lstrip().partition(b"\n")[0]
    return first.startswith(b"{") and b'"format_version"' in first


class ResultsFile:
    """The one writer of a file. `records` has the runs that it holds, by key."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.records: dict[str, Record] = {}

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
        """Add a run. If that fails half way, the next sweep drops the torn line."""
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        line = b"\n" + line if self._unended else line
        try:
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from error
        self._unended = False
        self.records[record["key"]] = record
