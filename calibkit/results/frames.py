"""Runs as DataFrames. Accuracy is always recomputed from the stored scores or answers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibkit.calibration import Evidence, Method, fit_method, method_name
from calibkit.errors import CalibkitError, some, unknown
from calibkit.files import PathLike, data_path
from calibkit.results.store import Record, read_records
from calibkit.tasks import SAMPLE_TASKS

Methods = str | Method | Sequence[str | Method]
BOTH = ("none", "contextual")

_COPIED = ["task", "model", "shots", "seed", "design", "format", "order", "pattern"]
_SETTINGS = ["revision", "dtype", "setting", "key"]
_MEASURED = ["calibration", "n", "correct", "accuracy", "fitted", "shortened"]
SCALARS = _COPIED + _MEASURED + _SETTINGS
COLUMNS = [*SCALARS, "gold", "predicted", "proba", "record"]


def load_results(path: PathLike, *, calibration: Methods = BOTH) -> pd.DataFrame:
    """A stored sweep, with a row for each run and method. No model is needed."""
    by_key = {record["key"]: record for record in read_records(path)[0]}
    return to_frame(by_key.values(), calibration)


def load_recorded(*names: str, calibration: Methods = BOTH) -> pd.DataFrame:
    """Sweeps that come with calibkit, such as "smollm2-135m/orders"."""
    folder = data_path("results")
    known = [f"{path.parent.name}/{path.stem}" for path in sorted(folder.glob("*/*.jsonl"))]
    for name in set(names) - set(known):
        raise unknown("recorded sweep", name, known)
    records = [record for name in names for record in read_records(folder / f"{name}.jsonl")[0]]
    return to_frame(records, calibration)


def name_methods(calibration: Methods) -> dict[str, str | Method]:
    methods = (
        [calibration] if isinstance(calibration, str) or callable(calibration) else calibration
    )
    named = {method_name(method): method for method in methods}
    if not named or len(named) < len(methods):
        raise CalibkitError("Give one or more calibration methods, each with a name of its own.")
    return named


def check_open_methods(task: str, calibration: Methods) -> None:
    if others := [name for name, method in name_methods(calibration).items() if method not in BOTH]:
        raise CalibkitError(
            f"{task} has open answers, so {some(others)} does not apply. Use none or contextual."
        )


def to_frame(records: Iterable[Record], calibration: Methods = BOTH) -> pd.DataFrame:
    methods = name_methods(calibration)
    rows = [
        {column: record[column] for column in _COPIED + _SETTINGS}
        | {"calibration": name, "fitted": record["fitted"], "record": record}
        | {"n": len(record["gold"]), "shortened": len(record.get("shortened", []))}
        | (_outcome(record, method) if record["fitted"] else {})
        for record in records
        for name, method in methods.items()
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"accuracy": float, "correct": "Int64"})


def _outcome(record: Record, method: str | Method) -> dict[str, Any]:
    gold, proba = np.array(record["gold"]), None
    if record["classes"]:
        evidence = Evidence(content_free=lambda: np.array(record["content_free_log_probs"]))
        proba = fit_method(method, evidence)(np.array(record["log_probs"]))
        predicted = proba.argmax(axis=1)
    else:
        check_open_methods(record["task"], method)
        predicted = np.array(record["predictions"][method])
    right = predicted == gold
    accuracy = float(np.average(right, weights=row_weights(record)))
    found = {"gold": gold, "predicted": predicted, "proba": proba}
    return found | {"correct": int(right.sum()), "accuracy": accuracy}


def row_weights(record: Record) -> Any:
    """What each test row counts for: each relation counts alike, however many facts it has."""
    relations = record.get("relations") or [""] * len(record["gold"])
    _, group, sizes = np.unique(relations, return_inverse=True, return_counts=True)
    return sizes.max() / sizes[group]


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """Mean, spread and worst case of accuracy. Runs whose settings differ are never pooled."""
    by = ["task", "model", "setting", "design", "format", "shots", "calibration"]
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


def describe(results: pd.DataFrame, paper: pd.DataFrame | None = None) -> str:
    """The summary as text, in percent, and beside it the `paper`'s figures where it has any."""
    table = summarize(results)
    shown = table[["task", "format", "shots", "calibration"]].copy()
    if set(shown["format"]) == {"default"}:
        del shown["format"]
    for column in ("mean", "std", "worst", "best"):
        shown[column] = _percents(table[column])
    shown["runs fitted"] = table["fitted"].astype(str) + "/" + table["runs"].astype(str)
    shown["test rows"], shown["shortened"] = table["n"], table["shortened"]
    if paper is not None:
        theirs = table.merge(
            paper, "left", ["task", "shots", "calibration"], suffixes=("_ours", "")
        )
        for column in ("mean", "std"):
            shown[f"paper's {column}"] = _percents(theirs[column])
    lines = [f"Accuracy in percent, {some(list(table['model'].unique()))}"]
    shown = shown.rename(columns=lambda name: name.replace("std", "spread"))
    lines.append(shown.to_string(index=False))
    if not results["fitted"].all():
        unfitted = results.loc[~results["fitted"], "record"]
        lines.append(f"Runs that did not fit are left out. {unfitted.iloc[0]['reason']}")
    if table["task"].isin(SAMPLE_TASKS).any():
        lines.append("The sample_ tasks are small, model-written and model-labelled.")
    return "\n".join(lines)


def _percents(shares: Iterable[float]) -> list[str]:
    return ["-" if np.isnan(share) else f"{100 * share:.1f}" for share in shares]
