"""Fit and predict. `CalibratedPrompt` is the one path, and the estimators put it behind `fit`."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from joblib import wrap_non_picklable_objects
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from calibkit import automatic
from calibkit.answering import AnsweringPrompt
from calibkit.calibration import (
    Calibration,
    ClassPrior,
    Method,
    Scores,
    choose,
    content_free_proba,
    prior_shares,
)
from calibkit.calibration.probe import Probe
from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, some, unknown, warn, whole_number
from calibkit.files import PathLike
from calibkit.models import Model, as_model, require_generation, reveals_states
from calibkit.prompts import CONTENT_FREE, TEMPLATE, Labels, Prompt, Text, canonical, spellings
from calibkit.sampling import draw_balanced
from calibkit.scoring import Example, Scorer, gather

ROWS_AT_A_TIME = 512
"""Only so many inputs' prompts and hidden states are in memory together."""


class Predictions(NamedTuple):
    """For each input, the label scores and the calibrated probabilities."""

    scores: Scores
    proba: Scores
    shortened: list[int]
    """The positions of the inputs that were cut to fit the window."""

    warning: str | None
    """Set if the label words hold almost none of the model's probability."""


def check_model(model: Model, method: Method) -> None:
    """Refuse, before any work, a method that needs hidden states of a model that hides them."""
    if method.needs_hidden and not reveals_states(model):
        raise method.no_hidden()


class CalibratedPrompt:
    """A prompt on a model, with a calibration method fitted to it.

    The estimators, sweeps, `classify`, `diagnose` and the widgets all predict through this.
    `typical` are inputs for which the prompt must leave room. See `Scorer` and `gather` too.
    """

    def __init__(
        self,
        model: Model,
        prompt: Prompt,
        method: Method,
        content_free: Sequence[str] = CONTENT_FREE,
        *,
        typical: Sequence[Text] = (),
        unlabeled: Sequence[Text] = (),
        scored: bool = True,
        **more: Any,
    ) -> None:
        check_model(model, method)
        self.scorer = Scorer(model, prompt, scored=scored)
        self.scorer.check_room(typical)
        hidden = reveals_states(model) and (method.needs_hidden or method.learns or method.own)
        if "unlabeled_hidden" in method.needs:
            unlabeled = automatic.bounded(unlabeled, 0)
        self.evidence = gather(
            self.scorer, content_free, unlabeled=unlabeled, hidden=hidden, **more
        )
        self.fitted = method.fit(self.evidence, hidden)
        # A cached model then has the states ready for the day when there are labels to learn from.
        self._reads = self.fitted.wants | ({"states"} if method.learns else set())

    @property
    def left_out(self) -> Scores | None:
        """If the method has learnt from labels, each one's probabilities from a fit without it."""
        transform = self.fitted.transform
        return transform.left_out if isinstance(transform, Probe) else None

    def predict(self, inputs: Sequence[Text]) -> Predictions:
        """Render each input's prompt, score the labels, and calibrate."""
        parts, shortened, warning = [], [], None
        for start in range(0, len(inputs) or 1, ROWS_AT_A_TIME):
            contexts, cut = self.scorer.contexts(inputs[start : start + ROWS_AT_A_TIME], start)
            reading = self.scorer.read(contexts, "hidden" in self._reads, "states" in self._reads)
            parts.append((reading.scores, self.fitted(*reading)))
            shortened += cut
            warning = warning or self.scorer.mass_warning(contexts, reading.scores)
        scores, proba = map(np.concatenate, zip(*parts, strict=True))
        return Predictions(scores, proba, shortened, warning)


class NotFitted(CalibkitError, NotFittedError):
    """`predict` was called before `fit`."""


