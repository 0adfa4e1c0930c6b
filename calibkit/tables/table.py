"""A table of strings, and the limits on one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd

MAX_FILE_BYTES = 500_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 100_000_000

NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?")

Rows = list[list[str]]


class Typed(str):
    """A cell's text that remembers the number, date, boolean or JSON value that it came from."""

    value: object

    def __new__(cls, text: str, value: object) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def as_cell(value: object) -> str:
    """A DataFrame's value as a cell, in which a number stays a number."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is pd.NA or value != value:
        return Typed("", None)
    return Typed(str(value), value) if isinstance(value, int | float) else str(value)


@dataclass
class Table:
    name: str
    header: list[str]
    rows: Rows
    lines: list[int]
    """Where each row starts in the file, as an editor or a spreadsheet counts."""

    unnamed: set[int] = field(default_factory=set)
    """The columns whose names are ours."""

    spill: dict[int, list[int]] = field(default_factory=dict)
    """For a column, the nearly empty unnamed ones after it that its text has run into."""

    delimiter: str = ","

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def texts(self, index: int) -> list[str]:
        """A column as a model should read it: stripped, composed, and with any spill joined on."""
        parts = [index, *self.spill.get(index, [])]
        texts = []
        for row in self.rows:
            last = max((column for column in parts if row[column]), default=index)
            texts.append(normalize("NFC", self.delimiter.join(row[index : last + 1]).strip()))
        return texts


def fresh_names(wanted: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with a number after any that is in use already, in any letter case."""
    used, names = {name.casefold() for name in taken}, []
    for stem in wanted:
        name, number = stem, 1
        while name.casefold() in used:
            number += 1
            name = f"{stem}_{number}"
        used.add(name.casefold())
        names.append(name)
    return names


def one_line_end(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
