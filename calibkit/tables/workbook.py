"""xlsx workbooks."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import openpyxl

from calibkit.errors import CalibkitError, some, unknown, warn
from calibkit.tables.delimited import find_delimiter, read_delimited
from calibkit.tables.layout import arrange, known_names
from calibkit.tables.table import MAX_CELLS, MAX_UNPACKED_BYTES, Table, Typed, one_line_end

_UNCALCULATED = re.compile(rb"<c (?![^>]*t=\"str\")[^>]*><f[^<]*</f>(<v ?/>|<v></v>)?</c>")


def read_workbook(name: str, content: bytes, sheet: str | int | None, header: bool | None) -> Table:
    try:
        _check_archive(name, zipfile.ZipFile(io.BytesIO(content)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            found = dict(_rows(name, _choose(name, book.worksheets, sheet)))
    except CalibkitError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have several of their own
        raise CalibkitError(
            f"{name} is damaged or is not an xlsx workbook ({type(error).__name__}). "
            "Open it in a spreadsheet and save it again as .xlsx or CSV."
        ) from error
    rows = list(found.values())
    if rows and all(len(row) == 1 for row in rows):
        # A CSV file that was opened with the wrong delimiter has whole rows in column A.
        text = "\n".join(row[0] for row in rows)
        delimiter = find_delimiter(text, ".txt")
        if delimiter and known_names(rows[0][0].split(delimiter)):
            return read_delimited(name, text, ".csv", header)
    return arrange(name, rows, list(found), header)


def _check_archive(name: str, archive: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise CalibkitError(
            f"{name} unpacks to over the limit of {MAX_UNPACKED_BYTES:,} bytes. Split it."
        )
    sheets = [member for member in archive.namelist() if member.startswith("xl/worksheets/sheet")]
    if any(_UNCALCULATED.search(archive.read(member)) for member in sheets):
        warn(
            f"{name} has formulas that were never calculated, and they read as blank. "
            "Open it in a spreadsheet and save it."
        )


def _choose(name: str, sheets: list[Any], wanted: str | int | None) -> Any:
    if wanted is None:
        filled = [sheet for sheet in sheets if any(_rows(name, sheet))]
        shown = (
            [sheet for sheet in filled if sheet.sheet_state == "visible"] or filled or sheets[:1]
        )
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


def _rows(name: str, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # the size that a file states is often wrong
    cells = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells += len(row) + 1
        if cells > MAX_CELLS:
            raise CalibkitError(f"{name} is over the limit of {MAX_CELLS:,} cells. Split it.")
        texts = ["" if cell.value is None else _text(cell) for cell in row]
        while texts and not texts[-1]:
            texts.pop()
        if texts:
            yield number, texts


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        # XML cannot hold control characters, so Excel spells them out.
        return one_line_end(re.sub(r"_x(00[01][\dA-F])_", lambda m: chr(int(m[1], 16)), value))
    if isinstance(value, bool):
        return Typed(str(value).upper(), value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        value = int(Decimal(repr(value)))  # a long id, without an exponent
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # 7, shown as 007
    return Typed(str(value), value)
