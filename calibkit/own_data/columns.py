"""Which column is the text, and which the label."""

from collections.abc import Collection
from itertools import islice
from statistics import mean

from calibkit.errors import CalibkitError, some, unknown
from calibkit.own_data.labels import canonical
from calibkit.tables import Table
from calibkit.tables.layout import LABEL_NAMES, TEXT_NAMES, repeats
from calibkit.tables.table import NUMBER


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
    index = find(table, wanted)
    if index is None:
        raise unknown(f"column of {table.name},", wanted, table.header, ", or a number from 1")
    return index


def namesake(table: Table, other: Table, index: int) -> int | None:
    """The column that has the same name as one of another table."""
    name = other.header[index]
    return None if index in other.unnamed or name.isdigit() else find(table, name)


def text_column(table: Table, taken: Collection[int] = ()) -> int:
    samples = _samples(table, taken)
    wordy = {
        index: values
        for index, values in samples.items()
        if not all(NUMBER.fullmatch(value) for value in values)
    }
    prose = [i for i, values in wordy.items() if mean(len(v.split()) for v in values) >= 3]
    varied = [index for index, values in wordy.items() if not repeats(values)]
    named = [i for i in wordy if table.header[i].casefold() in TEXT_NAMES]
    # A column called "review" may hold "good" and "bad", beside the real text.
    named = [index for index in named if index in prose or not prose]
    for candidates in (named, prose, [i for i in prose if i in varied], prose or varied, [*wordy]):
        if len(candidates) == 1:
            return candidates[0]
        if candidates is named and named:
            break
    raise _ask(table, "text", "--text-column")


def label_column(table: Table, taken: Collection[int]) -> int:
    samples = _samples(table, taken)
    named = [index for index in samples if table.header[index].casefold() in LABEL_NAMES]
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
        if 2 * sum(canonical(value) in classes for value in values) > len(values)
        and not table.header[index].startswith("predicted")
    ]
    named = [index for index in found if table.header[index].casefold() in LABEL_NAMES]
    if len(named or found) > 1:
        raise _ask(table, "labels", "--label-column")
    return next(iter(named or found), None)


def _samples(table: Table, taken: Collection[int]) -> dict[int, list[str]]:
    """Up to 1,000 filled cells of each column that is still free."""
    skipped = {*taken, *(index for spill in table.spill.values() for index in spill)}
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
