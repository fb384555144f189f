"""The public reductions of K. They use numeric data as given; Y=None means that Y is X."""

from functools import partial
from typing import Any

import numpy as np

from fastkern import memory, operators
from fastkern.data.inputs import aligned_table, index_of, numeric_table
from fastkern.data.table import Table
from fastkern.engine.blocks import Moments
from fastkern.kernels import Kernel, KernelLike, check_kernel
from fastkern.memory import Array


def _tables(X: Any, Y: Any, kernel: KernelLike) -> tuple[Table, Table | None]:
    if isinstance(kernel := check_kernel(kernel), Kernel):
        kernel.profile()  # refuses an unresolved bandwidth rule before any work is queued
    rows = numeric_table(X, "X")
    return rows, None if Y is None else numeric_table(Y, "Y", like=rows)


def kernel_matrix(X: Any, Y: Any = None, *, kernel: KernelLike) -> Array:
    """The n × m matrix of k(X[i], Y[j]). This is the one function that stores K.

    >>> kernel_matrix([[0.0], [1.0]], kernel=Gaussian(1.0)).round(3).tolist()
    [[1.0, 0.368], [0.368, 1.0]]
    """
    rows, others = _tables(X, Y, kernel)
    n, m = len(rows), len(others or rows)
    out = memory.allocate(
        (n, m), "A {:,} × {:,} kernel matrix", "Use kernel_matvec, kernel_variance or a model, which never store it"
    )
    return operators.block(kernel, rows.dense(), None if others is None else others.dense(), out)


def kernel_matvec(X: Any, V: Any, Y: Any = None, *, kernel: KernelLike) -> Any:
    """K(X, Y) @ V, for a vector or matrix V with a row for each row of Y.

    It takes O(n·m·(d + columns of V)) time and never stores K. Dask input gives a lazy result.

    >>> kernel_matvec([[0.0], [1.0]], [1.0, 1.0], kernel=Gaussian(1.0)).round(3).tolist()
    [1.368, 1.368]
    """
    rows, others = _tables(X, Y, kernel)
    values = aligned_table(V, "V", len(others or rows), index_of(X if Y is None else Y))
    if rows.on_cluster or (others or rows).on_cluster:
        from fastkern.data.dask_table import as_cluster

        out = as_cluster(rows).multiply(others, values, partial(operators.both_products, kernel))
    else:
        out = operators.product(kernel, rows.dense(), None if others is None else others.dense(), values.dense())
    return out[:, 0] if np.ndim(V) == 1 else out


def kernel_variance(X: Any, Y: Any = None, *, kernel: KernelLike) -> float:
    """The variance of K's off-diagonal entries, or with Y of all its entries, dividing by their number.

    It takes O(n·m·d) time and never stores K. A single row has no pairs, and gives 0.
    """
    rows, others = _tables(X, Y, kernel)
    # Any one entry tells which of 0 and 1 is the safer origin: if it is unusual, the variance is large.
    first, last = rows.take(np.array([0])), (others or rows).take(np.array([len(others or rows) - 1]))
    reduction = partial(operators.moments, kernel, near_one=bool(operators.block(kernel, first, last)[0, 0] > 0.5))
    found = rows.reduce_pairs(others, reduction, Moments.merge)
    return found.squares / found.size if found.size else 0.0
