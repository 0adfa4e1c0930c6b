"""Contextual calibration of few-shot prompts, after "Calibrate Before Use" (Zhao et al. 2021)."""

from importlib import import_module
from typing import TYPE_CHECKING

from calibkit.errors import CalibkitError, CalibkitWarning

if TYPE_CHECKING:
    from calibkit.classifier import FewShotClassifier
    from calibkit.experiments import sweep
    from calibkit.generation import FewShotGenerator
    from calibkit.models import load_model
    from calibkit.own_data import TableJob
    from calibkit.prompts import Prompt
    from calibkit.results import load_results
    from calibkit.tables import read_table
    from calibkit.tasks import load_task

__version__ = "0.1.0"
__all__ = [
    "CalibkitError",
    "CalibkitWarning",
    "FewShotClassifier",
    "FewShotGenerator",
    "Prompt",
    "TableJob",
    "load_model",
    "load_results",
    "load_task",
    "read_table",
    "sweep",
]

# Lazy, so that `import calibkit` loads neither torch nor scikit-learn.
_HOMES = {
    "FewShotClassifier": "classifier",
    "FewShotGenerator": "generation",
    "Prompt": "prompts",
    "TableJob": "own_data",
    "load_model": "models",
    "load_results": "results",
    "load_task": "tasks",
    "read_table": "tables",
    "sweep": "experiments",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'calibkit' has no attribute {name!r}")
    return getattr(import_module(f"calibkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
