"""Record every method on the paper's tasks, skewed samples of two of them, and two users' files."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from calibkit import CalibkitError, Prompt, load_task, read_table, sweep
from calibkit.calibration import few_shot_methods
from calibkit.experiments.report import describe
from calibkit.lessons.findings import FOUR, SKEWED, WITH_MIX
from calibkit.prompts import TEMPLATE
from calibkit.tasks import Task
from calibkit.tasks.readers import shuffled

ROWS = 200


def main(
    model: Annotated[str, typer.Option()],
    out: Annotated[Path, typer.Option()],
    sms: Annotated[Path, typer.Option(help="The SMS Spam Collection: label, then text.")],
    reviews: Annotated[Path, typer.Option(help="The Yelp sentences: text, then 0 or 1.")],
    tune: Annotated[int | None, typer.Option(help="A seed of 10 or more: training rows.")] = None,
    calibration: Annotated[str, typer.Option(help="Add yours as module:function.")] = ",".join(
        few_shot_methods()
    ),
) -> None:
    if tune is not None and tune < 10:
        raise CalibkitError("Seeds below 10 are for reporting. Tune on 10 and up.")
    tasks, seeds = (
        (reported(sms, reviews), [0, 1, 2]) if tune is None else (tuning(sms, tune), [tune])
    )
    run = partial(sweep, model=model, seeds=seeds, test_size=ROWS, out=out, progress=True)
    results = run(tasks, calibration=calibration.split(","))
    print(describe(results))
    for task in (task for task in tasks if task.name in SKEWED and tune is None):
        mix = task.test_rows(ROWS)["label"].value_counts(normalize=True).to_dict()
        print(describe(run(task, calibration=WITH_MIX, class_prior=mix)))


def skewed(task: Task, percent: int, major: str | None = None) -> Task:
    """The task with one class, by default its first, holding `percent` of the test rows.

    The other classes share the rest evenly. The examples are drawn as before, so a seed gives the
    same prompt at every mix.
    """
    major = major or task.classes[0]
    others = [label for label in task.classes if label != major]
    most = ROWS * percent // 100
    sizes = map(len, np.array_split(np.arange(ROWS - most), len(others)))
    quota = dict(zip(others, sizes, strict=True)) | {major: most}
    labels = task.test["label"]
    rows = task.test[labels.groupby(labels).cumcount() < labels.map(quota)]
    if len(rows) < ROWS:
        raise CalibkitError(f"{task.name} has too few test rows for {percent}% {major}.")
    return replace(task, name=f"{task.name}_{major.lower()}_{percent}", test=rows)


def for_tuning(task: Task, seed: int) -> Task:
    """The task without its test rows: a seeded half of its training rows takes their place."""
    rows = task.train.sample(frac=1, random_state=seed)
    return replace(task, train=rows.iloc[len(rows) // 2 :], test=rows.iloc[: len(rows) // 2])


def sms_spam(path: Path) -> Task:
    """The SMS Spam Collection (Almeida and Gómez Hidalgo), with `classify`'s default prompt."""
    table = read_table(path)
    text = table.iloc[:, 1:].apply(lambda cells: ",".join(filter(None, cells)), axis=1)
    prompt = Prompt(TEMPLATE, ["ham", "spam"], "Classify each text as one of: ham, spam.")
    return _split("sms_spam", text, table.iloc[:, 0], prompt)


def restaurants(path: Path) -> Task:
    """The Yelp sentences of Kotzias et al. 2015, with SST-2's prompt."""
    table = read_table(path)
    prompt = Prompt("Review: {text}\nSentiment: {label}", ["Negative", "Positive"])
    labels = table.iloc[:, 1].replace({"0": "Negative", "1": "Positive"})
    return _split("restaurants", table.iloc[:, 0], labels, prompt)


def reported(sms: Path, reviews: Path) -> list[Task]:
    """Balanced, skewed, then the tasks that took no part in tuning, then SST-2 at other mixes."""
    sst2, trec, agnews, dbpedia, rte, cb = map(load_task, (*FOUR, "rte", "cb"))
    return [
        *(sst2, trec, agnews, dbpedia),
        *(sms_spam(sms), skewed(sst2, 85), skewed(agnews, 70)),
        *(rte, cb, restaurants(reviews)),
        *(skewed(sst2, percent) for percent in (60, 70, 95)),
    ]


def tuning(sms: Path, seed: int) -> list[Task]:
    """Training rows only. The dominant class changes with the seed."""
    tasks = [for_tuning(task, seed) for task in (*map(load_task, FOUR), sms_spam(sms))]
    sst2, agnews = tasks[0], tasks[2]
    both_ways = [skewed(sst2, 85, label) for label in sst2.classes]
    return [*tasks, *both_ways, skewed(agnews, 70, agnews.classes[seed % 4])]


def _split(name: str, text: "pd.Series[str]", label: "pd.Series[str]", prompt: Prompt) -> Task:
    """Distinct texts in the protocol's order: the first 500 test, and the rest train."""
    rows = shuffled(pd.DataFrame({"text": text, "label": label}).drop_duplicates("text"))
    if set(rows["label"]) != set(prompt.words) or len(rows) < 900:
        raise CalibkitError(f"This is not the {name} file that docs/methods.md describes.")
    train = rows.iloc[500:].reset_index(drop=True)
    return Task(name, train, rows.iloc[:500], {"default": {None: prompt}})


if __name__ == "__main__":
    try:
        typer.run(main)
    except CalibkitError as error:
        sys.exit(f"Error: {error}")
