"""JSON and JSON Lines. Numbers keep their spelling."""

import json
import re
from collections.abc import Iterator
from typing import Any

from calibkit.errors import CalibkitError
from calibkit.tables.layout import arrange
from calibkit.tables.table import MAX_CELLS, MAX_COLUMNS, Table, Typed, one_line_end

_SPACE = re.compile(r"\s*")
_NULL = Typed("", None)


def read_json(name: str, text: str, header: bool | None) -> Table:
    """In a file that is a single JSON value, a row's number stands in for its line."""
    found = list(_values(name, text))
    lines, items = [line for line, _ in found], [item for _, item in found]
    if len(items) == 1:
        items = _rows_of(items[0])
        lines = list(range(1, len(items) + 1))
    try:
        if all(isinstance(item, list) for item in items):
            return arrange(name, [list(map(_cell, item)) for item in items], lines, header)
        if not any(isinstance(item, dict | list) for item in items):
            items = [{"text": item} for item in items]
        for line, item in zip(lines, items, strict=True):
            if not isinstance(item, dict):
                raise CalibkitError(f"{name}, row {line}: not an object. Make all the rows alike.")
        keys = list(dict.fromkeys(key for item in items for key in item))
        if not 0 < len(keys) <= MAX_COLUMNS or len(keys) * len(items) > MAX_CELLS:
            raise CalibkitError(f"{name} has {len(keys):,} keys. Give each row the same few.")
        rows = [[_cell(item.get(key)) for key in keys] for item in items]
        return Table(name, list(map(_cell, keys)), rows, lines)
    except (UnicodeError, RecursionError) as error:
        raise CalibkitError(
            f"{name} has a value that is not a table's: {error}. Mend it."
        ) from error


def _values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_object,
        parse_int=lambda digits: Typed(digits, int(digits)),
        parse_float=lambda digits: Typed(digits, float(digits)),
        parse_constant=lambda word: _NULL if word == "NaN" else word,
        strict=False,
    )
    line, start, end = 1, 0, 0
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise CalibkitError(f"{name}, line {where}: bad JSON ({cause}). Mend it.") from error
        yield line, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return found


def _rows_of(value: Any) -> list[Any]:
    """The rows of a whole document, in the shapes that pandas and web services write."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    parts = list(value.values())
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    lists = [part for part in parts if isinstance(part, list) and part]
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    if len(lists) == len(parts) and len(set(map(len, lists))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    if parts and all(isinstance(part, dict) for part in parts):
        if not all(key.isdigit() for key in parts[0]):
            return [{"": key} | part for key, part in value.items()]
        index = dict.fromkeys(key for part in parts for key in part)
        return [{name: part.get(key) for name, part in value.items()} for key in index]
    return [value]


def _cell(value: Any) -> str:
    if value is None or isinstance(value, Typed):
        return _NULL if value is None else value
    text = value if isinstance(value, str) else _literal(value)
    text.encode()  # half of a surrogate pair is valid JSON, but could never be written out
    return one_line_end(text) if isinstance(value, str) else Typed(text, value)


def _literal(value: Any) -> str:
    if isinstance(value, Typed):
        return value or "null"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
