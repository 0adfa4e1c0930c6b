"""The paper's method, for classes and for open answers."""

from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

from calibkit.calibration.evidence import Evidence, Scores, Transform


def divide_by_prior(log_probs: Scores, log_prior: Scores | float) -> Scores:
    """Rescale each row so that an input scoring like the prior comes out uniform."""
    return np.asarray(softmax(log_probs - log_prior, axis=-1))


def dividing(log_bias: Scores, class_prior: Scores | None = None) -> Transform:
    """The transform under which an input that scores like the bias comes out as the class mix."""
    known = 0.0 if class_prior is None else np.log(class_prior)
    return partial(divide_by_prior, log_prior=log_bias - known)


def content_free_proba(content_free: Scores) -> Scores:
    """p_cf: the content-free inputs' label probabilities, averaged and then normalised."""
    return divide_by_prior(logsumexp(content_free, axis=0), 0.0)


def none(evidence: Evidence) -> Transform:
    """The model's own label probabilities, normalised."""
    return partial(divide_by_prior, log_prior=0.0)


def contextual(evidence: Evidence) -> Transform:
    """Divide by p_cf (Zhao et al. 2021, equation 1), in logs so that nothing underflows."""
    return dividing(logsumexp(evidence.content_free, axis=0), evidence.class_prior)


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
