"""The scikit-learn estimators: `fit` writes a prompt and measures its bias, `predict` uses it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from calibkit import automatic, rows, saved
from calibkit.answering import AnsweringPrompt
from calibkit.calibration import Calibration, ClassPrior, Proba, choose, prior_shares
from calibkit.calibration.contextual import content_free_proba
from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, note_stream, some, unknown, warn, whole_number
from calibkit.files import PathLike
from calibkit.models import Model, as_model, require_generation
from calibkit.prompts import CONTENT_FREE, TEMPLATE, Labels, Prompt, Text
from calibkit.scoring import CalibratedPrompt  # noqa: F401 - saved estimators name it here


class NotFitted(CalibkitError, NotFittedError):
    """`predict` was called before `fit`."""


class _FewShot(BaseEstimator):
    """What the two estimators share: predicting, and being saved."""

    shots: int | None
    random_state: int | None
    prompt_: Prompt
    _predictor: Any

    def _check_shots(self, given: int) -> None:
        if self.shots is not None and whole_number("shots", self.shots, 0) > given:
            raise CalibkitError(
                f"shots is {self.shots}, but fit was given {given} rows. "
                "Give a number no larger than that, or None to use them all."
            )

    def _predict(self, X: Any) -> Any:
        if not hasattr(self, "prompt_"):
            raise NotFitted("Call fit first. fit([], []) gives a prompt with no examples.")
        found = self._predictor.predict(rows.as_inputs(X))
        if found.shortened:
            window, cut = self._predictor.scorer.model.window, some(found.shortened, 50)
            warn(f"Shortened to fit the model's {window:,} tokens: rows {cut} (counted from 0).")
        return found

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def __getstate__(self) -> Any:
        return saved.store(self.__dict__)

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(saved.restore(state))

    # A copy does not go through the saved form, which would load the model again.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin


class FewShotClassifier(ClassifierMixin, _FewShot):
    r"""Classify texts by prompting a language model. No weight is ever changed.

    It works with scikit-learn's pipelines, searches and ensembles, and with ``joblib.dump``, which
    stores the prompt, the fitted arrays and the model's name, but not its weights.

    For multiple choice, use `choose`. This class cannot know that a field is an option.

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
        method = choose(self.calibration)
        method.announce(self.class_prior)
        prompt, given, classes = rows.labelled(X, y, self.template, self.labels, self.instruction)
        prior_shares(self.class_prior, list(prompt.words))  # refuse it before a model is loaded
        self._check_shots(len(given))
        model, seed = as_model(self.model, chat=self.chat), self.random_state
        plan = automatic.plan(
            method, model, prompt, given, shots=self.shots, seed=seed, show_all=True
        )
        texts = rows.unlabelled(prompt, unlabeled) or [text for text, _ in plan.further]
        return self._follow(plan, classes, texts, [text for text, _ in plan.prompt.examples])

    @classmethod
    def from_run(cls, run: Any, task: Any, model: Model | PathLike | None = None) -> Self:
        """Give the fitted classifier of one row of a sweep's results, with its probabilities.

        Parameters
        ----------
        run : Series
            A row of what `sweep`, `experiment` or `load_results` returns.
        task : Task, str or path
            The task that it ran on. If its rows or its format have changed since, it is refused.
        model : model, str or path, optional
            The model that it ran on. By default it is loaded by its name, unless it is a server's.

        Examples
        --------
        >>> results = calibkit.sweep("sample_sentiment", seeds=[0, 1], test_size=20)
        >>> best = results.loc[results["accuracy"].idxmax()]
        >>> clf = calibkit.FewShotClassifier.from_run(best, "sample_sentiment")
        >>> clf.predict(["The best film of the year."]).tolist()
        ['Positive']
        """
        from calibkit.experiments.deploy import rebuilt

        job, loaded = rebuilt(run, task, model)
        ((prompt, texts),) = job.parts
        wording = {name: getattr(prompt, name) for name in ("template", "labels", "instruction")}
        clf = cls(loaded, content_free=job.run.content_free_inputs, **wording, **run.options)
        plan = automatic.Plan(choose(clf.calibration), loaded, prompt, job.spare)
        # As in the sweep, a method that reads unlabelled texts gets those of the test rows.
        return clf._follow(plan, np.array(sorted(prompt.words)), texts, texts)

    def _follow(
        self, plan: automatic.Plan, classes: Any, texts: Sequence[Text], typical: Sequence[Text]
    ) -> Self:
        """Fit a plan's method, given some unlabelled `texts`."""
        mix = prior_shares(self.class_prior, list(plan.prompt.words))
        self._predictor, evidence = plan.fit(self.content_free, mix, texts, typical)
        if choice := plan.explain(evidence):
            print(choice, file=note_stream())
        self.prompt_, self.classes_ = plan.prompt, classes
        # This shows the user the prompt's bias, whichever method was fitted.
        self.content_free_proba_ = self._sorted(content_free_proba(evidence.content_free))
        # A user's method is saved with whatever it refers to, so saving looks for these in it.
        spare = [text for text, _ in plan.further]
        unseen = [*texts, *spare] if plan.method.own else []
        fields = {value for text in unseen for value in plan.prompt.values(text).values()}
        private = fields - {*self.content_free, *map(str, classes)}
        self._private_texts = sorted(one for one in private if one not in self.prompt_.preamble)
        return self

    def _sorted(self, proba: Proba) -> Proba:
        """Put columns in the order of `classes_`. A run's prompt has its task's order instead."""
        return np.asarray(proba)[..., np.argsort(np.array([*self.prompt_.words], dtype=object))]

    def predict_proba(self, X: Any) -> Proba:
        """Give each text's calibrated probabilities, with a column for each of `classes_`."""
        found = self._predict(X)
        warn(found.warning)
        return self._sorted(found.proba)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Give the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each text's likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of right answers. A label's case and spaces do not matter."""
        predicted = self.predict(X)
        gold = rows.respelled(rows.as_labels(y), self.classes_.tolist())
        # A task holds its labels as strings, even if its classifier predicts numbers.
        by_text = {str(label): label for label in self.classes_.tolist()}
        gold = [by_text.get(label, label) for label in gold]
        return float(accuracy_score(gold, predicted, sample_weight=sample_weight))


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
        prompt = Prompt(self.template, None, self.instruction)
        examples = rows.paired(prompt, X, rows.as_answers(y))
        self._check_shots(len(examples))
        if self.shots is not None:  # open answers have no classes to balance
            drawn = rows.draw_balanced([0] * len(examples), self.shots, self.random_state)
            examples = [examples[row] for row in drawn]
        self._predictor = AnsweringPrompt.fit(
            require_generation(as_model(self.model, chat=self.chat), "FewShotGenerator"),
            replace(prompt, examples=examples),
            [self.calibration],
            self.content_free,
            max_tokens=self.max_tokens,
            top_k=self.top_k,
            typical=[text for text, _ in examples],
        )
        self.prompt_ = self._predictor.scorer.prompt
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each input's answer, stripped. It is empty if the model starts with a line break."""
        (answers,) = self._predict(X).by_method.values()
        return np.array(answers, dtype=object)

    def score(self, X: Any, y: Any) -> float:
        """Give the share of exact matches. An empty answer is always wrong."""
        predicted, gold = self.predict(X), rows.as_answers(y)
        if len(predicted) != len(gold) or not gold:
            raise CalibkitError(f"There are {len(predicted)} texts and {len(gold)} answers.")
        return float(np.mean((predicted == np.array(gold, dtype=object)) & (predicted != "")))
