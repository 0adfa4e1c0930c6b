"""Stored runs as DataFrames. Each method's answers are computed again from the stored scores."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibkit.calibration import (
    Calibration,
    ClassPrior,
    Method,
    MissingEvidence,
    Proba,
    choose,
    prior_shares,
)
from calibkit.calibration.evidence import StoredEvidence
from calibkit.errors import CalibkitError, some
from calibkit.experiments.store import Record

Methods = Calibration | Sequence[Calibration]
BOTH = ("none", "contextual")

STORED = {
    "content_free": "content_free_log_probs",
    "random_words": "random_words_log_probs",
    "examples": "example_log_probs",
}
"""The evidence that a record keeps once a method has read it, and under which key."""

IMPLIED = ("unlabeled", "example_labels", "class_prior", "reviewed")
"""The evidence that follows from any record."""

_LACKING = "The stored run lacks it. Run the sweep again with this method and file."
_COPIED = ["task", "model", "shots", "seed", "design", "format", "order", "pattern"]
_SETTINGS = ["revision", "dtype", "setting", "key"]
_MEASURED = ["calibration", "class_prior", "n", "correct", "accuracy", "fitted", "shortened"]
SCALARS = [*_COPIED, *_MEASURED, "chat", "server", *_SETTINGS]
COLUMNS = [*SCALARS, "gold", "predicted", "proba", "record"]


def stored_evidence(record: Record, class_prior: Proba | None) -> StoredEvidence:
    """Give the evidence that a run's record holds."""
    arrays = {name: record[key] for name, key in STORED.items() if key in record} | {
        "unlabeled": record["log_probs"],
        "example_labels": np.array(record["examples"][0]["labels"], dtype=int),
        "class_prior": class_prior,
        "reviewed": None,
    }
    return StoredEvidence(arrays, _LACKING, record["content_free_inputs"])


class Comparison:
    """What a sweep compares: methods, the class prior that all but `none` use, and estimators.

    The user's estimators and methods may have been edited since their answers were stored, so
    those answers count only with `reuse`. A trial is a mark on the answers of one sweep.
    """

    def __init__(
        self,
        calibration: Methods = BOTH,
        class_prior: ClassPrior | None = None,
        estimators: Mapping[str, Any] | None = None,
        reuse: bool = False,
    ) -> None:
        self.methods = [choose(one) for one in several(calibration)]
        self.class_prior, self.estimators = class_prior, dict(estimators or {})
        names = [method.name for method in self.methods] + list(self.estimators)
        self.reuse, self.trials = reuse, dict.fromkeys(names, uuid.uuid4().hex[:8])
        if not names or len(set(names)) < len(names):
            raise CalibkitError("Give one or more calibration methods, each with its own name.")
        # `none` is the baseline beside which a class prior's effect is measured.
        for method in [one for one in self.methods if one.name != "none"] or self.methods:
            method.check_prior(class_prior)
        self.may_read_hidden = any(m.needs_hidden or m.learns or m.own for m in self.methods)

    def check(self, task: str, classes: Sequence[str]) -> None:
        """Refuse what does not apply to a task."""
        others = [method.name for method in self.methods if method.own or method.name not in BOTH]
        if not classes and (others or self.class_prior is not None):
            raise CalibkitError(
                f"{task} has open answers, so {some(others) or 'a class prior'} does not apply. "
                "Use none or contextual."
            )
        prior_shares(self.class_prior, classes)

    def needs_model(self, record: Record) -> bool:
        """Whether a record lacks something that a method needs."""
        try:
            for method in self.methods if record["fitted"] and record["classes"] else []:
                if method.own or not all(_holds(record, need) for need in method.needs):
                    self._predict(record, method, self.reuse)
        except MissingEvidence:
            return True
        return False

    def missing_estimators(self, record: Record) -> list[str]:
        """The estimators that have to answer a run."""
        kept = record.get("estimators", {}) if self.reuse else {}
        return [name for name in self.estimators if record["fitted"] and name not in kept]

    def entry(self, method: Method, classes: Sequence[str]) -> str:
        """The key of a method in a record's `predictions`."""
        name = f"own {method.name}" if method.own else method.name
        return f"{name} {self._prior_name(classes)}".strip()

    def frame(self, records: Iterable[Record], swept: bool = False) -> pd.DataFrame:
        """Give a row for each run and each method or estimator.

        The stored answers of a user's method count only if this comparison has just `swept` them.
        """
        rows = []
        for record in records:
            self.check(record["task"], record["classes"])
            for method in self.methods:
                prior = "" if method.name == "none" else self._prior_name(record["classes"])
                found = self._predict(record, method, swept) if record["fitted"] else (None, None)
                rows.append(_row(record, method.name, prior, *found))
            for name in self.estimators:
                kept = record.get("estimators", {}).get(name, {})
                rows.append(_row(record, name, "", kept.get("predictions")))
        return pd.DataFrame(rows, columns=COLUMNS).astype({"accuracy": float, "correct": "Int64"})

    def _prior_name(self, classes: Sequence[str]) -> str:
        shares = prior_shares(self.class_prior, classes)
        pairs = [] if shares is None else zip(classes, shares, strict=True)
        return ",".join(f"{label}={share:.6g}" for label, share in pairs)

    def _predict(self, record: Record, method: Method, trust_own: bool) -> tuple[Any, Proba | None]:
        """Predictions, and probabilities if the stored scores are enough to give them."""
        kept, entry = record.get("predictions", {}), self.entry(method, record["classes"])
        if entry not in kept and record.get("versions", {}).get("calibkit") == "0.1.0":
            # That version stored a user's method under its name without the module.
            entry = entry.replace(method.name, method.name.rpartition(":")[2], 1)
        if entry in kept and not method.own:
            return kept[entry], None
        evidence = stored_evidence(record, prior_shares(self.class_prior, record["classes"]))
        try:
            proba = method.fit(evidence)(np.array(record["log_probs"]))
            if evidence.lacked:  # the method caught the error, so its answers are not its real ones
                raise MissingEvidence(
                    f"The method {method.name} reads further evidence. {_LACKING}"
                )
        except MissingEvidence as error:
            if entry not in kept:
                raise
            if trust_own:
                return kept[entry], None
            raise MissingEvidence(
                f"{error} The file has the answers of a function named {method.name}, which may "
                f"not be this one. To see those, give calibration={entry!r}."
            ) from None
        return proba.argmax(axis=1), proba


