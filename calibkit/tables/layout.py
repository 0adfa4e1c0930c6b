"""Find the table in a grid of cells: titles, the header, empty rows and ragged ones."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median

from calibkit.errors import CalibkitError, some, warn
from calibkit.tables.table import NUMBER, Rows, Table, check_size, fresh_names

TITLE_ROWS = 20
TEXT_NAMES = {
    *("text", "texts", "sentence", "review", "reviews", "comment", "comments", "message", "body"),
    *("content", "tweet", "question", "query", "utterance", "description", "feedback", "input"),
}
LABEL_NAMES = {
    *("label", "labels", "class", "category", "sentiment", "target", "intent", "topic", "tag"),
    *("gold", "y"),
}
_KNOWN = TEXT_NAMES | LABEL_NAMES | {"id", "date", "subject", "title", "name"}
DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T].*)?")


def known_names(row: Sequence[str]) -> int:
    """How many cells are usual column names, if the row could be a header at all."""
    if any(NUMBER.fullmatch(cell) or _is_sentence(cell) for cell in row):
        return 0
    return sum(cell.strip().casefold() in _KNOWN for cell in row)


def repeats(values: Sequence[str]) -> bool:
    """Whether values recur, as labels do and texts do not."""
    filled = [value.strip().casefold() for value in values if value.strip()]
    return len(set(filled)) <= 0.7 * len(filled) and bool(filled)


def arrange(
    name: str,
    rows: Rows,
    lines: list[int],
    header: bool | None,
    *,
    delimiter: str | None = None,
    plain: bool = False,
) -> Table:
    """`delimiter` is given for text files, where a row of another width is a sign of trouble."""
    filled = [number for number, row in enumerate(rows) if "".join(row).strip()]
    rows, lines = [rows[number] for number in filled], [lines[number] for number in filled]
    if not rows:
        return Table(name, [], [], [])
    width = max(map(len, rows))
    check_size(name, columns=width, cells=width * len(rows))
    if top := 0 if plain else _title_rows(rows, lines, header):
        warn(f"{name}: skipped the title above the table (line {some(lines[:top])}).")
        rows, lines = rows[top:], lines[top:]
    if more := 0 if header is False or plain else _further_headings(rows):
        warn(f"{name}: skipped the headings below the first (line {some(lines[1 : more + 1])}).")
        header, rows, lines = True, rows[:1] + rows[more + 1 :], lines[:1] + lines[more + 1 :]
    if header is None:
        header = _has_header(rows[0], rows[1:1000], plain)
    if header is None:
        header = True
        warn(f"{name}, line {lines[0]}: took this for the header. If it is data, say --no-header.")
    if delimiter:
        _check_widths(name, rows, lines, header, delimiter)
    rows = [row if len(row) == width else row + ("",) * (width - len(row)) for row in rows]
    if not header:
        return _named(Table(name, [""] * width, rows, lines, None, delimiter or ","))
    kept = [n for n in range(1, len(rows)) if width == 1 or rows[n] != rows[0]]
    if len(kept) < len(rows) - 1:
        again = [line for line, row in zip(lines, rows, strict=True) if row == rows[0]][1:]
        warn(f"{name}: skipped the header where it stands again (line {some(again)}).")
    names, body = [cell.strip() for cell in rows[0]], [rows[n] for n in kept]
    return _named(Table(name, names, body, [lines[n] for n in kept], lines[0], delimiter or ","))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_sentence(cell: str) -> bool:
    return len(cell.split(maxsplit=4)) > 4 or cell.rstrip().endswith((".", "!", "…"))


def _title_rows(rows: Rows, lines: list[int], header: bool | None) -> int:
    """Rows are titles only if a header follows, or a gap and then fuller rows."""
    if known_names(rows[0]) and _filled(rows[0]) > 1:
        return 0
    for top in range(1, min(TITLE_ROWS, len(rows) - 1)):
        row, gap = rows[top], lines[top] > lines[top - 1] + 1
        fuller = all(_filled(above) < _filled(row) for above in rows[:top])
        if header is not False and _has_header(row, rows[top + 1 : 1000], plain=False):
            if fuller or known_names(row) > 1 or (gap and known_names(row)):
                return top
        elif fuller and gap and top <= 2 and not any(map(_is_sentence, rows[top - 1])):
            return top
    return 0


def _further_headings(rows: Rows) -> int:
    """How many rows below the header hold a survey tool's questions and codes, not answers."""
    below = [set(column) - {""} for column in zip(*rows[3:1000], strict=False)]

    def is_heading(row: Sequence[str]) -> bool:
        pairs = list(zip(row, below, strict=False))
        dated = [cell for cell, column in pairs if column and all(map(DATE.fullmatch, column))]
        undated = bool(dated) and not re.search(r"\d", "".join(dated))
        unlike = _filled(row) == len(row) and not any(cell in column for cell, column in pairs)
        marked = any(re.match(r'\{"ImportId"|Open-Ended Response$', cell) for cell in row)
        return marked or (undated and (unlike or "Response" in row))

    return max((n for n in range(1, min(3, len(rows))) if is_heading(rows[n])), default=0)


