"""What the classifier and the generator share: taking users' rows, and choosing examples."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from calibkit.errors import CalibkitError, some, warn
from calibkit.prompts import Prompt, Text
from calibkit.scoring import Scorer


class NotFitted(CalibkitError, NotFittedError):
    pass


class FewShotEstimator(BaseEstimator):
    shots: int | None
    random_state: int | None
    prompt_: Prompt
    _scorer: Scorer

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def _examples(
        self, prompt: Prompt, X: Any, labels: list[Any], balanced: bool
    ) -> tuple[list[tuple[Text, Any]], list[tuple[Text, Any]]]:
        """All the rows or a seeded draw of `shots`, and the rest. Every row is checked."""
        texts = as_inputs(X)
        if len(texts) != len(labels):
            raise CalibkitError(
                f"There are {len(texts)} texts but {len(labels)} labels. Pair them."
            )
        for row, (text, label) in enumerate(zip(texts, labels, strict=True)):
            prompt.example(text, label, f"Row {row} (counted from 0)")
        rows: Sequence[int] = range(len(texts))
        if self.shots is not None:
            if not isinstance(self.shots, Integral) or not 0 <= self.shots <= len(texts):
                raise CalibkitError(
                    f"shots is {self.shots!r}, but fit was given {len(texts)} rows. "
                    "Give a whole number no larger than that, or None to use them all."
                )
            classes = labels if balanced else [0] * len(labels)
            rows = draw_balanced(classes, self.shots, self.random_state)
        rest = sorted(set(range(len(texts))) - set(rows))
        return [(texts[n], labels[n]) for n in rows], [(texts[n], labels[n]) for n in rest]

    def _contexts(self, X: Any) -> list[str]:
        if not hasattr(self, "prompt_"):
            raise NotFitted("Call fit first. fit([], []) gives a prompt with no examples.")
        contexts, shortened = self._scorer.contexts(as_inputs(X))
        if shortened:
            warn(
                f"Shortened to fit the model's {self._scorer.model.window:,} tokens: "
                f"rows {some(shortened, 50)} (counted from 0)."
            )
        return contexts


def draw_balanced(labels: Sequence[Any], count: int, seed: Any) -> list[int]:
    """Row numbers, as evenly spread over the classes as can be, in random order."""
    random = check_random_state(seed)
    shuffled = pd.Series(list(labels), dtype=object).sample(frac=1, random_state=random)
    turns = shuffled.groupby(shuffled, sort=False).cumcount().sort_values(kind="stable")
    return [int(row) for row in random.permutation(turns.index[:count])]


def as_inputs(X: Any) -> list[Text]:
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            raise CalibkitError("Two columns have the same name. Rename or drop one.")
        return X.rename(columns=str).to_dict("records")  # type: ignore[return-value]
    return _column(X, "texts")


def as_labels(y: Any) -> list[Any]:
    """Plain Python values. pandas turns whole numbers into floats, so turn those back."""
    labels = [
        label.item() if isinstance(label, np.generic) else label for label in _column(y, "labels")
    ]
    for row, label in enumerate(labels):
        if not pd.api.types.is_scalar(label) or pd.isna(label):
            raise CalibkitError(
                f"Row {row} (counted from 0) has the label {label!r}. "
                "Give each example one label, or drop it."
            )
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]


def _column(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise CalibkitError(
            f"Give the {what} as a list, an array or a Series, not a {type(values).__name__}."
        )
    if getattr(values, "shape", ())[1:] == (1,):
        return list(np.asarray(values, dtype=object)[:, 0])
    return list(values)
