"""Save an estimator as data, and load it again. See docs/formats.md."""

from collections.abc import Sequence
from dataclasses import fields

from calibkit.answering import AnsweringPrompt
from calibkit.calibration import TRANSFORMS, Fitted
from calibkit.errors import CalibkitError
from calibkit.migrations.estimators import from_format_1, on_shared_prefix
from calibkit.models import from_record, to_record
from calibkit.pickled import State, pack, pack_transform, unpack, unpack_transform
from calibkit.prompts import Prompt
from calibkit.scoring import CalibratedPrompt, Scorer

FORMAT_VERSION = 3


def store(attributes: State) -> State:
    """Turn an estimator's attributes into a record of plain values and arrays."""
    record: State = attributes | {"format_version": FORMAT_VERSION}
    record["model"] = to_record(record["model"])
    private = record.pop("_private_texts", ())
    if callable(record["calibration"]):
        record["calibration"] = pack(record["calibration"], private)
    if predictor := record.pop("_predictor", None):
        scorer, prompt = predictor.scorer, record.pop("prompt_")
        # A row of a DataFrame has other columns too, which the prompt does not show.
        shown = [(x if isinstance(x, str) else prompt.values(x), y) for x, y in prompt.examples]
        record["_fitted"] = {
            "model": to_record(scorer.model),
            "prompt": (prompt.template, prompt.labels, prompt.instruction, shown),
            "scorer": (scorer.answer_tokens, scorer.scores_labels),
            **_store_method(predictor, private),
        }
    return record


def _store_method(predictor: CalibratedPrompt | AnsweringPrompt, private: Sequence[str]) -> State:
    if isinstance(predictor, AnsweringPrompt):
        return {"biases": predictor.biases, "top_k": predictor.top_k}
    name, transform = predictor.fitted.name, predictor.fitted.transform
    if TRANSFORMS.get(kind := type(transform).__name__) is not type(transform):
        return {
            "method": name,
            "function": pack_transform(predictor.fitted, predictor.scorer, private),
        }
    arrays = {field.name: getattr(transform, field.name) for field in fields(TRANSFORMS[kind])}
    return {"method": name, "transform": kind, "arrays": arrays}


def restore(record: State) -> State:
    """Turn a record of any version back into an estimator's attributes."""
    attributes = dict(record)
    version = attributes.pop("format_version", 1)
    if version > FORMAT_VERSION:
        raise CalibkitError("This estimator was saved by a newer calibkit. Upgrade to load it.")
    if version == 1:
        return on_shared_prefix(from_format_1(attributes))
    attributes["model"] = from_record(record["model"])
    if isinstance(record["calibration"], dict):
        attributes["calibration"] = unpack(record["calibration"])
    if fitted := attributes.pop("_fitted", None):
        scorer = Scorer(from_record(fitted["model"]), Prompt(*fitted["prompt"]), *fitted["scorer"])
        attributes |= {"_predictor": _restore_method(scorer, fitted), "prompt_": scorer.prompt}
    return on_shared_prefix(attributes) if version == 2 else attributes


def _restore_method(scorer: Scorer, fitted: State) -> CalibratedPrompt | AnsweringPrompt:
    if "biases" in fitted:
        return AnsweringPrompt(scorer, fitted["biases"], fitted["top_k"])
    if "function" in fitted:
        return CalibratedPrompt(scorer, unpack_transform(fitted["method"], fitted["function"]))
    transform = TRANSFORMS[fitted["transform"]](**fitted["arrays"])
    return CalibratedPrompt(scorer, Fitted(fitted["method"], transform))
