"""Score a table's rows, write them out, and say how it went."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd
from tqdm import tqdm

from calibkit import automatic, metrics
from calibkit.calibration import Scores
from calibkit.calibration.probe import testable
from calibkit.errors import counted, some, warn
from calibkit.estimators import CalibratedPrompt, Predictions
from calibkit.files import PathLike
from calibkit.metrics import Array
from calibkit.models.protocol import LONG_JOB_SECONDS, speed_hint
from calibkit.own_data import trust
from calibkit.own_data.dataset import Dataset, Labelled, Values, identity
from calibkit.own_data.prompter import Prompter
from calibkit.own_data.returned import CORRECTION, LABEL, PREDICTION, STEMS
from calibkit.tables import Typed, check_fits
from calibkit.tables.table import fresh_names
from calibkit.tables.write import write_back

_BLANK = Typed("", None)


@dataclass(frozen=True)
class Classified:
    """A table's answers. The arrays follow `rows`, which are the chosen rows that have text."""

    prompter: Prompter
    rows: list[int]
    scores: Scores
    proba: Scores
    """Where the method has learnt a row's label, these come from a fit without it."""

    taught: list[Labelled]
    """The labelled rows that the prompt and the method have seen, the prompt's first."""

    tested: tuple[Array, Scores, Scores]
    """The labels, scores and probabilities of those that it could fairly leave out in turn."""

    @cached_property
    def gold(self) -> Array:
        """Each row's label, or -1."""
        return np.array(self.prompter.data.gold)[self.rows]

    @cached_property
    def ranks(self) -> Array:
        """Each row's place, from 1, by the chance that its final answer is wrong."""
        doubt = trust.doubt(self.proba, self.gold).round(4)  # rounding noise must not reorder
        return np.argsort(np.argsort(-doubt, kind="stable")) + 1

    @cached_property
    def checking(self) -> trust.Checking | None:
        """What checking buys, if there are enough labels for the confidence to mean that."""
        enough = len(self.tested[0]) >= trust.ENOUGH_ROWS
        confidence = self.proba[self.gold < 0].max(axis=1)
        return trust.checking(confidence) if enough and len(confidence) > 1 else None


def classify(prompter: Prompter, out: PathLike, limit: int | None) -> tuple[Classified, str]:
    """Write the table with its predictions, and give them with a summary."""
    data, table = prompter.data, prompter.data.table
    names, rows = _names(prompter), _sample(data, limit, prompter.options.seed)
    check_fits(out, len({*table.header, *names.values()}), [table.rows[row] for row in rows])
    if empty := [table.lines[row] for row in rows if not any(data.inputs[row])]:
        warn(
            f"No text, and so no prediction, in {counted(len(empty), 'row')} (line {some(empty)})."
        )
    quick = len(rows) < len(table.rows)
    found = _predict(prompter, [row for row in rows if any(data.inputs[row])], quick)
    cells = ([mine.get(name, _BLANK) for name in names] for mine in _output(found, rows))
    write_back(out, table, rows, list(names.values()), cells, prompter.options.separator)
    report = [f"Wrote {counted(len(rows), 'row')} to {out}.", _mix(found), *_accuracy(found)]
    if found.checking:
        report.append(_what_checking_buys(found, found.checking, names["review_rank"]))
    return found, "\n\n".join(report + ([_whole_job(prompter)] if quick else []))


def _names(prompter: Prompter) -> dict[str, str]:
    """Each of our columns' usual name, and its name in this output."""
    data, table, learns = prompter.data, prompter.data.table, prompter.method.learns
    ours = [
        *STEMS[:2],
        *(f"p_{code}" for code in data.classes.codes),
        *(STEMS[2:] if learns else ()),
    ]
    columns = data.returned.columns if data.returned and learns else {}
    old = {name: table.header[index] for name, index in columns.items()}
    new = [name for name in ours if name not in old]
    fresh = dict(zip(new, fresh_names(new, table.header), strict=True))
    if renamed := [name for usual, name in fresh.items() if usual != name]:
        warn(
            f"{table.name} already has some of the output's columns. The new ones: {some(renamed)}."
        )
    return dict.fromkeys(ours, "") | old | fresh  # the column of a class that is gone is emptied


def _predict(prompter: Prompter, rows: list[int], quick: bool) -> Classified:
    data, shown = prompter.data, prompter.shown
    place = {values: n for n, values in enumerate(dict.fromkeys(data.inputs[row] for row in rows))}
    spare = (
        prompter.further(quick) if prompter.method.learns else prompter.spare(data.labelled, shown)
    )
    calibrated, found = _with_progress(prompter, list(place), spare)
    places, shortened = [place[data.inputs[row]] for row in rows], set(found.shortened)
    if lines := [data.table.lines[r] for r, n in zip(rows, places, strict=True) if n in shortened]:
        texts = counted(len(lines), "text")
        warn(f"Shortened {texts}, for the model only (line {some(lines, 50)}).")
    proba, left_out = found.proba[places], calibrated.left_out
    taught = (
        shown + spare if left_out is not None or "spare_labels" in calibrated.evidence else shown
    )
    if left_out is None:
        nothing = np.zeros(0, int), proba[:0], proba[:0]
        return Classified(prompter, rows, found.scores[places], proba, taught, nothing)
    learnt = {identity(example.values): n for n, example in enumerate(taught)}
    for position, row in enumerate(rows):
        if data.gold[row] >= 0 and (key := identity(data.inputs[row])) in learnt:
            proba[position] = left_out[learnt[key]]
    scores, labels = calibrated.evidence.labelled, calibrated.evidence.labelled_labels
    fair = testable(scores, labels, len(shown))
    tested = labels[fair], scores[fair], left_out[fair]
    return Classified(prompter, rows, found.scores[places], proba, taught, tested)


