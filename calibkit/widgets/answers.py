"""Widgets that show what the model would say to one input."""

import pandas as pd
from scipy.special import softmax

from calibkit import plots
from calibkit.calibration.contextual import first_token_scores
from calibkit.models.protocol import GeneratingModel, Model, generates
from calibkit.scoring import Scorer, likeliest_tokens
from calibkit.tasks import load_task
from calibkit.widgets.panel import Panel, View, menu, slider, text_box, typed, with_words


def prompt_explorer(model: Model) -> Panel:
    """What does the model see, and what would it say next?"""
    names = {"Sentiment": "sentiment", "Topic": "topic", "Birthplace": "facts"}
    tasks = {title: load_task(f"sample_{name}") for title, name in names.items()}

    def render(task: str, text: str, shots: int, words: str) -> View:
        prompt = with_words(tasks[task].prompt(range(shots)), words)
        scorer = Scorer(model, prompt)
        (context,), _ = scorer.contexts([typed(text)])
        series = {}
        if prompt.words:
            labels = softmax(scorer.scores([context])[0])
            series["Labels, normalised"] = pd.Series(labels, list(prompt.words))
        if generates(model) or not prompt.words:
            series["Likeliest next tokens"] = likeliest_tokens(model, context, 6).rename(repr)
        answer = next(iter(series.values())).idxmax()
        return View(f"Prediction: {answer}", plots.bars(series, ["none"] * len(series)), context)

    controls = {
        "task": menu("Task", list(tasks)),
        "text": text_box("Input", "A gentle comedy that won me over."),
        "shots": slider("Examples", 2, 16),
        "words": text_box("Label words", hint="optional, such as: bad, good"),
    }
    return Panel(controls, render)


def fact_explorer(model: GeneratingModel) -> Panel:
    """Which answers does calibration promote, and which does it demote?"""
    task = load_task("sample_facts")

    def render(subject: str, shots: int) -> View:
        scorer = Scorer(model, task.prompt(range(shots)), task.max_tokens)
        (context,), _ = scorer.contexts([typed(subject)])
        bias = scorer.first_token_bias(task.content_free)
        ((plain, calibrated),) = scorer.answers([context], [None, bias], task.top_k)
        excess = pd.Series(first_token_scores(model.next_log_probs([context])[0], bias, task.top_k))
        series = {
            "Before: p": likeliest_tokens(model, context, 6).rename(repr),
            "After: p - p_cf": excess.nlargest(6).rename(lambda token: repr(model.decode([token]))),
        }
        chart = plots.bars(series, ["none", "contextual"], "First token's score")
        return View(f"Uncalibrated: {plain!r}. Calibrated: {calibrated!r}.", chart, context)

    return Panel(
        {"subject": text_box("Subject", "Niels Bohr"), "shots": slider("Examples", 4, 16)}, render
    )
