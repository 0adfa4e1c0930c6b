"""Score and calibrate a table's texts in steps, each kept so that the job can resume."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from calibkit.cache import Cache
from calibkit.calibration import Scores
from calibkit.errors import warn
from calibkit.files import fingerprint
from calibkit.gathering import check_model
from calibkit.own_data.material import Example, Values
from calibkit.own_data.plan import Plan
from calibkit.scoring import Reading

LABELS_PER_STEP = 128
"""Rows times classes between two checkpoints: a few seconds' work."""

MOST_UNLABELED = 2000
"""A method is fitted on a seeded sample of this many texts, so that its memory is bounded."""


class Scored(NamedTuple):
    scores: Scores
    proba: Scores
    shortened: set[Values]
    taught: list[Example]
    """The labelled rows that the prompt and the method have seen."""

    seconds_each: float


def score_texts(plan: Plan, texts: list[Values]) -> Scored:
    scorer, hidden = plan.scorer(plan.shown), check_model(plan.model, [plan.choice])
    job = scorer.keys([scorer.prompt.preamble + scorer.prompt.template])
    scorer.cache = plan.cache = Cache(f"jobs/{fingerprint([job, texts])}")
    size = max(LABELS_PER_STEP // len(plan.classes.codes), 4)
    shortened: set[Values] = set()
    todo, seconds = set(texts), []

    def steps(some: Sequence[Values]) -> Iterator[tuple[Sequence[Values], list[str]]]:
        for step in (some[start : start + size] for start in range(0, len(some), size)):
            contexts, cut = scorer.contexts([plan.text(values) for values in step])
            shortened.update(step[position] for position in cut)
            yield step, contexts

    def read(some: Sequence[Values], hidden: bool) -> Iterator[Reading]:
        for step, contexts in steps(some):
            began, new = time.perf_counter(), todo.intersection(step)
            reading = scorer.read(contexts, hidden)
            seconds.append((time.perf_counter() - began) * bool(new))
            if len(seconds) == 1:
                warn(scorer.mass_warning(contexts, reading.scores))
            todo.difference_update(new)
            bar.update(len(new))
            yield reading

    def read_sample() -> Reading:
        scores, states = zip(*read(sample, hidden), strict=True)
        return Reading(np.concatenate(scores), np.concatenate(states) if hidden else None)

    for step, contexts in steps(texts if plan.cache.path.exists() else []):
        keys = dict(zip(scorer.keys(contexts), step, strict=True))
        todo.difference_update(keys[key] for key in plan.cache.get(keys))
    if (new := len(todo)) < len(texts):
        plan.say(f"Resuming: {len(texts) - new:,} of {len(texts):,} texts are scored already.")
    drawn = np.random.RandomState(plan.options.seed).permutation(len(texts))[:MOST_UNLABELED]
    sample, spare = [texts[n] for n in sorted(drawn)], plan.spare(plan.examples, plan.shown)
    evidence = plan.evidence(scorer, sample, spare, read_sample)
    with tqdm(total=len(texts), initial=len(texts) - new, unit="text", file=plan.log) as bar:
        fitted = plan.choice.fit(evidence, hidden)
        parts = [(one.scores, fitted(*one)) for one in read(texts, fitted.wants_hidden)]
    scores, proba = map(np.concatenate, zip(*parts, strict=True))
    taught = plan.shown + spare * ("spare_labels" in evidence.used)
    return Scored(scores, proba, shortened, taught, sum(seconds) / new if new else 0.0)
