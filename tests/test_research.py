"""A researcher's own ideas join a sweep, and reach `compare`, the findings and the plots."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from calibkit import (
    CalibkitError,
    CalibkitWarning,
    FewShotClassifier,
    compare,
    findings,
    load_results,
    load_task,
    make_task,
    paper,
    plots,
    sweep,
)
from calibkit.experiments import runs
from calibkit.experiments.identity import identify
from calibkit.models import cache

TASK = load_task("sample_sentiment")
SMALL = {"shots": 6, "seeds": [0, 1], "test_size": 8}


class OverOrders(ClassifierMixin, BaseEstimator):
    def __init__(self, model, orders=2):
        self.model, self.orders = model, orders

    def fit(self, X, y):
        orders = [np.roll(range(len(X)), n) for n in range(self.orders)]
        self.members_ = [FewShotClassifier(self.model).fit(X[order], y[order]) for order in orders]
        return self

    def predict(self, X):
        proba = sum(member.predict_proba(X) for member in self.members_)
        return self.members_[0].classes_[proba.argmax(axis=1)]


class NearestExamples(ClassifierMixin, BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        self.words_, self.X_, self.y_ = TfidfVectorizer().fit(X), X, y
        return self

    def predict(self, X):
        similar = (self.words_.transform(X) @ self.words_.transform(self.X_).T).toarray()
        clf, nearest = FewShotClassifier(self.model, labels=TASK.classes), similar.argsort()[:, -2:]
        pairs = zip(X, nearest, strict=True)
        return [clf.fit(self.X_[rows], self.y_[rows]).predict([text])[0] for text, rows in pairs]


def tfidf(C=1):
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=C))


def test_three_ideas_join_a_sweep_and_are_stored_resumed_compared_and_drawn(
    tiny, tmp_path, monkeypatch
):
    ideas = {"orders": OverOrders(tiny), "nearest": NearestExamples(tiny), "tf-idf": tfidf()}
    out = tmp_path / "runs.jsonl"
    results = sweep(TASK, model=tiny, estimators=ideas, out=out, **SMALL)
    shown, test = TASK.train.loc[TASK.draw(6, 1)], TASK.test.head(8)
    for name, idea in ideas.items():
        alone = idea.fit(*shown.to_numpy().T).predict(test["text"])
        run = results[results["calibration"] == name].iloc[1]
        assert [TASK.classes[n] for n in run["predicted"]] == list(alone)
    monkeypatch.setattr(runs, "_estimate", None)
    monkeypatch.setattr(runs, "_classify", None)
    for again in (sweep(TASK, model=tiny, estimators=ideas, out=out, **SMALL), load_results(out)):
        assert compare(again).equals(compare(results))
    assert list(compare(results)["calibration"]) == ["none", "contextual", *ideas]
    legend = plots.accuracy_by(results, "seed").legends[0]
    assert set(ideas) < {text.get_text() for text in legend.get_texts()}


def test_a_changed_estimator_is_run_again_and_the_model_is_not(tiny, tmp_path, monkeypatch):
    def always(label):
        class Constant(BaseEstimator):
            def fit(self, X, y):
                return self

            def predict(self, X):
                return [label] * len(X)

        return {"mine": Constant()}

    out = tmp_path / "runs.jsonl"
    sweep(TASK, model=tiny, estimators=always("Negative"), out=out, **SMALL)
    monkeypatch.setattr(runs, "_classify", None)
    changed = sweep(
        TASK, model=tiny, estimators=always("Positive"), out=out, **SMALL | {"seeds": 0}
    )
    assert list(changed["predicted"][2]) == [1] * 8
    assert list(load_results(out, calibration="mine")["fitted"]) == [True, False]
    with pytest.raises(CalibkitError, match="must predict one of the labels"):
        sweep(TASK, model=tiny, estimators=always("Maybe"), out=out, **SMALL)


IDEA = """
import numpy as np
from sklearn.base import BaseEstimator
SCALE = 2
def helper(x): return np.round(x * SCALE, 1)
class Mine(BaseEstimator):
    def __init__(self, k=1): self.k = k
    def fit(self, X, y): return self
    def predict(self, X): return [helper(x) + 1 for x in X if x not in {"a", "b", "c"}]
idea = Mine(k=3)
"""


def test_a_fingerprint_follows_parameters_code_and_globals_but_not_the_process():
    edits = [
        ("k=3", "k=4"),
        ("+ 1", "- 1"),
        ("SCALE = 2", "SCALE = 3"),
        ("round", "around"),
        ("", ""),
    ]
    script = f"""from calibkit.experiments.identity import identify
