"""The project's bootstrap, over test rows and example sets. docs/comparing.md explains it."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

RESAMPLES = 1000
BLOCK_WEIGHTS = 500_000
"""The most weights of test rows that are in memory at a time."""

Array = NDArray[Any]

CAUTION = {"mean": 3, "worst": 25, "spread": 60}
"""With k example sets in all, the sets' margin is multiplied by 1 + caution / k.

Now and then a set fails badly, and a few sets may include none that does. That matters least for
the mean. `make coverage` checks these values.
"""


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def percent(self) -> str:
        """Write it in percent, as in 80% (49% to 94%)."""
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"

    def points(self) -> str:
        """Write it in percentage points, as in +4.0 (-1.5 to +9.0)."""
        if np.isnan(self.low):
            return f"{100 * self.value:+z.1f}"
        return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*(100 * x for x in self))


class Resampled(NamedTuple):
    """A measure of one dataset's runs, under each row of `resamples`."""

    by_rows: Array
    """Its values as the test rows are resampled."""

    by_sets: Array
    """Its values as the example sets are resampled."""

    rows: int
    sets: int
    """The number of example sets, which is 0 if the prompts have no examples."""


def resamples(counts: ArrayLike, imagined: ArrayLike = 0) -> Array:
    """Draw bootstrap weights for things that were seen `counts` times each.

    The first row is `counts` itself, and the others are resamples, which may also draw on some
    `imagined` counts. The same arguments always give the same resamples.
    """
    seen = np.asarray(counts, dtype=float)
    shares = seen + np.asarray(imagined)
    drawn = np.random.RandomState(0).multinomial(int(seen.sum()), shares / shares.sum(), RESAMPLES)
    return np.vstack([seen, drawn])


def resamples_in_blocks(count: int) -> Iterator[Array]:
    """Give `resamples` of `count` things a few rows at a time, so that any count fits in memory."""
    if count * RESAMPLES <= BLOCK_WEIGHTS:
        yield _small_resamples(count)
        return
    yield np.ones((1, count))
    random, size = np.random.RandomState(0), max(BLOCK_WEIGHTS // count, 1)
    for done in range(0, RESAMPLES, size):
        yield random.multinomial(count, np.ones(count) / count, min(size, RESAMPLES - done))


@lru_cache(maxsize=8)
def _small_resamples(count: int) -> Array:
    return resamples(np.ones(count))


def estimate(
    parts: Sequence[Resampled], statistic: str = "mean", limits: tuple[float, float] = (-1, 1)
) -> Estimate:
    """Give the sum of independent measures, with a 95% interval that ends at `limits`.

    There is no interval for a mean over one example set, or another `statistic` of under five.
    """
    value = float(sum(part.by_rows[0] for part in parts))
    drawn = [part for part in parts if part.sets]
    sets = np.array([part.sets for part in drawn])
    if (sets < (2 if statistic == "mean" else 5)).any():
        return Estimate(value, np.nan, np.nan)

    # A bootstrap of few sets is too narrow, so use Student's t, with Welch's degrees of freedom.
    variances = np.array([np.var(part.by_sets[1:]) for part in drawn]) * sets / (sets - 1)
    freedom = variances.sum() ** 2 / np.sum(variances**2 / (sets - 1)) if variances.any() else 1
    of_sets = stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum())
    of_sets *= 1 + CAUTION[statistic] / (sets.sum() or 1)
    of_rows = stats.norm.ppf(0.975) * np.sqrt(sum(np.var(part.by_rows[1:]) for part in parts))
    # Resampling cannot draw a kind of row that the test set lacks. Up to 3 / n may be of that kind.
    unseen = 3 / sum(part.rows for part in parts)
    half = np.linalg.norm([of_sets, of_rows, unseen])

    # The rows' noise raises a spread or a calibration error, and lowers a worst case. A resample
    # doubles the noise's variance, and so repeats at least √2 - 1 of that bias.
    bias = (sum(part.by_rows[1:].mean() for part in parts) - value) / (np.sqrt(2) - 1)
    low, high = value - half - max(bias, 0), value + half - min(bias, 0)
    return Estimate(value, *np.clip([low, high], *limits))


def over_sets(
    marks: ArrayLike, measure: Callable[[Array], Array] = np.asarray, limit: float = 1
) -> Estimate:
    """Give a measure's mean over sets of examples, with the interval that `compare` would give it.

    `marks` has the sets on its first axis and the test rows on its last. `measure` takes one set's
    means over the rows and returns one number. It gets them with one more axis at the end, for the
    resamples, and must keep that axis. By default, the measure is the mean itself. The interval
    ends at `limit`, on either side of zero.
    """
    sets, *_, rows = (marks := np.asarray(marks, dtype=float)).shape
    totals = np.concatenate([marks @ block.T for block in resamples_in_blocks(rows)], axis=-1)
    each = np.array([measure(means) for means in totals / rows])
    by_sets = resamples(np.ones(sets)) @ each[:, 0] / sets
    return estimate([Resampled(each.mean(axis=0), by_sets, rows, sets)], limits=(-limit, limit))
