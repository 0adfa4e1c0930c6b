"""Read a table and write it as a workbook with `classify`'s columns, in a process of its own."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from calibkit.tables import Typed, load_table
from calibkit.tables.record import ANSWERS, RECORD
from calibkit.tables.write import Output
from scripts.refresh_notebooks import peak_memory

path, classes = json.load(sys.stdin)
start, random = time.perf_counter(), np.random.RandomState(0)
table = load_table(path)
names = [*(f"p_class_{number}" for number in range(classes)), *ANSWERS, RECORD]


def cells() -> Iterator[list[str]]:
    """Random probabilities, and texts as long as a real job's."""
    for _ in table.rows:
        numbers = [Typed(f"{p:.6f}", round(p, 6)) for p in random.rand(classes).tolist()]
        yield [*numbers, *["an_answer"] * len(ANSWERS), "x" * (60 + 4 * len(names))]


with tempfile.TemporaryDirectory() as folder:
    out = Path(folder, "out.xlsx")
    Output(out, table, range(len(table.rows)), names).write(out, cells())
    said = f"a file of {out.stat().st_size / 1e6:.0f} MB"
print(json.dumps({"seconds": time.perf_counter() - start, "peak": peak_memory(), "said": said}))