for old, new in {edits}:
    exec({IDEA!r}.replace(old, new))
    print(identify("mine", idea))"""
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second and len(set(first.split())) == len(edits)
    assert identify("a", tfidf()) == identify("a", tfidf()) != identify("a", tfidf(C=2))


def test_an_estimator_that_needs_two_classes_does_not_stop_a_sweep(tiny):
    with pytest.warns(CalibkitWarning, match="cannot be fitted on one class or none"):
        results = sweep(TASK, model=tiny, shots=[0, 1], seeds=0, estimators={"tf-idf": tfidf()})
    mine = results[results["calibration"] == "tf-idf"]
    assert list(mine["fitted"]) == [False, True] and mine["accuracy"].iloc[1] == 0.5


def test_compare_gives_the_hand_calculation_and_an_interval_that_narrows_with_rows():
    def results(copies):
        gold, rows = np.zeros(10 * copies, int), []
        for seed, name, right in ((0, "a", 5), (0, "b", 7), (1, "a", 7), (1, "b", 9)):
            predicted = np.tile(np.arange(10) >= right, copies).astype(int)
            run = {"seed": seed, "key": seed, "calibration": name, "accuracy": right / 10}
            rows.append(run | {"gold": gold, "predicted": predicted, "record": {"gold": gold}})
        same = ("task", "model", "shots", "revision", "dtype", "chat", "server", "class_prior")
        return pd.DataFrame(rows).assign(fitted=True, **dict.fromkeys(same, "x"))

    few, many = (compare(results(copies), baseline="a").iloc[1] for copies in (1, 100))
    assert list(few[["mean", "worst", "spread", "difference"]]) == pytest.approx(
        [0.8, 0.7, 0.1, 0.2]
    )
    assert few["low"] < 0.1 < 0.17 < many["low"] < 0.2 < many["high"] < 0.23
    with pytest.raises(CalibkitError, match="Unknown baseline 'none'"):
        compare(results(1))


def test_findings_and_plots_take_any_methods_classes_and_words(tiny, tmp_path):
    rows = pd.DataFrame(
        {"text": [f"film {n}" for n in range(36)], "label": ["no", "$not^", "né"] * 12}
    )
    task, options = make_task(rows[:18], rows[18:]), {"model": tiny, "seeds": [0, 1]}
    options |= {"calibration": ["batch", "neighbors"], "estimators": {"tf-idf": tfidf()}}
    results = sweep(task, patterns=["AC", "CA", "AA", "CC"], **options)
    assert list(findings.calibration_effect(results, "seed"))[:2] == ["batch", "neighbors"]
    means = results.groupby("calibration")["accuracy"].mean()
    gain = findings.gains(results, method="tf-idf")["gain"].item()
    assert gain == pytest.approx(means["tf-idf"] - means["batch"])
    assert findings.oracle(results).groupby("calibration")["accuracy"].mean().idxmax() == "oracle"
    assert paper.main_table(results, 2).shape == (1, 1)
    measured = findings.bias_measures(results)
    assert list(measured["positive_answers"]) == [np.mean(p == 2) for p in results["predicted"]]
    for chart in (
        plots.accuracy_by(results, "pattern"),
        plots.accuracy_by_shots(results),
        plots.before_and_after(results),
        plots.by_method(results),
        plots.share_by(measured, "pattern", label="Pattern"),
        plots.word_frequency(findings.label_words(results)),
        plots.position_weights(findings.position_weights(results.query("calibration == 'batch'"))),
    ):
        chart.savefig(tmp_path / "chart.pdf")
        saved = (tmp_path / "chart.pdf").read_bytes()
        assert b"FontFile2" in saved and b"Type3" not in saved
        assert "on task: 8 runs of 18 test rows" in chart.alt


def test_a_cache_stays_within_its_size_and_never_unpickles(monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 500_000)
    for number in range(200):
        kept = cache.Cache("small")
        kept.put({str(number): bytes(10_000)})
    assert kept.get("199") == bytes(10_000)
    assert kept._disk.volume() < 700_000
    kept._disk.set("pickled", {"an": "object"})
    assert kept.get("pickled") is None


def test_a_job_a_little_larger_than_the_cache_gets_most_of_its_work_back(monkeypatch):
    def hits(keys):
        kept, found = cache.Cache("small"), 0
        for key in keys:
            if kept.get(key):
                found += 1
            else:
                kept.put({key: bytes(10_000)})
        return found

    monkeypatch.setattr(cache, "SIZE_LIMIT", 2_000_000)
    job, another = ([f"{name}{number}" for number in range(210)] for name in "ab")
    assert hits(another) == hits(job) == 0
    assert hits(job) > 170
    assert hits(another[:10]) == 0 and hits(another[:10]) == 10
    assert hits(job) > 140
