"""Figures of accuracy. Every run is a point."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from calibkit.plots.style import COLOURS, GREY, NAMES, Chart, finish, legend, literal, panels


def strips(ax: Axes, runs: pd.DataFrame, by: str, value: str, order: Sequence[Any] = ()) -> None:
    """A column of points for each group and method, with a dash at its mean."""
    groups, methods = list(order or runs[by].unique()), list(runs["calibration"].unique())
    slot = 0.8 / len(methods)
    for number, method in enumerate(methods):
        colour, label = COLOURS.get(method, GREY), NAMES.get(method, method)
        for place, group in enumerate(groups):
            values = runs.loc[(runs[by] == group) & (runs["calibration"] == method), value].dropna()
            centre = place - 0.4 + slot * (number + 0.5)
            across = np.linspace(-1, 1, len(values) + 2)[1:-1] * slot * 0.35
            name = None if place else label
            ax.scatter(centre + across, values, s=16, color=colour, alpha=0.7, lw=0, label=name)
            ax.hlines(values.mean(), centre - slot * 0.4, centre + slot * 0.4, color=colour, lw=1.5)
    ax.set_xticks(range(len(groups)), [literal(group, 24) for group in groups])
    ax.set_xlim(-0.6, len(groups) - 0.4)


def _chance(ax: Axes, runs: pd.DataFrame, chance: float | None = None) -> None:
    if chance is None and (classes := runs["record"].iloc[0]["classes"]):
        chance = 1 / len(classes)
    if chance:
        ax.axhline(chance, color=GREY, ls=":", lw=1, label="chance")


def accuracy_by(
    results: pd.DataFrame,
    by: str,
    *,
    label: str | None = None,
    title: str | None = None,
    chance: float | None = None,
    ax: Axes | None = None,
) -> Chart:
    """Accuracy for each value of the column `by`. The title gives its range for each method."""
    figure, (ax,) = panels(1, 8, 3.4, ax)
    strips(ax, results, by, "accuracy")
    _chance(ax, results, chance)
    ranges = [
        f"{runs.min():.0%} to {runs.max():.0%} {NAMES.get(str(method), method)!s}"
        for method, runs in results.groupby("calibration", sort=False)["accuracy"]
    ]
    finish(ax, title or "Accuracy runs from " + ", and ".join(ranges), label or by, "Accuracy")
    legend(ax)
    return figure


def accuracy_by_shots(results: pd.DataFrame, title: str) -> Chart:
    """A panel for each task."""
    tasks = list(results["task"].unique())
    rows = -(-len(tasks) // 4)
    across = -(-len(tasks) // rows)
    figure, axes = panels(rows * across, 9, 0.9 + 1.9 * rows, rows=rows)
    for number, (ax, task) in enumerate(zip(axes, tasks, strict=False)):
        runs = results[results["task"] == task]
        strips(ax, runs, "shots", "accuracy")
        _chance(ax, runs)
        finish(
            ax, task, "Shots" * (number >= len(tasks) - across), "Accuracy" * (number % across == 0)
        )
        ax.set_ylim(0, 1)
    for ax in axes[len(tasks) :]:
        ax.set_visible(False)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.suptitle(literal(title), x=0.01, ha="left", fontsize=11)
    return figure


def before_and_after(results: pd.DataFrame, *, ax: Axes | None = None) -> Chart:
    """Each run's calibrated accuracy against its own uncalibrated accuracy."""
    pairs = results.pivot(index="key", columns="calibration", values="accuracy").dropna()
    change = pairs["contextual"] - pairs["none"]
    figure, (ax,) = panels(1, 6.5, 3.8, ax)
    for runs, method, name in (
        (change > 0, "contextual", "gains"),
        (change < 0, "none", "loses"),
        (change == 0, "", "ties"),
    ):
        colour = COLOURS.get(method, GREY)
        ax.scatter(
            *pairs.loc[runs, ["none", "contextual"]].T.to_numpy(), s=18, color=colour, label=name
        )
    low = pairs.min().min()
    ax.axline((low, low), slope=1, color=GREY, lw=1, label="no change")
    _chance(ax, results)
    title = f"Calibration gains on {(change > 0).sum()} prompts and loses on {(change < 0).sum()}"
    finish(ax, title, "Accuracy, uncalibrated", "Accuracy, calibrated", "xy")
    legend(ax)
    return figure


def gain_by_size(table: pd.DataFrame, title: str, *, ax: Axes | None = None) -> Chart:
    """Each cell's gain, with the means of a family joined. See `paper.gain_by_size`."""
    figure, (ax,) = panels(1, 8, 3.6, ax)
    colours = ("#CC79A7", "#009E73", "#000000", "#E69F00")
    for (family, cells), colour in zip(table.groupby("family"), colours, strict=False):
        for source, marker in (("ours", "o"), ("paper", "x")):
            mine = cells[cells["source"] == source]
            ax.scatter(
                mine["billions"], 100 * mine["gain"], s=12, color=colour, marker=marker, alpha=0.4
            )
        means = 100 * cells.groupby("billions")["gain"].mean()
        ax.plot(means.index, means, "D-", color=colour, label=f"{family}, mean")
    ax.scatter([], [], s=12, color=GREY, marker="o", label="a cell of ours")
    ax.scatter([], [], s=12, color=GREY, marker="x", label="a cell of the paper's")
    ax.axhline(0, color=GREY, lw=1)
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    finish(ax, title, "Parameters (billions)", "Gain in accuracy (points)", "")
    legend(ax)
    return figure
