"""Store a user's own function in a saved estimator, without texts, and check its answers."""

import copy
import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from calibkit.calibration import Calibrator, Evidence, MissingEvidence
from calibkit.errors import CalibkitError
from calibkit.scoring import Scorer

PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
State = dict[str, Any]

TRIAL_ROWS = 64
"""A transform is tried on this many rows of made-up scores, when it is saved and when it loads."""

_NO_MODEL = (
    "A saved classifier keeps only the arrays that its method has read. Do all scoring in the "
    "method itself, before it returns the transform."
)


class _Pickler(cloudpickle.Pickler):
    """Pickle the evidence as the arrays that were read from it. The rest is the user's texts."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Scorer):
            raise CalibkitError(f"Your method keeps the evidence's scorer. {_NO_MODEL}")
        if type(value) is Evidence:
            return copy.copy, (value.without_texts(_NO_MODEL),)
        return super().reducer_override(value)


def pack(function: Any, private: Sequence[str]) -> State:
    """Pickle a function, unless it holds a `private` text. Note the Python if it has bytecode."""
    _Pickler(file := io.BytesIO()).dump(function)
    content = file.getvalue()
    for text in private:
        # NumPy keeps its strings in UTF-32. A short text may match a name in the code by chance.
        spellings = (text.encode(codec, "replace") for codec in ("utf-8", "utf-32-le"))
        if len(text) >= 12 and any(spelling in content for spelling in spellings):
            raise CalibkitError(
                f"Your method refers to texts that are not in the prompt, such as {text[:40]!r}, "
                "and they would be saved with it. Have it read them through the evidence, or "
                "import it from a module."
            )
    return {"pickle": content, "python": PYTHON if b"CodeType" in content else None}


def unpack(packed: State) -> Any:
    """Give back the function that `pack` stored."""
    if packed["python"] not in (None, PYTHON):
        raise other_python(packed["python"])
    try:
        return pickle.loads(packed["pickle"])
    except (ImportError, AttributeError) as error:
        raise CalibkitError(
            f"This estimator needs your own calibration code, which cannot be imported: {error}. "
            "Put it back, or fit again."
        ) from error


def other_python(saved_by: str) -> CalibkitError:
    """Make the error for bytecode that this Python cannot run."""
    return CalibkitError(
        f"This estimator holds your own calibration function as bytecode of {saved_by}, which "
        f"{PYTHON} cannot run. Load it under the Python that saved it, or fit it again here."
    )


def pack_transform(calibrator: Calibrator, scorer: Scorer, private: Sequence[str]) -> State:
    """Pickle a user's transform, with some inputs and the probabilities that it gives for them.

    A pickle only names what it imports, and that code may be edited before the file is loaded.
    """
    inputs = _trial_inputs(scorer, calibrator.reads_states)
    # A copy is tried, because a transform may change as it is called.
    try:
        proba = Calibrator(calibrator.name, unpack(packed := pack(calibrator.transform, private)))(
            *inputs
        )
    except MissingEvidence:
        calibrator(*inputs)  # it reads some of the evidence only now
        proba = Calibrator(calibrator.name, unpack(packed := pack(calibrator.transform, private)))(
            *inputs
        )
    packed |= {"inputs": inputs, "proba": proba}
    if not _answers_as_saved(calibrator.name, packed):
        raise CalibkitError(
            f"Your method {calibrator.name} gives other probabilities each time, so a saved "
            "classifier could not be checked. Give it a seeded random generator of its own."
        )
    return packed


def unpack_transform(name: str, packed: State) -> Calibrator:
    """Give back a transform, unless it now answers otherwise. Format 2 has nothing to check by."""
    if "proba" in packed and not _answers_as_saved(name, packed):
        raise CalibkitError(
            f"Your method {name} now gives other probabilities than when this classifier was "
            "saved, so some code that it calls has changed. Put that code back, or fit again."
        )
    return Calibrator(name, unpack(packed))


def _answers_as_saved(name: str, packed: State) -> bool:
    return np.allclose(
        Calibrator(name, unpack(packed))(*packed["inputs"]), packed["proba"], atol=1e-4
    )


def _trial_inputs(scorer: Scorer, states: bool) -> tuple[Any, ...]:
    """Make up scores from near even to very sure. States come from the prompt's own texts."""
    random, prompt = np.random.RandomState(0), scorer.prompt
    scales = np.geomspace(0.1, 8, TRIAL_ROWS)[:, None]
    scores = -scales * random.exponential(size=(TRIAL_ROWS, len(prompt.words)))
    scores -= np.log(len(prompt.words))
    if not states:
        return (scores,)
    reading = scorer.read(
        [*prompt.content_free(), *(text for text, _ in prompt.examples[:5])], True
    )
    return (
        scores[:: TRIAL_ROWS // 8][: len(reading.scores)],
        reading.last_state,
        reading.layer_states,
    )
