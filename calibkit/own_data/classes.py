"""Which classes a column's labels name, and the word that the model sees for each."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations
from typing import Any

from calibkit.errors import CalibkitError, some, warn
from calibkit.prompts import canonical, tidy
from calibkit.tables.table import NUMBER

MAX_CLASSES, USUAL_CLASSES = 500, 100

GivenLabels = str | Sequence[object] | Mapping[object, str | Sequence[str]]


@dataclass(frozen=True)
class Classes:
    """The classes, in the order of the output's columns."""

    codes: list[str]
    """As the user writes them."""

    synonyms: list[list[str]]
    """As the model sees them. The examples show the first of each."""

    @property
    def words(self) -> list[str]:
        """Each class's first word."""
        return [synonyms[0] for synonyms in self.synonyms]

    @property
    def index(self) -> dict[str, int]:
        """Each class's number, by its canonical spelling."""
        return {canonical(code): number for number, code in enumerate(self.codes)}

    def describe(self, counts: Mapping[int, int]) -> str:
        """The classes, each with its word if that differs and its number of examples."""
        pairs = zip(self.codes, self.words, strict=True)
        names = [code if code == word else f"{code} as {word!r}" for code, word in pairs]
        return ", ".join(f"{name} ({counts[number]:,})" for number, name in enumerate(names))


def find_classes(
    cells: Iterable[str], given: GivenLabels | None, known: Sequence[str] = ()
) -> Classes:
    """The classes of `given`, or else the `known` ones and those in the cells.

    Each is in its commonest spelling.
    """
    spelling: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        if key := canonical(cell):
            neat = key if NUMBER.fullmatch(key) else tidy(cell)
            spelling.setdefault(key, cell if neat == cell else neat)  # a number stays a number
    found = {canonical(code): code for code in known} | dict(sorted(spelling.items()))
    pairs = [(code, []) for code in found.values()] if given is None else _parse(given)
    if given is None and len(pairs) > USUAL_CLASSES:
        doubt = (
            f"The labels have {len(pairs):,} different values ({some([*found.values()], 3)}), so "
            "they probably come from the wrong column. Check --label-column."
        )
        if len(pairs) > MAX_CLASSES:
            raise CalibkitError(f"{doubt} There can be at most {MAX_CLASSES} classes.")
        warn(doubt)
    if not 2 <= len(pairs) <= MAX_CLASSES:
        raise CalibkitError(
            f"Found {len(pairs):,} classes ({some([code for code, _ in pairs], 3)}), but between 2 "
            f"and {MAX_CLASSES} are needed. Check --label-column, or name them with --labels."
        )
    codes = [spelling.get(canonical(code), code) for code, _ in pairs]
    classes = Classes(codes, [words or [tidy(code.replace("_", " "))] for code, words in pairs])
    if len(classes.index) < len(codes):
        raise CalibkitError(f"--labels names a class twice: {some(codes)}. Name each once.")
    return classes


def _parse(given: GivenLabels) -> list[tuple[str, list[str]]]:
    items: list[tuple[str, Any]]
    if isinstance(given, str):
        (listed,) = csv.reader([given.replace("\n", " ")], skipinitialspace=True)
        items = [item.partition("=")[::2] for item in listed if item.strip()]
    elif isinstance(given, Mapping):
        items = [(str(code), word) for code, word in given.items()]
    else:
        items = [(str(code), "") for code in given]
    if not all(canonical(code) for code, _ in items):
        raise CalibkitError("A label is blank. Write --labels as a,b or as 0=bad,1=good.")
    several = [(code, one if isinstance(one, list | tuple) else [one]) for code, one in items]
    return [(tidy(code), [tidy(str(w)) for w in words if tidy(str(w))]) for code, words in several]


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
