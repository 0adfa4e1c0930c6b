"""Say how a job went: how far to trust it first, then what it predicted."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibkit.errors import counted
from calibkit.experiments import metrics
from calibkit.own_data import trust
from calibkit.own_data.classify import Classified
from calibkit.own_data.prompter import Prompter
from calibkit.tables.record import identity


class Part(NamedTuple):
    """A paragraph of the summary, which may introduce a table."""

    text: str
    table: pd.DataFrame | None = None

    def __str__(self) -> str:
        return self.text if self.table is None else f"{self.text}\n{self.table.to_string()}"


def summary(found: Classified, quick: bool, how_to_sample: str) -> list[Part]:
    """Summarise a job. `how_to_sample` tells the user where to find and label the random sample."""
    parts = [*_estimate(found), *_accuracy(found)]
    if todo := sum(found.prompter.data.gold[row] < 0 for row in found.sample):
        parts.append(
            Part(
                f"An estimate of accuracy needs {trust.ENOUGH_ROWS} labels to test on. Label the "
                f"{counted(todo, 'row')} still open in our random sample, even where the "
                f"prediction is right. {how_to_sample}"
            )
        )
    return [*parts, _mix(found), *([_whole_job(found.prompter)] if quick else [])]


def _estimate(found: Classified) -> Iterator[Part]:
    """Estimate accuracy: from the confidences if they were fitted, or else from the labels."""
    (gold, answers, _), checking = found.test, found.checking
    if checking:
        now, then = (trust.promised(checking.rest_right[n]) for n in (0, checking.rows))
        rows = counted(checking.rows, "most doubtful prediction")
        gain = f"Check the {rows}, and the rest should be about {then} right."
        little = "There is little left to gain by checking."
        yield Part(
            f"About {now} of the predictions should be right. {gain if checking.helps else little}"
        )
    elif len(gold) >= trust.ENOUGH_ROWS:
        right = np.mean([*answers.values()][-1] == gold)
        yield Part(f"About {trust.promised(right)} of the predictions should be right.")


def _accuracy(found: Classified) -> Iterator[Part]:
    gold, answers, _ = found.test
    rows = f"On {counted(len(gold), 'labelled row')} beyond the prompt's examples"
    if len(gold) >= trust.FEWEST_ROWS:
        title = f"{rows}, each predicted without its own label (95% intervals):"
        yield Part(title, trust.score_table(gold, answers))
        if found.test.learnt and np.median(np.unique(gold, return_counts=True)[1]) < 5:
            yield Part("These figures are low for a class with few labels, since one is left out.")
    elif len(gold):
        yield Part(
            f"{rows}, the answer is right for {np.sum([*answers.values()][-1] == gold)}. That is "
            f"too few to estimate accuracy: it takes at least {trust.FEWEST_ROWS}, and better "
            f"{trust.ENOUGH_ROWS}."
        )
    elif any(entry.fair for entry in found.prompter.data.entries):
        yield Part(
            "Every labelled row is needed as an example, so none is left to measure accuracy."
        )
    data = found.prompter.data
    if reviewed := len(data.reviewed - {identity(data.inputs[row]) for row in found.sample}):
        yield Part(
            f"Not tested: {counted(reviewed, 'label')} from reviewing. Doubtful rows are harder "
            "than the rest, so they would make the figures too low."
        )


def _mix(found: Classified) -> Part:
    codes = found.prompter.data.classes.codes
    shares = {stage: metrics.class_shares(one, len(codes)) for stage, one in found.answers.items()}
    table = pd.DataFrame(shares, codes).map("{:.0%}".format)
    return Part(f"Each class's share of the predictions ({found.prompter.method.name}):", table)


def _whole_job(prompter: Prompter) -> Part:
    model, data = prompter.model, prompter.data
    whole = timedelta(seconds=round(model.seconds / max(model.scored, 1) * len(set(data.inputs))))
    estimate = f" All would take about {whole} (h:mm:ss)." if model.scored else ""
    return Part(f"That is a sample of the {len(data.inputs):,} rows.{estimate}")
