"""Calibration methods: arrays in, arrays out.

A method is one function. It reads the `Evidence` and returns a transform from label scores
(log-probabilities, a row for each input and a column for each class) to probabilities.
"""

from calibkit.calibration.choice import METHODS, Choice, ClassPrior, choose, prior_shares
from calibkit.calibration.evidence import Evidence, Method, MissingEvidence, Scores
from calibkit.calibration.methods import content_free_proba

__all__ = [
    "METHODS",
    "Choice",
    "ClassPrior",
    "Evidence",
    "Method",
    "MissingEvidence",
    "Scores",
    "choose",
    "content_free_proba",
    "prior_shares",
]
