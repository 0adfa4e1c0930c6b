"""Accuracy, macro-F1 and calibration error, and 95% intervals for the answers of one prompt."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from calibkit.calibration import Proba
from calibkit.experiments.bootstrap import Array as Array
from calibkit.experiments.bootstrap import Estimate as Estimate
from calibkit.experiments.bootstrap import resamples

BINS = 10
"""The expected calibration error splits confidence into this many ranges of equal width."""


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


def weighted_ece(gold: Array, proba: Proba, weights: Array) -> Array:
    """Give the expected calibration error for each row of weights (Guo et al. 2017, equation 3)."""
    confidence = proba.max(axis=1)
    bins = np.eye(BINS)[np.ceil(confidence * BINS).astype(int).clip(1, BINS) - 1]
    gaps = bins * (confidence - (proba.argmax(axis=1) == gold))[:, None]
    return np.asarray(np.abs(weights @ gaps).sum(axis=1) / weights.sum(axis=1))


def macro_f1(gold: Array, predicted: Array) -> Estimate:
    """Give macro-F1, with an interval from a bootstrap over rows."""
    classes, said = np.union1d(gold, predicted), np.unique(predicted)
    pairs, counts = np.unique([gold, predicted], axis=1, return_counts=True)
    # The bootstrap also draws from one imagined hit and one miss, shared among the classes that
    # were predicted. Without them a few rows, all right, would give an interval of no width.
    others = np.roll(classes, 1)[np.searchsorted(classes, said)]
    truth, answer = np.c_[pairs, [said, said], [others, said]]
    imagined = np.r_[0 * counts, np.full(2 * len(said), 1 / len(said))]
    weights = resamples(np.pad(counts, (0, 2 * len(said))), imagined)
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


def rows_to_check(rest_right: Array) -> int:
    """Count the most doubtful predictions that hold half of the expected mistakes.

    `rest_right` is the expected accuracy of the others, after checking none, one, two and so on.
    """
    mistakes = (1 - rest_right) * np.arange(len(rest_right), 0, -1)
    return min(int((mistakes > mistakes[0] / 2).sum()), len(rest_right) - 1)
