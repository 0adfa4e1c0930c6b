"""Turn what a user has given into a plan: the method, the examples, and whether labels are scored.

The estimator and `classify` both follow such a plan. `auto` is the policy that lets this file
decide the most, and no other file asks whether it is in force.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

from scipy.special import logsumexp
from sklearn.utils import check_random_state

from calibkit.calibration import METHODS, Evidence, Method, Proba
from calibkit.calibration.probe import capped_bias
from calibkit.errors import some
from calibkit.models import Model, reveals_states
from calibkit.prompts import Example, Prompt, Text
from calibkit.rows import draw_balanced
from calibkit.scoring import CalibratedPrompt, Scorer

SHOTS, PROMPT_TOKENS = 8, 2048
MANY_CLASSES = 20
"""With more, scoring every label word takes most of the time, and adds little to the labels."""

MOST_LABELS, FEW_LABELS = 2000, 200
"""The most labels that a method learns from: usually, and for a server or a quick look."""


@dataclass(frozen=True)
class Plan:
    """A method, the prompt that it calibrates, and the labelled rows that it may read besides."""

    method: Method
    model: Model
    prompt: Prompt
    further: Sequence[Example] = ()
    reviewed: Sequence[bool] | None = None
    """Which of the prompt's examples and the further rows were labelled for being doubtful."""

    short: bool = False
    """There are so many classes that further labels take the place of the label words' scores."""

    @cached_property
    def scorer(self) -> Scorer:
        """The prompt on the model."""
        return Scorer(self.model, self.prompt, scores_labels=not (self.short and self.further))

    def fit(
        self,
        content_free: Sequence[str],
        class_prior: Proba | None,
        unlabeled: Sequence[Text],
        typical: Sequence[Text],
    ) -> tuple[CalibratedPrompt, Evidence]:
        """Gather the evidence and fit the method to it. `typical` inputs must fit in the prompt."""
        self.method.check_states(self.scorer.has_states)
        self.scorer.check_room(typical)
        evidence = Evidence(
            self.scorer,
            content_free,
            self.method.needs,
            unlabeled=unlabeled,
            spare=self.further,
            reviewed=self.reviewed,
            class_prior=class_prior,
        )
        return CalibratedPrompt(self.scorer, self.method.fit(evidence)), evidence

    def explain(self, evidence: Evidence) -> str | None:
        """Say in one line what `auto` chose, and why. Any other method was the user's choice."""
        if self.method is not METHODS["auto"]:
            return None
        shots, words = len(self.prompt.examples), [one[0] for one in self.prompt.words.values()]
        labels = shots + len(self.further)
        line = f"auto chose probe, to learn from {labels:,} labels ({shots} in the prompt)"
        if not self.further:
            line = "auto chose contextual calibration, as there is no label besides the prompt's"
        elif not self.scorer.has_states:
            line = (
                f"auto chose to learn from the label scores of {labels:,} labelled rows "
                f"({shots} in the prompt), because {self.model.name} gives no hidden states"
            )
        if not self.scorer.scores_labels:
            return (
                f"{line}. It leaves the label words unscored, because {len(words)} would be slow."
            )
        lowered = capped_bias(evidence) < logsumexp(evidence.content_free, axis=0)
        if capped := [repr(word) for word in compress(words, lowered)]:
            return (
                f'{line}. "N/A" itself fits {some(capped)}, so the correction for that is capped.'
            )
        return line + "."


def plan(
    method: Method,
    model: Model,
    prompt: Prompt,
    rows: Sequence[Example],
    *,
    shots: int | None,
    seed: Any,
    show_all: bool = False,
    shown: Sequence[int] | None = None,
    candidates: int | None = None,
    instruction: str = "",
    reviewed: Collection[int] | None = None,
    most: int = MOST_LABELS,
) -> Plan:
    """Decide how to use some labelled `rows` with a prompt that has no examples yet.

    Parameters
    ----------
    shots, seed
        How many examples to draw. With None, `draw` chooses the number.
    show_all : bool
        With no `shots`, show every row instead, unless the method is `auto`.
    shown, candidates
        The rows to show, if that is settled. Otherwise they are drawn from the first `candidates`.
    instruction : str
        What opens the prompt, unless it is short.
    reviewed : set of int
        The rows that were labelled for being doubtful. The others never crowd them out.
    most : int
        The most labels of either kind that a method learns from.
    """
    auto = method is METHODS["auto"]
    many = len({label for _, label in rows}) == len(prompt.words) > MANY_CLASSES
    short = auto and many and reveals_states(model)
    prompt = replace(prompt, instruction=instruction) if instruction and not short else prompt
    if show_all and shots is None and not auto:
        shown = range(len(rows))
    elif shown is None:
        shown = draw(model, prompt, rows[:candidates], shots, seed, short)
    further = sorted(set(range(len(rows))) - set(shown))
    if method.learns:
        kinds = [[n for n in further if (n in (reviewed or ())) == kind] for kind in (True, False)]
        further = sorted(
            kind[n]
            for kind in filter(None, kinds)
            for n in to_learn(model, [rows[row][1] for row in kind], len(shown), seed, most)
        )
    flags = None if reviewed is None else [row in reviewed for row in (*shown, *further)]
    prompt = replace(prompt, examples=[rows[row] for row in shown])
    return Plan(method, model, prompt, [rows[row] for row in further], flags, short)


def draw(
    model: Model, prompt: Prompt, pool: Sequence[Example], shots: int | None, seed: Any, short: bool
) -> list[int]:
    """Draw balanced rows of `pool`. With no `shots`, draw eight or one a class, as far as fit."""
    if shots is not None:
        return draw_balanced([label for _, label in pool], shots, seed)
    count = SHOTS if short else max(SHOTS, len(prompt.words))
    drawn = draw_balanced([label for _, label in pool], count, seed)
    # A quarter of a small window is left for the input.
    budget = min(PROMPT_TOKENS, model.window * 3 // 4)
    pieces = [prompt.example(*pool[row]) for row in drawn]
    sizes = dict(zip(drawn, model.count_tokens(pieces), strict=True))
    drawn = [row for row in drawn if sizes[row] < budget]

    def length() -> int:
        shown = replace(prompt, examples=[pool[row] for row in drawn])
        return model.count_tokens([outline(model, shown)])[0]

    while drawn and length() > budget:
        counts = Counter(pool[row][1] for row in drawn)
        drawn.remove(max(drawn, key=lambda row: (counts[pool[row][1]], sizes[row])))
    return drawn


def outline(model: Model, prompt: Prompt) -> str:
    """Write a prompt as the model sees it, with dots for the input."""
    return Scorer(model, prompt).render(prompt.content_free(["…"])[0])


def to_learn(
    model: Model, labels: Sequence[Any], shown: int, seed: Any, most: int = MOST_LABELS
) -> list[int]:
    """Choose which labelled rows beyond the prompt's to learn from: all, or a seeded sample.

    The sample keeps the class mix, except that it takes a row of every class first.
    """
    most = most if reveals_states(model) else min(most, FEW_LABELS)
    shuffled = check_random_state(seed).permutation(len(labels)).tolist()
    firsts = {labels[row]: row for row in reversed(shuffled)}.values()
    return sorted(list(dict.fromkeys([*firsts, *shuffled]))[: max(most - shown, len(firsts))])
