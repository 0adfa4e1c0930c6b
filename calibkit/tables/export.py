"""A table of results, for a paper or a spreadsheet."""

from pathlib import Path

import pandas as pd

from calibkit.errors import CalibkitError
from calibkit.files import PathLike, check_writable, replacing
from calibkit.tables.write import check_fits, write_table


def check_export(path: PathLike, results: PathLike | None) -> None:
    """Refuse, before any work, a table that cannot be written or would replace the results."""
    if results and Path(path).resolve() == Path(results).resolve():
        raise CalibkitError(f"{path} is the results file. Give the table another name.")
    if Path(path).suffix.lower() != ".tex":
        check_fits(path, 0, [])
    check_writable(path)


def export(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as LaTeX (.tex, for booktabs), or as .csv, .tsv, .xlsx or .jsonl."""
    flat = table.reset_index() if table.index.name else table
    if Path(path).suffix.lower() != ".tex":
        write_table(path, list(map(str, flat)), ([*map(str, row)] for row in flat.to_numpy()))
        return
    latex = flat.to_latex(index=False, escape=True).replace("→", r"$\rightarrow$")
    with replacing(path) as scratch:
        scratch.write_text(latex, encoding="utf-8")
