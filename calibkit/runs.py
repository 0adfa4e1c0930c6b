"""One run: a prompt's examples, its test rows, and the key under which its record is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from calibkit.files import fingerprint
from calibkit.gathering import SPARE_PER_CLASS
from calibkit.jobs import RunJob
from calibkit.results import FORMAT_VERSION, Record
from calibkit.results.outcomes import Comparison
from calibkit.tasks import Task
from calibkit.tasks.task import inputs


@dataclass(frozen=True, eq=False)
class Setting:
    """All that decides a run's scores, apart from which examples it has."""

    model: str
    model_settings: Mapping[str, str]
    task: Task
    format: str
    test: pd.DataFrame
    content_free: tuple[str, ...]

    @cached_property
    def key(self) -> str:
        prompts = [
            [relation, prompt.template, prompt.instruction, list(prompt.words.items())]
            for relation, prompt in self.task.formats[self.format].items()
        ]
        data = [rows.to_dict("split") for rows in (self.task.train, self.test)]
        answers = self.task.max_tokens, self.task.top_k
        model = self.model, dict(self.model_settings)
        return fingerprint([model, prompts, answers, self.content_free, data])

    @cached_property
    def parts(self) -> dict[str | None, pd.DataFrame]:
        """The test rows that share a prompt: all, or each relation's."""
        if None in self.task.formats[self.format]:
            return {None: self.test}
        return {str(name): rows for name, rows in self.test.groupby("relation")}


@dataclass(frozen=True, eq=False)
class Run:
    setting: Setting
    examples: Mapping[str | None, list[int]]
    design: str
    seed: int
    order: str | None = None
    pattern: str | None = None

    @cached_property
    def header(self) -> Record:
        """What is known of the run before it is scored."""
        setting, task = self.setting, self.setting.task
        tags = {"task": task.name, "design": self.design, "format": setting.format}
        shots = len(next(iter(self.examples.values())))
        drawn = {"shots": shots, "seed": self.seed, "order": self.order, "pattern": self.pattern}
        return {
            "format_version": FORMAT_VERSION,
            "key": fingerprint([setting.key, list(self.examples.items()), tags, drawn]),
            "setting": setting.key,
            "model": setting.model,
            **{"revision": None, "dtype": None, **setting.model_settings},
            **tags,
            **drawn,
        }

    def job(self, comparison: Comparison) -> RunJob:
        setting, task = self.setting, self.setting.task
        parts, spare = [], []
        for relation, rows in setting.parts.items():
            prompt = task.prompt(self.examples[relation], format=setting.format, relation=relation)
            parts.append((prompt, inputs(rows, prompt)))
        if any(choice.may_read_hidden for choice in comparison.choices):
            drawn = task.draw_spare(SPARE_PER_CLASS, self.seed, self.examples[None])
            spare = list(task.prompt(drawn, format=setting.format).examples)
        record, answers = self.header | self._describe(), (task.max_tokens, task.top_k)
        return RunJob(record, setting.model_settings, parts, spare, *answers, comparison)

    def _describe(self) -> Record:
        setting, task = self.setting, self.setting.task
        test = pd.concat(setting.parts.values())
        prompt = task.formats[setting.format].get(None)
        classes = task.classes

        def coded(labels: "pd.Series[str]") -> list[Any]:
            return [classes.index(label) if classes else label for label in labels]

        return {
            # The templates of relations belong to their dataset, so `format` alone names them.
            "template": prompt and prompt.template,
            "instruction": prompt and prompt.instruction,
            "classes": classes,
            "label_words": [list(words) for words in prompt.words.values()] if prompt else [],
            "content_free_inputs": list(setting.content_free),
            "examples": [
                {"relation": relation, "rows": rows, "labels": coded(task.train["label"].loc[rows])}
                for relation, rows in self.examples.items()
            ],
            "test_rows": test.index.tolist(),
            "relations": None if prompt else test["relation"].tolist(),
            "gold": coded(test["label"]),
        }
