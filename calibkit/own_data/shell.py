"""Write a command for the user to paste into a shell."""

import re
import shlex
import sys
from collections.abc import Sequence


def command_line(words: Sequence[str]) -> str:
    """Write a command, quoted for this platform's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    # In Windows' double quotes, a quote is doubled, and so is a backslash before one.
    inside = {word: re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) for word in words}
    return " ".join(w if re.fullmatch(r"[\w:./\\-]+", w) else f'"{inside[w]}"' for w in words)
