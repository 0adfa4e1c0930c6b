"""A job's material with its model: the examples that fit, and what scores with them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from calibkit.cache import Cache
from calibkit.calibration import Evidence
from calibkit.errors import some, warn
from calibkit.estimator import draw_balanced
from calibkit.gathering import SPARE_PER_CLASS, check_model, gather
from calibkit.models import Model, as_model
from calibkit.own_data.material import Example, Material, Values
from calibkit.prompts import Prompt
from calibkit.scoring import Reading, Scorer, render

PROMPT_TOKENS = 2048


class Plan(Material):
    @cached_property
    def cache(self) -> Cache:
        return Cache()

    @cached_property
    def model(self) -> Model:
        names = ("revision", "dtype", "device", "chat", "base_url")
        model = as_model(self.options.model, **{n: getattr(self.options, n) for n in names})
        check_model(model, [self.choice])
        return model

    @cached_property
    def shown(self) -> list[Example]:
        """The examples that stand in the prompt."""
        shown = self.draw(self.examples, self.options.seed)
        if self.examples:
            self.say(f"The prompt shows {len(shown):,} of the {len(self.examples):,} examples.")
        if (self.options.shots or 0) > len(shown):
            warn(f"There are too few examples for --shots {self.options.shots}; all are used.")
        left_out = {example.label for example in self.examples} - {one.label for one in shown}
        if left_out and self.options.shots != 0:
            codes = some([self.classes.codes[label] for label in sorted(left_out)])
            warn(f"The prompt has no example of {codes}. Raise --shots to show them.")
        return shown

    def draw(self, pool: Sequence[Example], seed: int) -> list[Example]:
        """A balanced, shuffled set. Unless --shots is given, it is reduced until it fits."""
        shots = self.options.shots
        count = max(8, len(self.classes.codes)) if shots is None else shots
        drawn = [pool[row] for row in draw_balanced([e.label for e in pool], count, seed)]
        if shots is not None:
            return drawn
        # A quarter of a small window is left for the input.
        budget = min(PROMPT_TOKENS, self.model.window * 3 // 4)
        pieces = [self.prompt.example(self.text(v), self.classes.codes[c]) for v, c in drawn]
        sizes = dict(zip(drawn, self.model.count_tokens(pieces), strict=True))
        drawn = [example for example in drawn if sizes[example] < budget]
        while drawn and self.model.count_tokens([self.outline(drawn)])[0] > budget:
            counts = Counter(example.label for example in drawn)
            drawn.remove(max(drawn, key=lambda example: (counts[example.label], sizes[example])))
        return drawn

    def with_examples(self, examples: Sequence[Example]) -> Prompt:
        pairs = [(self.text(values), self.classes.codes[label]) for values, label in examples]
        return replace(self.prompt, examples=pairs)

    def outline(self, examples: Sequence[Example]) -> str:
        """The prompt as the model sees it, with dots for the input."""
        return render(self.model, self.with_examples(examples), self.prompt.content_free(["…"])[0])

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        scorer = Scorer(self.model, self.with_examples(examples), cache=self.cache)
        spread = self.inputs[:: len(self.inputs) // 200 + 1]
        scorer.check_room([self.text(values) for values in spread if any(values)])
        return scorer

    def spare(self, pool: Sequence[Example], shown: Sequence[Example]) -> list[Example]:
        """Further labelled rows, for a method that reads them."""
        counts: Counter[int] = Counter()
        spare, taken = [], set(shown)
        for row in np.random.RandomState(self.options.seed).permutation(len(pool)):
            if pool[row] not in taken and counts[pool[row].label] < SPARE_PER_CLASS:
                spare.append(pool[row])
                counts[pool[row].label] += 1
        return spare

    def evidence(
        self,
        scorer: Scorer,
        unlabeled: Sequence[Values] = (),
        spare: Sequence[Example] = (),
        read_unlabeled: Callable[[], Reading] | None = None,
    ) -> Evidence:
        return gather(
            scorer,
            self.options.content_free,
            unlabeled=[self.text(values) for values in unlabeled],
            spare=self.with_examples(spare).examples,
            class_prior=self.class_prior,
            read_unlabeled=read_unlabeled,
        )
