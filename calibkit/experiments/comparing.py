"""Compare methods, formats or models on the same runs, with intervals."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from calibkit.errors import CalibkitError, some, unknown
from calibkit.experiments import pairing
from calibkit.experiments.bootstrap import Array, Resampled, estimate, resamples_in_blocks
from calibkit.experiments.by_question import compare_questions
from calibkit.experiments.conditions import differences, rows_hash
from calibkit.experiments.design import listed
from calibkit.experiments.metrics import weighted_ece, weighted_f1

Runs = list[Any]
"""Rows of results, as named tuples. A cell is the runs of which one statistic is taken."""

STATISTICS = ("mean", "worst", "spread")
_CHOICES = {
    "by": ("calibration", "format", "model"),
    "pool": ("task", "shots", "seed"),
    "metric": ("accuracy", "macro_f1", "ece"),
    "statistic": STATISTICS,
}
_SAME_FOR_ALL_TASKS = ("revision", "dtype", "chat", "system", "server", "design")
_LEAST_WEIGHT = 1e-9
"""No weight is quite 0, since a run may have only rows that a resample leaves out."""


def compare(
    results: pd.DataFrame,
    baseline: str = "none",
    *,
    by: str = "calibration",
    pool: str | Sequence[str] | None = None,
    metric: str = "accuracy",
    statistic: str = "mean",
) -> pd.DataFrame:
    """Compare methods, formats or models with a baseline, on the same examples and test rows.

    Parameters
    ----------
    results : DataFrame
        From `sweep`, `experiment` or `load_results`. It also takes a table from `choose`, and then
        compares mean accuracy over the "questions" that have an answer.
    baseline : str
        A value of the column `by`. Each run needs a partner that differs only in having this value.
    by : {"calibration", "format", "model"}
        What is compared.
    pool : {"task", "shots", "seed"} or list, optional
        Find the statistics for each value of these columns, and average them. "task" gives one row
        for all the tasks, each weighted equally.
    metric : {"accuracy", "macro_f1", "ece"}
        What is measured in each run. "ece" is the expected calibration error, so lower is better.
    statistic : {"mean", "worst", "spread"}
        Which of the three gets the difference and the intervals.

    Returns
    -------
    DataFrame
        A row for each task, model, shot count, method and value of `by`. "mean", "worst" and
        "spread" describe the metric over the "runs". The chosen statistic lies between "value_low"
        and "value_high", and its "difference" from the baseline's between "low" and "high", both
        with 95% confidence. They are NaN if there are too few example "sets": a mean needs two,
        and the others five. "saw" says what a method read besides the prompt. Runs that differ in
        anything but their examples and format get rows of their own, and a column that says how.

    Examples
    --------
    >>> results = calibkit.experiment(["sst2", "trec", "agnews"], shots=4)
    >>> table = calibkit.compare(results, pool="task")
    >>> table[["calibration", "mean", "difference", "low", "high"]].round(2)
      calibration  mean  difference   low  high
    0        none  0.47        0.00  0.00  0.00
    1  contextual  0.57        0.09  0.02  0.17
    """
    pooled = [] if pool is None else listed(pool)
    given = [("by", by), ("metric", metric), ("statistic", statistic)]
    for name, value in [*given, *(("pool", one) for one in pooled)]:
        if value not in _CHOICES[name]:
            raise unknown(f"value of {name},", value, _CHOICES[name])
    if {"question", "consistent"} <= set(getattr(results, "columns", ())):
        if pooled or (metric, statistic) != ("accuracy", "mean"):
            raise CalibkitError("A table from choose has only a mean accuracy, and no pool.")
        return compare_questions(results, baseline, by)
    runs = pairing.distinct(results)
    partners, labels = pairing.partners(runs, by, baseline), _labels(runs, by, pooled)
    groups = labels.groupby(list(labels), sort=False, dropna=False).ngroup()
    cells = runs.groupby(["task", *pooled]).ngroup()
    every = list(runs.assign(cell=cells, dataset=rows_hash(runs), group=groups).itertuples())

    rows, members = [], {mine[0].group: mine for mine in _split(every, "group")}
    for mine in members.values():
        theirs = [every[partners[run.Index]] for run in mine]
        _check_same_total(mine, members[theirs[0].group], by, pooled)
        row = labels.loc[mine[0].Index].to_dict() | {"runs": len(mine)}
        rows.append(row | _measures(mine, theirs, metric, statistic, "seed" in pooled))
    # Rounding removes the noise of the sums, so that a tie is a tie on every machine.
    table = pd.DataFrame(rows).round(10).drop(columns=[] if "task" in pooled else "tasks")
    about = {"metric": metric, "statistic": statistic} | ({"pool": some(pooled)} if pooled else {})
    return table.assign(**about)


def _labels(runs: pd.DataFrame, by: str, pooled: list[str]) -> pd.DataFrame:
    """Give the columns that name the rows of the comparison."""
    apart = differences(runs, ["task", "model", by])
    if "task" in pooled:
        across = differences(runs, ["model", by]).filter(_SAME_FOR_ALL_TASKS)
        apart = across.join(apart.drop(columns=across.columns, errors="ignore"))
    last = ["shots", "calibration", "format"] if by == "format" else ["shots", "calibration"]
    labels = [runs[["task", "model"]], apart, runs[last]]
    return pd.concat(labels, axis=1).drop(columns=pooled, errors="ignore")


def _split(runs: Runs, *columns: str) -> list[Runs]:
    """Group the runs that agree in some columns."""
    groups: dict[Any, Runs] = {}
    for run in runs:
        groups.setdefault(attrgetter(*columns)(run), []).append(run)
    return list(groups.values())


def _check_same_total(mine: Runs, base: Runs, by: str, pooled: list[str]) -> None:
    """Refuse to set an average beside the baseline's, if the baseline's covers more."""
    cells = {run.cell for run in mine}
    for run in (one for one in base if one.cell not in cells):
        raise CalibkitError(
            f"{getattr(mine[0], by)!r} has no answers for "
            f"{some([f'{name} {getattr(run, name)}' for name in pooled])}, so its average would "
            "not compare with the baseline's. Select the runs that both have."
        )


def _measures(
    mine: Runs, theirs: Runs, metric: str, statistic: str, by_seed: bool
) -> dict[str, Any]:
    """Give the figures of one row of the comparison. `theirs` has the partners of `mine`."""
    tasks, described, values, changes = len(_split(mine, "task")), [], [], []
    for both in zip(_split(mine, "dataset"), _split(theirs, "dataset"), strict=True):
        ours, base = (_Scores(runs, metric, tasks) for runs in both)
        described.append([ours.statistic(name, ours.scores[:1])[0] for name in STATISTICS])
        new, old = ours.resampled(statistic, by_seed), base.resampled(statistic, by_seed)
        values.append(new)
        changes.append(
            new._replace(by_rows=new.by_rows - old.by_rows, by_sets=new.by_sets - old.by_sets)
        )
    kind = "mean" if by_seed else statistic  # an average of each set's worst case is a mean
    change = (0.0, 0.0, 0.0) if mine[0] is theirs[0] else estimate(changes, kind)
    return {
        **dict(zip(STATISTICS, np.sum(described, axis=0), strict=True)),
        **dict(zip(("difference", "low", "high"), change, strict=True)),
        **dict(zip(("value_low", "value_high"), estimate(values, kind, (0, 1))[1:], strict=True)),
        "sets": min((one.sets for one in values if one.sets), default=0),
        "tasks": tasks,
        "saw": "; ".join(dict.fromkeys(run.saw for run in mine if run.saw)),
    }


class _Scores:
    """The metric of one dataset's runs (columns), under each resample of its test rows (rows).

    Runs that share a test row or a seed get the same weight for it. There are `tasks` in all, so
    each task counts for one in that many.
    """

    def __init__(self, runs: Runs, metric: str, tasks: int) -> None:
        self.runs, self.metric, self.tasks = runs, metric, tasks
        self.place = {run.Index: place for place, run in enumerate(runs)}
        self.rows = np.unique(np.concatenate([run.record.test_rows for run in runs]))
        records = {run.setting: run.record for run in runs}
        self._layouts = {
            setting: (np.searchsorted(self.rows, record.test_rows), record.row_weights)
            for setting, record in records.items()
        }
        blocks = map(self._under, resamples_in_blocks(len(self.rows)))
        self.scores = np.vstack(list(blocks))

    def _under(self, block: Array) -> Array:
        """Measure each run under some resamples of the test rows."""
        scores = np.empty((len(block), len(self.runs)))
        for alike in _split(self.runs, "setting"):  # runs of one setting have the same test rows
            rows, row_weights = self._layouts[alike[0].setting]
            weights = (block.take(rows, axis=1) + _LEAST_WEIGHT) * row_weights
            for run in alike:
                scores[:, self.place[run.Index]] = _metric(self.metric, run, weights)
        return scores

    def resampled(self, name: str, by_seed: bool) -> Resampled:
        """Resample a statistic. A prompt with no examples belongs to no set, and always counts."""
        sets, seeds = pd.factorize(np.array([r.seed if r.shots else np.nan for r in self.runs]))
        drawn = np.vstack(list(resamples_in_blocks(len(seeds) or 1))) + _LEAST_WEIGHT
        weights = np.where(sets < 0, 1, drawn[:, sets])
        by_sets = self.statistic(name, self.scores[:1], weights)
        if name == "worst" and not by_seed:
            # Resampling cannot find a worse set than those that were tried. So a worst case is
            # given the uncertainty of a single set, which is √k times that of the mean of k.
            by_sets = np.sqrt(len(seeds)) * self.statistic(name, self.scores[:1], weights, "seed")
        return Resampled(self.statistic(name, self.scores), by_sets, len(self.rows), len(seeds))

    def statistic(self, name: str, scores: Array, weights: Any = 1.0, *within: str) -> Array:
        """Find a statistic in each cell, and average that over the cells of each task."""
        (scores, weights), total = np.broadcast_arrays(scores, weights), np.zeros(1)
        for task in _split(self.runs, "task"):
            cells = [[self.place[run.Index] for run in c] for c in _split(task, "cell", *within)]
            found = [self._of_cell(name, scores[:, cell], weights[:, cell]) for cell in cells]
            total = total + np.average(found, 0, [weights[:, cell].mean(axis=1) for cell in cells])
        return np.asarray(total / self.tasks)

    def _of_cell(self, name: str, scores: Array, weights: Array) -> Any:
        mean = np.average(scores, axis=1, weights=weights)
        if name == "spread":
            return np.sqrt(np.average((scores - mean[:, None]) ** 2, axis=1, weights=weights))
        worst = np.max if self.metric == "ece" else np.min
        return worst(scores, axis=1) if name == "worst" else mean


def _metric(metric: str, run: Any, weights: Array) -> Array:
    """Measure a row of results, for each row of weights on its test rows."""
    if metric == "accuracy":
        return np.asarray(weights @ (run.gold == run.predicted) / weights.sum(axis=1))
    if not run.record.classes:
        raise CalibkitError(f"{run.task} has open answers, so it has no {metric}. Use accuracy.")
    if metric == "macro_f1":
        return weighted_f1(run.gold, run.predicted, weights)
    if run.proba is None:
        raise CalibkitError(
            f"ece needs probabilities, and these results have only the answers of "
            f"{run.calibration!r}. Select the other methods, or use another metric."
        )
    return weighted_ece(run.gold, run.proba, weights)
