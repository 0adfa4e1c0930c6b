"""One run: a prompt's examples, its test rows, and the record that scoring them gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from calibkit import __version__
from calibkit.cache import Cache
from calibkit.calibration import prior_shares
from calibkit.errors import NoRoomError
from calibkit.files import fingerprint
from calibkit.gathering import SPARE_PER_CLASS, check_model, gather
from calibkit.models import Model
from calibkit.results import FORMAT_VERSION, Record
from calibkit.results.outcomes import STORED, Comparison
from calibkit.scoring import Reading, Scorer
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

    def score(self, model: Model, comparison: Comparison) -> tuple[Record, str | None]:
        """The run's record, and a warning about its label words if one is due."""
        setting, task = self.setting, self.setting.task
        scorers = {
            relation: Scorer(
                model, task.prompt(rows, format=setting.format, relation=relation), task.max_tokens
            )
            for relation, rows in self.examples.items()
        }
        record = self.header | self._describe()
        contexts, shortened = {}, []
        try:
            for relation, rows in setting.parts.items():
                texts = inputs(rows, scorers[relation].prompt)
                scorers[relation].check_room(texts)
                contexts[relation], positions = scorers[relation].contexts(texts)
                shortened += rows.index[positions].tolist()
        except NoRoomError as error:
            return record | {"fitted": False, "reason": str(error)}, None
        record |= {"fitted": True, "shortened": shortened}
        if record["classes"]:
            found, warning = self._classify(scorers[None], contexts[None], comparison)
            return record | found, warning
        answers: list[list[str]] = []
        for relation in setting.parts:
            bias = scorers[relation].first_token_bias(setting.content_free)
            answers += scorers[relation].answers(contexts[relation], [None, bias], task.top_k)
        plain, calibrated = map(list, zip(*answers, strict=True))
        return record | {"predictions": {"none": plain, "contextual": calibrated}}, None

    def _classify(
        self, scorer: Scorer, contexts: list[str], comparison: Comparison
    ) -> tuple[Record, str | None]:
        """The scores that the methods read, and the predictions of those that read more."""
        setting, task = self.setting, self.setting.task
        hidden = check_model(scorer.model, comparison.choices)
        # A record has no room for hidden states, so they wait in the cache for the next trial.
        scorer.cache = Cache("scores") if hidden else None

        @cache
        def test() -> Reading:
            return scorer.read(contexts, hidden)

        spare = task.draw_spare(SPARE_PER_CLASS, self.seed, self.examples[None])
        evidence = gather(
            scorer,
            setting.content_free,
            unlabeled=inputs(setting.test, scorer.prompt),
            spare=task.prompt(spare, format=setting.format).examples,
            class_prior=prior_shares(comparison.class_prior, task.classes),
            read_unlabeled=test,
        )
        predictions, used = {}, {"content_free"}
        # A user's own method goes first: it may ask for what the model lacks.
        for choice in sorted(comparison.choices, key=lambda choice: not choice.own):
            fitted = choice.fit(evidence, hidden_states=hidden)
            used |= evidence.used
            if fitted.wants_hidden or any(name.endswith("_hidden") for name in evidence.used):
                answers = fitted(*test()).argmax(axis=1).tolist()
                predictions[comparison.entry(choice, task.classes)] = answers
        arrays = {key: getattr(evidence, name) for name, key in STORED.items() if name in used}
        arrays["log_probs"] = test().scores
        found = {key: np.round(array, 4).tolist() for key, array in arrays.items()}
        found |= {"predictions": predictions} if predictions else {}
        return found, scorer.mass_warning(contexts, test().scores)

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
            "versions": _versions(),
        }


@cache
def _versions() -> dict[str, str]:
    return {"calibkit": __version__} | {name: version(name) for name in ("torch", "transformers")}
