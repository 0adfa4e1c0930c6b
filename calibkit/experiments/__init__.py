"""Design a sweep over prompts, run it, store it, and compare the methods."""

from calibkit.experiments.comparing import compare
from calibkit.experiments.loading import load_results
from calibkit.experiments.recorded import experiment, load_recorded
from calibkit.experiments.results import to_frame
from calibkit.experiments.run import Run
from calibkit.experiments.sweeps import sweep

__all__ = [
    "Run",
    "compare",
    "experiment",
    "load_recorded",
    "load_results",
    "sweep",
    "to_frame",
]
