"""Measure a user's prompt: its spread, its biases, and what calibration does for it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from tqdm import tqdm

from calibkit import diagnosis
from calibkit.calibration import Scores, choose, content_free_proba
from calibkit.errors import CalibkitError
from calibkit.metrics import Array
from calibkit.own_data.compare import Fold, Methods, compare, predict
from calibkit.own_data.material import Example
from calibkit.own_data.plan import Plan
from calibkit.tasks.task import draw_orders

ENOUGH_ROWS = 30
"""With fewer held-out rows than this, cross-validate; with fewer labels, draw no conclusions."""

FOLDS, PROMPTS, MOST_ROWS, BIAS_CLASSES = 4, 4, 100, 3
TOKEN_BUDGET = 30_000
"""About three minutes of the default model on two cores."""


@dataclass(frozen=True)
class Diagnosis:
    cross_validated: bool
    gold: Array
    method: str
    methods: Methods
    """Each method's predictions with the user's own prompt. `method` names the user's choice."""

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
    plan.say(f"Trying each method, and {len(tried)} prompts, on {len(gold):,} held-out rows.")
    with tqdm(total=len(tried) + 3, unit="step", file=plan.log) as bar:
        methods = compare(plan, folds)
        bar.update()
        spread = []
        for kinds, examples in tried:
            variant = [f._replace(shown=shown) for f, shown in zip(folds, examples, strict=True)]
            # The figure colours any method as it does contextual calibration.
            for name, choice in (("contextual", plan.choice), ("none", choose("none"))):
                accuracy = np.mean(predict(plan, choice, variant) == gold)
                spread += [(varied, name, accuracy) for varied in kinds]
            bar.update()
        prompt, (scores, shortened) = plan.with_examples(plan.shown), _score(plan, folds)
        words = diagnosis.word_table(prompt, scores)
        bias = plan.evidence(plan.scorer(plan.shown)).content_free
        words["share of labels"] = diagnosis.class_shares(gold, len(words))
        words["content-free"] = content_free_proba(bias)
        present = [plan.classes.codes[example.label] for example in plan.shown]
        classes = list(dict.fromkeys(reversed(present)))[: min(BIAS_CLASSES, prompts)]
        biases: list[pd.DataFrame | None] = []
        for measure in (diagnosis.majority_label_bias, diagnosis.recency_bias):
            several = len(set(present)) > 1
            biases.append(measure(plan.model, prompt, probes, classes=classes) if several else None)
            bar.update()
    table = pd.DataFrame(spread, columns=["varied", "calibration", "accuracy"])
    return Diagnosis(
        cross_validated=len(folds) > 1,
        gold=gold,
        method=plan.choice.name,
        methods=methods,
        spread=table.sort_values("calibration", ascending=False, kind="stable"),
        words=words,
        majority=biases[0],
        recency=biases[1],
        probes=len(probes),
        shortened=shortened,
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


def _score(plan: Plan, folds: list[Fold]) -> tuple[Scores, int]:
    """The held-out rows' scores, and how many of the rows were shortened."""
    scores, shortened = [], 0
    for fold in folds:
        scorer = plan.scorer(fold.shown)
        contexts, cut = scorer.contexts([plan.text(example.values) for example in fold.held_out])
        scores.append(scorer.scores(contexts))
        shortened += len(cut)
    return np.concatenate(scores), shortened
