"""A fingerprint of an estimator, so that a changed one never gets an old one's results."""

import inspect
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
from sklearn.base import clone

from calibkit.errors import CalibkitError
from calibkit.files import fingerprint

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def identify(name: str, estimator: Any) -> str:
    """A hash of its parameters and its code, and of all that the code refers to.

    An installed library counts by its version. What cannot be hashed is run again every time.
    """
    if not all(hasattr(estimator, one) for one in ("fit", "predict", "get_params")):
        raise CalibkitError(
            f"The estimator {name!r} needs fit, predict and get_params. "
            "Derive its class from sklearn.base.BaseEstimator, and give an instance."
        )
    try:
        return fingerprint(list(_describe(clone(estimator), {})))
    except Exception:  # pickling raises whatever the object does
        return uuid.uuid4().hex


def _describe(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
    elif id(value) in seen:
        yield f"again {list(seen).index(id(value))}"
    else:
        seen[id(value)] = value
        for part in _parts(value):
            yield from _describe(part, seen)


def _parts(value: Any) -> list[Any]:
    """What decides how a value behaves."""
    if isinstance(value, ModuleType | type | FunctionType) and (library := _library(value)):
        return [library, getattr(value, "__qualname__", "")]
    match value:
        case ModuleType():
            return [{k: v for k, v in vars(value).items() if not k.startswith("__")}]
        case type():
            skipped = ("__dict__", "__weakref__", "__module__", "__slotnames__", "_abc_impl")
            own = {k: v for k, v in vars(value).items() if k not in skipped}
            return [*value.__bases__, {k: v for k, v in own.items() if not k.startswith("set_")}]
        case FunctionType():
            used = {
                n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__
            }
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
        case CodeType():
            return [value.co_code, value.co_names, *value.co_consts]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod() | property():
            return [getattr(value, "fget", None) or value.__func__]  # type: ignore[union-attr]
        case partial():
            return [value.func, value.args, value.keywords]
        case dict():
            return [len(value), *(part for pair in value.items() for part in pair)]
        case list() | tuple():
            return [len(value), *value]
        case set() | frozenset():
            return sorted(value, key=repr)
    if hasattr(type(value), "log_probs"):
        return [value.name, dict(value.settings)]
    if hasattr(value, "get_params") or not _library(type(value)):
        return [type(value), vars(value)]
    return [joblib.hash(value)]


def _names(code: CodeType) -> list[str]:
    inner = [n for one in code.co_consts if isinstance(one, CodeType) for n in _names(one)]
    return [*code.co_names, *inner]


def _library(value: Any) -> str:
    """The module and version of something from an installed library, or else an empty string."""
    module = inspect.getmodule(value)
    if module is None or module.__name__ == "__main__":
        return ""
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    if (
        top == "calibkit"
        or top in sys.stdlib_module_names
        or str(Path(file or "")).startswith(_INSTALLED)
    ):
        return f"{module.__name__} {getattr(sys.modules[top], '__version__', '')}"
    return ""
