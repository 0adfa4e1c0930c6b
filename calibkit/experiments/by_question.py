"""Compare the answers that `choose` gave, question by question."""

import numpy as np
import pandas as pd

from calibkit.errors import CalibkitError, some, unknown
from calibkit.experiments.bootstrap import Estimate, Resampled, estimate, resamples

_NEEDED = ("model", "format", "calibration", "question", "key", "correct", "saw")


def compare_questions(table: pd.DataFrame, baseline: str, by: str) -> pd.DataFrame:
    """Give a row for each model, format and method, and for each task if the table names any."""
    if missing := [name for name in _NEEDED if name not in table]:
        raise CalibkitError(f"This table from choose lacks {some(missing)}. Keep all its columns.")
    if (marked := table.dropna(subset="correct")).empty:
        raise CalibkitError("No question has a right answer. Give choose the column answer.")
    if baseline not in set(marked[by]):
        raise unknown("baseline", baseline, marked[by].unique(), ", as the second argument")
    labels = [name for name in ("task", "model", "format", "calibration") if name in table]
    same = [name for name in (*labels, "question", "key") if name != by]
    for question in marked[marked.duplicated([by, *same])]["question"]:
        raise CalibkitError(
            f"The question {question!r} is there twice under one method. If the tables are from "
            "different prompts, give each its own name in the column format."
        )
    base = marked[marked[by] == baseline].set_index(same)["correct"].rename("base")
    rows = []
    for names, mine in marked.join(base, on=same).groupby(labels, sort=False, dropna=False):
        for question in mine[mine["base"].isna()]["question"]:
            raise CalibkitError(
                f"The baseline {baseline!r} has no answer to the question {question!r} of "
                f"{some(names)}. Give both the same questions, options and `calibration`."
            )
        ours, theirs = (mine[name].to_numpy(dtype=float) for name in ("correct", "base"))
        value, is_base = _mean(ours, (0, 1)), mine[by].iloc[0] == baseline
        change = (0.0, 0.0, 0.0) if is_base else _mean(ours - theirs, (-1, 1))
        rows.append([*names, len(mine), value.value, *change, *value[1:], mine["saw"].iloc[0]])
    measures = ["questions", "mean", "difference", "low", "high", "value_low", "value_high", "saw"]
    return pd.DataFrame(rows, columns=labels + measures).round(10)


def _mean(marks: np.ndarray, limits: tuple[float, float]) -> Estimate:
    values, counts = np.unique(marks, return_counts=True)
    means = resamples(counts) @ values / len(marks)
    return estimate([Resampled(means, means, len(marks), sets=0)], limits=limits)
