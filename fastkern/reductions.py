"""The public reductions of K. They use numeric data as given."""

from functools import partial

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, RowArray, TableLike
from fastkern.data.inputs import aligned_table, index_of, is_vector, numeric_table
from fastkern.data.table import Table
from fastkern.kernels import Kernel, KernelLike, check_kernel, per_column


def _read(X: TableLike, Y: TableLike | None, kernel: KernelLike) -> tuple[Table, Table | None, KernelLike]:
    kernel = check_kernel(kernel)
    rows = numeric_table(X, "X")
    others = None if Y is None else numeric_table(Y, "Y", like=rows)
    kernel = per_column(kernel, rows.columns, rows.width)
    if not isinstance(kernel, Kernel):
        return rows, others, kernel
    kernel.profile()  # refuses an unresolved bandwidth rule before any work is queued
    return rows.sparse_if_quicker(), others and others.sparse_if_quicker(), kernel


def kernel_matrix(X: TableLike, Y: TableLike | None = None, *, kernel: KernelLike) -> Array:
    """The matrix of k(X[i], Y[j]). This is the one function that returns K.

    Parameters
    ----------
    X : table of shape (n, d)
        Numbers, used as given.
    Y : table of shape (m, d), optional
        By default X, and then each pair is computed once.
    kernel : kernel or function
        A built-in kernel with a numeric bandwidth, or a function f(X, Y) that returns a block of K.

    Returns
    -------
    ndarray of shape (n, m)

    Examples
    --------
    >>> kernel_matrix([[0.0], [1.0]], kernel=Gaussian(1.0)).round(3).tolist()
    [[1.0, 0.368], [0.368, 1.0]]
    """
    rows, others, kernel = _read(X, Y, kernel)
    remedy = "Use kernel_matvec, kernel_variance or a model, which never store it"
    out = memory.allocate((len(rows), len(others or rows)), "A {:,} × {:,} kernel matrix", remedy)
    return operators.matrix(kernel, rows.whole(), None if others is None else others.whole(), out)


def kernel_matvec(X: TableLike, V: TableLike, Y: TableLike | None = None, *, kernel: KernelLike) -> RowArray:
    """K(X, Y) @ V, without storing K.

    It takes O(n·m·(d + k)) time. If the kernel is narrow, pairs too far apart to change a sum are skipped.

    Parameters
    ----------
    X : table of shape (n, d)
        Numbers, used as given.
    V : array of shape (m,) or (m, k)
        A row for each row of Y.
    Y : table of shape (m, d), optional
        By default X, and then each pair is computed once.
    kernel : kernel or function
        As in `kernel_matrix`.

    Returns
    -------
    ndarray of shape (n,) or (n, k)
        Dask input gives a lazy result.

    Examples
    --------
    >>> kernel_matvec([[0.0], [1.0]], [1.0, 1.0], kernel=Gaussian(1.0)).round(3).tolist()
    [1.368, 1.368]
    """
    rows, others, kernel = _read(X, Y, kernel)
    values = aligned_table(V, "V", len(others or rows), index_of(X if Y is None else Y))
    if rows.on_dask or (others or rows).on_dask:
        from fastkern.data.dask_table import on_dask  # Dask is optional

        out = on_dask(rows).multiply(others, values, partial(operators.both_products, kernel))
    else:
        out = operators.exact_product(kernel, rows.whole(), None if others is None else others.whole(), values.whole())
    return out[:, 0] if is_vector(V) else out


def kernel_variance(X: TableLike, Y: TableLike | None = None, *, kernel: KernelLike) -> float:
    """The variance of K's entries, dividing by their number, without storing K.

    Parameters
    ----------
    X : table of shape (n, d)
        Numbers, used as given.
    Y : table of shape (m, d), optional
        With it, all n·m entries count. Without it, only those off the diagonal, so a single row gives 0.
    kernel : kernel or function
        As in `kernel_matrix`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(kernel_variance([[0.0], [1.0], [3.0]], kernel=Gaussian(3.4)), 4)
    0.078
    """
    rows, others, kernel = _read(X, Y, kernel)
    # Any one entry tells which of 0 and 1 is the safer origin: if it is unusual, the variance is large.
    first = rows.take(np.array([0]))
    last = (others or rows).take(np.array([len(others or rows) - 1]))
    near_one = bool(operators.matrix(kernel, first, last)[0, 0] > 0.5)
    found = rows.reduce_pairs(others, partial(operators.moments, kernel, near_one=near_one), operators.Moments.merge)
    return found.squares / found.size if found.size else 0.0
