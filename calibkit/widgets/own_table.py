"""The widget for a user's own file."""

import base64
import io
import shlex
import tempfile
from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets

from calibkit.errors import CalibkitError
from calibkit.files import data_path, replacing
from calibkit.models import Model
from calibkit.own_data import TableJob
from calibkit.tables import load_table
from calibkit.widgets.panel import Panel, View, boxed, button, menu, model_options, text_box

UPLOAD_BYTES = 9_000_000
"""Jupyter drops messages of over about 10 MB without a word (ipywidgets #2522)."""

_FOUND = "(find it)"


def uploads(value: Any) -> list[dict[str, Any]]:
    """An upload button's files. Colab has ipywidgets 7, which gives a dictionary by name."""
    if isinstance(value, dict):
        return [{"name": name, "content": sent["content"]} for name, sent in value.items()]
    return list(value)


class _Log(io.StringIO):
    """Shows notes and a progress bar in a widget, as a terminal would."""

    def __init__(self, widget: Any) -> None:
        super().__init__()
        self._widget = widget

    def write(self, text: str) -> int:
        super().write(text)
        lines = [line.rpartition("\r")[2] for line in self.getvalue().strip("\n").split("\n")]
        self._widget.value = boxed("\n".join(lines), "log")
        return len(text)


class TablePanel(Panel):
    """Upload or name a file, preview the prompt, diagnose, classify and download."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._folder = tempfile.TemporaryDirectory(prefix="calibkit-")
        self._uploaded: Path | None = None
        self.upload = ipywidgets.FileUpload(description="Upload")
        self.notes, self.download = ipywidgets.HTML(), ipywidgets.HTML()
        controls = {
            "file": text_box("File", hint="a path; leave empty for the sample, tickets.csv"),
            "sheet": text_box("Sheet", hint="only if a workbook has several"),
            "encoding": text_box("Encoding", hint="only if letters look wrong, such as cp1251"),
            "text_column": menu("Text column", [_FOUND]),
            "label_column": menu("Label column", [_FOUND]),
            "labels": text_box("Labels", hint="optional: a,b or 0=bad,1=good"),
            "shots": menu(
                "Examples",
                {"8, or one a class": None, "none (name the labels)": 0, "4": 4, "16": 16},
            ),
            "kind": menu("Save as", [".csv", ".xlsx", ".tsv", ".jsonl"]),
        }
        self._separator = ","
        super().__init__(controls, self._describe, "Upload a table, and press Classify.")
        actions = {"Preview": self._preview, "Diagnose": self._diagnose, "Classify": self._classify}
        self.buttons = {name: button(name, partial(self.show, do)) for name, do in actions.items()}
        limit = ipywidgets.Label(
            f"Up to {UPLOAD_BYTES // 10**6} MB. For a larger file, type its path."
        )
        top, buttons = (
            ipywidgets.HBox([self.upload, limit]),
            ipywidgets.HBox([*self.buttons.values()]),
        )
        self.children = [
            self.hint,
            top,
            *controls.values(),
            buttons,
            self.status,
            self.notes,
            self.download,
            self.output,
        ]
        self.upload.observe(lambda change: self.show(self._receive), "value")

    def show(self, action: Callable[[], View]) -> None:
        self.notes.value = self.download.value = ""
        super().show(action)

    def _receive(self) -> View:
        (sent,) = uploads(self.upload.value)
        if len(sent["content"]) > UPLOAD_BYTES:
            raise CalibkitError("That file is over the upload limit. Type its path instead.")
        self._uploaded = Path(self._folder.name, "uploads", Path(sent["name"]).name)
        self._uploaded.parent.mkdir(exist_ok=True)
        with replacing(self._uploaded) as scratch:
            scratch.write_bytes(sent["content"])
        self.set(file=self._uploaded.name, sheet="", encoding="")
        return self._describe()

    @property
    def _name(self) -> str:
        """The file as the user knows it."""
        return str(Path(self.controls["file"].value.strip() or "data/samples/tickets.csv"))

    @property
    def _path(self) -> Path:
        if not self.controls["file"].value.strip():
            return data_path("samples", "tickets.csv")
        if self._uploaded and self._name == self._uploaded.name:
            return self._uploaded
        return Path(self._name).expanduser()

    def _flags(self) -> dict[str, Any]:
        names = ("sheet", "encoding", "text_column", "label_column", "labels", "shots")
        values = {name: self.controls[name].value for name in names}
        if self.controls["kind"].value == ".csv" and self._separator not in ",\t":
            values["separator"] = self._separator  # so that it opens in the Excel that saved it
        return {name: value for name, value in values.items() if value not in (None, "", _FOUND)}

    def _job(self) -> TableJob:
        examples = (
            None if self._flags().get("shots") == 0 and "labels" in self._flags() else self._path
        )
        return TableJob(
            self._path, examples=examples, model=self.model, log=_Log(self.notes), **self._flags()
        )

    def _describe(self, **values: object) -> View:
        flags = self._flags()
        table = load_table(self._path, flags.get("sheet"), encoding=flags.get("encoding"))
        self._separator, self.settling = table.delimiter, True
        for name in ("text_column", "label_column"):
            if self.controls[name].options != (_FOUND, *table.header):
                self.controls[name].options = (_FOUND, *table.header)
                self.controls[name].value = _FOUND
        self.settling = False
        text = (
            f"{table.name} has {len(table.rows):,} rows, and the columns {', '.join(table.header)}."
        )
        return View(text, prompt=self._equivalent("classify", self._output_name()))

    def _output_name(self) -> str:
        return f"{self._path.stem}_classified{self.controls['kind'].value}"

    def _preview(self) -> View:
        return View("The exact prompt for the first row:", prompt=self._job().preview())

    def _diagnose(self) -> View:
        return self._run("diagnose", f"{self._path.stem}_report.html")

    def _classify(self) -> View:
        return self._run("classify", self._output_name())

    def _run(self, command: str, name: str) -> View:
        out = Path(self._folder.name, name)
        summary = getattr(self._job(), command)(out).replace(str(out), name)
        content = base64.b64encode(out.read_bytes()).decode()
        self.download.value = (
            f'<a download="{escape(name)}" href="data:application/octet-stream;base64,{content}" '
            f'style="font-weight:bold;text-decoration:underline">Download {escape(name)}</a>'
        )
        text, _, tables = summary.partition("\n\n")
        return View(
            text, prompt="\n\n".join(filter(None, [tables, self._equivalent(command, name)]))
        )

    def _equivalent(self, command: str, out: str) -> str:
        examples = {"examples": self._name} if self._job().examples or command == "diagnose" else {}
        given = examples | self._flags() | {"model": self.model.name} | model_options(self.model)
        if command == "diagnose":
            given.pop("separator", None)
        words = [
            "calibkit",
            command,
            *([self._name] if command == "classify" else []),
            "--out",
            out,
        ]
        for key, value in given.items():
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
        arguments = ", ".join([repr(self._name), *(f"{key}={v!r}" for key, v in given.items())])
        return (
            f"The same as a command:\n{shlex.join(words)}\n\n"
            f"The same in Python:\ncalibkit.TableJob({arguments}).{command}({out!r})"
        )
