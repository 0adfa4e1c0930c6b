"""The paper's published figures, and ours beside them."""

import pandas as pd

from calibkit.experiments import summarize
from calibkit.experiments.report import published as published
from calibkit.experiments.summary import model_name, pair_of, task_name
from calibkit.files import data_path
from calibkit.tasks import PAPER_TASKS


def quoted(topic: str) -> None:
    """Print what the paper reports on a topic."""
    table = pd.read_csv(data_path("paper", "findings.csv"), index_col="topic")
    print(f"Zhao et al. 2021: {table.loc[topic, 'finding']!s}")


def content_free_inputs() -> pd.DataFrame:
    """Give the paper's accuracy for each content-free input."""
    path = data_path("paper", "content_free.csv")
    return pd.read_csv(path, keep_default_na=False, index_col="input").rename_axis(None) / 100


def main_table(results: pd.DataFrame, shots: int, *beside: str) -> pd.DataFrame:
    """Tabulate mean accuracy as "before → after", for our models and the paper's `beside`."""
    ours, pair = (
        summarize(results.assign(model=results["model"].map(model_name))),
        list(pair_of(results)),
    )
    table = pd.concat([ours, *(published(m).assign(model=f"{m} (paper)") for m in beside)])
    table = table[table["shots"] == shots]
    means = table.pivot(index=["task", "model"], columns="calibration", values="mean")
    means = means[pair].dropna()
    cells = pd.Series(
        [
            f"{100 * old:.0f} → {100 * new:.0f}" + (" (loses)" if new < old - 1e-9 else "")
            for old, new in means.to_numpy()
        ],
        index=means.index,
    ).unstack()
    tasks = sorted(set(ours["task"]), key=lambda task: [*PAPER_TASKS, task].index(task))
    cells = cells.reindex(index=tasks, columns=table["model"].unique()).fillna("-")
    return cells.rename(index=task_name).rename_axis(index="task", columns=None)
