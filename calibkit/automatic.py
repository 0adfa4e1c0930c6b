"""What is decided for a user who has not said: the prompt's examples, and the labels to learn."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn.utils import check_random_state

from calibkit.errors import some
from calibkit.models.protocol import Model, reveals_states
from calibkit.prompts import Prompt
from calibkit.sampling import draw_balanced
from calibkit.scoring import Example, catch_alls, render

SHOTS, PROMPT_TOKENS = 8, 2048
MANY_CLASSES = 20
"""With more, scoring every label word takes most of the time, and adds little to the labels."""

MOST_UNLABELED = 2000
"""`neighbors` compares every pair of texts, so it is fitted on a seeded sample of this many."""

MOST_LABELS, FEW_LABELS = 2000, 200
"""A method learns from no more. The second is for a server, which may charge, and a quick look."""


def is_short(model: Model, classes: int, labels: Sequence[Any]) -> bool:
    """Whether `auto` takes a short prompt, and leaves the label words unscored."""
    return classes > MANY_CLASSES and len(set(labels)) == classes and reveals_states(model)


def default_examples(
    model: Model, prompt: Prompt, pool: Sequence[Example], seed: Any, short: bool = False
) -> list[int]:
    """Rows of `pool`: eight or one a class, balanced and shuffled, and reduced until they fit."""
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
    """A prompt as the model sees it, with dots for the input."""
    return render(model, prompt, prompt.content_free(["…"])[0])


def to_learn(
    model: Model, labels: Sequence[Any], shown: int, seed: Any, most: int = MOST_LABELS
) -> list[int]:
    """Which of the labelled rows beyond the prompt's to learn from: all, or a seeded sample.

    The sample keeps the class mix, except that it takes a row of every class first.
    """
    most = most if reveals_states(model) else min(most, FEW_LABELS)
    shuffled = check_random_state(seed).permutation(len(labels)).tolist()
    firsts = {labels[row]: row for row in reversed(shuffled)}.values()
    return sorted(list(dict.fromkeys([*firsts, *shuffled]))[: max(most - shown, len(firsts))])


def bounded(texts: Sequence[Any], seed: int) -> list[Any]:
    """All the unlabelled texts, or a seeded sample of them, in their order."""
    drawn = check_random_state(seed).permutation(len(texts))[:MOST_UNLABELED]
    return [texts[row] for row in sorted(drawn)]


def explain(model: Model, prompt: Prompt, further: int, short: bool) -> str:
    """What `auto` chose, and why, in one line."""
    shots, words = len(prompt.examples), [synonyms[0] for synonyms in prompt.words.values()]
    line = f"auto chose contextual calibration, because no label lies beyond the prompt's {shots}"
    if further and reveals_states(model):
        line = f"auto chose probe, to learn from {shots + further:,} labels ({shots} in the prompt)"
    elif further:
        line = (
            f"auto chose to learn from the label scores of {shots + further:,} labelled rows "
            f"({shots} in the prompt), because {model.name} gives no hidden states"
        )
    if short:
        return f"{line}. It leaves the label words unscored, because {len(words)} would be slow."
    if spared := [repr(word) for word, one in zip(words, catch_alls(prompt), strict=True) if one]:
        return f'{line}. It does not hold "N/A" against {some(spared)}, which that input fits.'
    return line + "."
