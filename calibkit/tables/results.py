"""Write a table of results for a paper or a spreadsheet."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from calibkit.errors import CalibkitError, some, unknown
from calibkit.files import PathLike, holds_results, replacing
from calibkit.names import display_name, model_name, task_name
from calibkit.published import beside_paper, footnotes, published
from calibkit.tables.table import as_cell

_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: "{" + sign + "}" for sign in "[]*"}  # after a row's end, these would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "→": r"$\rightarrow$"}
    | {"†": r"$^\dagger$"}
    | dict.fromkeys(map(chr, range(32)), " ")
)


def export(
    table: pd.DataFrame,
    path: PathLike,
    *,
    decimals: int = 3,
    layout: str = "rows",
    paper: str | None = None,
) -> None:
    """Write a table of results as LaTeX (.tex, for booktabs), or as .csv, .tsv, .xlsx or .jsonl.

    Parameters
    ----------
    table : DataFrame
        Any table. For `paper` or the paper's layout, it is one from `compare`.
    path : str or path
        The file to write.
    decimals : int
        The most places in LaTeX, the same for a whole column. The other formats keep each number,
        apart from the noise of binary arithmetic.
    layout : {"rows", "paper"}
        "paper" writes LaTeX as the paper does: tasks down, shots across, and each mean in percent,
        with its spread as a subscript.
    paper : {"gpt2-xl", "gpt3-2.7b", "gpt3-13b", "gpt3-175b"}, optional
        Add the paper's accuracy for this model, and mark the figures that do not compare.
    """
    check_export(path, layout)
    needed = ["task", "model", "shots", "calibration", "runs", "mean", "spread"]
    if (paper or layout == "paper") and ("pool" in table or not set(needed) <= set(table)):
        raise CalibkitError(
            "The paper's figures and layout need a table of a sweep from compare, without pool."
        )
    if paper and set(table.get("metric", ())) - {"accuracy"}:
        raise CalibkitError("The paper gives accuracy, but this table has another metric.")
    if layout == "paper":
        return _write_latex(path, *_as_in_paper(table, paper))
    table = beside_paper(table, paper) if paper else table
    numbered = table.index.name is None and pd.api.types.is_integer_dtype(table.index)
    flat = table if numbered else table.reset_index(allow_duplicates=True)
    header = [
        " ".join(map(str, one)).strip() if isinstance(one, tuple) else str(one) for one in flat
    ]
    columns = [flat.iloc[:, n] for n in range(len(header))]
    if Path(path).suffix.lower() != ".tex":
        from calibkit.tables.write import write_table

        cells = [[as_cell(_without_noise(value)) for value in column] for column in columns]
        return write_table(path, header, [list(row) for row in zip(*cells, strict=True)])
    sides = "".join("r" if pd.api.types.is_numeric_dtype(one) else "l" for one in columns)
    rows = zip(*(_as_text(column, decimals) for column in columns), strict=True)
    top, *body = (_line(map(_escaped, row)) for row in [header, *rows])
    _write_latex(path, sides, [top], body)


def check_export(path: PathLike, layout: str) -> None:
    """Refuse a file that cannot take this layout, or that holds a sweep's runs."""
    if layout not in ("rows", "paper"):
        raise unknown("layout", layout, ("rows", "paper"))
    endings = (".tex", ".csv", ".tsv", ".xlsx", ".jsonl") if layout == "rows" else (".tex",)
    if Path(path).suffix.lower() not in endings:
        raise CalibkitError(
            f"For the layout {layout!r}, {path} must end in {some(endings)}. Rename it."
        )
    if holds_results(path):
        raise CalibkitError(f"{path} is a results file. Give the table another name.")


def _as_in_paper(table: pd.DataFrame, paper: str | None) -> tuple[str, list[str], list[str]]:
    """Lay out a comparison with tasks down and shots across. Give its alignment, head and body."""
    labels = table.columns[: list(table).index("runs")]
    down, ours = labels.drop(["shots", "calibration"]), table.assign(caveat="")
    if paper:
        cells = table[["task", "shots", "calibration"]].drop_duplicates()
        ours = pd.concat([ours, cells.merge(published(paper)).assign(model=f"{paper} (paper)")])
    shots, methods = sorted(table["shots"].unique()), table["calibration"].unique()
    body = []
    for task, rows in ours.groupby("task", sort=False):
        for (_, model, *more), mine in rows.groupby(list(down), sort=False, dropna=False):
            found = {(row.shots, row.calibration): _with_spread(row) for row in mine.itertuples()}
            names = map(_escaped, [task_name(str(task)), model_name(str(model)), *more])
            body.append(
                _line([*names, *(found.get(cell, "--") for cell in product(shots, methods))])
            )
    width, sides = len(methods), "l" * len(down) + "c" * len(shots) * len(methods)
    spans = [rf"\multicolumn{{{width}}}{{c}}{{{count}-shot}}" for count in shots]
    metric = some(list(dict.fromkeys(table.get("metric", ["accuracy"]))))
    starts = range(len(down) + 1, len(sides) + 1, width)
    head = [
        _line([rf"\multicolumn{{{len(down)}}}{{l}}{{Mean {_escaped(metric)} (\%)}}", *spans]),
        "".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts),
        _line(map(_escaped, [*down, *[display_name(one) for one in methods] * len(shots)])),
    ]
    notes = [
        _line([rf"\multicolumn{{{len(sides)}}}{{l}}{{\footnotesize {_escaped(note)}}}"])
        for note in footnotes(ours["caveat"])
    ]
    return sides, head, [*body, r"\midrule", *notes] if notes else body


def _with_spread(row: Any) -> str:
    """Write a mean in percent, with its spread as a subscript."""
    mark = r"^\dagger" if row.caveat else ""
    return "--" if pd.isna(row.mean) else f"${100 * row.mean:.1f}_{{{100 * row.spread:.1f}}}{mark}$"


def _escaped(value: Any) -> str:
    return as_cell(value).translate(_LATEX)


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _write_latex(path: PathLike, sides: str, head: list[str], body: list[str]) -> None:
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", *head, r"\midrule", *body]
    with replacing(path) as scratch:
        scratch.write_text("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), "utf-8")


def _without_noise(value: Any) -> Any:
    """Turn 0.7250000000000001 into 0.725."""
    return float(f"{value:.14g}") if isinstance(value, float) else value


def _as_text(column: "pd.Series[Any]", decimals: int) -> list[str]:
    """Write a column's fractions with the fewest places that show them all, up to `decimals`."""
    fractions = [one for one in column if isinstance(one, float) and pd.notna(one)]
    enough = (
        n for n in range(decimals) if all(round(x, n) == round(x, decimals) for x in fractions)
    )
    places = next(enough, decimals)
    return [
        f"{x:z.{places}f}" if isinstance(x, float) and pd.notna(x) else as_cell(x) for x in column
    ]
