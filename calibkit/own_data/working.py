"""The panel's working file: all that it knows of one input and sheet, and nothing else does.

Labels are kept by their rows' texts, so they still apply when the input is sorted or gains rows.
"""

import os
import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from calibkit.errors import CalibkitError, counted, warn
from calibkit.files import fingerprint, ignored_folder, name_of, replacing
from calibkit.own_data.classify import Classified
from calibkit.own_data.record import Entry, Values, identity, label_tag

FOLDER = Path("my_tables")
"""Uploads, working files and results are kept here, so that no label is lost with the kernel."""

VERSION = 1
Settings = dict[str, bool | int | str]


class Choice(BaseModel):
    """A label that was chosen for a text, whose cell in the label column then held `given`."""

    text: Values
    label: str
    given: str
    fair: bool = False
    """Whether it may serve to measure accuracy, as those of a whole random sample do."""


class Work(BaseModel):
    """A working file's content."""

    format_version: int = VERSION
    settings: Settings = {}
    """The controls, at the last result."""

    choices: list[Choice] = []
    examples: list[Values] = []
    """The last result's prompt, which is kept so that no text is scored again."""

    sample: list[Values] = []
    """The random sample that the last result asked to have labelled."""

    def amend(self, texts: list[Values], entries: list[Entry]) -> list[Entry]:
        """A table's entries with the chosen labels, unless its label column has a newer one."""
        choices, used, amended = {identity(one.text): one for one in self.choices}, set(), []
        sample = set(map(identity, self.sample))
        for key, entry in zip(map(identity, texts), entries, strict=True):
            choice = choices.get(key)
            if choice and label_tag(entry.given) in map(
                label_tag, ("", choice.given, choice.label)
            ):
                used.add(key)
                corrected = label_tag(choice.label) != label_tag(entry.given)
                entry = entry._replace(label=choice.label, checked=True, corrected=corrected)
                entry = entry._replace(fair=entry.fair or choice.fair)
            amended.append(entry._replace(sample=len(sample)) if key in sample else entry)
        if unused := [one.text[0][:40] for key, one in choices.items() if key not in used]:
            warn(
                f"Kept but not used: {counted(len(unused), 'label')} of yours, such as that of "
                f"{unused[0]!r}. The file no longer has the text, or has a newer label for it."
            )
        return amended


class WorkingFile:
    """The working file of an input and sheet. It is read afresh each time, and written whole."""

    def __init__(self, source: Path, sheet: str) -> None:
        whole, here = source.resolve(), Path.cwd().resolve()
        place = whole.relative_to(here) if whole.is_relative_to(here) else whole
        name = re.sub(r"\W+", "_", f"{name_of(source)} {sheet}".strip())[:40]
        self.folder = FOLDER / f"{name}_{fingerprint([os.fspath(place), sheet])[:8]}"
        self.path = self.folder / "work.json"

    def read(self) -> Work:
        """What it holds, which is nothing at first."""
        try:
            work = Work.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return Work()
        except ValidationError:
            work = None
        if work is None or work.format_version > VERSION:
            raise CalibkitError(
                f"{self.path} is damaged, or was written by a newer calibkit. Upgrade, or move it "
                "away to start afresh."
            )
        return work

    def beside(self, name: str) -> Path:
        """A place for a result of this work."""
        ignored_folder(FOLDER)
        return ignored_folder(self.folder) / name

    def choose(self, text: Values, label: str, given: str) -> None:
        """Save a text's label. An empty one undoes the choice."""
        work = self.read()
        same = [one for one in work.choices if identity(one.text) == identity(text)]
        work.choices = [one for one in work.choices if one not in same]
        if label:
            fair = any(one.fair for one in same)
            work.choices.append(Choice(text=text, label=label, given=given, fair=fair))
        self._write(work)

    def remember(self, found: Classified, settings: Settings) -> None:
        """Save what the next result needs to know of this one."""
        work, data = self.read(), found.prompter.data
        work.settings, work.examples = settings, [one.values for one in found.prompter.shown]
        work.sample = [data.inputs[row] for row in sorted(found.sample)]
        fair = {identity(one.values) for one in data.fair}
        for choice in work.choices:
            choice.fair |= identity(choice.text) in fair
        self._write(work)

    def _write(self, work: Work) -> None:
        with replacing(self.beside(self.path.name)) as scratch:
            scratch.write_text(work.model_dump_json(indent=1), encoding="utf-8")
