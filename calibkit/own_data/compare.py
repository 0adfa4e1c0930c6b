"""Every calibration method on a user's held-out rows, and whether the rows can tell them apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibkit import metrics
from calibkit.calibration import METHODS, Choice, choose
from calibkit.errors import CalibkitError
from calibkit.metrics import Array
from calibkit.models import reveals_hidden
from calibkit.own_data.material import Example
from calibkit.own_data.plan import Plan

COSTLY_TOKENS = 10_000
"""A method that would score more than this for its own evidence is left out, and named."""


class Fold(NamedTuple):
    shown: list[Example]
    pool: list[Example]
    held_out: list[Example]


class Methods(NamedTuple):
    answers: dict[str, Array]
    left_out: dict[str, str]
    """The methods that could not be tried, and why."""


def predict(plan: Plan, choice: Choice, folds: Sequence[Fold]) -> Array:
    """The held-out rows' classes. Their texts, never their labels, are the unlabelled texts."""
    unlabeled = [example.values for fold in folds for example in fold.held_out]
    answers = []
    for fold in folds:
        scorer = plan.scorer(fold.shown)
        evidence = plan.evidence(scorer, unlabeled, plan.spare(fold.pool, fold.shown))
        fitted = choice.fit(evidence, reveals_hidden(plan.model))
        contexts = scorer.contexts([plan.text(example.values) for example in fold.held_out])[0]
        answers.append(fitted(*scorer.read(contexts, fitted.wants_hidden)).argmax(axis=1))
    return np.concatenate(answers)


def compare(plan: Plan, folds: Sequence[Fold]) -> Methods:
    choices = {name: choose(name) for name in METHODS} | {plan.choice.name: plan.choice}
    found, costs = Methods({}, {}), _costs(plan, folds)
    # Backwards, so that one pass gives the hidden states and the scores that the others read.
    for name, choice in reversed(choices.items()):
        try:
            if costs.get(name, 0) > COSTLY_TOKENS and choice is not plan.choice:
                raise CalibkitError(f"It is slow on this prompt. To try it: --calibration {name}.")
            found.answers[name] = predict(plan, choice, folds)
        except CalibkitError as error:
            if choice is plan.choice or name == "none":
                raise
            found.left_out[name] = str(error)
    return Methods(dict(reversed(found.answers.items())), found.left_out)


def better_method(gold: Array, answers: dict[str, Array], current: str) -> str | None:
    """The most accurate method that beats the current one beyond chance, with no loss of F1.

    The more methods are tried, the likelier is a lucky one, so the 5% is shared among them.
    """
    rivals = [name for name in answers if name not in (current, "none")]
    ours, f1 = answers[current] == gold, metrics.macro_f1(gold, answers[current]).value
    winners = {
        name: right.sum()
        for name in rivals
        if (right := answers[name] == gold).sum() > ours.sum()
        and metrics.mcnemar(ours, right) < 0.05 / len(rivals)
        and metrics.macro_f1(gold, answers[name]).value >= f1
    }
    return max(winners, key=winners.__getitem__, default=None)


def _costs(plan: Plan, folds: Sequence[Fold]) -> dict[str, float]:
    """Rough numbers of tokens, for the first fold, of the two methods that score most."""
    shown, spare = folds[0].shown, plan.spare(folds[0].pool, folds[0].shown)
    prompt, more = plan.model.count_tokens([plan.with_examples(e).preamble for e in (shown, spare)])
    return {"leave_one_out": prompt * len(shown) / 2, "hidden": more}
