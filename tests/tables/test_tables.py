import csv
import datetime
import gzip
import json
import warnings
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from calibkit import CalibkitError, CalibkitWarning, read_table
from calibkit.tables import check_fits, load_table, read, write_table
from calibkit.tables import table as limits
from tests.parts import ROOT
from tests.table_files import (
    ANSWERS,
    CLEAN,
    HEADER,
    ROWS,
    TABLE,
    WAYS,
    book,
    cells,
    delimited,
    job_reading,
    save,
    write_back,
)


@pytest.mark.parametrize("name", WAYS)
def test_each_way_of_saving_reads_as_the_clean_table(tmp_path, name):
    header = ["column 1", "column 2", "column 3"] if "headerless" in name else HEADER
    assert cells(tmp_path, name, WAYS[name]) == [header, *ROWS]


pieces = st.sampled_from([*"ab ,;\"\t\n'é€|\\{", "NA", "007", "1.0", "text", "_x000D_"])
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
    given = {"encoding": encoding} if encoding == "cp1252" else {}  # one sign is too few to detect
    found = cells(tmp_path_factory.getbasetemp(), "random.csv", text.encode(encoding), **given)
    assert found == [HEADER, *rows]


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
            [["n", "b", "o.k", "z"], ["1.10", "true", "2.50", ""]],
        ),
        (
            "a.csv",
            'text,label\nA,\nB,x\n"Dear all,\nhelp",\n',
            [["text", "label"], ["A", ""], ["B", "x"], ["Dear all,\nhelp", ""]],
        ),
        ("a.json", '["one", "two"]', [["text"], ["one"], ["two"]]),
        ("a.json", '[{"text": "Cut \\ud83d"}]', [["text"], ["Cut \ufffd"]]),
        ("a.txt", "Late,and cold", [["column 1"], ["Late,and cold"]]),
        ("a.csv", "Late and cold,bad", [["column 1", "column 2"], ["Late and cold", "bad"]]),
        (
            "a.txt",
            "Fine\nComment, if any?\nOk",
            [["column 1"], ["Fine"], ["Comment, if any?"], ["Ok"]],
        ),
        ("a.csv", "0,1\nFine,1\nPoor,0\n", [["0", "1"], ["Fine", "1"], ["Poor", "0"]]),
        (
            "a.csv",
            "label,text\nb,'Tis fine\nc,'Tis odd'",
            [["label", "text"], ["b", "'Tis fine"], ["c", "'Tis odd'"]],
        ),
        (
            "a.json",
            '{"text": "A long way round", "marks": [{"at": 2}, {"at": 7}]}',
            [["text", "marks.at"], ["A long way round", "[2, 7]"]],
        ),
    ],
)
def test_awkward_files_read_as_a_person_would_read_them(tmp_path, name, content, expected):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cells(tmp_path, name, content) == expected


def test_text_that_spills_into_unnamed_columns_is_reported_and_kept(tmp_path):
    content = "v1,v2,,,\nham,Hello,,,\nham,One, two,,three\nspam,Win,,,\n"
    with pytest.warns(CalibkitWarning, match=r"in 1 row, 'v2' spills .*line 3"):
        table = load_table(save(tmp_path, "a.csv", content))
    assert table.texts(1) == ["Hello", "One, two,three", "Win"]


def test_a_doubtful_header_is_refused_and_can_be_settled(tmp_path):
    with pytest.raises(CalibkitError, match=r"line 1 .* names or data.* --no-header"):
        cells(tmp_path, "a.csv", "Ann,Oslo\nBo,Rome\n")
    assert len(cells(tmp_path, "a.csv", "Ann,Oslo\nBo,Rome\n", header=True)) == 2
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
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-20], "Cannot read .* ended before"),
        ("a.parquet", WAYS["dataset.parquet"][:-20], "damaged"),
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", bytes(range(128)) * 9, "not text"),
        ("a.csv", "text\n" + "x" * 1_000_001, "line 2: a cell is over the limit"),
        ("a.jsonl", '{"text": "a"}\n{"text": oops}\n', "line 2: bad JSON"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "same key twice"),
        ("a.json", '[{"a": ' * 450 + "1" + "}]" * 450 + "]", "bad JSON"),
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
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(CalibkitError, match="over the limit of 500,000,000 bytes"):
        read_table(tmp_path / "big.csv")
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "x")
        archive.filelist[0].file_size = limits.MAX_UNPACKED_BYTES + 1
    with pytest.raises(CalibkitError, match="unpacks to over the limit"):
        read_table(tmp_path / "big.xlsx")


def test_a_sheet_of_short_notes_is_passed_over_with_a_warning(tmp_path):
    with pytest.warns(CalibkitWarning, match="took the sheet 'Rows'"):
        found = cells(tmp_path, "a.xlsx", book(About=[["Made in May."]], Rows=TABLE))
    assert found == cells(tmp_path, "b.xlsx", book(Rows=TABLE))
    with pytest.raises(CalibkitError, match="Choose one with --sheet"):
        cells(tmp_path, "c.xlsx", book(New=[["text"], ["Dull."]], Rows=TABLE))


