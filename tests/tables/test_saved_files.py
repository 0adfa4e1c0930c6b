"""Files as people really save them: their marks, their workbooks, and those that are too large."""

import datetime
import io
import json
import re
import warnings
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from calibkit import CalibkitError, CalibkitWarning, TableJob, read_table
from calibkit.tables import check_fits, load_table
from calibkit.tables.write import Output
from tests.parts import ROOT
from tests.table_files import ANSWERS, book, cells, delimited, job_reading, save, write_back

HEADED = [["text", "label"], *ANSWERS]
TEXTS = [text for text, _ in ANSWERS]


def labelled(folder, column, **options):
    """The classes that a job takes from a column of labels."""
    rows = [["text", "label"], *([f"This is text {n}.", one] for n, one in enumerate(column))]
    return [label for _, label in job_reading(save(folder, "a.csv", delimited(rows)), **options)]


@pytest.mark.parametrize("mark", ["NA", "#N/A", "#VALUE!", "nan", "NULL", "<NA>"])
def test_a_mark_for_no_value_is_no_class_unless_it_is_named(tmp_path, mark):
    with pytest.warns(CalibkitWarning, match="for no label, in 3 rows"):
        assert labelled(tmp_path, ["good", "bad", *[mark] * 3]) == ["good", "bad"]
    assert labelled(tmp_path, ["good", "bad", mark], labels=["good", "bad", mark])[2] == mark


@pytest.mark.parametrize("labels", [["EU", "APAC", "NA"], ["Yes", "No", "N/A"]])
def test_a_mark_that_could_be_a_class_needs_the_labels(tmp_path, labels):
    with pytest.raises(CalibkitError, match=r"may be a class.* --labels"):
        labelled(tmp_path, labels)
    assert labelled(tmp_path, labels, labels=labels) == labels
    assert labelled(tmp_path, labels, labels=labels[:2]) == labels[:2]


def test_minus_one_is_no_label_if_the_labels_leave_it_out(tmp_path):
    assert labelled(tmp_path, [0, 1, -1], labels="0,1") == ["0", "1"]
    assert labelled(tmp_path, [0, 1, -1]) == ["0", "1", "-1"]


def test_a_mark_stays_no_label_in_an_output_that_comes_back(run):
    table = pd.DataFrame({"text": TEXTS, "label": ["0", "1", "0", "1", "-1", "NA"]})
    for options in ({"labels": "0,1"}, {}):
        table = run(table, **options)
        assert list(table["final_source"][4:]) == ["prediction"] * 2
        assert list(table["label"][4:]) == ["-1", "NA"]


def test_full_width_letters_name_the_same_class(tmp_path):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "good")
    assert labelled(tmp_path, ["good", "good", "bad", wide])[3] == "good"


@pytest.mark.parametrize("joined", ["bad#good", "good, bad", "good|bad", "bad / good"])
def test_several_labels_in_a_cell_are_refused_unless_named(tmp_path, joined):
    for options in ({}, {"labels": "good,bad"}):
        with pytest.raises(CalibkitError, match="joins several labels"):
            labelled(tmp_path, ["good", "bad", joined], **options)
    assert labelled(tmp_path, ["good", "bad", joined], labels=["good", "bad", joined])[2] == joined
    assert labelled(tmp_path, ["good", "so/so", joined])[2] == joined


def test_shares_are_refused_as_measurements_but_half_stars_are_classes(tmp_path):
    with pytest.raises(CalibkitError, match="look like measurements"):
        labelled(tmp_path, [1.0, 0.0, 1 / 3, 0.75, 0.2])
    assert len(labelled(tmp_path, [1, 1.5, 2.5, 4.5, 5])) == 5


QUOTED = [*HEADED, ['She said "never", and left.', "bad"], ['Sold as "new"', "bad"]]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quotes_escaped_with_a_backslash_are_read(tmp_path, delimiter):
    lines = (json.dumps(text) + delimiter + label for text, label in QUOTED)
    assert cells(tmp_path, "a.csv", "\n".join(lines)) == QUOTED


def test_a_backslash_before_a_closing_quote_stays_in_an_ordinary_file(tmp_path):
    rows = [*HEADED, ["Well, it is in C:\\", "bad"], ['Type \\"this\\", then \\\\', "good"]]
    assert cells(tmp_path, "a.csv", delimited(rows)) == rows