def _with_progress(
    prompter: Prompter, texts: list[Values], spare: list[Labelled]
) -> tuple[CalibratedPrompt, Predictions]:
    options, model, method = prompter.options, prompter.model, prompter.method
    log, hint, prompt = (
        options.log or sys.stderr,
        speed_hint(model),
        prompter.prompt(prompter.shown),
    )
    if method.is_auto:
        options.say(automatic.explain(model, prompt, len(spare), prompter.short and bool(spare)))
    with tqdm(desc="Fitting", unit=" texts", file=log, delay=3) as bar:
        model.progress = bar.update
        calibrated = prompter.fit(
            method, prompter.shown, spare, automatic.bounded(texts, options.seed)
        )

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
    return calibrated, found


def _sample(data: Dataset, limit: int | None, seed: int) -> list[int]:
    rows = list(range(len(data.inputs)))
    if limit is None or limit >= len(rows):
        return rows
    # A stream of its own: with the examples' stream, the sample would start with the examples.
    shuffled = np.random.RandomState([seed, 1]).permutation(rows).tolist()
    return sorted([row for row in shuffled if any(data.inputs[row])][:limit])


def _output(found: Classified, rows: list[int]) -> Iterator[dict[str, str]]:
    """Each row's new cells, by their columns' usual names."""
    data, codes = found.prompter.data, found.prompter.data.classes.codes
    places = {row: n for n, row in enumerate(found.rows)}
    marks = {one: f", example {n}" for n, one in enumerate(found.prompter.shown, 1)}
    for row in rows:
        cells: dict[str, str] = {}
        if row in places:
            proba, rank = found.proba[places[row]], int(found.ranks[places[row]])
            numbers = [Typed(f"{p:.6f}", round(float(p), 6)) for p in proba]
            cells = {f"p_{code}": number for code, number in zip(codes, numbers, strict=True)}
            cells |= dict.fromkeys(("predicted", "final"), codes[proba.argmax()])
            cells |= {"confidence": numbers[proba.argmax()], "final_source": PREDICTION}
            cells["review_rank"] = Typed(str(rank), rank)
        if (label := data.gold[row]) >= 0:
            source = CORRECTION if row in data.corrected else LABEL
            cells["final_source"] = source + marks.pop(Labelled(data.inputs[row], label), "")
            cells["final"] = (codes + data.strays)[label]
        yield cells


def _answers(found: Classified, scores: Scores, proba: Scores) -> dict[str, Array]:
    """The answers before calibration, if the label words were scored, and after it."""
    before = {"before": scores.argmax(axis=1)} if found.scores.any() else {}
    return before | {"after": proba.argmax(axis=1)}


def _mix(found: Classified) -> str:
    codes, answers = found.prompter.data.classes.codes, _answers(found, found.scores, found.proba)
    shares = {when: metrics.class_shares(one, len(codes)) for when, one in answers.items()}
    table = pd.DataFrame(shares, codes).to_string(float_format="{:.0%}".format)
    when = " and ".join(shares)
    return f"Predicted classes, {when} calibration ({found.prompter.method.name}):\n{table}"


def _accuracy(found: Classified) -> Iterator[str]:
    """From the input's labels that nothing has seen, and those that were left out in turn."""
    data, seen = found.prompter.data, {identity(example.values) for example in found.taught}
    fair = (found.gold >= 0) & [identity(data.inputs[row]) not in seen for row in found.rows]
    gold, scores, proba = found.gold[fair], found.scores[fair], found.proba[fair]
    # A user who gives examples apart from a labelled input wants the input's figures.
    if left_out := len(found.tested[0]) > 0 and (data.teaches or not fair.any()):
        gold, scores, proba = map(
            np.concatenate, zip((gold, scores, proba), found.tested, strict=True)
        )
    if len(gold):
        answers = {f"{when} calibration": a for when, a in _answers(found, scores, proba).items()}
        yield trust.estimate(gold, answers, left_out)
    elif (found.gold >= 0).any():
        yield "Every labelled row is needed as an example, so none is left to measure accuracy."


def _whole_job(prompter: Prompter) -> str:
    model, data = prompter.model, prompter.data
    whole = timedelta(seconds=round(model.seconds / max(model.scored, 1) * len(set(data.inputs))))
    estimate = f" All would take about {whole} (h:mm:ss)." if model.scored else ""
    hint = speed_hint(model) if whole.total_seconds() > LONG_JOB_SECONDS else ""
    return f"That is a sample of the {len(data.inputs):,} rows.{estimate} {hint}".strip()


def _what_checking_buys(found: Classified, checking: trust.Checking, column: str) -> str:
    # No estimate from some labels can promise every row.
    now, then = (f"{min(checking.rest_right[n], 0.99):.0%}" for n in (0, checking.rows))
    last = counted(np.sort(found.ranks[found.gold < 0])[checking.rows - 1], "row")
    gain = f"Check the first {last} by {column}, and the rest should be about {then} right."
    little = f"There is little left to gain, but the most doubtful rows are the first by {column}."
    return f"About {now} of the predictions should be right. {little if now == then else gain}"
