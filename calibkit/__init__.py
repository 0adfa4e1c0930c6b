"""Contextual calibration of few-shot prompts, after "Calibrate Before Use" (Zhao et al. 2021)."""

from importlib import import_module
from typing import TYPE_CHECKING

from calibkit.defaults import VERSION as __version__  # noqa: F401
from calibkit.errors import CalibkitError, CalibkitWarning

if TYPE_CHECKING:
    from calibkit.calibration import calibrate as calibrate
    from calibkit.choices import choose as choose
    from calibkit.estimators import FewShotClassifier as FewShotClassifier
    from calibkit.estimators import FewShotGenerator as FewShotGenerator
    from calibkit.experiments import compare as compare
    from calibkit.experiments import experiment as experiment
    from calibkit.experiments import load_results as load_results
    from calibkit.experiments import sweep as sweep
    from calibkit.models import load_model as load_model
    from calibkit.own_data import TableJob as TableJob
    from calibkit.prompts import Prompt as Prompt
    from calibkit.tables import read_table as read_table
    from calibkit.tasks import load_task as load_task
    from calibkit.tasks import make_task as make_task

# Lazy, so that `import calibkit` loads neither torch nor scikit-learn.
_HOMES = {
    "calibrate": "calibration",
    "choose": "choices",
    "FewShotClassifier": "estimators",
    "FewShotGenerator": "estimators",
    "compare": "experiments",
    "experiment": "experiments",
    "load_results": "experiments",
    "sweep": "experiments",
    "load_model": "models",
    "TableJob": "own_data",
    "Prompt": "prompts",
    "read_table": "tables",
    "load_task": "tasks",
    "make_task": "tasks",
}
__all__ = ["CalibkitError", "CalibkitWarning"]
__all__ += _HOMES


def __getattr__(name: str) -> object:
    if name == "tables":  # for calibkit.tables.export
        return import_module("calibkit.tables")
    if name not in _HOMES:
        raise AttributeError(f"module 'calibkit' has no attribute {name!r}")
    return getattr(import_module(f"calibkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
