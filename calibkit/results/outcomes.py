"""What each calibration method makes of a stored run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from calibkit.calibration import (
    Choice,
    ClassPrior,
    Evidence,
    Method,
    MissingEvidence,
    Scores,
    choose,
    prior_shares,
)
from calibkit.calibration.evidence import check_unlabeled
from calibkit.errors import CalibkitError, some
from calibkit.results.store import Record

Methods = str | Method | Sequence[str | Method]
BOTH = ("none", "contextual")

STORED = {
    "content_free": "content_free_log_probs",
    "random_words": "random_words_log_probs",
    "examples": "example_log_probs",
}
"""The evidence that a record keeps once a method has read it, and under which key."""

_LACK = "The stored run lacks it. Run the sweep again with this method and the same file."


@dataclass(frozen=True)
class Comparison:
    """The methods to compare, and the class prior that all but `none` use."""

    choices: tuple[Choice, ...]
    class_prior: ClassPrior | None

    @classmethod
    def of(cls, calibration: Methods, class_prior: ClassPrior | None = None) -> "Comparison":
        single = isinstance(calibration, str) or callable(calibration)
        choices = tuple(map(choose, [calibration] if single else calibration))  # type: ignore[arg-type]
        if not choices or len({choice.name for choice in choices}) < len(choices):
            raise CalibkitError("Give one or more calibration methods, each with its own name.")
        if class_prior is not None and [choice.name for choice in choices] == ["none"]:
            choices[0].announce(has_prior=True)
        return cls(choices, class_prior)

    def check(self, task: str, classes: Sequence[str]) -> None:
        """Refuse what does not apply to a task."""
        others = [choice.name for choice in self.choices if choice.own or choice.name not in BOTH]
        others += ["a class prior"] * (self.class_prior is not None)
        if others and not classes:
            raise CalibkitError(
                f"{task} has open answers, so {some(others)} does not apply. "
                "Use none or contextual."
            )
        prior_shares(self.class_prior, classes)

    def prior_name(self, classes: Sequence[str]) -> str:
        """The class prior in one spelling, or an empty string."""
        shares = prior_shares(self.class_prior, classes)
        pairs = [] if shares is None else zip(classes, shares, strict=True)
        return ",".join(f"{label}={share:.6g}" for label, share in pairs)

    def entry(self, choice: Choice, classes: Sequence[str]) -> str:
        """The key of a method in a record's `predictions`."""
        function = getattr(choice.function, "__name__", choice.name)
        return f"{'own ' * choice.own}{function} {self.prior_name(classes)}".strip()

    def predict(self, record: Record, choice: Choice) -> tuple[Any, Scores | None]:
        """Predictions, and probabilities if the stored scores are enough to give them."""
        self.check(record["task"], record["classes"])
        stored = record.get("predictions", {}).get(self.entry(choice, record["classes"]))
        if stored is not None and not choice.own:
            return np.array(stored), None
        try:
            proba = self._recompute(record, choice)
        except MissingEvidence:
            if stored is None:
                raise
            return np.array(stored), None
        return proba.argmax(axis=1), proba

    def needs_model(self, record: Record) -> bool:
        """Whether the record lacks something. A user's own method may have been edited since."""
        if not record["fitted"] or not record["classes"]:
            return False
        try:
            for choice in self.choices:
                (self._recompute if choice.own else self.predict)(record, choice)
        except MissingEvidence:
            return True
        return False

    def _recompute(self, record: Record, choice: Choice) -> Scores:
        scores = np.array(record["log_probs"])

        def unlabeled() -> Scores:
            check_unlabeled(*scores.shape)
            return scores

        evidence = Evidence(
            _lack=_LACK,
            unlabeled=unlabeled,
            example_labels=lambda: np.array(record["examples"][0]["labels"], dtype=int),
            class_prior=partial(prior_shares, self.class_prior, record["classes"]),
            **{name: partial(record.get, key) for name, key in STORED.items() if key in record},
        )
        return choice.fit(evidence)(scores)