class _FewShot(BaseEstimator):
    """What the two estimators share: taking users' rows, and choosing the examples."""

    model: Model | PathLike
    shots: int | None
    random_state: int | None
    prompt_: Prompt

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))  # not through __getstate__, which wraps the method
        twin.__dict__ = dict(vars(self))
        return twin

    def __getstate__(self) -> Any:
        # A method is often a lambda or returns one, which only cloudpickle can store.
        state = dict(super().__getstate__())
        for name in state.keys() & {"calibration", "_calibrated"}:
            state[name] = wrap_non_picklable_objects(state[name], keep_wrapper=False)
        return state

    def _split(
        self,
        prompt: Prompt,
        X: Any,
        y: list[Any],
        strata: list[Any],
        default: Callable[[list[Example]], Sequence[int]],
    ) -> tuple[Prompt, list[Example]]:
        """The prompt with `shots` or the `default` rows, and the rest. All are checked."""
        texts = _as_inputs(X)
        if len(texts) != len(y):
            raise CalibkitError(f"There are {len(texts)} texts but {len(y)} labels. Pair them.")
        examples = list(zip(texts, y, strict=True))
        for row, example in enumerate(examples):
            prompt.example(*example, f"Row {row} (counted from 0)")
        if self.shots is None:
            rows = default(examples)
        else:
            if whole_number("shots", self.shots, 0) > len(y):
                raise CalibkitError(
                    f"shots is {self.shots}, but fit was given {len(y)} rows. "
                    "Give a number no larger than that, or None to use them all."
                )
            rows = draw_balanced(strata, self.shots, self.random_state)
        rest = [examples[row] for row in sorted(set(range(len(y))) - set(rows))]
        return replace(prompt, examples=[examples[row] for row in rows]), rest

    def _inputs(self, X: Any) -> list[Text]:
        if not hasattr(self, "prompt_"):
            raise NotFitted("Call fit first. fit([], []) gives a prompt with no examples.")
        return _as_inputs(X)


class FewShotClassifier(ClassifierMixin, _FewShot):
    r"""Classify texts by prompting a language model. No weight is ever changed.

    It works with scikit-learn's pipelines, searches and ensembles, and with ``joblib.dump``, which
    stores the model's name and not its weights.

    Parameters
    ----------
    model : model, str or path
        The result of `load_model`, or a name or folder to give it.
    chat : bool
        Put the examples into the model's chat template, as turns.
    template, instruction : str
        As in `Prompt`. A DataFrame supplies fields other than ``{text}``.
    labels : list or dict, optional
        The classes, or each class's word or synonyms. By default, the values of `y`. They are
        needed if those are numbers, or if a tool such as ``cross_val_predict`` makes them so.
    calibration : str or function
        "contextual", "none", a later method's name, or a function of the evidence. "probe" also
        learns from the rows beyond `shots`. "auto" chooses the method and, unless told, the shots.
    class_prior : dict, optional
        Each class's share of the data, by name, if you know it.
    content_free : list of str
        The inputs on which the prompt's bias is measured.
    shots : int, optional
        Draw this many balanced examples in `fit`, instead of showing all the rows.
    random_state : int
        Decides that draw.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted. All columns follow this order.
    content_free_proba_ : ndarray
        The prompt's estimated bias, p_cf.
    prompt_ : Prompt
        The prompt, with its examples.

    Examples
    --------
    >>> clf = calibkit.FewShotClassifier(template="Review: {text}\nSentiment: {label}")
    >>> clf = clf.fit(["Subpar acting.", "A lovely surprise."], ["Negative", "Positive"])
    >>> clf.predict(["The best film of the year.", "A dreadful bore."]).tolist()
    ['Positive', 'Negative']
    """

    def __init__(
        self,
        model: Model | PathLike = DEFAULT_MODEL,
        *,
        chat: bool = False,
        template: str = TEMPLATE,
        labels: Labels | None = None,
        instruction: str = "",
        calibration: Calibration = "contextual",
        class_prior: ClassPrior | None = None,
        content_free: Sequence[str] = CONTENT_FREE,
        shots: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.chat = chat
        self.template = template
        self.labels = labels
        self.instruction = instruction
        self.calibration = calibration
        self.class_prior = class_prior
        self.content_free = content_free
        self.shots = shots
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, unlabeled: Any = ()) -> Self:
        """Make the rows the prompt's examples, in this order, and measure its bias.

        Parameters
        ----------
        X : list, array, Series or DataFrame
            The texts. With no rows, the prompt is zero-shot.
        y : list, array or Series
            One label for each text.
        unlabeled : like `X`, optional
            Texts like those to be classified, which some methods read. By default, the rows of `X`
            beyond `shots`.
        """
        method, y = choose(self.calibration), _as_labels(y)
        method.announce(self.class_prior)
        prompt = Prompt(self.template, self._words(y), self.instruction)
        y, classes = _decoded(_respelled(y, prompt.words), list(prompt.words))
        shares = prior_shares(self.class_prior, list(prompt.words))
        model, auto = as_model(self.model, chat=self.chat), method.is_auto
        short = auto and automatic.is_short(model, len(classes), y)
        draw = partial(
            automatic.default_examples, model, prompt, seed=self.random_state, short=short
        )
        prompt, spare = self._split(prompt, X, y, y, draw if auto else _all_rows)
        pool = [] if unlabeled is None else _as_inputs(unlabeled)
        for row, text in enumerate(pool):
            prompt.values(text, f"Unlabelled row {row} (counted from 0)")
        pool = pool or [text for text, _ in spare]
        if method.learns:
            labels, shown = [label for _, label in spare], len(prompt.examples)
            spare = [spare[n] for n in automatic.to_learn(model, labels, shown, self.random_state)]
        short = short and bool(spare)
        if auto:
            print(automatic.explain(model, prompt, len(spare), short), file=sys.stderr)
        calibrated = CalibratedPrompt(
            model,
            prompt,
            method,
            self.content_free,
            typical=[text for text, _ in prompt.examples],
            scored=not short,
            unlabeled=pool,
            spare=spare,
            class_prior=shares,
        )
        self.content_free_proba_ = content_free_proba(calibrated.evidence.content_free)
        self._calibrated, self.prompt_, self.classes_ = calibrated, prompt, np.array(classes)
        return self

    def predict_proba(self, X: Any) -> Scores:
        """Each text's calibrated probabilities, with a column for each of `classes_`."""
        texts = self._inputs(X)
        found = self._calibrated.predict(texts)
        _warn_of_shortened(found.shortened, self._calibrated.scorer.model)
        warn(found.warning)
        return found.proba

    def predict_log_proba(self, X: Any) -> Scores:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Each text's likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right answers. As in `fit`, a label's case and spaces do not matter."""
        predicted, gold = self.predict(X), _respelled(_as_labels(y), self.classes_.tolist())
        return float(accuracy_score(gold, predicted, sample_weight=sample_weight))

    def _words(self, y: list[Any]) -> dict[Any, Sequence[str]]:
        """Each class's label words, with the classes sorted."""
        labels = _classes_in(y) if self.labels is None else self.labels
        given = labels if isinstance(labels, Mapping | str) else _as_labels(labels)
        words = Prompt(self.template, given).words
        try:
            ordered = sorted(words)
        except TypeError:
            kinds = some([repr(label) for label in words])
            raise CalibkitError(f"The labels {kinds} mix types. Use only one type.") from None
        if isinstance(given, list) and given != ordered and _decoded(y, ordered)[1] != ordered:
            raise CalibkitError(
                "y holds numbers and `labels` is not sorted, so it is unclear which number is "
                f"which. Give a dictionary, as in {dict(enumerate(given[:3]))}. If a tool such as "
                "cross_val_predict has numbered y, sort the list."
            )
        return {label: words[label] for label in ordered}


