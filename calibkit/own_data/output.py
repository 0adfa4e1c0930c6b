"""Write a classified table: our columns, and each row's record."""

from collections.abc import Iterator

import numpy as np

from calibkit.errors import counted, some, warn
from calibkit.files import PathLike
from calibkit.own_data.classify import Classified, predict
from calibkit.own_data.dataset import Dataset, Labelled
from calibkit.own_data.keeping import keeping, work_in
from calibkit.own_data.prompter import Prompter
from calibkit.tables import Typed
from calibkit.tables.record import (
    ANSWERS,
    CORRECTION,
    LABEL,
    PREDICTION,
    RECORD,
    Record,
    column_tag,
    label_tag,
    text_tag,
)
from calibkit.tables.table import fresh_names
from calibkit.tables.write import Output

_BLANK = Typed("", None)


def classify(prompter: Prompter, out: PathLike, limit: int | None) -> tuple[Classified, int]:
    """Write the table with its predictions. Gives those, and the number of rows written."""
    data, table, options = prompter.data, prompter.data.table, prompter.options
    names, rows = _names(data), _sample(data, limit, options.seed)
    output = Output(out, table, rows, list(names.values()))
    if empty := [table.lines[row] for row in rows if not any(data.inputs[row])]:
        count = counted(len(empty), "row")
        warn(f"No text, and so no prediction, in {count} ({table.unit} {some(empty)}).")
    quick = len(rows) < len(table.rows)
    found = predict(prompter, [row for row in rows if any(data.inputs[row])], quick)
    cells = ([mine.get(name, _BLANK) for name in names] for mine in _cells(found, rows, names))
    with keeping(out, work_in(data, rows, out), options) as scratch:
        output.write(scratch, cells, options.separator)
    return found, len(rows)


def _names(data: Dataset) -> dict[str, str]:
    """Map the usual name of each of our columns to its name in this output."""
    table, classes = data.table, [f"p_{code}" for code in data.classes.codes]
    ours = [*ANSWERS[:2], *classes, *ANSWERS[2:], RECORD]
    spelled = {name.casefold(): name for name in ours}
    columns = data.returned.columns if data.returned else {}
    old = {spelled.get(name.casefold(), name): table.header[n] for name, n in columns.items()}
    new = [name for name in ours if name not in old]
    fresh = dict(zip(new, fresh_names(new, table.header), strict=True))
    if renamed := [name for usual, name in fresh.items() if usual != name]:
        warn(
            f"{table.name} already has some of the output's columns. The new ones: {some(renamed)}."
        )
    return dict.fromkeys(ours, "") | old | fresh  # the column of a class that is gone is emptied


def _sample(data: Dataset, limit: int | None, seed: int) -> list[int]:
    rows = list(range(len(data.inputs)))
    if limit is None or limit >= len(rows):
        return rows
    # A stream of its own: with the examples' stream, the sample would start with the examples.
    shuffled = np.random.RandomState([seed, 1]).permutation(rows).tolist()
    return sorted([row for row in shuffled if any(data.inputs[row])][:limit])


def _cells(found: Classified, rows: list[int], names: dict[str, str]) -> Iterator[dict[str, str]]:
    """Give each row's new cells, by their columns' usual names."""
    data, codes = found.prompter.data, found.prompter.data.classes.codes
    places = {row: n for n, row in enumerate(found.rows)}
    examples = {one: n for n, one in enumerate(found.prompter.shown, 1)}
    layout = "".join(column_tag(role, name) for role, name in [*names.items(), *data.roles])
    for row in rows:
        cells: dict[str, str] = {}
        rank, confidence, label = 0, 0, data.gold[row]
        if row in places:
            proba, rank = found.proba[places[row]], int(found.ranks[places[row]])
            numbers = [Typed(f"{p:.6f}", round(p, 6)) for p in proba.tolist()]
            cells = {f"p_{code}": number for code, number in zip(codes, numbers, strict=True)}
            cells |= dict.fromkeys(("predicted", "final"), codes[proba.argmax()])
            cells |= {"confidence": numbers[proba.argmax()], "final_source": PREDICTION}
            cells["review_rank"], confidence = Typed(str(rank), rank), round(100 * proba.max())
        entry = data.entries[row]._replace(
            example=examples.pop(Labelled(data.inputs[row], label), 0),
            sample=len(found.sample) if row in found.sample else 0,
        )
        if label >= 0:
            mark = f", example {entry.example}" if entry.example else ""
            cells["final_source"] = (CORRECTION if entry.corrected else LABEL) + mark
            cells["final"] = (codes + data.strays)[label]
        tags = map(label_tag, (entry.given, cells.get("predicted", ""), cells.get("final", "")))
        text, (given, predicted, final) = text_tag(data.inputs[row]), tags
        record = Record(entry, rank, confidence, text, given, predicted, final, layout)
        yield cells | {RECORD: record.cell()}