def _has_header(first: Sequence[str], rest: Rows, plain: bool) -> bool | None:
    """None if the cells do not tell."""
    names = known_names(first)
    if plain or not rest:
        return bool(names)
    if (numbers := list(first[not first[0] :])) == [str(n) for n in range(len(numbers))]:
        return True  # pandas numbers unnamed columns, and leaves its index without a name
    for_it = against = False
    phrase = any(
        len(cell.split(maxsplit=2)) > 2 and _KNOWN.isdisjoint(cell[:999].lower().split())
        for cell in first
    )
    for index, cell in enumerate(cell.strip().casefold() for cell in first):
        below = [row[index].strip().casefold() for row in rest if index < len(row)]
        counts = Counter(filter(None, below))
        if not cell or not counts:
            continue
        if all(NUMBER.fullmatch(value) or DATE.fullmatch(value) for value in counts):
            alike = bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))
            for_it, against = for_it or not alike, against or alike
        elif cell in counts and repeats(below) and names < 2:
            against = True
        elif cell in TEXT_NAMES and repeats(below) and names < 2 and len(first) > 1:
            # A label such as "question" or "feedback", since no text column repeats itself.
            for_it, against = for_it or not phrase, True
        elif list(counts.values()).count(1) < counts.total() / 10:
            for_it = True  # the column repeats a few values, and this is none of them
        elif _is_sentence(cell):
            against |= len(first) == 1 or median(len(value.split()) for value in counts) > 2
    if for_it != against or (names and not against):
        return not against
    return None if for_it or not any(map(_is_sentence, first)) else False


def _check_widths(name: str, rows: Rows, lines: list[int], header: bool, delimiter: str) -> None:
    width = len(rows[0]) if header else Counter(map(len, rows)).most_common(1)[0][0]
    short = []
    for line, row in zip(lines, rows, strict=True):
        if len(row) < width:
            short.append(line)
        elif len(row) > width and _filled(row[width:]):
            raise CalibkitError(
                f"{name}, line {line}: {len(row)} cells, where the table has {width}. "
                f"Put quotes around text that holds {delimiter!r}, or name every column."
            )
    if short:
        warn(
            f"{name}: too few cells on line {some(short)}; the missing ones count as blank. "
            "If a text has a line break there, put quotes around it."
        )


def _named(table: Table) -> Table:
    """Drop columns with neither name nor content, and give the others distinct names."""
    used = [i for i, name in enumerate(table.header) if name or any(row[i] for row in table.rows)]
    if len(used) < len(table.header):
        table.header = [table.header[index] for index in used]
        table.rows = [tuple(row[index] for index in used) for row in table.rows]
    table.unnamed = {index for index, name in enumerate(table.header) if not name}
    table.find_spill(table.unnamed, len(table.header))
    wanted = [name or f"column {number}" for number, name in enumerate(table.header, 1)]
    table.header = fresh_names(wanted) if len(set(wanted)) < len(wanted) else wanted
    if renamed := [new for old, new in zip(wanted, table.header, strict=True) if old != new]:
        warn(f"{table.name}: some columns share a name. The later ones are now {some(renamed)}.")
    return table
