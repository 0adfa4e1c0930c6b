"""How far to trust a table's answers, and what happens when the table comes back corrected."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibkit import (
    CalibkitError,
    CalibkitWarning,
    FewShotClassifier,
    TableJob,
    automatic,
    load_task,
)
from calibkit.calibration import probe
from calibkit.own_data import trust
from calibkit.own_data.dataset import read_dataset
from calibkit.own_data.diagnose import make_folds
from calibkit.own_data.prompter import Prompter
from calibkit.tables import write_table
from tests.sheets import OURS, RECORD, SHEET, corrections, other
from tests.table_files import book


def test_final_holds_the_label_or_the_prediction_and_the_examples_are_marked(run, tiny):
    table = run(SHEET)
    assert list(table) == ["text", "label", *OURS, RECORD]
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
    assert "On 36 labelled rows" in summary and f"learnt from 44 labels {share:.0%} (" in summary
    assert share < 0.8  # a random model could get more right only by seeing their labels
    assert "commonest class 50%" in summary
    confidence = table["confidence"][44:].astype(float).mean()
    assert summary.startswith(
        f"Wrote 60 rows to out.csv. About {confidence:.0%} of the predictions"
    )
    row = tested.index[0]
    table.loc[row, "correction"] = other(table["label"][row])
    assert run(table)["predicted"][row] == table["predicted"][row]


@pytest.mark.parametrize("method", ["auto", "contextual"])
def test_one_row_gives_no_percentage(run, method):
    summary = run(SHEET[:9], calibration=method).attrs["summary"]
    assert "On 1 labelled row beyond" in summary and "hardly checked" in summary
    assert " to 100" not in summary and "About" not in summary


def test_many_classes_with_one_label_each_get_no_estimate(run):
    summary = run(SHEET.assign(label=[f"class {n}" if n < 44 else "" for n in range(60)])).attrs
    assert "unscored" in summary["log"] and "answers are unchecked" in summary["summary"]
    assert "should be right" not in summary["summary"]


def test_contextual_gives_the_classifiers_answers(run, tiny):
    table, sheet = run(SHEET[1:5], calibration="contextual"), SHEET[1:5]
    assert list(table) == ["text", "label", *OURS, RECORD]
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
    table.loc[60] = ["a new text", "good", *[""] * 9]
    assert len(run(table[::-1])) == 61
    assert sorted(context.rpartition("Text: ")[2] for context in scored) == [
        "a new text\nLabel:",
        "an edited text\nLabel:",
    ]


@pytest.mark.parametrize("kind", [".csv", ".xlsx", ".jsonl"])
def test_a_correction_or_a_confirmation_moves_to_final_and_is_learnt_and_lasts(run, kind):
    table = run(SHEET)
    typed = {3: table["final"][3], 4: other(table["final"][4])}
    typed |= {50: other(table["final"][50]), 51: table["final"][51]}
    table.loc[list(typed), "correction"] = list(typed.values())
    for given, name, out in ((table, "a", "b"), (None, "b", "c")):
        table = run(given, name + kind, out + kind)
        assert corrections(table) == typed and set(table["correction"]) == {""}
        assert table["label"].equals(SHEET["label"]) and "from 46 labels" in table.attrs["log"]
        assert "typed over" not in table.attrs["summary"]


def test_a_mark_withdraws_a_label_or_a_correction_until_another_is_given(run):
    table = run(SHEET)
    table.loc[50, "correction"] = "good"
    table, rows = run(table), [2, 3, 4, 50]
    table.loc[rows, "correction"] = " (None)"
    table.loc[4, "label"] = ""
    for _ in range(2):
        table = run(table)
        assert set(table["final_source"][rows]) == {"prediction"} and "p_(None)" not in table
        assert list(table["label"][rows]) == ["bad", "good", "", ""]
        assert "from 41 labels" in table.attrs["log"]
    table.loc[2, "correction"], table.loc[3, "label"] = "bad", "bad"
    table = run(table)
    assert list(table["final"][[2, 3]]) == ["bad"] * 2 and "from 43 labels" in table.attrs["log"]


def test_a_withdrawn_label_does_not_come_back_from_the_table_of_examples(run):
    SHEET.to_csv("first.csv", index=False)
    table = run(SHEET)
    example = table.index[table["final_source"].str.contains("example")][0]
    table.loc[[example, table.index[table["final_source"] == "label"][0]], "correction"] = "(none)"
    for _ in range(2):
        table = run(table, examples="first.csv")
        assert "from 42 labels" in table.attrs["log"]
        assert table["final_source"][example] == "prediction"


@pytest.mark.parametrize("typed", ["bad", "(none)"])
def test_a_correction_that_the_user_overrules_is_not_reported_as_lost(run, typed):
    table = run(SHEET)
    for label in ("good", typed):
        table.loc[50, "correction"] = label
        table = run(table)
    assert not list(Path().glob("*kept*"))


@pytest.mark.parametrize(
    "form", ["{:.0%}".format, lambda p: f"{p:.2f}".replace(".", ","), "{:.1f}".format]
)
def test_reformatted_numbers_are_not_taken_for_corrections(run, form):
    table = run(SHEET)
    saved = table.assign(**{name: table[name].astype(float).map(form) for name in OURS[1:4]})
    assert run(saved).equals(table)


def test_a_users_own_columns_stay_apart_from_ours_in_every_round(run):
    table = run(SHEET.assign(final="mine", p_bad="too"))
    again = run(table)
    assert list(again) == list(table) and {"final_2", "p_bad_2"} < set(again)
    assert set(again["final"]) == {"mine"} and set(again["p_bad"]) == {"too"}


def test_a_zero_shot_output_learns_from_labels_typed_into_correction(run, scored):
    table = run(SHEET[["text"]].assign(team=["x", "y"] * 30), own=False, labels="good,bad")
    table.loc[3, "correction"] = other(table["final"][3])
    again = run(table)
    assert not scored and list(again) == list(table) and again["final_source"][3] == "correction"


def test_corrections_count_when_the_examples_are_in_another_file(run, scored):
    write_table("examples.csv", list(SHEET), SHEET[1:5].to_numpy().tolist())
    table = run(SHEET[["text"]][40:], examples="examples.csv")
    table.loc[3, "correction"] = other(table["final"][3])
    assert "from 5 labels" in run(table, examples="examples.csv").attrs["log"]
    assert len(scored) == 4  # the examples themselves, for the first time


def test_a_class_that_is_gone_leaves_an_empty_column(run):
    table = run(SHEET.assign(label=SHEET["label"].mask(SHEET.index == 1, "typo")))
    table.loc[1, "correction"] = "good"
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


def accuracy_row(table, name):
    return re.search(rf" {name} (\d+% \(.*?\))", table.attrs["summary"])[1]


def test_calibration_gets_no_credit_for_what_the_labels_taught(run):
    learnt, plain = run(SHEET), run(SHEET, calibration="contextual")
    for name, table in (("calibrated", plain), ("learnt from 44 labels", learnt)):
        tested = table[table["final_source"] == "label"]
        share = (tested["label"] == tested["predicted"]).mean()
        assert accuracy_row(learnt, name).startswith(f"{share:.0%} (")
    assert accuracy_row(learnt, "uncalibrated") == accuracy_row(plain, "uncalibrated")
    assert "learnt" not in plain.attrs["summary"]


@pytest.mark.parametrize("column", ["correction", "label"])
def test_labels_from_reviewing_are_learnt_from_but_never_tested_on(run, monkeypatch, column):
    fitted_on, temperature = [], probe.temperature
    monkeypatch.setattr(
        probe, "temperature", lambda *got: fitted_on.append(len(got[1])) or temperature(*got)
    )
    table = run(SHEET)
    table.loc[44:53, column] = table["final"][44:54].map(other)
    for _ in range(2):
        table = run(table)
        assert "On 36 labelled rows" in table.attrs["summary"]
        assert "learnt from 54 labels" in table.attrs["summary"]
        assert sorted(table["review_rank"][44:54].astype(int)) == list(range(51, 61))
    assert fitted_on == [36] * 3


def test_a_diagnosis_tests_on_no_label_from_reviewing(run, tiny):
    table = run(SHEET)
    table.loc[44:59, "correction"] = table["final"][44:].map(other)
    job = TableJob(table, examples=table, model=tiny, log=io.StringIO())
    folds = make_folds(Prompter(read_dataset(job), job), 100)
    tested = {one.values[0] for fold in folds for one in fold.held_out}
    assert len(tested) == 36 and tested < set(SHEET["text"][:44])
    assert "Try another model" in job.diagnose("report.html", prompts=1)
    assert "learnt from 60 labels (auto)" in Path("report.html").read_text()


def test_corrections_are_never_crowded_out_of_the_labels_to_learn(run, tiny, monkeypatch):
    table = run(SHEET)
    table.loc[50:54, "correction"] = table["final"][50:55].map(other)
    monkeypatch.setattr(automatic, "MOST_LABELS", 15)
    job = TableJob(table, examples=table, model=tiny, log=io.StringIO())
    learnt = {one.values[0] for one in Prompter(read_dataset(job), job).further(quick=False)}
    assert len(learnt) == 7 + 5 and set(SHEET["text"][50:55]) < learnt


@pytest.mark.parametrize("column", ["correction", "label"])
def test_someone_who_began_with_no_labels_gets_an_estimate_from_a_whole_random_sample(
    run, tiny, column
):
    table = run(SHEET[["text"]], own=False, labels="good,bad")
    sample = table.index[table[RECORD].str.contains("sample")]
    assert len(sample) == 30 and "label the 30 rows" in table.attrs["summary"]
    table[column] = pd.Series(["bad", "good"] * 30).where(table.index.isin(sample[1:]), "")
    table = run(table[::-1])[::-1].reset_index(drop=True)
    assert "label the 1 row" in table.attrs["summary"] and "About" not in table.attrs["summary"]
    with pytest.raises(CalibkitError, match="all came from reviewing"):
        TableJob(table, model=tiny, log=io.StringIO()).diagnose("report.html")
    assert "About" not in run(table[table["final_source"] != "prediction"]).attrs["summary"]
    table.loc[sample[0], column] = "good"
    for _ in range(2):
        table = run(table)
        assert "About" in table.attrs["summary"] and "On 30 labelled" in table.attrs["summary"]
        assert "true share" in table.attrs["summary"]


def test_answers_with_no_label_are_called_unchecked_and_lopsided_classes_are_named(run):
    table = run(SHEET[["text"]], own=False, labels="good,bad,zqxv", calibration="none")
    summary, counts = table.attrs["summary"], table["predicted"].value_counts()
    assert summary.startswith("Wrote 60 rows to out.csv. These answers are unchecked")
    assert "zqxv gets 0" in summary and "true share" not in summary
    for label in ("good", "bad"):
        count = counts.get(label, 0)
        assert (f"{label} gets {count}" in summary) == (count >= 54 or count < 4)


def test_true_shares_are_the_mean_probability_plus_its_mean_error_on_the_labels():
    """Of 40 labelled rows, 32 are of class 0. The model gives it 0.6 there, and 0.2 elsewhere."""
    gold = np.repeat([0, 1, 0, 1], [32, 8, 120, 40])
    proba, labels = (
        np.array([[0.6, 0.4], [0.2, 0.8]])[gold],
        np.where(np.arange(200) < 40, gold, -1),
    )
    errors = np.repeat([0.4, -0.2], [32, 8])
    variance = errors.var(ddof=1) / 40 + 0.4**2 * 0.76 * 0.24 / 200
    value, margin = 0.504 + errors.mean(), 2.0227 * np.sqrt(variance)
    first, second = trust.true_shares(proba, labels, np.zeros(200, bool))
    assert first == pytest.approx((value, value - margin, value + margin), abs=1e-4)
    assert second.value == pytest.approx(1 - value)

    # The prompt's examples count in the mix, but not with the answers that the model was shown.
    seen = np.isin(np.arange(200), [0, 1, 32, 33])
    proba[seen] = np.eye(2)[gold[seen]]
    shifted = proba[:, 0].mean() - 0.504
    assert trust.true_shares(proba, labels, seen)[0].value == pytest.approx(value + shifted)


def test_the_summary_gives_true_shares_only_from_enough_of_the_tables_own_labels(run):
    table = run(SHEET)
    known, shown = SHEET["label"] != "", table["final_source"].str.contains("example")
    labels = np.where(known, SHEET["label"] == "good", -1)
    proba = table[["p_bad", "p_good"]].astype(float).to_numpy()
    bad, good = trust.true_shares(proba, labels, shown.to_numpy())
    assert table.attrs["summary"].endswith(f"bad {bad.percent()} good {good.percent()}")
    assert "true share" not in run(SHEET[7:]).attrs["summary"]
    SHEET.to_csv("may.csv", index=False)
    assert "true share" not in run("new " + SHEET[["text"]], examples="may.csv").attrs["summary"]


def test_a_diagnosis_says_which_figure_is_the_methods_and_which_the_prompts(tiny, scored):
    said = TableJob(SHEET, model=tiny, log=io.StringIO()).diagnose("report.html", prompts=1)
    page = " ".join(re.sub("<.*?>", " ", Path("report.html").read_text()).split())
    learnt, plain = (
        re.search(rf"{row} (\d+%) \(", page)[1] for row in (r"\(auto\)", "uncalibrated")
    )
    assert f"method auto, which learns from your labels, about {learnt} are right" in said
    assert f"The prompt alone, uncalibrated, gets {plain}." in said and plain != learnt


def test_next_months_rows_learn_from_this_months_output(run):
    table = run(SHEET)
    table.loc[50, "correction"] = other(table["final"][50])
    table.to_csv("may.csv", index=False)
    june = run(pd.DataFrame({"text": [f"new film {n}" for n in range(9)]}), examples="may.csv")
    assert "learnt from 45 labels" in june.attrs["summary"] and "On 36" in june.attrs["summary"]


def test_probe_learns_what_calibration_alone_cannot(smol):
    rows = load_task("sample_feedback").test
    train, test = rows[:40], rows[40:]
    learnt, calibrated = (
        FewShotClassifier(smol, calibration=method, shots=4)
        .fit(train["text"], train["label"])
        .score(test["text"], test["label"])
        for method in ("probe", "contextual")
    )
    assert learnt >= 0.8 and learnt >= calibrated + 0.1


def test_new_rows_beneath_an_output_learn_from_all_its_labels(run):
    may = run(SHEET)
    may.loc[50, "correction"] = other(may["final"][50])
    june = run(pd.concat([may, pd.DataFrame({"text": ["a new film"]})]).fillna(""))
    assert "learnt from 45 labels" in june.attrs["summary"] and june["final"][60]


def test_an_output_that_was_taught_by_another_table_says_so_as_the_examples(run):
    SHEET.to_csv("may.csv", index=False)
    june = run(pd.DataFrame({"text": [f"new film {n}" for n in range(9)]}), examples="may.csv")
    with pytest.raises(CalibkitError, match=r"no labelled text.*the table that it was classified"):
        run(june)
    june.loc[0, "correction"] = other(june["final"][0])
    with pytest.warns(CalibkitWarning, match="examples from another table, and holds only 1"):
        run(june)
