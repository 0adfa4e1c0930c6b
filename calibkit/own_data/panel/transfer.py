"""Into and out of the table panel: uploads, downloads, and its job as a command."""

import base64
import shutil
import sys
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from calibkit.lessons.widgets.panel import boxed
from calibkit.own_data.shell import command_line

UPLOAD_BYTES, LINK_BYTES = 9_000_000, 30_000_000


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


class Download(anywidget.AnyWidget):
    """Has the browser save a file. It shows nothing, and on a slow page it may not have loaded."""

    _esm = Path(__file__).with_name("js") / "download.js"

    def deliver(self, path: Path) -> None:
        """Have the browser save a file."""
        self.send({"name": path.name}, [path.read_bytes()])


def download_link(path: Path) -> str:
    """Give a link that holds a small file, as HTML."""
    content, name = base64.b64encode(path.read_bytes()).decode(), escape(path.name)
    return (
        f'<a download="{name}" href="data:application/octet-stream;base64,{content}" '
        f'style="font-weight:bold;text-decoration:underline">Download {name}</a>'
    )


def same_job(path: Path, out: Path, options: Mapping[str, Any]) -> str:
    """Give a job as a command and as Python, in HTML. The paths are whole, to run in any folder."""
    program = shutil.which("calibkit", path=Path(sys.executable).parent) or "calibkit"
    words = [program, "classify", str(path), "--out", str(out)]
    options = {"examples": str(path), **options}
    for key, value in options.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", str(value)]
    given = "".join(f"    {key}={value!r},\n" for key, value in options.items())
    job = f"job = calibkit.TableJob(\n    {str(path)!r},\n{given})"
    python = f"import calibkit\n\n{job}\nprint(job.classify({str(out)!r}))"
    return (
        "<details><summary>The same as a command, and in Python</summary>"
        f"{boxed(command_line(words), 'command')}{boxed(python, 'python')}</details>"
    )
