"""Record how true the summary's estimate stays while the doubtful rows are corrected.

docs/own-data.md gives the protocol. The model's work is cached, so a second run resumes.
"""

import io
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from calibkit import TableJob, load_model, load_task, read_table
from calibkit.defaults import DEFAULT_MODEL
from calibkit.files import replacing
from calibkit.models import Model
from scripts.leaderboard import restaurants

ROWS, LABELS, DRAWS, ROUNDS, CHECKED = 500, 40, 10, 2, 30


def main(
    reviews: Annotated[Path, typer.Option(help="The Yelp sentences: text, then 0 or 1.")],
    out: Annotated[Path, typer.Option()] = Path("data/results/reviewing.csv"),
    model: Annotated[str, typer.Option()] = DEFAULT_MODEL,
) -> None:
    loaded, rows = load_model(model), []
    for task in (load_task("trec"), restaurants(reviews), load_task("agnews")):
        truth = task.test_rows(ROWS)[["text", "label"]].reset_index(drop=True)
        for draw in range(DRAWS):
            about = {"model": model, "task": task.name, "draw": draw}
            rows += [about | row for row in rounds(loaded, truth, draw)]
        print(task.name, flush=True)
    with replacing(out) as scratch:
        pd.DataFrame(rows).round(4).to_csv(scratch, index=False)


def rounds(model: Model, truth: pd.DataFrame, draw: int) -> Iterator[dict[str, Any]]:
    """The estimate and the truth, at first and after each round of corrections."""
    labelled = truth["label"].sample(LABELS, random_state=draw)
    table = truth.assign(label=labelled).fillna("")
    for done in range(ROUNDS + 1):
        job = TableJob(table, examples=table, model=model, seed=draw, log=io.StringIO())
        with tempfile.TemporaryDirectory() as folder:
            summary = job.classify(Path(folder, "result.csv"))
            table = read_table(Path(folder, "result.csv"))
        right = table["final"] == truth["label"]
        (said,) = re.findall(r"About (\d+)% of the predictions", summary)
        actual = right[table["final_source"] == "prediction"].mean()
        yield {"rounds": done, "estimate": int(said) / 100, "accuracy": actual}
        wrong = ~right & (table["review_rank"].astype(int) <= CHECKED)
        table.loc[wrong, "correction"] = truth["label"][wrong]


if __name__ == "__main__":
    typer.run(main)
