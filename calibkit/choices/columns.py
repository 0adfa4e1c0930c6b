"""Open a table of questions, and find the columns that hold each part of them."""

import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import count, takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

import pandas as pd

from calibkit.errors import CalibkitError, some, unknown, warn
from calibkit.experiments.design import listed
from calibkit.files import PathLike
from calibkit.tables.table import Table

Columns = Mapping[str, Any]
"""For "question", "options" and "answer", a column's name or number. Options may have several."""

MMLU: Columns = {"question": 1, "options": [2, 3, 4, 5], "answer": 6}
_USUAL_NAMES = {
    "question": ("QUESTION", "QUESTION.STEM", "QUESTION_STEM"),
    "options": ("OPTIONS", "CHOICES", "CHOICES.TEXT", "QUESTION.CHOICES.TEXT"),
    "answer": ("ANSWER_IDX", "ANSWERKEY", "ANSWER", "CORRECT"),
}
"""The names that are found unaided, in capitals. Of several, the first counts."""

_ONE_OPTION = re.compile(r"(?:(?:OPTION|CHOICE|ANSWER|RESPONSE)S?[ _.]?|(?=[A-Z]))([A-Z]|AA|\d+)")
_UNUSED = re.compile(r"PASSAGE|CONTEXT|ARTICLE|PARAGRAPH|^[A-Z]$")
_LIKE_ANSWERS = re.compile(r"CORRECT|WINNER|ANSWER|LABEL|GOLD|TARGET")


def open_table(source: PathLike | pd.DataFrame, given: Columns | None) -> tuple[Table, Columns]:
    """Read the table, and give the columns that are known so far, by their names in it."""
    from calibkit.tables import load_table

    if not isinstance(given, Mapping | None):
        raise CalibkitError('Give columns as a dictionary, as in {"question": "prompt"}.')
    for role in given or {}:
        if role not in _USUAL_NAMES:
            raise unknown("key of columns,", role, _USUAL_NAMES)
    if isinstance(source, pd.DataFrame):
        # Beside a blank cell, pandas turns the option 4 into 4.0.
        return load_table(source.convert_dtypes()), given or {}
    known = given or (MMLU if _is_like_mmlu(source) else {})
    if not any(isinstance(one, int) for columns in known.values() for one in listed(columns)):
        return load_table(source, header=True), known
    names = {role: [n and f"column {n}" for n in listed(known[role])] for role in known}
    return load_table(source, header=False), names


def _is_like_mmlu(path: PathLike) -> bool:
    """Say whether each row, even the first, is a question, four options and the right letter."""
    from calibkit.tables import load_table

    with suppress(CalibkitError), warnings.catch_warnings(action="ignore"):
        table = load_table(path, header=False)
        if len(table.unnamed) == len(table.header) == 6:
            has_letters = set(table.texts(5)) <= set("ABCD")
            return has_letters and any(" " in text for text in table.texts(0))  # and not ids
    return False


def find_columns(table: Table, given: Columns) -> dict[str, list[int]]:
    """Give the places of the question's column, of the options' and, if any, of the answer's."""
    names = [name.strip("().: ").upper() for name in table.header]
    found = {
        role: [names.index(name) for name in usual if name in names][:1]
        for role, usual in _USUAL_NAMES.items()
    }
    layouts = [*filter(None, [found["options"]]), *_option_columns(names)]
    found["options"] = layouts[0] if len(layouts) == 1 else []
    for role, columns in given.items():
        found[role] = [_place(table, one) for one in listed(columns) if one is not None]

    taken = [place for places in found.values() for place in places]
    others = [name for place, name in enumerate(names) if place not in taken]
    # A name that stood twice has a number after it now.
    twice = [
        n for role in found.keys() - given.keys() for n in found[role] if _twin(names[n], others)
    ]
    if len(found["question"]) != 1 or not found["options"] or found["answer"][1:] or twice:
        raise CalibkitError(
            f"{table.name} has the columns {some(table.header, 30)}, and it is not plain which "
            "hold the question, its options and any answer. Say which, as in "
            f"{example(table, found)}. If the file has no header, give the columns' numbers from 1."
        )
    for rest in table.spill.values():
        line = next(
            n for n, row in zip(table.lines, table.rows, strict=True) if any(row[rest[0] :])
        )
        raise CalibkitError(f"{table.at([line])} has too many cells, so put its texts in quotes.")
    lacks_answers = not found["answer"] and "answer" not in given
    unused = [n for n in others if _UNUSED.search(n) or (lacks_answers and _LIKE_ANSWERS.search(n))]
    if unused:
        warn(
            f"{table.name}: {some(unused).lower()} is not used. A passage belongs in the "
            f"question's column. Any other column can be named, as in {example(table, found)}."
        )
    return found


def _twin(name: str, others: list[str]) -> bool:
    return f"{name}_2" in others or name in others


def _option_columns(names: list[str]) -> list[list[int]]:
    """Find each series of columns, such as A, B or answer_1, answer_2. An unclear one is empty."""
    marks = [match[1] if (match := _ONE_OPTION.fullmatch(name)) else None for name in names]
    found = []
    for in_order in (iter([*LETTERS, "AA"]), map(str, count("0" not in marks))):
        series = list(takewhile(marks.__contains__, in_order))
        has_gap = next(in_order, "") in marks
        has_repeat = any(marks.count(mark) > 1 for mark in series)
        if len(series) > 1:
            found.append([] if has_gap or has_repeat else list(map(marks.index, series)))
    return found


def _place(table: Table, name: object) -> int:
    """Find a column by its name, in any letter case."""
    for same in (str, str.casefold):
        names = list(map(same, table.header))
        if same(str(name)) in names:
            return names.index(same(str(name)))
    raise unknown(f"column of {table.name},", name, table.header)


def example(table: Table, found: Mapping[str, list[int]]) -> str:
    """Write the argument `columns` with a table's own names. What was not `found` is a guess."""
    first, names = table.rows[0], table.header
    free = [n for n in range(len(names)) if not any(n in places for places in found.values())]
    lists = [n for n in free if first[n].startswith("[")]
    answer = found["answer"] or [n for n in free if _LIKE_ANSWERS.search(names[n].upper())]
    texts = [n for n in free if n not in lists + answer]
    question = found["question"] or [n for n in texts if " " in first[n]] or texts
    options = (
        found["options"] or lists[:1] or [n for n in texts if n > max(question[:1], default=0)]
    )
    shown = {
        "question": names[question[0]] if question else None,
        "options": names[options[0]] if len(options) == 1 else [names[n] for n in options],
        "answer": names[answer[0]] if answer else None,
    }
    return "columns=" + json.dumps(shown, ensure_ascii=False).replace(": null", ": None")
