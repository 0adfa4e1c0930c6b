"""Read and check a job's files. No model is needed, so mistakes show at once."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, TextIO

from calibkit.calibration import Calibration, ClassPrior, choose, prior_shares
from calibkit.defaults import OWN_DATA_MODEL
from calibkit.errors import CalibkitError, some, warn, whole_number
from calibkit.files import PathLike
from calibkit.models import Model
from calibkit.own_data import columns
from calibkit.own_data.classes import Classes, GivenLabels, find_classes, warn_of_doubts
from calibkit.own_data.returned import Returned, returned
from calibkit.prompts import CONTENT_FREE, TEMPLATE, Prompt, canonical
from calibkit.tables import Table, load_table
from calibkit.tables.read import Source

Values = tuple[str, ...]
"""One row's text for each of the template's fields."""

_PATHS = (str, os.PathLike)


@dataclass(frozen=True)
class Options:
    """What a user may say about a job. `TableJob` explains each."""

    input: Source
    _: KW_ONLY
    examples: Source | None = None
    labels: GivenLabels | None = None
    text_column: str | int | None = None
    label_column: str | int | None = None
    sheet: str | int | None = None
    examples_sheet: str | int | None = None
    header: bool | None = None
    encoding: str | None = None
    separator: str = ","
    template: str | None = None
    instruction: str | None = None
    shots: int | None = None
    seed: int = 0
    model: Model | PathLike = OWN_DATA_MODEL
    revision: str | None = None
    dtype: str | None = None
    device: str | None = None
    chat: bool = False
    base_url: str | None = None
    calibration: Calibration = "auto"
    class_prior: ClassPrior | None = None
    content_free: Sequence[str] = CONTENT_FREE
    log: TextIO | None = None

    @property
    def files(self) -> list[PathLike]:
        """The files that it reads."""
        return [one for one in (self.input, self.examples) if isinstance(one, _PATHS)]

    def say(self, note: str) -> None:
        """Tell the user something about the job."""
        print(note, file=self.log or sys.stderr)


class Labelled(NamedTuple):
    """A text, and its class as a number."""

    values: Values
    label: int


@dataclass(frozen=True)
class Dataset:
    """A table as texts and classes. `inputs` and `gold` follow `table.rows`."""

    table: Table
    classes: Classes
    prompt: Prompt
    """With its label words, but no instruction or examples."""

    inputs: list[Values]
    gold: list[int]
    """Each row's class, or -1 for none. The `strays` get numbers beyond the classes."""

    strays: list[str]
    labelled: list[Labelled]
    """The distinct labelled texts to learn from."""

    pool: list[Labelled]
    """Those of the examples' table, which a prompt may show."""

    teaches: bool
    """Whether the input's own labels are among `labelled`."""

    returned: Returned | None
    """Our columns, if the input is an output of ours."""

    corrected: Collection[int]
    """The rows whose label was typed over one of our answers."""

    marked: list[Labelled] | None
    """If the examples' table is an output of ours, the examples of the prompt that it came from."""


def identity(values: Values) -> Values:
    """The same for texts that differ only in case or spacing."""
    return tuple(" ".join(value.casefold().split()) for value in values)


def read_dataset(options: Options) -> Dataset:
    """Find the columns, the classes and the labelled rows, and tell the user what was found."""
    choose(options.calibration).announce(options.class_prior)
    whole_number("--shots", options.shots or 0, 0)
    whole_number("--seed", options.seed, 0)
    if len(options.separator) != 1 or options.separator in '"\r\n':
        raise CalibkitError(f"--separator is one character, such as ;, not {options.separator!r}.")
    if options.examples is None and (options.labels is None or options.shots):
        raise CalibkitError(
            "Give --examples FILE (the input itself, if some of its rows are labelled), "
            "or only --labels a,b to classify with no examples."
        )
    prompt = Prompt(TEMPLATE if options.template is None else options.template)
    prompt.content_free(options.content_free)
    table = load_table(options.input, options.sheet, options.header, options.encoding)
    source, back = _examples_table(options, table), returned(table)
    old = back if source is table else returned(source) if source else None
    mine, theirs = columns.choose(
        table,
        source,
        prompt.fields,
        options.text_column,
        options.label_column,
        old.codes if old else (),
    )
    inputs = _values(table, mine.fields)
    if not any(map(any, inputs)):
        raise CalibkitError(f"{table.name} has no text to classify. Check --text-column.")
    cells, corrected = _labels(source, theirs.label, old) if source else ([], set())
    # With no example marked, the labels so far may not show all the classes.
    classes = find_classes(cells, options.labels, old.codes if old and not old.marked() else ())
    prior_shares(options.class_prior, classes.codes)
    texts = inputs if source is None or source is table else _values(source, theirs.fields)
    labelled = pool = _labelled(source, texts, cells, classes) if source else []
    if source and not pool and not old:
        raise CalibkitError(f"{source.name} has no labelled text. Check --label-column.")
    marked = _marked(old, texts, pool) if old else None
    if source is not table:
        if source:
            options.say(theirs.describe(source))
        if mine.label is None:
            mine = mine._replace(label=columns.gold_column(table, mine.fields, classes.index))
        cells, corrected = _labels(table, mine.label, back)
    options.say(mine.describe(table))
    gold, strays = _gold(table, cells, classes)
    if back and source is not table:  # labels in an output of ours are there to be learnt
        own = [Labelled(*row) for row in zip(inputs, gold, strict=True) if any(row[0])]
        more = [one for one in own if 0 <= one.label < len(classes.codes)]
        labelled = list({identity(one.values): one for one in more + pool}.values())
    counts = Counter(one.label for one in labelled)
    options.say(f"Classes, with their numbers of examples: {classes.describe(counts)}.")
    warn_of_doubts(classes, counts)
    prompt = replace(prompt, labels=dict(zip(classes.codes, classes.synonyms, strict=True)))
    teaches = source is table or back is not None
    return Dataset(
        table,
        classes,
        prompt,
        inputs,
        gold,
        strays,
        labelled,
        pool,
        teaches,
        back,
        corrected,
        marked,
    )


