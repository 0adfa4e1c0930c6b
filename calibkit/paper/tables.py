"""The main table, ours and the paper's."""

import pandas as pd

from calibkit.errors import unknown
from calibkit.files import data_path
from calibkit.results import load_recorded, summarize
from calibkit.tasks import PAPER_TASKS

GRID = (
    *("smollm2-135m/classes", "smollm2-135m/open_answers"),
    *("smollm2-360m/classes", "smollm2-360m/open_answers", "smollm2-1.7b/classes"),
    *("gpt2/classes", "gpt2/open_answers"),
)

SIZES = {
    "SmolLM2-135M": ("SmolLM2", 0.135),
    "SmolLM2-360M": ("SmolLM2", 0.36),
    "SmolLM2-1.7B": ("SmolLM2", 1.7),
    "gpt2": ("GPT-2", 0.124),
    "gpt2-xl": ("GPT-2", 1.5),
    "gpt3-2.7b": ("GPT-3", 2.7),
    "gpt3-175b": ("GPT-3", 175),
}
"""Each model's family, and its parameters in billions."""

_CELL = ["model", "task", "shots"]


def load_grid() -> pd.DataFrame:
    """The recorded grid, with the models' short names."""
    grid = load_recorded(*GRID)
    return grid.assign(model=grid["model"].str.rpartition("/")[2])


def published(model: str | None = None) -> pd.DataFrame:
    """The paper's mean and standard deviation, from 0 to 1, for one model or for all."""
    table = pd.read_csv(data_path("paper", "table1.csv")).rename(columns={"method": "calibration"})
    table[["mean", "std"]] /= 100
    if model is not None and model not in set(table["model"]):
        raise unknown("model of the paper,", model, table["model"].unique())
    return table if model is None else table[table["model"] == model]


def quoted(topic: str) -> None:
    """Print what the paper reports on a topic."""
    table = pd.read_csv(data_path("paper", "findings.csv"), index_col="topic")
    print(f"Zhao et al. 2021: {table.loc[topic, 'finding']!s}")


def content_free_inputs() -> pd.DataFrame:
    """The paper's accuracy for each content-free input."""
    path = data_path("paper", "content_free.csv")
    return pd.read_csv(path, keep_default_na=False, index_col="input").rename_axis(None) / 100


def main_table(results: pd.DataFrame, shots: int, *beside: str) -> pd.DataFrame:
    """Mean accuracy in percent, as "before → after", for our models and the paper's `beside`."""
    ours = summarize(results)
    table = pd.concat([ours, *(published(m).assign(model=f"{m} (paper)") for m in beside)])
    table = table[table["shots"] == shots]
    means = table.pivot(index=["task", "model"], columns="calibration", values="mean").dropna()
    cells = pd.Series(
        [
            f"{100 * old:.0f} → {100 * new:.0f}" + (" (loses)" if new < old - 1e-9 else "")
            for old, new in zip(means["none"], means["contextual"], strict=True)
        ],
        index=means.index,
    ).unstack()
    tasks = [task for task in PAPER_TASKS if task in set(ours["task"])]
    cells = cells.reindex(index=tasks, columns=table["model"].unique()).fillna("-")
    return cells.rename_axis(index="task", columns=None)


def gain_by_size(grid: pd.DataFrame) -> pd.DataFrame:
    """Calibration's gain in each cell that every model has, with the model's family and size."""
    both = pd.concat([summarize(grid).assign(source="ours"), published().assign(source="paper")])
    both = both[both["model"].isin(SIZES) & (both["task"] != "lama")]  # see data/paper/README.md
    means = both.pivot(index=[*_CELL, "source"], columns="calibration", values="mean").dropna()
    table = means.assign(gain=means["contextual"] - means["none"])[["gain"]].reset_index()
    everywhere = (
        table.groupby(["task", "shots"])["model"].transform("size") == table["model"].nunique()
    )
    family, size = zip(*(SIZES[model] for model in table["model"]), strict=True)
    return table.assign(family=family, billions=size)[everywhere].rename_axis(columns=None)
