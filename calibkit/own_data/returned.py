"""An output of `classify` that comes back: our columns, its corrections and its prompt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from calibkit.errors import some, warn
from calibkit.files import PathLike
from calibkit.prompts import canonical
from calibkit.tables import Table
from calibkit.tables.write import unmarked, write_back

STEMS = ("predicted", "confidence", "final", "final_source", "review_rank")
_ANSWERS = ("predicted", "final", "final_source")
PREDICTION, LABEL, CORRECTION = "prediction", "label", "correction"
"""What `final_source` says. For a prompt's example it goes on with ", example 3"."""


@dataclass(frozen=True)
class Returned:
    """`columns` has our columns by the names that they have if the user has none of the same."""

    table: Table
    columns: dict[str, int]

    @property
    def codes(self) -> list[str]:
        """The classes that it was classified into."""
        return [name[2:] for name in self.columns if name not in STEMS]

    def cells(self, name: str) -> list[str]:
        """One of our columns."""
        return self.table.column(self.columns[name])

    def marked(self) -> list[int]:
        """The rows that were the prompt's examples, in the prompt's order."""
        marks = (re.search(r"example (\d{1,9})", cell) for cell in self.cells("final_source"))
        return [row for _, row in sorted((int(m[1]), row) for row, m in enumerate(marks) if m)]

    def corrections(self, labels: list[str]) -> dict[int, str]:
        """By row, what the user has typed over our answers, where it is not the row's label."""
        found, overruled, replaced = {}, [], []
        for row, (cells, label) in enumerate(zip(self.table.rows, labels, strict=True)):
            predicted, final, source = (cells[self.columns[name]] for name in _ANSWERS)
            ours = self._predicted(cells) | {""}
            edits = [predicted] if source.startswith(LABEL) else [final, predicted]
            typed = [one for one in edits if canonical(one) not in ours]
            if source.startswith(CORRECTION) and canonical(final):
                typed = [final]
            if typed and canonical(typed[0]) != canonical(label):
                found[row] = typed[0]
                overruled += [self.table.lines[row]] if canonical(label) else []
            elif source.startswith(LABEL) and canonical(final) not in ("", canonical(label)):
                replaced.append(f"line {self.table.lines[row]} had {final!r}")
        if overruled:
            warn(
                f"{self.table.name}, line {some(overruled)}: the correction differs from the "
                "label, and is used. To use the label, clear the row's cell under final."
            )
        if replaced:  # either cell may be the one that was edited
            warn(
                f"{self.table.name}: where the label and final differ, final now follows the label "
                f"({some(replaced, 50)}). If you meant to correct final, correct the label instead."
            )
        return found

    def correct(self, labels: Mapping[int, str], path: PathLike) -> None:
        """Write the table with these rows' labels as corrections."""
        cells = [*zip(self.cells("final"), self.cells("final_source"), strict=True)]
        for row, label in labels.items():
            cells[row] = label, re.sub(r"^\w*", CORRECTION, cells[row][1])
        names = [self.table.header[self.columns[name]] for name in ("final", "final_source")]
        write_back(path, self.table, range(len(cells)), names, cells, self.table.delimiter)

    def _predicted(self, cells: tuple[str, ...]) -> set[str]:
        """What we predicted for a row. The probabilities tell, even if that cell was edited."""
        said = canonical(cells[self.columns["predicted"]])
        try:  # a spreadsheet may have saved them with commas, or as percents
            proba = {
                key: float(cells[index].replace(",", ".").rstrip("% "))
                for key, index in self._proba.items()
                if cells[index]
            }
        except ValueError:
            return {said}
        most = max(proba.values(), default=None)
        best = {key for key, p in proba.items() if p == most}
        return {said} if said in best else best

    @cached_property
    def _proba(self) -> dict[str, int]:
        return {canonical(code): self.columns[f"p_{code}"] for code in self.codes}


def returned(table: Table) -> Returned | None:
    """Our columns, if the table has the whole set. It is then put back as we first read it."""
    columns: dict[str, int] = {}
    for stem in reversed(STEMS):
        named = [n for n, name in enumerate(table.header) if re.fullmatch(rf"{stem}(_\d+)?", name)]
        if not named:
            return None
        # A user's own column of the same name stands before ours.
        columns[stem] = max([n for n in named if n < columns.get("review_rank", n + 1)] or named)
    ours = range(min(columns["predicted"], columns["confidence"]), len(table.header))
    for index in (index for index in ours if table.header[index].startswith("p_")):
        stem = re.sub(r"_\d+$", "", name := table.header[index])
        columns.setdefault(stem if stem in table.header[:index] else name, index)
    if len(columns) < len(STEMS) + 2:
        return None
    if table.origin is None:  # a text file, in which we marked what could run as a formula
        table.rows = [tuple(map(unmarked, row)) for row in table.rows]
    table.ours, first = set(columns.values()), min(columns.values())
    unnamed = [n for n in range(first) if table.header[n] == f"column {n + 1}"]
    table.find_spill(unnamed, first)
    return Returned(table, columns)
