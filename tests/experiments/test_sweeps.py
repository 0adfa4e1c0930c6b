import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from calibkit import CalibkitError, FewShotClassifier, load_results, load_task, sweep
from calibkit.experiments import Run, compare, report, sweeps, to_frame
from calibkit.experiments.store import ResultsFile
from tests.parts import ROOT, assert_same_runs, save_tiny

SMALL = {"shots": 2, "seeds": [0, 1, 2], "test_size": 5}


@pytest.fixture
def scored(monkeypatch):
    """The runs that reach the model."""
    runs, score = [], sweeps.complete
    monkeypatch.setattr(
        sweeps, "complete", lambda run, *rest: runs.append(run) or score(run, *rest)
    )
    return runs


def test_a_run_gives_what_the_classifier_gives(tiny):
    task = load_task("sample_sentiment")
    run = sweep(task, model=tiny, shots=3, seeds=4, test_size=9, calibration="contextual").iloc[0]
    examples, test = task.train.loc[task.draw(3, 4)], task.test.head(9)
    clf = FewShotClassifier(tiny, template=task.prompt().template, labels=task.classes)
    clf.fit(examples["text"], examples["label"])
    np.testing.assert_allclose(run["proba"], clf.predict_proba(test["text"]), atol=1e-3)
    assert run["accuracy"] == clf.score(test["text"], test["label"])


def test_sweeps_cover_orders_formats_and_patterns(tiny):
    def records(**options):
        options = {"seeds": 0, "test_size": 1, "calibration": "none"} | options
        return list(sweep("sample_sentiment", model=tiny, **options)["record"])

    orders = [tuple(r["examples"][0]["rows"]) for r in records(shots=3, orders=24)]
    assert len(set(orders)) == 6 and len({frozenset(order) for order in orders}) == 1
    assert len({r["order"] for r in records(shots=5, orders=4)}) == 4
    assert [r["format"] for r in records(shots=1, formats="all")] == [str(n) for n in range(1, 16)]
    assert [r["examples"][0]["labels"] for r in records(patterns=["PPN", "N"])] == [[1, 1, 0], [0]]
    assert len(records(shots=0, seeds=[0, 1, 2])) == 1


def test_a_file_cut_anywhere_resumes_to_the_same_results(tiny, tmp_path, scored):
    path = tmp_path / "runs.jsonl"
    whole = sweep("sample_sentiment", model=tiny, out=path, **SMALL)
    content = path.read_bytes()
    end = content.index(b"\n")
    for cut, left in (
        (0, 3),
        (5, 3),
        (end - 1, 3),
        (end, 2),
        (end + 1, 2),
        (end + 99, 2),
        (None, 0),
    ):
        path.write_bytes(content[:cut])
        scored.clear()
        assert_same_runs(sweep("sample_sentiment", model=tiny, out=path, **SMALL), whole)
        assert_same_runs(load_results(path), whole)
        assert len(scored) == left and path.read_text().count("\n") == 3


def test_a_second_writer_is_refused_until_the_first_is_killed(tiny, tiny_folder, tmp_path):
    path, options = tmp_path / "runs.jsonl", {"shots": 2, "test_size": 5, "seeds": range(20)}
    seeds = ",".join(map(str, range(5000)))
    flags = [
        "--model",
        tiny_folder,
        "--shots",
        "2",
        "--test-size",
        "5",
        "--seeds",
        seeds,
        "--out",
        path,
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "calibkit", "run", *flags], stderr=subprocess.DEVNULL
    ) as first:
        try:
            while not (path.exists() and path.stat().st_size):
                assert first.poll() is None
                time.sleep(0.005)
            with pytest.raises(CalibkitError, match="Another sweep is writing"):
                sweep("sample_sentiment", model=tiny, out=path, **options)
        finally:
            first.kill()
    resumed = sweep("sample_sentiment", model=tiny, out=path, **options)
    assert_same_runs(resumed, sweep("sample_sentiment", model=tiny, **options))


def test_another_prompt_model_or_data_reuses_nothing_and_is_never_pooled(tiny, tmp_path, scored):
    task, path = load_task("sample_sentiment"), tmp_path / "runs.jsonl"

    def prompted(**change):
        return replace(task, formats={"default": {None: replace(task.prompt(), **change)}})

    changes = [
        {},
        {"task": prompted(template="{text} {label}")},
        {"task": prompted(instruction="Judge.")},
        {"task": prompted(labels={"Negative": "bad", "Positive": "good"})},
        {"task": replace(task, test=task.test.assign(text=task.test["text"] + "!"))},
        {"task": replace(task, train=task.train.assign(text=task.train["text"] + "!"))},
        {"content_free": ["none"]},
        {"test_size": 4},
        {"model": save_tiny(tmp_path / "other", seed=1)},
    ]
    for number, change in enumerate(changes, 1):
        sweep(**{"task": task, "model": tiny, "out": path, **SMALL, **change})
        assert len(scored) == 3 * number
    assert list(compare(load_results(path))["runs"]) == [3] * 2 * len(changes)


