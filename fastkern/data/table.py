"""A table of rows, and the two things that every pass does with one: map blocks, or map and merge them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, RowArray, Rows, SparseRows, dense, sparse
from fastkern.data.frames import Columns, Labels
from fastkern.engine import pool
from fastkern.engine.columns import largest
from fastkern.errors import MissingValueError

_BLOCK_VALUES = 2**18
_UNSPLIT_ROWS = 4096  # a smaller table is one block, and the passes inside it use the threads
_BLOCKS = 32
_DENSEST = 0.15  # the share of stored values up to which sparse tiles are the quicker ones
_NARROWEST_SPARSE = 64


def size_limit(width: int) -> float:
    """The size of a value below which every squared distance is finite."""
    return 6e153 / math.sqrt(width)


def _from_scipy(matrix: Any, name: str) -> SparseRows:
    """A private, canonical copy of a CSR matrix."""
    starts = np.array(matrix.indptr, dtype=np.intp)
    columns = np.array(matrix.indices[: starts[-1]], dtype=np.intp)
    inside = columns.min(initial=0) >= 0 and columns.max(initial=0) < matrix.shape[1]
    if not inside or starts[0] != 0 or (np.diff(starts) < 0).any() or starts[-1] != len(columns):
        raise ValueError(f"{name} is a damaged sparse matrix: its indices lie outside it")
    if not matrix.has_canonical_format:
        matrix = matrix.astype(np.float64)
        matrix.sum_duplicates()
        return _from_scipy(matrix, name)
    return SparseRows(np.array(matrix.data[: starts[-1]], dtype=np.float64), columns, starts, matrix.shape[1])


class _SomeRows:
    """Rows of a source that stays where it is."""

    def __init__(self, source: Any, rows: Indices) -> None:
        self.source = source
        self.rows = rows
        self.shape = (len(rows), *source.shape[1:])

    def __getitem__(self, rows: slice | Indices) -> Any:
        wanted = self.rows[rows]
        if isinstance(rows, slice):  # a run is far quicker to read from a file
            return self.source[wanted[0] : wanted[-1] + 1][wanted - wanted[0]]
        return self.source[wanted]


@dataclass(eq=False)
class Table:
    """Rows that are converted, checked and encoded a block at a time.

    Methods that take `aligned` arrays hand each block the matching rows of those arrays.
    `extra` is how many values a row costs inside the function, and `fixed` how many a call
    holds whatever its rows. Both size the blocks.
    """

    source: Any  # anything with a shape whose rows can be sliced
    name: str  # the argument that it came from, for messages
    width: int  # after encoding
    columns: tuple[str, ...] | None = None
    labels: Mapping[int, Labels] = field(default_factory=dict)
    steps: tuple[Callable[[Any], Any], ...] = ()  # that encode a block, in order
    first_row: int = 0  # where these rows start in the user's data
    checked: bool = False
    missing_allowed: bool = False
    sparse: bool = False  # blocks are SparseRows

    on_dask: ClassVar[bool] = False

    @classmethod
    def of(cls, rows: Rows) -> Table:
        """Rows of our own, which need no check."""
        return Table(rows, "X", rows.shape[1], checked=True, sparse=isinstance(rows, SparseRows))

    def __len__(self) -> int:
        return int(self.source.shape[0])

    @property
    def stored_values(self) -> int | None:
        """How many values a sparse source holds."""
        if isinstance(self.source, SparseRows):
            return len(self.source.data)
        return int(self.source.nnz) if hasattr(self.source, "tocsr") else None

    @property
    def row_values(self) -> int:
        """How many 8-byte words a row takes once it is read."""
        return 1 + 2 * (self.stored_values or 0) // len(self) if self.sparse else self.width

    @property
    def in_memory(self) -> bool:
        held = isinstance(self.source, np.ndarray | Columns) or self.stored_values is not None
        return held and not isinstance(self.source, np.memmap)

    def describe(self, column: int) -> str:
        return f"column {column if self.columns is None else repr(self.columns[column])}"

    def sparse_if_quicker(self) -> Self:
        """The same rows, to be read as sparse blocks if the source is sparse enough for that to pay."""
        stored = self.stored_values
        if stored is None or self.width < _NARROWEST_SPARSE or stored > _DENSEST * len(self) * self.width:
            return self
        return replace(self, sparse=True)

    def read(self, rows: slice | Indices) -> Any:
        """A block: a C-ordered float64 matrix, or SparseRows if the table is sparse."""
        values = self.source[rows]
        block: Rows
        if self.stored_values is not None:
            block = values if isinstance(values, SparseRows) else _from_scipy(values, self.name)
            block = block if self.sparse else block.toarray()
        else:
            if isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(np.float64), np.nan)
            block = np.require(values[:, None] if values.ndim == 1 else values, np.float64, {"C", "A", "E"})
        if not self.checked and not largest(block) < size_limit(block.shape[1]):
            self._refuse_bad_value(block, rows)
        for step in self.steps:
            block = step(block)
        return block

    def _refuse_bad_value(self, block: Rows, rows: slice | Indices) -> None:
        entries = sparse(block)
        bad = ~(np.abs(entries.data) < size_limit(block.shape[1]))
        if self.missing_allowed:
            bad &= ~np.isnan(entries.data)
        if not bad.any():
            return
        first = int(np.argmax(bad))
        value = entries.data[first]
        row = int(entries.row_numbers()[first])
        place = f"row {self.first_row + ((rows.start or 0) + row if isinstance(rows, slice) else int(rows[row]))}"
        if block.shape[1] > 1 or self.columns or self.name == "X":
            place += f", {self.describe(int(entries.indices[first]))}"
        if np.isfinite(value):
            raise ValueError(f"{self.name} has {value:g} at {place}, too large to square in float64. Rescale it.")
        if np.isnan(value):
            raise MissingValueError(f"{self.name} has a missing value (NaN) at {place}. Drop that row or fill it in.")
        raise ValueError(f"{self.name} has an infinite value at {place}. Drop that row or fill it in.")

    def take(self, rows: Indices) -> Any:
        """A block that is a copy of the given rows, in the given order."""
        if self.in_memory:
            return self.read(rows)
        ordered, order = np.unique(rows, return_inverse=True)  # HDF5 wants them increasing
        return self.read(ordered)[order]

    def whole(self) -> Any:
        """All rows as one block, which is the caller's own array if that needs no conversion."""
        source = self.source
        plain = type(source) in (np.ndarray, np.memmap) and source.dtype == np.float64 and source.flags.c_contiguous
        if self.sparse or (plain and not self.steps):
            return self.read(slice(None))
        remedy = "Use a landmark method, which reads block by block"
        if self.stored_values is not None:
            remedy += ', or keep it sparse with preprocess="none" and a built-in kernel'
        memory.require(len(self) * self.width, f"A dense float64 copy of {self.name}", remedy)
        return np.asarray(self.map(dense, self.width))

    def ones(self) -> RowArray:
        """A column with a 1 for each row, which takes no memory."""
        return np.broadcast_to(1.0, (len(self), 1))

    def through(self, step: Callable[[Any], Rows], width: int) -> Self:
        """The same rows with one more encoding step."""
        return replace(self, steps=(*self.steps, step), width=width)

    def subset(self, rows: Indices) -> Self:
        """Some rows, which are in increasing order."""
        return replace(self, source=self.source[rows] if self.in_memory else _SomeRows(self.source, rows))

    def cached(self) -> Table:
        """The same rows, converted once if that takes only a small part of the working memory."""
        return Table.of(self.whole()) if len(self) * self.row_values <= memory.for_copy() / 2 else self

    def map(
        self, function: Callable[..., Array], width: int, *aligned: Any, extra: int = 0, fixed: int = 0
    ) -> RowArray:
        """Stack function(block, *aligned rows), which has `width` columns, over all blocks."""
        shape = (len(self), width)
        out = memory.allocate(shape, "A result with {:,} rows and {:,} columns", "Pass the rows in batches")

        def fill(block: Rows, target: Array, *others: Any) -> None:
            target[:] = function(block, *others)

        for _ in self.stream(fill, out, *aligned, extra=width + extra, fixed=fixed):
            pass
        return out

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Any, Any], Any],
        *aligned: Any,
        extra: int = 0,
        fixed: int = 0,
    ) -> Result:
        """Merge function(block, *aligned rows) over all blocks, in order."""
        return reduce(merge, self.stream(function, *aligned, extra=extra, fixed=fixed))

    def stream[Result](
        self, function: Callable[..., Result], *aligned: Any, extra: int = 0, fixed: int = 0
    ) -> Iterable[Result]:
        """Yield function(block, *aligned rows) for each block, in order. Not for a table on Dask."""

        def work(rows: slice) -> Result:
            return function(self.read(rows), *[None if values is None else values[rows] for values in aligned])

        # The split ignores the options, so they cannot change the last bits of a sum.
        n = len(self)
        row_values = self.row_values + extra
        block_values = max(_BLOCK_VALUES, fixed)
        if n <= _UNSPLIT_ROWS and n * row_values <= block_values:
            return [work(slice(0, n))]
        shared = min(_BLOCKS, 1 << ((n - 1) // _UNSPLIT_ROWS).bit_length())  # a power of two divides among threads
        step = math.ceil(n / max(shared, math.ceil(n * row_values / block_values)))
        footprint = fixed + 2 * step * row_values
        return pool.run(lambda at: work(slice(at, at + step)), range(0, n, step), f"rows of {self.name}", footprint)

    def reduce_pairs[Result](
        self,
        other: Table | None,
        function: Callable[[Rows, Rows | None], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        """Merge function(these rows, the other's rows) over all pairs of parts. None means "the same rows"."""
        if other is None:
            return function(self.whole(), None)
        if other.on_dask or len(other) > len(self):  # the larger table is the one to stream
            return other.reduce_pairs(self, lambda theirs, ours: function(ours, theirs), merge)  # type: ignore[arg-type]
        rows = other.whole()
        return self.reduce(lambda block: function(block, rows), merge)


def add_tuples(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def add_in_place(total: Array, part: Array) -> Array:
    return np.add(total, part, out=total if total.flags.writeable else None)
