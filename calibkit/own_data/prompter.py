"""Choose the examples for a table's prompt, and fit a method to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from calibkit import automatic
from calibkit.automatic import Plan
from calibkit.calibration import Evidence, Method, choose, prior_shares
from calibkit.calibration.evidence import SPARE_PER_CLASS
from calibkit.errors import counted, some, warn
from calibkit.models import as_model, reveals_states
from calibkit.models.cache import CachedModel
from calibkit.own_data.dataset import Dataset, Labelled
from calibkit.own_data.options import Options
from calibkit.prompts import Example, Prompt
from calibkit.scoring import CalibratedPrompt
from calibkit.tables.record import Values, identity
from calibkit.tasks.sampling import draw_spare

QUICK_PER_CLASS = 4
"""With many classes, a quick look learns from about this many labels of each."""


class Prompter:
    """Makes prompts for a dataset. The model is loaded when it is first needed."""

    def __init__(self, data: Dataset, options: Options) -> None:
        self.data, self.options, self.method = data, options, choose(options.calibration)

    @cached_property
    def model(self) -> Any:
        """The model, behind the cache that lets a job resume."""
        names = ("revision", "dtype", "device", "chat", "system", "base_url")
        model = as_model(self.options.model, **{n: getattr(self.options, n) for n in names})
        self.method.check_states(reveals_states(model))
        return CachedModel(model, on_disk=True)

    @cached_property
    def plan(self) -> Plan:
        """The job's plan. An output that comes back keeps the examples that its prompt had."""
        pool, shots, marked = self.data.pool, self.options.shots, self.data.marked
        if marked is not None and self.method.learns and shots in (None, len(marked)):
            self.options.say(
                f"The prompt keeps the {counted(len(marked), 'example')} that it had. "
                "For another prompt, give --shots another number."
            )
            return self._plan(marked)
        shown = (plan := self._plan(None)).prompt.examples
        if pool:
            self.options.say(f"The prompt shows {len(shown):,} of the {len(pool):,} examples.")
        if (shots or 0) > len(shown):
            warn(f"There are too few examples for --shots {shots}; all are used.")
        absent = {one.label for one in pool} - {one.label for one in self._labelled(shown)}
        if shots != 0 and absent and not self.method.learns:
            codes = some([self.data.classes.codes[label] for label in sorted(absent)])
            warn(f"The prompt has no example of {codes}. Raise --shots to show them.")
        return plan

    def _plan(self, shown: Sequence[Labelled] | None, most: int | None = None) -> Plan:
        data, options = self.data, self.options
        rows = {one: row for row, one in enumerate(data.labelled)}
        usual = f"Classify each text as one of: {', '.join(data.classes.words)}."
        return automatic.plan(
            self.method,
            self.model,
            replace(data.prompt, instruction=options.instruction or ""),
            self.pairs(data.labelled),
            shots=options.shots,
            seed=options.seed,
            shown=None if shown is None else [rows[one] for one in shown],
            candidates=len(data.pool),
            instruction=usual if options.instruction is None else "",
            reviewed={row for one, row in rows.items() if self.is_reviewed(one)},
            most=most or automatic.MOST_LABELS,
        )

    @cached_property
    def shown(self) -> list[Labelled]:
        """The examples that stand in the job's prompt."""
        return self._labelled(self.plan.prompt.examples)

    def draw(self, pool: Sequence[Labelled], seed: int) -> list[Labelled]:
        """Draw another set of examples, as the job's own were drawn."""
        given = self.model, self.plan.prompt, self.pairs(pool), self.options.shots, seed
        return [pool[row] for row in automatic.draw(*given, self.plan.short)]

    def further(self, quick: bool) -> list[Labelled]:
        """List the labelled rows beyond the prompt's that the method learns from."""
        few = max(automatic.FEW_LABELS, QUICK_PER_CLASS * len(self.data.classes.codes))
        further = (self._plan(self.shown, few) if quick else self.plan).further
        if len(self.shown) + len(further) < len(self.data.labelled):
            self.options.say(f"It learns from a sample of the {len(self.data.labelled):,} labels.")
        return self._labelled(further)

    def is_reviewed(self, example: Labelled) -> bool:
        """Say whether a label came from reviewing."""
        return identity(example.values) in self.data.reviewed

    def spare(self, pool: Sequence[Labelled], shown: Sequence[Labelled]) -> list[Labelled]:
        """Draw further labelled rows, for a method that reads them."""
        taken = [row for row, example in enumerate(pool) if example in shown]
        labels = pd.Series([example.label for example in pool])
        return [pool[row] for row in draw_spare(labels, SPARE_PER_CLASS, self.options.seed, taken)]

    def texts(self, rows: Sequence[Values]) -> list[Any]:
        """Turn rows into a prompt's inputs."""
        return [dict(zip(self.data.prompt.fields, values, strict=True)) for values in rows]

    def pairs(self, examples: Sequence[Labelled]) -> list[Example]:
        """Turn labelled rows into a prompt's examples."""
        labels = [self.data.classes.codes[example.label] for example in examples]
        return list(zip(self.texts([one.values for one in examples]), labels, strict=True))

    def _labelled(self, examples: Sequence[Example]) -> list[Labelled]:
        """Turn a prompt's examples back into labelled rows."""
        values, codes = self.data.prompt.values, self.data.classes.codes
        return [Labelled(tuple(values(text).values()), codes.index(one)) for text, one in examples]

    def prompt(self, examples: Sequence[Labelled]) -> Prompt:
        """Give the job's prompt with these examples."""
        return replace(self.plan.prompt, examples=self.pairs(examples))

    def render(self, values: Values) -> str:
        """Write the job's exact prompt for one row."""
        self.plan.scorer.check_room(self._typical)
        return self.plan.scorer.contexts(self.texts([values]))[0][0]

    def varied(self, method: Method, shown: Sequence[Labelled], spare: Sequence[Labelled]) -> Plan:
        """Give the job's plan with another method, other examples or other further rows."""
        reviewed = [self.is_reviewed(one) for one in (*shown, *spare)]
        short = self.plan.short and method is self.method
        return Plan(method, self.model, self.prompt(shown), self.pairs(spare), reviewed, short)

    def fit(
        self, plan: Plan, unlabeled: Sequence[Values] = ()
    ) -> tuple[CalibratedPrompt, Evidence]:
        """Fit a plan's method, and give its evidence too."""
        mix = prior_shares(self.options.class_prior, self.data.classes.codes)
        given = self.options.content_free, mix, self.texts(unlabeled), self._typical
        calibrated, evidence = plan.fit(*given)
        return replace(calibrated, cache_states=plan.method.learns), evidence

    @cached_property
    def _typical(self) -> list[Any]:
        spread = self.data.inputs[:: len(self.data.inputs) // 200 + 1]
        return self.texts([values for values in spread if any(values)])
