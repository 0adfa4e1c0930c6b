"""Read multiple-choice questions from a user's table."""

import ast
import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

import pandas as pd

from calibkit.errors import CalibkitError, counted, some, warn
from calibkit.files import PathLike
from calibkit.tables.table import Table, as_cell

_OPTION_COLUMN = re.compile(r"(?![A-Z]+S$)(?:(?:OPTION|CHOICE|ANSWER)[ _]?)?([A-Z])")
_UNUSED = re.compile(r"PASSAGE|CONTEXT|ARTICLE|PARAGRAPH|CORRECT|WINNER|ANSWER.")
_OF_THE_OTHERS = re.compile(
    r"(both|neither)$|(all|none|both) (are|is) (correct|true)|(both|neither|options) \d (and|nor)"
    r"|(all|none|both|neither|either|any|each|some|one|two|more than one) (of )?(the )?(above|below"
    r"|these|those|them|preceding|foregoing|previous|others|options|choices|answers|first two)\b"
)
_AROUND_LETTERS = re.compile(
    "both|neither|either|only|and|or|nor|but|not|options?|answers?|are|is|correct|true|same|as"
)


class Question(NamedTuple):
    """A question. `label` is its row's label, `where` names that row, and `right` counts from 0."""

    label: Any
    where: str
    text: str
    options: list[str]
    right: int | None

    def refers_to_others(self) -> bool:
        """Say whether an option speaks of the others, as "All of the above" and "A and B" do."""
        letters = {*LETTERS[: len(self.options)].lower()}
        for words in (re.findall(r"\w+|[-+*/=^<>]", option.lower()) for option in self.options):
            named = [word for word in words if not _AROUND_LETTERS.fullmatch(word)]
            lists_letters = len(words) > 1 and named and letters.issuperset(named)
            if lists_letters or (len(words) <= 10 and _OF_THE_OTHERS.match(" ".join(words))):
                return True
        return False


def read_questions(source: PathLike | pd.DataFrame) -> list[Question]:
    """Read a table that has `question`, then `options` or A, B and so on, and perhaps `answer`."""
    from calibkit.tables import load_table

    frame = source if isinstance(source, pd.DataFrame) else None
    if frame is not None and frame.empty:
        return []
    # Beside a blank cell, pandas turns the option 4 into 4.0.
    table = load_table(source if frame is None else frame.convert_dtypes(), header=True)
    columns = _columns(table)
    if "OPTIONS" in columns:  # a program wrote these, so their spaces are meant
        texts = table.column(columns["QUESTION"])
        options = list(map(_listed, table.column(columns["OPTIONS"])))
    else:
        lettered = [table.texts(columns[letter]) for letter in LETTERS if letter in columns]
        texts, options = table.texts(columns["QUESTION"]), list(zip(*lettered, strict=True))
    answers = table.texts(columns["ANSWER"]) if "ANSWER" in columns else [""] * len(texts)
    if frame is None:
        labels, places = list(range(len(texts))), [table.at([line]) for line in table.lines]
    else:
        labels, places = list(frame.index), [f"The DataFrame, row {one!r}" for one in frame.index]
    questions = list(map(_checked, labels, places, texts, options, answers))
    if twice := [one.where for one in questions if len(set(one.options)) < len(one.options)]:
        warn(
            f"In {counted(len(twice), 'question')}, an option stands twice ({some(twice, 1)}). "
            "If it only fills a cell, leave that cell blank."
        )
    return questions


def _columns(table: Table) -> dict[str, int]:
    """Find the columns that hold the questions, by their names in capitals. Others are ignored."""
    names = [name.strip("().: ").upper().replace("CHOICES", "OPTIONS") for name in table.header]
    names = [match[1] if (match := _OPTION_COLUMN.fullmatch(name)) else name for name in names]
    ours = [name for name in names if re.fullmatch(r"(QUESTION|OPTIONS|ANSWER|[A-Z])(_\d)?", name)]
    letters = sorted(name for name in ours if len(name) == 1)
    options = [*LETTERS[: max(len(letters), 2)]] if letters else ["OPTIONS"]
    if sorted(ours) != sorted(["QUESTION", *options, *{"ANSWER"}.intersection(ours)]):
        raise CalibkitError(
            f"{table.name} has the columns {some(table.header)}, but needs one each of question, "
            "then either options or A, B and so on, and perhaps answer."
        )
    for column in (one for after in table.spill.values() for one in after):
        line = next(n for n, cell in zip(table.lines, table.column(column), strict=True) if cell)
        raise CalibkitError(f"{table.at([line])} has too many cells, so put its texts in quotes.")
    if unused := [name.lower() for name in names if _UNUSED.search(name)]:
        warn(
            f"{table.name}: {some(unused)} is not used. A passage belongs in the column question, "
            "and the right letter in the column answer."
        )
    return {name: names.index(name) for name in ours}


def _listed(cell: str) -> Sequence[str]:
    """Give the options in a cell, which holds a list or, in a CSV file, the text of one."""
    found = getattr(cell, "value", None)
    try:
        found = found if isinstance(found, list) else ast.literal_eval(cell.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []
    return [as_cell(option) for option in found] if isinstance(found, list | tuple) else []


def _checked(label: Any, where: str, text: str, given: Sequence[str], answer: str) -> Question:
    """Make a question of a row. Blank options at the end are dropped, unless it is a pair."""
    options = list(given)
    while len(given) > 2 and options and not options[-1].strip():
        options.pop()
    letters, answer = [*LETTERS[: len(options)]], answer.strip("(). ")
    # Options that begin "A. ", "B. " and so on would take those letters along when rotated.
    marks = [re.match(rf"(?i)\(?{a}[.):]\s+", b) for a, b in zip(letters, options, strict=False)]
    if all(marks):
        options = [mark.string[mark.end() :] for mark in marks if mark] + options[26:]
    faults = {
        "has no question": not text.strip(),
        "needs from 2 to 26 options, in their columns or as a list": not 2 <= len(options) <= 26,
        "has a blank option before a filled one": given[2:] and not all(map(str.strip, options)),
        f"has the answer {answer!r}, which is not one of the letters {some(letters, 26)}": (
            answer.upper() not in ("", *letters)
        ),
    }
    for fault in filter(faults.get, faults):
        raise CalibkitError(f"{where} {fault}.")
    return Question(label, where, text, options, letters.index(answer.upper()) if answer else None)
