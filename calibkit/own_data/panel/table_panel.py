"""The panel for a user's own table: upload, classify, correct, and download.

Every result is made from the input and its working file, so the panel itself holds no label.
"""

import hashlib
import os
import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from calibkit.errors import CalibkitError, counted, some
from calibkit.files import PathLike, data_path, digest, ignored_folder, replacing
from calibkit.lessons import plots
from calibkit.lessons.widgets.panel import (
    Panel,
    View,
    attempt,
    button,
    menu,
    model_options,
    paragraph,
    tabled,
)
from calibkit.models import Model
from calibkit.own_data import TableJob, columns
from calibkit.own_data.classes import named_classes
from calibkit.own_data.classify import Classified
from calibkit.own_data.dataset import read_dataset
from calibkit.own_data.options import load_for
from calibkit.own_data.output import classify
from calibkit.own_data.panel import review, transfer
from calibkit.own_data.panel.controls import ACCEPT, FOUND, Log, in_controls, make_controls
from calibkit.own_data.prompter import Prompter
from calibkit.own_data.report import write_report
from calibkit.own_data.returned import returned
from calibkit.own_data.summary import summary
from calibkit.own_data.working import FOLDER, UPLOADS, Settings, Work, WorkingFile, sheet_of
from calibkit.tables import Table, load_table
from calibkit.tables.record import identity
from calibkit.tables.write import keeps_workbook

_KIND_OF = dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), ".xlsx") | {".tsv": ".tsv"}
_KIND_OF |= dict.fromkeys((".json", ".jsonl"), ".jsonl")
_READING = ("sheet", "header", "encoding", "delimiter")
_FRESH = {"text_column": FOUND, "label_column": FOUND, "labels": "", "shots": ""}
_FRESH |= {"calibration": "auto"}
"""The controls that describe one table, and so start afresh with another."""

_DECIDE_EXAMPLES = ("text_column", "label_column", "shots")

_BUTTON = {"flex": "none", "width": "auto", "min_width": "148px", "align_self": "flex-start"}
_HINT = "Upload a table, and press Classify. Then label the doubtful rows, and download the result."
_OUTDATED = "Out of date: something has changed since this result. Press Classify or Learn."
_HOW_TO_SAMPLE = f"To list them, choose “{review.SAMPLE}” under “Show”."


