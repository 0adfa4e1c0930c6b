"""The panel for a user's own table: upload, classify, correct, and download."""

import io
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import ipywidgets
from python_calamine import CalamineWorkbook

from calibkit import plots
from calibkit.calibration import METHODS
from calibkit.errors import CalibkitError, counted, some
from calibkit.files import PathLike, data_path, ignored_folder, replacing
from calibkit.models import Model
from calibkit.own_data import TableJob, columns
from calibkit.own_data.classes import find_classes
from calibkit.own_data.classify import Classified, classify
from calibkit.own_data.dataset import read_dataset
from calibkit.own_data.prompter import Prompter
from calibkit.own_data.returned import returned
from calibkit.tables import Table, load_table
from calibkit.tables.write import KINDS
from calibkit.widgets import review
from calibkit.widgets.panel import (
    Panel,
    View,
    attempt,
    boxed,
    button,
    menu,
    model_options,
    paragraph,
    text_box,
)

FOLDER = Path("my_tables")
"""Uploads and results are kept here, so that no label is lost with the kernel."""

_KIND_OF = dict.fromkeys((".xlsx", ".xls", ".ods"), ".xlsx") | {".tsv": ".tsv"}
_KIND_OF |= dict.fromkeys((".json", ".jsonl"), ".jsonl")
_FOUND = "(find it)"
_READING = ("sheet", "encoding", "header")
_HINT = "Upload a table, and press Classify. Then label the doubtful rows, and download the result."
_OUTDATED = "Out of date: a control has changed since this result. Press its button again."
_CONTROLS = {
    r"Give --label-column, by name or number.*": (
        "Choose it under “Label column”. If no row has a label yet, fill in “Classes”."
    ),
    r"Give --text-column, by name or number.*": "Choose it under “Text column”.",
    r"say --no-header": "choose “data” under “First row”",
    r"(shots= or )?--shots": "“Examples”",
    r"--labels": "“Classes”",
    r"--(text|label)-column": lambda flag: f"“{flag[1].capitalize()} column”",
    r"--(sheet|encoding)": lambda flag: f"“{flag[1].capitalize()}”",
    r"Write \.csv": "Choose .csv under “Save as”",
    r"--dtype bfloat16": 'load_model(..., dtype="bfloat16")',
}


def in_controls(message: str) -> str:
    """A message about flags, as one about the panel's controls."""
    for flag, control in _CONTROLS.items():
        message = re.sub(flag, control, message)  # type: ignore[call-overload]
    return message


class _Log(io.StringIO):
    """Shows notes and a progress bar in a widget, as a terminal would."""

    def __init__(self, widget: Any) -> None:
        super().__init__()
        self._widget = widget

    def write(self, text: str) -> int:
        super().write(text)
        lines = [line.rpartition("\r")[2] for line in self.getvalue().strip("\n").split("\n")]
        self._widget.value = boxed(in_controls("\n".join(lines)), "log")
        return len(text)