@pytest.mark.parametrize("first", [0, 1])
def test_a_space_before_an_opening_quote_is_read(tmp_path, first):
    rows = [["label", "text"], *(row[::-1] for row in QUOTED[1:])][first:]
    content = "".join('{}, "{}"\n'.format(label, text.replace('"', '""')) for label, text in rows)
    assert cells(tmp_path, "a.csv", content)[-8:] == rows[-8:]


def test_any_delimiter_can_be_named(tmp_path, command, tiny_folder):
    content = "".join(f"{text}@{label}\n" for text, label in QUOTED[1:])
    assert cells(tmp_path, "a.txt", content, delimiter="@")[1:] == QUOTED[1:]
    flags = ["--examples", "a.txt", "--delimiter", "@", "--model", tiny_folder, "--show-prompt"]
    assert 'Text: Sold as "new"\nLabel: bad' in command("classify", "a.txt", *flags).out
    with pytest.raises(CalibkitError, match="one character"):
        cells(tmp_path, "a.txt", content, delimiter="@@")


def test_a_text_that_spills_in_a_file_with_no_header_is_whole(tmp_path):
    rows = [[text, label] for text, label in [*ANSWERS, ["Small, but clean.", "good"]]]
    content = "".join(f"{label},{text}{',' * (',' not in text)}\n" for text, label in rows)
    assert job_reading(save(tmp_path, "a.csv", content)) == rows


def test_valid_text_with_a_replacement_character_gets_no_advice(tmp_path):
    rows = [*HEADED, ["It was fine \ufffd", "good"]]
    with warnings.catch_warnings(action="error"):
        assert cells(tmp_path, "a.csv", delimited(rows)) == rows


@pytest.mark.parametrize("row", [1, 2])
def test_a_row_with_no_date_is_no_heading(tmp_path, row):
    rows = [
        ["id", "date", "text"],
        *([str(n), f"2024-03-0{n + 1}", t] for n, t in enumerate(TEXTS)),
    ]
    rows[row][1] = "n/a"
    assert cells(tmp_path, "a.csv", delimited(rows)) == rows


SHORT = [["Works well", "good"], ["Broke at once", "bad"], ["Love it", "good"], ["So so", "mixed"]]


@pytest.mark.parametrize(
    "rows",
    [
        [["房间很干净也很安静。"], ["早餐送来的时候已经凉了。"], ["我们下次还会再来。"]],
        [["房间很干净也很安静"], ["早餐送来的时候已经凉了"], ["我们下次还会再来"]],
        [["Too small", "bad"], *SHORT],
        [["Great", "good"], *SHORT],
        [["It will do for now.", "neutral"], *ANSWERS[:4]],
        [["Fine for one night", "neutral"], *ANSWERS[:4]],
        [["Where do I park", "question"], *ANSWERS[:4]],
        [["Not bad", "neutral"], *SHORT[:3], ["Awful", "bad"]],
    ],
)
def test_a_first_row_of_data_is_never_the_header(tmp_path, rows):
    for name, content in {"a.csv": delimited(rows), "a.xlsx": book(A=rows)}.items():
        assert cells(tmp_path, name, content)[1:] == rows


@pytest.mark.parametrize("first", [["Meh", "mixed"], ["Not bad", "mixed"], ["Is it far?", "other"]])
def test_a_first_row_that_could_be_either_is_refused(tmp_path, first):
    with pytest.raises(CalibkitError, match="names or data"):
        cells(tmp_path, "a.csv", delimited([first, *ANSWERS[:4]]))


@pytest.mark.parametrize(
    "header", [["Kommentar", "Stimmung"], ["v1", "v2"], ["Guest review", "Mood"], ["Why?", "Good?"]]
)
def test_unusual_names_are_still_a_header(tmp_path, header):
    assert cells(tmp_path, "a.csv", delimited([header, *ANSWERS])) == [header, *ANSWERS]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.xls", "<html><body><table><tr><td>text</td></tr></table>", "is a web page"),
        ("a.xls", "\n<div><table><tr><td>text</td></tr></table>", "is a web page"),
        ("a.csv", "<!DOCTYPE html>\n<title>Sign in</title>", "is a web page"),
        ("a.pdf", b"%PDF-1.7\n\xe2\xe3\x00", "is a PDF, not a table"),
    ],
)
def test_a_file_that_is_no_table_is_told_what_it_is(tmp_path, name, content, message):
    with pytest.raises(CalibkitError, match=message):
        cells(tmp_path, name, content)


