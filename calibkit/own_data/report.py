"""A diagnosis as one self-contained page, with advice in plain sentences."""

from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from calibkit import metrics, plots
from calibkit.calibration import METHODS
from calibkit.errors import some
from calibkit.own_data.classify import score_table
from calibkit.own_data.diagnose import ENOUGH_ROWS, Diagnosis
from calibkit.own_data.prompter import Prompter

RARELY_SAID = 0.05
"""A word is rarely said if the model gives it under this fraction of an even share."""

LARGE = 0.1


def report(prompter: Prompter, found: Diagnosis) -> str:
    """The page, as HTML."""
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    chart, answers = None, found.answers
    if not found.spread.empty:
        found.spread.attrs["source"] = (
            f"{prompter.model.name} on {prompter.data.table.name}: "
            f"{len(found.spread) // 2} runs of {len(found.gold)} test rows"
        )
        chart = plots.accuracy_by(
            found.spread, "varied", chance=1 / len(found.words), label="What varied"
        )
    words = found.words.copy()
    words["per million words"] = words["per million words"].map("{:,.1f}".format)
    words["mean probability"] = words["mean probability"].map("{:.2%}".format)
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return page.from_string(template).render(
        name=prompter.data.table.name,
        model=prompter.model.name,
        found=found,
        advice=list(advise(found)),
        scores=score_table(found.gold, {_row(found, name): a for name, a in answers.items()}),
        chart=chart and chart.html(),
        words=words,
        rare=rarely_said(found.words),
        prompt=prompter.outline(prompter.shown),
    )


def _row(found: Diagnosis, name: str) -> str:
    if name in ("none", found.method):
        return "before calibration" if name == "none" else f"after calibration ({name})"
    return f"{name} (assumes an even mix)" if METHODS[name].assumes_even_mix else name


def rarely_said(words: pd.DataFrame) -> list[str]:
    """The label words that the model hardly ever says."""
    return list(words.loc[words["mean probability"] < RARELY_SAID / len(words), "word"])


def advise(found: Diagnosis) -> Iterator[str]:
    """What to do next, in sentences."""
    rows, answers = len(found.gold), found.answers
    before, after = (answers[name] == found.gold for name in ("none", found.method))
    if rows < ENOUGH_ROWS:
        yield (
            f"{rows} labelled rows are too few to tell how accurate the prompt is, or whether "
            f"calibration helps. Test on at least {ENOUGH_ROWS}, and better 100."
        )
    else:
        yield _on_calibration(before, after)
        if best := better_method(found.gold, answers, found.method):
            even = " It assumes an even class mix." if METHODS[best].assumes_even_mix else ""
            yield (
                f"Use --calibration {best}. It gets {np.sum(answers[best] == found.gold)} rows "
                f"right and {found.method} {after.sum()}, a gap beyond chance.{even}"
            )
            after = answers[best] == found.gold
        else:
            yield f"These rows show no later method to be better than {found.method}."
        if max(before.mean(), after.mean()) <= np.bincount(found.gold).max() / rows:
            yield (
                "The prompt is no more accurate than always answering the commonest class. Try "
                "plainer label words, an instruction that describes the task, or a larger model."
            )
        if not found.spread.empty:
            calibrated = found.spread.loc[found.spread["calibration"] != "none", "accuracy"]
            if np.ptp(calibrated) >= LARGE:
                yield (
                    f"Even calibrated, accuracy runs from {calibrated.min():.0%} to "
                    f"{calibrated.max():.0%} with the examples and their order. If you try several "
                    "values of --seed, confirm the best on rows that did not choose it."
                )
    if rare := rarely_said(found.words):
        yield f"The model hardly ever says {some(rare)}. Try plainer words: --labels CODE=WORD."
    if found.majority is not None and found.majority.diff(axis=1).max().max() >= LARGE:
        yield "Predictions follow the classes that the examples show. Keep the examples balanced."
    if found.recency is not None and found.recency.diff(axis=1).abs().max().max() >= LARGE:
        yield "Predictions depend on which examples come last. Never sort the examples by class."
    if found.words["share of labels"].max() >= 0.75:
        yield "One class holds most of the rows, so judge by macro-F1 rather than by accuracy."
    if found.shortened:
        yield f"{found.shortened} long texts were shortened. Fewer --shots leave more room."


def better_method(
    gold: metrics.Array, answers: dict[str, metrics.Array], current: str
) -> str | None:
    """The most accurate method that beats the current one beyond chance, with no loss of F1.

    The more methods are tried, the likelier is a lucky one, so the 5% is shared among them.
    """
    rivals = [name for name in answers if name not in (current, "none")]
    ours, f1 = answers[current] == gold, metrics.macro_f1(gold, answers[current]).value
    winners = {
        name: right.sum()
        for name in rivals
        if (right := answers[name] == gold).sum() > ours.sum()
        and metrics.mcnemar(ours, right) < 0.05 / len(rivals)
        and metrics.macro_f1(gold, answers[name]).value >= f1
    }
    return max(winners, key=winners.__getitem__, default=None)


def _on_calibration(before: metrics.Array, after: metrics.Array) -> str:
    mended, spoiled = (after & ~before).sum(), (before & ~after).sum()
    counts = f"It mended {mended} rows and spoiled {spoiled}"
    if metrics.mcnemar(before, after) >= 0.05:
        return f"These rows cannot tell whether calibration helps. {counts}. Keep it on."
    if mended > spoiled:
        return f"Keep calibration on. {counts}, which is more than chance would give."
    return f"Calibration lowers accuracy. {counts}. If macro-F1 agrees, use --calibration none."
