"""Centring, scaling and indicator coding, learnt once and applied to any later rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from fastkern import arguments, memory
from fastkern.data.frames import Labels, Level
from fastkern.data.inputs import as_table
from fastkern.data.statistics import ColumnSummary, quartiles, summarise
from fastkern.data.table import Table
from fastkern.engine import buffers
from fastkern.frozen import Frozen
from fastkern.memory import Array

METHODS = ("none", "center", "standardize", "robust")
INDICATOR = math.sqrt(0.5)  # so that two rows which differ in a category are at squared distance 1
_NORMAL_IQR = 1.349
_FEWEST_ROWS = 1000  # a model holds about this many encoded rows at once


@dataclass(frozen=True, eq=False, repr=False)
class Preprocessor(Frozen):
    """Turns a table into numbers: the numeric columns first, then each category's indicators.

    columns: the column names, or None if it was fitted on an array.
    levels: for each input column, its levels if it is categorical, else None.
    center, scale: for each numeric column. A scale of 0 marks a constant column, which becomes 0.
    """

    method: str
    columns: tuple[str, ...] | None
    levels: tuple[tuple[Level, ...] | None, ...]
    center: Array
    scale: Array

    @classmethod
    def fit(cls, X: Any, method: str = "standardize", *, categorical: Any = None) -> "Preprocessor":
        """Learn from X.

        method: "none", "center", "standardize" (mean and sd) or "robust" (median and IQR/1.349,
            or the sd where the IQR is 0).
        categorical: names or positions of further columns to treat as categories. Text, boolean
            and categorical columns of a frame always are.

        >>> Preprocessor.fit([[1.0], [2.0], [3.0]]).transform([[4.0]]).tolist()
        [[2.0]]
        """
        table = as_table(X, "X")
        return learn(table, arguments.choice(method, "method", METHODS), categorical, summarise(table))

    def transform(self, X: Any) -> Any:
        """The rows as a float64 matrix. A frame's columns are matched by name."""
        return self.read(X).map(lambda block: block, self.width)

    def inverse_transform(self, Z: Any) -> Any:
        """Rows in the original units and column order. A category takes its largest indicator's level.

        The result is an object array if some level is text.
        """
        encoded = as_table(Z, "Z", width=self.width)
        if not self.indicators:
            return encoded.map(self.decode, self.width)
        return self.decode(encoded.map(lambda block: block, self.width))

    def decode(self, encoded: Array) -> Any:
        numbers = encoded[:, : len(self.numeric)] * self.scale
        numbers += self.center
        if not self.indicators:
            return numbers
        text = any(isinstance(level, str) for levels in self.levels for level in levels or ())
        out = np.empty((len(encoded), len(self.levels)), dtype=object if text else np.float64)
        out[:, self.numeric] = numbers
        for column, span in self.indicators.items():
            out[:, column] = np.array(self.levels[column], dtype=object)[encoded[:, span].argmax(axis=1)]
        return out

    @cached_property
    def numeric(self) -> tuple[int, ...]:
        """The input position of each numeric column."""
        return tuple(column for column, levels in enumerate(self.levels) if levels is None)

    @cached_property
    def indicators(self) -> Mapping[int, slice]:
        """For each categorical input column, where its indicators are in the output."""
        spans, start = {}, len(self.numeric)
        for column, levels in enumerate(self.levels):
            if levels is not None:
                spans[column], start = slice(start, start + len(levels)), start + len(levels)
        return spans

    @cached_property
    def width(self) -> int:
        """The number of output columns."""
        return max((span.stop for span in self.indicators.values()), default=len(self.numeric))

    def name(self, column: int) -> str:
        return f"x{column}" if self.columns is None else self.columns[column]

    def read(self, data: Any, name: str = "X") -> Table:
        return self.apply(as_table(data, name, columns=self.columns, width=len(self.levels)))

    def apply(self, table: Table) -> Table:
        """The table, encoding its blocks as they are read."""
        if self.method == "none" and not self.indicators and not table.labels:
            return table
        # Closures below may travel to a cluster, so they hold the table's description but not the table.
        labels = dict(table.labels)
        places = {column: f"{table.name}, {table.describe(column)}," for column in {*labels, *self.indicators}}
        as_numbers = {
            column: _label_numbers(found, places[column])
            for column, found in labels.items()
            if self.levels[column] is None
        }
        coders = {
            column: _Coder(self.levels[column] or (), labels.get(column), places[column]) for column in self.indicators
        }
        divisor = np.where(self.scale > 0, self.scale, np.inf)

        def encode(block: Array) -> Array:
            numbers = block[:, self.numeric] if self.indicators or as_numbers else block
            for column, values in as_numbers.items():
                numbers[:, self.numeric.index(column)] = values[block[:, column].astype(np.intp)]
            out = buffers.empty((len(block), self.width))
            scaled = np.subtract(numbers, self.center, out=out[:, : len(self.numeric)])
            scaled /= divisor
            out[:, len(self.numeric) :] = 0.0
            for column, span in self.indicators.items():
                codes = coders[column].codes(block[:, column])
                if span.stop - span.start > 1:  # a single level is a constant column
                    out[np.arange(len(block)), span.start + codes] = INDICATOR
            return out

        return table.through(encode, self.width)

    def __repr__(self) -> str:
        return (
            f"Preprocessor({self.method!r}): "
            f"{len(self.numeric)} numeric and {len(self.indicators)} categorical columns, {self.width} outputs"
        )


