"""What a calibration method may know."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from calibkit.errors import CalibkitError, some

Scores = NDArray[np.float64]
Transform = Callable[[Scores], Scores]


class Evidence:
    """A bundle of arrays, each computed when it is first read. It never holds test labels.

    `content_free` has the label scores of the content-free inputs, a row for each.
    """

    def __init__(self, **sources: Callable[[], Scores]) -> None:
        self._sources = sources

    def __getattr__(self, name: str) -> Scores:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._sources:
            raise CalibkitError(
                f"The calibration method reads `{name}`, which cannot be had here. "
                f"Choose a method that needs only {some(list(self._sources))}."
            )
        value = self._sources[name]()
        setattr(self, name, value)
        return value


Method = Callable[[Evidence], Transform]
