"""Text in, log-probabilities out. torch is imported only when a local model is loaded."""

from calibkit.models.loading import as_model, load_model
from calibkit.models.protocol import Model, chat_of, generates, require_generation, reveals_hidden

__all__ = [
    "Model",
    "as_model",
    "chat_of",
    "generates",
    "load_model",
    "require_generation",
    "reveals_hidden",
]
