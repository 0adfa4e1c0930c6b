"""Accuracy over a sweep's runs: its mean and spread, and each method against a baseline."""

from pathlib import Path

import numpy as np
import pandas as pd

from calibkit.errors import CalibkitError, counted, some, unknown
from calibkit.experiments.conditions import differences
from calibkit.experiments.metrics import Array, Estimate, resamples

_RUN = ("key", "calibration", "class_prior")
_TASK_NAMES = {
    "sst2": "SST-2",
    "agnews": "AGNews",
    "trec": "TREC",
    "dbpedia": "DBPedia",
    "rte": "RTE",
    "cb": "CB",
    "lama": "LAMA",
    "mit_genre": "MIT Genre",
    "mit_director": "MIT Director",
    "atis_airline": "ATIS Airline",
    "atis_date": "ATIS Date",
    "sms_spam": "SMS spam",
}


def compare(results: pd.DataFrame, baseline: str = "none") -> pd.DataFrame:
    """Compare each method and estimator of a sweep with a baseline, on the same runs.

    Parameters
    ----------
    results : DataFrame
        From `sweep` or `load_results`.
    baseline : str
        A name in the column "calibration".

    Returns
    -------
    DataFrame
        A row for each task, model, shot count and method. "mean", "worst" and "spread" (the
        standard deviation) describe its accuracy over the "runs". "difference" is its mean gain
        over the baseline, between "low" and "high" with 95% confidence. The bootstrap draws test
        rows and example sets, so with few sets that interval is rough. Runs that differ in anything
        but their examples and format get rows of their own, and a column that says how.

    Examples
    --------
    >>> results = calibkit.sweep("sample_sentiment", patterns="PPPP", seeds=0, test_size=20)
    >>> calibkit.compare(results)[["calibration", "mean", "difference"]].round(2)
      calibration  mean  difference
    0        none  0.65         0.0
    1  contextual  0.75         0.1
    """
    if baseline not in set(results["calibration"]):
        raise unknown("baseline", baseline, results["calibration"].unique())
    fitted = results[results["fitted"]]
    fitted = fitted[~fitted.assign(said=fitted["predicted"].map(tuple)).duplicated([*_RUN, "said"])]
    if fitted.duplicated([*_RUN]).any():
        raise CalibkitError(
            "These results have one run twice under one method's name, with different answers. "
            "Give each version of your method a name of its own."
        )
    base = fitted[(fitted["calibration"] == baseline)].drop_duplicates("key").set_index("key")
    apart = differences(fitted, ["task", "model"])
    fitted = fitted.assign(**{name: apart[name].to_numpy() for name in apart.columns})
    by, rows = ["task", "model", *apart.columns, "shots", "calibration"], []
    for names, runs in fitted.groupby(by, sort=False, dropna=False):
        accuracy, paired = runs["accuracy"], runs[runs["key"].isin(base.index)]
        change = _difference(paired, base) if len(paired) else [np.nan] * 3
        rows.append(
            [*names, len(runs), accuracy.mean(), accuracy.min(), accuracy.std(ddof=0), *change]
        )
    measures = ["runs", "mean", "worst", "spread", "difference", "low", "high"]
    return pd.DataFrame(rows, columns=by + measures)


def _difference(runs: pd.DataFrame, base: pd.DataFrame) -> Estimate:
    """Runs with the same test rows share their resamples, and so do those with the same seed."""
    random, changes = np.random.RandomState(0), []
    drawn: dict[bytes, Array] = {}
    for key, gold, predicted, run in runs[["key", "gold", "predicted", "record"]].to_numpy():
        if gold.tobytes() not in drawn:
            drawn[gold.tobytes()] = resamples(len(gold), random) * run.row_weights
        gained = (predicted == gold).astype(int) - (base.at[key, "predicted"] == gold)
        changes.append(drawn[gold.tobytes()] @ gained / drawn[gold.tobytes()].sum(axis=1))
    sets, seeds = pd.factorize(runs["seed"])
    weights = resamples(len(seeds), random)[:, sets]
    return Estimate.of(np.average(np.transpose(changes), axis=1, weights=weights))


def pair_of(results: pd.DataFrame, method: str | None = None) -> tuple[str, str]:
    """Choose a baseline and a method to compare: none and contextual, or else the first two."""
    usual = {"none": 0, "contextual": 1}
    names = sorted(results["calibration"].unique(), key=lambda name: usual.get(name, 2))
    if method is not None and method not in names:
        raise unknown("method", method, names)
    if len(names) < 2:
        raise CalibkitError(f"These results have only {some(names)}. Add a method to compare with.")
    return next(name for name in names if name != method), method or names[1]


def display_name(method: str) -> str:
    """Give the name that tables and figures show for a method."""
    return {"none": "uncalibrated", "contextual": "calibrated"}.get(method, method)


def task_name(task: str) -> str:
    """Give the name that tables and figures show for a task."""
    kind = task.removeprefix("sample_")
    return _TASK_NAMES.get(task, task if kind == task else f"{kind} sample")


def model_name(model: str) -> str:
    """Give the name that tables and figures show for a model, without its publisher or folder."""
    return Path(model).name


def source_of(table: pd.DataFrame) -> str:
    """Name the models, the tasks and the number of runs with results behind a table."""
    if "key" not in table:
        return str(table.attrs.get("source", ""))
    table = table[table["fitted"]]
    models = list(dict.fromkeys(map(model_name, table["model"])))
    tasks, rows = [task_name(one) for one in table["task"].unique()], table["n"].unique()
    named = some(tasks) if len(tasks) <= 4 else f"{len(tasks)} tasks"
    size = f"{rows[0]}" if len(rows) == 1 else f"up to {rows.max()}"
    return (
        f"{some(models)} on {named}: {counted(table['key'].nunique(), 'run')} of {size} test rows"
    )


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """Give the mean, spread and worst case of accuracy. Runs of other settings stay apart."""
    by = ["task", "model", "setting", "design", "format", "shots", "calibration", "class_prior"]
    table = results.groupby(by, sort=False).agg(
        mean=("accuracy", "mean"),
        std=("accuracy", lambda accuracy: accuracy.std(ddof=0)),
        worst=("accuracy", "min"),
        best=("accuracy", "max"),
        runs=("fitted", "size"),
        fitted=("fitted", "sum"),
        n=("n", "first"),
        shortened=("shortened", "sum"),
    )
    return table.reset_index()
