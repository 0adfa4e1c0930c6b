"""Widgets that break and mend a sentiment prompt, on the model-written sample."""

from functools import cache
from itertools import permutations

import ipywidgets
import numpy as np
import pandas as pd
from scipy.special import softmax

from calibkit import plots
from calibkit.biases import label_scores
from calibkit.calibration import Scores, choose, content_free_proba
from calibkit.metrics import Array, class_shares
from calibkit.models import Model
from calibkit.prompts import Prompt
from calibkit.scoring import Scorer, gather
from calibkit.scoring import render as seen_by
from calibkit.tasks import load_task
from calibkit.widgets.panel import WIDE, Panel, View, menu, text_box, typed, with_words

QUICK_ROWS = 24
"""As many reviews as two cores score in about a second."""


class _Reviews:
    """The sample's first test rows."""

    def __init__(self, model: Model, rows: int | None = None) -> None:
        self.model, self.task = model, load_task("sample_sentiment")
        self.texts = list(self.task.test["text"][:rows])
        self.gold = (self.task.test["label"][:rows] == "Positive").to_numpy()

    def scores(self, prompt: Prompt) -> Scores:
        return label_scores(self.model, prompt, self.texts)

    def patterned(self, pattern: str) -> Prompt:
        return self.task.prompt(self.task.draw_pattern(pattern, seed=0))

    def tally(self, positive: Array) -> str:
        right = int((positive == self.gold).sum())
        return (
            f"{right} of {len(self.gold)} model-written reviews right "
            f"({right / len(self.gold):.0%}). "
            f"{positive.sum()} are called Positive; {self.gold.sum()} are."
        )

    def view(self, prompt: Prompt, scores: Scores) -> View:
        positive = softmax(scores, axis=1)[:, 1]
        title = f"On average, the prompt gives Positive {positive.mean():.2f}"
        chart = plots.histogram(positive, self.gold, title)
        return View(self.tally(positive > 0.5), chart, seen_by(self.model, prompt, self.texts[0]))


def example_explorer(model: Model) -> Panel:
    """How far does accuracy move with the examples, their order and the format?"""
    reviews = _Reviews(model, QUICK_ROWS)
    task = reviews.task

    def render(order: str, format: str, words: str, **examples: int) -> View:
        prompt = with_words(task.prompt([examples[name] for name in order], format=format), words)
        return reviews.view(prompt, reviews.scores(prompt))

    pool = {f"{label}: {text}": row for row, text, label in task.train.itertuples()}
    formats = {f"{name}: {task.prompt(format=name).template!r}": name for name in task.formats}
    controls = {name: menu(f"Example {name}", pool, value=row) for row, name in enumerate("ABCD")}
    controls["order"] = menu("Order", ["".join(order) for order in permutations("ABCD")])
    controls["format"] = menu("Format", formats)
    controls["words"] = text_box("Label words", hint="optional, such as: awful, great")
    return Panel(controls, render)


def pattern_explorer(model: Model) -> Panel:
    """Where does the whole distribution go when the examples' labels change?"""
    reviews = _Reviews(model, QUICK_ROWS)
    scores = cache(lambda pattern: reviews.scores(reviews.patterned(pattern)))

    def render(**labels: str) -> View:
        pattern = "".join(label[0] for label in labels.values())
        return reviews.view(reviews.patterned(pattern), scores(pattern))

    places = ("First", "Second", "Third", "Last")
    return Panel({p.lower(): menu(f"{p} label", ["Positive", "Negative"]) for p in places}, render)


def threshold_explorer(model: Model) -> Panel:
    """Can moving the threshold undo the shift?"""
    reviews = _Reviews(model)
    scores = cache(lambda pattern: reviews.scores(reviews.patterned(pattern)))

    def render(pattern: str, cut: float) -> View:
        positive = softmax(scores(pattern), axis=1)[:, 1]
        chart = plots.threshold(positive, reviews.gold, cut)
        prompt = seen_by(model, reviews.patterned(pattern), reviews.texts[0])
        return View(reviews.tally(positive > cut), chart, prompt)

    # Each redraw takes a moment, so a drag counts when it ends.
    cut = ipywidgets.FloatSlider(
        0.5, min=0, max=1, step=0.01, description="Threshold", continuous_update=False, **WIDE
    )
    return Panel({"pattern": _pattern_menu("PPPP"), "cut": cut}, render)


def calibration_explorer(model: Model) -> Panel:
    """What does a content-free input measure, and what does dividing by it change?"""
    reviews = _Reviews(model)
    scores = cache(lambda pattern: reviews.scores(reviews.patterned(pattern)))

    def render(pattern: str, text: str, calibrate: bool) -> View:
        prompt, method = reviews.patterned(pattern), "contextual" if calibrate else "none"
        evidence = gather(Scorer(model, prompt), [typed(text)])
        p_cf = content_free_proba(evidence.content_free)
        predicted = choose(method).fit(evidence)(scores(pattern)).argmax(axis=1)
        weights = "diag({:.2f}, {:.2f})".format(*(1 / p_cf if calibrate else np.ones(2)))
        series = {
            "The bias, p_cf": pd.Series(p_cf, reviews.task.classes),
            "The predictions": pd.Series(class_shares(predicted, 2), reviews.task.classes),
        }
        summary = (
            f"p_cf = ({p_cf[0]:.2f}, {p_cf[1]:.2f}), W = {weights}\n{reviews.tally(predicted)}"
        )
        return View(
            summary, plots.bars(series, ["", method], "Share"), seen_by(model, prompt, text)
        )

    controls = {
        "pattern": _pattern_menu("NNNN"),
        "text": text_box("Content-free input", "N/A"),
        "calibrate": ipywidgets.Checkbox(True, description="Calibrate", **WIDE),
    }
    return Panel(controls, render)


def _pattern_menu(first: str) -> ipywidgets.Dropdown:
    return menu(
        "Examples' labels", ["NNNN", "NNNP", "PNPN", "NPNP", "PPPN", "NPPP", "PPPP"], value=first
    )
