"""An output of `classify` that comes back: which columns are ours, and which cells were typed."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from calibkit.errors import CalibkitError
from calibkit.migrations import outputs_1, outputs_2
from calibkit.own_data.classes import without_marks
from calibkit.own_data.slips import BLANK, Changes
from calibkit.prompts import canonical
from calibkit.tables import Table, record
from calibkit.tables.record import (
    RECORD,
    ROLES,
    SOURCES,
    TAG,
    Entry,
    Findings,
    Record,
    Values,
    as_number,
    column_tag,
    label_tag,
    text_tag,
    usual_names,
)
from calibkit.tables.write import unmarked


@dataclass(frozen=True)
class Returned:
    """A table with what its records say. A row that the user has added has no record."""

    table: Table
    columns: dict[str, int]
    """A map from each output column's usual name, such as `final`, to its position."""

    roles: dict[str, list[int]]
    """The user's columns in each of `ROLES`."""

    records: list[Record | None]

    @cached_property
    def codes(self) -> list[str]:
        """The earlier job's classes, including any whose `p_` column has been deleted."""
        used = [name for name, index in self.columns.items() if any(self.table.column(index))]
        codes = {label_tag(name[2:]): name[2:] for name in used if name.startswith("p_")}
        for field in ("predicted", "final"):
            for one, cell in zip(self.records, self.table.column(self.columns[field]), strict=True):
                if one and canonical(cell) and getattr(one, field) == label_tag(cell):
                    codes.setdefault(label_tag(cell), unmarked(cell))
        return list(codes.values())

    @property
    def had_labels(self) -> bool:
        """Whether a column of the user's held labels."""
        return any(one and one.given != BLANK for one in self.records)

    def entries(
        self, given: list[str] | None, texts: list[Values], named: Collection[str]
    ) -> list[Entry]:
        """Find each row's label. `given` is the label column, and `named` the known classes."""
        table, tags = self.table, list(map(text_tag, texts))
        self._check_order(tags)
        cells = {} if given is None else {"given": given}
        cells |= {name: table.column(self.columns[name]) for name in ("predicted", "final")}
        cells = {name: self._as_classes(column) for name, column in cells.items()}
        Changes(table, self.records, cells).check_moved()
        named = {*named, *map(canonical, self.codes)}
        cells = {name: without_marks(table.name, column, named) for name, column in cells.items()}
        changes = Changes(table, self.records, cells)
        changes.check_renamed(self.codes)
        changes.check_gone(self.codes)
        rows = zip(table.lines, self.records, texts, cells["final"], strict=True)
        if lines := [
            n for n, one, text, final in rows if canonical(final) and not (one or any(text))
        ]:
            raise CalibkitError(
                f"{table.at(lines)}: final has a label but the row has no text, as if a cell was "
                "inserted above and the rest shifted down. Undo that, or clear this cell."
            )
        given = cells.get("given", [""] * len(tags))
        entries = list(
            map(_entry, self._own_records(tags), given, cells["predicted"], cells["final"])
        )
        if lines := [n for n, one in zip(table.lines, entries, strict=True) if one is None]:
            raise CalibkitError(
                f"{table.at(lines)}: two different labels were typed in one row, so there is no "
                "telling which is newer. Make them agree, or clear one."
            )
        return [one for one in entries if one]

    def _as_classes(self, cells: list[str]) -> list[str]:
        """Undo a spreadsheet's change of a class such as 007 into 7, where only one class fits."""
        known, numbers = set(map(label_tag, self.codes)), Counter(map(as_number, self.codes))
        classes = {as_number(one): one for one in self.codes if numbers[as_number(one)] == 1}
        odd = {cell for cell in set(cells) if label_tag(cell) not in known}
        return [classes.get(as_number(cell), cell) if cell in odd else cell for cell in cells]

    def _own_records(self, tags: list[str]) -> Iterator[Record | None]:
        """Give each row's record. A copy of a row, with another text, inherits no correction."""
        pairs = list(zip(self.records, tags, strict=True))
        originals = {one for one, tag in pairs if one and one.text == tag}
        for one, tag in pairs:
            copied = one and one.text != tag and one in originals
            yield one._replace(entry=Entry(fair=True)) if one and copied else one

    def _check_order(self, now: list[str]) -> None:
        """Refuse a table in which records stand beside other rows' texts."""
        then = [one and one.text for one in self.records]
        known, present = set(then), set(now)
        rows = zip(self.table.lines, now, then, strict=True)
        if lines := [n for n, new, old in rows if new != old and new in known and old in present]:
            raise CalibkitError(
                f"{self.table.at(lines)}: our columns belong to another row's text, as if some "
                "columns had been shifted, or sorted without the others. Undo that, and sort with "
                "all the columns selected."
            )


