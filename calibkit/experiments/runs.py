"""Score one run, and give its record what each method and estimator needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from calibkit.answering import AnsweringPrompt
from calibkit.calibration import Evidence, prior_shares
from calibkit.defaults import VERSION
from calibkit.errors import CalibkitError, NoRoomError
from calibkit.experiments.results import BOTH, IMPLIED, STORED, Comparison, without_leaks
from calibkit.experiments.store import Record
from calibkit.models import Model
from calibkit.models.cache import CachedModel
from calibkit.prompts import Example, Prompt, Text
from calibkit.scoring import CalibratedPrompt, Scorer

Notes = dict[str, str]
"""Warnings about a run, by their subject. A sweep gives each once."""


@dataclass(frozen=True)
class Run:
    """One prompt and its test rows. It holds only the texts that it needs."""

    record: Record
    """All that is known of it before it is scored."""

    parts: Sequence[tuple[Prompt, list[Text]]]
    """Each prompt with its test inputs: one, or one for each relation."""

    spare: Sequence[Example]
    max_tokens: int | None
    top_k: int


def still_valid(run: Run, stored: Record) -> Record:
    """Give a stored run with the hash of its rows, and without answers learnt from test rows."""
    valid = without_leaks(stored, run.record.get("passed_over"))
    return valid | {"contents": run.record["contents"]}


def complete(
    run: Run, stored: Record | None, comparison: Comparison, model: Model
) -> tuple[Record, Notes]:
    """The run's record, with all that `stored` has and all that it lacks, and any warnings."""
    if any(run.record.get(name) != value for name, value in model.settings.items()):
        raise CalibkitError(
            f"The workers have different versions of {model.name}. Give each the same files, "
            "or name a commit with --revision."
        )
    record, notes = dict(stored or {}), Notes()
    if not stored or comparison.needs_model(stored):
        try:
            score = _classify if run.record["classes"] else _answer
            found = {"fitted": True} | score(run, comparison, model, notes)
        except NoRoomError as error:
            found = {"fitted": False, "reason": str(error)}
        record = run.record | {"versions": _versions()} | found | record
        for part in found.keys() & {"predictions", "trials"}:  # new answers replace stored ones
            record[part] = record[part] | found[part]
    for name in comparison.missing_estimators(record):
        answers = _estimate(name, comparison.estimators[name], run, notes)
        entry = {name: {"fingerprint": comparison.trials[name], "predictions": answers}}
        record["estimators"] = record.get("estimators", {}) | entry
    return record, notes


def _classify(run: Run, comparison: Comparison, model: Model, notes: Notes) -> Record:
    """The scores that the methods read, and the predictions of those that read hidden states."""
    ((prompt, texts),), classes = run.parts, run.record["classes"]
    # A record has no room for hidden states, so they wait on the disk for the next trial.
    cached: Any = CachedModel(model, on_disk=comparison.may_read_hidden)
    scorer, mix = Scorer(cached, prompt), prior_shares(comparison.class_prior, classes)
    scorer.check_room(texts)
    content_free = run.record["content_free_inputs"]
    arrays: Record = {}
    predictions, trials = {}, {}
    # Those that read hidden states go first, so that one pass serves all.
    for method in sorted(
        comparison.methods, key=lambda m: (not m.learns, not m.needs_hidden, not m.own)
    ):
        evidence = Evidence(
            scorer, content_free, method.needs, unlabeled=texts, spare=run.spare, class_prior=mix
        )
        fitted = method.fit(evidence)
        found, read = CalibratedPrompt(scorer, fitted).predict(texts), evidence.computed
        if method.own or fitted.reads_states or read.keys() - {*STORED, *IMPLIED}:
            predictions[comparison.entry(method, classes)] = found.proba.argmax(axis=1).tolist()
        if method.own:
            trials[comparison.entry(method, classes)] = comparison.trials[method.name]
        arrays |= {key: read[name] for name, key in STORED.items() if name in read}
    arrays |= {STORED["content_free"]: evidence.content_free, "log_probs": found.scores}
    if found.warning:
        notes["label words"] = found.warning
    record: Record = {key: np.round(array, 4).tolist() for key, array in arrays.items()}
    record["shortened"] = [run.record["test_rows"][position] for position in found.shortened]
    answers = {"predictions": predictions, "trials": trials}
    return record | {part: found for part, found in answers.items() if found}


def _answer(run: Run, comparison: Comparison, model: Model, notes: Notes) -> Record:
    """Open answers, without and with calibration."""
    predictions, shortened = {method: list[str]() for method in BOTH}, []
    for prompt, texts in run.parts:
        found = AnsweringPrompt.fit(
            model,
            prompt,
            BOTH,
            run.record["content_free_inputs"],
            max_tokens=run.max_tokens,
            top_k=run.top_k,
            typical=texts,
        ).predict(texts)
        rows = run.record["test_rows"][len(predictions["none"]) :]
        shortened += [rows[position] for position in found.shortened]
        for method, answers in found.by_method.items():
            predictions[method] += answers
    return {"shortened": shortened, "predictions": predictions}


def _estimate(name: str, estimator: Any, run: Run, notes: Notes) -> list[Any] | None:
    """An estimator's answers, or None if it needs examples and the run has none."""
    answers: list[str] = []
    for prompt, texts in run.parts:
        X = _as_features(prompt, [text for text, _ in prompt.examples])
        y = np.array([label for _, label in prompt.examples], dtype=object)
        try:
            fresh = clone(estimator)
            fresh.fit(X, y)
        except ValueError as error:
            if len(set(y)) > 1:
                raise CalibkitError(
                    f"The estimator {name!r} could not be fitted: {error}"
                ) from error
            then = "it answers that class" if len(y) else "it has no result"
            notes[name + then] = f"{name} cannot be fitted on one class or none, so {then}."
            if not len(y):
                return None
            answers += [y[0]] * len(texts)
        else:
            answers += map(str, fresh.predict(_as_features(prompt, texts)))
    classes = run.record["classes"]
    if len(answers) != len(run.record["gold"]) or (classes and not set(answers) <= set(classes)):
        raise CalibkitError(
            f"The estimator {name!r} must predict one of the labels that it is fitted on for each "
            f"text, but gave {len(answers)} answers such as {answers[:3]}."
        )
    return [classes.index(answer) if classes else answer for answer in answers]


def _as_features(prompt: Prompt, texts: Sequence[Text]) -> Any:
    """An array of strings, as a vectorizer takes, or a DataFrame if there are several fields."""
    table = pd.DataFrame([prompt.values(text) for text in texts], columns=prompt.fields)
    return table if len(prompt.fields) > 1 else table.to_numpy(dtype=object)[:, 0]


@cache
def _versions() -> Mapping[str, str]:
    return {"calibkit": VERSION} | {name: version(name) for name in ("torch", "transformers")}
