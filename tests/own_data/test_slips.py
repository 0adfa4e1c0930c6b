"""No slip in a spreadsheet loses a label or invents one, and honest corrections are taken."""

import io
import os
import stat
from contextlib import suppress
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from calibkit import CalibkitError, CalibkitWarning, TableJob, read_table
from calibkit.own_data.slips import Changes
from calibkit.tables import Table
from calibkit.tables.record import Entry, Record, column_tag, label_tag
from tests.sheets import OURS, RECORD, SHEET, corrections, other


def kept():
    return sorted(path.name for path in Path().glob("*_kept*"))


@pytest.fixture
def edited(run):
    """An output in which ten answers have been typed over."""
    table = run(SHEET)
    table.loc[50:, "final"] = table["final"][50:].map(other)
    return table


@pytest.fixture
def job(tiny):
    return lambda table: TableJob(table, examples=table, model=tiny, log=io.StringIO())


@pytest.mark.parametrize("slip", ["first cell again", "path used again", "limit"])
def test_corrections_that_the_new_file_lacks_are_kept_with_its_permissions(job, edited, slip):
    edited.to_csv("rows.csv", index=False)
    source = edited if slip == "first cell again" else "rows.csv"
    job(source).classify("result.csv")
    os.chmod("result.csv", 0o600)
    if slip == "path used again":
        SHEET.to_csv("rows.csv", index=False)
    with pytest.warns(CalibkitWarning, match="kept as result_kept.csv"):
        again = job(SHEET if slip == "first cell again" else source)
        again.classify("result.csv", limit=5 if slip == "limit" else None)
    assert len(corrections(read_table("result_kept.csv"))) == 10
    modes = {stat.S_IMODE(os.stat(name).st_mode) for name in ("result.csv", "result_kept.csv")}
    assert modes == {0o600}


def test_a_file_is_replaced_if_the_new_one_has_all_its_work_whatever_the_inputs_name(job, edited):
    job(edited).classify("result.csv", limit=5)
    job(edited).classify("result.csv")
    edited.loc[44, "label"], edited.loc[59, "label"] = "good", edited["final"][59]
    edited.assign(note="Ask Bo")[::-1].to_csv("other name.csv", index=False)
    job("other name.csv").classify("result.csv")
    assert not kept()
    job(edited).classify("result.csv")
    assert set(read_table("result_kept.csv")["note"]) == {"Ask Bo"}


def test_a_sheet_that_the_new_workbook_lacks_is_work_too(tiny, scored):
    for sheets in (["Rows", "Notes"], ["Rows", "Notes"], ["Rows"]):
        assert not kept()
        with pd.ExcelWriter("in.xlsx") as book:
            for name in sheets:
                SHEET.to_excel(book, sheet_name=name, index=False)
        options = {"sheet": "Rows", "model": tiny, "log": io.StringIO()}
        TableJob("in.xlsx", examples="in.xlsx", **options).classify("out.xlsx")
    assert kept() == ["out_kept.xlsx"]


def output(seed, shares=(0.5, 0.5), scattered=False):
    """The label columns and the records of 500 rows with 40 labels, with no model."""
    random = np.random.RandomState(seed)
    said = random.choice([f"class {n}" for n in range(len(shares))], 500, p=shares)
    labelled = (random.permutation(500) if scattered else np.arange(500)) < 40
    table = pd.DataFrame({"given": np.where(labelled, said, ""), "predicted": said, "final": said})
    ranks = random.permutation(500) + 1
    records = [
        Record(Entry(fair=bool(row[0])), ranks[n], 50, "", *map(label_tag, row), "", n + 1)
        for n, row in enumerate(table.to_numpy())
    ]
    return table.assign(record=records, rank=ranks)


def check(table):
    lines = Table("out.csv", [], [], list(range(2, len(table) + 2)))
    cells = {name: list(table[name]) for name in ("given", "predicted", "final")}
    changes = Changes(lines, list(table["record"]), cells)
    changes.check_moved()
    changes.check_gone(sorted(set(table["predicted"])))


def delete(table, column, row):
    return table.assign(**{column: [*table[column][:row], *table[column][row + 1 :], ""]})


def rearrange(table, column, rows, how=sorted):
    table = table.copy()
    table.loc[rows, column] = how(list(table.loc[rows, column]))
    return table


