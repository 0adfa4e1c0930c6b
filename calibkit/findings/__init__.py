"""The paper's findings as tables, from stored sweeps. Nothing here runs a model."""

from calibkit.findings.answers import answer_frequency, copying
from calibkit.findings.bias import label_words, leanings, prompt_of, three_biases
from calibkit.findings.effect import (
    by_content_free_input,
    calibration_effect,
    gains,
    oracle,
    percents,
)
from calibkit.findings.leaderboard import by_task, load_leaderboard, needs, ranking

__all__ = [
    "answer_frequency",
    "by_content_free_input",
    "by_task",
    "calibration_effect",
    "copying",
    "gains",
    "label_words",
    "leanings",
    "load_leaderboard",
    "needs",
    "oracle",
    "percents",
    "prompt_of",
    "ranking",
    "three_biases",
]
