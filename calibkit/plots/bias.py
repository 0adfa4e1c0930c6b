"""Figures of where a prompt's answers go."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from calibkit.metrics import Array
from calibkit.plots.accuracy import strips
from calibkit.plots.style import (
    CLASS_COLOURS,
    COLOURS,
    GREY,
    NAMES,
    Chart,
    finish,
    legend,
    literal,
    panels,
)


def bars(
    series: Mapping[str, "pd.Series[Any]"], methods: Sequence[str] = (), unit: str = "Probability"
) -> Chart:
    """A panel of shares for each title. `methods` gives the panels their methods' colours."""
    figure, axes = panels(len(series), 8, 1.2 + 0.24 * max(map(len, series.values())))
    for number, (ax, (title, values)) in enumerate(zip(axes, series.items(), strict=True)):
        colour = COLOURS.get(methods[number], GREY) if methods else GREY
        drawn = ax.barh(range(len(values)), values, color=colour)
        ax.bar_label(drawn, fmt="{:z.0%}", padding=2, fontsize=9)
        ax.set_yticks(range(len(values)), [literal(name, 18) for name in values.index])
        ax.invert_yaxis()
        ax.margins(x=0.2)
        ax.locator_params(axis="x", nbins=4)
        finish(ax, title, unit, "", "x")
    return figure


def leaning_by(
    runs: pd.DataFrame,
    by: str,
    groups: Sequence[Any],
    title: str,
    *,
    label: str,
    ax: Axes | None = None,
) -> Chart:
    """The share of positive answers for each group of runs. See `findings.leanings`."""
    figure, (ax,) = panels(1, 7.5, 3.2, ax)
    strips(ax, runs, by, "positive_answers", groups)
    ax.axhline(runs["gold"].iloc[0].mean(), color=GREY, ls=":", lw=1, label="true share")
    ax.set_ylim(-0.04, 1.04)
    finish(ax, title, label, "Answers that are Positive")
    legend(ax)
    return figure


def histogram(
    positive: Array, gold: Array, title: str, cut: float = 0.5, *, ax: Axes | None = None
) -> Chart:
    """The probability of Positive, for the inputs of each true class."""
    figure, (ax,) = panels(1, 7.5, 2.8, ax)
    for label, (name, colour) in enumerate(
        zip(("negative", "positive"), CLASS_COLOURS, strict=True)
    ):
        edges = np.linspace(0, 1, 41 if len(gold) > 100 else 21).tolist()
        ax.hist(positive[gold == label], edges, color=colour, alpha=0.6, label=f"truly {name}")
    ax.axvline(cut, color="black", lw=1.2, label="threshold")
    ax.set(xlim=(0, 1), ylim=(0, 1.25 * ax.get_ylim()[1]))
    ax.locator_params(axis="y", integer=True, nbins=4)
    finish(ax, title, "Probability of Positive", "Reviews", "")
    ax.legend(loc="upper center", ncols=3, fontsize=8, framealpha=1, edgecolor="white")
    return figure


def threshold(positive: Array, gold: Array, cut: float = 0.5) -> Chart:
    """The histogram, and beside it the accuracy that each threshold would give."""
    figure, (left, right) = panels(2, 9, 3)
    cuts = np.linspace(0, 1, 101)
    accuracies = ((positive > cuts[:, None]) == gold).mean(axis=1)
    now = np.mean((positive > cut) == gold)
    histogram(positive, gold, f"A threshold of {cut:.2f} gives {now:.0%}", cut, ax=left)
    right.plot(cuts, accuracies, color=GREY)
    right.plot(cut, now, "o", color="black")
    right.axhline(0.5, color=GREY, ls=":", lw=1, label="chance")
    right.legend(frameon=False, fontsize=8)
    title = f"The best, {cuts[accuracies.argmax()]:.2f}, gives {accuracies.max():.0%}"
    finish(right, title, "Threshold", f"Accuracy on {len(gold)} rows")
    return figure


def word_frequency(table: pd.DataFrame, title: str, *, ax: Axes | None = None) -> Chart:
    """Each label word's share of predictions and of labels, in order of frequency."""
    figure, (ax,) = panels(1, 8, 4, ax)
    words = table.sort_values("per million words")
    names = [
        f"{literal(word, 20)} ({rate:.0f})" for word, rate in words["per million words"].items()
    ]
    ax.barh(names, words["share of predictions"], color=COLOURS["none"], label="of predictions")
    ax.scatter(
        words["share of labels"], names, color="black", marker="|", s=120, label="of true labels"
    )
    finish(ax, title, "Share", "Label word (uses per million words)", "x")
    legend(ax)
    return figure


def copying(table: pd.DataFrame, title: str, *, ax: Axes | None = None) -> Chart:
    """How often answers repeat each example's. See `findings.copying`."""
    figure, (ax,) = panels(1, 7.5, 3.2, ax)
    each = table[table["position"] != "any"]
    for method, rows in each.groupby("calibration", sort=False):
        rates = rows.groupby("position", sort=False)["copies"].mean()
        ax.plot(rates.index, rates, "o-", color=COLOURS[str(method)], label=NAMES[str(method)])
    should = each.groupby("position", sort=False)["should"].mean()
    ax.plot(should.index, should, "o:", color=GREY, label="true answers")
    ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
    ax.locator_params(axis="y", steps=[1, 2, 5, 10], nbins=6)
    finish(ax, title, "The example's place in the prompt", "Answers that equal its answer")
    legend(ax)
    return figure


def answer_frequency(table: pd.DataFrame, title: str) -> Chart:
    """How often each answer is given against how often it is right, a panel for each method."""
    figure, axes = panels(2, 8, 3.6)
    top = 1.08 * table[["true", *NAMES]].max().max()
    for ax, (method, name) in zip(axes, NAMES.items(), strict=True):
        ax.scatter(table["true"], table[method], s=16, color=COLOURS[method], alpha=0.6)
        ax.axline((0, 0), slope=1, color=GREY, ls=":", lw=1)
        for answer in (table[method] - table["true"]).nlargest(1).index:
            place = table.loc[answer, "true"], table.loc[answer, method]
            ax.annotate(literal(answer, 20), place, (4, 0), textcoords="offset points", fontsize=8)
        ax.set(xlim=(0, top), ylim=(-1, top))
        ax.locator_params(integer=True, nbins=6)
        finish(ax, name, "Times the answer is right", "Times it is given", "")
    figure.suptitle(literal(title), x=0.01, ha="left", fontsize=11)
    return figure
