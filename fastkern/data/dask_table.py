"""Tables whose rows are the chunks of a Dask array. Each task handles its chunk as a local Table."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import dask
import dask.array
import numpy as np

from fastkern import settings
from fastkern.arrays import Array, Indices, RowArray, Rows, dense
from fastkern.data.table import Table
from fastkern.engine import buffers

_FAN_IN = 8
_dask: Any = dask


def _on_worker(memory: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask runs one task a core, so a task takes one thread."""
    with settings.options(threads=1, memory=memory, progress=False), buffers.recycling():
        return function(*arguments)


def _task(function: Callable[..., Any]) -> Callable[..., Any]:
    """Delay calls to `function`, which travels once however many calls there are."""
    shared = _dask.delayed(function, traverse=False, pure=False)
    memory = settings.current().memory
    return lambda *arguments: _dask.delayed(_on_worker, pure=False)(memory, shared, *arguments)


def _merged(parts: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """A tree of merges in a fixed order."""
    combine = _task(lambda *values: reduce(merge, values))
    while len(parts) > 1:
        parts = [combine(*parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]


class _Chunk(NamedTuple):
    start: int
    stop: int
    rows: Any  # delayed
    aligned: list[Any]


class DaskTable(Table):
    """Summaries come back to the client; results with a row for each row stay lazy."""

    on_dask = True

    @classmethod
    def wrap(cls, data: Any, name: str) -> Self:
        data = _dask.array.asarray(data)
        if np.isnan(data.shape).any():
            raise ValueError(f"{name} has chunks of unknown size. Call {name}.compute_chunk_sizes() first.")
        data = data[:, None] if data.ndim == 1 else data
        return cls(data.rechunk({1: -1}), name, data.shape[1])

    def _opener(self) -> Callable[[Any, int], Table]:
        """A function from a chunk and its first row to a local table. It holds no rows itself."""
        shell = Table(**{part.name: getattr(self, part.name) for part in fields(self)})
        shell.source = None
        return lambda chunk, start: replace(shell, source=chunk, first_row=start)

    def _chunks(self, *aligned: Any) -> Iterator[_Chunk]:
        """Those that are not empty."""
        sizes = self.source.chunks[0]
        lazy = {
            position: values.rechunk((sizes, *values.shape[1:])).to_delayed().ravel()
            for position, values in enumerate(aligned)
            if isinstance(values, _dask.array.Array)
        }
        delayed = self.source.to_delayed().ravel()
        for number, (start, stop) in enumerate(pairwise(np.cumsum([0, *sizes]).tolist())):
            if stop > start:
                rows = [
                    lazy[position][number] if position in lazy else None if values is None else values[start:stop]
                    for position, values in enumerate(aligned)
                ]
                yield _Chunk(start, stop, delayed[number], rows)

    def ones(self) -> RowArray:
        return _dask.array.ones((len(self), 1), chunks=(self.source.chunks[0], 1))

    def _stacked(self, results: list[Any], width: int) -> RowArray:
        sizes = [size for size in self.source.chunks[0] if size]
        blocks = [
            _dask.array.from_delayed(result, (size, width), dtype=np.float64)
            for result, size in zip(results, sizes, strict=True)
        ]
        return _dask.array.concatenate(blocks)

    def read(self, rows: slice | Indices) -> Array:
        return self.take(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)

    def take(self, rows: Indices) -> Array:
        ordered, order = np.unique(rows, return_inverse=True)
        opened = self._opener()
        fetch = _task(lambda chunk, start, wanted: opened(chunk, start).take(wanted))
        pieces = []
        for chunk in self._chunks():
            low, high = np.searchsorted(ordered, [chunk.start, chunk.stop])
            if high > low:
                pieces.append(fetch(chunk.rows, chunk.start, ordered[low:high] - chunk.start))
        taken: Array = np.concatenate(_dask.compute(*pieces))[order]
        return taken

    def subset(self, rows: Indices) -> Self:
        return replace(self, source=self.source[rows])

    def cached(self) -> Self:
        return self

    def map(
        self, function: Callable[..., Array], width: int, *aligned: Any, extra: int = 0, fixed: int = 0
    ) -> RowArray:
        opened = self._opener()

        def on_chunk(chunk: Any, start: int, *rows: Any) -> RowArray:
            return opened(chunk, start).map(function, width, *rows, extra=extra, fixed=fixed)

        call = _task(on_chunk)
        return self._stacked([call(chunk.rows, chunk.start, *chunk.aligned) for chunk in self._chunks(*aligned)], width)

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Any, Any], Any],
        *aligned: Any,
        extra: int = 0,
        fixed: int = 0,
    ) -> Result:
        opened = self._opener()

        def on_chunk(chunk: Any, start: int, *rows: Any) -> Result:
            return opened(chunk, start).reduce(function, merge, *rows, extra=extra, fixed=fixed)

        call = _task(on_chunk)
        parts = [call(chunk.rows, chunk.start, *chunk.aligned) for chunk in self._chunks(*aligned)]
        result: Result = _merged(parts, merge).compute()
        return result

    def _pair_tasks(
        self, other: Table | None, function: Callable[..., Any], *aligned: Any
    ) -> Iterator[tuple[int, int, Any]]:
        """(i, j, a task for function(chunk i, chunk j or None if that is the same, aligned rows of j and of i))."""
        right = self if other is None else on_dask(other)
        open_left = self._opener()
        open_right = right._opener()

        def on_pair(chunk: Any, start: int, second: Any, second_start: int, *rows: Any) -> Any:
            others = None if second is None else open_right(second, second_start).read(slice(None))
            return function(open_left(chunk, start).read(slice(None)), others, *rows)

        call = _task(on_pair)
        columns = list(right._chunks(*aligned))
        for i, first in enumerate(columns if other is None else self._chunks()):
            for j, second in enumerate(columns):
                if other is not None or j >= i:
                    rows = None if other is None and i == j else second.rows
                    yield i, j, call(first.rows, first.start, rows, second.start, *second.aligned, *first.aligned)

    def reduce_pairs[Result](
        self,
        other: Table | None,
        function: Callable[[Rows, Rows | None], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        result: Result = _merged([task for _, _, task in self._pair_tasks(other, function)], merge).compute()
        return result

    def multiply(self, other: Table | None, values: Table, product: Callable[..., tuple[Array, Array]]) -> RowArray:
        """A lazy K @ values. `product(X, Y, V, U)` gives K(X, Y) @ V and, if U is given, K(Y, X) @ U."""
        terms: dict[int, list[Any]] = {}
        weights = on_dask(values).map(dense, values.width)
        for i, j, task in self._pair_tasks(other, product, weights):
            terms.setdefault(i, []).append(task[0])
            if other is None and i != j:
                terms.setdefault(j, []).append(task[1])
        return self._stacked([_merged(terms[i], np.add) for i in sorted(terms)], values.width)


def on_dask(table: Table) -> DaskTable:
    return table if isinstance(table, DaskTable) else DaskTable.wrap(dense(table.whole()), table.name)
