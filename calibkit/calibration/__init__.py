"""Calibration methods: arrays in, arrays out.

A method is one function. It reads the `Evidence` and returns a transform from label scores
(log-probabilities, a row for each input and a column for each class) to probabilities.
"""

from calibkit.calibration.evidence import Evidence, Method, Scores, Transform
from calibkit.calibration.methods import METHODS, content_free_proba, fit_method, method_name

__all__ = [
    "METHODS",
    "Evidence",
    "Method",
    "Scores",
    "Transform",
    "content_free_proba",
    "fit_method",
    "method_name",
]
