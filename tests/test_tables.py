import csv
import datetime
import io
import json
import warnings
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibkit import CalibkitError, CalibkitWarning, read_table
from calibkit.tables import load_table, read, workbook, write_table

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
}


def save(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def cells(folder, name, content, **options):
    table = read_table(save(folder, name, content), **options)
    return [list(table), *table.to_numpy().tolist()]


@pytest.mark.parametrize("name", WAYS)
def test_each_way_of_saving_reads_as_the_clean_table(tmp_path, name):
    header = ["column 1", "column 2", "column 3"] if "headerless" in name else HEADER
    assert cells(tmp_path, name, WAYS[name]) == [header, *ROWS]


pieces = st.sampled_from([*"ab ,;\"\t\n'é€|\\{", "NA", "007", "1.0", "text"])
cell = st.lists(pieces, max_size=6).map("".join)


@settings(max_examples=300)
@given(
    rows=st.lists(st.tuples(cell, cell.filter(str.strip), cell).map(list), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_random_tables_read_back(tmp_path_factory, rows, delimiter, encoding, line_end, quoting):
    text = delimited([HEADER, *rows], delimiter, quoting=quoting).replace("\n", line_end)
    assert cells(tmp_path_factory.getbasetemp(), "random.csv", text.encode(encoding)) == [
        HEADER,
        *rows,
    ]


@given(
    st.lists(st.tuples(cell, cell.filter(str.strip), cell).map(list), min_size=1, max_size=6),
    st.sampled_from([".csv", ".tsv", ".xlsx", ".jsonl"]),
)
def test_what_is_written_reads_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    write_table(path, HEADER, rows)
    assert read_table(path).to_numpy().tolist() == rows


@pytest.mark.parametrize(
    "name, content, expected",
    [
        (
            "a.txt",
            'Yes, please.\n"Odd\n\nNo, thanks"\n',
            [["column 1"], ["Yes, please."], ['"Odd'], ['No, thanks"']],
        ),
        ("a.csv", 'text\nYes, please\n"No, thanks"\n', [["text"], ["Yes, please"], ["No, thanks"]]),
        (
            "a.tsv",
            'R\tL\n"Odd\t1\nFine\t0\nHere!"\t1\nOk\t0\nGo\t1\n',
            [["R", "L"], ['"Odd', "1"], ["Fine", "0"], ['Here!"', "1"], ["Ok", "0"], ["Go", "1"]],
        ),
        (
            "a.tsv",
            'R\tL\n"Wow"\t1\nA "fine" day\t0\n',
            [["R", "L"], ['"Wow"', "1"], ['A "fine" day', "0"]],
        ),
        (
            "a.csv",
            "text;label\nA, b;1,0\nC, d;0,0\n",
            [["text", "label"], ["A, b", "1,0"], ["C, d", "0,0"]],
        ),
        (
            "a.csv",
            "Not labelled yet.,\nIt was good.,pos\nIt was bad.,neg\n",
            [
                ["column 1", "column 2"],
                ["Not labelled yet.", ""],
                ["It was good.", "pos"],
                ["It was bad.", "neg"],
            ],
        ),
        (
            "a.json",
            '[{"n": 1.10, "b": true, "o": {"k": [2.50]}, "z": null}]',
            [[*"nboz"], ["1.10", "true", '{"k": [2.50]}', ""]],
        ),
        (
            "a.csv",
            'text,label\nA,\nB,x\n"Dear all,\nhelp",\n',
            [["text", "label"], ["A", ""], ["B", "x"], ["Dear all,\nhelp", ""]],
        ),
        ("a.json", '["one", "two"]', [["text"], ["one"], ["two"]]),
    ],
)
def test_awkward_files_read_as_a_person_would_read_them(tmp_path, name, content, expected):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cells(tmp_path, name, content) == expected


def test_text_that_spills_into_unnamed_columns_is_reported_and_kept(tmp_path):
    content = "v1,v2,,,\nham,Hello,,,\nham,One, two,,three\nspam,Win,,,\n"
    with pytest.warns(CalibkitWarning, match=r"in 1 rows, 'v2' spills .*line 3"):
        table = load_table(save(tmp_path, "a.csv", content))
    assert table.texts(1) == ["Hello", "One, two,three", "Win"]


def test_a_doubtful_header_is_reported_and_can_be_settled(tmp_path):
    with pytest.warns(CalibkitWarning, match="line 1: took this for the header"):
        assert len(cells(tmp_path, "a.csv", "Ann,Oslo\nBo,Rome\n")) == 2
    assert len(cells(tmp_path, "a.csv", "Ann,Oslo\nBo,Rome\n", header=False)) == 3


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "text,label\nFine,a\nOh, no,b\n", "line 3: 3 cells, where the table has 2"),
        (
            "a.csv",
            'text,label\nOk,a\n"Odd,a\nFine,b\nEnd",a\nNo,b\n',
            "line 3: a quote opens there",
        ),
        ("a.csv", "text\nçà été\n".encode() + b"caf\xe9\n", "line 3: it is not valid UTF-8"),
        (
            "a.csv",
            "text\n\u041e\u0447\u0435\u043d\u044c\n".encode("cp1251"),
            "neither Unicode nor Windows-1252",
        ),
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", bytes(range(128)) * 9, "not text"),
        ("a.csv", "text\n" + "x" * 1_000_001, "line 2: a cell is over the limit"),
        ("a.jsonl", '{"text": "a"}\n{"text": oops}\n', "line 2: bad JSON"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "same key twice"),
        ("a.json", '[{"text": "\\ud800"}]', "not a table's"),
        ("a.xlsx", book(A=TABLE)[:900], "damaged"),
        ("a.xlsx", book(A=TABLE, B=TABLE), "sheets 'A', 'B'. Choose one with --sheet"),
    ],
    ids=range(13),
)
def test_an_ambiguous_or_broken_file_names_its_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(CalibkitError, match=message):
        cells(tmp_path, name, content)


