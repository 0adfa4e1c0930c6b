"""Open a user's file, whatever its kind."""

import codecs
import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from calibkit.errors import CalibkitError
from calibkit.files import PathLike, name_of
from calibkit.tables.delimited import read_delimited
from calibkit.tables.json_rows import read_json
from calibkit.tables.table import MAX_CELL_CHARACTERS, MAX_FILE_BYTES, Table, one_line_end
from calibkit.tables.workbook import read_workbook

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, yet Python would search millions of them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_table(
    path: PathLike, *, sheet: str | int | None = None, header: bool | None = None
) -> pd.DataFrame:
    """Read CSV, TSV, xlsx, JSON, JSON Lines or one text a line, as a DataFrame of strings.

    What is left out or doubtful gives a warning with its line.

    Parameters
    ----------
    path : str or path
        The file.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1.
    header : bool, optional
        Whether the first row names the columns. By default that is worked out.

    Examples
    --------
    >>> _ = Path("rows.csv").write_text("id;text\\n007;Dull, alas.\\n")
    >>> calibkit.read_table("rows.csv").to_dict("records")
    [{'id': '007', 'text': 'Dull, alas.'}]
    """
    table = load_table(path, sheet, header)
    return pd.DataFrame(
        [list(map(str, row)) for row in table.rows], columns=table.header, dtype=str
    )


@_collector_paused()
def load_table(path: PathLike, sheet: str | int | None = None, header: bool | None = None) -> Table:
    file, name = Path(path), name_of(path)
    try:
        with file.open("rb") as stream:
            too_large = file.stat().st_size > MAX_FILE_BYTES
            content = b"" if too_large else stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CalibkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if too_large or len(content) > MAX_FILE_BYTES:
        raise CalibkitError(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
    if content.startswith(b"PK\x03\x04"):
        table = read_workbook(name, content, sheet, header)
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise CalibkitError(f"{name} is an old .xls or has a password. Save it as plain .xlsx.")
    elif sheet is not None:
        raise CalibkitError(f"{name} is not a workbook, so it has no sheets. Leave out --sheet.")
    else:
        text, suffix = _decode(name, content), file.suffix.lower()
        if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'[\s\[]*\{\s*"[^"]*"\s*:', text):
            table = read_json(name, text, header)
        else:
            table = read_delimited(name, text, suffix, header)
    if not table.rows:
        raise CalibkitError(f"{name} has no rows of data. Check that it is the right file.")
    for line, row in zip(table.lines, table.rows, strict=True):
        if max(map(len, row)) > MAX_CELL_CHARACTERS:
            raise CalibkitError(
                f"{name}, line {line}: a cell is over the limit of {MAX_CELL_CHARACTERS:,} "
                "characters. Shorten it, or look for a quote that is never closed."
            )
    return table


def _decode(name: str, content: bytes) -> str:
    encoding = next((codec for mark, codec in _MARKS.items() if content.startswith(mark)), None)
    if not encoding and content[:4000].count(0) > len(content[:4000]) // 50:
        even, odd = (content[start:4000:2].count(0) for start in (0, 1))
        if max(even, odd) > 4 * min(even, odd):  # ASCII in UTF-16 has a zero in every other byte
            encoding = "utf-16-be" if even > odd else "utf-16-le"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        text = _decode_legacy(name, content, error, marked=bool(encoding))
    if "\0" in text.rstrip("\0"):
        line = text.count("\n", 0, text.index("\0")) + 1
        raise CalibkitError(
            f"{name}, line {line}: a zero byte, which is not text. Remove it, or save the file "
            "as CSV, TSV, xlsx, JSON or JSON Lines."
        )
    return one_line_end(text.lstrip("\ufeff").rstrip("\x1a\0"))


def _decode_legacy(name: str, content: bytes, error: UnicodeDecodeError, marked: bool) -> str:
    """Any bytes at all read as Windows-1252, so first rule out what would come out garbled."""
    lenient = content.decode("utf-8", errors="replace")
    broken = lenient.count("\ufffd")
    problem = f"it is not valid {error.encoding.upper()}, unlike the rest of the file"
    if not marked and len(re.findall(r"[^\x00-\x7f]", lenient)) <= 2 * broken:
        text = content.decode("cp1252", errors="replace")
        sample = text[max(error.start - 1000, 0) : error.start + 100_000]
        # Western languages have an accent here and there; other alphabets give runs of them.
        in_runs = sum(map(len, re.findall(r"[^\x00-\x7f]{4,}", sample)))
        if "\ufffd" not in text and in_runs <= len(sample) / 10:
            return text
        guess = from_bytes(content[:1_000_000]).best()
        problem = "it is neither Unicode nor Windows-1252"
        problem += f", but perhaps {guess.encoding}" if guess else ", and perhaps not text"
    line = content.count(b"\n", 0, error.start) + 1
    raise CalibkitError(f"{name}, line {line}: {problem}. Save the file again as UTF-8.")
