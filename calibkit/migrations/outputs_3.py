"""Outputs of formats 1 to 3 had no column `correction`. Their manual said to type over a cell."""

from calibkit.prompts import canonical
from calibkit.tables.record import Record, as_number


def is_typed_over(name: str, old: Record, was: str | None, cell: str) -> bool:
    """Say whether a changed cell is as that manual allowed, and so has lost no label.

    `name` is "given", "predicted" or "final", and `was` is the cell's old value if that is known.
    """
    if not canonical(cell):
        return name == "predicted" or (name == "final" and not old.entry.corrected)
    # A spreadsheet saves the class 1.10 as 1.1, which may be another class.
    shortened = was is not None and as_number(was) == as_number(cell) and len(cell) < len(was)
    return not shortened
