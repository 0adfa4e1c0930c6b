"""From a task with several formats, through a sweep, to a classifier and a table for a paper."""

import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.dummy import DummyClassifier

from calibkit import (
    CalibkitError,
    FewShotClassifier,
    compare,
    experiment,
    load_results,
    load_task,
    make_task,
    sweep,
)
from calibkit.calibration import METHODS
from calibkit.lessons import plots
from calibkit.tables import export
from tests.parts import save_tiny

CLASSES = ["red, dark", "blue", "green"]  # not sorted
ROWS = pd.DataFrame({"text": [f"film {n * 7}" for n in range(60)], "label": CLASSES * 20})
FORMATS = {"short": "{text} {label}", "worded": {"labels": ["a", "b", "c"], "instruction": "Go."}}
TASK = make_task(ROWS[:45], ROWS[45:], labels=CLASSES, formats=FORMATS)


def shifted(evidence, by):
    """A method that tells the columns apart."""
    return lambda scores: softmax(scores + np.array([by, 0, 0]), axis=1)


def test_a_format_changes_what_it_names_and_keeps_the_rest():
    first = [TASK.prompt([0], format=name).render("x") for name in ("default", *FORMATS)]
    assert first == [
        "Text: film 0\nLabel: red, dark\n\nText: x\nLabel:",
        "film 0 red, dark\n\nx",
        "Go.\n\nText: film 0\nLabel: a\n\nText: x\nLabel:",
    ]
    coded = ROWS.assign(label=[0, 1] * 30)
    words = {"labels": {0: "bad", 1: "good"}, "formats": {"f": {"labels": {1: "yes", 0: "no"}}}}
    assert make_task(coded, coded, **words).prompt(format="f").words == {
        "0": ("no",),
        "1": ("yes",),
    }


@pytest.mark.parametrize(
    "formats, message",
    [
        (["{text} {label}"], "Name each of the formats"),
        ({"a": "{text}"}, "{label}"),
        ({"a": "{body} {label}"}, "has no column body"),
        ({"a": {"templat": "{text} {label}"}}, "Did you mean 'template'"),
        ({"a": {"labels": {"blue": "x", "green": "y"}}}, "needs a word for each"),
        ({"a": {"labels": ["x", "y", "z"]}}, "not which class each is for"),
        ({"default": "{text} {label}"}, "is taken by"),
        ({"a": 3}, "formats.a"),
    ],
)
def test_a_wrong_format_is_refused(formats, message):
    with pytest.raises(CalibkitError, match=message):
        make_task(ROWS, ROWS, formats=formats)


def test_balanced_examples_show_every_class_and_are_those_of_the_estimator(tiny, tmp_path):
    rows = pd.DataFrame({"text": list(map(str, range(60))), "label": [*"abcdefghijkl"] * 5})
    task = make_task(rows, rows[:2], template="{text} {label}")
    options = {"model": tiny, "shots": 12, "seeds": [0, 1], "out": tmp_path / "runs.jsonl"}
    usual, even = (sweep(task, balanced=flag, **options) for flag in (False, True))
    assert all(len(set(run["examples"][0]["labels"])) < 12 for run in usual["record"])
    assert sorted(even["record"][2]["examples"][0]["labels"]) == list(range(12))
    clf = FewShotClassifier(tiny, shots=12, random_state=1).fit(rows["text"], rows["label"])
    shown = [int(text) for text, _ in clf.prompt_.examples]
    assert even["record"][2]["examples"][0]["rows"] == shown
    assert list(compare(load_results(options["out"]))["design"][::2]) == ["sets", "balanced sets"]
    with pytest.raises(CalibkitError, match="no classes to balance"):
        sweep("sample_facts", model=tiny, balanced=True)
    with pytest.raises(CalibkitError, match="patterns, or else orders or balanced"):
        sweep(task, model=tiny, balanced=True, patterns="AB")
    with pytest.raises(CalibkitError, match="Give their templates to make_task"):
        sweep(task, model=tiny, formats={"default": "{text}: {label}"})


def test_a_dictionary_names_a_grid_of_settings_and_built_in_methods(tiny, tmp_path):
    grid = {f"by {by}": partial(shifted, by=by) for by in (-99, 99)} | {"near": "neighbors"}
    options = {"model": tiny, "seeds": 0, "out": tmp_path / "runs.jsonl"}
    results = sweep(TASK, calibration=grid, **options)
    assert list(results["calibration"]) == ["by -99", "by 99", "near"]
    assert [np.mean(said == 0) for said in results["predicted"][:2]] == [0, 1]
    assert load_results(options["out"], calibration=grid)["accuracy"].equals(results["accuracy"])
    stored = load_results(options["out"], calibration=["neighbors", "own by 99"])
    assert list(stored["accuracy"]) == list(results["accuracy"][[2, 1]])
    with pytest.raises(CalibkitError, match="'contextual' names a built-in method"):
        sweep(TASK, calibration={"contextual": "batch"}, **options)
    with pytest.raises(CalibkitError, match="A dictionary names them"):
        sweep(TASK, calibration=list(grid.values()), **options)


