"""The notebooks' widgets.

An explorable draws recorded scores in the browser, so it also works on a static page. A panel runs
Python, and its `view` is a still picture of what it shows.
"""

from calibkit.models import Model
from calibkit.tasks import load_task
from calibkit.widgets.exercise import Exercise
from calibkit.widgets.explorables import calibrated_threshold, every_prompt, shift
from calibkit.widgets.grid import grid_explorer, mix_explorer
from calibkit.widgets.lab import PromptLab

__all__ = [
    "Exercise",
    "PromptLab",
    "calibrated_threshold",
    "calibration_explorer",
    "every_prompt",
    "example_explorer",
    "fact_explorer",
    "grid_explorer",
    "mix_explorer",
    "pattern_explorer",
    "prompt_explorer",
    "shift",
    "threshold_explorer",
]


def prompt_explorer(model: Model) -> PromptLab:
    """The prompt lab, with one example of each class and an input to replace."""
    return _lab(model, "PN", "A gentle comedy that won me over.")


def example_explorer(model: Model) -> PromptLab:
    """The prompt lab, with four balanced examples to reorder."""
    return _lab(model, "PNNP")


def pattern_explorer(model: Model) -> PromptLab:
    """The prompt lab, with four positive examples to relabel."""
    return _lab(model, "PPPP")


threshold_explorer = pattern_explorer


def calibration_explorer(model: Model) -> PromptLab:
    """The prompt lab, with a biased prompt to calibrate."""
    return _lab(model, "NPPP")


def fact_explorer(model: Model) -> PromptLab:
    """The prompt lab, on birthplaces."""
    return PromptLab(model, "sample_facts")


def _lab(model: Model, pattern: str, text: str | None = None) -> PromptLab:
    task = load_task("sample_sentiment")
    return PromptLab(model, task, task.prompt(task.draw_pattern(pattern, seed=0)), text)
