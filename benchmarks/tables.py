"""Reading a million rows."""

import tempfile
from pathlib import Path

import calibkit
from benchmarks.common import timed
from calibkit.files import data_path
from calibkit.tables import write_table


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write_rows(path, 1_000_000)
        seconds, table = timed(calibkit.read_table, path)
        print(f"{len(table):,} rows ({path.stat().st_size / 1e6:.0f} MB): {seconds:.1f} s")


def messages() -> list[str]:
    return list(calibkit.read_table(data_path("samples", "tickets.csv"))["message"])


def write_rows(path: Path, count: int) -> None:
    """Distinct texts, each with a comma, so that every row has quotes."""
    texts, labels = messages(), ["billing", "other", "other"]
    rows = ([f"{n:07}", f"{n}, {texts[n % len(texts)]}", labels[n % 3]] for n in range(count))
    write_table(path, ["id", "text", "label"], rows)
