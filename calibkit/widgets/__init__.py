"""The notebooks' widgets: controls wired to the rest of the package.

Each function returns a panel. Its `view` is a still picture of what it shows.
"""

from calibkit.widgets.answers import fact_explorer, prompt_explorer
from calibkit.widgets.grid import grid_explorer, mix_explorer
from calibkit.widgets.sentiment import (
    calibration_explorer,
    example_explorer,
    pattern_explorer,
    threshold_explorer,
)

__all__ = [
    "calibration_explorer",
    "example_explorer",
    "fact_explorer",
    "grid_explorer",
    "mix_explorer",
    "pattern_explorer",
    "prompt_explorer",
    "threshold_explorer",
]
