"""Accuracy, macro-F1, spread, and 95% intervals for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, stats

from calibkit.calibration import Proba

RESAMPLES = 1000
Array = NDArray[Any]


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, measured: Array) -> "Estimate":
        """Make an estimate from a measure's values under each row of `resamples`."""
        return cls(measured[0], *np.percentile(measured[1:], [2.5, 97.5]))

    def percent(self) -> str:
        """Write it in percent, as in 80% (49% to 94%)."""
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"

    def points(self) -> str:
        """Write it in percentage points, as in +4.0 (-1.5 to +9.0)."""
        if np.isnan(self.low):
            return f"{100 * self.value:+z.1f}"
        return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*(100 * x for x in self))


def resamples(count: int, random: np.random.RandomState) -> Array:
    """Draw bootstrap weights.

    The first row counts everything once, and the others are resamples.
    """
    drawn = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(count), drawn])


def class_shares(indices: ArrayLike, classes: int) -> Proba:
    """Give each class's share of some labels or predictions."""
    counts = np.bincount(np.asarray(indices, dtype=int), minlength=classes)
    return np.asarray(counts / counts.sum())


def accuracy(right: Array) -> Estimate:
    """Give the share of True, with Wilson's interval."""
    interval = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return Estimate(float(right.mean()), interval.low, interval.high)


def weighted_f1(gold: Array, predicted: Array, weights: Array) -> Array:
    """Give macro-F1 for each row of weights, over the classes that the first row counts.

    A resample that lacks a class says nothing about it, so the class keeps its first row's F1.
    """
    classes = sparse.eye_array(max(gold.max(), predicted.max()) + 1, format="csr")
    truth, answer = classes[gold], classes[predicted]
    hits, both = weights @ (truth * answer), weights @ (truth + answer)
    by_class = 2 * hits / np.maximum(both, 1)
    return np.asarray(np.where(both > 0, by_class, by_class[0])[:, both[0] > 0].mean(axis=1))


def macro_f1(gold: Array, predicted: Array) -> Estimate:
    """Give macro-F1, with an interval from a bootstrap over rows."""
    classes, said = np.union1d(gold, predicted), np.unique(predicted)
    pairs, counts = np.unique([gold, predicted], axis=1, return_counts=True)
    # The bootstrap also draws from one imagined hit and one miss, shared among the classes that
    # were predicted. Without them a few rows, all right, would give an interval of no width.
    others = np.roll(classes, 1)[np.searchsorted(classes, said)]
    truth, answer = np.c_[pairs, [said, said], [others, said]]
    imagined = np.full(2 * len(said), 1 / len(said))
    shares = np.r_[counts, imagined] / (len(gold) + 2)
    drawn = np.random.RandomState(0).multinomial(len(gold), shares, RESAMPLES)
    weights = np.vstack([np.r_[counts, 0 * imagined], drawn])
    value, *resampled = weighted_f1(truth, answer, weights)
    low, middle, high = np.percentile(resampled, [2.5, 50, 97.5])
    # With few rows a class, resamples score lower than the rows do, so centre them on the value.
    # The rows score lower than all the data would by about as much, so leave that room above.
    # There the gap to 1 is scaled, so that no interval of rows with mistakes reaches 1.
    scale = (1 - value) / (1 - middle or 1)
    high = 1 - (1 - high) * scale * min(scale, 1)
    return Estimate(value, max(low + value - middle, 0), min(high, len(said) / len(classes)))


def mcnemar(first: Array, second: Array) -> float:
    """Give the p-value for "both are right equally often". Only rows where they differ count."""
    gains, losses = int((second & ~first).sum()), int((first & ~second).sum())
    return float(stats.binomtest(gains, gains + losses).pvalue) if gains + losses else 1.0


def mean(values: ArrayLike, limits: tuple[float, float] = (-1, 1)) -> Estimate:
    """Give the mean of independent values, with Student's interval, which a single value lacks.

    The values are shares or differences of shares by default, so the interval ends at `limits`.
    """
    array = np.asarray(values, dtype=float)
    half = stats.t.ppf(0.975, len(array) - 1) * stats.sem(array) if len(array) > 1 else np.nan
    return Estimate(array.mean(), *np.clip([array.mean() - half, array.mean() + half], *limits))


def correlation(x: ArrayLike, y: ArrayLike) -> Estimate:
    """Give Pearson's r, with Fisher's interval."""
    if len(np.unique(x)) < 2 or len(np.unique(y)) < 2:
        return Estimate(np.nan, np.nan, np.nan)
    result = stats.pearsonr(x, y)
    return Estimate(result.statistic, *result.confidence_interval())


STATISTICS: dict[str, Callable[[Array], Any]] = {
    "mean": np.mean,
    "worst": np.min,
    "spread": partial(np.std, ddof=0),
}


def statistics(accuracies: Array, pools: list[Array]) -> Array:
    """Give each of STATISTICS over each pool of runs, averaged over the pools."""
    found = [[statistic(accuracies[pool]) for statistic in STATISTICS.values()] for pool in pools]
    return np.asarray(np.mean(found, axis=0))


def paired_change(
    before: Array, after: Array, groups: ArrayLike, *, within: bool = False
) -> dict[str, tuple[float, float, Estimate]]:
    """Give each statistic of the runs' accuracies: before, after, and the change with its interval.

    `before` and `after` say which rows (columns) each run (row) got right. The bootstrap draws
    test rows, and groups of runs such as the orders of one example set, alike for both.
    `within` takes the statistics in each group and averages them, instead of pooling all runs.
    """
    labels, rows = np.asarray(groups), before.shape[1]
    members = [np.flatnonzero(labels == group) for group in np.unique(labels)]
    both = np.stack([before, after]).astype(float)

    def measure(drawn: list[Array], weights: Array) -> list[Array]:
        pools = drawn if within else [np.concatenate(drawn)]
        return [statistics(accuracies, pools) for accuracies in both @ weights / rows]

    random, changes = np.random.RandomState(0), []
    for _ in range(RESAMPLES):
        drawn = [members[group] for group in random.randint(len(members), size=len(members))]
        old, new = measure(drawn, np.bincount(random.randint(rows, size=rows), minlength=rows))
        changes.append(new - old)
    old, new = measure(members, np.ones(rows))
    low, high = np.percentile(changes, [2.5, 97.5], axis=0)
    return {
        name: (old[i], new[i], Estimate(new[i] - old[i], low[i], high[i]))
        for i, name in enumerate(STATISTICS)
    }


def rows_to_check(rest_right: Array) -> int:
    """Count the most doubtful predictions that hold half of the expected mistakes.

    `rest_right` is the expected accuracy of the others, after checking none, one, two and so on.
    """
    mistakes = (1 - rest_right) * np.arange(len(rest_right), 0, -1)
    return min(int((mistakes > mistakes[0] / 2).sum()), len(rest_right) - 1)
