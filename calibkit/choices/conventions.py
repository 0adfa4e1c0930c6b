"""Decide, once for a whole table, how it writes its options and its answers."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from string import ascii_uppercase as LETTERS

from calibkit.errors import CalibkitError
from calibkit.prompts import canonical
from calibkit.tables.table import as_cell

TIE = -1
"""The right answer of a pair in which neither is better."""

Options = Sequence[Sequence[str]]
"""Each question's options."""

_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\w.+-]++"""
_LIST = re.compile(rf"[\[(](?:\s*+(?:{_ITEM})\s*+,?)*+[\])]")
_NAMED_LETTER = re.compile(r"^(model|response|answer|option)[ _]")
"""What stands before the letter in a judge's verdict, as in model_a."""


def as_list(cell: str) -> list[str]:
    """Give the items of a cell that holds a list, or one as JSON, Python or NumPy writes it."""
    items, text = getattr(cell, "value", None), cell.strip()
    if not isinstance(items, list):
        with suppress(ValueError, RecursionError):
            items = json.loads(text, parse_float=str)
    if not isinstance(items, list) and _LIST.fullmatch(text):
        with suppress(ValueError, SyntaxError):  # NumPy writes no commas, so read item by item
            items = [ast.literal_eval(item) for item in re.findall(_ITEM, text)]
    return list(map(as_cell, items)) if isinstance(items, list) else []


def without_letters(options: Options, places: Sequence[str]) -> Options:
    """Take off the letters, as in "A) spoon", if the options of every question begin with theirs.

    They would otherwise move with their options. A few such questions are taken to hold initials.
    """
    bare = [list(map(_after_letter, LETTERS, row)) for row in options]
    plain = [where for where, row in zip(places, bare, strict=True) if None in row]
    if 2 * len(plain) >= len(options):
        return options
    if plain:
        raise CalibkitError(
            f"{plain[0]} has options that do not begin with their letters, though most questions' "
            "options do. Write the letters in all of them, or in none."
        )
    if len(options) == 1 and [option[1] for option in options[0]] == [".", "."]:
        raise CalibkitError(
            f'{places[0]} has options that begin "A." and "B.", which may be their letters or may '
            'be initials. Give more questions, or begin each option with its letter as in "A) ".'
        )
    return [[option or "" for option in row] for row in bare]


def _after_letter(letter: str, option: str) -> str | None:
    mark = re.match(rf"(?i)\s*\(?{letter}[.):]\s*", option)
    return option[mark.end() :] if mark else None


def right_options(
    answers: Sequence[str], options: Options, labels: Options, places: Sequence[str], remedy: str
) -> list[int | None]:
    """Give the place of each question's right option, by the one convention that fits them all.

    `labels` are the table's own names for each question's options, if it has any.
    """
    readings: dict[str, list[int | None]] = {}
    for row, (answer, texts) in enumerate(zip(answers, options, strict=True)):
        key, count = canonical(answer.strip("(). ")), len(texts)
        names = {
            "the options' labels": (key, list(map(canonical, labels[row])) if labels else []),
            "letters": (_NAMED_LETTER.sub("", key), list(LETTERS[:count].lower())),
            "numbers from 0": (canonical(answer), [str(n) for n in range(count)]),
            "numbers from 1": (canonical(answer), [str(n + 1) for n in range(count)]),
            "the options' texts": (answer, [text.strip() for text in texts]),
        }
        otherwise = TIE if re.match(r"tie\b", key) and count == 2 else None
        for convention, (name, known) in names.items():
            found = known.index(name) if answer and name in known else otherwise
            readings.setdefault(convention, []).append(found)

    misses = {
        convention: [row for row, one in enumerate(found) if one is None and answers[row]]
        for convention, found in readings.items()
    }
    best = min(misses, key=lambda convention: len(misses[convention]))
    if misses[best]:
        row = misses[best][0]
        raise CalibkitError(
            f"{places[row]} has the answer {answers[row]!r}, which is none of its options. A "
            f"table's answers must all be letters, numbers or the options' texts, or for a pair "
            f"tie. {remedy}"
        )
    rivals = [name for name in readings if not misses[name] and readings[name] != readings[best]]
    if rivals and not (labels and best == "the options' labels"):
        raise CalibkitError(
            f"{places[0]} and the rest: the answers could be {best}, or {rivals[0]}, and those "
            "pick different options. Give more questions, or write each answer as its letter in "
            "brackets, as in (B)."
        )
    return readings[best]
