"""Text in, log-probabilities out. torch is imported only when a model is loaded."""

from calibkit.models.loading import as_model, load_model
from calibkit.models.protocol import GeneratingModel, HiddenStateModel, Model, require_generation

__all__ = [
    "GeneratingModel",
    "HiddenStateModel",
    "Model",
    "as_model",
    "load_model",
    "require_generation",
]
