"""Open answers: the first token calibrated, the rest greedy."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, unknown
from calibkit.estimator import FewShotEstimator, as_labels
from calibkit.files import PathLike
from calibkit.models import Model, as_model, require_generation
from calibkit.prompts import CONTENT_FREE, Prompt
from calibkit.scoring import Scorer


class FewShotGenerator(FewShotEstimator):
    """Answer with a few words, by prompting a language model.

    Parameters are those of `FewShotClassifier`, without `labels`, and:

    max_tokens : an answer ends at a line break, or is cut after this many tokens.
    top_k : how many of the likeliest first tokens calibration chooses among.
    """

    def __init__(
        self,
        model: Model | PathLike = DEFAULT_MODEL,
        *,
        chat: bool = False,
        template: str = "Text: {text}\nAnswer: {label}",
        instruction: str = "",
        calibration: str = "contextual",
        content_free: Sequence[str] = CONTENT_FREE,
        max_tokens: int = 5,
        top_k: int = 100,
        shots: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.chat = chat
        self.template = template
        self.instruction = instruction
        self.calibration = calibration
        self.content_free = content_free
        self.max_tokens = max_tokens
        self.top_k = top_k
        self.shots = shots
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Make the rows the prompt's examples, in this order, and measure its bias."""
        if self.calibration not in ("none", "contextual"):
            raise unknown("method for open answers,", self.calibration, ("none", "contextual"))
        if not all(isinstance(n, Integral) and n > 0 for n in (self.max_tokens, self.top_k)):
            raise CalibkitError("max_tokens and top_k must be whole numbers of 1 or more.")
        prompt = Prompt(self.template, None, self.instruction)
        examples, _ = self._examples(prompt, X, _answers(y), balanced=False)
        prompt = replace(prompt, examples=examples)
        model = require_generation(as_model(self.model, chat=self.chat), "FewShotGenerator")
        scorer = Scorer(model, prompt, self.max_tokens)
        scorer.check_room([text for text, _ in prompt.examples])
        calibrated = self.calibration == "contextual"
        self._bias = scorer.first_token_bias(self.content_free) if calibrated else None
        self._scorer, self.prompt_ = scorer, prompt
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Each input's answer, stripped. It is empty if the model starts with a line break."""
        contexts = self._contexts(X)
        answers = self._scorer.answers(contexts, [self._bias], self.top_k)
        return np.array([answer for (answer,) in answers], dtype=object)

    def score(self, X: Any, y: Any) -> float:
        """The share of exact matches. An empty answer is always wrong."""
        predicted, gold = self.predict(X), _answers(y)
        if len(predicted) != len(gold) or not gold:
            raise CalibkitError(
                f"There are {len(predicted)} texts and {len(gold)} answers to score."
            )
        return float(np.mean((predicted == np.array(gold, dtype=object)) & (predicted != "")))


def _answers(y: Any) -> list[str]:
    return [str(answer).strip() for answer in as_labels(y)]
