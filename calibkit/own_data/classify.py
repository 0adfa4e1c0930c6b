"""Score a table's rows, write them out, and say how it went."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pandas as pd

from calibkit import metrics
from calibkit.calibration import Scores
from calibkit.diagnosis import class_shares
from calibkit.errors import some, warn
from calibkit.files import PathLike
from calibkit.own_data.material import Example, Values, identity
from calibkit.own_data.plan import Plan
from calibkit.own_data.resumable import score_texts
from calibkit.tables import Typed, check_fits, write_table
from calibkit.tables.table import fresh_names


def classify(plan: Plan, out: PathLike, limit: int | None) -> str:
    table, codes = plan.table, plan.classes.codes
    ours = ["predicted", "confidence", *(f"p_{code}" for code in codes)]
    added = fresh_names(ours, table.header)
    rows = _sample(plan, limit)
    check_fits(out, len(table.header + added), [table.rows[row] for row in rows])
    if renamed := [new for old, new in zip(ours, added, strict=True) if old != new]:
        warn(
            f"{table.name} already has some of the output's columns. The new ones: {some(renamed)}."
        )
    if empty := [table.lines[row] for row in rows if not any(plan.inputs[row])]:
        warn(f"{len(empty):,} rows have no text and get no prediction (line {some(empty)}).")

    texts = list(dict.fromkeys(plan.inputs[row] for row in rows if any(plan.inputs[row])))
    scores, proba, shortened, taught, seconds_each = score_texts(plan, texts)
    if lines := [table.lines[row] for row in rows if plan.inputs[row] in shortened]:
        warn(f"{len(lines):,} texts were shortened, for the model only (line {some(lines, 50)}).")

    place = {values: number for number, values in enumerate(texts)}
    write_table(out, table.header + added, _output(plan, rows, place, proba))
    plan.cache.discard()

    scored = [row for row in rows if plan.inputs[row] in place]
    places = [place[plan.inputs[row]] for row in scored]
    answers = {"before": scores.argmax(axis=1)[places], "after": proba.argmax(axis=1)[places]}
    report = [f"Wrote {len(rows):,} rows to {out}.", *_summary(plan, scored, answers, taught)]
    if len(rows) < len(table.rows):
        whole = timedelta(seconds=round(seconds_each * len(set(plan.inputs))))
        estimate = f" All would take about {whole} (h:mm:ss)." if seconds_each else ""
        report.append(f"That is a sample of the {len(table.rows):,} rows.{estimate}")
    return "\n\n".join(report)


def _sample(plan: Plan, limit: int | None) -> list[int]:
    rows = list(range(len(plan.inputs)))
    if limit is None or limit >= len(rows):
        return rows
    # A stream of its own: with the examples' stream, the sample would start with the examples.
    shuffled = np.random.RandomState([plan.options.seed, 1]).permutation(rows).tolist()
    return sorted([row for row in shuffled if any(plan.inputs[row])][:limit])


def _output(
    plan: Plan, rows: list[int], place: dict[Values, int], proba: Scores
) -> Iterator[list[str]]:
    blank = [Typed("", None)] * (2 + proba.shape[1])
    for row in rows:
        if plan.inputs[row] not in place:
            yield [*plan.table.rows[row], *blank]
            continue
        mine = proba[place[plan.inputs[row]]]
        numbers = (Typed(f"{p:.6f}", round(float(p), 6)) for p in (mine.max(), *mine))
        yield [*plan.table.rows[row], plan.classes.codes[mine.argmax()], *numbers]


def _summary(
    plan: Plan, rows: list[int], answers: dict[str, metrics.Array], taught: list[Example]
) -> Iterator[str]:
    codes, method = plan.classes.codes, plan.choice.name
    mix = pd.DataFrame({when: class_shares(a, len(codes)) for when, a in answers.items()}, codes)
    yield f"Predicted classes, before and after calibration ({method}):\n" + mix.to_string(
        float_format="{:.0%}".format
    )
    seen = {identity(example.values) for example in taught}
    labelled = np.array([plan.gold[row] >= 0 for row in rows])
    fair = labelled & [identity(plan.inputs[row]) not in seen for row in rows]
    if fair.any():
        gold = np.array(plan.gold)[rows][fair]
        yield (
            f"On {fair.sum():,} labelled rows, without the examples used and their duplicates "
            "(95% intervals):\n"
        ) + score_table(
            gold, {f"{when} calibration": a[fair] for when, a in answers.items()}
        ).to_string()
    elif labelled.any():
        yield "Every labelled row was used as an example, so none is left to measure accuracy."


def score_table(gold: metrics.Array, answers: dict[str, metrics.Array]) -> pd.DataFrame:
    """Accuracy and macro-F1, beside always answering the commonest class."""
    named = answers | {"always the commonest class": np.full_like(gold, np.bincount(gold).argmax())}
    return pd.DataFrame(
        [
            [
                metrics.accuracy(predicted == gold).percent(),
                metrics.macro_f1(gold, predicted).percent(),
            ]
            for predicted in named.values()
        ],
        index=list(named),
        columns=["accuracy", "macro-F1"],
    )
