"""Runs as DataFrames. Accuracy is always recomputed from the stored scores or answers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from calibkit.calibration import Choice, ClassPrior
from calibkit.errors import some, unknown
from calibkit.files import PathLike, data_path
from calibkit.results.outcomes import BOTH, Comparison, Methods
from calibkit.results.store import Record, read_records
from calibkit.tasks import SAMPLE_TASKS

_COPIED = ["task", "model", "shots", "seed", "design", "format", "order", "pattern"]
_SETTINGS = ["revision", "dtype", "setting", "key"]
_MEASURED = ["calibration", "class_prior", "n", "correct", "accuracy", "fitted", "shortened"]
SCALARS = [*_COPIED, *_MEASURED, "chat", "server", *_SETTINGS]
COLUMNS = [*SCALARS, "gold", "predicted", "proba", "record"]


def load_results(
    path: PathLike, *, calibration: Methods = BOTH, class_prior: ClassPrior | None = None
) -> pd.DataFrame:
    """A stored sweep, with a row for each run and method. No model is needed."""
    latest = {record["key"]: record for record in read_records(path)[0]}
    return to_frame(latest.values(), calibration, class_prior)


def load_recorded(*names: str, calibration: Methods = BOTH) -> pd.DataFrame:
    """Sweeps that come with calibkit, such as "smollm2-135m/orders"."""
    folder = data_path("results")
    known = [f"{path.parent.name}/{path.stem}" for path in sorted(folder.glob("*/*.jsonl"))]
    for name in set(names) - set(known):
        raise unknown("recorded sweep", name, known)
    records = (record for name in names for record in read_records(folder / f"{name}.jsonl")[0])
    return to_frame({record["key"]: record for record in records}.values(), calibration)


def to_frame(
    records: Iterable[Record], calibration: Methods = BOTH, class_prior: ClassPrior | None = None
) -> pd.DataFrame:
    comparison = Comparison.of(calibration, class_prior)
    rows = [
        {column: record[column] for column in _COPIED + _SETTINGS}
        | {"chat": "chat" in record, "server": record.get("server")}
        | {"calibration": choice.name, "fitted": record["fitted"], "record": record}
        | {"class_prior": comparison.prior_name(record["classes"]) * (choice.name != "none")}
        | {"n": len(record["gold"]), "shortened": len(record.get("shortened", []))}
        | (_outcome(record, comparison, choice) if record["fitted"] else {})
        for record in records
        for choice in comparison.choices
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"accuracy": float, "correct": "Int64"})


def _outcome(record: Record, comparison: Comparison, choice: Choice) -> dict[str, Any]:
    gold, (predicted, proba) = np.array(record["gold"]), comparison.predict(record, choice)
    right = predicted == gold
    accuracy = float(np.average(right, weights=_row_weights(record)))
    found = {"gold": gold, "predicted": predicted, "proba": proba}
    return found | {"correct": int(right.sum()), "accuracy": accuracy}


def _row_weights(record: Record) -> Any:
    """What each test row counts for: each relation counts alike, however many facts it has."""
    relations = record.get("relations") or [""] * len(record["gold"])
    _, group, sizes = np.unique(relations, return_inverse=True, return_counts=True)
    return sizes.max() / sizes[group]


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """Mean, spread and worst case of accuracy. Runs whose settings differ are never pooled."""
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


def printable(results: pd.DataFrame, paper: pd.DataFrame | None = None) -> pd.DataFrame:
    """The summary in percent, and beside it the `paper`'s figures where it has any."""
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
    return shown.rename(columns=lambda name: name.replace("std", "spread"))


def describe(results: pd.DataFrame, paper: pd.DataFrame | None = None) -> str:
    """That table as text, with the notes that a reader needs."""
    lines = [f"Accuracy in percent, {some(list(results['model'].unique()))}"]
    lines.append(printable(results, paper).to_string(index=False))
    if not results["fitted"].all():
        unfitted = results.loc[~results["fitted"], "record"]
        lines.append(f"Runs that did not fit are left out. {unfitted.iloc[0]['reason']}")
    if prior := max(results["class_prior"]):
        lines.append(f"Every method but none, the baseline, uses the class prior {prior}.")
    if results["task"].isin(SAMPLE_TASKS).any():
        lines.append("The sample_ tasks are small, model-written and model-labelled.")
    return "\n".join(lines)


def _percents(shares: Iterable[float]) -> list[str]:
    return ["-" if np.isnan(share) else f"{100 * share:.1f}" for share in shares]
