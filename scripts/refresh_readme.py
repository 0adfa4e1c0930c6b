"""Remake the README's table and figure, and the docs' tables of methods."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
from scipy.special import softmax

from calibkit.calibration import METHODS, Evidence
from calibkit.calibration.contextual import Divide
from calibkit.experiments import compare, load_recorded
from calibkit.files import data_path, replacing
from calibkit.lessons import findings, paper
from calibkit.published import footnotes, published
from scripts import class_shares

ROOT = Path(__file__).parents[1]


GRID = (
    *("smollm2-135m/classes", "smollm2-135m/open_answers"),
    *("smollm2-360m/classes", "smollm2-360m/open_answers", "smollm2-1.7b/classes"),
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
    lines += ["", "Over all recorded shot counts:", ""]
    for model, cells in table.query("calibration == 'contextual'").groupby("model"):
        gain = cells["difference"]
        lines.append(
            f"- {model}: calibration wins in {(gain > 0).sum()} cells, loses in {(gain < 0).sum()} "
            f"and ties in {(gain == 0).sum()}. The mean change is {100 * gain.mean():+.1f} points, "
            f"from {100 * gain.min():+.1f} to {100 * gain.max():+.1f}."
        )
    return "\n".join(lines)


def headline() -> str:
    table, shared = compare(load_grid()), "task in @findings.FOUR and shots == 4"
    means = pd.concat([table, published("gpt2-xl")]).query(shared)
    means = 100 * means.pivot_table("mean", "model", "calibration")
    ours = (means["contextual"] - means["none"]).drop("gpt2-xl")
    change = means.apply("from {0[none]:.0f}% to {0[contextual]:.0f}%".format, axis=1)
    gain = table.query("calibration == 'contextual'")["difference"]
    return (
        f"On the figure's four tasks, with four examples, calibration raises the mean accuracy of "
        f"each of our {len(ours)} models, by {ours.min():.0f} to {ours.max():.0f} points. "
        f"GPT-2 large goes {change['gpt2-large']}, close to the paper's GPT-2 XL, which goes "
        f"{change['gpt2-xl']}.\n"
        "Over all the paper's tasks it gains less, and not everywhere. "
        f"Of our {len(gain)} combinations of model, task and number of shots, it wins in "
        f"{(gain > 0).sum()} and loses in {(gain < 0).sum()}."
    )


def gain_figure() -> bytes:
    """Give the figure that notebook 06 opens on, as a PNG file."""
    cells = nbformat.read(ROOT / "notebooks/06_reproducing_the_paper.ipynb", 4).cells
    (cell,) = (one for one in cells if "readme" in one.metadata.get("tags", []))
    return base64.b64decode(cell.outputs[0].data["image/png"])


def leaderboard() -> str:
    board, parts = findings.load_leaderboard(), []
    for model in board["model"].unique():
        table = ranking(board, model).rename_axis(model)
        parts.append(markdown(table.loc[:, (table != "-").any()]))
    unseen = ("rte", "cb", "restaurants")
    tables = [
        by_task(board, model, unseen).add_prefix(f"{model}: ") for model in ("SmolLM2-360M", "gpt2")
    ]
    table = pd.concat(tables, axis=1).map(lambda share: f"{100 * share:.1f}")
    note = "Accuracy on the tasks that took no part in tuning:"
    return "\n\n".join([*parts, note, markdown(table.rename_axis("method"))])


def later() -> str:
    board, runs = findings.load_leaderboard(), findings.load_learning_curve()
    four = board[(board["model"] == "SmolLM2-360M") & board["task"].isin(findings.FOUR)]
    mean = 100 * four.groupby("calibration")["accuracy"].mean()
    five = runs[runs["task"].isin([*findings.FOUR, "sms_spam"]) & (runs["labels"] == 32)]
    learnt = 100 * five.groupby("method")["accuracy"].mean()
    return (
        "Given unlabelled texts, [later methods](docs/methods.md#leaderboard) can do better. With "
        f"SmolLM2-360M, our `neighbors` gets {mean['neighbors']:.1f}% right on those four tasks, "
        f"against {mean['contextual']:.1f}% for contextual calibration. But that rests on three "
        "sets of examples, we could not show a gain for SmolLM2-1.7B, and it can fail badly if one "
        "class is far more common.\n"
        f"Given 32 labels, `probe` gets {learnt['probe']:.0f}% right on "
        "[five tasks](docs/methods.md#learning-curve), where a sentence encoder with logistic "
        f"regression gets {learnt['encoder']:.0f}%. We tuned both of our methods on the training "
        "rows of these tasks, and with 77 classes the encoder wins."
    )


def ranking(board: pd.DataFrame, model: str) -> pd.DataFrame:
    """Each method's three measures in percent, with 95% intervals."""
    mine, columns = board[board["model"] == model], {}
    for name, tasks, metric in (
        ("four tasks: accuracy", findings.FOUR, "accuracy"),
        ("skewed: accuracy", findings.SKEWED, "accuracy"),
        ("skewed: macro-F1", findings.SKEWED, "macro_f1"),
    ):
        if len(runs := mine[mine["task"].isin(tasks)]):
            table = compare(runs, pool="task", metric=metric).set_index("calibration")
            figures = 100 * table[["mean", "value_low", "value_high"]]
            # Two sets of examples give an interval that spans nearly everything.
            form = "{:.1f} ({:.0f} to {:.0f})" if table["sets"].min() > 2 else "{:.1f}"
            columns[name] = pd.Series(
                [form.format(*row) for row in figures.to_numpy()], table.index
            )
    return pd.DataFrame(columns).reindex(mine["calibration"].unique()).fillna("-")