def _label_numbers(labels: Labels, where: str) -> Array:
    if text := [value for value in labels.values if isinstance(value, str)]:
        raise TypeError(
            f"{where} was numeric when the model was fitted, but now holds text such as {text[0]!r}. "
            "Convert it to numbers."
        )
    return np.array(labels.values, dtype=np.float64)


class _Coder:
    """Finds each value's position among the fitted levels. Values are numbers, or codes for `labels`."""

    def __init__(self, levels: tuple[Level, ...], labels: Labels | None, where: str) -> None:
        self.levels, self.labels, self.where = levels, labels, where
        self.positions = {level: position for position, level in enumerate(levels)}
        self.of_labels = None if labels is None else self._positions_of(labels.values)

    def _positions_of(self, found: Sequence[Level]) -> np.ndarray:
        return np.array([self.positions.get(level, -1) for level in found], dtype=np.intp)

    def codes(self, values: Array) -> np.ndarray:
        if self.of_labels is None:
            distinct, inverse = np.unique(values, return_inverse=True)
            codes: np.ndarray = self._positions_of(_levels_of(distinct, None))[inverse]
        else:
            codes = self.of_labels[values.astype(np.intp)]
        if codes.min() < 0:
            unseen = _levels_of(values[codes < 0].min(keepdims=True), self.labels)[0]
            raise ValueError(
                f"{self.where} has the level {unseen!r}, which was not seen in fitting. "
                f"The fitted levels begin {list(self.levels[:10])}."
            )
        return codes


def _levels_of(values: Array, labels: Labels | None) -> list[Level]:
    if labels is not None:
        return [labels.values[int(code)] for code in values.tolist()]
    return [int(value) if value.is_integer() else value for value in values.tolist()]


def _positions(table: Table, categorical: Any) -> set[int]:
    found = set()
    for key in [] if categorical is None else [categorical] if isinstance(categorical, str | Integral) else categorical:
        if isinstance(key, bool | np.bool_):
            raise TypeError("categorical must list column names or positions, not True and False")
        if table.columns is not None and str(key) in table.columns:
            found.add(table.columns.index(str(key)))
        elif isinstance(key, Integral) and 0 <= int(key) < table.width:
            found.add(int(key))
        else:
            raise ValueError(
                f"categorical lists {key!r}, which is neither a column name nor a position below {table.width} in X"
            )
    return found


def _is_number(text: Level) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _refuse_doubtful_text(table: Table, column: int, levels: tuple[Level, ...]) -> None:
    """Text that is really numbers or ids would quietly become meaningless categories."""
    where, keep = f"X, {table.describe(column)},", "or list it in `categorical` if its values really are categories."
    if 2 * sum(map(_is_number, levels)) > len(levels):
        raise TypeError(
            f"{where} holds numbers as text, such as {next(filter(_is_number, levels))!r}. "
            f"Convert it to numbers, {keep}"
        )
    if len(levels) > max(10, 0.9 * len(table)):
        raise ValueError(
            f"{where} has {len(levels):,} different values in {len(table):,} rows, like an id. Drop it, {keep}"
        )


def learn(table: Table, method: str, categorical: Any, summary: ColumnSummary | None = None) -> Preprocessor:
    asked = _positions(table, categorical)
    coded = sorted(asked | set(table.labels))
    levels: list[tuple[Level, ...] | None] = [None] * table.width
    if coded:
        present = table.reduce(
            lambda block: [np.unique(block[:, column]) for column in coded], lambda a, b: list(map(np.union1d, a, b))
        )
        for column, values in zip(coded, present, strict=True):
            memory.require(
                _FEWEST_ROWS * len(values) * (len(values) > _FEWEST_ROWS),
                f"X, {table.describe(column)}, with its {len(values):,} levels,",
                "Drop it or group its levels",
            )
            levels[column] = found = tuple(_levels_of(values, table.labels.get(column)))
            if column not in asked and not table.labels[column].declared:
                _refuse_doubtful_text(table, column, found)
    center, scale = np.zeros(table.width), np.ones(table.width)
    if method != "none":
        summary = summary or summarise(table)
        center = summary.mean
        if method == "standardize":
            scale = summary.deviation * summary.varies
        elif method == "robust":
            lower, center, upper = quartiles(table, summary)
            scale = np.where(upper > lower, (upper - lower) / _NORMAL_IQR, summary.deviation) * summary.varies
    numeric = [found is None for found in levels]
    return Preprocessor(method, table.columns, tuple(levels), center[numeric], scale[numeric])