class TablePanel(Panel):
    """Opens on `file`, or on a sample. The last result stays until there is a new one."""

    def __init__(self, model: Model, file: PathLike = "") -> None:
        self.model, self.review = model, review.Review(lambda: self.show(self._learn))
        self.notes, self.outdated, self.result, self.rows = (ipywidgets.HTML() for _ in range(4))
        self._opened: Path | None = None
        self._start()
        shots = {"the usual number": "", "none": 0, "4": 4, "16": 16, "32": 32}
        controls = {
            "file": text_box("File", str(file), "a path; leave empty for the sample, tickets.csv"),
            "sheet": text_box("Sheet", hint="only if a workbook has several"),
            "encoding": text_box("Encoding", hint="only if letters look wrong, such as cp1251"),
            "header": menu("First row", {_FOUND: "", "the columns' names": True, "data": False}),
            "text_column": menu("Text column", [_FOUND]),
            "label_column": menu("Label column", [_FOUND]),
            "labels": text_box(
                "Classes", hint="if no row has a label: a,b. For codes: 0=bad,1=good"
            ),
            "shots": menu("Examples", shots),
            "calibration": menu("Calibration method", list(METHODS), value="auto"),
            "kind": menu("Save as", KINDS),
        }
        super().__init__(controls, self._describe, _HINT)
        runs = {name: partial(self._run, name.lower()) for name in ("Diagnose", "Classify")}
        actions = {"Preview": self._preview} | runs
        self.buttons = {name: button(name, partial(self.show, do)) for name, do in actions.items()}
        self.upload = review.Upload(lambda *file: self.show(partial(self._receive, *file)))
        limit = f"Up to {review.UPLOAD_BYTES // 10**6} MB. For a larger file, type its path."
        top = ipywidgets.HBox([self.upload, ipywidgets.Label(limit)])
        buttons = ipywidgets.HBox([*self.buttons.values(), self.status])
        below = [self.output, self.notes, self.outdated, self.result, self.review, self.rows]
        self.children = [self.hint, top, *controls.values(), buttons, *below]

    def show(self, action: Callable[[], View]) -> None:
        """Show what an action gives, in the panel's words, and whether the result is current."""

        def reworded() -> View:
            view = attempt(action)
            return replace(view, text=in_controls(view.text))

        super().show(reworded)
        current = self._done is None or self._done[1] == self._state()
        self.outdated.value = "" if current else f"<b>{paragraph(_OUTDATED, 'outdated')}</b>"

    def _start(self) -> None:
        """Forget all about the last table."""
        self._folder: Path | None = None
        # The last result with the labels chosen here, and how the file was read for it.
        self._labelled: tuple[Path, object] | None = None
        self._found: Classified | None = None
        self._done: tuple[str, object] | None = None
        self.notes.value = self.result.value = self.rows.value = ""
        self.review.load(None)

    def _receive(self, name: str, content: bytes | None) -> View:
        if content is None:
            limit = f"{review.UPLOAD_BYTES // 10**6} MB"
            raise CalibkitError(f"{name} is over the limit of {limit}. Type its path under “File”.")
        path = new_folder() / "upload" / Path(name).name
        path.parent.mkdir()
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        self.set(file=str(path))
        return self._describe()

    @property
    def _file(self) -> Path:
        typed = self.controls["file"].value.strip()
        return Path(typed).expanduser() if typed else data_path("samples", "tickets.csv")

    def _describe(self, **values: object) -> View:
        """Read the file, and offer its columns. Another file gets a fresh start."""
        if self._file != self._opened and os.path.isfile(self._file):
            self._start()
            self._opened, kind = self._file, _KIND_OF.get(self._file.suffix.lower(), ".csv")
            self.set(sheet="", encoding="", header="", labels="", shots="", kind=kind)
            self.set(text_column=_FOUND, label_column=_FOUND)
        table = self._load(self._file, self._flags())
        self._separator, self.settling = table.delimiter, True
        for name in ("text_column", "label_column"):
            if self.controls[name].options != (_FOUND, *table.header):
                self.controls[name].options = (_FOUND, *table.header)
                self.controls[name].value = _FOUND
        self.settling = False
        rows = counted(len(table.rows), "row")
        return View(f"{table.name} has {rows}, and the columns {some(table.header, 20)}.")

    def _flags(self) -> dict[str, Any]:
        values = {n: one.value for n, one in self.controls.items() if n not in ("file", "kind")}
        return {name: value for name, value in values.items() if value not in (None, "", _FOUND)}

    @staticmethod
    def _load(path: Path, flags: dict[str, Any]) -> Table:
        return load_table(path, flags.get("sheet"), flags.get("header"), flags.get("encoding"))

    def _reading(self) -> object:
        """All that decides the table's rows."""
        changed = self._file.stat().st_mtime_ns if os.path.isfile(self._file) else None
        return changed, [self.controls[name].value for name in ("file", *_READING)]

    def _state(self) -> object:
        """All that decides a result."""
        return self._reading(), [control.value for control in self.controls.values()]

    def _options(self, command: str) -> tuple[Path, dict[str, Any]]:
        """The input, and the other arguments of its job."""
        path, flags = self._file.absolute(), self._flags()
        if self._labelled and self._labelled[1] == self._reading():
            path, flags = self._labelled[0], _for_output(self._labelled[0], flags)
        table = self._load(path, flags)
        named = find_classes([], flags["labels"]).index if "labels" in flags else None
        if (
            command == "diagnose"
            or not named
            or returned(table)
            or columns.has_labels(table, named)
        ):
            flags["examples"] = str(path)
        else:
            flags.pop("shots", None)
        if command == "classify" and self._separator not in ",\t":
            flags["separator"] = self._separator  # so that it opens in the Excel that saved it
        return path, flags

    def _job(self, path: Path, flags: dict[str, Any]) -> TableJob:
        return TableJob(path, model=self.model, log=_Log(self.notes), **flags)

    def _preview(self) -> View:
        prompt = self._job(*self._options("classify")).preview()
        return View("The exact prompt for the first row:", prompt=prompt)

    def _run(self, command: str) -> View:
        if self._done == (command, self._state()):  # the second click of two
            return self.view
        described, (path, flags) = self._describe(), self._options(command)
        self._folder = self._folder or new_folder().absolute()
        ending = (
            f"classified{self.controls['kind'].value}" if command == "classify" else "report.html"
        )
        out = self._folder / f"{self._file.stem.removesuffix('_classified')}_{ending}"
        job, found, chart = self._job(path, flags), None, None
        if command == "diagnose":
            summary = job.diagnose(out)
        else:
            found, summary = classify(Prompter(read_dataset(job), job), out, None)
            self._found, self._out = found, out
            source = f"{self.model.name.rpartition('/')[2]} on {self._file.name}: 1 run"
            chart = found.checking and plots.checking(found.checking.rest_right, source=source)
        text, _, tables = summary.replace(str(out), out.name).partition("\n\n")
        view = View(text, chart, tables, review.download_link(out))
        self.result.value, self._done = view.html(), (command, self._state())
        options = flags | {"model": self.model.name} | model_options(self.model)
        shell, python = review.same_job(command, path, out, options)
        self.rows.value = (review.predicted_rows(found) if found else "") + (
            "<details><summary>The same as a command, and in Python</summary>"
            f"{boxed(shell, 'command')}{boxed(python, 'python')}</details>"
        )
        self.review.load(found)
        return described

    def _learn(self) -> View:
        """Write the chosen labels into the last result, and classify that."""
        if not (labels := self.review.labels) or not (before := self._found):
            return View("To teach it more, choose a label for some of the doubtful rows.")
        if self._done != ("classify", self._state()):
            return View("The result is out of date. Undo the change, or press Classify.")
        back = returned(self._load(self._out, _for_output(self._out, self._flags())))
        assert back, "The output of a method that learns has all our columns."
        labelled = self._out.with_stem(self._out.stem.removesuffix("classified") + "labelled")
        back.correct(labels, labelled)
        self._labelled, self._done = (labelled, self._reading()), None
        described = self._run("classify")
        self.result.value = review.changed_rows(before, self._found) + self.result.value
        return described


def _for_output(path: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags for reading a result. Only a workbook that was kept whole has the sheet."""
    several = path.suffix == ".xlsx" and len(CalamineWorkbook.from_path(path).sheet_names) > 1
    return {n: value for n, value in flags.items() if n not in _READING[several:]}


def new_folder() -> Path:
    """A folder for one table, so that a later one of the same name overwrites nothing."""
    folders = (ignored_folder(FOLDER) / str(number) for number in count(1))
    (folder := next(one for one in folders if not one.exists())).mkdir()
    return folder
