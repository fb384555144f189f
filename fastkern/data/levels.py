"""The levels of categorical columns: finding them at fit, and recognising them later."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices
from fastkern.data.frames import Labels, Level
from fastkern.data.table import Table

_FEWEST_ROWS = 1000  # a model holds about this many encoded rows at once


def column_positions(names: Sequence[str] | None, width: int, keys: Any, argument: str) -> list[int]:
    """The columns of X that an argument lists, by name or position."""
    if keys is None:
        return []
    found = set()
    for key in [keys] if isinstance(keys, str | Integral) else keys:
        if isinstance(key, bool | np.bool_):
            raise TypeError(f"{argument} must list column names or positions, not True and False")
        if names is not None and str(key) in names:
            found.add(names.index(str(key)))
        elif isinstance(key, Integral) and 0 <= int(key) < width:
            found.add(int(key))
        elif names is None and isinstance(key, str) and key[:1] == "x" and key[1:].isdecimal() and int(key[1:]) < width:
            found.add(int(key[1:]))
        else:
            raise ValueError(
                f"{argument} lists {key!r}, which is neither a column name nor a position below {width} in X"
            )
    return sorted(found)


def level_values(values: Array, labels: Labels | None) -> list[Level]:
    """What some entries of a column stand for."""
    if labels is not None:
        return [None if code != code else labels.values[int(code)] for code in values.tolist()]
    return [None if value != value else int(value) if value.is_integer() else value for value in values.tolist()]


def find_levels(table: Table, columns: list[int]) -> dict[int, tuple[Level, ...]]:
    """The levels that occur in these columns. If values are missing, the last level is None."""
    if not columns:
        return {}

    def present(block: Array) -> list[Array]:
        return [np.unique(block[:, column]) for column in columns]

    found = table.reduce(present, lambda a, b: list(map(np.union1d, a, b, strict=True)))
    return {
        column: tuple(level_values(values, table.labels.get(column)))
        for column, values in zip(columns, found, strict=True)
    }


def _is_number(level: Level) -> bool:
    try:
        float(str(level))
    except ValueError:
        return False
    return True


def refuse_doubtful_text(table: Table, column: int, levels: tuple[Level, ...]) -> None:
    """Text that is really numbers or ids would quietly become meaningless categories."""
    where = f"X, {table.describe(column)},"
    keep = "or list it in `categorical` if its values really are categories."
    numbers = list(filter(_is_number, levels))
    if 2 * len(numbers) > len(levels) - (None in levels):
        raise TypeError(f"{where} holds numbers as text, such as {numbers[0]!r}. Convert it to numbers, {keep}")
    if len(levels) > max(10, 0.9 * len(table)):
        raise ValueError(
            f"{where} has {len(levels):,} different values in {len(table):,} rows, like an id. Drop it, {keep}"
        )


def require_room_for_indicators(table: Table, column: int, count: int) -> None:
    if count > _FEWEST_ROWS:
        what = f"X, {table.describe(column)}, with its {count:,} levels,"
        memory.require(_FEWEST_ROWS * count, what, "Drop it or group its levels")


class Coder:
    """Finds each entry's position among the fitted levels. Entries are numbers, or codes for `labels`."""

    def __init__(self, levels: tuple[Level, ...], labels: Labels | None, where: str, lenient: bool) -> None:
        """If `lenient`, an unseen level gets the position −1, and is no error."""
        self._levels = levels
        self._labels = labels
        self._where = where
        self._lenient = lenient
        self._positions = {level: position for position, level in enumerate(levels)}
        self._of_labels = None if labels is None else self._positions_of([*labels.values, None])

    def _positions_of(self, found: Sequence[Level]) -> Indices:
        return np.array([self._positions.get(level, -1) for level in found], dtype=np.intp)

    def __call__(self, entries: Array) -> Indices:
        if self._of_labels is None:
            distinct, inverse = np.unique(entries, return_inverse=True)
            codes = self._positions_of(level_values(distinct, None))[inverse]
        else:
            codes = self._of_labels[np.fmax(entries, -1).astype(np.intp)]  # fmax turns NaN into −1, the last
        if codes.min() < 0 and not self._lenient:
            unseen = level_values(entries[codes < 0].min(keepdims=True), self._labels)[0]
            raise ValueError(
                f"{self._where} has the level {unseen!r}, which was not seen in fitting. "
                f"The fitted levels begin {list(self._levels[:10])}."
            )
        return codes