def test_an_empty_sheet_of_an_ods_file_is_passed_over(tmp_path):
    whole, path = ROOT / "tests/data/tables/open.ods", tmp_path / "gap.ods"
    empty = b'<table:table table:name="Empty"><table:table-row><table:table-cell/>'
    empty += b"</table:table-row></table:table><table:table "
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as copy:
        for part in source.namelist():
            copy.writestr(part, source.read(part).replace(b"<table:table ", empty, 1))
    pd.testing.assert_frame_equal(read_table(path), read_table(whole))
    with pytest.raises(CalibkitError, match=r"no rows|empty"):
        read_table(path, sheet="Empty")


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
        ("2024-02-01", "123456789012345", "12345678901234567890", "1.5", "TRUE", "42")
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


SENTENCES = {
    "cp1251": ["Комната была чистая и тихая", "Завтрак подали холодным", "Приедем ещё раз"],
    "shift_jis": ["部屋はとても静かでした", "朝食が冷たかったです", "また泊まりたいと思います"],
    "cp1254": ["Odamız çok temiz ve sessizdi", "Kahvaltı soğuk geldi", "Görevliler güler yüzlüydü"],
    "cp1252": ["The café was lovely", "Not worth £90", "We won’t be back"],
}


@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_legacy_encoding_is_named_and_can_be_given(tmp_path, encoding):
    rows = [["text"], *([text] for text in SENTENCES[encoding])]
    content = delimited(rows).encode(encoding)
    with pytest.warns(CalibkitWarning, match="is not Unicode, and was read as"):
        assert cells(tmp_path, "a.csv", content) == rows
    with warnings.catch_warnings(action="error"):
        assert cells(tmp_path, "a.csv", content, encoding=encoding) == rows
    with pytest.warns(CalibkitWarning, match="line 2: a broken character"):
        cells(tmp_path, "a.csv", content, encoding="utf-8")
    with pytest.raises(CalibkitError, match="Unknown encoding 'morse'"):
        cells(tmp_path, "a.csv", content, encoding="morse")


DATED = [[f"2026-01-0{n + 1} 10:00:00", f"R_{n}x7", *row] for n, row in enumerate(ANSWERS)]
QUESTIONS = ["How did you find your stay with us?", "Good or bad?"]
CODES = [json.dumps({"ImportId": f"QID{n}"}) for n in range(4)]


@pytest.mark.parametrize(
    "rows",
    [
        [["StartDate", "Id", "Q1", "Q2"], ["Start Date", "Id", *QUESTIONS], CODES, *DATED],
        [["StartDate", "Id", "Q1", "Q2"], ["Start Date", "Id", *QUESTIONS], *DATED],
        [["Q1", "Q2"], QUESTIONS, CODES[:2], *ANSWERS],
        [["Start Date", "Id", *QUESTIONS], ["", "", "Open-Ended Response", "Response"], *DATED],
    ],
)
def test_a_surveys_further_headings_are_no_answers(tmp_path, rows):
    for name, content in {"a.csv": delimited(rows), "a.xlsx": book(A=rows)}.items():
        with pytest.warns(CalibkitWarning, match="skipped the headings below the first"):
            assert job_reading(save(tmp_path, name, content)) == ANSWERS


@pytest.mark.parametrize("date", ["", "unknown"])
def test_a_first_answer_with_no_date_is_no_heading(tmp_path, date):
    rows = [["date", "id", "text", "label"], [date, *DATED[0][1:]], *DATED[1:]]
    assert job_reading(save(tmp_path, "a.csv", delimited(rows))) == ANSWERS


def test_a_first_label_that_looks_like_a_name_keeps_its_row(tmp_path):
    rows = [["Is there parking", "question"], *ANSWERS]
    assert job_reading(save(tmp_path, "a.csv", delimited(rows))) == rows


@pytest.mark.parametrize("stamp", ["2026/01/0{} 9:10:07 AM GMT+1", "Jan {}, 2026 10:15 PM", "a-{}"])
def test_a_timestamp_or_an_id_is_never_the_text(tmp_path, stamp):
    short = [["Clean", "good"], ["Too cold", "bad"], ["Quiet", "good"], ["Noisy", "bad"]]
    rows = [["When", "Your stay", "label"], *([stamp.format(n), *r] for n, r in enumerate(short))]
    assert job_reading(save(tmp_path, "a.csv", delimited(rows))) == short
    with pytest.raises(CalibkitError, match="holds the text"):
        job_reading(save(tmp_path, "a.csv", delimited(row[::2] for row in rows)))


@pytest.mark.parametrize(
    "name, notes", [("Notes", ["ask", "dup"]), ("Ann", ["ask Bo again", "is it a repeat"])]
)
def test_a_nearly_empty_column_of_notes_is_never_the_labels(tmp_path, name, notes):
    rows = [["text", name], *zip([text for text, _ in ANSWERS], notes + [""] * 4, strict=True)]
    with pytest.raises(CalibkitError, match="holds the labels"):
        job_reading(save(tmp_path, "a.csv", delimited(rows)))


