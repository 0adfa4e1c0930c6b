"""Measure a user's prompt: its spread, its biases, and what calibration does for it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from calibkit import diagnosis
from calibkit.calibration import Scores, content_free_proba, fit_method
from calibkit.errors import CalibkitError
from calibkit.metrics import Array
from calibkit.own_data.plan import Example, Plan
from calibkit.tasks.task import draw_orders

ENOUGH_ROWS = 30
"""With fewer held-out rows than this, cross-validate; with fewer labels, draw no conclusions."""

FOLDS, PROMPTS, MOST_ROWS, BIAS_CLASSES = 4, 4, 100, 3
TOKEN_BUDGET = 30_000
"""About three minutes of the default model on two cores."""


class Fold(NamedTuple):
    shown: list[Example]
    pool: list[Example]
    held_out: list[Example]


@dataclass(frozen=True)
class Diagnosis:
    cross_validated: bool
    gold: Array
    answers: dict[str, Array]
    """The user's own prompt's predictions, before and after calibration."""

    spread: pd.DataFrame
    """Accuracy for each prompt tried: what varied, the method, and the accuracy."""

    words: pd.DataFrame
    majority: pd.DataFrame | None
    recency: pd.DataFrame | None
    probes: int
    shortened: int


def diagnose(plan: Plan, rows: int | None, prompts: int | None) -> Diagnosis:
    if len(plan.examples) < 2:
        raise CalibkitError("A diagnosis needs at least two labelled rows. Label some more.")
    rows, prompts = _effort(plan, rows, prompts)
    folds = _folds(plan, rows)
    tried = _variants(plan, folds, prompts)
    gold = np.array([example.label for fold in folds for example in fold.held_out])
    probes = [plan.text(e.values) for fold in folds for e in fold.held_out][: max(rows // 2, 1)]
    plan.say(f"Trying {len(tried)} prompts on {len(gold):,} held-out rows, then the biases.")
    with tqdm(total=len(tried) + 2, unit="step", file=plan.log) as bar:
        outcomes = []
        for _, examples in tried:
            outcomes.append(_try(plan, folds, examples))
            bar.update()
        prompt = plan.with_examples(plan.shown)
        words = diagnosis.word_table(prompt, outcomes[0].scores)
        bias = plan.scorer(plan.shown).evidence(plan.options.content_free).content_free
        words["share of labels"] = diagnosis.class_shares(gold, len(words))
        words["content-free"] = content_free_proba(bias)
        present = [plan.classes.codes[example.label] for example in plan.shown]
        classes = list(dict.fromkeys(reversed(present)))[: min(BIAS_CLASSES, prompts)]
        biases: list[pd.DataFrame | None] = []
        for measure in (diagnosis.majority_label_bias, diagnosis.recency_bias):
            several = len(set(present)) > 1
            biases.append(measure(plan.model, prompt, probes, classes=classes) if several else None)
            bar.update()
    spread = pd.DataFrame(
        {"varied": varied, "calibration": method, "accuracy": np.mean(answers == gold)}
        for (kinds, _), outcome in zip(tried, outcomes, strict=True)
        for varied in kinds
        for method, answers in (("none", outcome.before), ("contextual", outcome.after))
    )
    own = outcomes[0]
    answers = {"before": own.before, "after": own.after}
    return Diagnosis(
        len(folds) > 1,
        gold,
        answers,
        spread,
        words,
        biases[0],
        biases[1],
        len(probes),
        own.shortened,
    )


def _effort(plan: Plan, rows: int | None, prompts: int | None) -> tuple[int, int]:
    """As many rows and prompts as the budget allows, unless the user has said."""
    texts = [
        plan.prompt.render(plan.text(e.values))[len(plan.prompt.preamble) :]
        for e in plan.examples[:200]
    ]
    further = sum(plan.model.count_tokens(plan.classes.words)) - len(plan.classes.words)
    per_row = np.minimum(plan.model.count_tokens(texts), plan.model.window).mean() + further
    (prefix,) = plan.model.count_tokens([plan.with_examples(plan.shown).preamble])

    def affordable(count: int) -> int:
        passes = 2 * count - 1 + 2 * min(BIAS_CLASSES, count)
        return int((TOKEN_BUDGET / passes - prefix) / per_row)

    prompts = prompts or (PROMPTS if affordable(PROMPTS) >= ENOUGH_ROWS else 2)
    return rows or int(np.clip(affordable(prompts), ENOUGH_ROWS, MOST_ROWS)), prompts


def _folds(plan: Plan, rows: int) -> list[Fold]:
    seed = plan.options.seed
    shuffled = [
        plan.examples[i] for i in np.random.RandomState(seed).permutation(len(plan.examples))
    ]
    shown = set(plan.shown)
    others = [example for example in shuffled if example not in shown]
    # Some rows stay behind, so that other example sets have something to be drawn from.
    available = len(others) - len(shown)
    if available >= min(rows, ENOUGH_ROWS) or not shown:
        count = min(rows, available)
        return [Fold(plan.shown, plan.shown + others[count:], others[:count])]
    tested = sorted(shuffled[:rows], key=lambda example: example.label)
    parts = [part for start in range(FOLDS) if (part := tested[start::FOLDS])]
    pools = [[example for example in shuffled if example not in part] for part in parts]
    return [
        Fold(plan.draw(pool, seed), pool, part) for pool, part in zip(pools, parts, strict=True)
    ]


def _variants(
    plan: Plan, folds: list[Fold], prompts: int
) -> list[tuple[list[str], list[list[Example]]]]:
    """What each prompt varies, and its examples in each fold. The user's own comes first."""
    seed, own = plan.options.seed, [fold.shown for fold in folds]
    shots = min(map(len, own))
    orders = draw_orders(shots, prompts, seed)[1:]
    reordered = [[[s[i] for i in order] + s[shots:] for s in own] for order in orders]
    # A pool no larger than the prompt has only the one set to give.
    spare = shots and any(len(fold.pool) > len(fold.shown) for fold in folds)
    seeds = [(seed + number) % 2**32 for number in range(1, prompts if spare else 1)]
    redrawn = [[plan.draw(fold.pool, other) for fold in folds] for other in seeds]
    kinds = ["orders"] * bool(reordered) + ["example sets"] * bool(redrawn)
    return [
        (kinds, own),
        *((["orders"], examples) for examples in reordered),
        *((["example sets"], examples) for examples in redrawn),
    ]


class _Outcome(NamedTuple):
    scores: Scores
    before: Array
    after: Array
    shortened: int


def _try(plan: Plan, folds: list[Fold], examples: list[list[Example]]) -> _Outcome:
    scores, proba, shortened = [], [], 0
    for fold, shown in zip(folds, examples, strict=True):
        scorer = plan.scorer(shown)
        contexts, cut = scorer.contexts([plan.text(example.values) for example in fold.held_out])
        transform = fit_method(plan.options.calibration, scorer.evidence(plan.options.content_free))
        scores.append(scorer.scores(contexts))
        proba.append(transform(scores[-1]))
        shortened += len(cut)
    raw = np.concatenate(scores)
    return _Outcome(raw, raw.argmax(axis=1), np.concatenate(proba).argmax(axis=1), shortened)
