"""Each notebook's time and peak memory, from a fresh kernel and with no datasets."""

from scripts.refresh_notebooks import NOTEBOOKS, run


def main() -> None:
    for path in NOTEBOOKS:
        run(path)
