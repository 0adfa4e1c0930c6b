"""Refuse an output whose cells were lost or moved by a slip, which would read as decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from calibkit.errors import CalibkitError, some
from calibkit.experiments.metrics import Array
from calibkit.own_data.classes import is_no_value
from calibkit.tables import Table
from calibkit.tables.record import Record, as_number, label_tag

BLANK = label_tag("")
FEWEST_MOVED = 10
"""Fewer changed cells than this may form any pattern by chance."""

SHIFT_BITS = 28
"""A shift counts if cells that were drawn at random would match it with one chance in 2 ** 28."""

_NAMES = {"given": "the label column", "predicted": "predicted", "final": "final"}
Cells = Mapping[str, Sequence[str]]
"""What the label column ("given"), `predicted` and `final` hold now."""


class Changes:
    """The tags of those three columns, as we wrote them and as they are now."""

    def __init__(self, table: Table, records: Sequence[Record | None], cells: Cells) -> None:
        rows = [row for row, one in enumerate(records) if one]
        self._table, self._lines = table, np.array(table.lines)[rows]
        self._records = [one for one in records if one]
        self._cells = {name: [column[row] for row in rows] for name, column in cells.items()}
        self._then = {name: np.array([getattr(r, name) for r in self._records]) for name in cells}
        self._now = {name: np.array([*map(label_tag, self._cells[name])]) for name in cells}

    def check_moved(self) -> None:
        """Refuse cells that were shifted or sorted without the rest of their rows."""
        for name in self._then:
            then, now = self._then[name], self._now[name]
            changed = np.flatnonzero(then != now)
            found = (
                view[stretch]
                for view in (self._views() if len(changed) > 1 else [])
                for find in (_shifted, _sorted)
                for stretch in find(then[view], now[view])
            )
            rows = changed if self._is_shuffled(then, now) else next(found, changed[:0])
            self._refuse(
                np.intersect1d(rows, changed),
                f"cells under {_NAMES[name]} have changed places, as if some were sorted without "
                "their rows, or one was deleted or inserted and the rest shifted. Undo that, or "
                "go back to your last good copy. If you did type them all, give back a copy that "
                "has only half of them, and then type the others into its output.",
            )

    def check_gone(self, codes: Sequence[str]) -> None:
        """Refuse labels that are gone. Only clearing `final` to undo a correction is a decision."""
        then, now = self._then, self._now
        written = Counter(np.concatenate([*then.values()]).tolist())
        left = set(np.concatenate([*now.values()]).tolist())
        numbers = Counter(map(as_number, codes))
        for code in (one for one in codes if label_tag(one) not in left):
            if written[label_tag(code)] > 2 and numbers[as_number(code)] > 1:
                self._refuse(
                    np.any([tags == label_tag(code) for tags in then.values()], axis=0),
                    f"the class {code} is gone, as if a spreadsheet had saved it as a number like "
                    "another class. Open the output again, with these columns as text.",
                )
        finals = Counter(then["final"].tolist())
        marks = {label_tag(code) for code in codes if is_no_value(code) or code == "None"}
        emptied = {tag for tag in finals if finals[tag] > 1 or tag in marks} - set(now["final"])
        gone = np.array([one.entry.corrected for one in self._records], dtype=bool)
        gone &= np.isin(then["final"], list(emptied)) & (now["final"] == BLANK)
        if "given" in then:
            gone |= (then["given"] != BLANK) & (now["given"] == BLANK)
        self._refuse(
            gone,
            "a label that was there is gone. Perhaps its cell was cleared or shifted, a program "
            "took a class such as None or NA for a blank, or a formula lost its value. Put it "
            "back. To withdraw a label on purpose, also clear its row's cells from predicted "
            "to calibkit_record.",
        )

    def check_renamed(self, codes: Sequence[str]) -> None:
        """Refuse changes too sweeping to be corrections, as when 1-2 is saved as a date."""
        known = {BLANK, *map(label_tag, codes), *self._then["predicted"], *self._then["final"]}
        became = defaultdict(list)
        for tag, cell in zip(self._then["predicted"], self._cells["predicted"], strict=True):
            became[tag].append(cell)
        for cells in (*became.values(), self._cells["final"]):
            new = [cell for cell in cells if label_tag(cell) not in known]
            if len(new) >= 3 and len(new) > 0.9 * len(cells):
                raise CalibkitError(
                    f"{self._table.name}: {len(new):,} of our answers have become "
                    f"{some([*map(repr, dict.fromkeys(new))], 3)}, which is no class. Perhaps a "
                    "class was renamed or reformatted. Change them back to what we wrote."
                )

    def _refuse(self, rows: Array, cause: str) -> None:
        if lines := self._lines[rows].tolist():
            raise CalibkitError(f"{self._table.at(lines)}: {cause}")

    def _views(self) -> Iterator[Array]:
        """List the rows as the user may have seen them: in three orders, all or filtered."""
        ranks, places, labelled = np.transpose(
            [(one.rank, one.row, one.entry.fair or one.entry.checked) for one in self._records]
        )
        for key in (self._lines, places, ranks):
            order = np.argsort(key, kind="stable")
            yield from filter(
                len, (order, order[labelled[order] == 0], order[labelled[order] == 1])
            )

    def _is_shuffled(self, then: Array, now: Array) -> bool:
        """Say whether a whole column holds what it held, in an order that has no pattern.

        Corrections may cancel out too, but not exactly, and they spare most of the first labels.
        """
        moved, fair = then != now, np.array([one.entry.fair for one in self._records], dtype=bool)
        by_chance = 1 - sum((count / len(then)) ** 2 for count in Counter(then).values())
        lost = _surplus(then, now)
        overruled = (moved & fair).sum() >= by_chance * fair.sum() / 2
        alike = overruled and lost <= 0.2 * moved.sum() * fair.any()
        many = moved.sum() >= max(FEWEST_MOVED, by_chance * len(then) / 2)
        return bool(many and (alike or (not lost and moved.sum() >= 100)))


def _surplus(then: Array, now: Array) -> int:
    """Count the cells of `then` that no order of `now` would match."""
    return (Counter(then) - Counter(now)).total()


def _is_telling(then: Array, now: Array) -> bool:
    """Say whether enough of a stretch has changed for its pattern to be no accident.

    With two classes, correcting every row of a stretch can look like any move, so that is none.
    """
    changed = int((then != now).sum())
    return changed >= FEWEST_MOVED and (len(now) > changed + 3 or len(set(now)) > 2)


def _shifted(then: Array, now: Array) -> Iterator[slice]:
    """Find stretches in which each cell holds what another, a few rows away, held before."""
    # Deleting cells shifts the rest up, and leaves as many blanks at the end.
    emptied = int(np.cumprod(((now == BLANK) & (then != BLANK))[::-1]).sum())
    padded, changes = (
        np.r_[[BLANK] * 3, then, [BLANK] * (3 + emptied)],
        np.r_[0, np.cumsum(then != now)],
    )
    for by in {-3, -2, -1, 1, 2, 3, emptied} - {0}:
        runs = np.flatnonzero(np.diff(np.r_[0, now == padded[3 + by :][: len(now)], 0])).reshape(
            -1, 2
        )
        for start, end in runs[np.diff(changes[runs])[:, 0] > 1]:
            deleted = by == emptied and end == len(now) and changes[end] - changes[start] > by
            long = (end - start) * np.log2(len(set(now[start:end]))) >= SHIFT_BITS
            if deleted or (long and _is_telling(then[start:end], now[start:end])):
                yield slice(start, end)


def _sorted(then: Array, now: Array) -> Iterator[slice]:
    """Find stretches that hold the labels that they held, but now with each label in one block."""
    edges = np.flatnonzero(np.r_[True, now[1:] != now[:-1], True])
    for first in np.flatnonzero(np.add.reduceat(then != now, edges[:-1])):
        last = first + 1
        while last + 1 < len(edges) and now[edges[last]] not in now[edges[first:last]]:
            last += 1
        old, new = then[stretch := slice(edges[first], edges[last])], now[stretch]
        many = (changed := (old != new).sum()) >= 2 * FEWEST_MOVED
        typed = changed / 5 if many and len(set(new[old == new])) > 1 else 0  # before or since
        if (many or _is_telling(old, new)) and _surplus(old, new) <= typed:
            yield stretch