def _entry(old: Record | None, given: str, predicted: str, final: str) -> Entry | None:
    """Find a row's label from its newest edit, or give None if two new edits disagree."""
    if old is None:
        old = Record(Entry(fair=True), 0, 0, "", label_tag(given), BLANK, BLANK, "")
    cells = ((given, old.given), (final, old.final), (predicted, old.predicted))
    typed = [cell for cell, was in cells if canonical(cell) and label_tag(cell) != was]
    if len(set(map(label_tag, typed))) > 1:
        return None
    undone = old.entry.corrected and not canonical(final)
    label = typed[0] if typed else final if old.entry.corrected and not undone else given
    has_label = bool(canonical(label))
    checked = bool(typed) or (old.entry.checked and has_label and not undone)
    return old.entry._replace(
        label=unmarked(label),
        given=given,
        fair=old.entry.fair and has_label,
        checked=checked,
        corrected=label_tag(label) != label_tag(given),
        edit=f"{old.final} {label_tag(label)}" if checked or undone else "",
    )


def record_columns(table: Table) -> list[int]:
    """Find the columns that hold records, whatever their names. There may be copies."""
    named = [n for n, name in enumerate(table.header) if name.casefold().startswith(RECORD)]
    cells = chain(*map(enumerate, table.rows[:100]), ((n, r[n]) for n in named for r in table.rows))
    return sorted({n for n, cell in cells if record.ANY_VERSION.match(cell)})


def returned(table: Table) -> Returned | None:
    """Read the records of an earlier output, and restore the table as it was first read."""
    found = _recorded(table) or outputs_1.findings(table)
    if found is None:
        return None
    back = Returned(table, *found)
    others = [index for name, index in back.columns.items() if name not in ("predicted", "final")]
    rows = zip(table.lines, table.rows, back.records, strict=True)
    if lines := [n for n, row, one in rows if not one and any(row[at].strip() for at in others)]:
        raise CalibkitError(
            f"{table.at(lines)}: the cell under "
            f"{RECORD if RECORD in back.columns else 'final_source'} is not what we wrote. If a "
            "cell above it was deleted and the rest shifted up, undo that. If only this one was "
            "changed, restore it, or clear the row's cells from predicted on."
        )
    if table.origin is None:  # a text file, in which we marked what could run as a formula
        table.rows = [tuple(map(unmarked, row)) for row in table.rows]
    table.ours, table.spill = set(back.columns.values()), {}
    if spill := back.roles["spill"]:  # a column, and those that it ran into
        first, *rest = sorted(spill, key=lambda index: _unnamed_number(table, index))
        # In a workbook they still have no names, and so get others if a column is inserted.
        table.spill = {first: sorted(n for n in table.unnamed if n > first) or rest}
    return back


def _unnamed_number(table: Table, index: int) -> int:
    return int(n[1]) if (n := re.fullmatch(r"column (\d+)", table.header[index])) else 0


def _recorded(table: Table) -> Findings | None:
    """Find our columns, the roles of the user's and each row's record, if there are records."""
    if not (candidates := record_columns(table)):
        return None
    for index in candidates:
        records = _records(table, index)
        layouts = {one.columns for one in records if one}
        tags = {one[n : n + TAG] for one in layouts for n in range(0, len(one), TAG)}
        if column_tag(RECORD, table.header[index]) in tags:
            break
    else:
        raise _missing(table, RECORD)
    names = list(enumerate(table.header))
    roles = {role: [n for n, name in names if column_tag(role, name) in tags] for role in ROLES}
    columns = {
        usual: index
        for index, name in names
        for usual in usual_names(name)
        if column_tag(usual, name) in tags and _fits(table, index, usual, records)
    }
    for name in {"predicted", "final"} - set(columns):  # a correction may have gone with it
        raise _missing(table, name)
    return columns, roles, records


def _records(table: Table, index: int) -> list[Record | None]:
    cells = table.column(index)
    versions = {int(found[1]) for found in map(record.ANY_VERSION.match, cells) if found}
    if max(versions) > record.VERSION:
        raise CalibkitError(f"{table.name} was written by a newer calibkit. Upgrade to read it.")
    return outputs_2.upgrade(table, index, list(map(record.parse, cells)))


def _fits(table: Table, index: int, role: str, records: list[Record | None]) -> bool:
    """Say whether a column mostly holds what we wrote, and so is ours and not a namesake."""

    def as_written(cell: str, old: Record) -> bool:
        if role == "final_source":
            return cell.strip().startswith(SOURCES)
        if role == "review_rank":
            return old.rank in (as_number(cell), as_number(re.sub(r"\D", "", cell)))
        highest = role == "confidence" or old.predicted == label_tag(role[2:])
        least = old.confidence - 6 if highest else 0  # a spreadsheet may round to one decimal
        return least <= 100 * as_number(cell) <= old.confidence + 6

    if role in ("predicted", "final", RECORD):
        return True
    rows = zip(table.rows[:500], records, strict=False)
    verdicts = [as_written(row[index], old) for row, old in rows if old and row[index]]
    return sum(verdicts) >= 0.8 * len(verdicts)


def _missing(table: Table, name: str) -> CalibkitError:
    return CalibkitError(
        f"{table.name} is an output of ours, but its column {name} was deleted or renamed, so "
        "corrections could be missed. Put it back under the name that it had."
    )
