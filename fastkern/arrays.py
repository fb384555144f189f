"""The arrays that the layers hand to each other: float64 matrices, and rows in compressed sparse form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# Whatever users pass, or get back, that no one type describes.
type TableLike = Any  # an array, list of rows, data frame, sparse matrix, array on disk or Dask array
type VectorLike = Any  # the same with one entry for each row
type RowArray = Any  # a NumPy array with a row for each input row; a lazy Dask array if the input was one


@dataclass(frozen=True, eq=False, repr=False)
class SparseRows:
    """Rows in compressed sparse row form, with sorted, distinct columns in each row.

    The fields have SciPy's names, so `scipy.sparse.csr_array((rows.data, rows.indices, rows.indptr), rows.shape)`
    converts them.
    """

    data: Array
    indices: Indices
    indptr: Indices
    width: int

    @classmethod
    def from_dense(cls, matrix: Array) -> Self:
        """The non-zero entries of a matrix."""
        rows, columns = np.nonzero(matrix)
        starts = rows.searchsorted(np.arange(len(matrix) + 1))
        return cls(matrix[rows, columns], np.ascontiguousarray(columns), starts, matrix.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Indices) -> Self:
        if isinstance(rows, slice) and rows.step is None:
            first, last, _ = rows.indices(len(self))
            starts = self.indptr[first : max(first, last) + 1]
            entries = slice(starts[0], starts[-1])
            return replace(self, data=self.data[entries], indices=self.indices[entries], indptr=starts - starts[0])
        old_starts = self.indptr[:-1][rows]
        lengths = self.indptr[1:][rows] - old_starts
        starts = np.append(0, np.cumsum(lengths))
        chosen = np.arange(starts[-1]) + np.repeat(old_starts - starts[:-1], lengths)
        return replace(self, data=self.data[chosen], indices=self.indices[chosen], indptr=starts)

    def __repr__(self) -> str:
        return f"SparseRows({len(self):,} x {self.width:,}, {len(self.data):,} stored values)"

    def copy(self) -> Self:
        """The same rows in arrays of their own."""
        return replace(self, data=self.data.copy(), indices=self.indices.copy(), indptr=self.indptr.copy())

    def row_numbers(self) -> Indices:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def row_sums(self, values: Array) -> Array:
        """Add up, row by row, one number for each stored value."""
        return np.asarray(np.bincount(self.row_numbers(), values, len(self)), dtype=np.float64)

    def toarray(self) -> Array:
        """The rows as a dense matrix."""
        matrix = np.zeros(self.shape)
        matrix[self.row_numbers(), self.indices] = self.data
        return matrix

    def compact(self) -> tuple[Indices, Self]:
        """The columns that hold a value, and the rows with only those columns."""
        used, renumbered = np.unique(self.indices, return_inverse=True)
        return used, replace(self, indices=renumbered, width=len(used))


type Rows = Array | SparseRows


def dense(rows: Rows) -> Array:
    return rows.toarray() if isinstance(rows, SparseRows) else rows


def sparse(rows: Rows) -> SparseRows:
    return rows if isinstance(rows, SparseRows) else SparseRows.from_dense(rows)


def equal_rows(A: Rows, B: Rows) -> bool:
    """Whether both hold the same values in the same form."""
    if isinstance(A, SparseRows) and isinstance(B, SparseRows):
        return all(map(np.array_equal, (A.indptr, A.indices, A.data), (B.indptr, B.indices, B.data), strict=True))
    return isinstance(A, np.ndarray) and isinstance(B, np.ndarray) and np.array_equal(A, B)


def values_per_row(rows: Rows) -> int:
    """How many 8-byte words the average row takes."""
    if isinstance(rows, SparseRows):
        return 1 + 2 * len(rows.data) // max(1, len(rows))
    return int(rows.shape[1])


def stack(parts: Sequence[Rows]) -> Rows:
    """The rows of all the parts, which are all dense or all sparse."""
    if not isinstance(parts[0], SparseRows):
        return np.vstack([dense(part) for part in parts])
    pieces = [sparse(part) for part in parts]
    lengths = np.concatenate([np.diff(piece.indptr) for piece in pieces])
    return SparseRows(
        np.concatenate([piece.data for piece in pieces]),
        np.concatenate([piece.indices for piece in pieces]),
        np.append(0, np.cumsum(lengths)),
        parts[0].width,
    )


def row_products(A: Array, B: Array) -> Array:
    """The inner product of each row of A with the same row of B."""
    return np.asarray(np.einsum("ij,ij->i", A, B))


def column_products(A: Array, B: Array) -> Array:
    """The inner product of each column of A with the same column of B."""
    return np.asarray(np.einsum("ij,ij->j", A, B))


def column_norms(A: Array) -> Array:
    return np.sqrt(column_products(A, A))


def squared_norms(rows: Rows) -> Array:
    return rows.row_sums(rows.data**2) if isinstance(rows, SparseRows) else row_products(rows, rows)


def group_sums(groups: Indices, values: Array, count: int) -> Array:
    """count × columns: the sum of the rows of `values` in each group."""
    columns = values.shape[1]
    cells = groups[:, None] * columns + np.arange(columns)
    sums = np.bincount(cells.ravel(), values.ravel(), count * columns)
    return np.asarray(sums, dtype=np.float64).reshape(count, columns)


def slices(count: int, step: int) -> list[slice]:
    """Consecutive, nearly equal runs of at most `step` that cover range(count)."""
    parts = -(-count // max(1, step))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def read_only[Value](values: Value) -> Value:
    """A view of an array that cannot be written to. Anything else is returned as it is."""
    if isinstance(values, SparseRows):
        parts = {name: read_only(getattr(values, name)) for name in ("data", "indices", "indptr")}
        return replace(values, **parts)
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values
