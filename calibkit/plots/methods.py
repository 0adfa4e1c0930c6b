"""Figures that set the calibration methods side by side."""

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from calibkit.calibration import METHODS, Evidence, choose
from calibkit.metrics import Array
from calibkit.plots.style import CLASS_COLOURS, COLOURS, GREY, Chart, finish, legend, panels


def boundaries(evidence: Evidence, gold: Array, classes: list[str]) -> Chart:
    """Where each method divides the unlabelled texts of a two-class task.

    The shading is a slice: at each point it takes the hidden state that is typical there.
    """
    scores, states = evidence.unlabeled, evidence.unlabeled_hidden
    x, standard = scores[:, 1] - scores[:, 0], (states - states.mean(axis=0)) / states.std(axis=0)
    rest = standard - np.outer(x - x.mean(), np.polyfit(x, standard, 1)[0])
    y = np.linalg.svd(rest, full_matrices=False)[0][:, 0] * np.sqrt(len(x))
    across, up = np.meshgrid(*(np.linspace(v.min() - 0.3, v.max() + 0.3, 70) for v in (x, y)))
    typical = np.linalg.lstsq(np.c_[x, y, np.ones(len(x))], np.c_[scores, states], rcond=None)[0]
    plane = np.c_[across.ravel(), up.ravel(), np.ones(up.size)] @ typical
    figure, axes = panels(len(METHODS), 9, 7, rows=3)
    for number, (ax, name) in enumerate(zip(axes, METHODS, strict=True)):
        fitted = choose(name).fit(evidence, hidden_states=True)
        side = fitted(plane[:, :2], plane[:, 2:])[:, 1].reshape(up.shape)
        ax.contourf(across, up, side, [-1, 0.5, 2], cmap=ListedColormap(CLASS_COLOURS), alpha=0.15)
        wrong = fitted(scores, states).argmax(axis=1) != gold
        for label, colour in enumerate(CLASS_COLOURS):
            mine = gold == label
            ax.scatter(x[mine], y[mine], s=16, c=colour, marker="os"[label], label=classes[label])
        ax.scatter(x[wrong], y[wrong], s=70, fc="none", ec="black", lw=0.6, label="wrong")
        names = f"Log-odds of {classes[1]}" * (number > 5), "Hidden state" * (number % 3 == 0)
        finish(ax, f"{name}: {(~wrong).sum()} of {len(gold)}", *names, "")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    title = "Most methods slide one line; two also read the hidden state"
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    return figure


def by_method(runs: pd.DataFrame, title: str) -> Chart:
    """Accuracy and macro-F1 on one task, a row for each method."""
    figure, axes = panels(2, 8, 3.4)
    methods = list(runs["calibration"].unique())[::-1]
    for ax, value, name in zip(
        axes, ("accuracy", "macro_f1"), ("Accuracy", "Macro-F1"), strict=True
    ):
        for place, method in enumerate(methods):
            values, colour = (
                runs.loc[runs["calibration"] == method, value],
                COLOURS.get(method, GREY),
            )
            ax.barh(place, values.mean(), color=colour, alpha=0.3)
            ax.scatter(values, [place] * len(values), s=14, color=colour, clip_on=False)
        ax.set(xlim=(0, 1), yticks=range(len(methods)), yticklabels=methods * (ax is axes[0]))
        finish(ax, title * (ax is axes[0]), name, "", "x")
    gold = runs["gold"].iloc[0]
    label = "always the\ncommonest class"
    axes[0].axvline(np.bincount(gold).max() / len(gold), color="black", ls=":", lw=1, label=label)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def by_mix(board: pd.DataFrame, model: str, methods: list[str], title: str) -> Chart:
    """Accuracy on SST-2 as its negative class takes over. Each point is one prompt."""
    figure, (ax,) = panels(1, 8, 3.6)
    runs = board[(board["model"] == model) & board["negative"].notna()]
    for method in methods:
        mine, colour = runs[runs["calibration"] == method], COLOURS.get(method, GREY)
        means = mine.groupby("negative")["accuracy"].mean()
        ax.scatter(mine["negative"] / 100, mine["accuracy"], s=10, color=colour, alpha=0.5, lw=0)
        ax.plot(means.index / 100, means, color=colour, label=method)
    ax.plot([0.5, 0.95], [0.5, 0.95], color="black", ls=":", lw=1, label="always Negative")
    finish(ax, title, "Share of negative reviews", "Accuracy", "xy")
    legend(ax)
    return figure
