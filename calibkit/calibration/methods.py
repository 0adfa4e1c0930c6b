"""The methods, by name."""

from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

from calibkit.calibration.evidence import Evidence, Method, Scores, Transform
from calibkit.errors import CalibkitError, unknown


def divide_by_prior(log_probs: Scores, log_prior: Scores | float) -> Scores:
    """Rescale each row so that an input scoring like the prior comes out uniform."""
    return np.asarray(softmax(log_probs - log_prior, axis=-1))


def content_free_proba(content_free: Scores) -> Scores:
    """p_cf: the content-free inputs' label probabilities, averaged and then normalised."""
    return divide_by_prior(logsumexp(content_free, axis=0), 0.0)


def none(evidence: Evidence) -> Transform:
    """The model's own label probabilities, normalised."""
    return partial(divide_by_prior, log_prior=0.0)


def contextual(evidence: Evidence) -> Transform:
    """Divide by p_cf (Zhao et al. 2021, equation 1), in logs so that nothing underflows."""
    return partial(divide_by_prior, log_prior=logsumexp(evidence.content_free, axis=0))


def first_token_scores(log_probs: Scores, log_bias: Scores, top_k: int) -> dict[int, float]:
    """p - p_cf for the likeliest tokens, both normalised over those tokens: W = I, b = -p_cf."""
    top = np.argsort(-log_probs) if top_k >= len(log_probs) else np.argpartition(-log_probs, top_k)
    top = top[:top_k]
    excess = softmax(log_probs[top].astype(float)) - softmax(log_bias[top])
    return dict(zip(top.tolist(), excess.tolist(), strict=True))


def first_token(log_probs: Scores, log_bias: Scores | None, top_k: int) -> int:
    """An open answer's first token: calibrated, or with no bias the likeliest."""
    if log_bias is None:
        return int(log_probs.argmax())
    scores = first_token_scores(log_probs, log_bias, top_k)
    return max(scores, key=scores.__getitem__)


METHODS: dict[str, Method] = {"none": none, "contextual": contextual}


def method_name(method: str | Method) -> str:
    """The name that tables give a method. An unknown name is an error."""
    if callable(method):
        return getattr(method, "__name__", type(method).__name__)
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("calibration method", method, METHODS)
    return method


def fit_method(method: str | Method, evidence: Evidence) -> Transform:
    """A method's transform, with a check that what it returns are probabilities."""
    name = method_name(method)
    transform = (method if callable(method) else METHODS[name])(evidence)
    if not callable(transform):
        raise CalibkitError(f"The method {name!r} must return a function of the label scores.")
    return partial(_checked, name, transform)


def _checked(name: str, transform: Transform, scores: Scores) -> Scores:
    proba = np.asarray(transform(scores.copy()), dtype=float)
    if proba.shape != scores.shape or (proba < 0).any() or not np.allclose(proba.sum(axis=1), 1):
        raise CalibkitError(
            f"The method {name!r} did not give probabilities. Its transform must return an array "
            f"of shape {scores.shape} whose rows are not negative and sum to 1."
        )
    return proba