def _marked(old: Returned, texts: list[Values], pool: list[Labelled]) -> list[Labelled]:
    """The rows that are marked as examples and still have a label."""
    labels = {identity(one.values): one.label for one in pool}
    rows = dict.fromkeys(texts[row] for row in old.marked())
    return [Labelled(one, labels[identity(one)]) for one in rows if identity(one) in labels]


def _examples_table(options: Options, table: Table) -> Table | None:
    path, sheet = options.examples, options.examples_sheet
    if path is None:
        return None
    files = [os.path.realpath(file) for file in options.files]
    if sheet is None and (path is options.input or len(set(files)) < len(files)):
        return table
    try:
        return load_table(path, sheet, options.header, options.encoding)
    except CalibkitError as error:
        raise CalibkitError(str(error).replace("--sheet", "--examples-sheet")) from error


def _labels(table: Table, column: int | None, back: Returned | None) -> tuple[list[str], set[int]]:
    """Each row's label, and the rows for which that is a correction of our answer."""
    cells = [""] * len(table.rows) if column is None else table.column(column)
    for line, cell in zip(table.lines, cells, strict=True):
        if isinstance(getattr(cell, "value", None), list):
            raise CalibkitError(
                f"{table.name}, line {line} has several labels, {cell}, but each text can have "
                "only one. Keep one, or leave the label blank."
            )
    corrections = back.corrections(cells) if back else {}
    return [corrections.get(row, cell) for row, cell in enumerate(cells)], set(corrections)


def _values(table: Table, fields: list[int]) -> list[Values]:
    return list(zip(*(table.texts(index) for index in fields), strict=True))


def _labelled(
    source: Table, texts: list[Values], cells: list[str], classes: Classes
) -> list[Labelled]:
    found: dict[Values, Labelled] = {}
    index, textless, disputed = classes.index, [], []
    keys = {cell: canonical(cell) for cell in set(cells)}
    for line, values, cell in zip(source.lines, texts, cells, strict=True):
        if not keys[cell]:
            continue
        if keys[cell] not in index:
            raise CalibkitError(
                f"{source.name}, line {line}: the label {cell!r} is not among --labels "
                f"({some(classes.codes)}). Correct it, or add it as {cell.strip()}=WORD."
            )
        row = Labelled(values, index[keys[cell]])
        if not any(values):
            textless.append(line)
        elif found.setdefault(identity(values), row).label != row.label:
            disputed.append(line)
    if textless:
        warn(f"{source.name}: a label with no text is no example (line {some(textless)}).")
    if disputed:
        warn(
            f"{source.name}, line {some(disputed)}: an earlier row has the same text with "
            "another label, and that one is used."
        )
    return list(found.values())


def _gold(table: Table, cells: list[str], classes: Classes) -> tuple[list[int], list[str]]:
    index, keys = classes.index, {cell: canonical(cell) for cell in dict.fromkeys(cells)}
    strays = {key: cell for cell, key in keys.items() if key and key not in index}
    if strays:
        warn(
            f"{table.name} has the labels {some([*strays])}, which are not among the classes. "
            "Those rows count as wrong."
        )
    index |= {key: number for number, key in enumerate(strays, len(index))} | {"": -1}
    return [index[keys[cell]] for cell in cells], list(strays.values())
