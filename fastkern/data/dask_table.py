"""Tables whose rows are the chunks of a Dask array. Each task handles its chunk as a local Table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import dask
import dask.array
import numpy as np

from fastkern import settings
from fastkern.data.table import Result, Table
from fastkern.engine import buffers
from fastkern.memory import Array, Indices

_FAN_IN = 8
_dask: Any = dask


def _on_worker(memory: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask runs one task a core, so a task takes one thread."""
    with settings.options(threads=1, memory=memory, progress=False), buffers.recycling():
        return function(*arguments)


def _task(function: Callable[..., Any]) -> Callable[..., Any]:
    """Delay calls to `function`, which travels once however many calls there are."""
    shared, memory = _dask.delayed(function, traverse=False, pure=False), settings.current.get().memory
    return lambda *arguments: _dask.delayed(_on_worker, pure=False)(memory, shared, *arguments)


def _merged(parts: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """A tree of merges in a fixed order."""
    combine = _task(lambda *values: reduce(merge, values))
    while len(parts) > 1:
        parts = [combine(*parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]


class ClusterTable(Table):
    """Summaries come back to the client; results with a row for each row stay lazy."""

    on_cluster = True

    @classmethod
    def wrap(cls, data: Any, name: str) -> Self:
        data = _dask.array.asarray(data)
        if np.isnan(data.shape).any():
            raise ValueError(f"{name} has chunks of unknown size. Call {name}.compute_chunk_sizes() first.")
        data = data[:, None] if data.ndim == 1 else data
        return cls(data.rechunk({1: -1}), name, data.shape[1])

    def _opener(self) -> Callable[[Any, int], Table]:
        """A function from a chunk and its first row to a local table. It holds no rows itself."""
        shell = Table(None, self.name, self.width, self.columns, self.labels, self.encode)
        return lambda chunk, start: replace(shell, source=chunk, first_row=start)

    def _parts(self, *aligned: Any) -> Iterator[tuple[int, int, Any, list[Any]]]:
        """(first row, rows, chunk, aligned rows) for each chunk that is not empty."""
        sizes = self.source.chunks[0]
        others = [
            values.rechunk((sizes, *values.shape[1:])).to_delayed().ravel()
            if isinstance(values, _dask.array.Array)
            else values
            for values in aligned
        ]
        bounds = pairwise(np.cumsum([0, *sizes]).tolist())
        for position, (chunk, (start, stop)) in enumerate(zip(self.source.to_delayed().ravel(), bounds, strict=True)):
            if stop > start:
                rows = [
                    other[start:stop] if other is values else other[position]
                    for other, values in zip(others, aligned, strict=True)
                ]
                yield start, stop - start, chunk, rows

    def ones(self) -> Any:
        return _dask.array.ones((len(self), 1), chunks=(self.source.chunks[0], 1))

    def _stacked(self, results: list[Any], width: int) -> Any:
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
        opened, pieces = self._opener(), []
        fetch = _task(lambda chunk, start, wanted: opened(chunk, start).take(wanted))
        for start, size, chunk, _ in self._parts():
            low, high = np.searchsorted(ordered, [start, start + size])
            if high > low:
                pieces.append(fetch(chunk, start, ordered[low:high] - start))
        taken: Array = np.concatenate(_dask.compute(*pieces))[order]
        return taken

    def cached(self) -> Self:
        return self

    def map(self, function: Callable[..., Array], width: int, *aligned: Any, extra: int = 0, fixed: int = 0) -> Any:
        opened = self._opener()
        call = _task(
            lambda chunk, start, *rows: opened(chunk, start).map(function, width, *rows, extra=extra, fixed=fixed)
        )
        return self._stacked([call(chunk, start, *rows) for start, _, chunk, rows in self._parts(*aligned)], width)

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[Any, Any], Any],
        *aligned: Any,
        extra: int = 0,
        fixed: int = 0,
    ) -> Result:
        opened = self._opener()
        call = _task(
            lambda chunk, start, *rows: opened(chunk, start).reduce(function, merge, *rows, extra=extra, fixed=fixed)
        )
        result: Result = _merged(
            [call(chunk, start, *rows) for start, _, chunk, rows in self._parts(*aligned)], merge
        ).compute()
        return result

    def _pair_tasks(
        self, other: Table | None, function: Callable[..., Any], *aligned: Any
    ) -> Iterator[tuple[int, int, Any]]:
        """(i, j, a task for function(chunk i, chunk j or None if that is the same, aligned rows of both))."""
        right = self if other is None else as_cluster(other)
        open_left, open_right = self._opener(), right._opener()

        def on_pair(chunk: Any, start: int, second: Any, second_start: int, *rows: Any) -> Any:
            points = None if second is None else open_right(second, second_start).read(slice(None))
            return function(open_left(chunk, start).read(slice(None)), points, *rows)

        call, columns = _task(on_pair), list(right._parts(*aligned))
        for i, (start, _, chunk, rows) in enumerate(columns if other is None else self._parts()):
            for j, (second_start, _, second, second_rows) in enumerate(columns):
                if other is not None or j >= i:
                    yield (
                        i,
                        j,
                        call(
                            chunk,
                            start,
                            None if other is None and i == j else second,
                            second_start,
                            *second_rows,
                            *rows,
                        ),
                    )

    def reduce_pairs(
        self,
        other: Table | None,
        function: Callable[[Array, Array | None], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        result: Result = _merged([task for _, _, task in self._pair_tasks(other, function)], merge).compute()
        return result

    def multiply(self, other: Table | None, values: Table, product: Callable[..., tuple[Array, Array]]) -> Any:
        """A lazy K @ values. `product(X, Y, V, U)` gives K(X, Y) @ V and, if U is given, K(Y, X) @ U."""
        terms: dict[int, list[Any]] = {}
        weights = as_cluster(values).map(lambda block: block, values.width)
        for i, j, task in self._pair_tasks(other, product, weights):
            terms.setdefault(i, []).append(task[0])
            if other is None and i != j:
                terms.setdefault(j, []).append(task[1])
        return self._stacked([_merged(terms[i], np.add) for i in sorted(terms)], values.width)


def as_cluster(table: Table) -> ClusterTable:
    return table if isinstance(table, ClusterTable) else ClusterTable.wrap(table.dense(), table.name)
