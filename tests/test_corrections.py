"""How far to trust a table's answers, and what happens when the table comes back corrected."""

import io
import os
import re
import shlex
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibkit import CalibkitWarning, FewShotClassifier, TableJob, findings, read_table
from calibkit.models.local import LocalModel
from calibkit.own_data import trust
from calibkit.tables import write_table
from calibkit.widgets.own_table import TablePanel, in_controls
from tests.parts import ROOT
from tests.test_tables import book

OURS = ["predicted", "confidence", "p_bad", "p_good", "final", "final_source", "review_rank"]
SHEET = pd.DataFrame(
    {
        "text": [f"{'-' * (n % 5 == 0)}film number {n}" for n in range(60)],
        "label": [["bad", "good"][n % 2] if n < 44 else "" for n in range(60)],
    }
)


@pytest.fixture
def scored(monkeypatch, tmp_path):
    """The contexts that the model is given. Each test runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    contexts, score = [], LocalModel._score

    def counted(model, given, *more):
        contexts.extend(given)
        return score(model, given, *more)

    monkeypatch.setattr(LocalModel, "_score", counted)
    return contexts


@pytest.fixture
def run(tiny, scored):
    def classify(table, name="in.csv", out="out.csv", own=True, **options):
        if table is not None and name.endswith(".csv"):
            table.to_csv(name, index=False)
        elif table is not None:
            write_table(name, list(table), table.to_numpy().tolist())
        scored.clear()
        options = {"examples": name if own else None} | options
        job = TableJob(name, model=tiny, log=io.StringIO(), **options)
        summary, result = job.classify(out), read_table(out)
        result["text"] = result["text"].str.removeprefix("'")
        result.attrs = {"summary": " ".join(summary.split()), "log": job.log.getvalue()}
        return result

    return classify


def other(label):
    return {"bad": "good", "good": "bad"}[label]


def test_final_holds_the_label_or_the_prediction_and_the_examples_are_marked(run, tiny):
    table = run(SHEET)
    assert list(table) == ["text", "label", *OURS]
    assert list(table["final"]) == [*SHEET["label"][:44], *table["predicted"][44:]]
    assert sorted(table["review_rank"].astype(int)) == list(range(1, 61))
    marked = table[table["final_source"].str.contains("example")].sort_values("final_source")
    prompt = TableJob("in.csv", examples="in.csv", model=tiny).preview()
    assert re.findall(r"Text: (.*)\nLabel: ", prompt) == list(marked["text"])
    assert set(table["final_source"][44:]) == {"prediction"} and len(marked) == 8


def test_the_estimate_is_of_the_rows_beyond_the_prompt_each_without_its_label(run):
    table = run(SHEET)
    tested = table[table["final_source"] == "label"]
    share = (tested["label"] == tested["predicted"]).mean()
    summary = table.attrs["summary"]
    assert "On 36 labelled rows" in summary and f"after calibration {share:.0%} (" in summary
    assert share < 0.8  # a random model could get more right only by seeing their labels
    assert (
        "commonest class 50%" in summary and "too low" in summary and "Check the first" in summary
    )
    row = tested.index[0]
    flipped = table.assign(
        label=table["label"].mask(table.index == row, other(table["label"][row]))
    )
    assert run(flipped)["predicted"][row] == table["predicted"][row]


@pytest.mark.parametrize("method", ["auto", "contextual"])
def test_one_row_gives_no_percentage(run, method):
    summary = run(SHEET[:9], calibration=method).attrs["summary"]
    assert "On 1 labelled row beyond" in summary and "too few to estimate" in summary
    assert " to 100" not in summary and "Check" not in summary


def test_many_classes_with_one_label_each_get_no_estimate(run):
    summary = run(SHEET.assign(label=[f"class {n}" if n < 44 else "" for n in range(60)])).attrs
    assert "unscored" in summary["log"] and "none is left to measure" in summary["summary"]
    assert "should be right" not in summary["summary"]


def test_contextual_gives_the_classifiers_answers_and_the_released_columns(run, tiny):
    table, sheet = run(SHEET[1:5], calibration="contextual"), SHEET[1:5]
    assert list(table) == ["text", "label", *OURS[:4]]
    instruction = "Classify each text as one of: bad, good."
    fitted = FewShotClassifier(tiny, instruction=instruction, shots=4)
    expected = fitted.fit(sheet["text"], sheet["label"]).predict_proba(sheet["text"])
    np.testing.assert_allclose(table[OURS[2:4]].astype(float), expected, atol=1e-4)


def test_doubt_puts_a_wrong_looking_label_first_and_an_agreeing_one_last():
    proba = np.array([[0.99, 0.01], [0.6, 0.4], [0.9, 0.1], [0.4, 0.6], [0.9, 0.1]])
    doubt = trust.doubt(proba, np.array([1, -1, -1, 0, 0]))
    assert list(np.argsort(-doubt)) == [0, 1, 2, 3, 4]
    assert doubt[0] == pytest.approx(0.05 * 0.99 / (0.05 * 0.99 + 0.95 * 0.01))


def test_checking_the_rows_that_hold_half_of_the_mistakes():
    rest, rows = trust.checking(np.array([0.9, 0.5, 1.0, 0.8]))
    assert rows == 1 and list(rest) == pytest.approx([0.8, 0.9, 0.95, 1.0])


@pytest.mark.parametrize("kind", [".csv", ".tsv", ".xlsx", ".jsonl"])
def test_an_output_comes_back_under_any_name_and_no_text_is_scored_again(run, scored, kind):
    Path("in.xlsx").write_bytes(book(Rows=[list(SHEET), *SHEET.to_numpy().tolist()]))
    first = run(None, "in.xlsx", f"out{kind}")
    os.rename(f"out{kind}", f"same{kind}")
    assert run(None, f"same{kind}", f"again{kind}").equals(first) and not scored
    first.loc[44:50, "label"] = "good"
    second = run(first, f"renamed{kind}", f"second{kind}")
    assert not scored and list(second) == list(first) and "from 51 labels" in second.attrs["log"]
    assert set(second["final"][44:51]) == {"good"}
    assert list(second["final_source"][:44]) == list(first["final_source"][:44])
    assert list(second["p_good"][51:]) != list(first["p_good"][51:])


def test_editing_or_adding_a_row_costs_that_row_only(run, scored):
    table = run(SHEET)
    table.loc[55, "text"] = "an edited text"
    table.loc[60] = ["a new text", "good", *[""] * 7]
    assert len(run(table[::-1])) == 61
    assert sorted(context.rpartition("Text: ")[2] for context in scored) == [
        "a new text\nLabel:",
        "an edited text\nLabel:",
    ]


@pytest.mark.parametrize("column", ["final", "predicted"])
def test_a_correction_typed_over_our_answer_is_learnt_and_lasts(run, column):
    table = run(SHEET)
    table.loc[50, column] = typed = other(table["final"][50])
    for _ in range(2):
        table = run(table)
        assert list(table.loc[50, ["label", "final", "final_source"]]) == ["", typed, "correction"]
        assert "from 45 labels" in table.attrs["log"]


@pytest.mark.parametrize(
    "form", ["{:.0%}".format, lambda p: f"{p:.2f}".replace(".", ","), "x".format]
)
def test_reformatted_numbers_are_not_taken_for_corrections(run, form):
    table = run(SHEET)
    saved = table.assign(**{name: table[name].astype(float).map(form) for name in OURS[1:4]})
    assert run(saved).equals(table)


def test_where_final_and_the_label_differ_the_line_and_the_value_are_named(run):
    table = run(SHEET)
    row = table.index[table["final_source"] == "label"][0]
    table.loc[row, "final"] = typed = other(table["label"][row])
    with pytest.warns(CalibkitWarning, match=f"line {row + 2} had '{typed}'"):
        table = run(table)
    table.loc[50, ["label", "final"]] = table["final"][50], other(table["final"][50])
    with pytest.warns(CalibkitWarning, match="line 52: the correction differs from the label"):
        assert run(table)["final"][50] == table["final"][50]


def test_a_users_own_columns_stay_apart_from_ours_in_every_round(run):
    table = run(SHEET.assign(final="mine", p_bad="too"))
    again = run(table)
    assert list(again) == list(table) and {"final_2", "p_bad_2"} < set(again)
    assert set(again["final"]) == {"mine"} and set(again["p_bad"]) == {"too"}
    partial = run(run(SHEET).drop(columns="review_rank"))
    assert {"final", "final_2", "predicted", "predicted_2"} < set(partial)


def test_a_zero_shot_output_learns_from_labels_typed_into_final(run, scored):
    table = run(SHEET[["text"]].assign(team=["x", "y"] * 30), own=False, labels="good,bad")
    table.loc[3, "final"] = other(table["final"][3])
    again = run(table)
    assert not scored and list(again) == list(table) and again["final_source"][3] == "correction"


def test_corrections_count_when_the_examples_are_in_another_file(run, scored):
    write_table("examples.csv", list(SHEET), SHEET[1:5].to_numpy().tolist())
    table = run(SHEET[["text"]][40:], examples="examples.csv")
    table.loc[3, "final"] = other(table["final"][3])
    assert "from 5 labels" in run(table, examples="examples.csv").attrs["log"]
    assert len(scored) == 4  # the examples themselves, for the first time


def test_a_class_that_is_gone_leaves_an_empty_column(run):
    table = run(SHEET.assign(label=SHEET["label"].mask(SHEET.index == 1, "typo")))
    table.loc[1, ["label", "final"]] = "good"
    assert set(run(table)["p_typo"]) == {""}


def test_text_that_had_spilled_is_whole_when_it_comes_back(run, scored):
    Path("in.csv").write_text("label,text,\nbad,Dull,\ngood,Fine,\n,One, and two\n,Three,\n")
    run(None)
    assert any("One, and two" in context for context in scored)
    run(None, "out.csv", "again.csv")
    assert not scored


def test_a_quick_look_learns_from_few_labels(tiny, scored):
    rows = pd.DataFrame({"text": [f"film {n}" for n in range(3000)], "label": [*"ab"] * 1500})
    TableJob(rows, examples=rows, model=tiny, log=io.StringIO()).classify("out.csv", limit=5)
    assert 200 <= len(scored) <= 200 + 5 + 3


def test_synonyms_are_summed_and_the_examples_show_the_first(run, tiny):
    labels = {"bad": ["poor", "awful"], "good": ("fine",)}
    table = run(SHEET[44:], own=False, labels=labels, instruction="")
    expected = FewShotClassifier(tiny, labels=labels).fit([], []).predict_proba(["film number 44"])
    np.testing.assert_allclose(table[OURS[2:4]][:1].astype(float), expected, atol=1e-4)


def test_500_different_labels_are_probably_the_wrong_column(tiny):
    rows = pd.DataFrame({"text": [f"a b {n}" for n in range(500)], "label": range(500)})
    with pytest.warns(CalibkitWarning, match=r"500 different values .* wrong column"):
        TableJob(rows, examples=rows, model=tiny).preview()


def upload(panel, name, content):
    panel.upload._handle_custom_msg({"name": name}, [content])


def csv_of(table):
    return table.to_csv(index=False).encode()


@pytest.mark.parametrize("rounds", [0, 1])
def test_the_panels_command_and_python_run_anywhere_and_give_its_table(tiny, scored, rounds):
    panel = TablePanel(tiny)
    upload(panel, "it's mine.csv", csv_of(SHEET[20:]))
    panel.controls["labels"].value, panel.controls["header"].value = "bad=it's bad,good", True
    panel.buttons["Classify"].click()
    for _ in range(rounds):
        next(iter(panel.review.menus.values())).value = "good"
        panel.review.learn.click()
    (out,) = Path("my_tables").absolute().glob("*/*_classified.csv")
    expected, blocks = read_table(out), re.findall(r"(?s)<pre.*?>(.*?)</pre>", panel.rows.value)
    shell, python = map(unescape, blocks)
    out.unlink()
    subprocess.run(shlex.split(shell), cwd="/", check=True) if rounds else exec(python, {})
    assert read_table(out).equals(expected) and "did not work" not in panel.view.text


def test_the_panel_classifies_unlabelled_texts_once_and_marks_an_old_result(tiny, scored):
    panel = TablePanel(tiny)
    upload(panel, "texts.txt", "\n".join(SHEET["text"][1:5]).encode())
    panel.buttons["Classify"].click()
    assert "fill in “Classes”" in panel.view.text and not panel.result.value
    panel.controls["labels"].value = "good, bad"
    panel.buttons["Classify"].click()
    result, (out,) = panel.result.value, Path("my_tables").glob("*/*_classified.csv")
    assert set(read_table(out)["final_source"]) == {"prediction"} and not panel.outdated.value
    out.unlink()
    panel.buttons["Classify"].click()
    assert not out.exists()
    panel.controls["shots"].value = 4
    assert panel.result.value == result and "Out of date" in panel.outdated.value
    upload(panel, "texts.txt", csv_of(SHEET))
    assert not panel.result.value and not panel.controls["labels"].value


def test_the_panel_gives_a_workbook_back_with_its_other_sheets(tiny, scored):
    panel = TablePanel(tiny)
    upload(
        panel,
        "b.xlsx",
        book(Notes=[["a", "b"], ["c", "d"]], Rows=[list(SHEET), *SHEET.to_numpy().tolist()]),
    )
    assert "“Sheet”" in panel.view.text
    panel.controls["sheet"].value = "Rows"
    panel.buttons["Classify"].click()
    row, menu = next(iter(panel.review.menus.items()))
    menu.value = typed = other(SHEET["label"][row] or "bad")
    panel.review.learn.click()
    (out,) = Path("my_tables").glob("*/b_classified.xlsx")
    assert read_table(out, sheet="Rows")["final"][row] == typed
    assert read_table(out, sheet="Notes", header=True).to_numpy().tolist() == [["c", "d"]]


def test_no_message_that_the_panel_can_meet_keeps_a_flag():
    files = [*(ROOT / "calibkit").glob("tables/*.py"), *(ROOT / "calibkit").glob("own_data/*.*")]
    text = "".join(path.read_text() for path in [*files, ROOT / "calibkit/scoring.py"])
    never_set = {"--examples", "--examples-sheet", "--limit", "--prompts", "--rows", "--seed"}
    assert set(re.findall(r"--[a-z][a-z-]+", in_controls(text))) == never_set | {"--separator"}


def test_the_recorded_curve_meets_its_targets():
    curve = findings.load_learning_curve()
    means = curve.pivot_table("accuracy", ["task", "labels"], "method")
    five = means.loc[["sst2", "trec", "agnews", "dbpedia", "sms_spam"]]
    overall, later = five.groupby("labels").mean(), five.query("labels >= 32")
    assert list(overall.index) == [16, 32, 64, 128]
    assert (overall["probe"] >= overall["encoder"] + 0.05).all()
    assert (overall["probe"] >= overall["contextual"] + 0.03).all()
    assert (later["probe"] >= later["contextual"] - 0.01).all()
    assert (later["probe"] > later["commonest class"]).all()
    assert means.loc[("banking77", 4 * 77), "auto"] >= 0.68
