"""`compare`: its figures by hand, what it refuses, and its intervals against a known truth."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import f1_score

from calibkit import CalibkitError, compare, experiment, load_results, sweep
from calibkit.experiments import bootstrap, load_recorded, to_frame
from calibkit.experiments.bootstrap import over_sets
from calibkit.experiments.metrics import weighted_ece
from scripts import coverage
from tests.parts import ROOT

BLANK = load_results(ROOT / "tests/data/results_v1.jsonl")["record"][0]
FIGURES = ["mean", "worst", "spread", "difference"]


def run(right, seed, copies=1, **more):
    """A run on copies of ten rows, of which it gets `right` right before and after calibration."""
    before, after = (np.tile(np.arange(10) < count, copies) for count in right)
    log_odds = np.select([before, after], [1, -1], -3)  # calibration adds 2
    fields = {"task": "a", "shots": 4, "seed": seed, "contents": more.get("task", "a")} | more
    return BLANK.replace(
        **fields,
        key=str([*fields.items()]),
        setting=str([fields.get(name) for name in ("task", "model", "format", "contents")]),
        classes=["no", "yes"],
        gold=[1] * 10 * copies,
        test_rows=list(range(10 * copies)),
        log_probs=np.c_[0 * log_odds, log_odds].tolist(),
        content_free_log_probs=[[0, -2]],
    )


def test_the_figures_are_the_hand_calculation_and_the_interval_narrows_with_rows():
    few, many = (
        compare(to_frame([run((5, 7), 0, copies), run((7, 9), 1, copies)])) for copies in (1, 100)
    )
    assert few[FIGURES].to_numpy() == pytest.approx(
        np.array([[0.6, 0.5, 0.1, 0], [0.8, 0.7, 0.1, 0.2]])
    )
    assert few["low"][1] < 0.1 < 0.17 < many["low"][1] < 0.2 < many["high"][1] < 0.23
    assert list(many.loc[0, ["low", "high", "sets"]]) == [0, 0, 2]


def test_each_task_counts_equally_however_many_runs_and_rows_it_has():
    a = [run((5, 7), 0, 30), run((7, 9), 1, 30)]
    b = [run((1, count), seed, task="b") for seed, count in enumerate((1, 1, 4))]
    pooled = compare(to_frame(a + b), pool="task").iloc[1]
    assert list(pooled[FIGURES]) == pytest.approx([0.5, 0.4, (0.1 + 0.02**0.5) / 2, 0.15])
    assert list(pooled[["runs", "sets", "tasks"]]) == [5, 2, 2] and "task" not in pooled
    more = [run((0, 6), seed, 30, shots=8) for seed in (0, 1)]
    pooled = compare(to_frame(a + b + more), pool=["task", "shots"]).iloc[1]
    assert pooled["difference"] == pytest.approx(((0.2 + 0.6) / 2 + 0.1) / 2)


@pytest.mark.parametrize("statistic", ["mean", "worst", "spread"])
def test_a_statistic_within_each_set_is_that_of_pandas(statistic):
    orders = experiment("sst2", seeds=range(10), orders=24)
    how = {"mean": "mean", "worst": "min", "spread": lambda x: x.std(ddof=0)}[statistic]
    expected = orders.groupby(["seed", "calibration"])["accuracy"].agg(how).unstack().mean()
    found = compare(orders, pool="seed", statistic=statistic).iloc[1]
    assert found["difference"] == pytest.approx(expected["contextual"] - expected["none"])
    assert found["value_low"] < expected["contextual"] < found["value_high"]


def test_runs_that_share_their_examples_or_their_rows_add_no_certainty():
    sets = [((5, 7), 0), ((2, 8), 1), ((6, 6), 2), ((4, 7), 3)]
    once = [run(*one, 20) for one in sets]
    orders = [run(*one, 20, order=str(n)) for one in sets for n in range(6)]
    twins = [run(*one, 20, task=name, contents="same") for one in sets for name in "ab"]
    others = [run(*one, 20, task=name) for one in sets for name in "ab"]
    low = [compare(to_frame(runs), pool="task")["low"][1] for runs in (once, orders, twins, others)]
    assert low[0] == pytest.approx(low[1]) == low[2] and low[3] > low[0] + 0.1


@pytest.mark.parametrize("by, name", [("format", "short"), ("model", "large")])
def test_formats_and_models_are_paired_on_the_sets_that_they_share(by, name):
    usual = [run((count, 9), seed, 50) for seed, count in enumerate((1, 4, 7, 0))]
    other = [run((n + 1, 9), seed, 50, **{by: name}) for seed, n in enumerate((1, 4, 7))]
    table = compare(to_frame(usual + other[::-1]), BLANK[by], by=by).set_index([by, "calibration"])
    assert list(table["difference"]) == pytest.approx([0, 0, 0.1, 0])
    assert 0.07 < table.loc[(name, "none"), "low"] < 0.1  # unpaired, it would be far below zero
    with pytest.raises(CalibkitError, match=r"no run with answers for the same examples.*seed 3"):
        compare(to_frame(usual + other), name, by=by)


@pytest.mark.parametrize(
    "change, trait",
    [
        ({"task": "b"}, "task"),
        ({"shots": 1}, "number of shots"),
        ({"format": "short"}, "format"),
        ({"template": "{text}: {label}"}, "format"),
        ({"content_free_inputs": ["nothing"]}, "content-free inputs"),
        ({"copies": 2}, "test rows"),
        ({"design": "balanced sets"}, "examples"),
        ({"contents": "edited"}, "recorded hash of the task's rows"),
        ({"contents": None}, "recorded hash of the task's rows"),
    ],
)
def test_a_run_with_no_partner_is_refused_with_what_differs(change, trait):
    results = to_frame([run((5, 7), 0), run((5, 7), 0, model="large", **change)])
    with pytest.raises(CalibkitError, match=f"'large' cannot be paired.* same {trait} as this"):
        compare(results, BLANK.model, by="model")


def test_other_mistakes_are_refused_with_their_cause():
    runs = [run((5, 7), 0), run((5, 7), 0, task="b")]
    results = to_frame(runs)
    priors = [to_frame(runs, class_prior={"no": x, "yes": 1 - x}) for x in (0.2, 0.6)]
    for table, options, message in [
        (results, {"baseline": "batch"}, "Unknown baseline 'batch'"),
        (results, {"by": "format"}, "Choose from default, or give another by="),
        (results, {"by": "seed"}, "Choose from calibration, format, model"),
        (results, {"pool": "tasks"}, "Did you mean 'task'"),
        (results, {"metric": "f1"}, "Choose from accuracy, macro_f1, ece"),
        (results, {"statistic": "std"}, "Choose from mean, worst, spread"),
        (results.drop(columns="gold"), {}, "lacks gold"),
        (compare(results), {}, "that sweep, experiment or load_results returns"),
        ("runs.jsonl", {}, "that sweep, experiment or load_results returns"),
        (results.assign(record="{}"), {}, "no CSV file holds"),
        (results[:0], {}, "no run with answers"),
        (results[1:], {}, "'contextual' cannot be paired.* same task"),
        (results[:3], {"pool": "task"}, "'contextual' has no answers for task b"),
        (pd.concat(priors), {"baseline": "contextual"}, "several runs.* differ in class_prior"),
        (results.assign(proba=None), {"metric": "ece"}, "only the answers of 'none'"),
        (experiment("lama", shots=0), {"metric": "macro_f1"}, "lama has open answers"),
    ]:
        with pytest.raises(CalibkitError, match=message):
            compare(table, **options)


def test_tasks_of_another_precision_are_not_pooled():
    results = to_frame([run((5, 7), 0), run((5, 7), 0, task="b", dtype="bfloat16")])
    assert list(compare(results, pool="task")["dtype"].unique()) == ["float32", "bfloat16"]


def test_too_few_sets_give_no_interval_and_no_examples_give_one_over_rows():
    def has_interval(sets, **options):
        shots = options.pop("shots", 4)
        results = to_frame([run((5, 7), seed, shots=shots) for seed in range(sets)])
        found = compare(results, **options).loc[1, ["low", "high", "value_low", "value_high"]]
        return set(found.notna())

    assert has_interval(1) == has_interval(4, statistic="worst") == {False}
    assert has_interval(4, statistic="spread") == {False}
    assert has_interval(2) == has_interval(5, statistic="worst") == {True}
    assert has_interval(1, shots=0) == {True}


def test_rows_that_are_all_right_do_not_prove_that_every_row_would_be():
    assert compare(to_frame([run((10, 10), 0, shots=0)]))["value_low"][0] == pytest.approx(0.7)


def test_macro_f1_is_scikit_learns_and_lama_weights_its_relations_alike():
    runs = load_recorded("gpt2/leaderboard").query("task == 'sms_spam'")
    scores = [f1_score(*pair, average="macro") for pair in runs[["gold", "predicted"]].to_numpy()]
    found = compare(runs, metric="macro_f1")
    assert list(found["mean"]) == pytest.approx([np.mean(scores[::2]), np.mean(scores[1::2])])
    lama = experiment("lama", shots=0)
    assert list(compare(lama)["mean"]) == pytest.approx(list(lama["accuracy"]))
    assert lama["accuracy"][0] != lama["correct"][0] / lama["n"][0]


def test_the_calibration_error_is_the_hand_calculation_and_its_worst_is_the_highest():
    proba = np.array([[0.95, 0.05], [0.05, 0.95], [0.35, 0.65], [0.0, 1.0]])
    # Three answers of confidence 2.9 in all have two right, and one of 0.65 is right.
    found = weighted_ece(np.array([0, 0, 1, 1]), proba, np.ones((1, 4)))
    assert found == pytest.approx([(0.9 + 0.35) / 4])
    table = compare(experiment("sst2"), metric="ece")
    assert (table["worst"] > table["mean"]).all()


def test_the_table_says_what_each_method_saw(tiny, tmp_path):
    def peeks(evidence):
        evidence.score(["Lorem ipsum."]), evidence.spare_labels, evidence.unlabeled
        return lambda scores: np.full_like(scores, 0.5)

    methods = ["none", "contextual", "batch", "neighbors", "probe", "hidden", peeks]
    options = {"model": tiny, "shots": 2, "seeds": 0, "test_size": 12, "out": tmp_path / "r.jsonl"}
    dummy = {"dummy": DummyClassifier()}
    saw = compare(sweep("sample_sentiment", calibration=methods, estimators=dummy, **options))[
        "saw"
    ]
    texts, labels = "unlabelled texts", "further labels"
    assert list(saw) == ["", "", texts, texts, labels, labels, f"{texts}, {labels}", ""]
    prior = {"Negative": 0.4, "Positive": 0.6}
    told = load_results(options["out"], calibration=["none", "contextual", "own peeks"])
    assert list(compare(told)["saw"]) == ["", "", f"{texts}, {labels}"]
    assert list(compare(load_results(options["out"], class_prior=prior))["saw"])[:2] == [
        "",
        "the class mix",
    ]


@pytest.mark.parametrize("sets", [3, 5, 10])
def test_intervals_hold_the_truth_nine_times_in_ten(sets):
    """`make coverage` does this for every metric, on more populations."""
    tasks = [coverage.recorded("smollm2-135m/orders")]
    results = coverage.trials(tasks, sets, 200)
    for statistic in coverage.STATISTICS if sets >= 5 else ["mean"]:
        assert min(coverage.covered(results, tasks, "accuracy", statistic).values()) >= 0.9
    # An interval that always held the truth would say nothing.
    assert max(coverage.covered(results, tasks, "accuracy", "mean").values()) < 0.995


def test_any_measure_over_sets_gets_the_interval_that_compare_gives():
    runs = experiment("sst2", seeds=range(10), orders=6)
    right = [
        [np.stack(mine["predicted"]) == np.stack(mine["gold"]) for _, mine in one.groupby("seed")]
        for one in (runs.query("calibration == 'none'"), runs.query("calibration != 'none'"))
    ]
    marks = np.stack(right, axis=1)  # by set, method, order and row
    for statistic, of_orders in {"mean": np.mean, "worst": np.min}.items():
        ours = over_sets(marks, lambda means, f=of_orders: f(means[1], 0) - f(means[0], 0))
        theirs = compare(runs, pool="seed", statistic=statistic).iloc[1]
        assert ours == pytest.approx(list(theirs[["difference", "low", "high"]]), abs=1e-6)


def test_the_resamples_of_many_rows_are_never_all_in_memory():
    results = to_frame([run((5, 7), seed, copies=2000) for seed in range(2)])
    tracemalloc.start()
    table = compare(results)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["difference"].iloc[1] == pytest.approx(0.2)
    assert peak < 8 * 20_000 * bootstrap.RESAMPLES / 4


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "ece"])
def test_the_size_of_a_block_of_resamples_changes_no_figure(metric, monkeypatch):
    results = experiment("trec")
    whole = compare(results, metric=metric)
    monkeypatch.setattr(bootstrap, "BLOCK_WEIGHTS", 200 * 70)
    pd.testing.assert_frame_equal(compare(results, metric=metric), whole)