class FewShotGenerator(_FewShot):
    """Answer with a few words. The first token is calibrated, and the rest are the likeliest.

    Parameters
    ----------
    model, chat, template, instruction, content_free, shots, random_state
        As in `FewShotClassifier`.
    calibration : {"contextual", "none"}
        Whether the first token is calibrated.
    max_tokens : int, optional
        An answer ends at a line break, or is cut after this many tokens. The default is five or,
        if an example's answer is longer, five more than the longest.
    top_k : int
        How many of the likeliest first tokens calibration chooses among.

    Examples
    --------
    >>> generator = calibkit.FewShotGenerator(template="The capital of {text} is {label}")
    >>> generator.fit(["Peru", "Kenya"], ["Lima", "Nairobi"]).predict(["Norway"]).tolist()
    ['Oslo']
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
        max_tokens: int | None = None,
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
        if self.max_tokens is not None:
            whole_number("max_tokens", self.max_tokens, 1)
        whole_number("top_k", self.top_k, 1)
        prompt, y = Prompt(self.template, None, self.instruction), _as_answers(y)
        prompt, _ = self._split(prompt, X, y, [0] * len(y), _all_rows)
        model = require_generation(as_model(self.model, chat=self.chat), "FewShotGenerator")
        self._answering = AnsweringPrompt(
            model,
            prompt,
            [self.calibration],
            self.content_free,
            max_tokens=self.max_tokens,
            top_k=self.top_k,
            typical=[text for text, _ in prompt.examples],
        )
        self.prompt_ = prompt
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_scorer" in state:  # a generator that was saved in format 1
            answering = state["_answering"] = object.__new__(AnsweringPrompt)
            answering.scorer, answering.top_k = state.pop("_scorer"), state["top_k"]
            answering.biases = {state["calibration"]: state.pop("_bias")}
        super().__setstate__(state)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each input's answer, stripped. It is empty if the model starts with a line break."""
        texts = self._inputs(X)
        found = self._answering.predict(texts)
        _warn_of_shortened(found.shortened, self._answering.scorer.model)
        (answers,) = found.by_method.values()
        return np.array(answers, dtype=object)

    def score(self, X: Any, y: Any) -> float:
        """The share of exact matches. An empty answer is always wrong."""
        predicted, gold = self.predict(X), _as_answers(y)
        if len(predicted) != len(gold) or not gold:
            raise CalibkitError(f"There are {len(predicted)} texts and {len(gold)} answers.")
        return float(np.mean((predicted == np.array(gold, dtype=object)) & (predicted != "")))


