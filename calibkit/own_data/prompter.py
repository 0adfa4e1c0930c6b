"""Choose the examples for a table's prompt, and fit a method to it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from calibkit.calibration import Method, choose, prior_shares
from calibkit.errors import some, warn
from calibkit.estimators import CalibratedPrompt, check_model
from calibkit.models import as_model
from calibkit.models.cache import CachedModel
from calibkit.own_data.dataset import Dataset, Labelled, Options, Values
from calibkit.prompts import Prompt
from calibkit.sampling import SPARE_PER_CLASS, draw_balanced, draw_spare
from calibkit.scoring import Scorer, render

PROMPT_TOKENS = 2048


class Prompter:
    """Makes prompts for a dataset. The model is loaded when it is first needed."""

    def __init__(self, data: Dataset, options: Options) -> None:
        self.data, self.options, self.method = data, options, choose(options.calibration)

    @cached_property
    def model(self) -> Any:
        """The model, behind the cache that lets a job resume."""
        names = ("revision", "dtype", "device", "chat", "base_url")
        model = as_model(self.options.model, **{n: getattr(self.options, n) for n in names})
        check_model(model, self.method)
        return CachedModel(model, on_disk=True)

    @cached_property
    def shown(self) -> list[Labelled]:
        """The examples that stand in the job's prompt."""
        labelled, shots = self.data.labelled, self.options.shots
        shown = self.draw(labelled, self.options.seed)
        if labelled:
            self.options.say(f"The prompt shows {len(shown):,} of the {len(labelled):,} examples.")
        if (shots or 0) > len(shown):
            warn(f"There are too few examples for --shots {shots}; all are used.")
        if shots != 0 and (absent := {e.label for e in labelled} - {e.label for e in shown}):
            codes = some([self.data.classes.codes[label] for label in sorted(absent)])
            warn(f"The prompt has no example of {codes}. Raise --shots to show them.")
        return shown

    def draw(self, pool: Sequence[Labelled], seed: int) -> list[Labelled]:
        """A balanced, shuffled set. Unless --shots is given, it is reduced until it fits."""
        shots = self.options.shots
        count = max(8, len(self.data.classes.codes)) if shots is None else shots
        drawn = [pool[row] for row in draw_balanced([e.label for e in pool], count, seed)]
        if shots is not None:
            return drawn
        # A quarter of a small window is left for the input.
        budget = min(PROMPT_TOKENS, self.model.window * 3 // 4)
        pieces = [self.data.prompt.example(*pair) for pair in self.prompt(drawn).examples]
        sizes = dict(zip(drawn, self.model.count_tokens(pieces), strict=True))
        drawn = [example for example in drawn if sizes[example] < budget]
        while drawn and self.model.count_tokens([self.outline(drawn)])[0] > budget:
            counts = Counter(example.label for example in drawn)
            drawn.remove(max(drawn, key=lambda example: (counts[example.label], sizes[example])))
        return drawn

    def spare(self, pool: Sequence[Labelled], shown: Sequence[Labelled]) -> list[Labelled]:
        """Further labelled rows, for a method that reads them."""
        taken = [row for row, example in enumerate(pool) if example in shown]
        labels = pd.Series([example.label for example in pool])
        return [pool[row] for row in draw_spare(labels, SPARE_PER_CLASS, self.options.seed, taken)]

    def texts(self, rows: Sequence[Values]) -> list[Any]:
        """Rows as a prompt's inputs."""
        return [dict(zip(self.data.prompt.fields, values, strict=True)) for values in rows]

    def prompt(self, examples: Sequence[Labelled]) -> Prompt:
        """The dataset's prompt with these examples."""
        labels = [self.data.classes.codes[example.label] for example in examples]
        texts = self.texts([example.values for example in examples])
        return replace(self.data.prompt, examples=list(zip(texts, labels, strict=True)))

    def outline(self, examples: Sequence[Labelled]) -> str:
        """The prompt as the model sees it, with dots for the input."""
        return render(self.model, self.prompt(examples), self.data.prompt.content_free(["…"])[0])

    def render(self, values: Values) -> str:
        """The job's exact prompt for one row."""
        scorer = Scorer(self.model, self.prompt(self.shown))
        scorer.check_room(self._typical)
        return scorer.contexts(self.texts([values]))[0][0]

    def fit(
        self,
        method: Method,
        shown: Sequence[Labelled],
        spare: Sequence[Labelled] = (),
        unlabeled: Sequence[Values] = (),
    ) -> CalibratedPrompt:
        """A method, fitted to the prompt that shows these examples."""
        return CalibratedPrompt(
            self.model,
            self.prompt(shown),
            method,
            self.options.content_free,
            typical=self._typical,
            unlabeled=self.texts(unlabeled),
            spare=self.prompt(spare).examples,
            class_prior=prior_shares(self.options.class_prior, self.data.classes.codes),
        )

    @cached_property
    def _typical(self) -> list[Any]:
        spread = self.data.inputs[:: len(self.data.inputs) // 200 + 1]
        return self.texts([values for values in spread if any(values)])
