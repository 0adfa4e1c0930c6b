"""Stop with advice if the pinned PyTorch cannot be installed for the Python that runs this script.

`make` runs it before anything is installed, so it has to work on an old Python too. The limits are
those of the wheels of the torch in constraints.txt.
"""

from __future__ import annotations

import os
import platform
import sys

OLDEST, NEWEST = (3, 11), (3, 14)
ELSEWHERE = "Run the notebooks on Binder or Colab instead: docs/running.md says how."


def main() -> None:
    system, machine = platform.system(), platform.machine().lower()
    release = platform.mac_ver()[0] if system == "Darwin" else platform.libc_ver()[1]
    folder = os.path.relpath(sys.prefix) if sys.prefix != sys.base_prefix else ""
    own = folder if folder.startswith(".venv") else ""
    if advice := platform_fault(system, machine, release) or python_fault(
        sys.version_info[:2], own
    ):
        sys.exit(advice)


def platform_fault(system: str, machine: str, release: str) -> str | None:
    """Say why this computer will not do. `release` is the version of macOS or of glibc."""
    numbers = tuple(int(part) for part in release.split(".") if part.isdigit())
    if system == "Darwin" and machine != "arm64":
        return (
            "PyTorch is no longer built for Intel Macs. If yours has an Apple processor, this "
            f"Python is an Intel build, so install one for arm64. Otherwise: {ELSEWHERE}"
        )
    if system == "Darwin" and numbers < (14,):
        return f"PyTorch needs macOS 14 or later, and this is {release}. Update it, or: {ELSEWHERE}"
    if (system, machine) in (("Linux", "x86_64"), ("Linux", "aarch64")):
        return None if numbers >= (2, 28) else f"PyTorch needs glibc 2.28 or later. {ELSEWHERE}"
    if system == "Darwin" or (system, machine) == ("Windows", "amd64"):
        return None
    return f"PyTorch is not built for {system} on {machine}. {ELSEWHERE}"


def python_fault(version: tuple[int, int], environment: str) -> str | None:
    """Say why this Python will not do. `environment` is its folder, if `make` has made it."""
    if OLDEST <= version <= NEWEST:
        return None
    found, oldest, newest = ("{}.{}".format(*one) for one in (version, OLDEST, NEWEST))
    source = f"{environment} was made with Python {found}" if environment else f"this is {found}"
    delete = f"Delete the folder {environment}. " if environment else ""
    return (
        f"calibkit needs Python {oldest} to {newest}, and {source}. {delete}Install one of those "
        f"versions if you have none, and name it, as in: make lab PYTHON=python{newest}"
    )


if __name__ == "__main__":
    main()
