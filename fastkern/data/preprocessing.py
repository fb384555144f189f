"""Filling, centring, scaling and indicator coding, learnt once and applied to any later rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory
from fastkern.arrays import Array, Indices, RowArray, Rows, SparseRows, TableLike, dense, read_only
from fastkern.data import levels as categories
from fastkern.data.frames import Labels, Level
from fastkern.data.inputs import as_table
from fastkern.data.statistics import ColumnSummary, quartiles, summarise
from fastkern.data.table import Table, size_limit
from fastkern.engine import buffers
from fastkern.engine.columns import largest
from fastkern.frozen import Frozen
from fastkern.seeds import stream, uniform_rows

METHODS = ("none", "center", "standardize", "robust")
INDICATOR = math.sqrt(0.5)  # so that two rows which differ in a category are at squared distance 1
_NORMAL_IQR = 1.349

type ColumnKeys = str | int | Sequence[str | int] | None


@dataclass(frozen=True, eq=False, repr=False)
class Preprocessor(Frozen):
    """Turns a table into numbers. Make one with `Preprocessor.fit`, or take a model's.

    Its output has the numeric columns first; then a 0 or 1 for each column with two levels, and for each of those
    columns that had missing values; then each other category's indicators. All but the indicators are scaled.

    Attributes
    ----------
    method : str
        As given to `fit`.
    columns : tuple of str or None
        The column names, or None if it was fitted on an array.
    levels : tuple
        For each input column, its levels if it is categorical, else None.
    center, scale : ndarray
        One for each scaled output. A scale of 0 marks a constant column, which becomes 0.
    width : int
        The number of output columns.

    Examples
    --------
    >>> Preprocessor.fit({"size": [1.0, 2.0, 3.0], "colour": ["red", "green", "blue"]})
    Preprocessor('standardize'): 1 numeric and 1 categorical columns, 4 outputs
    """

    method: str
    columns: tuple[str, ...] | None
    input_width: int
    categories: Mapping[int, tuple[Level, ...]]  # by input column
    center: Array
    scale: Array
    binary: tuple[int, ...] = ()  # the categorical columns that become one number
    absorbed: tuple[int, ...] = ()  # those that have no output, since a regression gives them intercepts
    flagged: tuple[int, ...] = ()  # the columns that have an output which says whether the value was missing
    fill: Array | None = field(default=None)  # if missing values are filled in: one for each of `as_numbers`

    @classmethod
    def fit(cls, X: TableLike, method: str = "standardize", *, categorical: ColumnKeys = None) -> Preprocessor:
        """Learn the coding from a table.

        Parameters
        ----------
        X : table of shape (n, d)
            Text, boolean and categorical columns are categories.
        method : {"standardize", "center", "robust", "none"}
            "standardize" uses the mean and the standard deviation. "robust" uses the median and IQR/1.349, or the
            standard deviation where the IQR is 0.
        categorical : name, position or list of them, optional
            Further columns to treat as categories. A listed column always gets an indicator for each level.

        Returns
        -------
        Preprocessor

        Examples
        --------
        >>> Preprocessor.fit([[1.0], [2.0], [3.0]]).center.tolist()
        [2.0]
        """
        table = as_table(X, "X")
        return learn(table, arguments.choice(method, "method", METHODS), categorical, summarised=True).preprocessor

    def transform(self, X: TableLike) -> RowArray:
        """Encode rows.

        Parameters
        ----------
        X : table of shape (n, d)
            Columns that have names are matched by name.

        Returns
        -------
        ndarray of shape (n, width)

        Examples
        --------
        >>> Preprocessor.fit([[1.0], [2.0], [3.0]]).transform([[4.0]]).tolist()
        [[2.0]]
        """
        return self.read(X).map(dense, self.width)

    def inverse_transform(self, Z: TableLike) -> RowArray:
        """Decode rows, into the original units and column order. A category takes its nearest level.

        Parameters
        ----------
        Z : array of shape (n, width)

        Returns
        -------
        ndarray of shape (n, d)
            It is an object array if some level is text.

        Examples
        --------
        >>> Preprocessor.fit([[1.0], [2.0], [3.0]]).inverse_transform([[2.0]]).tolist()
        [[4.0]]
        """
        encoded = as_table(Z, "Z", width=self.width)
        if not self.categories:
            return encoded.map(self.decode, self.input_width)
        return self.decode(encoded.map(dense, self.width))

    @property
    def levels(self) -> tuple[tuple[Level, ...] | None, ...]:
        return tuple(map(self.categories.get, range(self.input_width)))

    @cached_property
    def as_numbers(self) -> Indices:
        """The input position of each output that holds a column's own value: the numeric, then the binary."""
        numeric = np.delete(np.arange(self.input_width), list(self.categories))
        return read_only(np.append(numeric, np.array(self.binary, dtype=np.intp)))

    @cached_property
    def indicators(self) -> Mapping[int, slice]:
        """For each input column that has indicators, where they are in the output."""
        spans = {}
        start = len(self.scale)
        for column in sorted(set(self.categories) - {*self.binary, *self.absorbed}):
            spans[column] = slice(start, start + len(self.categories[column]))
            start = spans[column].stop
        return spans

    @cached_property
    def width(self) -> int:
        return max((span.stop for span in self.indicators.values()), default=len(self.scale))

    @cached_property
    def inputs(self) -> Indices:
        """For each output, the input column that it comes from."""
        repeated = [column for column in self.indicators for _ in self.categories[column]]
        return read_only(np.append(self.as_numbers, np.array([*self.flagged, *repeated], dtype=np.intp)))

    @property
    def level_count(self) -> int:
        """How many levels the absorbed columns have in all."""
        return sum(len(self.categories[column]) for column in self.absorbed)

    def name(self, column: int) -> str:
        return f"x{column}" if self.columns is None else self.columns[column]

    def position(self, column: str | int) -> int:
        return categories.column_positions(self.columns, self.input_width, column, "column")[0]

    def decode(self, encoded: Array) -> Any:
        count = len(self.as_numbers)
        numbers = encoded[:, :count] * self.scale[:count]
        numbers += self.center[:count]
        if not self.categories:
            return numbers
        text = any(level is None or isinstance(level, str) for found in self.categories.values() for level in found)
        out = np.empty((len(encoded), self.input_width), dtype=object if text else np.float64)
        out[:, self.as_numbers] = numbers
        for column, found in self.categories.items():
            if column in self.indicators:
                codes = encoded[:, self.indicators[column]].argmax(axis=1)
            elif column in self.binary:
                codes = (out[:, column] > 0.5).astype(np.intp)
            else:
                codes = np.zeros(len(out), dtype=np.intp)
            out[:, column] = np.array(found, dtype=object)[codes]
        return out

    def match(self, data: TableLike, name: str = "X") -> Table:
        """New rows, with their columns in the fitted order."""
        table = as_table(data, name, columns=self.columns, width=self.input_width)
        return table if self.fill is None else replace(table, missing_allowed=True)

    def read(self, data: TableLike, name: str = "X", *, sparse: bool = False) -> Table:
        """New rows, to be encoded as they are read. If `sparse`, the model can take sparse blocks."""
        table = self.match(data, name)
        return self.apply(table.sparse_if_quicker() if sparse else table)

    def numbers(self, data: TableLike) -> RowArray:
        """New rows of numeric columns in the fitted order, in their own units, with any gaps filled."""
        table = self.match(data)
        unscaled = _Encoder(self, table).unscaled
        width = self.input_width
        return table.map(lambda block: unscaled(block)[:, :width], width)

    def apply(self, table: Table) -> Table:
        """The table, encoding its blocks as they are read."""
        if self.method == "none" and not self.categories and not table.labels and self.fill is None:
            return table
        return table.through(_Encoder(self, table), self.width)

    def level_codes(self, table: Table) -> Indices | None:
        """rows × absorbed columns: each row's levels, numbered through all those columns. An unseen one is −1."""
        if not self.absorbed:
            return None
        coders = [_coder(self, table, column) for column in self.absorbed]
        starts = np.cumsum([0, *(len(self.categories[column]) for column in self.absorbed[:-1])])
        columns = self.absorbed

        def codes(block: Array) -> Array:
            found = np.column_stack([coder(block[:, column]) for coder, column in zip(coders, columns, strict=True)])
            return np.where(found < 0, -1.0, found + starts)

        return np.asarray(table.map(codes, len(columns))).astype(np.intp)

    def __repr__(self) -> str:
        categorical = len(self.categories)
        return (
            f"Preprocessor({self.method!r}): "
            f"{self.input_width - categorical} numeric and {categorical} categorical columns, {self.width} outputs"
        )


