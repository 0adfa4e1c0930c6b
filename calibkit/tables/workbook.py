"""Read workbooks: xlsx cell by cell with openpyxl, and xls and ods with calamine."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from itertools import islice
from operator import is_not
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.reader.strings import read_string_table
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from calibkit.errors import CalibkitError, some, unknown, warn
from calibkit.tables.delimited import find_delimiter, read_delimited
from calibkit.tables.layout import arrange, known_names
from calibkit.tables.table import MAX_CELLS, MAX_UNPACKED_BYTES, Table, Typed, as_cell, check_size

_UNCALCULATED = re.compile(rb"<c (?![^>]*t=\"str\")[^>]*><f[^<]*</f>(<v ?/>|<v></v>)?</c>")


class Sheet(NamedTuple):
    """`cells` gives each row's texts by column number. `part` is its file in an xlsx `content`."""

    title: str
    visible: bool
    cells: Callable[[], Iterator[dict[int, str]]]
    content: bytes = b""
    part: str = ""


def read_workbook(name: str, content: bytes, sheet: str | int | None, header: bool | None) -> Table:
    """A column that holds only spaces, or nothing, takes no time or memory."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which hold no data
            chosen, cells = _choose(name, _sheets(name, content), sheet), 0
            found: dict[int, Any] = {}
            for line, row in enumerate(chosen.cells(), 1):
                if row:
                    found[line], cells = row, cells + len(row)
                if row or line > MAX_CELLS:
                    check_size(name, cells=cells + line)
    except CalibkitError:
        raise
    except Exception as error:  # zip, XML and the two readers each have several of their own
        raise CalibkitError(
            f"{name} is damaged, has a password or is no workbook ({type(error).__name__}). "
            "Open it in a spreadsheet and save it again as .xlsx or CSV."
        ) from error
    used = sorted({column for row in found.values() for column in row})
    check_size(name, cells=len(used) * len(found))
    rows = [tuple(row.get(column, "") for column in used) for row in found.values()]
    if len(used) == 1:  # A CSV file that was opened with the wrong delimiter has its rows there.
        delimiter = find_delimiter(text := "\n".join(row[0] for row in rows), ".txt")
        if delimiter and known_names(rows[0][0].split(delimiter)):
            return read_delimited(name, text, ".csv", header)
    table = arrange(name, rows, list(found), header)
    table.origin = chosen
    return table


def _sheets(name: str, content: bytes) -> list[Sheet]:
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    if archive and sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise CalibkitError(f"{name} unpacks to over the limit of {MAX_UNPACKED_BYTES:,} bytes.")
    if not archive or "xl/workbook.xml" not in archive.namelist():
        old = CalamineWorkbook.from_filelike(_narrowed(archive) if archive else io.BytesIO(content))
        return [
            Sheet(one.name, one.visible == SheetVisibleEnum.Visible, partial(_grid, old, one.name))
            for one in old.sheets_metadata
        ]
    sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets
    if any(_UNCALCULATED.search(archive.read(one._worksheet_path)) for one in sheets):
        warn(f"{name} has formulas with no stored value, which read as blank. Open and save it.")
    if b"_x005F_" in (shared := _shared_strings(archive)):  # openpyxl undoes this escape too early
        strings = read_string_table(io.BytesIO(shared.replace(b"_x005F_", b"_x005f_")))
        sheets[0]._shared_strings[:] = strings
    return [
        Sheet(s.title, s.sheet_state == "visible", partial(_cells, s), content, s._worksheet_path)
        for s in sheets
    ]


def _narrowed(ods: zipfile.ZipFile) -> io.BytesIO:
    """calamine allocates a sheet's whole rectangle, so shorten the gap before a far, stray cell."""
    gap = re.compile(rb'(?<=<table:table-cell table:number-columns-repeated=")\d{5}(?="/>)')
    with zipfile.ZipFile(narrow := io.BytesIO(), "w") as copy:
        for name in ods.namelist():
            copy.writestr(name, gap.sub(b"256", ods.read(name)))
    return io.BytesIO(narrow.getvalue())


def _shared_strings(archive: zipfile.ZipFile) -> bytes:
    return b"".join(archive.read(n) for n in archive.namelist() if n == "xl/sharedStrings.xml")


def _choose(name: str, sheets: list[Sheet], wanted: str | int | None) -> Sheet:
    if wanted is None:
        filled = [sheet for sheet in sheets if len(sheets) == 1 or any(sheet.cells())]
        shown = [sheet for sheet in filled if sheet.visible] or filled or sheets[:1]
        tables = [sheet for sheet in shown if len(shown) == 1 or not _is_note(sheet)]
        if len(tables) == 1 < len(shown) and len(next(filter(None, tables[0].cells()))) > 1:
            warn(f"{name}: took the sheet {tables[0].title!r}. The others hold only short notes.")
            return tables[0]
        if len(shown) > 1:
            titles = some([repr(sheet.title) for sheet in shown])
            raise CalibkitError(f"{name} has data on the sheets {titles}. Choose one with --sheet.")
        return shown[0]
    choices = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
    if isinstance(wanted, str):
        choices |= {sheet.title.strip().casefold(): sheet for sheet in sheets}
    if (key := str(wanted).strip().casefold()) not in choices:
        raise unknown("sheet", wanted, [sheet.title for sheet in sheets], ", or a number from 1")
    return choices[key]


def _is_note(sheet: Sheet) -> bool:
    """Whether it has only a few lines in one column, and no heading such as "text"."""
    rows = [list(row.values()) for row in islice(filter(None, sheet.cells()), 6)]
    return len(rows) < 6 and all(len(row) == 1 for row in rows) and not known_names(rows[0])


def _cells(sheet: Any) -> Iterator[dict[int, str]]:
    sheet.reset_dimensions()  # the size that a file states is often wrong
    filled = partial(is_not, EMPTY_CELL)
    for row in sheet.iter_rows():
        cells = filter(filled, row)
        yield {c.column: text for c in cells if (text := _text(c.value, c.number_format)).strip()}


def _grid(book: CalamineWorkbook, title: str) -> Iterator[dict[int, str]]:
    for row in book.get_sheet_by_name(title).iter_rows():
        yield {n: text for n, cell in enumerate(row, 1) if cell != "" and (text := _text(cell))}


def _text(value: Any, form: str | None = None) -> str:
    if isinstance(value, str):  # XML cannot hold control characters, so Excel spells them out
        return as_cell(re.sub(r"_x([\dA-Fa-f]{4})_", lambda code: chr(int(code[1], 16)), value))
    if isinstance(value, bool):
        return Typed(str(value).upper(), value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        value = int(Decimal(repr(value)))  # a long id, without an exponent
    if isinstance(value, int) and re.fullmatch("00+", form or ""):
        return str(value).zfill(len(form or ""))  # 7, shown as 007
    return as_cell(value)
