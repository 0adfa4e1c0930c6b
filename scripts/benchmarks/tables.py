"""Reading ten times the rows and the columns, writing a large workbook, and refusing too much."""

import gzip
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from pyarrow import parquet

import calibkit
from calibkit.files import data_path
from calibkit.tables import write_table
from scripts.benchmarks.common import ROOT, peer


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, counts in (
            (".csv", (10**5, 10**6)),
            (".jsonl", (10**4, 10**5)),
            (".xlsx", (10**4, 10**5)),
        ):
            for count in counts:
                write_rows(path := folder / f"rows{kind}", count)
                show(path)
        for width in (1_600, 16_000):
            (path := folder / "repeated_names.csv").write_text(
                ",".join(["text"] * width) + "\n" + (",".join(["a b"] * width) + "\n") * 100
            )
            show(path)
        book = openpyxl.Workbook()
        for row in [["text", "label"], *([f"text {n}", "a"] for n in range(1000))]:
            book.worksheets[0].append(row)
        book.worksheets[0]["XFD1000000"] = " "
        book.save(path := folder / "stray_cell.xlsx")
        show(path)
        for path in too_large(folder):
            show(path)
        for kind in (".xlsx", ".csv"):
            write_rows(path := folder / f"rows{kind}", 10**5)
            found = peer(
                [sys.executable, "-m", "scripts.benchmarks.workbook_peer"], [str(path), 77]
            )
            print(f"{path.name} to xlsx, 100,000 rows of 77 classes: {figures(found)}")


def measure(path: Path, limit: int | None = None, **options: Any) -> Any:
    """The seconds and peak memory of reading a table or, with options, of classifying it."""
    command = [sys.executable, ROOT / "scripts/benchmarks/table_peer.py"]
    return peer(command, [str(path), options, limit])


def show(path: Path) -> None:
    print(f"{path.name}: {figures(measure(path))}")


def figures(found: dict[str, Any]) -> str:
    return f"{found['seconds']:.2f} s, {found['peak'] / 1e9:.2f} GB; {found['said']}"


def too_large(folder: Path) -> list[Path]:
    """Small files that unpack to gigabytes, a file that is too wide, and too long a cell."""
    paths = [folder / name for name in ("bomb.csv.gz", "bomb.xlsx", "wide.csv", "cell.csv")]
    block = b"text,a\n" * 3_000_000
    paths[0].write_bytes(gzip.compress(block) * 100)
    write_rows(paths[1], 2)
    with (
        zipfile.ZipFile(paths[1], "a", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet2.xml", "w", force_zip64=True) as part,
    ):
        for _ in range(100):
            part.write(block)
    paths[2].write_text(("a," * 1_000_000 + "a\n") * 10)
    paths[3].write_text("text,label\n" + "word " * 4_000_000 + ",a\nshort,b\n")
    texts = pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 500_000])
    parquet.write_table(pa.table({"text": texts}), folder / "bomb.parquet", store_schema=False)
    return [*paths, folder / "bomb.parquet"]


def write_rows(path: Path, count: int) -> None:
    """Distinct texts, each with a comma, so that every row has quotes."""
    texts = list(calibkit.read_table(data_path("samples", "tickets.csv"))["message"])
    labels = ["billing", "other", "other"]
    rows = ([f"{n:07}", f"{n}, {texts[n % len(texts)]}", labels[n % 3]] for n in range(count))
    write_table(path, ["id", "text", "label"], rows)
