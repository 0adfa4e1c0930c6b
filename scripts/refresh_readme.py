"""Remake the README's table and figure, and the docs' tables of methods."""

import base64
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
from scipy.special import softmax

from calibkit.calibration import METHODS, Evidence
from calibkit.calibration.contextual import Divide
from calibkit.errors import CalibkitWarning
from calibkit.experiments import compare, experiment, load_recorded
from calibkit.experiments.comparing import sets_needed
from calibkit.experiments.results import IMPLIED, STORED
from calibkit.files import data_path, replacing
from calibkit.lessons import findings, paper
from calibkit.published import footnotes, published
from calibkit.tables.results import compact
from scripts import class_shares, twenty_sets

ROOT = Path(__file__).parents[1]
LEADERBOARD = data_path("results", "leaderboard.csv")

GRID = (
    *("smollm2-135m/classes", "smollm2-135m/open_answers"),
    *("smollm2-360m/classes", "smollm2-360m/open_answers"),
    *("gpt2/classes", "gpt2/open_answers", "gpt2-medium/classes", "gpt2-medium/open_answers"),
    *("gpt2-large/classes", "gpt2-large/open_answers"),
)
NEEDS = {
    "random_words": "unlabelled texts",
    "unlabeled": "unlabelled texts",
    "unlabeled_hidden": "hidden states",
    "spare_hidden": "hidden states",
    "spare_labels": "more labels",
    "labelled": "more labels",
    "examples": "examples",
    "labelled_states": "hidden states",
}


def load_grid() -> pd.DataFrame:
    return findings.readable(load_recorded(*GRID))


def results() -> str:
    table = compare(load_grid())
    lines = [markdown(paper.main_table(table, 4, "gpt2-xl")), ""]
    lines += footnotes(published("gpt2-xl")["caveat"])
    return "\n".join(lines)


def benchmark(methods: Sequence[str], shots: int = 4) -> pd.DataFrame:
    """Give the runs of all six models on the four tasks."""
    models = [*twenty_sets.SMALLER, twenty_sets.LARGEST]
    models.sort(key=lambda name: "gpt2" not in name)
    seeds = twenty_sets.SEEDS
    return experiment(findings.FOUR, models, shots=shots, seeds=seeds, calibration=methods)


def commonest(runs: pd.DataFrame) -> "pd.Series[float]":
    """Give each task's accuracy if we always gave its commonest answer."""
    gold = runs.groupby("task")["gold"].first()
    return gold.map(lambda labels: pd.Series(labels).value_counts(normalize=True).max())


def headline() -> str:
    runs, grid = benchmark(["none", "contextual", "batch"]), load_grid()
    pooled = compare(runs, pool=["task", "model"]).set_index("calibration")
    mean, low, high = (100 * pooled[name] for name in ("mean", "low", "high"))
    cells = compare(grid).query("calibration == 'contextual'")
    wins = cells[cells["difference"] > 0]
    hollow = wins["mean"] <= wins["task"].map(commonest(grid)) + 1e-9
    curve = findings.load_learning_curve()
    five = curve[curve["task"].isin([*findings.FOUR, "sms_spam"]) & (curve["labels"] == 32)]
    learnt = five.groupby("method")["accuracy"].mean()
    no_examples = benchmark(["none", "contextual"], 0)
    zero_shot = no_examples.groupby("calibration")["accuracy"].mean()
    clear_gains = sum(compare(no_examples, pool="task")["low"] > 0)
    others = cells[(cells["shots"] == 4) & ~cells["task"].isin(findings.FOUR)]["difference"]
    return (
        f"- **Calibration raises accuracy from {mean['none']:.0f}% to {mean['contextual']:.0f}%** "
        "on the paper's four main tasks, as a mean over six models with four examples. The gain's "
        f"95% interval is {low['contextual']:.0f} to {high['contextual']:.0f} points. Always "
        f"answering the commonest class gets {commonest(runs).mean():.0%}. With no examples, "
        f"accuracy rises from {zero_shot['none']:.0%} to {zero_shot['contextual']:.0%}, but only "
        f"{clear_gains} of the models clearly gain.\n"
        f"- It does not always help. Five of the models ran [eleven tasks](docs/paper.md#results), "
        f"and on the other seven they gain {100 * others.mean():.0f} points with four examples. Of "
        f"{len(cells)} combinations of a model, a task and a number of examples, it is ahead in "
        f"{len(wins)} and behind in {sum(cells['difference'] < 0)}. Of those ahead, {hollow.sum()} "
        "end no better than the commonest answer.\n"
        f"- [More data does better](docs/methods.md#leaderboard). If the classes are about even, "
        f"unlabelled texts give {mean['batch']:.0f}%. In [a separate test of one model]"
        "(docs/methods.md#learning-curve), on the five tasks that we tuned `probe` for, 32 labels "
        f'give {learnt["probe"]:.0%}, where "N/A" gives {learnt["contextual"]:.0%}.'
    )