@pytest.mark.filterwarnings("ignore::calibkit.CalibkitWarning")
def test_every_methods_row_becomes_a_classifier_with_the_same_probabilities(tiny, tmp_path):
    methods = {name: name for name in METHODS} | {"mine": partial(shifted, by=3)}
    design = {"model": tiny, "seeds": 1, "formats": "worded", "orders": 2, "balanced": True}
    results = sweep(TASK, calibration=methods, content_free="nothing", **design)[len(methods) :]
    told = sweep(TASK, class_prior=dict(zip(CLASSES, (0.7, 0.2, 0.1), strict=True)), **design)
    for row in pd.concat([results, told[2:]]).itertuples():
        clf = FewShotClassifier.from_run(row, TASK)
        assert list(clf.classes_) == sorted(CLASSES)
        said, proba = clf.predict(TASK.test["text"]), clf.predict_proba(TASK.test["text"])
        assert list(said) == [CLASSES[n] for n in row.predicted], row.calibration
        if row.proba is not None:
            np.testing.assert_allclose(proba, row.proba[:, [1, 2, 0]], atol=2e-3)
    p_cf = np.exp(row.record["content_free_log_probs"]).mean(axis=0)[[1, 2, 0]]
    np.testing.assert_allclose(clf.content_free_proba_, p_cf / p_cf.sum(), atol=1e-3)
    joblib.dump(clf, tmp_path / "clf.joblib")
    again = joblib.load(tmp_path / "clf.joblib")
    np.testing.assert_allclose(again.predict_proba(TASK.test["text"]), proba, atol=1e-5)


def test_a_recorded_run_becomes_a_classifier_with_no_sweep():
    row = experiment("sample_reviews", patterns="PPPN", seeds=0).iloc[1]
    clf = FewShotClassifier.from_run(row, "sample_reviews")
    texts = load_task("sample_reviews").test["text"][:10]
    np.testing.assert_allclose(clf.predict_proba(texts), row["proba"][:10], atol=2e-3)


def test_a_run_is_not_rebuilt_from_anything_else(tiny, tmp_path):
    results = sweep(TASK, model=tiny, seeds=0, formats="short", estimators={"d": DummyClassifier()})
    row, edited = results.iloc[1], ROWS.assign(text=ROWS["text"] + "!")
    served = row.copy()
    served["record"] = row["record"].replace(server="http://127.0.0.1:9/v1")
    reworded = make_task(ROWS[:45], ROWS[45:], labels=CLASSES, formats={"short": "{text}: {label}"})
    for arguments, message in [
        ((row, replace(TASK, train=edited[:45])), "does not have the rows"),
        ((row, replace(TASK, test=TASK.test[::-1])), "does not have the rows"),
        ((row, reworded), "the format 'short'"),
        ((row, "sample_facts"), "does not have the rows"),
        ((row, TASK, save_tiny(tmp_path, seed=1)), "other weights"),
        ((row, TASK, shutil.copytree(tiny.name, tmp_path / "copy")), "another name"),
        ((served, TASK), "Give the model from load_model"),
        ((results, TASK), "Give one row"),
        ((compare(results).iloc[0], TASK), "Give one row"),
        ((results.iloc[2], TASK), "answers that were only stored"),
    ]:
        with pytest.raises(CalibkitError, match=message):
            FewShotClassifier.from_run(*arguments)


def test_a_sweeps_figure_has_a_column_for_each_format_and_a_panel_for_each_shot_count(tiny):
    figure = plots.sweep_figure(sweep(TASK, model=tiny, shots=[0, 2], seeds=0, formats="all"))
    assert [ax.get_title("left") for ax in figure.axes] == ["task, 0-shot", "task, 2-shot"]
    assert [text.get_text() for text in figure.axes[1].get_xticklabels()] == list(FORMATS)


