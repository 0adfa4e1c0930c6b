"""A method as the user chose it: found by name, checked, and fitted."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np

from calibkit.calibration import later, methods
from calibkit.calibration.evidence import Evidence, Method, MissingEvidence, Scores, Transform
from calibkit.calibration.neighbors import neighbors
from calibkit.errors import CalibkitError, some, unknown, warn

METHODS: dict[str, Method] = {
    method.__name__: method
    for method in (
        *(methods.none, methods.contextual, later.domain, later.batch, later.prior),
        *(later.prototypical, later.leave_one_out, later.hidden, neighbors),
    )
}
EVEN_MIX = ("batch", "prior", "prototypical")
TAKE_PRIOR = ("contextual", "domain", "prior", "leave_one_out", "neighbors")
NEED_HIDDEN = ("hidden", "neighbors")

ClassPrior = Mapping[Any, float] | str
"""Each class's share of the data, by name: a dictionary, or "ham=0.87,spam=0.13"."""


@dataclass(frozen=True)
class Fitted:
    """A method's transform, with a check that what it returns are probabilities."""

    name: str
    transform: Transform

    @property
    def wants_hidden(self) -> bool:
        return "hidden" in inspect.signature(self.transform).parameters

    def __call__(self, scores: Scores, hidden: Scores | None = None) -> Scores:
        if not len(scores):
            return scores
        extra = {"hidden": np.array(hidden)} if self.wants_hidden else {}
        proba = np.asarray(self.transform(scores.copy(), **extra), dtype=float)
        if proba.shape != scores.shape or (proba < 0).any() or not np.allclose(proba.sum(1), 1):
            raise CalibkitError(
                f"The method {self.name!r} did not give probabilities. Its transform must return "
                f"an array of shape {scores.shape} whose rows are not negative and sum to 1."
            )
        return proba


@dataclass(frozen=True)
class Choice:
    name: str
    function: Method

    @property
    def own(self) -> bool:
        return METHODS.get(self.name) is not self.function

    @property
    def may_read_hidden(self) -> bool:
        return self.own or self.name in NEED_HIDDEN

    def announce(self, has_prior: bool) -> None:
        """Before any work: refuse a class prior that it cannot use, or say what it assumes."""
        if self.own:
            return
        if has_prior and self.name not in TAKE_PRIOR:
            raise self._no_prior()
        if not has_prior and self.name in EVEN_MIX:
            warn(
                f"The method {self.name} assumes that the classes are about equally common. If "
                "they are not, use domain or neighbors, or prior with a class prior."
            )

    def fit(self, evidence: Evidence, hidden_states: bool = False) -> Fitted:
        """`hidden_states` says whether the caller can give them to the transform."""
        evidence.used.clear()
        transform = self.function(evidence)
        if not callable(transform):
            raise CalibkitError(f"The method {self.name!r} must return a function of the scores.")
        # `none` is the baseline beside which a class prior's effect is measured.
        ignored = "class_prior" not in evidence.used and self.function is not methods.none
        if ignored and evidence.class_prior is not None:
            raise self._no_prior()
        fitted = Fitted(self.name, transform)
        if fitted.wants_hidden and not hidden_states:
            raise self.no_hidden()
        return fitted

    def no_hidden(self) -> MissingEvidence:
        return MissingEvidence(
            f"The method {self.name} needs hidden states, which only a local model reveals and a "
            "results file does not hold. Run it with a local model, or choose another method."
        )

    def _no_prior(self) -> CalibkitError:
        return CalibkitError(
            f"The method {self.name} cannot use a class prior. Leave the prior out, or choose "
            f"from {some(TAKE_PRIOR)}."
        )


def choose(method: str | Method) -> Choice:
    """A method from its name, from "module:function", or as a function."""
    if callable(method):
        return Choice(getattr(method, "__name__", type(method).__name__), method)
    if isinstance(method, str) and ":" in method:
        return Choice(method, _imported(method))
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("calibration method", method, METHODS, ", or give module:function")
    return Choice(method, METHODS[method])


def _imported(name: str) -> Method:
    module, _, function = name.rpartition(":")
    sys.path.insert(0, folder := os.getcwd())  # a command, unlike a script, does not look here
    try:
        found: Method = getattr(import_module(module.removesuffix(".py")), function)
    except Exception as error:  # the user's module may raise anything
        raise CalibkitError(
            f"Cannot load the method {name}: {type(error).__name__}: {error}. Give "
            "module:function, for a module that is installed or in the current folder."
        ) from error
    finally:
        sys.path.remove(folder)
    if not callable(found):
        raise CalibkitError(f"{name} is not a function. Name one that takes the evidence.")
    return found


def prior_shares(given: ClassPrior | None, classes: Sequence[Any]) -> Scores | None:
    """A class prior as an array in the order of `classes`."""
    if given is None:
        return None
    names = [str(label) for label in classes]
    example = f"as in {','.join(f'{name}=…' for name in names[:3])}"
    try:
        if isinstance(given, str):
            items = [item.rsplit("=", 1) for item in given.split(",")]
            pairs = [(name.strip(), float(share)) for name, share in items]
        else:
            pairs = [(str(name), share) for name, share in given.items()]
    except (ValueError, AttributeError):
        raise CalibkitError(f"Give the class prior as a share by name, {example}.") from None
    for name, _ in pairs:
        if name not in names:
            raise unknown("class in the class prior,", name, names)
    if sorted(name for name, _ in pairs) != sorted(names):
        raise CalibkitError(f"The class prior must name each of {some(names)} once, {example}.")
    shares = [dict(pairs)[name] for name in names]
    if not all(isinstance(s, Real) and s > 0 for s in shares) or abs(sum(shares) - 1) > 0.02:
        raise CalibkitError(
            f"The class prior's shares ({some(shares)}) must be above 0 and add up to 1."
        )
    return np.asarray(np.array(shares, dtype=float) / sum(shares))
