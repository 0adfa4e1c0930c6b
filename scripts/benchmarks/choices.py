"""`choose` against lm-evaluation-harness: 300 questions of CommonsenseQA, by letter and by text."""

import os
import tempfile
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from calibkit import choose
from calibkit.models import PINNED
from scripts.benchmarks.common import ROOT, SMOL, cold, load, peer, timed
from scripts.multiple_choice import LETTERS, QUESTIONS, commonsense_qa

HARNESS = ROOT / ".venv-harness/bin/python"
BATCH_SIZES = [1, 4, 16]
"""The harness gets whichever of these is fastest on its first requests."""


def main() -> None:
    if not HARNESS.exists():
        print("lm-evaluation-harness: not installed. `make .venv-harness` installs it.")
        return
    rows, model = commonsense_qa(), load(SMOL)
    questions = rows[:QUESTIONS]
    model.log_probs(["A first call is slow"], [" a"])
    for by, shots in product(("letter", "text"), (0, 5)):
        examples = rows[QUESTIONS : QUESTIONS + shots]
        options: Any = {"by": by, "examples": examples, "calibration": "none", "progress": False}
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, CALIBKIT_CACHE=empty):
            ours, table = timed(partial(choose, questions, cold(model), **options))
        shown = "".join(
            f"{query(row, by)}{endings(row, by)[LETTERS.index(str(row.answer))]}\n\n"
            for row in examples.itertuples()
        )
        requests = [
            [shown + query(row, by), one]
            for row in questions.itertuples()
            for one in endings(row, by)
        ]
        command = [HARNESS, ROOT / "scripts/benchmarks/harness_peer.py"]
        size, theirs, scores = peer(command, [SMOL, PINNED[SMOL], requests, BATCH_SIZES])
        gap = np.abs(np.concatenate(list(table["log_probs"]), axis=None) - scores).max()
        print(
            f"By {by}, {shots} examples: calibkit {ours:.1f} s, the harness {theirs:.1f} s in "
            f"batches of {size}, ratio {theirs / ours:.1f}. Scores differ by up to {gap:.0e}.",
            flush=True,
        )


def query(row: Any, by: str) -> str:
    options = [f"{letter}. {one}" for letter, one in zip(LETTERS, row.options, strict=True)]
    return "\n".join([f"Question: {row.question}", *(options if by == "letter" else []), "Answer:"])


def endings(row: Any, by: str) -> list[str]:
    return [f" {one}" for one in (LETTERS if by == "letter" else row.options)]