def _place(table: Table, column: int) -> str:
    return f"{table.name}, {table.describe(column)},"


def _coder(fitted: Preprocessor, table: Table, column: int) -> categories.Coder:
    labels = table.labels.get(column)
    return categories.Coder(fitted.categories[column], labels, _place(table, column), fitted.fill is not None)


def _label_numbers(labels: Labels, where: str) -> Array:
    """The number that each code stands for, and then NaN."""
    text = [value for value in labels.values if isinstance(value, str)]
    if text:
        raise TypeError(
            f"{where} was numeric when the model was fitted, but now holds text such as {text[0]!r}. "
            "Convert it to numbers."
        )
    return np.array([*labels.values, np.nan], dtype=np.float64)


class _Encoder:
    """Encodes the blocks of one table. It may travel to a cluster, so it holds the table's description but no rows."""

    def __init__(self, fitted: Preprocessor, table: Table) -> None:
        self._fitted = fitted
        self._description = Table(None, table.name, table.width, table.columns)
        self._coders = {column: _coder(fitted, table, column) for column in (*fitted.binary, *fitted.indicators)}
        self._numbers_in_labels = {
            column: _label_numbers(labels, _place(table, column))
            for column, labels in table.labels.items()
            if column not in fitted.categories
        }
        self._divisor = np.where(fitted.scale > 0, fitted.scale, np.inf)

    def unscaled(self, block: Rows) -> Any:
        """The outputs that are to be scaled."""
        fitted = self._fitted
        if isinstance(block, SparseRows) or not (
            fitted.categories or self._numbers_in_labels or fitted.fill is not None
        ):
            return block
        block = block.copy()
        for column, numbers in self._numbers_in_labels.items():
            block[:, column] = numbers[np.fmax(block[:, column], -1).astype(np.intp)]
        for column in fitted.binary:
            block[:, column] = np.array([0.0, 1.0, np.nan])[self._coders[column](block[:, column])]
        numbers = block.take(fitted.as_numbers, axis=1)
        if fitted.fill is None:
            return numbers
        return np.hstack([np.where(np.isnan(numbers), fitted.fill, numbers), np.isnan(block[:, fitted.flagged])])

    def __call__(self, block: Rows) -> Rows:
        fitted = self._fitted
        if isinstance(block, SparseRows):  # such a fit does not centre
            with np.errstate(over="ignore"):
                scaled = replace(block, data=block.data / self._divisor[block.indices])
            self._check(block, scaled)
            return scaled
        numbers = self.unscaled(block)
        out = buffers.empty((len(block), fitted.width))
        part = np.subtract(numbers, fitted.center, out=out[:, : len(fitted.scale)])
        with np.errstate(over="ignore"):
            part /= self._divisor
        out[:, len(fitted.scale) :] = 0.0
        self._check(numbers, out)
        for column, span in fitted.indicators.items():
            codes = self._coders[column](block[:, column])
            seen = np.flatnonzero(codes >= 0)
            if span.stop - span.start > 1:  # a single level is a constant column
                out[seen, span.start + codes[seen]] = INDICATOR
        return out

    def _check(self, numbers: Rows, scaled: Rows) -> None:
        if largest(scaled) < size_limit(max(1, self._fitted.width)):
            return
        row, output = np.unravel_index(np.argmax(np.abs(dense(scaled))), scaled.shape)
        raise ValueError(
            f"{_place(self._description, int(self._fitted.inputs[output]))} has {dense(numbers)[row, output]:g}, "
            f"which is too large to square in float64 once it is divided by the column's scale, "
            f"{self._fitted.scale[output]:g}. Drop that row, or use another `preprocess`."
        )


