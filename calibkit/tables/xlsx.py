"""Open an xlsx file: its cells through openpyxl, and what openpyxl does not tell from its XML."""

import io
import re
import warnings
from collections.abc import Collection
from typing import IO, Any
from zipfile import ZipFile

from lxml import etree
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

_SPELT = re.compile(rb"v>(?:true|false)<")
_BOOLEAN = re.compile(
    rb"""(t=["']b["'][^>]*>\s*(?:<(?:\w+:)?f\b[^<]*(?:</[^<]*)?)?<(?:\w+:)?v>)(true|false)"""
)


def parse(xml: bytes) -> etree._Element:
    """Parse one part of a workbook."""
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False))


class _Readable(ZipFile):
    """A workbook in which the parts that trip openpyxl are mended as it reads them."""

    with_spelt_booleans: Collection[str] = ()

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        part = super().open(name, *arguments, **options)
        if name == "xl/sharedStrings.xml":  # it undoes this escape too early
            return io.BytesIO(part.read().replace(b"_x005F_", b"_x005f_"))
        if name in self.with_spelt_booleans:  # it takes only 1 and 0 for them
            return io.BytesIO(
                _BOOLEAN.sub(lambda m: b"%b%d" % (m[1], m[2] == b"true"), part.read())
            )
        if name != "xl/styles.xml":
            return part
        # It refuses many styles that Excel accepts. Only number formats affect a cell's value.
        styles = parse(part.read())
        styles[:] = [*styles.iterfind("{*}numFmts"), *styles.iterfind("{*}cellXfs")]
        for style in styles.iterfind("{*}cellXfs/{*}xf"):
            number_format = style.get("numFmtId", "0")
            style.clear()
            style.set("numFmtId", number_format)
        return io.BytesIO(etree.tostring(styles))


def worksheets(content: bytes) -> list[Any]:
    """openpyxl's read-only sheets, with the formulas' stored values."""
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
    reader.archive = archive = _Readable(io.BytesIO(content))
    parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    archive.with_spelt_booleans = {one for one in parts if _SPELT.search(archive.read(one))}
    with warnings.catch_warnings(action="ignore"):  # about styles, which hold no data
        reader.read()
    return list(reader.wb.worksheets)


def merged_ranges(sheet_xml: bytes) -> list[CellRange]:
    """Give a sheet's merged cells."""
    found = re.findall(rb"mergeCell ref=[\"']([A-Z]+\d+:[A-Z]+\d+)[\"'] ?(?:/>|></)", sheet_xml)
    return [CellRange(one.decode()) for one in found]


def linked_parts(archive: ZipFile, part: str, kind: str) -> dict[str, etree._Element]:
    """Give the parts of one kind that belong to a part, such as a sheet's Tables, by name."""
    if (links := get_rels_path(part)) not in archive.namelist():
        return {}
    names = [one.target for one in get_dependents(archive, links) if one.Type.endswith(f"/{kind}")]
    return {name: parse(archive.read(name)) for name in names}
