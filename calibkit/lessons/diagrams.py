"""The idea in three diagrams, each drawn from a real prompt and a real model's numbers."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from scipy.special import softmax

from calibkit.calibration import calibrate
from calibkit.lessons.chart import (
    AFTER,
    BEFORE,
    CLASS_COLOURS,
    GREY,
    INK,
    OTHERS,
    Chart,
    finish,
    literal,
    panel,
)
from calibkit.models import Model
from calibkit.names import model_name
from calibkit.prompts import Prompt, Text
from calibkit.scoring import Scorer

_CODE: Any = {"family": "monospace", "fontsize": 10, "va": "center"}
_ARROW = {"arrowstyle": "-|>", "color": INK, "lw": 1.5, "mutation_scale": 16}
_MIDDLE: Any = {"ha": "center", "va": "center", "fontsize": 10.5}


def prompts(named: Mapping[str, Prompt], text: Text, title: str, source: str = "") -> Chart:
    """Draw named prompts side by side, with each example in its class's colour."""
    alone = len(named) == 1
    margin, width = (14, 86) if alone else (0, 100 / len(named))
    columns = [_parts(prompt, text, int(0.8 * width)) for prompt in named.values()]
    height = max(sum(len(lines) + 0.9 for _, lines, _ in parts) for parts in columns)
    ax = _canvas(1.1 + 0.2 * height, height)
    for number, (name, parts) in enumerate(zip(named, columns, strict=True)):
        left, top = margin + number * width, 0.0
        ax.text(left, -0.4, literal(name), fontsize=12, weight="bold")
        for part, lines, colour in parts:
            _box(ax, left, top, width - 2, len(lines) + 0.6, colour)
            middle = top + 0.3 + len(lines) / 2
            ax.text(left + 1, middle, "\n".join(lines), **_CODE)
            ax.text(left - 1, middle, part if alone else "", ha="right", va="center", size=11)
            top += len(lines) + 0.9
    chart = finish(ax, title, source)
    chart.alt += "".join(f" {name} {one.render(text)}" for name, one in named.items())
    return chart


def _parts(prompt: Prompt, text: Text, width: int) -> list[tuple[str, list[str], str]]:
    """List a prompt's parts, each with its name, its lines and its colour."""
    palette = dict(zip(prompt.words, cycle([*CLASS_COLOURS, *OTHERS[1:]]), strict=False))
    parts = [("Instruction", prompt.instruction, GREY)] if prompt.instruction else []
    for number, (shown, label) in enumerate(prompt.examples, 1):
        parts.append((f"Example {number}", prompt.example(shown, label), palette[label]))
    parts.append(("Query", prompt.render(text)[len(prompt.preamble) :], GREY))
    return [(name, _lines(content, width), colour) for name, content, colour in parts]


def next_token(context: str, likeliest: Sequence[tuple[str, float]], model: str) -> Chart:
    """Draw a prompt going into the model, and the likeliest next tokens coming out."""
    tokens = pd.Series([p for _, p in likeliest], [repr(token) for token, _ in likeliest])
    ax, lines = _canvas(2.9, 10), _lines(context, 36)
    _box(ax, 0, 0, 43, 10, GREY)
    ax.text(1, 5, "\n".join(lines), **_CODE)
    _box(ax, 48, 3.5, 10, 3, GREY)
    ax.text(53, 5, "model", weight="bold", **_MIDDLE)
    for start in (43, 58):
        ax.annotate("", (start + 5, 5), (start, 5), arrowprops=_ARROW)
    _bars(ax, 77, 0.5, 9, 17 / tokens.max(), tokens, BEFORE)
    title = "A prompt goes in, and a probability for each next token comes out"
    chart = finish(ax, title, f"{model_name(model)}: the {len(tokens)} likeliest tokens")
    chart.alt += " " + ", ".join(f"{token} {p:.0%}" for token, p in tokens.items())
    return chart


def two_steps(model: Model, prompt: Prompt, text: Text) -> Chart:
    """Draw the bias being measured on "N/A", and then being divided out of a real input."""
    classes, scorer = list(prompt.words), Scorer(model, prompt)
    p_cf, p = softmax(scorer.score([*prompt.content_free("N/A"), text]), axis=1)
    steps = {
        "1. Measure the bias on an input that says nothing": ("N/A", p_cf),
        "2. Divide it out of a real input": (" ".join(prompt.values(text).values()), p),
    }
    tall = max(len(classes), 2) + 1.4
    ax = _canvas(1 + 0.66 * (tall + 1.3), 2 * (tall + 1.3))
    for step, (heading, (shown, before)) in enumerate(steps.items()):
        top, after = step * (tall + 1.3) + 1, calibrate(before, p_cf)
        ax.text(0, top - 0.3, heading, size=11.5, weight="bold")
        _box(ax, 0, top, 25, tall, GREY)
        ax.text(1, top + tall / 2, "\n".join(_lines(f'"{shown}"', 19, 5)), **_CODE)
        for x, name, proba, colour in (
            (38, "The model says", before, BEFORE),
            (80, "Calibrated", after, AFTER),
        ):
            ax.text(x, top + 0.5, name, va="center", size=10.5)
            _bars(ax, x, top + 1.1, tall - 1.4, 16, pd.Series(proba, classes), colour)
        middle = top + 0.4 + tall / 2
        ax.annotate("", (67.5, middle + 0.2), (58, middle + 0.2), arrowprops=_ARROW)
        ax.text(62.5, middle - 0.4, r"$\div\ \hat{p}_\mathrm{cf}$", **_MIDDLE | {"fontsize": 12})
    chart = finish(ax, "Contextual calibration in two steps", f"{model_name(model.name)}: 1 prompt")
    for shown, proba in steps.values():
        chart.alt += f' "{shown}": {classes[-1]} {proba[-1]:.0%}, and then'
        chart.alt += f" {calibrate(proba, p_cf)[-1]:.0%}."
    return chart


def _canvas(height: float, rows: float) -> Any:
    """Make axes that run from 0 to 100 across, and from 0 to `rows` downwards."""
    ax = panel(height)
    ax.set(xlim=(-0.3, 100), ylim=(rows + 0.1, -0.1))
    ax.set_axis_off()
    return ax


def _box(ax: Axes, x: float, y: float, width: float, height: float, colour: str) -> None:
    ax.add_patch(Rectangle((x, y), width, height, facecolor=colour + "22", edgecolor=colour))


def _bars(
    ax: Axes, x: float, y: float, height: float, width: float, shares: "pd.Series[Any]", colour: str
) -> None:
    step = height / len(shares)
    for place, (name, share) in enumerate(shares.items()):
        middle = y + (place + 0.5) * step
        ax.barh(middle, share * width, 0.7 * step, left=x, color=colour)
        ax.text(x - 1, middle, literal(name, 12), ha="right", va="center", size=10.5)
        ax.text(x + share * width + 1, middle, f"{share:.0%}", va="center", size=10.5)


def _lines(text: str, width: int, most: int = 3) -> list[str]:
    """Wrap long lines, and cut very long ones."""
    wrapped = (textwrap.wrap(line, width, max_lines=most) or [""] for line in text.split("\n"))
    return [literal(line) for lines in wrapped for line in lines]
