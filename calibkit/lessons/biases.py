"""The three biases of any prompt and model, as tables. None of them needs the inputs' labels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from wordfreq import word_frequency

from calibkit.calibration import Scores
from calibkit.errors import CalibkitError
from calibkit.experiments.design import listed
from calibkit.experiments.metrics import class_shares
from calibkit.models import Model
from calibkit.prompts import Example, Prompt, Text
from calibkit.rows import as_inputs
from calibkit.scoring import Scorer

Examples = list[Example]
Variants = Callable[[Any], dict[str, Examples]]
"""For a class, the prompt's examples arranged in each of some named ways."""


def label_scores(model: Model, prompt: Prompt, inputs: Iterable[Text]) -> Scores:
    """Give each class's log-probability for each input, before any calibration."""
    texts = as_inputs(inputs)
    if not texts:
        raise CalibkitError("Give some inputs.")
    scorer = Scorer(model, prompt)
    scorer.check_room(texts)
    return scorer.score(texts)


def majority_label_bias(
    model: Model,
    prompt: Prompt,
    inputs: Iterable[Text],
    *,
    classes: Sequence[Any] = (),
    spare: Iterable[Example] = (),
) -> pd.DataFrame:
    """Give each class's share of the predictions when no example has it, and when all do.

    The number of examples never changes. Those that are taken out are replaced from `spare`, which
    are further (text, label) pairs, and if it has too few, by repeating those that stay.
    """
    pool = [*prompt.examples, *(one for one in spare if one not in prompt.examples)]

    def filled(candidates: Examples) -> Examples:
        return list(islice(cycle(candidates), len(prompt.examples)))

    def variants(label: Any) -> dict[str, Examples]:
        own, rest = _divided(pool, label)
        return {"no example": filled(rest), "every example": filled(own)}

    return _shares(model, prompt, as_inputs(inputs), listed(classes), variants)


def recency_bias(
    model: Model, prompt: Prompt, inputs: Iterable[Text], *, classes: Sequence[Any] = ()
) -> pd.DataFrame:
    """Give each class's share of the predictions when its examples come first, and when last."""

    def variants(label: Any) -> dict[str, Examples]:
        own, rest = _divided(prompt.examples, label)
        return {"first": own + rest, "last": rest + own}

    return _shares(model, prompt, as_inputs(inputs), listed(classes), variants)


def common_token_bias(model: Model, prompt: Prompt, inputs: Iterable[Text]) -> pd.DataFrame:
    """Give each label word's frequency in English, beside how readily the model says it."""
    return word_table(prompt, label_scores(model, prompt, inputs))


def word_table(prompt: Prompt, scores: Scores) -> pd.DataFrame:
    """Give the table of `common_token_bias`, from scores."""
    words = [synonyms[0] for synonyms in prompt.words.values()]
    columns = {
        "word": words,
        "per million words": [1e6 * word_frequency(word, "en") for word in words],
        "mean probability": np.exp(scores).mean(axis=0),
        "share of predictions": class_shares(scores.argmax(axis=1), len(words)),
    }
    return pd.DataFrame(columns, index=list(prompt.words))


def _divided(examples: Sequence[Example], label: Any) -> tuple[Examples, Examples]:
    """Give the examples of one class, and the rest."""
    return [x for x in examples if x[1] == label], [x for x in examples if x[1] != label]


def _shares(
    model: Model,
    prompt: Prompt,
    inputs: list[Text],
    classes: Sequence[Any],
    variants: Variants,
) -> pd.DataFrame:
    shown = {label for _, label in prompt.examples}
    if len(shown) < 2 or not inputs or not shown >= set(classes):
        raise CalibkitError("Give some inputs, and a prompt with examples of two or more classes.")
    found: dict[str, Scores] = {}  # with two classes, one's "first" is the other's "last"
    table: dict[Any, dict[str, float]] = {}
    for label in classes or [label for label in prompt.words if label in shown]:
        for name, examples in variants(label).items():
            variant = replace(prompt, examples=examples)
            if variant.preamble not in found:
                predicted = label_scores(model, variant, inputs).argmax(axis=1)
                found[variant.preamble] = class_shares(predicted, len(prompt.words))
            share = found[variant.preamble][list(prompt.words).index(label)]
            table.setdefault(label, {})[name] = share
    return pd.DataFrame.from_dict(table, orient="index")
