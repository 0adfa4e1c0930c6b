"""Prompt, model and calibration, as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from calibkit.calibration import (
    ClassPrior,
    Method,
    Scores,
    choose,
    content_free_proba,
    prior_shares,
)
from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, some, warn
from calibkit.estimator import FewShotEstimator, as_inputs, as_labels
from calibkit.files import PathLike
from calibkit.gathering import check_model, gather
from calibkit.models import Model, as_model
from calibkit.prompts import CONTENT_FREE, TEMPLATE, Labels, Prompt
from calibkit.scoring import Scorer


class FewShotClassifier(ClassifierMixin, FewShotEstimator):
    """Classify texts by prompting a language model. No weight is ever changed.

    Parameters
    ----------
    model : a loaded model, or its name or folder.
    chat : put the examples into the model's chat template, as turns.
    template, instruction : see `Prompt`. A DataFrame supplies fields other than `{text}`.
    labels : the classes, or each class's word or synonyms. By default, the values of `y`.
    calibration : "contextual", "none", a later method's name, or a function of the evidence.
    class_prior : each class's share of the data, by name, if you know it.
    content_free : the inputs on which the prompt's bias is measured.
    shots, random_state : draw this many balanced examples in `fit`, instead of using all.

    Attributes
    ----------
    classes_ : the classes, sorted. All columns follow this order.
    content_free_proba_ : the prompt's estimated bias, p_cf.
    prompt_ : the `Prompt`, with its examples.
    """

    def __init__(
        self,
        model: Model | PathLike = DEFAULT_MODEL,
        *,
        chat: bool = False,
        template: str = TEMPLATE,
        labels: Labels | None = None,
        instruction: str = "",
        calibration: str | Method = "contextual",
        class_prior: ClassPrior | None = None,
        content_free: Sequence[str] = CONTENT_FREE,
        shots: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.chat = chat
        self.template = template
        self.labels = labels
        self.instruction = instruction
        self.calibration = calibration
        self.class_prior = class_prior
        self.content_free = content_free
        self.shots = shots
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, unlabeled: Any = ()) -> Self:
        """Make the rows the prompt's examples, in this order, and measure its bias.

        Some methods also read `unlabeled`: texts like those that will be classified.
        """
        choice = choose(self.calibration)
        choice.announce(has_prior=self.class_prior is not None)
        y = as_labels(y)
        prompt = Prompt(self.template, self._words(y), self.instruction)
        examples, spare = self._examples(prompt, X, y, balanced=True)
        prompt, shares = (
            replace(prompt, examples=examples),
            prior_shares(self.class_prior, [*prompt.words]),
        )
        pool = [] if unlabeled is None else as_inputs(unlabeled)
        for row, text in enumerate(pool):
            prompt.values(text, f"Unlabelled row {row} (counted from 0)")
        model = as_model(self.model, chat=self.chat)
        hidden, scorer = check_model(model, [choice]), Scorer(model, prompt)
        scorer.check_room([text for text, _ in examples])
        evidence = gather(
            scorer, self.content_free, unlabeled=pool, spare=spare, class_prior=shares
        )
        fitted, bias = choice.fit(evidence, hidden), content_free_proba(evidence.content_free)
        self._fitted, self._scorer = fitted, scorer
        self.prompt_, self.content_free_proba_ = prompt, bias
        self.classes_ = np.array(list(prompt.words))
        return self

    def predict_proba(self, X: Any) -> Scores:
        contexts = self._contexts(X)
        scores, hidden = self._scorer.read(contexts, self._fitted.wants_hidden)
        warn(self._scorer.mass_warning(contexts, scores))
        return self._fitted(scores, hidden)

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _words(self, y: list[Any]) -> dict[Any, Sequence[str]]:
        labels = list(dict.fromkeys(y)) if self.labels is None else self.labels
        if self.labels is None and len(labels) < 2:
            raise CalibkitError(
                f"The examples show {len(labels)} of the two or more classes needed. "
                "Name them all with `labels`."
            )
        words = Prompt(
            self.template, labels if isinstance(labels, Mapping | str) else as_labels(labels)
        ).words
        try:
            return {label: words[label] for label in sorted(words)}
        except TypeError:
            kinds = some([repr(label) for label in words])
            raise CalibkitError(f"The labels {kinds} mix types. Use only one type.") from None
