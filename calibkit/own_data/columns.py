"""Which columns of a table hold the text and the label."""

import re
from collections.abc import Collection
from itertools import islice
from statistics import mean
from typing import NamedTuple

from calibkit.errors import CalibkitError, counted, some, unknown
from calibkit.prompts import canonical
from calibkit.tables import Table
from calibkit.tables.layout import LABEL_NAMES, TEXT_NAMES, repeats
from calibkit.tables.table import NUMBER

_STAMP = re.compile(r"(?=[!-~]*\d)[!-~]+|[\w ,./-]{0,30}\d{4}[\w ,./-]{0,12}(\d:\d\d.{0,24})?")
"""An id or a number, which is one word with a digit, or else a date with its time."""

_NOTES = re.compile(r"(?i)\b(notes?|remarks?|comments?|todo|memo)\b")


class Columns(NamedTuple):
    """A table's columns for the template's fields, and for the label if it has one."""

    fields: list[int]
    label: int | None

    def describe(self, table: Table) -> str:
        """A line that tells the user which were taken."""
        texts = some([repr(table.header[index]) for index in self.fields])
        labels = "no labels" if self.label is None else f"labels from {table.header[self.label]!r}"
        return f"{table.name}: {counted(len(table.rows), 'row')}, text from {texts}, {labels}."


def choose(
    table: Table,
    source: Table | None,
    fields: list[str],
    text: str | int | None,
    label: str | int | None,
    known: Collection[str] = (),
) -> tuple[Columns, Columns]:
    """The columns of the input `table`, and of the `source` of examples, which may be the same.

    If the source is an output of ours, its classes are `known`.
    """

    def field(of: Table, name: str, taken: list[int]) -> int:
        if name != "text":
            return pick(of, name)
        if text is not None and (of is table or str(text).isdigit()):
            return pick(of, text)
        return text_column(of, [*taken, *(pick(of, one) for one in fields if one != "text")])

    teacher = source or table
    taken = [] if label is None else [pick(teacher, label)]
    mine = theirs = [field(table, name, taken if teacher is table else []) for name in fields]
    if teacher is not table:
        pairs = zip(fields, [namesake(teacher, table, index) for index in mine], strict=True)
        theirs = [field(teacher, name, taken) if same is None else same for name, same in pairs]
    if taken or not source:
        found = next(iter(taken), None)
    elif known:  # its `final` column can stand in, if it has no labels of its own
        found = gold_column(source, theirs, set(map(canonical, known)))
    else:
        found = label_column(source, theirs)
    if found in theirs:
        raise CalibkitError("The text and the label are the same column. Choose two columns.")
    if text is not None and "text" not in fields:
        raise CalibkitError("The template has no {text} for --text-column to fill. Drop one.")
    own = found if teacher is table or found is None else namesake(table, teacher, found)
    return Columns(mine, None if own in mine else own), Columns(theirs, found)


def find(table: Table, wanted: str | int) -> int | None:
    """A column by its name, in any letter case, or else by its number from 1."""
    if isinstance(wanted, str):
        for same in (str, str.casefold):
            found = [i for i, name in enumerate(table.header) if same(name) == same(wanted.strip())]
            if len(found) > 1:
                raise CalibkitError(f"{table.name} has several columns {wanted!r}. Give a number.")
            if found:
                return found[0]
    numbers = {str(index + 1): index for index in range(len(table.header))}
    return numbers.get(str(wanted).strip())


def pick(table: Table, wanted: str | int) -> int:
    """A column that must be there."""
    index = find(table, wanted)
    if index is None:
        raise unknown(f"column of {table.name},", wanted, table.header, ", or a number from 1")
    return index


def namesake(table: Table, other: Table, index: int) -> int | None:
    """The column that has the same name as one of another table."""
    name = other.header[index]
    return None if index in other.unnamed or name.isdigit() else find(table, name)


def text_column(table: Table, taken: Collection[int] = ()) -> int:
    """The one column that is plainly the text."""
    samples = _samples(table, taken)
    wordy = {
        index: values
        for index, values in samples.items()
        if _name(table, index) not in LABEL_NAMES or not repeats(values)
        if _name(table, index) in TEXT_NAMES or not all(map(_STAMP.fullmatch, values))
    }
    prose = [i for i, values in wordy.items() if mean(len(v.split()) for v in values) >= 3]
    varied = [index for index, values in wordy.items() if not repeats(values)]
    named = [i for i in wordy if _name(table, i) in TEXT_NAMES]
    # A column called "review" may hold "good" and "bad", beside the real text.
    named = [index for index in named if index in prose or not prose]
    for candidates in (named, prose, [i for i in prose if i in varied], prose or varied, [*wordy]):
        if len(candidates) == 1:
            return candidates[0]
        if candidates is named and named:
            break
    raise _ask(table, "text", "--text-column")


def label_column(table: Table, taken: Collection[int]) -> int:
    """The one column that is plainly the labels."""
    samples = _samples(table, taken)
    named = [index for index in samples if _name(table, index) in LABEL_NAMES]
    for index, values in list(samples.items()):
        sparse = len(values) < min(len(table.rows) / 2, 1000)
        wordy = mean(len(value.split()) for value in values) > 2 and not repeats(values)
        if sparse and (wordy or _NOTES.search(_name(table, index))):
            del samples[index]  # it holds notes
    recurring = [i for i, values in samples.items() if repeats(values) and len(set(values)) > 1]
    ids = [i for i, v in samples.items() if all(map(NUMBER.fullmatch, v)) and len(set(v)) > 2]
    only = list(samples) if len(samples) == 1 and not ids else []
    if len(candidates := named or recurring or only) != 1:
        raise _ask(table, "labels", "--label-column")
    return candidates[0]


def gold_column(table: Table, taken: Collection[int], classes: Collection[str]) -> int | None:
    """The one column that mostly holds these classes, other than an earlier job's answers."""
    found = [
        index
        for index, values in _samples(table, taken).items()
        if _mostly(values, classes) or (table.ours and _name(table, index) in LABEL_NAMES)
        if not table.header[index].startswith("predicted")
    ]
    named = [index for index in found if _name(table, index) in LABEL_NAMES]
    if len(named or found) > 1:
        raise _ask(table, "labels", "--label-column")
    return next(iter(named or found), None)


def has_labels(table: Table, classes: Collection[str]) -> bool:
    """Whether some column holds labels, to judge by its name or by these classes."""
    return any(
        _name(table, index) in LABEL_NAMES or _mostly(values, classes)
        for index, values in _samples(table, ()).items()
    )


def _mostly(values: list[str], classes: Collection[str]) -> bool:
    return 2 * sum(canonical(value) in classes for value in values) > len(values)


def _name(table: Table, index: int) -> str:
    """A column's name, without the keys above it if it was nested."""
    return table.header[index].rpartition(".")[2].casefold()


def _samples(table: Table, taken: Collection[int]) -> dict[int, list[str]]:
    """Up to 1,000 filled cells of each column that is still free."""
    skipped = {*taken, *table.ours, *(index for spill in table.spill.values() for index in spill)}
    free = (index for index in range(len(table.header)) if index not in skipped)
    filled = {
        i: list(islice(filter(None, (row[i].strip() for row in table.rows)), 1000)) for i in free
    }
    return {index: values for index, values in filled.items() if values}


def _ask(table: Table, what: str, flag: str) -> CalibkitError:
    columns = some([f"{number} {name!r}" for number, name in enumerate(table.header, 1)], 20)
    return CalibkitError(
        f"Which column of {table.name} holds the {what}? Give {flag}, by name or number: {columns}."
    )
