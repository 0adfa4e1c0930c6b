"""Say how a job went: how far to trust it first, and then what it found."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibkit.errors import counted, some
from calibkit.own_data import trust
from calibkit.own_data.classify import Classified
from calibkit.own_data.prompter import Prompter
from calibkit.tables.record import identity

NEARLY_ALL, NEARLY_NONE = 0.9, 0.2
"""A share of all the answers, and a fraction of an even share, at which a class is pointed out."""


class Part(NamedTuple):
    """A paragraph of the summary, which may introduce a table."""

    text: str
    table: pd.DataFrame | None = None

    def __str__(self) -> str:
        return self.text if self.table is None else f"{self.text}\n{self.table.to_string()}"


def summary(found: Classified, quick: bool, how_to_sample: str) -> list[Part]:
    """Summarise a job. `how_to_sample` tells the user where to find and label the random sample."""
    data = found.prompter.data
    parts = [_estimate(found), *_accuracy(found)]
    if todo := sum(data.gold[row] < 0 for row in found.sample):
        parts.append(
            Part(
                f"For an estimate, label the {counted(todo, 'row')} still open in our random "
                f"sample, even where the prediction is right. {how_to_sample}"
            )
        )
    if data.typed_over:
        parts.append(
            Part(
                f"Found {counted(data.typed_over, 'correction')} typed over our answers. In this "
                "output, type any further ones in the column correction."
            )
        )
    return [*parts, *_shares(found), *([_whole_job(found.prompter)] if quick else [])]


def _estimate(found: Classified) -> Part:
    """Estimate accuracy: from the confidences if they were fitted, or else from the labels."""
    (gold, answers, _), checking = found.test, found.checking
    if checking:
        now, then = (trust.promised(checking.rest_right[n]) for n in (0, checking.rows))
        rows = counted(checking.rows, "most doubtful prediction")
        gain = f"Check the {rows}, and the rest should be about {then} right."
        little = "There is little left to gain by checking."
        return Part(
            f"About {now} of the predictions should be right. {gain if checking.helps else little}"
        )
    if len(gold) >= trust.ENOUGH_ROWS:
        right = np.mean([*answers.values()][-1] == gold)
        return Part(f"About {trust.promised(right)} of the predictions should be right.")
    shown = len(found.prompter.shown)
    besides = f", besides the prompt's {counted(shown, 'example')}" if shown else ""
    return Part(
        f"These answers are {'hardly checked' if len(gold) else 'unchecked'}, and whole classes "
        f"may be missed. It takes {trust.ENOUGH_ROWS} labels of random rows to tell, and there "
        f"{'is' if len(gold) == 1 else 'are'} {len(gold) or 'none'}{besides}.{_lopsided(found)}"
    )


def _lopsided(found: Classified) -> str:
    """Name the classes that get nearly all of the answers, or nearly none."""
    codes, total = np.array(found.prompter.data.classes.codes), len(found.proba)
    counts = np.bincount(found.proba.argmax(axis=1), minlength=len(codes))
    extreme = (counts >= NEARLY_ALL * total) | (counts < NEARLY_NONE * total / len(codes))
    named = [f"{code} gets {n:,}" for code, n in zip(codes[extreme], counts[extreme], strict=True)]
    return f" Of the {counted(total, 'answer')}, {some(named)}." if named else ""


def _accuracy(found: Classified) -> Iterator[Part]:
    gold, answers, _ = found.test
    rows = f"On {counted(len(gold), 'labelled row')} beyond the prompt's examples"
    if len(gold) >= trust.FEWEST_ROWS:
        title = f"{rows}, each predicted without its own label (95% intervals):"
        yield Part(title, trust.score_table(gold, answers))
        if found.test.learnt and np.median(np.unique(gold, return_counts=True)[1]) < 5:
            yield Part("These figures are low for a class with few labels, since one is left out.")
    elif len(gold):
        yield Part(f"{rows}, the answer is right for {np.sum([*answers.values()][-1] == gold)}.")
    data = found.prompter.data
    if reviewed := len(data.reviewed - {identity(data.inputs[row]) for row in found.sample}):
        yield Part(
            f"Not tested: {counted(reviewed, 'label')} from reviewing. Doubtful rows are harder "
            "than the rest, so they would make the figures too low."
        )


def _shares(found: Classified) -> Iterator[Part]:
    """Estimate the classes' true shares, if enough of this table's own rows have a fair label."""
    data = found.prompter.data
    fair = np.array([data.entries[row].fair for row in found.rows])
    labels = np.where(fair & (found.gold < len(data.classes.codes)), found.gold, -1)
    if np.sum((labels >= 0) & ~found.seen) >= trust.ENOUGH_ROWS:
        shares = [one.percent() for one in trust.true_shares(found.proba, labels, found.seen)]
        title = "Each class's true share, if your labelled rows are a random draw (95% intervals):"
        yield Part(title, pd.DataFrame({"share of the rows": shares}, data.classes.codes))


def _whole_job(prompter: Prompter) -> Part:
    model, data = prompter.model, prompter.data
    whole = timedelta(seconds=round(model.seconds / max(model.scored, 1) * len(set(data.inputs))))
    estimate = f" All would take about {whole} (h:mm:ss)." if model.scored else ""
    return Part(f"That is a sample of the {len(data.inputs):,} rows.{estimate}")
