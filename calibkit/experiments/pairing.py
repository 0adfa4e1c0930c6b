"""Pair each run with the baseline's run that differs from it in one thing only."""

import pandas as pd

from calibkit.errors import CalibkitError, some, unknown
from calibkit.experiments.conditions import differences, rows_hash
from calibkit.experiments.results import COLUMNS
from calibkit.experiments.run import Run

_ANSWERS = ["key", "calibration", "class_prior"]


def distinct(results: pd.DataFrame) -> pd.DataFrame:
    """Give the runs that have answers, each once."""
    missing = [name for name in COLUMNS if name not in getattr(results, "columns", ())]
    if missing or not all(isinstance(run, Run) for run in results["record"]):
        raise CalibkitError(
            "Give the DataFrame that sweep, experiment or load_results returns, with all its "
            f"columns. This one lacks {some(missing, 5) or 'the runs, which no CSV file holds'}."
        )
    runs = results[results["fitted"]]
    if runs.empty:
        raise CalibkitError("These results have no run with answers, so nothing can be compared.")
    runs = runs[~runs.assign(said=runs["predicted"].map(tuple)).duplicated([*_ANSWERS, "said"])]
    if runs.duplicated(_ANSWERS).any():
        raise CalibkitError(
            "These results have one run twice under one method's name, with different answers. "
            "Give each version of your method a name of its own."
        )
    return runs.reset_index(drop=True)


def partners(runs: pd.DataFrame, by: str, baseline: str) -> list[int]:
    """Give each run's partner, as its position among the `distinct` runs.

    The partner has `baseline` in the column `by`, and is otherwise the same.
    """
    if not (is_base := runs[by] == baseline).any():
        raise unknown("baseline", baseline, runs[by].unique(), f", or give another by= than {by!r}")
    traits = _traits(runs, by)
    kind = traits.groupby(list(traits)).ngroup()
    if (twice := kind[is_base].duplicated(keep=False)).any():
        raise CalibkitError(
            f"The baseline {baseline!r} has several runs of one prompt, which differ in "
            f"{some(list(differences(runs[is_base][twice], ['task', 'shots'])))}. Select one kind."
        )
    found = kind.map(pd.Series(runs.index[is_base], kind[is_base]))
    for row in runs.index[found.isna()]:
        # Narrow the baseline's runs down, and name the trait that leaves none.
        left = (traits[is_base] == traits.loc[row]).cummin(axis=1).any()
        run = runs.loc[row]
        raise CalibkitError(
            f"{run[by]!r} cannot be paired with the baseline {baseline!r}, which has no run with "
            f"answers for the same {left.idxmin()} as this one: {run['record'].name}. Select the "
            "runs that both have, or repeat the sweep for both with the same arguments."
        )
    return list(found.astype(int))


def _traits(runs: pd.DataFrame, by: str) -> pd.DataFrame:
    """Give all that two partners must share, from the coarsest trait to the finest."""
    records: list[Run] = list(runs["record"])
    loaded = [[run.revision, run.dtype, "chat" in run, run.system, run.server] for run in records]
    traits = {
        "task": runs["task"],
        "model": zip(runs["model"], loaded, strict=True),
        "calibration": zip(runs["calibration"], runs["class_prior"], strict=True),
        "number of shots": runs["shots"],
        "format": ([run.format, run.wording] for run in records),
        "content-free inputs": (run.content_free_inputs for run in records),
        "test rows": (run.test_rows for run in records),
        "examples": ([r.design, r.seed, r.order, r.pattern, r.examples] for r in records),
        "recorded hash of the task's rows": rows_hash(runs),
        "settings": runs["key"] if by == "calibration" else [""] * len(runs),
    }
    return pd.DataFrame({name: list(map(str, one)) for name, one in traits.items() if name != by})
