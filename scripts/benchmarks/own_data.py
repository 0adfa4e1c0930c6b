"""`classify` on ten times the rows and the labels, and on Banking77 if BANKING names its file."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from wordfreq import top_n_list

from calibkit.defaults import OWN_DATA_MODEL
from calibkit.tables import write_table
from scripts.benchmarks.common import SMOL
from scripts.benchmarks.tables import measure


def main() -> None:
    if banking := os.environ.get("BANKING"):
        options: Any = {"examples": banking, "model": OWN_DATA_MODEL}
        ours = measure(Path(banking), limit=None, **options)
        print(f"Banking77, whole: {ours['seconds']:.0f} s, {ours['peak'] / 1e9:.2f} GB")
        print("\n".join(ours["said"].splitlines()[-5:]), flush=True)
    words = np.random.RandomState(0).choice(top_n_list("en", 2000), (20_000, 4))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for count, labels in ((2_000, 200), (2_000, 2_000), (20_000, 200)):
            rows = ([" ".join(words[n]), "ab"[n % 2] if n < labels else ""] for n in range(count))
            write_table(path, ["text", "label"], rows)
            found = measure(path, examples=str(path), model=SMOL)
            size = f"{count:,} texts of four words, {labels:,} labels"
            print(f"{size}: {found['seconds']:.0f} s, {found['peak'] / 1e9:.2f} GB", flush=True)