def gain_figure() -> bytes:
    """Give the figure that notebook 06 opens on, as a PNG file."""
    cells = nbformat.read(ROOT / "notebooks/06_reproducing_the_paper.ipynb", 4).cells
    (cell,) = (one for one in cells if "readme" in one.metadata.get("tags", []))
    return base64.b64decode(cell.outputs[0].data["image/png"])


def rank_methods(methods: Sequence[str]) -> pd.DataFrame:
    """Compare some methods with contextual calibration, for each model and over all."""
    with warnings.catch_warnings(action="ignore", category=CalibkitWarning):
        runs = benchmark(methods)
    pools = ["task"], ["task", "model"]
    table = pd.concat([compare(runs, "contextual", pool=pool) for pool in pools])
    return compact(table)


def leaderboard() -> str:
    """Give the table that `main` stores, since `prototypical` takes too long for every test."""
    return markdown(pd.read_csv(LEADERBOARD, index_col=0, dtype=str))


def with_states() -> str:
    """Rank every method for the two models that have hidden states and uneven tasks recorded."""
    board, columns = findings.load_leaderboard(), {}
    for name, tasks, metric in (
        ("four tasks", findings.FOUR, "accuracy"),
        ("three others", ("rte", "cb", "restaurants"), "accuracy"),
        ("uneven", findings.SKEWED, "accuracy"),
        ("uneven, macro-F1", findings.SKEWED, "macro_f1"),
    ):
        table = compare(board[board["task"].isin(tasks)], pool="task", metric=metric)
        means = 100 * table.pivot_table("mean", "calibration", "model", sort=False)
        columns[name] = means.map("{:.0f}".format).agg(", ".join, axis=1)
    table = pd.DataFrame(columns).reindex(board["calibration"].unique()).fillna("-")
    return markdown(table.rename_axis(", ".join(means.columns)))


def curve() -> str:
    runs = findings.load_learning_curve()
    five = runs[runs["task"].isin([*findings.FOUR, "sms_spam"])]
    both = pd.concat([five.assign(task="mean of the five"), runs])
    both["step"] = both.groupby("task")["labels"].rank(method="dense")
    means = 100 * both.pivot_table("accuracy", ["task", "step"], "method", sort=False)
    flat = means.groupby("task", sort=False).first()[["commonest class", "none", "contextual"]]
    lines = means[["encoder", "auto", "auto, scores only"]].map("{:.0f}".format)
    table = flat.map("{:.0f}".format).join(lines.groupby("task", sort=False).agg(", ".join))
    return "\n\n".join(
        [
            "Accuracy in percent at 16, 32, 64 and 128 labels (Banking77: 1, 2, 3 and 4 a class). "
            "Here `auto` chooses `probe`.",
            markdown(table.replace(r"nan.*", "-", regex=True)),
            "How well the claims of `auto` about itself hold, over all the tasks but Banking77:",
            markdown(promises(runs[(runs["method"] == "auto") & (runs["task"] != "banking77")])),
        ]
    )


def promises(runs: pd.DataFrame) -> pd.DataFrame:
    gap = runs["estimate"] - runs["accuracy"]
    means = runs.assign(gap=gap, size=gap.abs()).groupby("labels").mean(numeric_only=True)
    columns = {
        "estimate minus accuracy": means["gap"],
        "mean size of that gap": means["size"],
        "right, at a confidence of 0.85 to 0.95": means["near_90_right"] / means["near_90"],
        "the rest after checking, as promised": means["rest_promised"],
        "and in fact": means["rest_right"],
    }
    return pd.DataFrame(columns).map(lambda share: f"{100 * share:.1f}").rename(str)