def annotated(text, *labels):
    return {"data": {"text": text}, "marks": [{"kind": "choice", "value": {"picked": labels}}]}


def test_nested_fields_are_columns_and_come_back_nested(tmp_path):
    records = json.loads(json.dumps([annotated(*row) for row in ANSWERS]))
    path = save(tmp_path, "a.json", json.dumps(records))
    assert job_reading(path) == job_reading(path, label_column="marks.value.picked") == ANSWERS
    write_back(tmp_path / "b.jsonl", load_table(path), [1], ["predicted"], [["bad"]])
    assert json.loads((tmp_path / "b.jsonl").read_text()) == records[1] | {"predicted": "bad"}
    save(tmp_path, "a.json", json.dumps([*records, annotated("It was so so.", "good", "bad")]))
    with pytest.raises(CalibkitError, match=r'item 7 has several labels, \["good", "bad"\]'):
        job_reading(path)


def test_a_label_with_a_comma_can_be_named(tmp_path):
    rows = [[text, {"good": "yes, gladly", "bad": "no"}[label]] for text, label in ANSWERS]
    path = save(tmp_path, "a.csv", delimited([["text", "label"], *rows]))
    options = {"labels": '"yes, gladly"=yes, no', "class_prior": '"yes, gladly"=0.5,no=0.5'}
    assert job_reading(path, **options) == rows


def test_a_dataframe_is_read_as_a_file_is():
    frame = pd.DataFrame({"text": ["One\r\ntwo", "Three", "Four"], "label": [1, 0, None]})
    assert job_reading(frame) == [["One\ntwo", "1"], ["Three", "0"]]


def rich_workbook(path):
    with xlsxwriter.Workbook(path) as made:
        sheet, other = made.add_worksheet("Reviews"), made.add_worksheet("Totals")
        sheet.write("B1", "Our reviews")
        for line, row in enumerate([["text", "label"], *ANSWERS], 2):
            sheet.write_row(line, 1, row, made.add_format({"bold": line == 2}))
            sheet.write_formula(line, 3, f"=LEN(B{line + 1})", value=len(row[0]))
        sheet.write("D3", "length")
        sheet.write("XFD4", "stray")
        sheet.write_url("B4", "internal:Totals!A1", string="Typed as _x000D_ here")
        sheet.set_column("B:B", 55)
        other.write_formula("A1", "=SUM(Reviews!D4:D9)", value=205)
        chart = made.add_chart({"type": "bar"})
        chart.add_series({"values": "=Reviews!$D$4:$D$9"})
        other.insert_chart("C1", chart)
    return path


@pytest.mark.filterwarnings("error::UserWarning:openpyxl")
def test_a_workbook_comes_back_whole_with_our_columns(tmp_path):
    path, out = rich_workbook(tmp_path / "a.xlsx"), tmp_path / "b.xlsx"
    table = load_table(path, "Reviews")
    assert table.rows[0][0] == "Typed as _x000D_ here"
    added = [["=1+1", limits.as_cell(0.5)], *[["_x000A_\x01", ""]] * 5]
    write_back(out, table, range(6), ["predicted", "confidence"], added)
    old, new = zipfile.ZipFile(path), zipfile.ZipFile(out)
    changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
    assert set(changed) <= {"xl/worksheets/sheet1.xml", "xl/workbook.xml"}
    sheet = openpyxl.load_workbook(out)["Reviews"]
    assert [cell.value for cell in sheet[4][3:6]] == ["=LEN(B4)", "=1+1", 0.5]
    assert sheet["E4"].data_type == "s" and sheet["B4"].hyperlink and sheet["B3"].font.bold
    assert sheet.column_dimensions["B"].width > 55
    again = read_table(out, sheet="Reviews")
    assert list(again["predicted"]) == [row[0] for row in added] and again["length"][1] == "33"
    with pytest.warns(CalibkitWarning, match="only the table's values"):
        write_back(out, table, [0], ["predicted"], [["good"]])


def test_excels_limit_on_a_cell_counts_utf_16_units():
    check_fits("a.xlsx", 1, [["é" * 32_767]])
    with pytest.raises(CalibkitError, match="32,767 characters"):
        check_fits("a.xlsx", 1, [["\N{GRINNING FACE}" * 16_384]])


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_the_size_limit_applies_to_the_unpacked_data(tmp_path, monkeypatch, name):
    frame = pd.DataFrame({"text": [f"{n} {'x' * 9999}" for n in range(20)]})
    (frame.to_csv if "csv" in name else frame.to_parquet)(tmp_path / name)
    for module in (read, limits):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 100_000)
    with pytest.raises(CalibkitError, match="unpacked, is over the limit of 100,000 bytes"):
        read_table(tmp_path / name)


def test_repeated_column_names_are_numbered_past_those_in_use():
    assert limits.fresh_names(["a", "A", "a_3", "a"], ["a_2"]) == ["a", "A_3", "a_3_2", "a_4"]
