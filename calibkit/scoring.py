"""One prompt on one model: fit the window, score the labels, and supply a method's evidence."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from calibkit.calibration.method import Evidence, MissingEvidence, Scores, check_unlabeled
from calibkit.errors import NoRoomError, some
from calibkit.models.protocol import (
    Model,
    chat_of,
    generates,
    require_generation,
    reveals_states,
)
from calibkit.prompts import Prompt, Text
from calibkit.sampling import SPARE_PER_CLASS

Example = tuple[Text, Any]
RANDOM_TEXTS = 20

CATCH_ALL = re.compile(
    r"(?i)(neutr(al|e|o|a)|others?|misc(ellaneous|\.)?|unknown|unclear|unsure|undecided|neither|none"
    r"|n/?a|irrelevant|unrelated|off.topic|out.of.scope|(none of|not applicable|no opinion).*"
    r"|autres?|otr[oa]s?|outr[oa]s?|altro|andere|sonstiges?|overige?)"
)
"""Label words that a content-free input fits."""

LOW_MASS = 0.01
"""Below this share of the model's probability, the label words are not what it wants to say."""


class Reading(NamedTuple):
    """What one pass gives for some inputs, with a row for each."""

    scores: Scores
    hidden: Scores | None = None
    states: Scores | None = None


def render(model: Model, prompt: Prompt, text: Text) -> str:
    """The exact string that this model sees: for a chat model, in its template."""
    chat = chat_of(model)
    return chat.render(prompt.turns(text)) if chat else prompt.render(text)


class Scorer:
    """One prompt on one model. `answer_tokens` is the length of an open answer.

    If the label words are not `scored`, every class gets the same score, and only states tell.
    """

    def __init__(
        self, model: Model, prompt: Prompt, answer_tokens: int = 0, scored: bool = True
    ) -> None:
        self.model, self.prompt, self.scored = model, prompt, scored
        chat = chat_of(model)
        self._classes = prompt.continuations(chat and (chat.lead, chat.end)) if scored else [[" a"]]
        self._words = [word for synonyms in self._classes for word in synonyms]
        self._answer_tokens = max(model.count_tokens(self._words), default=answer_tokens)
        self._limit = model.window - self._answer_tokens

    @property
    def answer_tokens(self) -> int:
        """The tokens that are kept free for an answer."""
        return self._answer_tokens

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
                "Show fewer examples with shots= or --shots, or use a model with a longer window."
            )

    def contexts(self, inputs: Sequence[Text], first: int = 0) -> tuple[list[str], list[int]]:
        """The strings that the model sees, and the shortened inputs, counted from `first`."""
        contexts, shortened = [], []
        for position, text in enumerate(inputs, first):
            values = self.prompt.values(text, f"Row {position} (counted from 0)")
            contexts.append(render(self.model, self.prompt, values))
            if not self._fits(contexts[-1]):
                contexts[-1] = self._shorten(values)
                shortened.append(position)
        return contexts, shortened

    def scores(self, contexts: Sequence[str]) -> Scores:
        """Each class's log-probability, with its synonyms summed."""
        return self.read(contexts).scores

    def read(self, contexts: Sequence[str], hidden: bool = False, states: bool = False) -> Reading:
        """The scores and, if either is asked for, both kinds of hidden states."""
        model, last, layers = self.model, None, None
        if (hidden or states) and reveals_states(model):
            around = self._around_input
            by_word, last, layers = model.log_probs_and_states(contexts, self._words, *around)
            last = last.astype(float)
        else:
            by_word = model.log_probs(contexts, self._words)
        if not self.scored:
            return Reading(np.zeros((len(contexts), len(self.prompt.words))), last, layers)
        starts = np.cumsum([0] + [len(synonyms) for synonyms in self._classes[:-1]])
        return Reading(np.logaddexp.reduceat(by_word, starts, axis=1), last, layers)

    @cached_property
    def _around_input(self) -> tuple[str, str]:
        """What stands before the input's first field, and after its last."""
        one, other = (render(self.model, self.prompt, x) for x in self.prompt.content_free([*"01"]))
        places = [n for n, (a, b) in enumerate(zip(one, other, strict=True)) if a != b]
        return one[: places[0]], one[places[-1] + 1 :]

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


