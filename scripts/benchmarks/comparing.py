"""`compare` on all of SmolLM2-135M's recorded grid, and on all its other recorded runs too."""

from functools import partial

import calibkit
from calibkit.files import data_path
from scripts.benchmarks.common import timed


def main() -> None:
    grid = calibkit.experiment("all", shots=[0, 1, 4, 8, 16])
    every = calibkit.load_results(data_path("results", "smollm2-135m").glob("*.jsonl"))
    classes = grid[grid["proba"].notna()]
    for name, results, options in (
        ("The grid", grid, {}),
        ("The grid", grid, {"pool": "task", "statistic": "worst"}),
        ("Its tasks with classes", classes, {"metric": "macro_f1"}),
        ("Its tasks with classes", classes, {"metric": "ece"}),
        ("Every recorded run", every, {}),
    ):
        seconds, _ = timed(partial(calibkit.compare, results, **options))
        print(f"{name}, {results['key'].nunique()} runs, {options}: {seconds:.1f} s", flush=True)
