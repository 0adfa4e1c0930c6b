"""What calibration changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from calibkit import metrics
from calibkit.errors import CalibkitError
from calibkit.results import summarize, to_frame


def percents(table: pd.DataFrame, *skip: str) -> pd.DataFrame:
    """The table for reading, with shares as whole percents. `skip` names other fractions."""
    shown = table.copy()
    for name in table.select_dtypes(float):
        form = "{:z.0f}" if name in skip else "{:z.0%}"
        shown[name] = [form.format(value) if pd.notna(value) else "-" for value in table[name]]
    return shown


def calibration_effect(results: pd.DataFrame, by: str, *, within: bool = False) -> pd.DataFrame:
    """Mean, worst case and spread before and after. Runs alike in `by` are resampled together."""
    before, after = (results[results["calibration"] == name] for name in ("none", "contextual"))
    if list(before["key"]) != list(after["key"]) or len({tuple(g) for g in results["gold"]}) != 1:
        raise CalibkitError("Pairing needs both methods for each run, on the same test rows.")
    old, new = (np.array([*runs["predicted"]]) == [*runs["gold"]] for runs in (before, after))
    found = metrics.paired_change(old, new, before[by], within=within)
    rows = {name: [was, now, change.points()] for name, (was, now, change) in found.items()}
    columns = ["uncalibrated", "calibrated", "change in points (95% interval)"]
    return percents(pd.DataFrame.from_dict(rows, orient="index", columns=columns))


def gains(results: pd.DataFrame, statistic: str = "mean") -> pd.DataFrame:
    """A row for each cell of a grid that fitted: a statistic before and after, and the gain."""
    cell = ["model", "task", "format", "shots", "design", "setting"]
    table = summarize(results).pivot(index=cell, columns="calibration", values=statistic).dropna()
    table = table.assign(gain=table["contextual"] - table["none"]).rename_axis(columns=None)
    return table[["none", "contextual", "gain"]].reset_index().drop(columns=["design", "setting"])


def by_content_free_input(results: pd.DataFrame, choices: Sequence[str]) -> pd.DataFrame:
    """Mean accuracy for each choice of input, in the notation of the paper's table."""
    records = list(results.drop_duplicates("key")["record"])

    def accuracy(choice: str) -> "pd.Series[Any]":
        if choice == "<uncalibrated>":
            return to_frame(records, "none").groupby("task")["accuracy"].mean()
        texts, chosen = choice.replace("<empty>", "").split("|"), []
        for record in records:
            rows = dict(
                zip(record["content_free_inputs"], record["content_free_log_probs"], strict=True)
            )
            chosen.append(record | {"content_free_log_probs": [rows[text] for text in texts]})
        return to_frame(chosen, "contextual").groupby("task")["accuracy"].mean()

    return pd.DataFrame({choice: accuracy(choice) for choice in choices}).T.rename_axis(
        columns=None
    )


def oracle(results: pd.DataFrame) -> pd.DataFrame:
    """The runs, and each again with the best diagonal W for its own test labels."""
    runs, best = results[results["calibration"] == "none"], []
    for record in runs["record"]:
        scores, bias = np.array(record["log_probs"]), record["content_free_log_probs"]
        starts = [np.zeros(scores.shape[1]), -logsumexp(bias, axis=0), -scores.mean(axis=0)]
        best.append(metrics.oracle_accuracy(scores, np.array(record["gold"]), starts))
    fitted = runs.assign(calibration="oracle", accuracy=best)
    return pd.concat(
        [results, fitted.drop(columns=["correct", "predicted", "proba"])], ignore_index=True
    )