@pytest.mark.parametrize(
    "content, message",
    [
        ('{"format_version":2,"key":"a"}\n{"format_version":2,"k', "format 2, newer"),
        ("my notes, with no line end", "is not a calibkit results file(?!.*elete)"),
        ('{"text": "my data"}\n', "is not a calibkit results file(?!.*elete)"),
        ('{"format_version":1,"doc_id":0}\n', "is not a calibkit results file(?!.*elete)"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_and_left_as_it_is(tiny, tmp_path, content, message):
    path = tmp_path / "runs.jsonl"
    path.write_text(content)
    for use in (
        lambda: load_results(path),
        lambda: sweep("sample_sentiment", model=tiny, out=path),
    ):
        with pytest.raises(CalibkitError, match=message):
            use()
    assert path.read_text() == content


@pytest.mark.parametrize("line", [0, 1])
def test_a_line_with_any_key_missing_or_mistyped_is_named_or_does_no_harm(tmp_path, line):
    record = json.loads((ROOT / "tests/data/results_v1.jsonl").read_text().splitlines()[line])
    expected, path = list(to_frame([Run(**record)])["correct"]), tmp_path / "runs.jsonl"
    for key in record:
        without = {name: value for name, value in record.items() if name != key}
        for damaged in (
            without,
            *(dict(record) | {key: wrong} for wrong in (None, "x", 7, [], [[1]], {})),
        ):
            path.write_text(json.dumps(damaged) + "\n")
            try:
                assert list(load_results(path)["correct"]) == expected, key
            except CalibkitError as error:
                assert "Line 1" in str(error) or "newer" in str(error), key


def test_a_results_file_of_version_1_opens_whole_and_takes_a_new_method(tmp_path):
    def always_last(evidence):
        return lambda scores: np.eye(scores.shape[1])[[-1] * len(scores)]

    path = shutil.copy(ROOT / "tests/data/results_v1.jsonl", tmp_path)
    results = load_results(path)
    assert list(results["task"].unique()) == ["sample_sentiment", "sample_slots"]
    assert list(results["correct"]) == [5, 5, 6, 6]
    labelled = to_frame(results["record"][:1], always_last).iloc[0]
    assert (
        labelled["accuracy"] == np.mean(labelled["gold"])
        and labelled["calibration"] == "always_last"
    )
    with ResultsFile(path) as file:
        assert len(file.runs) == 2


def test_a_record_holds_no_sentence_of_the_data(tiny):
    task = load_task("sample_sentiment")
    stored = json.dumps(list(map(dict, sweep(task, model=tiny, **SMALL)["record"])))
    assert not any(text in stored for text in [*task.train["text"], *task.test["text"]])


def test_a_run_that_does_not_fit_is_recorded_and_the_sweep_goes_on(tmp_path):
    task = load_task("sample_sentiment")
    task = replace(task, test=task.test.replace(task.test["text"][1], "long " * 200))
    table = report.summary(
        sweep(
            task,
            model=save_tiny(tmp_path, window=128),
            shots=[16, 1],
            seeds=[0, 1],
            calibration="none",
        )
    )
    assert table[["runs", "fitted", "shortened"]].to_numpy().tolist() == [[2, 0, 0], [2, 2, 2]]
    assert list(table["mean"].isna()) == [True, False]


def test_relations_count_alike_and_empty_answers_count_as_wrong():
    record = load_results(ROOT / "tests/data/results_v1.jsonl")["record"].iloc[-1]
    answers = {
        "relations": [*"aaab"],
        "gold": [*"wxyz"],
        "predictions": {"none": ["w", "", "", "z"]},
    }
    assert to_frame([record.replace(**answers)], "none")["accuracy"][0] == pytest.approx(
        (1 / 3 + 1) / 2
    )


def test_a_run_cannot_be_changed_and_reads_as_the_mapping_that_its_line_holds(tiny, tmp_path):
    run = sweep("sample_sentiment", model=tiny, out=tmp_path / "r.jsonl", **SMALL)["record"][0]
    assert dict(run) == json.loads((tmp_path / "r.jsonl").read_text().splitlines()[0])
    assert run["examples"] == run.examples and "estimators" not in run and run.estimators == {}
    with pytest.raises(ValueError, match="frozen"):
        run.seed = 7
    with pytest.raises(TypeError):
        run["seed"] = 7


def test_a_method_that_lacks_its_evidence_is_named_with_the_run_and_the_file(tmp_path):
    path = shutil.copy(ROOT / "tests/data/results_v1.jsonl", tmp_path)
    said = r"sample_sentiment, 2 shots, .* seed 0, in .*results_v1\.jsonl: The method domain "
    with pytest.raises(CalibkitError, match=said + r"cannot be fitted\. It reads `random_words`"):
        load_results(path, calibration="domain")
