"""Learn from every labelled row: start from the calibrated answer, and let similar rows correct it.

docs/methods.md gives the rule, and how its constants were chosen.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax

from calibkit.calibration.contextual import contextual, dividing
from calibkit.calibration.method import Evidence, MissingEvidence, Scores, Transform, method

WEIGHTS = np.repeat([0.6, 0.4], 4) / 4
"""What each state counts for in a similarity: four at the answer, and four means over the input."""

SHARED, RIDGE, TRUST = 0.3, 0.3, 0.5
"""The similarity of any two texts, the penalty, and the weight of the starting answer."""

Similarity = Callable[[Scores], Scores]
"""From what is known of some texts, their similarity to each labelled row."""


@method(
    "Correct `contextual` by the labelled rows whose hidden states resemble the text's.",
    source="This project",
    needs=(
        "content_free",
        "example_labels",
        "labelled",
        "labelled_labels",
        "labelled_states",
        "reviewed",
    ),
    takes_prior=True,
)
def probe(evidence: Evidence) -> Transform:
    """Kernel ridge regression on what `contextual` gets wrong."""
    if not _has_more(evidence):
        return contextual(evidence)
    start = dividing(logsumexp(evidence.content_free, axis=0))
    return Probe(evidence, start, evidence.labelled_states)


@method(
    "`probe`, or the same on label scores alone. It spares a class such as neutral.",
    source="This project",
    needs=(
        "content_free",
        "catch_all",
        "example_labels",
        "labelled",
        "labelled_labels",
        "reviewed",
    ),
    takes_prior=True,
)
def auto(evidence: Evidence) -> Transform:
    """The best that the labels and the model allow."""
    bias, spared = logsumexp(evidence.content_free, axis=0), evidence.catch_all
    if 0 < spared.sum() < len(spared):
        # "N/A" really is neutral, so its high score for such a class is no sign of bias.
        bias[spared] = np.minimum(bias[spared], bias[~spared].mean())
    if not _has_more(evidence):
        return dividing(bias, evidence.class_prior)
    try:
        return Probe(evidence, dividing(bias), evidence.labelled_states)
    except MissingEvidence:
        return ScoresProbe(evidence, dividing(bias))


def _has_more(evidence: Evidence) -> bool:
    """Whether any labelled row lies beyond the prompt."""
    return len(evidence.labelled_labels) > len(evidence.example_labels)


class Probe:
    """The fitted rule, as a transform.

    `left_out` has each labelled row's probabilities from a fit without its own label.
    """

    def __init__(self, evidence: Evidence, start: Transform, known: Scores) -> None:
        scores, labels = evidence.labelled, evidence.labelled_labels
        self._start, self._similarity = start, self._similarity_to(known)
        targets, kernel = np.eye(scores.shape[1])[labels], self._similarity(known)
        inverse = np.linalg.inv(kernel + RIDGE * np.eye(len(kernel)))
        self._weights = inverse @ (targets - self._base(scores))
        left_out = targets - self._weights / inverse.diagonal()[:, None]
        fair = testable(evidence)
        self._temperature = temperature(left_out[fair], labels[fair])
        # The rule learns the labels' own class mix, so a stated one has to take its place.
        prior, counts = evidence.class_prior, targets.sum(axis=0) + 1
        self._shift, shifts = (
            0 if prior is None else np.log(prior / n) for n in (counts, counts - targets)
        )
        self.left_out: Scores = softmax(left_out / self._temperature + shifts, axis=1)

    def __call__(self, scores: Scores, states: Scores) -> Scores:
        corrected = self._base(scores) + self._similarity(states) @ self._weights
        return np.asarray(softmax(corrected / self._temperature + self._shift, axis=1))

    def _base(self, scores: Scores) -> Scores:
        return np.asarray(TRUST * self._start(scores) + (1 - TRUST) / scores.shape[1])

    @staticmethod
    def _similarity_to(states: Scores) -> Similarity:
        """The weighted mean cosine of the states, standardised over the labelled rows."""
        mean, std = states.mean(axis=0), states.std(axis=0)

        def embed(rows: Scores) -> Scores:
            parts = (rows - mean).reshape(len(rows), len(WEIGHTS), -1)
            parts /= np.where(std > 1e-4, std, 1).reshape(len(WEIGHTS), -1)
            lengths = np.sqrt(np.einsum("ijk,ijk->ij", parts, parts) / WEIGHTS)
            parts /= np.maximum(lengths, 1e-2)[:, :, None]  # equal texts differ by rounding alone
            return np.asarray(parts.reshape(len(rows), -1))

        known = embed(states)
        return lambda rows: (embed(rows) @ known.T).astype(float) + SHARED


class ScoresProbe(Probe):
    """The same rule where two texts are similar if their label scores are."""

    def __init__(self, evidence: Evidence, start: Transform) -> None:
        super().__init__(evidence, start, evidence.labelled)

    def __call__(self, scores: Scores) -> Scores:  # type: ignore[override]
        return super().__call__(scores, scores)

    @staticmethod
    def _similarity_to(scores: Scores) -> Similarity:
        def centred(rows: Scores) -> Scores:
            return np.asarray(rows - rows.mean(axis=1, keepdims=True))

        width = 4 * max(centred(scores).var(axis=0).sum(), 1e-6)
        return lambda rows: (
            np.exp(-cdist(centred(rows), centred(scores), "sqeuclidean") / width) + SHARED
        )


def testable(evidence: Evidence) -> np.ndarray:
    """Which labelled rows are a fair test when left out.

    The prompt gives its examples' answers away, and rows that were labelled for being doubtful are
    harder than the rest. And if the label words are not scored, a class whose only label is left
    out cannot be predicted at all.
    """
    labels, reviewed = evidence.labelled_labels, evidence.reviewed
    alone = (np.bincount(labels)[labels] == 1) & ~evidence.labelled.any()
    fair = (np.arange(len(labels)) >= len(evidence.example_labels)) & ~alone
    return np.asarray(fair if reviewed is None else fair & ~reviewed)


def temperature(scores: Scores, labels: np.ndarray) -> float:
    """What to divide left-out scores by, so that their softmax is as confident as it is right.

    A prior keeps it near the usual value, or a few rows that are all right would claim certainty.
    """
    usual = 0.23 * scores.shape[1] ** -0.35

    def loss(log: float) -> float:
        log_proba = log_softmax(scores / np.exp(log), axis=1)[np.arange(len(labels)), labels]
        return float(2 * (log - np.log(usual)) ** 2 - log_proba.sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 3), method="bounded").x))
