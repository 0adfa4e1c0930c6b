"""Our method: hidden states say which texts belong together, and label scores name the groups."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from calibkit.calibration.evidence import Evidence, Scores, Transform


def _unit(rows: Scores) -> Scores:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))


@dataclass(frozen=True)
class _Rule:
    score_mean: Scores
    score_std: Scores
    hidden_mean: Scores
    projection: Scores
    centroids: Scores
    log_prior: Scores

    def __call__(self, scores: Scores, hidden: Scores) -> Scores:
        z = (scores - scores.mean(axis=1, keepdims=True) - self.score_mean) / self.score_std
        features = _unit((hidden - self.hidden_mean) @ self.projection)
        return np.asarray(softmax(10 * features @ self.centroids.T + z + self.log_prior, axis=1))


def neighbors(evidence: Evidence) -> Transform:
    hidden, scores, prior = evidence.unlabeled_hidden, evidence.unlabeled, evidence.class_prior
    centred = scores - scores.mean(axis=1, keepdims=True)
    spread = centred.std(axis=0) + 1e-9
    z = (centred - centred.mean(axis=0)) / spread
    scale = hidden.std(axis=0) + 1e-9
    _, values, directions = np.linalg.svd((hidden - hidden.mean(axis=0)) / scale, False)
    projection = directions[:64].T / np.sqrt(values[:64] + 1e-9) / scale[:, None]
    features = _unit((hidden - hidden.mean(axis=0)) @ projection)
    log_prior = np.zeros(scores.shape[1]) if prior is None else np.log(prior)
    shares = softmax(3 * z, axis=1)
    for _ in range(10):
        centroids = _unit(shares.T @ features)
        shares = softmax(10 * features @ centroids.T + z + log_prior, axis=1)
    mean = centred.mean(axis=0)
    return _Rule(mean, spread, hidden.mean(axis=0), projection, centroids, log_prior)
