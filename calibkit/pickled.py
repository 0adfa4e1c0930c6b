"""Store a user's own function in a saved estimator, without texts, and check its answers."""

import copy
import io
import pickle
import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
from pandas.api.extensions import ExtensionArray

from calibkit.calibration import Calibrator, Evidence, MissingEvidence
from calibkit.errors import CalibkitError
from calibkit.scoring import Scorer

PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
State = dict[str, Any]

TRIAL_ROWS = 64
"""A transform is tried on this many rows of made-up scores, when it is saved and when it loads."""

LONG_TEXT = 12
"""A text of this many characters is also looked for inside longer strings."""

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


class _StringFinder(_Pickler):
    """Go through all that a pickle would hold, and collect its strings."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.pending: list[Any] = []
        self.strings: set[str] = set()
        self.names: set[str] = set()
        """The names that the code uses, which may equal a short text by chance."""

    def persistent_id(self, value: Any) -> str | None:
        """Look at one object. Pickling goes on inside it only if this gives None."""
        if isinstance(value, str):
            self.strings.add(value)
        elif isinstance(value, bytes | bytearray):
            self.strings.add(value.decode(errors="replace"))
        elif isinstance(value, CodeType):
            self.names |= {value.co_name, *value.co_names, *value.co_varnames, *value.co_freevars}
        elif isinstance(value, np.ndarray | np.generic | ExtensionArray):
            # An array packs its strings together, so they are looked at one by one instead.
            if value.dtype.kind in "OSTUV":
                self.pending.append(value.tolist())
            return "an array"
        return None


def pack(function: Any, private: Sequence[str]) -> State:
    """Pickle a function, unless it holds a `private` text. Note the Python if it has bytecode."""
    if (text := _text_inside(function, private)) is not None:
        raise CalibkitError(
            f"Your method refers to texts that are not in the prompt, such as {text[:40]!r}, "
            "and they would be saved with it. Have it read them through the evidence, or "
            "import it from a module."
        )
    file = io.BytesIO()
    _Pickler(file).dump(function)
    content = file.getvalue()
    return {"pickle": content, "python": PYTHON if b"CodeType" in content else None}


def _text_inside(function: Any, texts: Sequence[str]) -> str | None:
    """Find one of the texts that the function's pickle would hold."""
    finder = _StringFinder()
    finder.pending.append(function)
    while finder.pending:
        finder.dump(finder.pending.pop())
    strings = finder.strings - finder.names
    joined = "\0".join(strings)
    for text in texts:
        if text in strings or (len(text) >= LONG_TEXT and text in joined):
            return text
    return None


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

    def packed_with_answers() -> State:
        packed = pack(calibrator.transform, private)
        # A copy is tried, because a transform may change as it is called.
        twin = Calibrator(calibrator.name, unpack(packed))
        return packed | {"inputs": inputs, "proba": twin(*inputs)}

    try:
        packed = packed_with_answers()
    except MissingEvidence:
        calibrator(*inputs)  # it reads some of the evidence only now
        packed = packed_with_answers()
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
