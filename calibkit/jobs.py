"""Score one run. A job holds only the texts that it needs, so that it can travel to a worker."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from calibkit import __version__
from calibkit.cache import Cache
from calibkit.calibration import prior_shares
from calibkit.errors import CalibkitError, NoRoomError
from calibkit.gathering import check_model, gather
from calibkit.models import Model
from calibkit.prompts import Prompt, Text
from calibkit.results import Record
from calibkit.results.outcomes import STORED, Comparison
from calibkit.scoring import Reading, Scorer

Job = Callable[[Model], Any]
Machines = Callable[[Iterable[Job]], Iterator[Any]]
"""Calls each job with the model, and gives the results as they finish."""


@dataclass(frozen=True)
class RunJob:
    record: Record
    """All that is known before scoring."""

    model_settings: Mapping[str, str]
    parts: Sequence[tuple[Prompt, list[Text]]]
    """Each prompt with its test inputs: one, or one for each relation."""

    spare: Sequence[tuple[Text, Any]]
    max_tokens: int
    top_k: int
    comparison: Comparison

    def __call__(self, model: Model) -> tuple[Record, str | None]:
        """The run's record, and a warning about its label words if one is due."""
        if model.settings != self.model_settings:
            raise CalibkitError(
                f"The workers have different versions of {model.name}. Give each the same files, "
                "or name a commit with --revision."
            )
        record = self.record | {"versions": _versions()}
        try:
            found, warning = self._score(model)
        except NoRoomError as error:
            return record | {"fitted": False, "reason": str(error)}, None
        return record | {"fitted": True} | found, warning

    def _score(self, model: Model) -> tuple[Record, str | None]:
        ready, shortened, rows = [], [], self.record["test_rows"]
        for prompt, texts in self.parts:
            scorer = Scorer(model, prompt, self.max_tokens)
            scorer.check_room(texts)
            contexts, positions = scorer.contexts(texts)
            ready.append((scorer, contexts))
            shortened += [rows[position] for position in positions]
            rows = rows[len(texts) :]
        if self.record["classes"]:
            found, warning = self._classify(*ready[0])
            return {"shortened": shortened} | found, warning
        answers: list[list[str]] = []
        for scorer, contexts in ready:
            bias = scorer.first_token_bias(self.record["content_free_inputs"])
            answers += scorer.answers(contexts, [None, bias], self.top_k)
        plain, calibrated = map(list, zip(*answers, strict=True))
        predictions = {"none": plain, "contextual": calibrated}
        return {"shortened": shortened, "predictions": predictions}, None

    def _classify(self, scorer: Scorer, contexts: list[str]) -> tuple[Record, str | None]:
        """The scores that the methods read, and the predictions of those that read more."""
        comparison, classes = self.comparison, self.record["classes"]
        hidden = check_model(scorer.model, comparison.choices)
        # A record has no room for hidden states, so they wait in the cache for the next trial.
        scorer.cache = Cache("scores") if hidden else None

        @cache
        def test() -> Reading:
            return scorer.read(contexts, hidden)

        evidence = gather(
            scorer,
            self.record["content_free_inputs"],
            unlabeled=self.parts[0][1],
            spare=self.spare,
            class_prior=prior_shares(comparison.class_prior, classes),
            read_unlabeled=test,
        )
        predictions, used = {}, {"content_free"}
        # A user's own method goes first: it may ask for what the model lacks.
        for choice in sorted(comparison.choices, key=lambda choice: not choice.own):
            fitted = choice.fit(evidence, hidden_states=hidden)
            used |= evidence.used
            if fitted.wants_hidden or any(name.endswith("_hidden") for name in evidence.used):
                answers = fitted(*test()).argmax(axis=1).tolist()
                predictions[comparison.entry(choice, classes)] = answers
        arrays = {key: getattr(evidence, name) for name, key in STORED.items() if name in used}
        arrays["log_probs"] = test().scores
        found = {key: np.round(array, 4).tolist() for key, array in arrays.items()}
        found |= {"predictions": predictions} if predictions else {}
        return found, scorer.mass_warning(contexts, test().scores)


@cache
def _versions() -> dict[str, str]:
    return {"calibkit": __version__} | {name: version(name) for name in ("torch", "transformers")}
