"""What calibkit raises and warns."""

import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class CalibkitError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class NoRoomError(CalibkitError):
    """A prompt does not fit the model's window."""


class CalibkitWarning(UserWarning):
    """The work went on, but the result needs a second look."""


def warn(message: str | None) -> None:
    if message:
        warnings.warn(message, CalibkitWarning, stacklevel=3)


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> CalibkitError:
    """The error for a name that is not among the `known` ones."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return CalibkitError(f"Unknown {kind} {name!r}.{guess} Choose from {some(choices, 20)}{hint}.")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise CalibkitError(
            f"{purpose} needs the optional package {module}. Install calibkit[{extra}]: in "
            f"calibkit's folder, run pip install '.[{extra}]'."
        ) from error


def some(items: Sequence[object], most: int = 10) -> str:
    """List the first few items for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(str(item) for item in items[:most]) + rest
