"""The table panel's controls, and messages that speak of them in place of flags."""

import io
import re
from typing import Any

from calibkit.calibration import METHODS
from calibkit.files import PathLike
from calibkit.lessons.widgets.panel import (
    boxed,
    menu,
    text_box,
)
from calibkit.own_data.diagnose import FOR_PROGRAMMERS
from calibkit.tables.write import KINDS

FOUND = "(find it)"
ACCEPT = "Take the changes as corrections"
_CONTROLS = {
    FOR_PROGRAMMERS: "",
    r"Give --label-column, by name or number.*": (
        "Choose it under “Label column”. If no row has a label yet, choose “none” there, and "
        "fill in “Classes”."
    ),
    r"give --label-column none": "choose “none” under “Label column”",
    r"give --calibration (\w+)": r"choose \1 under “Calibration method”",
    r"give --accept-edits": f"press “{ACCEPT}”",
    r"give --shots (\d+)": r"choose \1 under “Examples”",
    r"give --model (\S+)\.": r'write MODEL = "\1" in the first cell of code, and run all cells.',
    r"Add examples, name the labels in the instruction, or choose other words\.": (
        "Label more rows, or give other words under “Classes”."
    ),
    r"give this as --labels": "type this under “Classes”",
    r"Give --examples the table .*": "Paste its texts beneath your labelled table, and open that.",
    r"Give --text-column, by name or number.*": "Choose it under “Text column”.",
    r"with --header or --no-header": "under “First row”",
    r"(shots= or )?--shots": "“Examples”",
    r"--labels": "“Classes”",
    r"--(text|label)-column": lambda flag: f"“{flag[1].capitalize()} column”",
    r"--(sheet|encoding|delimiter)": lambda flag: f"“{flag[1].capitalize()}”",
    r"Write \.csv": "Choose .csv under “Save as”",
    r"give it back with your other flags: .*": "type that path under “File”.",
}


def in_controls(message: str) -> str:
    """Reword a message so that it names the panel's controls, and not flags."""
    for flag, control in _CONTROLS.items():
        message = re.sub(flag, control, message)  # type: ignore[call-overload]
    return message


class Log(io.StringIO):
    """Shows notes and a progress bar in a widget, as a terminal would."""

    def __init__(self, widget: Any) -> None:
        super().__init__()
        self._widget = widget

    def write(self, text: str) -> int:
        super().write(text)
        lines = [line.rpartition("\r")[2] for line in self.getvalue().strip("\n").split("\n")]
        self._widget.value = boxed(in_controls("\n".join(lines)), "log")
        return len(text)


def make_controls(file: PathLike) -> dict[str, Any]:
    """Make the controls, mostly under the names of `TableJob`'s arguments."""
    shots = {"the usual number": "", "none": 0, "4": 4, "16": 16, "32": 32}
    return {
        "file": text_box("File", str(file), "a path; leave empty for the sample, tickets.csv"),
        "sheet": text_box("Sheet", hint="only if a workbook has several"),
        "encoding": text_box("Encoding", hint="only if letters look wrong, such as cp1251"),
        "delimiter": text_box("Delimiter", hint="only if the columns run together, such as @"),
        "header": menu("First row", {FOUND: "", "the columns' names": True, "data": False}),
        "text_column": menu("Text column", [FOUND]),
        "label_column": menu("Label column", [FOUND]),
        "labels": text_box("Classes", hint="if no row has a label: a,b. For codes: 0=bad,1=good"),
        "shots": menu("Examples", shots),
        "calibration": menu("Calibration method", list(METHODS), value="auto"),
        "kind": menu("Save as", KINDS),
    }
