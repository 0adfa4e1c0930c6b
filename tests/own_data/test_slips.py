"""No slip in a spreadsheet loses a label or invents one, and honest corrections are taken."""

import io
import os
import stat
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from calibkit import CalibkitError, CalibkitWarning, TableJob, read_table
from calibkit.own_data.dataset import read_dataset
from calibkit.tables.record import column_tag
from tests.sheets import RECORD, SHEET, corrections, other


def kept():
    return sorted(path.name for path in Path().glob("*_kept*"))


@pytest.fixture
def edited(run):
    """An output in which ten answers have been corrected."""
    table = run(SHEET)
    table.loc[50:, "correction"] = table["final"][50:].map(other)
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
    edited.loc[44, "label"], edited.loc[59, "label"] = "good", edited["correction"][59]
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


MIXES = [(0.5, 0.5), (0.8, 0.2), (0.25,) * 4]


@pytest.fixture(scope="module", params=MIXES, ids=str)
def output(request, tiny, tmp_path_factory):
    """An output of 200 rows with 40 labels and 10 earlier corrections, and each text's truth."""
    random, folder = np.random.RandomState(0), tmp_path_factory.mktemp("output")
    truth = random.choice([f"class {n}" for n in range(len(request.param))], 200, p=request.param)
    texts = [f"film {n}" for n in range(200)]
    table = pd.DataFrame(
        {"text": texts, "label": np.where(random.permutation(200) < 40, truth, "")}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALIBKIT_CACHE", str(folder))
        for _ in range(2):
            TableJob(table, examples=table, model=tiny, log=io.StringIO()).classify(
                folder / "o.csv"
            )
            table = read_table(folder / "o.csv")
            first, table["correction"] = table.copy(), np.where(table.index < 10, truth, "")
    return first, dict(zip(texts, truth, strict=True))


def labels_in(table, **options):
    """Read a table as `classify` does, and give each labelled text's label. No model is needed."""
    data = read_dataset(TableJob(table, examples=table, log=io.StringIO(), **options))
    return {
        text: one.label for (text,), one in zip(data.inputs, data.entries, strict=True) if one.label
    }


def review(table, truth, random):
    """Act as an honest reviewer, in one of the ways that look most like a slip."""
    by = random.choice(["review_rank", "final", "predicted", "text"])
    key = table[by].replace("", "0").astype(int) if by == "review_rank" else table[by]
    table = table.iloc[np.argsort(key.to_numpy(), kind="stable")].reset_index(drop=True)
    right = table["text"].map(truth)
    listed = [
        table.index < 100,
        table["final"] != right,
        table["predicted"] == "class 0",
        random.rand(len(table)) < 0.3,
    ][random.randint(4)]
    table.loc[listed, "correction"] = right[listed]
    filled = (table["label"] == "") & (random.rand(len(table)) < 0.05)
    table.loc[filled, "label"] = right[filled]
    truth[text := f"new film {len(truth)}"] = "class 1"
    added = pd.DataFrame({"text": [text], random.choice(["label", "correction"]): "class 1"})
    return pd.concat([table[random.rand(len(table)) > 0.05], added]).fillna("")


def test_no_honest_reviewer_is_refused_and_no_correction_is_lost(output):
    for seed in range(40):
        table, truth, random = output[0], dict(output[1]), np.random.RandomState(seed)
        for _ in range(random.randint(1, 4)):
            table = review(table, truth, random)
        typed = table[["label", "correction"]].ne("").any(axis=1)
        labelled = table["text"][typed | table["final_source"].str.startswith("correction")]
        assert labels_in(table) == {text: truth[text] for text in labelled}


SLIPS = {
    "delete a cell": lambda cells, a, b: [*cells[:a], *cells[a + 1 :], ""],
    "insert a cell": lambda cells, a, b: [*cells[:a], "", *cells[a:-1]],
    "paste too low": lambda cells, a, b: cells[: a + 5] + cells[a:b] + cells[b + 5 :],
    "sort": lambda cells, a, b: cells[:a] + sorted(cells[a:b], reverse=True) + cells[b:],
    "fill": lambda cells, a, b: cells[:a] + [cells[a]] * (b - a) + cells[b:],
    "clear": lambda cells, a, b: cells[:a] + [""] * (b - a) + cells[b:],
}


@pytest.mark.parametrize("column", ["label", "predicted", "final", RECORD])
@pytest.mark.parametrize("slip", SLIPS)
def test_every_slip_that_changes_a_recorded_cell_is_refused_however_small(output, slip, column):
    table, random, refused = output[0], np.random.RandomState(0), 0
    for size in (2, 2, 3, 5, 10, 30, 100, 190):
        start = random.randint(195 - size)
        slipped = table.assign(**{column: SLIPS[slip](list(table[column]), start, start + size)})
        count = ((slipped[column] != table[column]) & (table[column] != "")).sum()
        if count:
            cause = (
                "another row|not what we|changed in"
                if column == RECORD
                else f"changed in {count} row"
            )
            with pytest.raises(CalibkitError, match=cause):
                labels_in(slipped)
            refused += 1
    assert refused > 2


def test_a_refusal_shows_the_first_changes_and_accepting_them_makes_them_corrections(run, command):
    table = run(SHEET)
    old = table["final"].copy()
    table.loc[[2, 50, 51], "final"] = old[[2, 50, 51]].map(other)
    table.loc[3, "label"], table.loc[5, "label"] = "bad", ""
    table.loc[52, "predicted"] = other(old[52])
    with pytest.raises(CalibkitError) as caught:
        run(table)
    assert str(caught.value).startswith(
        "in.csv has changed in 6 rows outside the column correction: in line 4, final was 'bad' "
        "and is now 'good'; in line 5, the label was 'good' and is now 'bad'; in line 7, the label "
        "was 'good' and is now blank. If cells were pasted"
    )
    again = run(table, accept_edits=True)
    assert corrections(again) == dict(old[[2, 50, 51, 52]].map(other))
    assert again["final"][3] == "bad" and again["final_source"][5] == "prediction"
    assert "Found 4 corrections typed over" in again.attrs["summary"]
    flags = ["diagnose", "--examples", "in.csv", "--out", "r.html", "--model", "./absent"]
    assert "give --accept-edits" in command(*flags).err
    assert "Unknown model" in command(*flags, "--accept-edits").err


def test_a_cell_inserted_into_final_is_refused(run):
    table = run(SHEET)
    longer = table.reindex(range(61), fill_value="")
    with pytest.raises(CalibkitError, match="line 62, final was blank and is now"):
        run(longer.assign(final=[*table["final"], "good"]))


def test_a_class_that_pandas_takes_for_a_blank_is_refused(run):
    run(SHEET.assign(label=[["High", "Low", "None"][n % 3] * (n < 44) for n in range(60)]))
    with pytest.raises(CalibkitError, match="was 'None' and is now blank"):
        run(pd.read_csv("out.csv"))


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
def test_a_usual_mark_for_a_blank_is_no_correction_and_withdraws_nothing(run, mark):
    table = run(SHEET)
    table.loc[[3, 50], "correction"] = mark
    with pytest.warns(CalibkitWarning, match="for no label, in 2 rows"):
        again = run(table)
    assert again["final_source"].equals(table["final_source"]) and list(again) == list(table)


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
    with pytest.raises(CalibkitError, match=r"was '1\.10' and is now '1\.1'"):
        run(table.replace("1.10", "1.1"))
    table.loc[[3, 50], "correction"] = table["final"][[3, 50]].map({"1.1": "1.10", "1.10": "1.1"})
    assert corrections(run(table)) == dict(table["correction"][[3, 50]])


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


@pytest.mark.parametrize("column", ["label", "correction"])
@pytest.mark.parametrize("stray", ["billing.", "biling"])
def test_a_stray_spelling_is_refused_unless_it_is_named(run, column, stray):
    table = SHEET.replace("bad", "billing")
    table = run(table) if column == "correction" else table
    table.loc[50, column] = stray
    with pytest.raises(CalibkitError, match=f"line 52: the label '{stray}' looks like a slip"):
        run(table)
    assert run(table, labels=["billing", stray, "good"])["final"][50] == stray


def test_two_common_classes_may_differ_in_one_letter(run):
    assert set(run(SHEET.replace("bad", "food"))["final"]) == {"food", "good"}


def test_a_new_class_that_is_typed_as_a_correction_is_pointed_out(run):
    table = run(SHEET)
    table.loc[50, "correction"] = "unsure"
    with pytest.warns(CalibkitWarning, match="line 52: 'unsure' was no class before"):
        assert corrections(run(table)) == {50: "unsure"}