def by_task(board: pd.DataFrame, model: str, tasks: Sequence[str]) -> pd.DataFrame:
    """Mean accuracy, a row for each method."""
    runs = board[
        (board["model"] == model) & board["task"].isin(tasks) & (board["class_prior"] == "")
    ]
    table = runs.pivot_table("accuracy", "calibration", "task", sort=False)
    return table[list(tasks)].rename_axis(index=None, columns=None)


def curve() -> str:
    runs = findings.load_learning_curve()
    five = runs[runs["task"].isin([*findings.FOUR, "sms_spam"])]
    both = pd.concat([five.assign(task="mean of the five"), runs])
    both["step"] = both.groupby("task")["labels"].rank(method="dense")
    means = 100 * both.pivot_table("accuracy", ["task", "step"], "method", sort=False)
    flat = means.groupby("task", sort=False).first()[["commonest class", "none", "contextual"]]
    lines = means[["encoder", "probe", "auto", "auto, scores only"]].map("{:.0f}".format)
    table = flat.map("{:.0f}".format).join(lines.groupby("task", sort=False).agg(", ".join))
    return "\n\n".join(
        [
            "Accuracy in percent at 16, 32, 64 and 128 labels (Banking77: 1, 2, 3 and 4 a class).",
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
    shares = pd.read_csv(data_path("results", "coverage.csv"))
    shares = shares.melt(
        ["metric", "statistic", "sets"], ["uncalibrated", "calibrated", "difference"]
    )
    ranges = 100 * shares.groupby(["metric", "statistic", "sets"], sort=False)["value"].agg(
        ["min", "max"]
    )
    cells = ranges.apply(lambda row: "{min:.1f} to {max:.1f}".format(**row), axis=1)
    return markdown(cells.unstack().fillna("no interval").add_suffix(" sets"))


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
            "forces an even mix of answers": "yes" if method.assumes_even_mix else "no",
            "takes a class prior": "yes" if method.takes_prior else "no",
        }
        for name, method in METHODS.items()
    }
    return markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("name"))


PAGES = {
    "README.md": {"headline": headline, "later": later},
    "docs/paper.md": {"results": results, "averaging": averaging},
    "docs/comparing.md": {"coverage": coverage},
    "docs/own-data.md": {"reviewing": reviewing, "shares": shares},
    "docs/methods.md": {"methods": methods, "curve": curve, "results": leaderboard},
}
"""Each page's marked parts, and what writes them."""


def refreshed(page: str) -> str:
    marked = r"(?s)(<!-- (\w+) -->\n).*?(?=<!-- /\2 -->)"
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.sub(marked, lambda part: part[1] + PAGES[page][part[2]]() + "\n", text)


if __name__ == "__main__":
    for page in PAGES:
        with replacing(ROOT / page) as scratch:
            scratch.write_text(refreshed(page), encoding="utf-8")
    with replacing(ROOT / "docs" / "gain.png") as scratch:
        scratch.write_bytes(gain_figure())
