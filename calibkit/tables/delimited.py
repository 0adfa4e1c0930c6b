"""CSV, TSV and plain lines: find the delimiter, and tell quoting from quotation marks."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator

from calibkit.errors import CalibkitError, some, warn
from calibkit.tables.layout import TITLE_ROWS, arrange, known_names, repeats
from calibkit.tables.table import Rows, Table

DELIMITERS = "\t;,|"
_NONE = "\0"  # never in a decoded file, so it splits nothing
_SAMPLE = 200_000


def read_delimited(name: str, text: str, suffix: str, header: bool | None) -> Table:
    delimiter = None
    if stated := re.match(r'"?sep=(.)"?[,;\t]*\n', text):
        delimiter, text = stated[1], text[stated.end() - 1 :]
    delimiter = delimiter or find_delimiter(text, suffix)
    if delimiter is None and suffix == ".txt":
        lines = text.split("\n")
        rows = [[line] for line in lines]
        return arrange(name, rows, list(range(1, len(lines) + 1)), header, plain=True)
    rows, starts = _split(text, delimiter or _NONE)
    if inside := _wrapped_table(text, rows):
        return read_delimited(name, inside, ".csv", header)
    if delimiter:
        rows, starts = _mend(name, text, delimiter, rows, starts)
    return arrange(name, rows, starts, header, delimiter=delimiter or ",")


def find_delimiter(text: str, suffix: str) -> str | None:
    """The character that makes the most regular table, or None for one text a line."""
    sample = text if len(text) <= _SAMPLE else text[: text.rfind("\n", 0, _SAMPLE) + 1]
    ranked = []
    for delimiter in DELIMITERS:
        rows = [row for row in _split(sample, delimiter)[0] if "".join(row).strip()]
        split = [row for row in rows if len(row) > 1]
        if not split:
            continue
        share = Counter(map(len, split)).most_common(1)[0][1] / len(rows)
        named = any(len(row) > 1 and known_names(row) for row in rows[:TITLE_ROWS])
        # Punctuation has a space after it.
        spaced = sum(all(cell.startswith(" ") for cell in row[1:]) for row in split)
        prose = delimiter != "\t" and spaced > 0.8 * len(split)
        if prose:
            labelled = repeats([row[0] for row in split]) or repeats([row[-1] for row in split])
            fits = share == 1 and labelled and suffix != ".txt"
        else:
            fits = (
                share == 1
                if suffix == ".txt" and delimiter != "\t"
                else 2 * len(split) >= len(rows)
            )
        if named or fits:
            ranked.append((named, not prose, share, -DELIMITERS.index(delimiter), delimiter))
    return max(ranked)[-1] if ranked else None


def _split(text: str, delimiter: str) -> tuple[Rows, list[int]]:
    """The rows, and the line on which each starts."""
    rows, starts = [], [1]
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num + 1)
    except (csv.Error, TypeError, ValueError):
        rows, starts = list(_split_leniently(text, delimiter)), [1]
        for row in rows:
            starts.append(starts[-1] + 1 + "".join(row).count("\n"))
    return rows, starts[:-1]


def _split_leniently(text: str, delimiter: str) -> Iterator[list[str]]:
    """A quote opens a quoted cell only if it closes right before a delimiter or a line end."""
    ends = re.escape(delimiter) + r"\n"
    cell = re.compile(rf'(?:"((?:[^"]++|"")*+)"|([^{ends}]*+))([{ends}]|\Z)')
    row = []
    for match in cell.finditer(text):
        row.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        if match[3] != delimiter:
            yield row
            row = []
        if not match[3]:
            return


def _wrapped_table(text: str, rows: Rows) -> str | None:
    """The table inside a file whose every row a spreadsheet has taken for a single cell."""
    if '"' not in text or any(any(row[1:]) for row in rows):
        return None
    inside = "\n".join(row[0] if row else "" for row in rows)
    return inside if len(inside) < len(text) - 1 and find_delimiter(inside, ".txt") else None


def _mend(
    name: str, text: str, delimiter: str, rows: Rows, starts: list[int]
) -> tuple[Rows, list[int]]:
    """Undo what quotes did by mistake: rows run together, text unquoted, a row taken as a cell."""
    if '"' not in text:
        return rows, starts
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, lines = max(widths, key=widths.__getitem__, default=1), text.split("\n")
    whole = [row for row in rows[:5000] if len(row) == width and "\n" not in "".join(row)]
    columns = [set(column) - {""} for column in zip(*whole, strict=True)]
    serial = [sum(map(str.isdigit, column)) >= max(len(whole) - 1, 3) for column in columns]

    def familiar(candidates: Rows) -> bool:
        """Whether these are full rows, with a label or an id like those of the other rows."""
        return all(len(row) == width for row in candidates) and any(
            sum(row[i] in column or (serial[i] and row[i].isdigit()) for row in candidates)
            >= min(len(candidates), 2)  # one is no evidence: a cell's own row has a label too
            for i, column in enumerate(columns)
        )

    ends = [*starts[1:], len(lines) + (not text.endswith("\n"))]
    long = {
        start: [line.replace('"', "").split(delimiter) for line in lines[start - 1 : end - 1]]
        for start, end in zip(starts, ends, strict=True)
        if end > start + 1
    }
    merged = [start for start, parts in long.items() if familiar(parts)]
    if delimiter == "\t" and len(merged) == len(long):
        # Much TSV is written with no quoting. A bare quote inside a cell gives that away.
        plain = [line.split("\t") for line in lines]
        bare = (
            c for row in plain for c in row if '"' in c and not re.fullmatch(r'"([^"]|"")*"', c)
        )
        if (merged or any(bare)) and max(map(len, plain)) <= width:
            return plain, list(range(1, len(lines) + 1))
    if merged:
        raise CalibkitError(
            f"{name}, line {merged[0]}: a quote opens there and closes on a later line, but the "
            "lines between look like rows. Remove the stray quote, or save the table as xlsx."
        )
    least = 2 if delimiter == "\t" else 3
    if odd := [
        n
        for n, parts in long.items()
        if [len(p) for p in parts] == [width] * max(len(parts), least)
    ]:
        warn(
            f"{name}, line {some(odd)}: read a quoted cell over several lines. "
            "If those are rows, remove the stray quote."
        )
    for number, row in enumerate(rows):
        if row and delimiter in row[0] and not any(row[1:]) and len(row) != width:
            inner = _split(row[0], delimiter)[0]
            if len(inner) == 1 and (familiar(inner) or known_names(inner[0]) > 1):
                rows[number] = inner[0]
    return rows, starts
