"""What the rest of the package asks of a model."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol, TypeGuard

import numpy as np

from calibkit.calibration import Scores, States
from calibkit.errors import CalibkitError
from calibkit.models.chat import Chat, Rendered, as_turns
from calibkit.prompts import Turns

FirstToken = Callable[[Scores], int]
"""Chooses an answer's first token from the log-probabilities of the whole vocabulary."""


class Model(Protocol):
    """Anything with these members can be scored."""

    name: str

    @property
    def window(self) -> int:
        """The most tokens that a context and its continuation may have together."""

    @property
    def settings(self) -> Mapping[str, str]:
        """All besides its name that decides its scores, such as revision and precision."""

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """The length of each text as a context."""

    def log_probs(self, contexts: Sequence[str], continuations: Sequence[str]) -> Scores:
        """log P(continuation | context), a row for each context."""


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


class StateModel(Model, Protocol):
    """A model that also reveals its hidden states."""

    def log_probs_and_states(
        self, contexts: Sequence[str], continuations: Sequence[str], before: str, after: str
    ) -> tuple[Scores, States, States]:
        """`log_probs` and, from the same pass, the last hidden state and eight layers' states.

        The last hidden state is that at the context's end. Of the eight, which stand side by side,
        four are there too, and four are means over the input between `before` and `after`.
        With no continuations, it gives the states alone, and scores with no columns.
        """


# These look for a method, not for a whole protocol: a served model's `window` costs a request.
def generates(model: Model) -> TypeGuard[GeneratingModel]:
    """Whether a model reveals its next token."""
    return hasattr(model, "next_log_probs")


def reveals_states(model: Model) -> TypeGuard[StateModel]:
    """Whether a model reveals its hidden states."""
    return hasattr(model, "log_probs_and_states")


def chat_of(model: Model) -> Chat | None:
    """How a model reads conversations, if it does."""
    return getattr(model, "chat", None)


def require_generation(model: Model, purpose: str) -> GeneratingModel:
    """The model, if it can give open answers."""
    if not generates(model):
        raise CalibkitError(
            f"{purpose} needs next-token probabilities over the whole vocabulary, which "
            f"{model.name} does not offer. Use a local model."
        )
    return model


def log_probs_by_row(model: Model, rows: Sequence[tuple[str, Sequence[str]]]) -> list[Scores]:
    """Score contexts that each have continuations of their own.

    Unless the model can do that at once, it gets a call for each run of like continuations.
    """
    if hasattr(model, "log_probs_by_row"):
        return list(model.log_probs_by_row(rows))
    runs = groupby(rows, key=itemgetter(1))
    calls = (model.log_probs([context for context, _ in run], endings) for endings, run in runs)
    return [np.asarray(row, dtype=float) for scores in calls for row in scores]


def likeliest_tokens(model: Model, context: str, count: int) -> list[tuple[str, float]]:
    """List the likeliest next tokens, each as its text and its probability."""
    speaker = require_generation(model, "Listing next tokens")
    proba = np.exp(speaker.next_log_probs([context])[0])
    return [(speaker.decode([int(token)]), proba[token]) for token in np.argsort(-proba)[:count]]


def as_contexts(model: Model, contexts: Sequence[str | Turns]) -> list[str]:
    """Write each context as the model reads it.

    For a chat model, a string is one turn of the user's and a list of messages is a conversation.
    """
    listed: Any = contexts if isinstance(contexts, str) else list(contexts)
    if (chat := chat_of(model)) and not isinstance(listed, str):
        return [one if isinstance(one, Rendered) else chat.render(as_turns(one)) for one in listed]
    if any(isinstance(one, list) for one in listed):
        raise CalibkitError("A list of messages needs a chat model. Load it with chat=True.")
    return as_strings(listed)


def as_strings(texts: Sequence[str], required: bool = False) -> list[str]:
    """A checked list of contexts or continuations."""
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise CalibkitError("Give contexts and continuations as lists of strings, none missing.")
    if required and not listed:
        raise CalibkitError("There is nothing to score. Give at least one continuation.")
    return listed
