"""What `calibkit run` makes of its results: a printed table or JSON, and the files asked for."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from calibkit.errors import CalibkitError, counted, some, unknown
from calibkit.experiments.results import SCALARS
from calibkit.experiments.store import holds_results
from calibkit.experiments.summary import display_name, summarize
from calibkit.files import check_writable, data_path, replacing
from calibkit.tasks import Task


@dataclass(frozen=True)
class RunReport:
    """The flags that say what to do with a sweep's results."""

    paper: str | None
    table: Path | None
    figure: Path | None
    as_json: bool

    def check(self, tasks: Sequence[Task], out: Path | None) -> None:
        """Refuse, before any work, a file that cannot be written or that holds something else."""
        if self.paper:
            published(self.paper)
        if table := self.table:
            if holds_results(table) or (out and os.path.realpath(table) == os.path.realpath(out)):
                raise CalibkitError(f"{table} is a results file. Give the table another name.")
            if table.suffix.lower() != ".tex":
                from calibkit.tables import check_fits

                check_fits(table, 0, [])
            check_writable(table, *(file for task in tasks for file in task.files))
        if figure := self.figure:
            if figure.suffix.lower() not in (".png", ".pdf", ".svg"):
                raise CalibkitError(
                    f"Cannot tell what kind {figure} is. End it in .png, .pdf or .svg."
                )
            check_writable(figure, out)

    def write(self, results: pd.DataFrame, draw: Callable[[pd.DataFrame], Any]) -> None:
        """Write the files, and print the results. `draw` makes the figure, if one is asked for."""
        if not results["fitted"].any():
            raise CalibkitError(results["record"].iloc[0].reason)
        beside = published(self.paper) if self.paper else None
        if self.table:
            from calibkit.tables import export

            export(printable(results, beside), self.table)
        if self.figure:
            with replacing(self.figure) as scratch:
                draw(results).savefig(scratch)
        if self.as_json:
            for row in json.loads(results[SCALARS].to_json(orient="records", double_precision=15)):
                print(json.dumps(row))
        else:
            print(describe(results, beside))
            if self.figure:
                print(f"The runs are drawn in {self.figure}.")
            print(conclusion(results))


def conclusion(results: pd.DataFrame) -> str:
    """Say in a sentence what the table shows."""
    runs = results[results["fitted"]]
    prompts, by_method = (
        counted(runs["key"].nunique(), "prompt"),
        runs.groupby("calibration", sort=False),
    )
    figures = [
        f"{accuracy.mean():.1%} {display_name(str(method))} (worst {accuracy.min():.1%})"
        for method, accuracy in by_method["accuracy"]
    ]
    return f"Over the table's {prompts}, the mean accuracy is {', and '.join(figures)}."


def printable(results: pd.DataFrame, paper: pd.DataFrame | None = None) -> pd.DataFrame:
    """Give the summary in percent, and beside it the `paper`'s figures where it has any."""
    table = summarize(results)
    shown = table[["task", "format", "shots", "calibration"]].copy()
    if set(shown["format"]) == {"default"}:
        del shown["format"]
    for column in ("mean", "std", "worst", "best"):
        shown[column] = _percents(table[column])
    shown["runs fitted"] = table["fitted"].astype(str) + "/" + table["runs"].astype(str)
    shown["test rows"], shown["shortened"] = table["n"], table["shortened"]
    if paper is not None:
        theirs = table.merge(
            paper, "left", ["task", "shots", "calibration"], suffixes=("_ours", "")
        )
        for column in ("mean", "std"):
            shown[f"paper's {column}"] = _percents(theirs[column])
    return shown.rename(columns=lambda name: name.replace("std", "spread"))


def describe(results: pd.DataFrame, paper: pd.DataFrame | None = None) -> str:
    """Write that table as text, with the notes that a reader needs."""
    lines = [f"Accuracy in percent, {some(list(results['model'].unique()))}"]
    lines.append(printable(results, paper).to_string(index=False, na_rep="-"))
    if reasons := [run.reason for run in results["record"] if not run.fitted]:
        lines.append(f"Runs that did not fit are left out. {reasons[0]}")
    if prior := max(results["class_prior"]):
        lines.append(f"Every method but none, the baseline, uses the class prior {prior}.")
    if results["task"].str.startswith("sample_").any():
        lines.append("The sample_ tasks are small, model-written and model-labelled.")
    return "\n".join(lines)


def _percents(shares: "pd.Series[float]") -> list[float]:
    return [round(100 * share, 1) for share in shares]


def published(model: str | None = None) -> pd.DataFrame:
    """Load the paper's mean and standard deviation, from 0 to 1, for one model or for all."""
    table = pd.read_csv(data_path("paper", "table1.csv")).rename(columns={"method": "calibration"})
    table[["mean", "std"]] /= 100
    if model is not None and model not in set(table["model"]):
        raise unknown("model of the paper,", model, table["model"].unique())
    return table if model is None else table[table["model"] == model]
