"""How far bfloat16 moves the scores: the sample's questions, scored by their options' letters."""

import numpy as np

import calibkit
from calibkit.files import data_path
from scripts.benchmarks.common import SMOL


def main() -> None:
    table = calibkit.read_table(data_path("samples", "choices.csv"))
    letters = [name for name in table.columns if len(name) == 1]
    prompts = [
        "\n".join([f"Question: {row['question']}", *(f"{n}. {row[n]}" for n in letters), "Answer:"])
        for row in table.to_dict("records")
    ]
    for name in (SMOL, "distilbert/distilgpt2"):
        exact, half = (
            calibkit.load_model(name, dtype=dtype).log_probs(prompts, [f" {n}" for n in letters])
            for dtype in ("float32", "bfloat16")
        )
        ties = np.sum((half == half.max(axis=1, keepdims=True)).sum(axis=1) > 1)
        changed = np.sum(half.argmax(axis=1) != exact.argmax(axis=1))
        print(
            f"{name}: scores move by up to {np.abs(half - exact).max():.2f}. Of {len(prompts)} "
            f"questions, {ties} tie for first place, and {changed} change their answer."
        )
