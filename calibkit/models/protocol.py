"""What the rest of the package asks of a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from calibkit.calibration import Scores
from calibkit.errors import CalibkitError

FirstToken = Callable[[Scores], int]
"""Chooses an answer's first token from the log-probabilities of the whole vocabulary."""


@runtime_checkable
class Model(Protocol):
    name: str
    window: int
    """The most tokens that a context and its continuation may have together."""

    settings: Mapping[str, str]
    """All besides its name that decides its scores, such as revision and precision."""

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """The length of each text as a context."""

    def log_probs(self, contexts: Sequence[str], continuations: Sequence[str]) -> Scores:
        """log P(continuation | context), a row for each context."""


@runtime_checkable
class GeneratingModel(Model, Protocol):
    """A model that also reveals its next token, and continues a text."""

    def next_log_probs(self, contexts: Sequence[str]) -> Scores:
        """The log-probability of each token of the vocabulary, a row for each context."""

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens, as it reads after other text."""

    def generate(
        self, contexts: Sequence[str], first: Sequence[FirstToken], max_tokens: int
    ) -> list[list[str]]:
        """For each context and each rule for the first token, the greedy rest of the line."""


@runtime_checkable
class HiddenStateModel(Model, Protocol):
    def log_probs_and_hidden(
        self, contexts: Sequence[str], continuations: Sequence[str]
    ) -> tuple[Scores, Scores]:
        """`log_probs` and, from the same pass, the last hidden state at each context's end."""


def require_generation(model: Model, purpose: str) -> GeneratingModel:
    if not isinstance(model, GeneratingModel):
        raise CalibkitError(
            f"{purpose} needs next-token probabilities and greedy continuation, which "
            f"{model.name} does not offer. Use a model from load_model."
        )
    return model
