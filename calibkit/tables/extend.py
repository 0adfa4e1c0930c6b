"""Add columns to one sheet of an xlsx workbook, and leave every other byte of it as it was.

openpyxl would drop the formulas' stored values, the charts and much else, so this edits the XML.
"""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from itertools import count, islice, pairwise
from pathlib import Path

from lxml import etree
from openpyxl.utils import coordinate_to_tuple, get_column_letter

from calibkit.errors import CalibkitError
from calibkit.tables.table import MAX_COLUMNS
from calibkit.tables.workbook import Sheet

_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[\dA-Fa-f]{4}_)")


def extend(sheet: Sheet, added: Mapping[int, Sequence[str]], path: Path) -> None:
    """`added` has each line's cells, the header's first. They go where the sheet has room."""
    source = zipfile.ZipFile(io.BytesIO(sheet.content))
    root = etree.fromstring(source.read(sheet.part), etree.XMLParser(resolve_entities=False))
    rows, line = {}, 0
    for row in root.iterfind("{*}sheetData/{*}row"):
        line, column = int(row.get("r", line + 1)), 0  # a row or a cell need not say where it is
        rows[line] = row, {(column := _column(cell, column)): cell for cell in row.iter("{*}c")}
    taken = {column for _, cells in rows.values() for column, cell in cells.items() if len(cell)}
    top, names = next(iter(added.items()))
    own = {text: n for n, text in next(islice(sheet.cells(), top - 1, None)).items()}
    gaps = pairwise([*sorted(taken), MAX_COLUMNS + 2])
    if not (start := next((a + 1 for a, b in gaps if b - a > len(names) + 1), None)):
        raise CalibkitError(f"The sheet {sheet.title!r} has no room for more columns. Write .csv.")
    free = count(start)
    places = [own.get(name) or next(free) for name in names]
    for line, texts in added.items():
        row, cells = rows[line]
        cells |= {n: _cell(row.tag[:-3], text) for n, text in zip(places, texts, strict=True)}
        for column, cell in cells.items():
            cell.set("r", f"{get_column_letter(column)}{line}")
        row.attrib.pop("spans", None)
        row[:] = [cells[column] for column in sorted(cells)]
    etree.strip_elements(root, "{*}dimension")  # it is optional, and would now be wrong
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            edited = name == sheet.part and etree.tostring(root, encoding="UTF-8", standalone=True)
            target.writestr(name, edited or source.read(name))


def _column(cell: etree._Element, before: int) -> int:
    return int(coordinate_to_tuple(cell.get("r"))[1]) if cell.get("r") else before + 1


def _cell(namespace: str, text: str) -> etree._Element:
    cell, value = etree.Element(f"{namespace}c"), getattr(text, "value", None)
    if type(value) in (int, float):
        etree.SubElement(cell, f"{namespace}v").text = repr(value)
    elif text:
        cell.set("t", "inlineStr")
        inner = etree.SubElement(etree.SubElement(cell, f"{namespace}is"), f"{namespace}t")
        inner.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
        inner.text = _UNWRITABLE.sub(lambda sign: f"_x{ord(sign[0]):04X}_", text)
    return cell