def reviewing() -> str:
    runs = pd.read_csv(data_path("results", "reviewing.csv"))
    names = {"trec": "TREC", "restaurants": "Restaurant reviews", "agnews": "AGNews"}
    runs = runs.assign(table=runs["task"].map(names), gap=runs["estimate"] - runs["accuracy"])
    means = 100 * runs.groupby(["table", "rounds"])[["estimate", "accuracy"]].mean()
    cells = means.apply(lambda row: "{estimate:.1f}, {accuracy:.1f}".format(**row), axis=1)
    table = cells.unstack().set_axis(["at first", "after one round", "after two"], axis=1)
    last = 100 * runs[runs["rounds"] == 2].groupby("table")["gap"].agg(["min", "max"])
    ranges = last.apply(lambda row: "{min:+z.0f} to {max:+z.0f}".format(**row), axis=1)
    return markdown(table.assign(**{"a single draw's error, after two": ranges}))


def shares() -> str:
    return markdown((100 * class_shares.simulate()).map("{:.1f}".format))


def coverage() -> str:
    found, table = pd.read_csv(data_path("results", "coverage.csv")), {}
    found["tasks"] = np.where(found["population"].str.contains("pooled"), "four", "one")
    for (statistic, tasks), rows in found.groupby(["statistic", "tasks"], sort=False):
        cells = {}
        for sets in rows["sets"].unique():
            mine, given = rows[rows["sets"] == sets], []
            for row in mine.to_dict("records"):
                for_value, for_change = sets_needed(
                    row["metric"], row["statistic"], tasks == "four"
                )
                given += [row["uncalibrated"], row["calibrated"]] if sets >= for_value else []
                given += [row["difference"]] if sets >= for_change else []
            shares = 100 * np.array(given or mine[["uncalibrated", "calibrated", "difference"]])
            power = 100 * mine.loc[mine["metric"] == "accuracy", "power"].mean()
            text = f"{shares.mean():.0f} ({shares.min():.0f}), {power:.0f}"
            cells[f"{sets} sets"] = text if given else f"none ({shares.min():.0f})"
        table[statistic, tasks] = cells
    return markdown(pd.DataFrame.from_dict(table, "index").rename_axis(["statistic", "tasks"]))


def normalised_first(evidence: Evidence) -> Divide:
    return Divide(np.log(softmax(evidence.content_free, axis=1).mean(axis=0)))


def averaging() -> str:
    runs = load_recorded("smollm2-135m/classes", calibration=["contextual", normalised_first])
    accuracy = runs.pivot(index="key", columns="calibration", values="accuracy")
    gaps = (accuracy["contextual"] - accuracy["normalised_first"]).abs()
    return (
        "The order matters. Normalising each input's probabilities before they "
        f"are averaged changes the accuracy of {(gaps > 0).sum()} of SmolLM2-135M's {len(gaps)} "
        f"runs of the grid's tasks with classes, by up to {100 * gaps.max():.1f} points."
    )


def markdown(table: pd.DataFrame) -> str:
    flat = table.reset_index()
    rows = [list(flat.columns), ["---"] * flat.shape[1], *flat.to_numpy()]
    return "\n".join(
        "| " + " | ".join(row).replace("(loses)", "**(loses)**") + " |" for row in rows
    )


def methods() -> str:
    rows = {
        f"`{name}`": {
            "source": method.source,
            "rule": method.rule,
            "needs": ", ".join(sorted({NEEDS[one] for one in method.needs if one in NEEDS})) or "-",
            "forces an even mix": "yes" if method.assumes_even_mix else "no",
            "takes a class prior": "yes" if method.takes_prior else "no",
        }
        for name, method in METHODS.items()
    }
    return markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("name"))


PAGES = {
    "README.md": {"headline": headline},
    "docs/paper.md": {"results": results, "averaging": averaging},
    "docs/comparing.md": {"coverage": coverage},
    "docs/own-data.md": {"reviewing": reviewing, "shares": shares},
    "docs/methods.md": {
        "methods": methods,
        "curve": curve,
        "results": leaderboard,
        "states": with_states,
    },
}
"""Each page's marked parts, and what writes them."""


def refreshed(page: str) -> str:
    marked = r"(?s)(<!-- (\w+) -->\n).*?(?=<!-- /\2 -->)"
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.sub(marked, lambda part: part[1] + PAGES[page][part[2]]() + "\n", text)


def main() -> None:
    held = {*IMPLIED, *STORED}
    methods = [name for name, one in METHODS.items() if held.issuperset(one.needs)]
    with replacing(LEADERBOARD) as scratch:
        rank_methods(methods).to_csv(scratch)
    for page in PAGES:
        with replacing(ROOT / page) as scratch:
            scratch.write_text(refreshed(page), encoding="utf-8")
    with replacing(ROOT / "docs" / "gain.png") as scratch:
        scratch.write_bytes(gain_figure())


if __name__ == "__main__":
    main()