class Learnt(NamedTuple):
    preprocessor: Preprocessor
    unscaled: Table  # the outputs that are scaled, before they are
    summary: ColumnSummary | None  # of those


def _unit(count: int, value: float) -> Array:
    return np.broadcast_to(value, count)  # takes no memory, for sparse tables with millions of columns


def _with_fills(plain: Preprocessor, table: Table, method: str) -> Preprocessor:
    """Find what is to stand in for each missing number: its column's mean, or the median of a sample."""
    count = len(plain.as_numbers)
    gaps = table.through(_Encoder(replace(plain, fill=np.full(count, np.nan)), table).unscaled, count)
    n = len(table)
    sums, present = gaps.reduce(lambda block: np.array([np.nansum(block / n, 0), np.sum(block == block, 0)]), np.add)
    fill = sums * n / np.maximum(present, 1)
    if method == "robust":
        sample = gaps.take(uniform_rows(n, memory.for_copy() // (4 * table.width), stream(0, "medians")))
        some = ~np.isnan(sample).all(axis=0)
        fill[some] = np.nanmedian(sample[:, some], axis=0)
    flagged = tuple(sorted(plain.as_numbers[present < n].tolist()))
    outputs = count + len(flagged)
    return replace(plain, fill=fill, flagged=flagged, center=_unit(outputs, 0.0), scale=_unit(outputs, 1.0))


def learn(
    table: Table,
    method: str,
    categorical: ColumnKeys,
    *,
    absorbed: Sequence[int] = (),
    summarised: bool = False,
    counted: Indices | None = None,
) -> Learnt:
    """Missing values are filled in if the table allows them. A sparse table is scaled, but not centred.

    If only the `counted` rows are to set the centres and scales, the levels still come from all.
    """
    listed = categories.column_positions(table.columns, table.width, categorical, "categorical")
    found = categories.find_levels(table, sorted({*listed, *table.labels, *absorbed}))
    binary = []
    for column, levels in found.items():
        if column in absorbed:
            continue
        categories.require_room_for_indicators(table, column, len(levels))
        if column not in listed:
            if not table.labels[column].declared:
                categories.refuse_doubtful_text(table, column, levels)
            if len(levels) - (None in levels) == 2:
                binary.append(column)
                found[column] = levels[:2]

    count = table.width - len(found) + len(binary)
    plain = Preprocessor(
        method, table.columns, table.width, found, _unit(count, 0.0), _unit(count, 1.0), tuple(binary), tuple(absorbed)
    )
    if counted is not None:
        table = table.subset(counted)
    if table.missing_allowed:
        plain = _with_fills(plain, table, method)
    unscaled = table
    if found or table.missing_allowed:
        unscaled = table.through(_Encoder(plain, table).unscaled, len(plain.scale))
    if method == "none":
        return Learnt(plain, unscaled, summarise(unscaled) if summarised else None)

    summary = summarise(unscaled)
    center = summary.mean
    scale = plain.scale
    if method == "standardize":
        scale = summary.deviation * summary.varies
    elif method == "robust" and unscaled.width:
        lower, center, upper = quartiles(unscaled, summary)
        scale = np.where(upper > lower, (upper - lower) / _NORMAL_IQR, summary.deviation) * summary.varies
    too_small = np.flatnonzero((scale > 0) & (scale < np.finfo(float).tiny))
    if len(too_small):
        output = too_small[0]
        where = _place(table, int(plain.inputs[output]))
        raise ValueError(f"{where} varies by only {scale[output]:g}, too little to divide by in float64. Rescale it.")
    return Learnt(replace(plain, center=plain.center if table.sparse else center, scale=scale), unscaled, summary)
