"""Our method: hidden states say which texts belong together, and label scores name the groups.

docs/methods.md gives the steps, and how the constants were chosen.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from calibkit.calibration.later import offsets_for
from calibkit.calibration.method import Evidence, Scores, Transform, method

DIRECTIONS, NEIGHBOURS, ALPHA = 64, 10, 0.8
CENTROID_ROUNDS, GAUSSIAN_ROUNDS, MIX_ROUNDS = 10, 2, 30
DECIDING, JUDGING = 6, 8
"""How many of the top directions the decision uses, and how many the choice of a mix."""

MOST_CLASSES = 20
"""With more, one class rarely holds half of the rows, and trying each would be slow."""


@method(
    "Cluster the hidden states, let the scores name the clusters, and estimate the class mix.",
    source="This project",
    needs=("unlabeled", "unlabeled_hidden"),
    takes_prior=True,
)
def neighbors(evidence: Evidence) -> Transform:
    """Cluster the unlabelled texts under a few class mixes, and keep the fit that explains most."""
    states, scores, stated = evidence.unlabeled_hidden, evidence.unlabeled, evidence.class_prior
    embed, standardise = _embedding(states), _scaler(_centred(scores))
    z, features = standardise(_centred(scores)), embed(states)
    top = _scaler(features[:, :DECIDING])

    def place(scores: Scores, hidden: Scores) -> Scores:
        return np.hstack([standardise(_centred(scores)), top(embed(hidden)[:, :DECIDING])])

    smooth, judged = (_scaler(rows)(rows) for rows in (spread(z, features), features[:, :JUDGING]))
    views, points = (z, smooth, judged), place(scores, states)
    fits = []
    for mix in _mixes(z.shape[1]) if stated is None else [stated]:
        shares, weights, bias = _cluster(z, smooth, features, points, mix)
        fits.append((sum(log_likelihood(view, shares) for view in views), weights, bias))
    _, weights, bias = max(fits, key=lambda fit: fit[0])
    return lambda scores, hidden: softmax(place(scores, hidden) @ weights + bias, axis=1)


def _mixes(classes: int) -> list[Scores | None]:
    """None starts from an even mix and lets it drift. In each of the others one class dominates."""
    shares = (0.7, 0.87) if classes == 2 else (0.5, 0.7) if classes <= MOST_CLASSES else ()
    owners = np.eye(classes, dtype=bool)
    return [None, *(np.where(own, s, (1 - s) / (classes - 1)) for s in shares for own in owners)]


def _cluster(
    z: Scores, smooth: Scores, features: Scores, points: Scores, mix: Scores | None
) -> tuple[Scores, Scores, Scores]:
    """Each text's class shares, held to `mix`, and the linear rule on `points` that gives them."""

    def offsets(logits: Scores) -> Scores:
        return 0 * logits[0] if mix is None else offsets_for(logits, mix, MIX_ROUNDS)

    shares = softmax(3 * smooth + offsets_for(3 * smooth, mix, MIX_ROUNDS), axis=1)
    for _ in range(CENTROID_ROUNDS):
        logits = 5 * features @ _unit(shares.T @ features).T + z
        shares = softmax(logits + offsets(logits), axis=1)
    for _ in range(GAUSSIAN_ROUNDS):
        weights, bias = gaussians(points, shares, ridge=0.05)[:2]
        bias = bias + offsets(points @ weights + bias)
        shares = softmax(points @ weights + bias, axis=1)
    return shares, weights, bias


def spread(z: Scores, features: Scores) -> Scores:
    """Label spreading (Zhou et al. 2004) over the symmetric nearest-neighbour graph."""
    similar = features @ features.T
    np.fill_diagonal(similar, -np.inf)
    # A threshold, not a count: equal texts are treated alike, whatever their order.
    least = np.sort(similar, axis=1)[:, -min(NEIGHBOURS, len(z) - 1), None]
    linked = (similar >= least - 1e-9) | (similar >= least.T - 1e-9)
    scale = linked.sum(axis=1) ** -0.5
    return np.asarray(np.linalg.solve(np.eye(len(z)) - ALPHA * scale[:, None] * linked * scale, z))


def gaussians(points: Scores, shares: Scores, ridge: float) -> tuple[Scores, Scores, Scores]:
    """A Gaussian for each class, with one covariance: its linear rule, and that covariance."""
    sizes = shares.sum(axis=0) + 1e-9
    means = shares.T @ points / sizes[:, None]
    within = (points.T @ points - means.T * sizes @ means) / len(points)
    covariance = within + ridge * np.eye(points.shape[1])
    weights = np.linalg.solve(covariance, means.T)
    return weights, -0.5 * (means.T * weights).sum(axis=0), covariance


def log_likelihood(points: Scores, shares: Scores) -> float:
    """The mean log-density of the points under that mixture, up to a constant."""
    weights, bias, covariance = gaussians(points, shares, ridge=0.02)
    classes = logsumexp(points @ weights + bias, axis=1, b=shares.mean(axis=0))
    distance = (points * np.linalg.solve(covariance, points.T).T).sum(axis=1)
    return float(np.mean(classes - distance / 2) - np.linalg.slogdet(covariance)[1] / 2)


def _scaler(rows: Scores) -> Callable[[Scores], Scores]:
    """The function that standardises the columns of these rows."""
    mean, std = rows.mean(axis=0), rows.std(axis=0)
    return lambda new: (new - mean) / np.where(std > 1e-6, std, 1.0)


def _embedding(states: Scores) -> Callable[[Scores], Scores]:
    """The function from hidden states to unit vectors in their top singular directions."""
    standardise = _scaler(states)
    _, values, directions = np.linalg.svd(standardise(states), full_matrices=False)
    kept = np.flatnonzero(values[:DIRECTIONS] > 1e-3)  # few texts span few directions
    projection = directions[kept].T / np.sqrt(values[kept])
    return lambda new: _unit(standardise(new) @ projection)


def _centred(scores: Scores) -> Scores:
    return np.asarray(scores - scores.mean(axis=1, keepdims=True))


def _unit(rows: Scores) -> Scores:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))
