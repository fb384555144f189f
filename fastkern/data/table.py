"""A table of rows, and the two things every pass does with one: map blocks, or map and merge them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from fastkern import memory
from fastkern.data.frames import Columns, Labels
from fastkern.engine import pool
from fastkern.engine.columns import largest
from fastkern.memory import Array, Indices

Result = TypeVar("Result")

_BLOCK_VALUES = 2**18
_UNSPLIT_ROWS = 4096  # a smaller table is one block, and the passes inside it use the threads
_BLOCKS = 32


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
    encode: Callable[[Array], Array] | None = None
    first_row: int = 0  # where these rows start in the user's data
    checked: bool = False

    on_cluster: ClassVar[bool] = False

    def __len__(self) -> int:
        return int(self.source.shape[0])

    @property
    def in_memory(self) -> bool:
        return isinstance(self.source, np.ndarray | Columns) and not isinstance(self.source, np.memmap)

    def describe(self, column: int) -> str:
        return f"column {column if self.columns is None else repr(self.columns[column])}"

    def read(self, rows: slice | Indices) -> Array:
        values = self.source[rows]
        if hasattr(values, "toarray"):
            values = values.toarray()
        elif isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        block: Array = np.ascontiguousarray(values, np.float64)
        block = block if block.flags.aligned else block.copy()
        block = block[:, None] if block.ndim == 1 else block
        if not self.checked:
            self._check(block, rows)
        return block if self.encode is None else self.encode(block)

    def _check(self, block: Array, rows: slice | Indices) -> None:
        limit = 6e153 / math.sqrt(block.shape[1])  # keeps every squared distance finite
        if largest(block) < limit:
            return
        row, column = (int(index) for index in np.argwhere(~(np.abs(block) < limit))[0])
        value = block[row, column]
        row = self.first_row + ((rows.start or 0) + row if isinstance(rows, slice) else int(rows[row]))
        place = f"row {row}" + (
            f", {self.describe(column)}" if block.shape[1] > 1 or self.columns or self.name == "X" else ""
        )
        if np.isfinite(value):
            raise ValueError(f"{self.name} has {value:g} at {place}, too large to square in float64. Rescale it.")
        problem = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
        raise ValueError(f"{self.name} has {problem} at {place}. Drop that row or fill it in.")

    def take(self, rows: Indices) -> Array:
        """A copy of the given rows, in the given order."""
        if self.in_memory:
            return self.read(rows)
        ordered, order = np.unique(rows, return_inverse=True)  # HDF5 wants them increasing
        return self.read(ordered)[order]

    def dense(self) -> Array:
        """All rows as one array, which is the caller's own if that needs no conversion."""
        source = self.source
        if (
            self.encode is None
            and type(source) in (np.ndarray, np.memmap)
            and source.dtype == np.float64
            and source.flags.c_contiguous
        ):
            return self.read(slice(None))
        memory.require(
            len(self) * self.width,
            f"A dense float64 copy of {self.name}",
            "Use a landmark method, which reads block by block",
        )
        return np.asarray(self.map(lambda block: block, self.width))

    def ones(self) -> Any:
        """A column with a 1 for each row, which takes no memory."""
        return np.broadcast_to(1.0, (len(self), 1))

    def through(self, encode: Callable[[Array], Array], width: int) -> Self:
        """The same rows with one more encoding step."""
        earlier = self.encode
        return replace(self, encode=encode if earlier is None else lambda block: encode(earlier(block)), width=width)

    def copied(self) -> Self:
        """A table in memory, detached from the caller's arrays but still in their types."""
        return replace(self, source=self.source.copy())

    def cached(self) -> "Table":
        """The same rows, converted once if that takes only a small part of the working memory."""
        if len(self) * self.width > memory.budget() // 8:
            return self
        return Table(self.dense(), self.name, self.width, checked=True)

    def map(self, function: Callable[..., Array], width: int, *aligned: Any, extra: int = 0, fixed: int = 0) -> Any:
        """Stack function(block, *aligned rows), which has `width` columns, over all blocks."""
        out = memory.allocate(
            (len(self), width), "A result with {:,} rows and {:,} columns", "Pass the rows in batches"
        )

        def fill(block: Array, target: Array, *others: Any) -> None:
            target[:] = function(block, *others)

        self.each(fill, out, *aligned, extra=width + extra, fixed=fixed)
        return out

    def each(self, function: Callable[..., None], *aligned: Any, extra: int = 0, fixed: int = 0) -> None:
        """Call a function that writes into its aligned rows, on all blocks. Not for a cluster."""
        for _ in self._over_blocks(function, aligned, extra, fixed):
            pass

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[Any, Any], Any],
        *aligned: Any,
        extra: int = 0,
        fixed: int = 0,
    ) -> Result:
        """Merge function(block, *aligned rows) over all blocks, in order."""
        return reduce(merge, self._over_blocks(function, aligned, extra, fixed))

    def _over_blocks(
        self, function: Callable[..., Result], aligned: tuple[Any, ...], extra: int, fixed: int
    ) -> Iterable[Result]:
        def work(block: slice) -> Result:
            return function(self.read(block), *[values[block] for values in aligned])

        # The split ignores the options, so they cannot change the last bits of a sum.
        n, row_values = len(self), self.width + extra
        if n <= _UNSPLIT_ROWS and n * row_values <= max(_BLOCK_VALUES, fixed):
            return [work(slice(0, n))]
        shared = min(_BLOCKS, 1 << ((n - 1) // _UNSPLIT_ROWS).bit_length())  # a power of two divides among threads
        rows = math.ceil(n / max(shared, math.ceil(n * row_values / max(_BLOCK_VALUES, fixed))))
        footprint = fixed + 2 * rows * row_values
        return pool.run(lambda at: work(slice(at, at + rows)), range(0, n, rows), f"rows of {self.name}", footprint)

    def reduce_pairs(
        self,
        other: "Table | None",
        function: Callable[[Array, Array | None], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        """Merge function(rows, other rows) over all pairs of parts. None means "the same rows".

        The larger table streams, and comes first: the function must not mind the order.
        """
        if other is None:
            return function(self.dense(), None)
        if other.on_cluster or len(other) > len(self):
            return other.reduce_pairs(self, function, merge)
        points = other.dense()
        return self.reduce(lambda block: function(block, points), merge)


def add_tuples(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(first, second, strict=True))