SLIPS = {
    "delete a cell": lambda t: delete(t, "final", 300),
    "delete a cell of predicted": lambda t: delete(t, "predicted", 300),
    "delete a label's cell": lambda t: delete(t, "given", 3),
    "delete, then sort the table": lambda t: delete(t, "final", 300).sort_values("rank"),
    "sort the table, delete, sort back": lambda t: delete(
        t.sort_values("rank"), "final", 300
    ).sort_index(),
    "paste one row lower": lambda t: rearrange(
        t, "final", t.index[100:300], lambda c: c[:1] + c[:-1]
    ),
    "sort the predicted rows": lambda t: rearrange(t, "final", t["given"] == ""),
    "sort some rows": lambda t: rearrange(t, "final", t.index[100:200]),
    "sort some rows down": lambda t: rearrange(
        t, "final", t.index[100:200], lambda c: sorted(c)[::-1]
    ),
    "sort the labels": lambda t: t.assign(given=sorted(t["given"], key=lambda one: one or "z")),
    "shuffle the predicted rows": lambda t: rearrange(
        t, "final", t["given"] == "", lambda c: c[::-1]
    ),
}
MIXES = [(0.5, 0.5), (0.7, 0.3), (0.25,) * 4, (1 / 77,) * 77]


@pytest.mark.parametrize("slip", SLIPS)
def test_cells_that_moved_together_are_refused_with_their_lines(slip):
    for seed in range(8):
        table = output(seed, MIXES[seed % 4], scattered=seed > 3)
        with pytest.raises(CalibkitError, match=r"out\.csv, line \d+.*(changed places|is gone)"):
            check(SLIPS[slip](table))


def test_a_cell_deleted_near_the_end_is_refused_too():
    table = output(0)
    row = np.flatnonzero(table["final"] != table["final"].shift())[-1] - 1
    with pytest.raises(CalibkitError, match=f"line {row + 2}, 501: cells under final"):
        check(delete(table, "final", row))


@pytest.mark.parametrize("order", ["as they come", "at random", "by rank"])
def test_sixty_honest_corrections_half_of_them_each_way_are_taken(order):
    accepted = 0
    for seed in range(40):
        table = output(seed, MIXES[seed % 3], scattered=seed % 2)
        rows = table[table["given"] == ""]
        rows = {
            "at random": rows.sample(frac=1, random_state=seed),
            "by rank": rows.sort_values("rank"),
        }.get(order, rows)
        for old, new in (("class 0", "class 1"), ("class 1", "class 0")):
            table.loc[rows.index[rows["final"] == old][:30], "final"] = new
        assert (table["final"] != table["predicted"]).sum() == 60
        with suppress(CalibkitError):
            check(table)
            accepted += 1
    # Flipping every row of a stretch now and then gives exactly what sorting some of it would.
    assert accepted >= (40 if order == "at random" else 38)


def test_a_cell_inserted_into_final_is_refused(run):
    table = run(SHEET)
    longer = table.reindex(range(61), fill_value="")
    with pytest.raises(CalibkitError, match="line 62: final has a label but the row has no text"):
        run(longer.assign(final=[*table["final"][:58], "", *table["final"][58:]]))


def test_a_class_that_pandas_takes_for_a_blank_is_refused(run):
    table = run(SHEET.assign(label=[["High", "Low", "None"][n % 3] * (n < 44) for n in range(60)]))
    with pytest.raises(CalibkitError, match=r"line 4, 7, .* is gone.*such as None"):
        run(pd.read_csv("out.csv"))
    table = run(SHEET)
    table.loc[50, "final"] = "None"
    run(table)
    with pytest.raises(CalibkitError, match=r"line 52: a label that was there is gone"):
        run(read_table("out.csv").replace("None", ""))


def test_a_label_is_withdrawn_only_with_all_our_cells_of_its_row(run):
    table = run(SHEET)
    table.loc[3, "label"] = ""
    with pytest.raises(CalibkitError, match="line 5: a label that was there is gone"):
        run(table)
    table.loc[3, [*OURS, RECORD]] = ""
    assert run(table)["final_source"][3] == "prediction"


