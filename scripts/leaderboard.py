"""The leaderboard's tasks: the paper's, skewed samples of two of them, and two users' files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from calibkit import CalibkitError, Prompt, load_task, read_table
from calibkit.prompts import CONTENT_FREE, TEMPLATE
from calibkit.tasks import Task
from calibkit.tasks.readers import shuffled

ROWS = 200
FOUR = ("sst2", "trec", "agnews", "dbpedia")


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
    return Task(name, train, rows.iloc[:500], {"default": {None: prompt}}, CONTENT_FREE, 5, 100)
