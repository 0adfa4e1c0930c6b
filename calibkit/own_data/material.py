"""Read and check a job's files. No model is needed, so mistakes show at once."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from calibkit.calibration import choose, prior_shares
from calibkit.errors import CalibkitError, some, warn
from calibkit.own_data import columns
from calibkit.own_data.labels import canonical, find_classes, warn_of_doubtful_labels
from calibkit.own_data.options import Options, check_count
from calibkit.prompts import TEMPLATE, Prompt
from calibkit.tables import Table, load_table

Values = tuple[str, ...]
"""One row's text for each of the template's fields."""


class Example(NamedTuple):
    values: Values
    label: int


def identity(values: Values) -> Values:
    """The same for texts that differ only in case or spacing."""
    return tuple(" ".join(value.casefold().split()) for value in values)


class Material:
    """`inputs` and `gold` follow `table.rows`. `examples` are the distinct labelled rows."""

    def __init__(self, options: Options) -> None:
        self.options, self.log = options, options.log or sys.stderr
        self.choice = choose(options.calibration)
        self.choice.announce(has_prior=options.class_prior is not None)
        check_count("--shots", options.shots, 0)
        check_count("--seed", options.seed, 0)
        if options.examples is None and (options.labels is None or options.shots):
            raise CalibkitError(
                "Give --examples FILE (the input itself, if some of its rows are labelled), "
                "or only --labels a,b to classify with no examples."
            )
        self.prompt = Prompt(TEMPLATE if options.template is None else options.template)
        self.prompt.content_free(options.content_free)
        self.table = load_table(options.input, options.sheet, options.header)
        source = self._examples_table()
        self._choose_columns(source)
        self.inputs = self._values(self.table, self._fields)
        if not any(map(any, self.inputs)):
            raise CalibkitError(f"{self.table.name} has no text to classify. Check --text-column.")
        labelled = (source or self.table).column(self._label) if self._label is not None else []
        self.classes = find_classes(labelled, options.labels)
        self.class_prior = prior_shares(options.class_prior, self.classes.codes)
        instruction = options.instruction
        if instruction is None:
            instruction = f"Classify each text as one of: {', '.join(self.classes.words)}."
        words = dict(zip(self.classes.codes, self.classes.words, strict=True))
        self.prompt = replace(self.prompt, labels=words, instruction=instruction)
        self.examples = self._read_examples(source, labelled) if source else []
        self.gold = self._read_gold(source)
        self._describe_classes()

    def say(self, note: str) -> None:
        print(note, file=self.log)

    def text(self, values: Values) -> dict[str, str]:
        return dict(zip(self.prompt.fields, values, strict=True))

    def _examples_table(self) -> Table | None:
        path, sheet = self.options.examples, self.options.examples_sheet
        if path is None:
            return None
        if sheet is None and Path(path).resolve() == Path(self.options.input).resolve():
            return self.table
        try:
            return load_table(path, sheet, self.options.header)
        except CalibkitError as error:
            raise CalibkitError(str(error).replace("--sheet", "--examples-sheet")) from error

    def _choose_columns(self, source: Table | None) -> None:
        """Set the fields' columns in both tables, and the label's in the one that has examples."""
        wanted, teacher = self.options.label_column, source or self.table
        self._label = None if wanted is None else columns.pick(teacher, wanted)
        taken = [] if self._label is None else [self._label]
        free = taken if teacher is self.table else []
        self._fields = [self._field(self.table, name, free) for name in self.prompt.fields]
        self._example_fields = self._fields
        if teacher is not self.table:
            self._example_fields = [
                self._field(teacher, name, taken, columns.namesake(teacher, self.table, index))
                for name, index in zip(self.prompt.fields, self._fields, strict=True)
            ]
        if source and self._label is None:
            self._label = columns.label_column(source, self._example_fields)
        if self._label in self._example_fields:
            raise CalibkitError("The text and the label are the same column. Choose two columns.")
        if self.options.text_column is not None and "text" not in self.prompt.fields:
            raise CalibkitError("The template has no {text} for --text-column to fill. Drop one.")

    def _field(self, table: Table, name: str, taken: list[int], known: int | None = None) -> int:
        wanted = self.options.text_column
        if known is not None:
            return known
        if name != "text":
            return columns.pick(table, name)
        if wanted is not None and (table is self.table or str(wanted).isdigit()):
            return columns.pick(table, wanted)
        others = [columns.pick(table, field) for field in self.prompt.fields if field != "text"]
        return columns.text_column(table, [*taken, *others])

    def _values(self, table: Table, fields: list[int]) -> list[Values]:
        return list(zip(*(table.texts(index) for index in fields), strict=True))

    def _read_examples(self, source: Table, labels: list[str]) -> list[Example]:
        found: dict[Values, Example] = {}
        index, textless, disputed = self.classes.index, [], []
        texts = self.inputs if source is self.table else self._values(source, self._example_fields)
        keys = {label: canonical(label) for label in set(labels)}
        for line, values, label in zip(source.lines, texts, labels, strict=True):
            if not keys[label]:
                continue
            if keys[label] not in index:
                raise CalibkitError(
                    f"{source.name}, line {line}: the label {label!r} is not among --labels "
                    f"({some(self.classes.codes)}). Correct it, or add it as {label.strip()}=WORD."
                )
            example = Example(values, index[keys[label]])
            if not any(values):
                textless.append(line)
            elif found.setdefault(identity(values), example).label != example.label:
                disputed.append(line)
        if textless:
            warn(f"{source.name}: a label with no text is no example (line {some(textless)}).")
        if disputed:
            warn(
                f"{source.name}, line {some(disputed)}: an earlier row has the same text with "
                f"another label, and that one is used."
            )
        if not found:
            raise CalibkitError(f"{source.name} has no labelled text. Check --label-column.")
        if source is not self.table:
            self._say_columns(source, self._example_fields, self._label)
        return list(found.values())

    def _read_gold(self, source: Table | None) -> list[int]:
        """Each row's class, or -1 for none. Labels outside the classes get numbers beyond them."""
        index, label = self.classes.index, self._label
        if source and source is not self.table:
            label = columns.namesake(self.table, source, self._label or 0)
        if label is None or label in self._fields:
            label = columns.gold_column(self.table, self._fields, index)
        self._say_columns(self.table, self._fields, label)
        if label is None:
            return [-1] * len(self.inputs)
        cells = self.table.column(label)
        keys = {cell: canonical(cell) for cell in dict.fromkeys(cells)}
        if strays := [key for key in dict.fromkeys(keys.values()) if key and key not in index]:
            warn(
                f"{self.table.name} has the labels {some(strays)}, which are not among the "
                "classes. Those rows count as wrong."
            )
        index |= {key: number for number, key in enumerate(strays, len(index))} | {"": -1}
        return [index[keys[cell]] for cell in cells]

    def _say_columns(self, table: Table, fields: list[int], label: int | None) -> None:
        texts = some([repr(table.header[index]) for index in fields])
        labels = "no labels" if label is None else f"labels from {table.header[label]!r}"
        self.say(f"{table.name}: {len(table.rows):,} rows, text from {texts}, {labels}.")

    def _describe_classes(self) -> None:
        counts = Counter(example.label for example in self.examples)
        names = [
            (code if code == word else f"{code} as {word!r}") + f" ({counts[label]:,})"
            for label, (code, word) in enumerate(
                zip(self.classes.codes, self.classes.words, strict=True)
            )
        ]
        self.say(f"Classes, with their numbers of examples: {', '.join(names)}.")
        if self.examples and (
            none := [c for n, c in enumerate(self.classes.codes) if not counts[n]]
        ):
            warn(f"There is no example of {some(none)}, so the model will rarely choose it.")
        warn_of_doubtful_labels(self.classes)
