"""Read and check a job's files. No model is needed, so mistakes show at once."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, TextIO

from calibkit.calibration import Calibration, ClassPrior, choose, prior_shares
from calibkit.defaults import OWN_DATA_MODEL
from calibkit.errors import CalibkitError, some, warn, whole_number
from calibkit.files import PathLike
from calibkit.models import Model
from calibkit.own_data import columns
from calibkit.own_data.classes import Classes, GivenLabels, find_classes, warn_of_doubts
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
    calibration: Calibration = "contextual"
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
    """With its label words and instruction, but no examples."""

    inputs: list[Values]
    gold: list[int]
    """Each row's class, or -1 for none. Labels outside the classes get numbers beyond them."""

    labelled: list[Labelled]
    """The distinct labelled texts of the examples' table."""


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
    source = _examples_table(options, table)
    mine, theirs = columns.choose(
        table, source, prompt.fields, options.text_column, options.label_column
    )
    inputs = _values(table, mine.fields)
    if not any(map(any, inputs)):
        raise CalibkitError(f"{table.name} has no text to classify. Check --text-column.")
    cells = [] if theirs.label is None else _labels(source or table, theirs.label)
    classes = find_classes(cells, options.labels)
    prior_shares(options.class_prior, classes.codes)
    listing = f"Classify each text as one of: {', '.join(classes.words)}."
    prompt = replace(
        prompt,
        labels=dict(zip(classes.codes, classes.words, strict=True)),
        instruction=listing if options.instruction is None else options.instruction,
    )
    labelled = []
    if source:
        texts = inputs if source is table else _values(source, theirs.fields)
        labelled = _labelled(source, texts, cells, classes)
    if source and source is not table:
        options.say(theirs.describe(source))
    if mine.label is None:
        mine = mine._replace(label=columns.gold_column(table, mine.fields, classes.index))
    options.say(mine.describe(table))
    gold = [-1] * len(inputs) if mine.label is None else _gold(table, mine.label, classes)
    counts = Counter(one.label for one in labelled)
    options.say(f"Classes, with their numbers of examples: {classes.describe(counts)}.")
    warn_of_doubts(classes, counts)
    return Dataset(table, classes, prompt, inputs, gold, labelled)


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


def _labels(table: Table, column: int) -> list[str]:
    cells = table.column(column)
    for line, cell in zip(table.lines, cells, strict=True):
        if isinstance(getattr(cell, "value", None), list):
            raise CalibkitError(
                f"{table.name}, line {line} has several labels, {cell}, but each text can have "
                "only one. Keep one, or leave the label blank."
            )
    return cells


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
    if not found:
        raise CalibkitError(f"{source.name} has no labelled text. Check --label-column.")
    return list(found.values())


def _gold(table: Table, column: int, classes: Classes) -> list[int]:
    cells, index = _labels(table, column), classes.index
    keys = {cell: canonical(cell) for cell in dict.fromkeys(cells)}
    if strays := [key for key in dict.fromkeys(keys.values()) if key and key not in index]:
        warn(
            f"{table.name} has the labels {some(strays)}, which are not among the classes. "
            "Those rows count as wrong."
        )
    index |= {key: number for number, key in enumerate(strays, len(index))} | {"": -1}
    return [index[keys[cell]] for cell in cells]
