"""Score a table's rows, write them out, and say how it went."""

import sys
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pandas as pd
from tqdm import tqdm

from calibkit import metrics
from calibkit.calibration import Scores
from calibkit.errors import some, warn
from calibkit.estimators import Predictions
from calibkit.files import PathLike
from calibkit.models.protocol import LONG_JOB_SECONDS, speed_hint
from calibkit.own_data.dataset import Dataset, Labelled, Values, identity
from calibkit.own_data.prompter import Prompter
from calibkit.tables import Typed, check_fits
from calibkit.tables.table import fresh_names
from calibkit.tables.write import write_back

MOST_UNLABELED = 2000
"""A method is fitted on a seeded sample of this many texts, so that its memory is bounded."""


def classify(prompter: Prompter, out: PathLike, limit: int | None) -> str:
    """Write the table with its predictions, and give the summary."""
    data, table = prompter.data, prompter.data.table
    ours = ["predicted", "confidence", *(f"p_{code}" for code in data.classes.codes)]
    added = fresh_names(ours, table.header)
    rows = _sample(data, limit, prompter.options.seed)
    check_fits(out, len(table.header + added), [table.rows[row] for row in rows])
    if renamed := [new for old, new in zip(ours, added, strict=True) if old != new]:
        warn(
            f"{table.name} already has some of the output's columns. The new ones: {some(renamed)}."
        )
    if empty := [table.lines[row] for row in rows if not any(data.inputs[row])]:
        warn(f"{len(empty):,} rows have no text and get no prediction (line {some(empty)}).")

    scored = [row for row in rows if any(data.inputs[row])]
    place = {values: n for n, values in enumerate(dict.fromkeys(data.inputs[r] for r in scored))}
    found, taught = _predict(prompter, list(place))
    places, shortened = [place[data.inputs[row]] for row in scored], set(found.shortened)
    if lines := [table.lines[row] for row in scored if place[data.inputs[row]] in shortened]:
        warn(f"{len(lines):,} texts were shortened, for the model only (line {some(lines, 50)}).")
    cells = _output(data, rows, place, found.proba)
    write_back(out, table, rows, added, cells, prompter.options.separator)

    answers = {"before": found.scores.argmax(1)[places], "after": found.proba.argmax(1)[places]}
    report = [f"Wrote {len(rows):,} rows to {out}.", *_summary(prompter, scored, answers, taught)]
    if len(rows) < len(table.rows):
        model = prompter.model
        whole = timedelta(
            seconds=round(model.seconds / max(model.scored, 1) * len(set(data.inputs)))
        )
        estimate = f" All would take about {whole} (h:mm:ss)." if model.scored else ""
        hint = speed_hint(model) if whole.total_seconds() > LONG_JOB_SECONDS else ""
        report.append(f"That is a sample of the {len(table.rows):,} rows.{estimate} {hint}".strip())
    return "\n\n".join(report)


def _predict(prompter: Prompter, texts: list[Values]) -> tuple[Predictions, list[Labelled]]:
    """The texts' predictions, and the labelled rows that the prompt and the method have seen."""
    options, model, shown = prompter.options, prompter.model, prompter.shown
    drawn = np.random.RandomState(options.seed).permutation(len(texts))[:MOST_UNLABELED]
    spare, log = prompter.spare(prompter.data.labelled, shown), options.log or sys.stderr
    with tqdm(desc="Fitting", unit=" texts", file=log, delay=3) as bar:
        model.progress = bar.update
        calibrated = prompter.fit(prompter.method, shown, spare, [texts[n] for n in sorted(drawn)])
    hint = speed_hint(model)

    def advance(count: int) -> None:
        nonlocal hint
        bar.update(count)
        if hint and model.seconds > LONG_JOB_SECONDS:
            bar.write(hint, file=log)
            hint = ""

    with tqdm(total=len(texts), unit="text", file=log) as bar:
        model.progress = advance
        found = calibrated.predict(prompter.texts(texts))
    warn(found.warning)
    return found, shown + spare if "spare_labels" in calibrated.evidence else shown


def _sample(data: Dataset, limit: int | None, seed: int) -> list[int]:
    rows = list(range(len(data.inputs)))
    if limit is None or limit >= len(rows):
        return rows
    # A stream of its own: with the examples' stream, the sample would start with the examples.
    shuffled = np.random.RandomState([seed, 1]).permutation(rows).tolist()
    return sorted([row for row in shuffled if any(data.inputs[row])][:limit])


def _output(
    data: Dataset, rows: list[int], place: dict[Values, int], proba: Scores
) -> Iterator[list[str]]:
    blank = [Typed("", None)] * (2 + proba.shape[1])
    for row in rows:
        if data.inputs[row] not in place:
            yield [*blank]
            continue
        mine = proba[place[data.inputs[row]]]
        numbers = (Typed(f"{p:.6f}", round(float(p), 6)) for p in (mine.max(), *mine))
        yield [data.classes.codes[mine.argmax()], *numbers]


def _summary(
    prompter: Prompter, rows: list[int], answers: dict[str, metrics.Array], taught: list[Labelled]
) -> Iterator[str]:
    data, method = prompter.data, prompter.method.name
    codes = data.classes.codes
    mix = pd.DataFrame(
        {when: metrics.class_shares(a, len(codes)) for when, a in answers.items()}, codes
    )
    yield f"Predicted classes, before and after calibration ({method}):\n" + mix.to_string(
        float_format="{:.0%}".format
    )
    seen = {identity(example.values) for example in taught}
    labelled = np.array([data.gold[row] >= 0 for row in rows])
    fair = labelled & [identity(data.inputs[row]) not in seen for row in rows]
    if fair.any():
        gold = np.array(data.gold)[rows][fair]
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
