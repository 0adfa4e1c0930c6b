"""The notebooks' widgets.

An explorable draws recorded scores in the browser, so it also works on a static page. A panel runs
Python, and its `view` is a still picture of what it shows.
"""

from calibkit.widgets.exercise import Exercise
from calibkit.widgets.explorables import calibrated_threshold, every_prompt, shift
from calibkit.widgets.grid import grid_explorer, mix_explorer
from calibkit.widgets.lab import PromptLab

__all__ = [
    "Exercise",
    "PromptLab",
    "calibrated_threshold",
    "every_prompt",
    "grid_explorer",
    "mix_explorer",
    "shift",
]
