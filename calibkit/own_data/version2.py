"""Bring the records of format 2 up to date. Its tags took 1.1 and 1.10 for the same label."""

import re
from collections import defaultdict
from functools import lru_cache

from calibkit.own_data.record import Record, as_number, label_tag, tag
from calibkit.prompts import canonical
from calibkit.tables import Table
from calibkit.tables.write import unmarked

_LABELS = ("given", "predicted", "final")
COLUMN_TAG = 4
"""The length of a column's tag, which is the start of today's."""


@lru_cache(maxsize=4096)
def rough_tag(cell: str) -> str:
    """Give a label's tag in format 2, where equal numbers shared one."""
    label = canonical(unmarked(cell))
    if number := re.fullmatch(r"\+?0*(\d+)(?:[.,](\d*?)0*)?", label):
        label = f"{number[1]}.{number[2] or ''}"
    return tag(label, 6)


def exact(
    table: Table, columns: dict[str, int], records: list[Record | None]
) -> list[Record | None]:
    """Give each label of a record today's tag.

    If classes shared a tag, the probabilities say which was predicted. Other such cells keep the
    old tag, and so count as typed: the row comes back if they agree, and is refused if they differ.
    """
    classes = defaultdict(list)
    for name in (name for name in columns if name.startswith("p_")):
        classes[rough_tag(name[2:])].append(name)
    cells = {"", *table.column(columns["final"]), *table.column(columns["predicted"])}
    tags = {rough_tag(cell): label_tag(cell) for cell in cells}
    tags |= {old: old if names[1:] else label_tag(names[0][2:]) for old, names in classes.items()}

    def renewed(one: Record, row: tuple[str, ...]) -> Record:
        new = {name: tags.get(old, old) for name in _LABELS for old in [getattr(one, name)]}
        if len(names := classes.get(one.predicted, [])) > 1:
            best = max(names, key=lambda name: as_number(row[columns[name]]))
            new["predicted"] = label_tag(best[2:])
            if one.given == rough_tag("") and not one.entry.corrected:
                new["final"] = new["predicted"]
        return one._replace(given=new["given"], predicted=new["predicted"], final=new["final"])

    return [one and renewed(one, row) for one, row in zip(records, table.rows, strict=True)]
