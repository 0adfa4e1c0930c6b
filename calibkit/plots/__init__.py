"""Tables in, figures out. Each function returns its figure; those with one panel take `ax=`."""

from calibkit.plots.accuracy import accuracy_by, accuracy_by_shots, before_and_after, gain_by_size
from calibkit.plots.bias import (
    answer_frequency,
    bars,
    copying,
    histogram,
    leaning_by,
    threshold,
    word_frequency,
)
from calibkit.plots.methods import boundaries, by_method, by_mix
from calibkit.plots.style import Chart

__all__ = [
    "Chart",
    "accuracy_by",
    "accuracy_by_shots",
    "answer_frequency",
    "bars",
    "before_and_after",
    "boundaries",
    "by_method",
    "by_mix",
    "copying",
    "gain_by_size",
    "histogram",
    "leaning_by",
    "threshold",
    "word_frequency",
]
