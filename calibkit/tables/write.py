"""Write a table as CSV, TSV, xlsx, JSON Lines or LaTeX, whole or not at all."""

import csv
import datetime
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import pandas as pd
import xlsxwriter

from calibkit.errors import CalibkitError
from calibkit.files import PathLike, replacing
from calibkit.tables.table import NUMBER, Typed, as_cell

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767

Cells = Iterable[Sequence[str]]
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: "{" + sign + "}" for sign in "[]*"}  # after a row's end, these would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "→": r"$\rightarrow$"}
    | dict.fromkeys(map(chr, range(32)), " ")
)


def check_fits(path: PathLike, columns: int, rows: Sequence[Sequence[str]]) -> None:
    """Refuse a kind of file that is unknown, or that would lose part of the table."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise CalibkitError(f"Cannot tell what kind {path} is. End it in {', '.join(_WRITERS)}.")
    if suffix == ".xlsx" and (
        len(rows) >= EXCEL_ROWS
        or columns > EXCEL_COLUMNS
        or any(len(cell) > EXCEL_CHARACTERS for row in rows for cell in row)
    ):
        raise CalibkitError(
            f"A workbook holds at most {EXCEL_ROWS:,} rows, {EXCEL_COLUMNS:,} columns and "
            f"{EXCEL_CHARACTERS:,} characters in a cell, and this table has more. Write .csv."
        )


def write_table(path: PathLike, header: Sequence[str], rows: Cells) -> None:
    """Write the kind of file that the path's ending names."""
    check_fits(path, len(header), [header])
    with replacing(path) as scratch:
        _WRITERS[Path(path).suffix.lower()](scratch, header, rows)


def export(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table of results as LaTeX (.tex, for booktabs), or as .csv, .tsv, .xlsx or .jsonl."""
    flat = table.reset_index() if table.index.name else table
    header, rows = list(map(str, flat)), [list(map(as_cell, row)) for row in flat.itertuples(False)]
    if Path(path).suffix.lower() != ".tex":
        return write_table(path, header, rows)
    sides = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in flat.dtypes)
    top, *body = (" & ".join(c.translate(_LATEX) for c in row) + r" \\" for row in [header, *rows])
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", top, r"\midrule", *body, r"\bottomrule"]
    with replacing(path) as scratch:
        scratch.write_text("\n".join([*lines, r"\end{tabular}", ""]), encoding="utf-8")


def _delimited(delimiter: str, path: Path, header: Sequence[str], rows: Cells) -> None:
    # Without the byte-order mark, Excel reads UTF-8 as the machine's legacy encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows(map(_inert, row) for row in chain([header], rows))


def _inert(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    risky = cell.lstrip("\t\r\n").startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell)
    return "'" + cell if risky else cell


def _json_lines(path: Path, header: Sequence[str], rows: Cells) -> None:
    def literal(cell: str) -> str:
        if not isinstance(cell, Typed) or isinstance(cell.value, _TIMES):
            return json.dumps(cell, ensure_ascii=False)
        return json.dumps(cell.value) if isinstance(cell.value, bool | None) else cell

    keys = [literal(str(name)) for name in header]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            pairs = (f"{key}: {literal(cell)}" for key, cell in zip(keys, row, strict=True))
            file.write("{" + ", ".join(pairs) + "}\n")


def _workbook(path: Path, header: Sequence[str], rows: Cells) -> None:
    with path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"use_zip64": True})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(header) - 1, 18)
        times = {
            kind: book.add_format({"num_format": form}) for kind, form in _TIME_FORMATS.items()
        }
        for line, row in enumerate(chain([header], rows)):
            for column, cell in enumerate(row):
                value = cell.value if isinstance(cell, Typed) else None
                if isinstance(value, bool):
                    sheet.write_boolean(line, column, value)
                elif isinstance(value, _TIMES):
                    sheet.write_datetime(line, column, value, times[type(value)])
                # Excel keeps 15 digits, so a longer id stays text.
                elif isinstance(value, int | float) and abs(value) < 1e15:
                    sheet.write_number(line, column, value)
                elif cell.startswith("<r>") and cell.endswith("</r>"):
                    # XlsxWriter would take this for its own markup; in pieces it is escaped.
                    sheet.write_rich_string(line, column, cell[0], cell[1], cell[2:])
                elif cell:
                    sheet.write_string(line, column, cell)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise OSError(str(error)) from error


_WRITERS: dict[str, Callable[[Path, Sequence[str], Cells], None]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
}