class TablePanel(Panel):
    """Opens on `file`, or on a sample. The last result stays until there is a new one."""

    def __init__(self, model: Model, file: PathLike = "") -> None:
        self.model, self.review = model, review.Review(self._refresh_notices)
        self.notes, self.kept, self.outdated, self.result, self.rows = (
            ipywidgets.HTML() for _ in range(5)
        )
        self.messages = {
            name: ipywidgets.HTML().add_class(f"beside-{name}")
            for name in ("upload", "run", "learn", "download")
        }
        self.buttons = {
            name: button(name, partial(self.show, action, beside), layout=_BUTTON)
            for name, action, beside in (
                ("Continue", self._classify, "run"),
                ("Preview", self._preview, "run"),
                ("Diagnose", self._diagnose, "run"),
                ("Classify", self._classify, "run"),
                (ACCEPT, self._accept_edits, "run"),
                ("Learn from my labels", self._learn, "learn"),
                ("Download", self._download, "download"),
            )
        }
        self.upload = transfer.Upload(
            lambda *got: self.show(partial(self._receive, *got), "upload")
        )
        self.download, self.earlier = transfer.Download(), menu("Earlier work", [])
        self.earlier.observe(self._return_to, "value")
        resume, *runs, accept, learn, download = self.buttons.values()
        download.button_style = "primary"
        said = self.messages
        self.outcome = ipywidgets.VBox(
            [self.outdated, self.result, self.review, learn, said["learn"]]
        )
        self.outcome.children += (download, said["download"], self.download, self.rows)
        self._opened: Path | None = None
        self._start(None)
        self._list_earlier()
        super().__init__(make_controls(file), self._describe, _HINT)
        limit = f"Up to {transfer.UPLOAD_BYTES // 10**6} MB. For a larger file, type its path."
        top = [self.hint, ipywidgets.HBox([self.upload, ipywidgets.Label(limit)]), said["upload"]]
        middle = [self.earlier, *self.controls.values(), self.output]
        middle.append(ipywidgets.HBox([resume, self.kept]))
        below = [ipywidgets.HBox(runs), said["run"], accept, self.notes, self.outcome]
        self.children = [*top, *middle, *below]

    def show(self, action: Callable[[], View], beside: str = "") -> None:
        """Show what an action gives, in the panel's words, `beside` the button that started it."""
        place = self.messages.get(beside, self.output)
        place.value = "<progress></progress> Working"
        view = attempt(action)
        for message in self.messages.values():  # only now, since that moves the buttons below
            message.value = ""
        self.view = replace(view, text=in_controls(view.text))
        place.value = self.view.html()
        self._refresh_notices()

    def _refresh_notices(self) -> None:
        """Say where the work is kept, and whether the result is current."""
        self.kept.value = ""
        seen = self.work is not None and self.work.path.exists()
        with suppress(CalibkitError):  # the action has named the cause
            if self.work and seen:
                labels = counted(len(self.work.read().labels), "label")
                again = "" if self._found else "You have worked on this table before. "
                where = f"Your work, with {labels} chosen here, is kept in {self.work.folder}."
                self.kept.value = paragraph(again + where, "kept")
            current = self._found is None or self._done == self._state()
            self.outdated.value = "" if current else f"<b>{paragraph(_OUTDATED, 'outdated')}</b>"
            if not current and "<a " in self.messages["download"].value:
                self.messages["download"].value = ""  # its link holds the file as it was
        self.buttons["Continue"].layout.display = None if seen and not self._found else "none"
        self.buttons[ACCEPT].layout.display = None if f"“{ACCEPT}”" in self.view.text else "none"
        self.outcome.layout.display = None if self._found else "none"

    def _start(self, work: WorkingFile | None) -> None:
        """Turn to another table's work."""
        self.work = work
        self.review.forget()
        self._found: Classified | None = None
        self._done: object = None
        self._written, self._accepted = Path(), ""
        self.notes.value = self.result.value = self.rows.value = ""

    def _receive(self, name: str, content: bytes | None) -> View:
        if content is None:
            limit = f"{transfer.UPLOAD_BYTES // 10**6} MB"
            raise CalibkitError(f"{name} is over the limit of {limit}. Type its path under “File”.")
        ignored_folder(FOLDER)
        folder = ignored_folder(UPLOADS) / hashlib.sha256(content).hexdigest()[:12]
        with replacing(path := ignored_folder(folder) / Path(name).name) as scratch:
            scratch.write_bytes(content)
        self.set(file=str(path))
        self._opened, self.output.value = None, ""
        return self._describe()

    def _list_earlier(self) -> None:
        """Offer the tables that have been worked on, if there are any."""
        options: list[tuple[str, Any]] = [("(choose a table to continue)", "")]
        for file, work in WorkingFile.all().items():
            when = time.strftime("%d %b %H:%M", time.localtime(file.path.stat().st_mtime))
            about = [
                Path(work.source).name,
                work.sheet,
                counted(work.labelled, "labelled row"),
                when,
            ]
            about += [f"“{text[0][:25]}…”" for text in work.texts[:1]]
            options += [(", ".join(filter(None, about)), file)] if work.source else []
        self.earlier.options, self.earlier.value = options, ""
        self.earlier.layout.display = None if options[1:] else "none"

    def _return_to(self, change: Any) -> None:
        if change["new"]:
            work = change["new"].read()
            self.set(file=work.source)
            self._open(work.settings | {"sheet": work.sheet})
            self.refresh()
            self.earlier.value = ""

    def _open(self, settings: Settings) -> None:
        """Turn to the file that is named now, and read it with these settings."""
        self._start(None)
        self._opened = self._file
        self.set(**{name: settings.get(name, "") for name in _READING})

    def _earlier_reading(self) -> Settings:
        """Find the settings with which this very table was read before, if it was."""
        for file, work in WorkingFile.all().items():
            settings = work.settings | {"sheet": work.sheet}
            reading: Any = [None if (one := settings.get(n, "")) == "" else one for n in _READING]
            if Path(work.source).name in ("", self._file.name):
                with suppress(CalibkitError), warnings.catch_warnings(action="ignore"):
                    if WorkingFile.of(self._file, load_table(self._file, *reading)) == file:
                        return settings
        return {}

    @property
    def _file(self) -> Path:
        typed = self.controls["file"].value.strip().strip("\"'“”")  # "Copy as path" adds quotes
        return Path(typed).expanduser() if typed else data_path("samples", "tickets.csv")

    def _describe(self, **values: object) -> View:
        """Read the file, and offer its columns. Another table gets its own work and settings."""
        if self._file != self._opened and os.path.isfile(self._file):
            self._open(self._earlier_reading())
        table, settings = self._load(), Settings()
        if (work := WorkingFile.of(self._file, table)) != self.work:
            kind = _KIND_OF.get(self._file.suffix.lower(), ".csv")
            settings = {**_FRESH, "kind": kind} | work.read().settings
            self._start(work)
            if settings.get("header", header := self.controls["header"].value) != header:
                self.set(header=settings["header"])
                table = self._load()
        self._table = table
        self._offer(table.header, settings)
        rows = counted(len(table.rows), "row")
        return View(f"{table.name} has {rows}, and the columns {some(table.header, 20)}.")

    def _offer(self, names: list[str], settings: Settings) -> None:
        """Put a table's columns in the menus, and give the controls these `settings`."""
        values = {n: self.controls[n].value for n in _FRESH} | settings
        self.settling = True
        for name, more in (("text_column", []), ("label_column", ["none"])):
            self.controls[name].options = options = tuple(dict.fromkeys([FOUND, *more, *names]))
            values[name] = values[name] if values[name] in options else FOUND
        self.set(**values)

    def _settings(self) -> Settings:
        return {n: one.value for n, one in self.controls.items() if n not in ("file", "sheet")}

    def _flags(self) -> dict[str, Any]:
        values = {n: one.value for n, one in self.controls.items() if n not in ("file", "kind")}
        return {name: value for name, value in values.items() if value not in (None, "", FOUND)}

    def _load(self) -> Table:
        reading = {name: value for name, value in self._flags().items() if name in _READING}
        return load_for(TableJob(self._file, **reading), self._file, reading.get("sheet"))

    def _state(self) -> object:
        """Collect all that decides a result."""
        changed = self._file.stat().st_mtime_ns if os.path.isfile(self._file) else None
        choices = self.work.read().choices if self.work else []
        controls = [control.value for control in self.controls.values()]
        return changed, controls, [(c.text, c.label, c.given, c.edit or "") for c in choices]

    def _job(self) -> tuple[Prompter, WorkingFile, dict[str, Any]]:
        """Make the input's job with the labels chosen here, and give its working file and flags."""
        self.notes.value, self.output.value = "", self._describe().html()
        assert self.work
        table, work = self._table, self.work.read()
        self._notice_label_column(work)
        flags = self._flags()
        named = named_classes(flags.get("labels"))
        if named and not returned(replace(table)) and not columns.may_have_labels(table, named):
            flags.setdefault("label_column", "none")
        if digest(self._file) in (self._accepted, work.accepted):
            flags["accept_edits"] = True
        if table.delimiter in ";|":
            flags["separator"] = table.delimiter  # so that it opens in the Excel that saved it
        path = self._file.absolute()
        job = TableJob(path, examples=path, model=self.model, log=Log(self.notes), **flags)
        data = read_dataset(job, work.amend, table)
        # New labels would change the draw of examples, and then every text would be scored again.
        same = all(work.settings.get(n) == self.controls[n].value for n in _DECIDE_EXAMPLES)
        if work.choices and same:
            pool = {identity(one.values): one for one in data.pool}
            shown = [pool[text] for text in map(identity, work.examples) if text in pool]
            data = replace(data, marked=shown)
        flags |= {"model": self.model.name} | model_options(self.model)
        return Prompter(data, job), self.work, flags

    def _notice_label_column(self, work: Work) -> None:
        """Leave the choice of no label column behind, once the table has gained one."""
        if self.controls["label_column"].value == "none" and work.filled is not None:
            header, classes = self._table.header, named_classes(self.controls["labels"].value)
            earlier = [n for n, name in enumerate(header) if name in work.filled]
            if (gained := columns.gold_column(self._table, earlier, classes)) is not None:
                self.set(label_column=header[gained])

    def _out(self, prompter: Prompter, work: WorkingFile, ending: str) -> Path:
        """Name a result after its input, and after its sheet if the workbook has several."""
        table = prompter.data.table
        several = getattr(table.origin, "one_of_several", False)
        sheet = re.sub(r"\W+", "_", f" {sheet_of(table)}") if several else ""
        stem = self._file.stem.removesuffix("_classified").removesuffix(sheet)
        return work.beside(f"{stem}{sheet}_{ending}")

    def _accept_edits(self) -> View:
        self._accepted = digest(self._file)  # the working file keeps it once there is a result
        return self._classify()

    def _preview(self) -> View:
        prompter = self._job()[0]
        prompt = prompter.render(next(filter(any, prompter.data.inputs)))
        return View("The exact prompt for the first row:", prompt=prompt)

    def _diagnose(self) -> View:
        prompter, work, _ = self._job()
        out = self._out(prompter, work, "report.html")
        advice = write_report(prompter, out, None, None, in_controls)
        return View(advice, more=transfer.download_link(out))

    def _classify(self) -> View:
        if self._found is None or self._done != self._state() or not self._written.exists():
            self._classify_afresh()  # but not for the second click of two
        return View(f"The result is below, and in {self._written}.")

    def _classify_afresh(self) -> None:
        prompter, work, flags = self._job()
        state, kind = self._state(), self.controls["kind"].value
        out = self._out(prompter, work, f"classified{kind}")
        found, _ = classify(prompter, out, None)
        work.remember(found, self._file, self._settings())
        self._list_earlier()
        self._found, self._done, self._written = found, state, out
        self.result.value = _summary(found, self._file.name)
        path, out = self._file.absolute(), out.absolute()
        if work.read().choices:  # only the result holds those labels, so a command starts there
            table = prompter.data.table
            has_sheets = keeps_workbook(out, table, range(len(table.rows)))
            unneeded = {*_READING, "accept_edits"} - ({"sheet"} if has_sheets else set())
            flags = {name: value for name, value in flags.items() if name not in unneeded}
            path, out = out, out.with_stem(f"{out.stem}_again")
        command = transfer.same_job(path, out, flags)
        self.rows.value = review.predicted_rows(found) + command
        self.review.load(found, work)

    def _learn(self) -> View:
        before = self._found
        self._classify()
        if before is None or self._found is None or before is self._found:
            return View("To teach it more, choose a label for some of the rows above.")
        return review.changed_rows(before, self._found)

    def _download(self) -> View:
        self._classify()
        assert self._found
        self.download.deliver(path := self._written)
        rows = counted(int((self._found.gold >= 0).sum()), "labelled row")
        # The kernel cannot see whether the browser took the file, so there is always a second way.
        small = path.stat().st_size <= transfer.LINK_BYTES
        other = "use the link below" if small else f"take it from {path} in the file browser"
        text = f"{path.name} is ready, with {rows}. If your browser has not saved it, {other}."
        return View(text, more=transfer.download_link(path) if small else "")


def _summary(found: Classified, name: str) -> str:
    """Give the summary as HTML, with a chart of what checking buys after its first sentences."""
    parts = [
        paragraph(text, "part")
        if table is None
        else tabled(text, table.rename_axis(" ").reset_index(), "figures")
        for text, table in summary(found, False, _HOW_TO_SAMPLE)
    ]
    if found.checking and found.checking.helps:
        source = f"{found.prompter.model.name.rpartition('/')[2]} on {name}: 1 run"
        parts.insert(1, plots.checking(found.checking.rest_right, source=source).html())
    return "".join(parts)