def test_the_papers_layout_has_tasks_down_and_shots_across_and_marks_what_differs(tmp_path):
    runs = experiment(["sst2", "rte", "lama"], shots=[4, 0])
    export(compare(runs), path := tmp_path / "table.tex", layout="paper", paper="gpt2-xl")
    lines = path.read_text().splitlines()
    assert re.findall(r"(\d)-shot", lines[2]) == ["0", "4"]
    four = 100 * runs.query("task == 'sst2' and shots == 4 and calibration == 'none'")["accuracy"]
    assert lines[6].split(" & ")[::4] == ["SST-2", f"${four.mean():.1f}_{{{np.std(four):.1f}}}$"]
    theirs = r"gpt2-xl (paper) & $60.0_{0.0}$ & $82.0_{0.0}$ & $64.9_{8.4}$ & $73.8_{10.9}$ \\"
    assert lines[7] == f"SST-2 & {theirs}"
    marked = [["dagger" in cell for cell in line.split(" & ")[2:]] for line in lines[8:12]]
    assert marked == [[False] * 4, [False, True] * 2, [False] * 4, [True] * 4]
    assert sum("Not comparable" in line for line in lines) == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_the_papers_layout_with_odd_names(tmp_path):
    table = compare(experiment(["rte"], shots=[0, 1])).replace({"contextual": "[50%] a_b & $c"})
    export(table, tmp_path / "table.tex", layout="paper", paper="gpt2-xl")
    page = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    (tmp_path / "page.tex").write_text(page)
    subprocess.run(["pdflatex", "-halt-on-error", "page"], cwd=tmp_path, check=True)
    assert (tmp_path / "page.pdf").stat().st_size


def test_only_accuracy_by_task_goes_beside_the_paper(tmp_path):
    runs = experiment("sst2", out=tmp_path / "runs.jsonl")
    export(compare(runs), tmp_path / "table.csv", paper="gpt2-xl")
    assert list(pd.read_csv(tmp_path / "table.csv")["paper's gpt2-xl mean"]) == [0.649, 0.738]
    for table, name, options, message in [
        (compare(runs, metric="ece"), "t.tex", {"paper": "gpt2-xl"}, "The paper gives accuracy"),
        (compare(runs, pool="task"), "t.tex", {"layout": "paper"}, "without pool"),
        (compare(runs, pool="seed"), "t.tex", {"layout": "paper"}, "without pool"),
        (compare(runs), "runs.jsonl", {}, "is a results file"),
        (compare(runs), "t.md", {}, "must end in .tex, .csv"),
        (compare(runs), "t.csv", {"layout": "paper"}, "must end in .tex"),
        (compare(runs), "t.tex", {"layout": "wide"}, "Choose from rows, paper"),
    ]:
        with pytest.raises(CalibkitError, match=message):
            export(table, tmp_path / name, **options)


def test_the_command_writes_the_papers_layout(command, tiny_folder):
    flags = ["--model", tiny_folder, "--shots", "0,2", "--seeds", "0,1", "--test-size", "8"]
    flags += ["--formats", "2,3", "--balanced", "--table", "t.tex", "--layout", "paper"]
    assert command("run", *flags, "--figure", "f.png").status == 0
    rows = [line.split(" & ") for line in Path("t.tex").read_text().splitlines()[6:-2]]
    assert [(row[0], row[2], len(row)) for row in rows] == [
        ("sentiment sample", n, 7) for n in "23"
    ]


@pytest.mark.parametrize("classes", [[0, 1], [10, 2], [True, False]])
@pytest.mark.parametrize("method", ["contextual", "probe"])
def test_a_runs_classifier_keeps_the_type_of_the_tasks_labels(tiny, classes, method):
    rows, words = ROWS.assign(label=classes * 30), dict(zip(classes, ["bad", "good"], strict=True))
    task = make_task(rows[:45], rows[45:], labels=words)
    run = sweep(task, model=tiny, seeds=0, calibration=method).iloc[0]
    clf, test = FewShotClassifier.from_run(run, task), rows[45:]
    fitted = FewShotClassifier(tiny, labels=words).fit(rows["text"][:2], rows["label"][:2])
    assert clf.classes_.tolist() == fitted.classes_.tolist()
    assert clf.classes_.dtype == fitted.classes_.dtype
    assert (clf.predict(test["text"]) == test["label"]).mean() == run["accuracy"] > 0
    assert clf.score(task.test["text"], task.test["label"]) == run["accuracy"]
    assert clf.score(test["text"], test["label"]) == run["accuracy"]


def test_a_stored_run_that_showed_a_test_row_gives_no_classifier(tiny):
    task = make_task(ROWS, ROWS[6:])
    run = sweep(replace(task, from_paper=True), model=tiny, seeds=0, test_size=2).iloc[0]
    with pytest.raises(CalibkitError, match="has the text of a test row"):
        FewShotClassifier.from_run(run, task)