def _holds(record: Record, need: str) -> bool:
    return need in IMPLIED or STORED.get(need) in record


def several(calibration: Any) -> list[Any]:
    """List one method or several. Unlike a set, this takes functions that cannot be hashed."""
    single = isinstance(calibration, str) or not isinstance(calibration, Iterable)
    return [calibration] if single else list(calibration)


def _row(record: Record, name: str, prior: str, predicted: Any, proba: Any = None) -> Record:
    row = {column: record[column] for column in _COPIED + _SETTINGS}
    row |= {"chat": "chat" in record, "server": record.get("server"), "record": record}
    row |= {"calibration": name, "class_prior": prior, "fitted": predicted is not None}
    row |= {"n": len(record["gold"]), "shortened": len(record.get("shortened", []))}
    if predicted is not None:
        row |= {"gold": np.array(record["gold"]), "predicted": np.array(predicted), "proba": proba}
        right = row["gold"] == row["predicted"]
        row |= {"correct": right.sum(), "accuracy": np.average(right, weights=row_weights(record))}
    return row


def row_weights(record: Record) -> Any:
    """What each test row counts for: each relation counts alike, however many facts it has."""
    relations = record.get("relations") or [""] * len(record["gold"])
    _, group, sizes = np.unique(relations, return_inverse=True, return_counts=True)
    return sizes.max() / sizes[group]


def to_frame(
    records: Iterable[Record], calibration: Methods = BOTH, class_prior: ClassPrior | None = None
) -> pd.DataFrame:
    """Records as a DataFrame, with a row for each run and method."""
    return Comparison(calibration, class_prior).frame(records)


def without_leaks(stored: Record, passed_over: list[int] | None) -> Record:
    """Drop the answers that a stored run may have learnt from its own test rows.

    `passed_over` lists the training rows that have a test row's text. A run that does not list them
    had them among its further labelled rows, which only `neighbors` never reads.
    """
    if not passed_over or "passed_over" in stored:
        return stored
    kept = stored.get("predictions", {}).items()
    valid = {entry: answers for entry, answers in kept if entry.split()[0] == "neighbors"}
    return stored | {"predictions": valid, "passed_over": passed_over}
