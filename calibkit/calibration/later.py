"""Methods published since the paper. To add one, write a function here under `@method`."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax

from calibkit.calibration.contextual import dividing
from calibkit.calibration.method import Evidence, Scores, Transform, method

STARTS = 10


@method(
    "The same, on 20 texts of average length, made of words drawn from the unlabelled texts.",
    source="Fei et al. 2023",
    needs=("random_words",),
    takes_prior=True,
)
def domain(evidence: Evidence) -> Transform:
    """As `contextual`, on texts of random words from the data."""
    return dividing(logsumexp(evidence.random_words, axis=0), evidence.class_prior)


@method(
    "Subtract each class's mean log p.",
    source="Zhou et al. 2023",
    needs=("unlabeled",),
    assumes_even_mix=True,
)
def batch(evidence: Evidence) -> Transform:
    """Subtract each class's mean score over the unlabelled texts."""
    return dividing(evidence.unlabeled.mean(axis=0))


@method(
    "Shift log p until the mean probabilities equal the class mix.",
    source="Estienne et al. 2023",
    needs=("unlabeled",),
    takes_prior=True,
    assumes_even_mix=True,
)
def prior(evidence: Evidence) -> Transform:
    """Shift the scores until their mean probabilities are the class mix."""
    return dividing(-offsets_for(evidence.unlabeled, evidence.class_prior))


def offsets_for(scores: Scores, mix: Scores | None = None, rounds: int = 2000) -> Scores:
    """The b for which softmax(scores + b) averages to `mix`, which is even by default."""
    odds, factors = softmax(scores, axis=1) + 1e-200, np.ones(scores.shape[1])
    target = factors / len(factors) if mix is None else mix
    for _ in range(rounds):
        step = target / (factors * (1 / (odds @ factors) @ odds) / len(odds))
        factors = factors * step / (factors * step).max()
        if np.abs(step - 1).max() < 1e-8:
            break
    return np.log(factors)


@method(
    "Fit a Gaussian mixture to log p, and match its components to the classes. Best of 10 starts.",
    source="Han et al. 2022",
    needs=("unlabeled",),
    assumes_even_mix=True,
)
def prototypical(evidence: Evidence) -> Transform:
    """A Gaussian for each class, fitted to the unlabelled scores."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    scores = log_softmax(evidence.unlabeled, axis=1)
    scores, fits = scores[np.lexsort(scores.T)], []  # sorted: the texts' order decides nothing
    for start in range(STARTS):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = GaussianMixture(scores.shape[1], random_state=start).fit(scores)
        classes, components = linear_sum_assignment(mixture.means_.T, maximize=True)
        fits.append((mixture.means_[components, classes].sum(), mixture, components))
    _, mixture, components = max(fits, key=lambda fit: fit[0])

    def by_density(scores: Scores) -> Scores:
        """The source leaves the mixing weights out of its decision."""
        shares = mixture.predict_proba(log_softmax(scores, axis=1)) / mixture.weights_
        return np.asarray(shares[:, components] / shares.sum(axis=1, keepdims=True))

    return by_density


@method(
    "Divide by the examples' own p, each scored without itself, averaged class by class.",
    source="Reif and Schwartz 2024",
    needs=("examples", "example_labels"),
    takes_prior=True,
)
def leave_one_out(evidence: Evidence) -> Transform:
    """Divide by the examples' own mean probabilities, class by class."""
    scores, labels = log_softmax(evidence.examples, axis=1), evidence.example_labels
    weights = 1 / np.bincount(labels)[labels]
    return dividing(logsumexp(scores, axis=0, b=weights[:, None]), evidence.class_prior)


@method(
    "The nearest class centroid of the last hidden state, from about 16 more labels a class.",
    source="Cho et al. 2025",
    needs=("spare_hidden", "spare_labels"),
)
def hidden(evidence: Evidence) -> Transform:
    """The nearest class centroid of the last hidden state."""
    states, labels = evidence.spare_hidden, evidence.spare_labels
    centroids = np.array([states[labels == label].mean(axis=0) for label in np.unique(labels)])
    return lambda scores, hidden: softmax(-cdist(hidden, centroids), axis=1)
