"""What a calibration method may know."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibkit.errors import CalibkitError, unknown

Scores = NDArray[np.float64]
Transform = Callable[..., Scores]
"""Label scores to probabilities. With a parameter named `hidden`, it also gets hidden states."""


class MissingEvidence(CalibkitError):
    """A method read an array that cannot be had."""


class Evidence:
    """A bundle of arrays, each computed when it is first read. It never holds test labels.

    Scores have a row for each text and a column for each class. Labels are column numbers.
    """

    content_free: Scores
    """Scores of the content-free inputs."""

    random_words: Scores
    """Scores of 20 texts of average length, made of words drawn from the unlabelled texts."""

    examples: Scores
    """Scores of the prompt's examples, each with itself left out of the prompt."""

    example_labels: NDArray[np.int64]
    unlabeled: Scores
    unlabeled_hidden: Scores
    """The last hidden state of each unlabelled text, at the position where the answer is read."""

    spare_hidden: Scores
    """The same for the labelled texts that are not in the prompt."""

    spare_labels: NDArray[np.int64]
    class_prior: Scores | None
    """Each class's share of the data if the user has stated it, and otherwise None."""

    def __init__(self, *, _lack: str = "", **sources: Callable[[], Any]) -> None:
        self._sources, self._lack = {"class_prior": lambda: None} | sources, _lack
        self._values: dict[str, Any] = {}
        self.used: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in Evidence.__annotations__:
            raise unknown("evidence", name, Evidence.__annotations__)
        if name not in self._values:
            try:
                if name not in self._sources:
                    raise MissingEvidence(self._lack)
                self._values[name] = self._sources[name]()
            except MissingEvidence as error:
                raise MissingEvidence(
                    f"The calibration method reads `{name}`, which cannot be had here. {error}"
                ) from None
        self.used.add(name)
        value = self._values[name]
        return None if value is None else np.array(value)  # a copy: several methods may read it


Method = Callable[[Evidence], Transform]


def check_unlabeled(count: int, classes: int) -> None:
    least = max(10, 2 * classes)
    if count < least:
        raise MissingEvidence(
            f"It needs at least {least} unlabelled texts, and better {10 * least}, but has "
            f"{count}. Give more (to fit, as unlabeled=), or use contextual, which needs none."
        )
