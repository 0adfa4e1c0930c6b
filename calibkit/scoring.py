"""Where a prompt meets a model: fit the window, then score the label words or write an answer."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from calibkit.cache import Cache
from calibkit.calibration import Scores
from calibkit.calibration.methods import first_token
from calibkit.errors import CalibkitError, NoRoomError, some
from calibkit.files import fingerprint
from calibkit.models import Model, chat_of, generates, require_generation, reveals_hidden
from calibkit.prompts import Prompt, Text

LOW_MASS = 0.01
"""Below this share of the model's probability, the label words are not what it wants to say."""


class Reading(NamedTuple):
    scores: Scores
    hidden: Scores | None = None


def render(model: Model, prompt: Prompt, text: Text) -> str:
    """The exact string that this model sees: for a chat model, in its template."""
    chat = chat_of(model)
    return chat.render(prompt.turns(text)) if chat else prompt.render(text)


class Scorer:
    """One prompt on one model. `answer_tokens` is the length of an open answer."""

    def __init__(
        self, model: Model, prompt: Prompt, answer_tokens: int = 0, cache: Cache | None = None
    ) -> None:
        self.model, self.prompt, self.cache = model, prompt, cache
        chat = chat_of(model)
        self._classes = prompt.continuations(chat and (chat.lead, chat.end))
        self._words = [word for synonyms in self._classes for word in synonyms]
        self._answer_tokens = max(model.count_tokens(self._words), default=answer_tokens)
        self._limit = model.window - self._answer_tokens

    def check_room(self, inputs: Sequence[Text] = ()) -> None:
        """Refuse a prompt that leaves no room for the median of `inputs`, or for a few words."""
        empty = render(self.model, self.prompt, self.prompt.content_free([""])[0])
        used = self.model.count_tokens([empty])[0] + self._answer_tokens
        lengths = self.model.count_tokens(
            [" ".join(self.prompt.values(t).values()) for t in inputs]
        )
        # Texts too long for any prompt are shortened; they are no reason to refuse this one.
        typical = min(int(np.median(lengths or [8])), self.model.window // 4)
        if used + typical > self.model.window:
            raise NoRoomError(
                f"The prompt leaves no room: it takes {used:,} tokens and a typical input "
                f"{typical:,} more, but {self.model.name} takes {self.model.window:,}. "
                "Use fewer or shorter examples, or a model with a longer window."
            )

    def contexts(self, inputs: Sequence[Text]) -> tuple[list[str], list[int]]:
        """The strings that the model sees, and the positions of the inputs that were shortened."""
        contexts, shortened = [], []
        for position, text in enumerate(inputs):
            values = self.prompt.values(text, f"Row {position} (counted from 0)")
            contexts.append(render(self.model, self.prompt, values))
            if not self._fits(contexts[-1]):
                contexts[-1] = self._shorten(values)
                shortened.append(position)
        return contexts, shortened

    def scores(self, contexts: Sequence[str]) -> Scores:
        """Each class's log-probability, with its synonyms summed."""
        return self.read(contexts).scores

    def read(self, contexts: Sequence[str], hidden: bool = False) -> Reading:
        """The scores and, if asked, the hidden states. What the cache has is not run again."""
        if self.cache is None or not contexts:
            return self._run(contexts, hidden)
        keys, classes = self.keys(contexts), len(self._classes)
        rows = {key: np.frombuffer(value) for key, value in self.cache.get(keys).items()}
        size = classes + hidden
        new = {k: c for k, c in zip(keys, contexts, strict=True) if len(rows.get(k, ())) < size}
        if new:
            parts = [part for part in self._run(list(new.values()), hidden) if part is not None]
            rows |= dict(zip(new, np.hstack(parts), strict=True))
            self.cache.put({key: rows[key].tobytes() for key in new})
        states = np.array([rows[key][classes:] for key in keys]) if hidden else None
        return Reading(np.array([rows[key][:classes] for key in keys]), states)

    def keys(self, contexts: Sequence[str]) -> list[str]:
        """For each context, a hash of all that decides its scores."""
        shared = fingerprint([self.model.name, dict(self.model.settings), self._classes])
        return [fingerprint([shared, context]) for context in contexts]

    def first_token_bias(self, content_free: Sequence[str]) -> Scores:
        """log p_cf for open answers: each token's minimum over the inputs, as the authors' code."""
        model = require_generation(self.model, "An open answer")
        empty = self.contexts(self.prompt.content_free(content_free))[0]
        return np.asarray(model.next_log_probs(empty).min(axis=0))

    def answers(
        self, contexts: Sequence[str], biases: Sequence[Scores | None], top_k: int
    ) -> list[list[str]]:
        """Each context's answer under each bias; None stands for no calibration."""
        model = require_generation(self.model, "An open answer")
        rules = [partial(first_token, log_bias=bias, top_k=top_k) for bias in biases]
        lines = model.generate(contexts, rules, self._answer_tokens)
        return [[answer.strip() for answer in answers] for answers in lines]

    def mass_warning(self, contexts: Sequence[str], scores: Scores) -> str | None:
        """A warning if the label words hold almost none of the model's probability."""
        mass = np.exp(logsumexp(scores, axis=1))
        if not len(mass) or np.median(mass) >= LOW_MASS:
            return None
        rather = ""
        if generates(self.model):
            typical = contexts[int(np.argsort(mass)[len(mass) // 2])]
            tokens = likeliest_tokens(self.model, typical, 5).index
            rather = f" It would rather say {some([repr(token) for token in tokens])}."
        return (
            f"The label words hold only {np.median(mass):.2%} of the model's probability.{rather} "
            "Add examples, name the labels in the instruction, or choose other words."
        )

    def _run(self, contexts: Sequence[str], hidden: bool) -> Reading:
        if not hidden:
            by_word, states = self.model.log_probs(contexts, self._words), None
        elif reveals_hidden(self.model):
            by_word, states = self.model.log_probs_and_hidden(contexts, self._words)
        else:
            raise CalibkitError(f"{self.model.name} has no hidden states. Use a local model.")
        starts = np.cumsum([0] + [len(synonyms) for synonyms in self._classes[:-1]])
        return Reading(np.logaddexp.reduceat(by_word, starts, axis=1), states)

    def _fits(self, context: str) -> bool:
        # A token is at least a byte, so most contexts need no counting.
        if len(context.encode(errors="replace")) + 2 <= self._limit:
            return True
        return self.model.count_tokens([context])[0] <= self._limit

    def _shorten(self, values: dict[str, str]) -> str:
        """Cut the ends off the longest fields, and leave the rest of the prompt whole."""

        def cut(length: int) -> str:
            return render(self.model, self.prompt, {k: v[:length] for k, v in values.items()})

        low, high = 0, min(max(map(len, values.values())), 100 * self.model.window)
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self._fits(cut(middle)) else (low, middle - 1)
        return cut(low)


def likeliest_tokens(model: Model, context: str, count: int = 10) -> "pd.Series[float]":
    """The probabilities of the likeliest next tokens, by their text."""
    speaker = require_generation(model, "Listing next tokens")
    log_probs = speaker.next_log_probs([context])[0]
    top = np.argsort(-log_probs)[:count]
    return pd.Series(np.exp(log_probs[top]), [speaker.decode([int(token)]) for token in top])
