"""What calibkit raises and warns."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from typing import Any


class CalibkitError(ValueError):
    """A mistake that the user can correct. The message names the cause and the remedy.

    Examples
    --------
    >>> try:
    ...     calibkit.calibrate([0.5, 0.5], [0.2, 0.3, 0.5])
    ... except calibkit.CalibkitError as error:
    ...     print(error)
    content_free has 3 classes, but proba has 2. Give both the same classes.
    """


class NoRoomError(CalibkitError):
    """A prompt does not fit the model's window."""


class CalibkitWarning(UserWarning):
    """The work went on, but the result needs a second look.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", calibkit.CalibkitWarning)  # stop at the first one
    """


def warn(message: str | None) -> None:
    """Give a `CalibkitWarning`, if there is a message."""
    if message:
        warnings.warn(message, CalibkitWarning, stacklevel=3)


def note_stream() -> Any:
    """Give the stream for notes of progress. That is standard error, except in a notebook.

    A notebook shows standard error on the red background of a failure.
    """
    return sys.stdout if type(sys.stderr).__module__ == "ipykernel.iostream" else sys.stderr


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> CalibkitError:
    """Make the error for a name that is not among the `known` ones."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return CalibkitError(f"Unknown {kind} {name!r}.{guess} Choose from {some(choices, 20)}{hint}.")


def whole_number(name: str, value: object, least: int, most: int = 2**32 - 1) -> int:
    """Give the value of the argument `name`, or refuse it unless it is a whole number in range."""
    if not isinstance(value, Integral) or int(value) < least:
        raise CalibkitError(f"{name} takes whole numbers of {least} or more, not {value!r}.")
    if int(value) > most:
        raise CalibkitError(f"{name} is {value}, which is over the limit of {most:,}.")
    return int(value)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise CalibkitError(
            f"{purpose} needs the optional package {module}. Install calibkit[{extra}]: in "
            f"calibkit's folder, run pip install '.[{extra}]'."
        ) from error


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(items: Sequence[object], most: int = 10) -> str:
    """List the first few items for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(str(item) for item in items[:most]) + rest
