"""Gather the evidence for a calibration method, scoring only what the method reads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from calibkit.calibration import Choice
from calibkit.calibration.evidence import Evidence, MissingEvidence, Scores, check_unlabeled
from calibkit.models import Model, reveals_hidden
from calibkit.prompts import Prompt, Text
from calibkit.scoring import Reading, Scorer

RANDOM_TEXTS = 20
SPARE_PER_CLASS = 16
"""How many further labelled texts a command draws for a method that reads them."""


def check_model(model: Model, choices: Sequence[Choice]) -> bool:
    """Whether to read hidden states. A method known to need them is refused if there are none."""
    reveals = reveals_hidden(model)
    for choice in choices:
        if choice.may_read_hidden and not choice.own and not reveals:
            raise choice.no_hidden()
    return reveals and any(choice.may_read_hidden for choice in choices)


def gather(
    scorer: Scorer,
    content_free: Sequence[str],
    *,
    unlabeled: Sequence[Text] = (),
    spare: Sequence[tuple[Text, Any]] = (),
    class_prior: Scores | None = None,
    read_unlabeled: Callable[[], Reading] | None = None,
) -> Evidence:
    """`read_unlabeled` lets a caller that scores those texts anyway share its pass."""
    prompt, classes = scorer.prompt, list(scorer.prompt.words)
    empty = prompt.content_free(content_free)
    reveals = reveals_hidden(scorer.model)

    def read(texts: Sequence[Text], hidden: bool = False) -> Reading:
        return scorer.read(scorer.contexts(texts)[0], hidden)

    def enough() -> Sequence[Text]:
        check_unlabeled(len(unlabeled), len(classes))
        return unlabeled

    @cache
    def pool() -> Reading:
        enough()
        return read_unlabeled() if read_unlabeled else read(unlabeled, reveals)

    def spare_labels() -> list[int]:
        labels = [classes.index(label) for _, label in spare]
        if absent := [repr(name) for n, name in enumerate(classes) if n not in labels]:
            raise MissingEvidence(
                f"It needs about {SPARE_PER_CLASS} labelled texts a class beyond the prompt's "
                f"examples, and has none of {absent[0]}. Give more rows than `shots`."
            )
        return labels

    def spare_hidden() -> Scores | None:
        spare_labels()
        return read([text for text, _ in spare], hidden=True).hidden

    states = {"unlabeled_hidden": lambda: pool().hidden, "spare_hidden": spare_hidden}
    return Evidence(
        _lack=f"{scorer.model.name} does not reveal its hidden states. Use a local model.",
        content_free=lambda: read(empty).scores,
        random_words=lambda: read(random_texts(prompt, enough())).scores,
        examples=lambda: _left_out(scorer),
        example_labels=lambda: np.array([classes.index(y) for _, y in prompt.examples], dtype=int),
        unlabeled=lambda: pool().scores,
        spare_labels=spare_labels,
        class_prior=lambda: class_prior,
        **(states if reveals else {}),
    )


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
    examples, contexts = list(scorer.prompt.examples), []
    if not examples:
        raise MissingEvidence("The prompt has no examples. Give it some, or use contextual.")
    for n, (text, _) in enumerate(examples):
        others = replace(scorer.prompt, examples=examples[:n] + examples[n + 1 :])
        contexts += Scorer(scorer.model, others).contexts([text])[0]
    return scorer.scores(contexts)
