"""Which columns of a table hold the text and the label, and which classes the labels name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations, islice
from statistics import mean
from typing import NamedTuple

from calibkit.errors import CalibkitError, some, unknown, warn
from calibkit.tables import Table
from calibkit.tables.layout import LABEL_NAMES, TEXT_NAMES, repeats
from calibkit.tables.table import NUMBER


class Columns(NamedTuple):
    """A table's columns for the template's fields, and for the label if it has one."""

    fields: list[int]
    label: int | None

    def describe(self, table: Table) -> str:
        """A line that tells the user which were taken."""
        texts = some([repr(table.header[index]) for index in self.fields])
        labels = "no labels" if self.label is None else f"labels from {table.header[self.label]!r}"
        return f"{table.name}: {len(table.rows):,} rows, text from {texts}, {labels}."


def choose(
    table: Table,
    source: Table | None,
    fields: list[str],
    text: str | int | None,
    label: str | int | None,
) -> tuple[Columns, Columns]:
    """The columns of the input `table`, and of the `source` of examples, which may be the same."""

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
    found = taken[0] if taken else label_column(source, theirs) if source else None
    if found in theirs:
        raise CalibkitError("The text and the label are the same column. Choose two columns.")
    if text is not None and "text" not in fields:
        raise CalibkitError("The template has no {text} for --text-column to fill. Drop one.")
    own = found if teacher is table else namesake(table, teacher, found or 0)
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
    """The one column that is plainly the labels."""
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


MAX_CLASSES = 500

GivenLabels = str | Sequence[object] | Mapping[object, str]


def canonical(label: str) -> str:
    """The same for labels that differ only in case or spaces, or as 1 and 1.0."""
    text = _tidy(unicodedata.normalize("NFC", label)).casefold()
    return re.sub(r"^([+-]?\d+)(\.0+|,00?)$", r"\1", text)


def _tidy(label: str) -> str:
    return " ".join(re.sub("[\u200b\ufeff]", "", label).split())


@dataclass(frozen=True)
class Classes:
    """The classes, in the order of the output's columns."""

    codes: list[str]
    """As the user writes them."""

    words: list[str]
    """As the model sees them."""

    @property
    def index(self) -> dict[str, int]:
        """Each class's number, by its canonical spelling."""
        return {canonical(code): number for number, code in enumerate(self.codes)}

    def describe(self, counts: Mapping[int, int]) -> str:
        """The classes, each with its word if that differs and its number of examples."""
        pairs = zip(self.codes, self.words, strict=True)
        names = [code if code == word else f"{code} as {word!r}" for code, word in pairs]
        return ", ".join(f"{name} ({counts[number]:,})" for number, name in enumerate(names))


def find_classes(cells: Iterable[str], given: GivenLabels | None) -> Classes:
    """The classes of `given`, or else those in the cells, each in its commonest spelling."""
    spelling: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        if key := canonical(cell):
            tidy = key if NUMBER.fullmatch(key) else _tidy(cell)
            spelling.setdefault(key, cell if tidy == cell else tidy)  # a number stays a number
    pairs = [(spelling[key], "") for key in sorted(spelling)] if given is None else _parse(given)
    if not 2 <= len(pairs) <= MAX_CLASSES:
        raise CalibkitError(
            f"Found {len(pairs):,} classes ({some([code for code, _ in pairs], 3)}), but between 2 "
            f"and {MAX_CLASSES} are needed. Check --label-column, or name them with --labels."
        )
    codes = [spelling.get(canonical(code), code) for code, _ in pairs]
    classes = Classes(codes, [word or _tidy(code.replace("_", " ")) for code, word in pairs])
    if len(classes.index) < len(codes):
        raise CalibkitError(f"--labels names a class twice: {some(codes)}. Name each once.")
    return classes


def _parse(given: GivenLabels) -> list[tuple[str, str]]:
    if isinstance(given, str):
        items = [item.partition("=")[::2] for item in given.split(",") if item.strip()]
    elif isinstance(given, Mapping):
        items = [(str(code), word) for code, word in given.items()]
    else:
        items = [(str(code), "") for code in given]
    if not all(canonical(code) for code, _ in items):
        raise CalibkitError("A label is blank. Write --labels as a,b or as 0=bad,1=good.")
    return [(_tidy(code), _tidy(word)) for code, word in items]


def warn_of_doubts(classes: Classes, counts: Mapping[int, int]) -> None:
    """Point out classes with no example, likely typing mistakes, and numbers as words."""

    def alike(first: str, second: str) -> bool:
        first, second = (re.sub(r"[\W_]", "", code.casefold()) for code in (first, second))
        if re.findall(r"\d+", first) != re.findall(r"\d+", second) or first.isdigit():
            return False
        if abs(len(first) - len(second)) > 1:
            return False
        shared = sum(
            block.size for block in SequenceMatcher(None, first, second).get_matching_blocks()
        )
        return shared >= max(len(first) - 1, len(second) - 1, 3)

    if counts and (unseen := [code for n, code in enumerate(classes.codes) if not counts[n]]):
        warn(f"There is no example of {some(unseen)}, so the model will rarely choose it.")
    if twins := [f"{a!r} and {b!r}" for a, b in combinations(classes.codes, 2) if alike(a, b)]:
        warn(f"These labels nearly match, but count as separate classes: {'; '.join(twins[:10])}.")
    if all(NUMBER.fullmatch(word) for word in classes.words):
        example = ",".join(f"{code}=WORD" for code in classes.codes[:3])
        warn(f"The labels are numbers, which tell a model little. Add --labels {example}.")