def test_size_limits_are_enforced(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(read.MAX_FILE_BYTES + 1)
    with pytest.raises(CalibkitError, match="over the limit of 500,000,000 bytes"):
        read_table(tmp_path / "big.csv")
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "x")
        archive.filelist[0].file_size = workbook.MAX_UNPACKED_BYTES + 1
    with pytest.raises(CalibkitError, match="unpacks to over the limit"):
        read_table(tmp_path / "big.xlsx")


def test_a_sheet_is_chosen_by_name_or_number(tmp_path):
    content = book(A=TABLE[:2], Second=TABLE)
    assert [cells(tmp_path, "a.xlsx", content, sheet=sheet) for sheet in ("second", 2)] == [
        TABLE
    ] * 2


def test_dates_numbers_and_long_ids_survive_a_workbook(tmp_path):
    values = [
        datetime.datetime(2024, 2, 1),
        123456789012345,
        "12345678901234567890",
        1.5,
        True,
        "42",
    ]
    table = load_table(save(tmp_path, "a.xlsx", book(A=[[*"abcdef"], values])), header=True)
    assert table.rows == [
        ["2024-02-01", "123456789012345", "12345678901234567890", "1.5", "TRUE", "42"]
    ]
    write_table(tmp_path / "b.xlsx", table.header, table.rows)
    assert list(list(openpyxl.load_workbook(tmp_path / "b.xlsx").active.values)[1]) == values


def test_no_text_becomes_a_formula(tmp_path):
    row = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "{=1}", "<r>x</r>", "-5", "+1.5e3"]
    for name in ("a.csv", "a.xlsx"):
        write_table(tmp_path / name, row, [row])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [["'" + text for text in row[:5]] + row[5:]] * 2
    written = openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in written] == [(text, "s") for text in row]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.jsonl"])
def test_a_failed_write_leaves_the_old_file_whole(tmp_path, name):
    def rows():
        yield ROWS[0]
        raise OSError(28, "No space left on device")

    path = save(tmp_path, name, "old")
    with pytest.raises(CalibkitError, match="No space left"):
        write_table(path, HEADER, rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
