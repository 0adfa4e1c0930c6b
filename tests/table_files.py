"""Tables as people save them, for the tests of reading and of `own_data`."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd

from calibkit import read_table
from calibkit.own_data.dataset import read_dataset
from calibkit.own_data.options import Options
from calibkit.tables.write import Output
from tests.parts import ROOT

HEADER = ["id", "text", "label"]


ROWS = [
    ["007", "Café, très bien; 5 €", "good"],
    ["008", 'She said "never again".', "bad"],
    ["NA", "Two\nlines, one cell", "good"],
    ["010", '"Fresh" it was not', "bad"],
    ["011", "Plain enough", "good"],
    ["012", "No label yet", ""],
]


def delimited(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def book(**sheets):
    made, file = openpyxl.Workbook(), io.BytesIO()
    made.remove(made.active)
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    made.save(file)
    return file.getvalue()


TABLE = [HEADER, *ROWS]
CLEAN = delimited(TABLE)


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
WRAPPED = [[delimited([row]).removesuffix("\n")] for row in TABLE]
WAYS = {
    "clean.csv": CLEAN,
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16_unmarked.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": CLEAN.encode("cp1252"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "unended.csv": CLEAN.rstrip("\n"),
    "semicolons.csv": delimited(TABLE, ";"),
    "stated.csv": "sep=;\n" + delimited(TABLE, ";"),
    "tabs.tsv": delimited(TABLE, "\t"),
    "excel_unicode.txt": delimited(TABLE, "\t").encode("utf-16"),
    "all_quoted.csv": delimited(TABLE, quoting=csv.QUOTE_ALL),
    "stray_quotes.csv": CLEAN.replace('"""Fresh"" it was not"', '"Fresh" it was not'),
    "headerless.csv": delimited(ROWS),
    "title.csv": "Our reviews\nExported 5 May, 2024\n\n" + CLEAN,
    "padded_title.csv": "Our reviews,,\n" + CLEAN,
    "empty_rows.csv": "\n" + delimited([*TABLE[:3], [], ["", "", ""], *TABLE[3:], []]),
    "empty_columns.csv": delimited([["", *row, ""] for row in TABLE]),
    "header_twice.csv": delimited([*TABLE[:3], HEADER, *TABLE[3:]]),
    "wrapped.csv": delimited(WRAPPED),
    "some_wrapped.csv": delimited([*TABLE[:2], WRAPPED[2], *TABLE[3:]]),
    "rows.json": json.dumps(RECORDS, indent=1),
    "inside.json": json.dumps({"count": 6, "data": RECORDS}),
    "columns.json": json.dumps({name: dict(enumerate(c)) for name, *c in zip(*TABLE, strict=True)}),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "book.xlsx": book(Empty=[], Data=TABLE),
    "title.xlsx": book(Data=[["Our reviews"], [], *TABLE]),
    "column_a.xlsx": book(Data=WRAPPED),
    "stray_cell.xlsx": book(Data=[{1: "id", 2: "text", 3: "label", 16_384: " "}, *ROWS]),
    "single_quotes.csv": delimited(TABLE, ";", quotechar="'"),
    "all_single_quotes.csv": delimited(TABLE, quotechar="'", quoting=csv.QUOTE_ALL),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()),
    "dataset.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "indexed.parquet": pd.DataFrame(RECORDS).set_index("id").to_parquet(),
    "old.xls": (ROOT / "tests/data/tables/old.xls").read_bytes(),
    "open.ods": (ROOT / "tests/data/tables/open.ods").read_bytes(),
    "listed.jsonl": "\n".join(json.dumps(r | {"label": r["label"].split()}) for r in RECORDS),
}


def save(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def cells(folder, name, content, **options):
    table = read_table(save(folder, name, content), **options)
    return [list(table), *table.to_numpy().tolist()]


ANSWERS = [
    ["The room was clean and very quiet.", "good"],
    ["Our breakfast came late and cold.", "bad"],
    ["We would gladly stay here again.", "good"],
    ["Nobody picked up the phone at night.", "bad"],
    ["The garden is a fine place to read.", "good"],
    ["The lift was broken for three days.", "bad"],
]


def job_reading(path, **options):
    """Each labelled text with its class, as `classify` would take them."""
    data = read_dataset(Options(path, examples=path, log=io.StringIO(), **options))
    return [[*row.values, data.classes.codes[row.label]] for row in data.labelled]


def write_back(path, table, rows, names, added):
    Output(path, table, rows, names).write(path, added)