def gather(
    scorer: Scorer,
    content_free: Sequence[str],
    *,
    unlabeled: Sequence[Text] = (),
    spare: Sequence[Example] = (),
    reviewed: Sequence[bool] | None = None,
    class_prior: Scores | None = None,
    hidden: bool = True,
) -> Evidence:
    """All that a method may read. Nothing is scored until it does.

    `spare` are labelled texts beyond the prompt's. With `hidden`, texts' scores and hidden
    states come from one pass.
    """
    prompt, classes = scorer.prompt, list(scorer.prompt.words)
    empty = prompt.content_free(content_free)

    def read(texts: Sequence[Text], hidden: bool = False, states: bool = False) -> Reading:
        return scorer.read(scorer.contexts(texts)[0], hidden, states)

    def enough() -> Sequence[Text]:
        check_unlabeled(len(unlabeled), len(classes))
        return unlabeled

    def labels(examples: Sequence[Example]) -> Any:
        return np.array([classes.index(label) for _, label in examples], dtype=int)

    def of_each_class() -> Sequence[Example]:
        if absent := [name for name in classes if name not in {label for _, label in spare}]:
            raise MissingEvidence(
                f"It needs about {SPARE_PER_CLASS} labelled texts a class beyond the prompt's "
                f"examples, and has none of {absent[0]!r}. Give more rows than `shots`."
            )
        return spare

    kept: dict[str, Reading] = {}  # not functools.cache, which cannot be pickled

    def pool() -> Reading:
        return kept.setdefault("pool", kept.get("pool") or read(enough(), hidden))

    def known() -> Reading:
        texts = [text for text, _ in (*prompt.examples, *spare)]
        return kept.setdefault("known", kept.get("known") or read(texts, states=hidden))

    states: dict[str, Callable[[], Any]] = {}
    if hidden and reveals_states(scorer.model):
        states["unlabeled_hidden"] = lambda: pool().hidden
        states["spare_hidden"] = lambda: read([text for text, _ in of_each_class()], True).hidden
        states["labelled_states"] = lambda: known().states
    return Evidence(
        _lack=f"{scorer.model.name} does not reveal its hidden states. Use a local model.",
        content_free=lambda: read(empty).scores,
        random_words=lambda: read(random_texts(prompt, enough())).scores,
        examples=lambda: _left_out(scorer),
        example_labels=lambda: labels(prompt.examples),
        unlabeled=lambda: pool().scores,
        spare_labels=lambda: labels(of_each_class()),
        labelled=lambda: known().scores,
        labelled_labels=lambda: labels([*prompt.examples, *spare]),
        reviewed=lambda: reviewed,
        catch_all=lambda: catch_alls(prompt),
        class_prior=lambda: class_prior,
        **states,
    )


def catch_alls(prompt: Prompt) -> list[bool]:
    """For each class, whether its name or one of its words is such as neutral or other."""
    named = ([str(label), *words] for label, words in prompt.words.items())
    return [any(map(CATCH_ALL.fullmatch, names)) for names in named]


def random_texts(prompt: Prompt, texts: Sequence[Text]) -> list[Text]:
    """Inputs of the texts' average length, whose words are drawn at random from the texts."""
    random, rows = np.random.RandomState(0), [prompt.values(text) for text in texts]
    fields = {}
    for name in prompt.fields:
        words = sorted(word for row in rows for word in row[name].split()) or [""]
        drawn = random.randint(len(words), size=(RANDOM_TEXTS, round(len(words) / len(rows)) or 1))
        fields[name] = [" ".join(words[i] for i in row) for row in drawn]
    return [{name: fields[name][n] for name in fields} for n in range(RANDOM_TEXTS)]


def _left_out(scorer: Scorer) -> Scores:
    """Each example's scores, with itself left out of the prompt."""
    examples, contexts = list(scorer.prompt.examples), []
    if not examples:
        raise MissingEvidence("The prompt has no examples. Give it some, or use contextual.")
    for n, (text, _) in enumerate(examples):
        others = replace(scorer.prompt, examples=examples[:n] + examples[n + 1 :])
        contexts += Scorer(scorer.model, others).contexts([text])[0]
    return scorer.scores(contexts)


def likeliest_tokens(model: Model, context: str, count: int = 10) -> "pd.Series[float]":
    """The probabilities of the likeliest next tokens, by their text."""
    speaker = require_generation(model, "Listing next tokens")
    log_probs = speaker.next_log_probs([context])[0]
    top = np.argsort(-log_probs)[:count]
    return pd.Series(np.exp(log_probs[top]), [speaker.decode([int(token)]) for token in top])
