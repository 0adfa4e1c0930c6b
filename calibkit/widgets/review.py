"""The parts of the table panel: its upload button, its rows to label, and its results."""

import base64
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import numpy as np
import pandas as pd
import traitlets

from calibkit.errors import counted
from calibkit.own_data.classify import Classified
from calibkit.widgets.panel import button, paragraph, tabled

UPLOAD_BYTES = 9_000_000
DOUBTFUL_ROWS, SHOWN_ROWS, SHOWN_CHARACTERS = 10, 200, 300


class Upload(anywidget.AnyWidget):
    """A button that calls `receive` with a file's name and its content, or None if it is too large.

    ipywidgets' own button sends a file of any size, and has another interface on Colab.
    """

    _esm = Path(__file__).with_name("js") / "upload.js"
    limit = traitlets.Int(UPLOAD_BYTES).tag(sync=True)

    def __init__(self, receive: Callable[[str, bytes | None], object]) -> None:
        super().__init__()
        self.on_msg(
            lambda _, sent, parts: receive(sent["name"], bytes(parts[0]) if parts else None)
        )


class Review(ipywidgets.VBox):
    """The rows that are most worth a look, each with a menu for its label."""

    def __init__(self, learn: Callable[[], object]) -> None:
        super().__init__()
        self.learn = button("Learn from my labels", learn, layout={"width": "14em"})
        self.menus: dict[int, Any] = {}

    @property
    def labels(self) -> dict[int, str]:
        """What has been chosen, by row of the table."""
        return {row: menu.value for row, menu in self.menus.items() if menu.value}

    def load(self, found: Classified | None) -> None:
        """Show a job's doubtful rows, or nothing."""
        self.menus, self.children = {}, []
        if found is None or not found.prompter.method.learns:
            return
        data, lines = found.prompter.data, []
        order = [n for n in np.argsort(found.ranks) if found.rows[n] not in data.corrected]
        choices = [("(leave it)", ""), *((str(code), code) for code in data.classes.codes)]
        for line, row in answers(found, order[:DOUBTFUL_ROWS]).iterrows():
            said = f"predicted {row['predicted']}, confidence {row['confidence']}"
            if row["label"]:
                said += f", labelled {row['label']}"
            menu = ipywidgets.Dropdown(options=choices, description=f"Line {row['line']}")
            menu.layout.flex, self.menus[int(str(line))] = "none", menu
            text = ipywidgets.HTML(paragraph(f"{row['text']} ({said})", "text"))
            lines.append(ipywidgets.HBox([menu, text]).add_class("doubtful"))
        title = ipywidgets.HTML("<b>These rows are most worth a look. Label any of them.</b>")
        self.children = [title, *lines, self.learn]


def answers(found: Classified, places: Any) -> pd.DataFrame:
    """Some of a job's rows, for reading. The index is their row in the table."""
    data, rows = found.prompter.data, {}
    names = [*data.classes.codes, *data.strays, ""]
    for place in places:
        row, proba = found.rows[place], found.proba[place]
        text = " | ".join(data.inputs[row])
        rows[row] = {
            "line": data.table.lines[row],
            "text": text[:SHOWN_CHARACTERS] + ("…" if len(text) > SHOWN_CHARACTERS else ""),
            "label": names[found.gold[place]],
            "predicted": names[proba.argmax()],
            "confidence": f"{proba.max():.0%}",
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def predicted_rows(found: Classified) -> str:
    """The first rows with their answers, as HTML."""
    count = min(len(found.rows), SHOWN_ROWS)
    title = "The rows" if count == len(found.rows) else f"The first {count} rows"
    return tabled(title, answers(found, range(count)), "rows")


def changed_rows(before: Classified, after: Classified) -> str:
    """The predictions that new labels have changed, as HTML."""
    old, new = (
        np.array(one.prompter.data.classes.codes)[one.proba.argmax(axis=1)]
        for one in (before, after)
    )
    places = np.flatnonzero((old != new) & (after.gold < 0))
    title = f"Your labels changed {counted(len(places), 'other answer')}."
    if not len(places):
        return paragraph(title, "changed")
    table = answers(after, places[:SHOWN_ROWS]).drop(columns="label")
    table.insert(2, "was", old[places[:SHOWN_ROWS]])
    return tabled(title, table, "changed")


def download_link(path: Path) -> str:
    """A link that holds the file, as HTML."""
    content, name = base64.b64encode(path.read_bytes()).decode(), escape(path.name)
    return (
        f'<a download="{name}" href="data:application/octet-stream;base64,{content}" '
        f'style="font-weight:bold;text-decoration:underline">Download {name}</a>'
    )


def same_job(command: str, path: Path, out: Path, options: Mapping[str, Any]) -> tuple[str, str]:
    """A job as a command and as Python. Their paths are whole, so that they run in any folder."""
    program = shutil.which("calibkit", path=Path(sys.executable).parent) or "calibkit"
    words = [program, command, *([str(path)] if command == "classify" else []), "--out", str(out)]
    for key, value in options.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", str(value)]
    given = "".join(f"    {key}={value!r},\n" for key, value in options.items())
    job = f"job = calibkit.TableJob(\n    {str(path)!r},\n{given})"
    return shlex.join(words), f"import calibkit\n\n{job}\nprint(job.{command}({str(out)!r}))"
