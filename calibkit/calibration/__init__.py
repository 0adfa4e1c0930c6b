"""Calibration methods: arrays in, arrays out. Start with `contextual.py`, the paper's method.

A method is one function. It reads the `Evidence` and returns a transform from label scores
(log-probabilities, a row for each input and a column for each class) to probabilities.
"""

# Importing a file registers its methods, in this order.
from calibkit.calibration import contextual, later, neighbors, probe  # noqa: F401
from calibkit.calibration.contextual import calibrate, content_free_proba
from calibkit.calibration.method import (
    METHODS,
    Calibration,
    ClassPrior,
    Evidence,
    Method,
    MissingEvidence,
    Scores,
    choose,
    few_shot_methods,
    prior_shares,
)

__all__ = [
    "METHODS",
    "Calibration",
    "ClassPrior",
    "Evidence",
    "Method",
    "MissingEvidence",
    "Scores",
    "calibrate",
    "choose",
    "content_free_proba",
    "few_shot_methods",
    "prior_shares",
]