def _all_rows(examples: list[Example]) -> range:
    return range(len(examples))


def _warn_of_shortened(rows: list[int], model: Model) -> None:
    if rows:
        where = f"rows {some(rows, 50)} (counted from 0)"
        warn(f"Shortened to fit the model's {model.window:,} tokens: {where}.")


def _classes_in(y: list[Any]) -> list[Any]:
    """The classes, where `labels` does not name them."""
    usual = spellings(label for label in y if isinstance(label, str))
    classes = list(dict.fromkeys(_respelled(y, usual.values())))
    if len(classes) < 2:
        raise CalibkitError(
            f"The examples show {len(classes)} of the two or more classes needed. "
            "Name them all with `labels`."
        )
    if all(type(label) is int for label in classes):
        raise CalibkitError(
            "y holds numbers, which tell a model nothing, and tools such as cross_val_predict "
            "number your classes like that. Give the words as `labels`: your sorted classes, or a "
            "dictionary such as {0: 'bad', 1: 'good'}. To prompt with the numbers, list those."
        )
    return classes


def _respelled(y: list[Any], classes: Collection[Any]) -> list[Any]:
    """`y` with each label spelled as its class is, if only case, spaces or Unicode form differ."""
    known = {canonical(one): one for one in classes if isinstance(one, str)}
    odd = {label for label in y if isinstance(label, str)} - set(classes)
    return [known.get(canonical(label), label) if label in odd else label for label in y]


def _decoded(y: list[Any], classes: list[Any]) -> tuple[list[Any], list[Any]]:
    """`y` as the sorted `classes`, and what to predict for each: scikit-learn may number them."""
    codes = list(range(len(classes)))
    numbered = bool(y) and all(type(label) is int for label in y) and set(y) <= set(codes)
    if numbered and set(y) <= set(classes) and any(classes[code] != code for code in y):
        raise CalibkitError(
            f"y holds only {some(sorted(set(y)))}, which may be those of `labels`, or their places "
            "from 0 if a tool such as cross_val_predict has numbered them. Give an example of "
            "every class, or make the labels strings."
        )
    if numbered and codes[-1] in y and not set(y) <= set(classes):
        return [classes[code] for code in y], codes
    return y, classes


def _as_inputs(X: Any) -> list[Text]:
    if isinstance(X, pd.DataFrame) and X.shape[1] != 1:
        if X.columns.has_duplicates:
            raise CalibkitError("Two columns have the same name. Rename or drop one.")
        return X.rename(columns=str).to_dict("records")  # type: ignore[return-value]
    return _column(X, "texts")


def _as_labels(y: Any) -> list[Any]:
    """Plain Python values. pandas turns whole numbers into floats, so turn those back."""
    labels = [x.item() if isinstance(x, np.generic) else x for x in _column(y, "labels")]
    for row, label in enumerate(labels):
        if not pd.api.types.is_scalar(label) or pd.isna(label):
            raise CalibkitError(
                f"Row {row} (counted from 0) has the label {label!r}. "
                "Give each example one label, or drop it."
            )
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]


def _as_answers(y: Any) -> list[str]:
    return [str(answer).strip() for answer in _as_labels(y)]


def _column(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise CalibkitError(
            f"Give the {what} as a list, an array or a Series, not a {type(values).__name__}."
        )
    shape: Sequence[int] = getattr(values, "shape", ())
    if len(shape) < 2:
        return list(values)
    if shape[1:] != (1,):
        raise CalibkitError(
            f"The {what} have {shape[1]} columns, but each example has one {what[:-1]}. "
            "Give a single column."
        )
    return list(np.asarray(values, dtype=object)[:, 0])
