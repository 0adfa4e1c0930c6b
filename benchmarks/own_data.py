"""`classify` on ten times the rows, and the cost of 77 labels."""

import io
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import calibkit
from benchmarks.common import SMOL, load, timed
from benchmarks.tables import messages, write_rows
from calibkit.models.local import LocalModel

# Like a bank's intents: several tokens each, and many that begin alike.
THINGS = "card, virtual card, top up, transfer, cash withdrawal, exchange rate, direct debit"
TROUBLES = [
    *("fee was charged", "has failed again", "limits per day", "was declined abroad"),
    *("not recognised by me", "still pending", "reverted by the bank", "timing and delays"),
    *("refund not showing", "charged more than once", "support by phone"),
]
LABELS = [f" {a} {b}" for a, b in product(THINGS.split(", "), TROUBLES)]


def main() -> None:
    model = load(SMOL)
    texts = messages()
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = Path(folder, "rows.csv"), []
        job = calibkit.TableJob(path, examples=path, model=model, log=io.StringIO())
        for count in (50, 500):
            write_rows(path, count)
            seconds.append(timed(job.classify, Path(folder, "out.csv"))[0])
    few, many = seconds
    print(f"classify: 50 rows {few:.1f} s, 500 rows {many:.1f} s, {many / few:.1f} times")
    prompt = calibkit.Prompt(
        "Text: {text}\nLabel: {label}",
        LABELS,
        examples=[*zip(texts[:8], LABELS[::10], strict=True)],
    )
    contexts = [prompt.render(text) for text in texts[8:18]]
    model.log_probs([prompt.render("x"), prompt.render("y")], LABELS[:1])  # both reuse the prefix
    ours, scores = timed(model.log_probs, contexts, LABELS)
    theirs, expected = timed(anew, model, contexts)
    gap = np.abs(scores - expected).max()
    print(f"{len(LABELS)} labels on 10 texts: {ours:.1f} s, anew for each label {theirs:.1f} s,")
    print(f"  so {ours / theirs:.2f} of it; scores within {gap:.0e}")


def anew(model: LocalModel, contexts: list[str]) -> Any:
    """The same engine and kept prefix, but a call for each label, so that no text is shared."""
    return np.hstack([model.log_probs(contexts, [label]) for label in LABELS])
