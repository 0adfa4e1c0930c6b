"""Stored runs of different functions, rows or files are never taken for one another."""

import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from calibkit import CalibkitError, compare, load_results, load_task, sweep

TASK = load_task("sample_sentiment")


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = {"task": TASK, "model": tiny, "shots": 4, "test_size": 12, "out": "runs.jsonl"}
    return lambda **options: sweep(**usual | options)


def always(column):
    def mine(evidence):
        evidence.score(["Lorem ipsum."])
        return lambda scores: np.eye(2)[[column] * len(scores)]

    return mine


def constant(label):
    return {"mine": DummyClassifier(strategy="constant", constant=label)}


def drop(*keys):
    """Make the file as the release wrote it."""
    with open("runs.jsonl") as file:
        lines = [{k: v for k, v in json.loads(one).items() if k not in keys} for one in file]
    with open("runs.jsonl", "w") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)


def test_a_function_is_never_given_the_stored_answers_of_another(run):
    run(seeds=[0, 1], calibration=["none", always(0)])
    run(seeds=[2], calibration=["none", always(1)])
    with pytest.raises(CalibkitError, match=r"may not be this one.*calibration='own mine'"):
        load_results("runs.jsonl", calibration=[always(1)])
    stored = load_results("runs.jsonl", calibration=["none", "own mine"])
    assert [row[0] for row in stored.query("calibration != 'none'")["predicted"]] == [0, 0, 1]
    assert list(compare(stored).query("calibration != 'none'")["runs"]) == [2, 1]
    drop("trials")
    stored = load_results("runs.jsonl", calibration=["none", "own mine"])
    assert list(compare(stored).query("calibration != 'none'")["runs"]) == [1, 1, 1]


@pytest.mark.parametrize("part", ["train", "test"])
def test_formats_on_other_rows_are_not_pooled(run, part):
    rows = getattr(TASK, part)
    edited = replace(TASK, **{part: rows.assign(text="So: " + rows["text"])})
    run(seeds=[0, 1], formats=["default", "3"])
    run(task=edited, seeds=[0, 1], formats="2")
    table = compare(load_results("runs.jsonl")).query("calibration == 'none'")
    assert list(table["runs"]) == [4, 2] and table["task_contents"].nunique() == 2


def test_formats_whose_rows_were_not_recorded_are_pooled_only_by_a_sweep_that_knows_them(run):
    run(seeds=[0, 1], formats=["2", "3"], calibration="none")
    drop("contents")
    table = compare(load_results("runs.jsonl", calibration="none"))
    assert list(table["format"]) == ["2", "3"] and list(table["runs"]) == [2, 2]
    assert list(compare(run(seeds=[0, 1], formats=["2", "3"], calibration="none"))["runs"]) == [4]


def test_files_give_all_their_answers_in_any_order(run):
    run(seeds=[0, 1, 2], estimators=constant("Positive"), out="a.jsonl")
    run(seeds=[0, 1], calibration="domain", out="b.jsonl")
    run(seeds=[1], estimators=constant("Positive"), out="c.jsonl")
    first, *others = (
        compare(load_results(files)) for files in permutations(["a.jsonl", "b.jsonl", "c.jsonl"])
    )
    assert list(first["runs"]) == [3, 3, 3] and all(first.equals(other) for other in others)
    run(seeds=[0, 1], out="d.jsonl")
    assert load_results(["b.jsonl", "d.jsonl"], calibration="domain")["fitted"].all()


def test_two_files_with_different_answers_for_one_run_are_refused(run):
    for label in TASK.classes:
        results = run(seeds=[0, 1], estimators=constant(label), out=f"{label}.jsonl")
    files = [f"{label}.jsonl" for label in TASK.classes]
    with pytest.raises(CalibkitError, match="different answers of 'mine' for the same run"):
        load_results(files)
    plain = load_results(files, calibration=["none", "contextual"])
    pd.testing.assert_frame_equal(compare(plain), compare(results)[:2])