def test_labels_whose_formulas_have_lost_their_values_are_refused(run):
    with xlsxwriter.Workbook("in.xlsx") as made:
        sheet = made.add_worksheet()
        for line, (text, label) in enumerate([list(SHEET), *SHEET.to_numpy()]):
            sheet.write_row(line, 0, [text, label])
            if 20 < line <= 44:
                sheet.write_formula(line, 1, f'="{label}"', value=label)
    run(None, "in.xlsx", "out.xlsx")
    for name in ("in.xlsx", "out.xlsx"):
        openpyxl.load_workbook(name).save(name)
        with pytest.raises(CalibkitError, match=r"line 22, 23.* formula with no stored value"):
            run(None, name, "again.xlsx")


@pytest.mark.parametrize("mark", ["?", "-", "NA", "#N/A"])
def test_a_mark_typed_over_final_is_no_label(run, mark):
    table = run(SHEET)
    table.loc[[3, 50], "final"] = mark
    with pytest.warns(CalibkitWarning, match="for no label, in 2 rows"):
        again = run(table)
    assert not corrections(again) and list(again) == list(table)


@pytest.mark.parametrize("mark", ["?", "-"])
def test_such_a_mark_among_the_first_labels_needs_the_classes(run, mark):
    table = SHEET.assign(label=SHEET["label"].mask(SHEET.index == 3, mark))
    with pytest.raises(CalibkitError, match="may be a class, or may mean"):
        run(table)
    assert run(table, labels="good,bad")["final_source"][3] == "prediction"


def test_blanks_saved_as_na_make_no_class(run):
    table = run(SHEET.assign(text=SHEET["text"].mask(SHEET.index == 50, ""), id=range(60)))
    again = run(table.replace("", "NA"))
    assert not corrections(again) and list(again) == list(table)


def test_classes_that_are_equal_as_numbers_are_told_apart(run):
    table = run(SHEET.replace({"bad": "1.1", "good": "1.10"}))
    with pytest.raises(CalibkitError, match=r"the class 1\.10 is gone|changed places"):
        run(table.replace("1.10", "1.1"))
    table.loc[[3, 50], "final"] = table["final"][[3, 50]].map({"1.1": "1.10", "1.10": "1.1"})
    assert corrections(run(table)) == dict(table["final"][[3, 50]])


def test_no_two_columns_of_many_layouts_share_a_tag():
    roles = ("text", "spill", "label", "empty", "taught")
    for layout in range(2000):
        ours = [(f"p_class {layout} {n}",) * 2 for n in range(77)]
        theirs = [(role, f"column {layout} {n}") for role in roles for n in range(30)]
        assert len({column_tag(*pair) for pair in ours + theirs}) == 77 + 150


def test_a_copied_row_with_a_new_text_is_no_correction_but_an_edited_one_stays(run, edited):
    table = run(edited)
    copy = table.loc[[50]].assign(text="another film")
    table.loc[51, "text"] += ", with its spelling mended"
    assert list(corrections(run(pd.concat([table, copy])))) == list(range(50, 60))


def test_examples_with_no_label_are_refused(run):
    run(SHEET[["text"]], own=False, labels="good,bad", out="may.csv")
    with pytest.raises(CalibkitError, match=r"may\.csv has no labelled text in its 60 rows"):
        run(SHEET[["text"]], examples="may.csv")


@pytest.mark.parametrize("column", ["label", "final"])
@pytest.mark.parametrize("stray", ["billing.", "biling"])
def test_a_stray_spelling_is_refused_unless_it_is_named(run, column, stray):
    table = SHEET.replace("bad", "billing")
    table = run(table) if column == "final" else table
    table.loc[50, column] = stray
    with pytest.raises(CalibkitError, match=f"line 52: the label '{stray}' looks like a slip"):
        run(table)
    assert run(table, labels=["billing", stray, "good"])["final"][50] == stray


def test_two_common_classes_may_differ_in_one_letter(run):
    assert set(run(SHEET.replace("bad", "food"))["final"]) == {"food", "good"}


def test_a_new_class_that_is_typed_over_final_is_pointed_out(run):
    table = run(SHEET)
    table.loc[50, "final"] = "unsure"
    with pytest.warns(CalibkitWarning, match="line 52: 'unsure' was no class before"):
        assert corrections(run(table)) == {50: "unsure"}