def edited(content, part, change):
    """A zip file with one part changed or added."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(made := io.BytesIO(), "w") as new,
    ):
        for name in {*old.namelist(), part}:
            text = old.read(name) if name in old.namelist() else b""
            new.writestr(name, change(text.decode()) if name == part else text)
    return made.getvalue()


@pytest.mark.parametrize("fault", [("</fills>", "<fill/></fills>"), ('theme="1"', 'rgb="red"')])
def test_a_style_that_openpyxl_refuses_does_no_harm(tmp_path, fault):
    rows = [["text", "date"], ["Fine.", datetime.date(2024, 2, 1)]]
    content = edited(book(A=rows), "xl/styles.xml", lambda xml: xml.replace(*fault))
    assert cells(tmp_path, "a.xlsx", content)[1] == ["Fine.", "2024-02-01"]


def ods(rows):
    def fill(xml):
        return xml[: xml.index("<table:table-row>")] + rows + xml[xml.index("</table:table>") :]

    return edited((ROOT / "tests/data/tables/open.ods").read_bytes(), "content.xml", fill)


def ods_cell(text, attributes=""):
    start = f'<table:table-cell office:value-type="string" {attributes}>'
    return f"{start}<text:p>{text}</text:p></table:table-cell>"


def test_a_label_merged_over_several_rows_belongs_to_each(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as made:
        sheet = made.add_worksheet()
        sheet.write_row("B2", ["text", "label"])
        sheet.write_column("B3", TEXTS[:4])
        sheet.merge_range("C3:C5", "good")
    pad = "<table:table-cell/>"
    rows = [ods_cell("text") + ods_cell("label"), *map(ods_cell, TEXTS[:4])]
    rows[1] += ods_cell("good", 'table:number-rows-spanned="3"')
    xml = "".join(f"<table:table-row>{pad}{row}</table:table-row>" for row in ["", *rows])
    for path in (tmp_path / "a.xlsx", save(tmp_path, "a.ods", ods(xml))):
        assert list(read_table(path)["label"]) == ["good", "good", "good", ""]


def with_our_columns(folder, prepare):
    """A sheet that has ANSWERS at A1 and is prepared further, after two columns are added."""
    with xlsxwriter.Workbook(folder / "a.xlsx") as made:
        sheet = made.add_worksheet("My rows")
        for line, row in enumerate(HEADED):
            sheet.write_row(line, 0, row)
        prepare(sheet)
    for old, new in (("a", "b"), ("b", "c")):
        table = load_table(folder / f"{old}.xlsx")
        write_back(folder / f"{new}.xlsx", table, range(6), ["final", "p_a"], [[new, "y"]] * 6)
    assert read_table(folder / "c.xlsx")["final"].tolist() == ["c"] * 6
    return openpyxl.load_workbook(folder / "c.xlsx").active


def add_table(sheet, totals=False):
    columns = [{"header": "text", "total_string": "Total"}, {"header": "label"}]
    sheet.add_table(f"A1:B{7 + totals}", {"columns": columns, "total_row": totals})


def test_a_table_grows_over_our_columns_and_its_totals_are_no_text(tmp_path):
    def prepare(sheet):
        add_table(sheet, totals=True)
        sheet.write_column("C1", ["note", "Ask Bo"])
        sheet.set_column("D:D", options={"hidden": True})

    sheet = with_our_columns(tmp_path, prepare)
    (table,) = sheet.tables.values()
    assert (table.ref, table.autoFilter.ref) == ("A1:F8", "A1:F7")
    names = ["text", "label", "note", "Column4", "final", "p_a"]
    assert table.column_names == [cell.value for cell in sheet[1]] == names
    assert [cell.value for cell in sheet[8]] == ["Total", *[None] * 5]


def test_a_filter_grows_over_our_columns(tmp_path):
    sheet = with_our_columns(tmp_path, lambda sheet: sheet.autofilter("A1:B7"))
    assert sheet.auto_filter.ref == "A1:D7"
    assert b"'My rows'!$A$1:$D$7" in zipfile.ZipFile(tmp_path / "c.xlsx").read("xl/workbook.xml")


def test_our_columns_avoid_hidden_columns_and_merged_ranges(tmp_path):
    def prepare(sheet):
        sheet.set_column("C:D", options={"hidden": True})
        sheet.merge_range("E3:F4", "")

    sheet = with_our_columns(tmp_path, prepare)
    assert [cell.value for cell in sheet[1]][2:] == [None] * 4 + ["final", "p_a"]


def test_a_table_that_cannot_grow_is_refused_before_any_model_loads(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as made:
        sheet = made.add_worksheet()
        for line, row in enumerate(HEADED):
            sheet.write_row(line, 0, row)
        add_table(sheet)
        sheet.merge_range("D2:E3", "")
    job = TableJob(path, examples=path, model="./no/such/model", log=io.StringIO())
    with pytest.raises(CalibkitError, match=r"no room for 9 columns .* Table or filter, A1:B7"):
        job.classify(tmp_path / "b.xlsx")


def test_a_workbook_with_macros_gives_one_that_declares_none(tmp_path):
    (tmp_path / "vbaProject.bin").write_bytes(b"macros")
    with xlsxwriter.Workbook(tmp_path / "a.xlsm") as made:
        made.add_worksheet().write_column("A1", ["text", *TEXTS])
        made.add_vba_project(str(tmp_path / "vbaProject.bin"))
    with pytest.warns(CalibkitWarning, match="has macros"):
        table = load_table(tmp_path / "a.xlsm")
        write_back(tmp_path / "b.xlsx", table, range(6), ["final"], [["x"]] * 6)
    written = zipfile.ZipFile(tmp_path / "b.xlsx")
    everything = b"".join(name.encode() + written.read(name) for name in written.namelist())
    assert b"vbaProject" not in everything and b"macroEnabled" not in everything
    assert list(read_table(tmp_path / "b.xlsx")["text"]) == TEXTS


def test_an_old_date_and_an_infinite_number_are_written_as_they_are(tmp_path):
    days = [datetime.date(1850, 5, 2), datetime.date(1900, 1, 1), datetime.date(1900, 3, 1)]
    frame = pd.DataFrame({"text": TEXTS[:3], "day": days, "x": [float("inf"), -float("inf"), 1.5]})
    table = load_table(save(tmp_path, "a.parquet", frame.to_parquet()))
    for name in ("b.xlsx", "b.jsonl"):
        write_back(tmp_path / name, table, range(3), ["final"], [["x"]] * 3)
        assert list(read_table(tmp_path / name)["day"]) == list(map(str, days))
    lines = (tmp_path / "b.jsonl").read_text().splitlines()
    assert [json.loads(line)["x"] for line in lines] == ["inf", "-inf", 1.5]


@pytest.mark.parametrize("nested", [False, True])
def test_a_small_parquet_file_that_repeats_a_long_text_is_refused(tmp_path, nested):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 10_000, pa.int32()), ["x" * 500_000])
    column = pa.ListArray.from_arrays([0, 10_000], column) if nested else column
    parquet.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    assert (tmp_path / "a.parquet").stat().st_size < 50_000
    with pytest.raises(CalibkitError, match="unpacked, is over the limit of 500,000,000 bytes"):
        read_table(tmp_path / "a.parquet")


@pytest.mark.parametrize("text, rows, columns", [("x", 900_000, 100), ("x" * 9000, 900_000, 1)])
def test_a_small_ods_file_that_repeats_a_cell_is_refused(tmp_path, text, rows, columns):
    cell = ods_cell(text, f'table:number-columns-repeated="{columns}"')
    row = f'<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>'
    with pytest.raises(CalibkitError, match="unpacks to over the limit of 1,000,000,000 bytes"):
        cells(tmp_path, "a.ods", ods(row))


def test_a_workbook_too_large_to_come_back_is_refused():
    check_fits("a.xlsx", 85, [["a"]] * 100_000)
    with pytest.raises(CalibkitError, match="20,000,000 cells"):
        check_fits("a.xlsx", 85, [["a"]] * 300_000)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_with_a_delta_encoding_is_read(tmp_path, encoding):
    table = pa.table({"text": TEXTS, "label": [label for _, label in ANSWERS]})
    options = {"use_dictionary": ["label"], "column_encoding": {"text": encoding}}
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=4, **options)
    assert read_table(tmp_path / "a.parquet").to_numpy().tolist() == ANSWERS


def test_a_small_parquet_file_whose_texts_share_a_long_start_is_refused(tmp_path):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    table = pa.table({"text": pa.chunked_array([["x" * 500_000] * 100] * 15)})
    parquet.write_table(table, tmp_path / "a.parquet", **options)
    assert (tmp_path / "a.parquet").stat().st_size < 1_000_000
    with pytest.raises(CalibkitError, match="unpacked, is over the limit"):
        read_table(tmp_path / "a.parquet")


def test_a_header_of_letters_is_no_data_though_a_column_holds_those_letters(tmp_path):
    rows = [["A", "B", "C"], *([text, "Yes, gladly", "ABC"[n % 3]] for n, text in enumerate(TEXTS))]
    assert cells(tmp_path, "a.csv", delimited(rows)) == rows
    graded = [[text, "A", "ABC"[(n + 1) % 3]] for n, text in enumerate(TEXTS)]
    assert cells(tmp_path, "a.csv", delimited(graded))[1:] == graded
    with pytest.raises(CalibkitError, match="names or data"):
        cells(tmp_path, "a.csv", "A,B,C\nB,A,C\nA,B,A\nC,C,B\n")


@pytest.mark.parametrize("codes", [[], [["{'ImportId': 'x'}"] * 4]])
def test_a_surveys_second_heading_may_repeat_some_names(tmp_path, codes):
    names = ["ResponseID", "StartDate", "Finished", "Q1"]
    rows = [[f"R_{n}", f"2026-03-0{n + 1}", "1", text] for n, text in enumerate(TEXTS)]
    content = delimited([names, [*names[:3], "How was your stay with us?"], *codes, *rows])
    assert cells(tmp_path, "a.csv", content) == [names, *rows]


def test_booleans_that_are_spelt_out_are_read(tmp_path):
    def spell(xml):
        return xml.replace("<v>1</v>", "<v>true</v>").replace("<v>0</v>", "<v>false</v>")

    rows = [["text", "label"], [TEXTS[0], True], [TEXTS[1], False]]
    content = edited(book(A=rows), "xl/worksheets/sheet1.xml", spell)
    assert [row[1] for row in cells(tmp_path, "a.xlsx", content)] == ["label", "TRUE", "FALSE"]


def test_a_percentage_reads_as_it_is_shown_with_no_digit_lost_and_a_fraction_is_named(tmp_path):
    shown = [(0.25, "0%"), (0.07, "0%"), (1, "0.0%"), (0.12345, "0%"), (2 / 3, "# ?/?")]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as made:
        sheet = made.add_worksheet()
        sheet.write("B1", "text")
        for line, (value, form) in enumerate(shown, 1):
            sheet.write(line, 1, value, made.add_format({"num_format": form}))
    with pytest.warns(CalibkitWarning, match="cell B6: the sheet shows a fraction"):
        found = list(read_table(tmp_path / "a.xlsx")["text"])
    assert found == ["25%", "7%", "100.0%", "12.345%", str(2 / 3)]


def test_a_message_counts_the_items_of_a_json_list(tmp_path):
    items = [{"text": text, "label": label} for text, label in [*ANSWERS, [TEXTS[0], "other"]]]
    with pytest.warns(CalibkitWarning, match="a.json, item 7: another row has the same text"):
        job_reading(save(tmp_path, "a.json", json.dumps(items, indent=2)))


SHEET_XML, TABLE_XML = "xl/worksheets/sheet1.xml", "xl/tables/table1.xml"


def extended(folder, prepare, changes):
    """The parts of a workbook with two more columns, after `changes` to the XML of its own."""
    with xlsxwriter.Workbook(content := io.BytesIO()) as made:
        sheet = made.add_worksheet("Rows")
        for line, row in enumerate(HEADED):
            sheet.write_row(line, 0, row)
        prepare(sheet)
    content = content.getvalue()
    for part, old, new in changes:
        content = edited(content, part, lambda xml, old=old, new=new: xml.replace(old, new, 1))
    table = load_table(save(folder, "a.xlsx", content))
    write_back(folder / "b.xlsx", table, range(6), ["final", "p_a"], [["x", "y"]] * 6)
    assert list(read_table(folder / "b.xlsx")["final"]) == ["x"] * 6
    written = zipfile.ZipFile(folder / "b.xlsx")
    return {name: written.read(name).decode() for name in written.namelist()}


def test_a_table_with_alternative_text_grows(tmp_path):
    text = '<extLst><ext uri="u" xmlns:x14="x14"><x14:table altText="Mine"/></ext></extLst>'
    parts = extended(tmp_path, add_table, [(TABLE_XML, "</table>", f"{text}</table>")])
    assert 'ref="A1:D7"' in parts[TABLE_XML] and text[8:] in parts[TABLE_XML].replace(
        'xmlns:x14="x14" uri="u"', 'uri="u" xmlns:x14="x14"'
    )


def test_a_sheets_code_name_is_not_taken_for_its_cells(tmp_path):
    parts = extended(tmp_path, lambda sheet: sheet.set_vba_name("sheetData"), [])
    assert 'codeName="sheetData"' in parts[SHEET_XML]


def test_a_filter_of_whole_columns_grows(tmp_path):
    changes = [(SHEET_XML, 'Filter ref="A1:B7"', 'Filter ref="A:B"')]
    parts = extended(tmp_path, lambda sheet: sheet.autofilter("A1:B7"), changes)
    assert 'autoFilter ref="A1:D1048576"' in parts[SHEET_XML]
    assert "Rows!$A$1:$D$1048576" in parts["xl/workbook.xml"]


def link(kind, target):
    space = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    return f'<Relationship Id="rId99" Type="{space}/{kind}" Target="{target}"/></Relationships>'


@pytest.mark.parametrize("settings", ['<calcPr calcId="124519"/>', ""])
def test_formulas_are_calculated_again_and_their_stale_list_is_dropped(tmp_path, settings):
    changes = [
        ("xl/workbook.xml", '<calcPr calcId="124519" fullCalcOnLoad="1"/>', settings),
        ("xl/calcChain.xml", "", '<calcChain><c r="C2" i="1"/></calcChain>'),
        ("xl/_rels/workbook.xml.rels", "</Relationships>", link("calcChain", "calcChain.xml")),
        (
            "[Content_Types].xml",
            "</Types>",
            '<Override PartName="/xl/calcChain.xml" ContentType="x"/></Types>',
        ),
    ]
    parts = extended(tmp_path, lambda sheet: None, changes)
    assert "calcChain" not in str(parts)
    assert re.search(
        '</sheets><calcPr [^>]*fullCalcOnLoad="1"/></workbook>', parts["xl/workbook.xml"]
    )


def test_a_query_is_told_that_our_columns_are_not_its_own(tmp_path):
    fields = "".join(f'<queryTableField id="{n}" tableColumnId="{n}"/>' for n in (1, 2))
    query = f'<queryTableRefresh nextId="5"><queryTableFields count="2">{fields}</queryTableFields>'
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    changes = [
        ("xl/queryTables/q.xml", "", f"<queryTable>{query}</queryTableRefresh></queryTable>"),
        ("xl/tables/_rels/table1.xml.rels", "", links + link("queryTable", "../queryTables/q.xml")),
    ]
    parts = extended(tmp_path, add_table, changes)
    assert (
        'nextId="7" unboundColumnsRight="2"><queryTableFields count="4"'
        in parts["xl/queryTables/q.xml"]
    )
    assert 'id="6" dataBound="0" tableColumnId="4"' in parts["xl/queryTables/q.xml"]
    assert 'id="4" name="p_a" uniqueName="4" queryTableFieldId="6"' in parts[TABLE_XML]


def test_an_output_can_be_read_back_or_is_refused_before_any_work(tmp_path):
    table = load_table(pd.DataFrame({"text": ["-" + "x" * 999_999]}))
    write_back(tmp_path / "b.csv", table, [0], ["final"], [["x"]])
    assert read_table(tmp_path / "b.csv")["text"][0] == "'" + table.rows[0][0]
    wide = load_table(pd.DataFrame([["x"] * 16_384]))
    with pytest.raises(CalibkitError, match=r"could not be given back.*16,384 columns"):
        Output("b.csv", wide, [0], ["final"])


def test_only_the_formulas_that_read_our_columns_lose_their_stored_values(tmp_path):
    stale = [
        "=C2",
        "=M1*2",
        "=SUM(A:D)",
        "=SUM(B:E)",
        '=COUNTIF($C$2:$C$7,"x")',
        "=Rows!D3",
        "=ROWS(Table1[final])",
    ]
    fresh = ["=LEN(A2)", "=LOG10(B2)", "=Other!C2", "=SUM(AC1:AD2)", '="C"']

    def prepare(sheet):
        for line, formula in enumerate(stale + fresh, 2):
            sheet.write_formula(0, 10 + line, formula, value=77)

    changes = [
        (SHEET_XML, "<f>C2</f>", '<f t="shared" ref="M1:M1" si="0">C2</f>'),
        (SHEET_XML, "<f>SUM(A:D)</f>", '<f t="shared" si="0"/>'),
    ]
    xml = extended(tmp_path, prepare, changes)[SHEET_XML]
    assert ["=" + one for one in re.findall("<f>([^<]*)</f><v>77", xml)] == fresh
    assert xml.count("<v>77") == len(fresh)
