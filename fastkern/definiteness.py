"""Whether a kernel is positive semi-definite, and how precise its values are."""

import numpy as np

from fastkern import operators
from fastkern.arrays import Array
from fastkern.data.table import Table
from fastkern.kernels import Kernel, KernelLike
from fastkern.linalg.eigh import eigh
from fastkern.linalg.products import largest
from fastkern.seeds import stream, uniform_rows

_NEGATIVE = 1e-6  # of the largest eigenvalue; leaves room for a user's kernel in float32


def is_indefinite(eigenvalues: Array) -> bool:
    return bool(eigenvalues.min() < -_NEGATIVE * eigenvalues.max())


def _sample_matrix(kernel: KernelLike, table: Table, rows: int, seed: int) -> Array:
    sample = table.take(uniform_rows(len(table), rows, stream(seed, "definite")))
    return operators.matrix(kernel, sample, sample)


def is_definite(kernel: KernelLike, table: Table, seed: int) -> bool:
    """Whether K is positive semi-definite. A user's kernel is judged on a sample."""
    if isinstance(kernel, Kernel):
        return kernel.definite
    matrix = _sample_matrix(kernel, table, 200, seed)
    if largest(matrix - matrix.T) > 1e-5 * largest(matrix):
        raise ValueError("kernel must be symmetric, but kernel(X, X) differs from its transpose")
    return not is_indefinite(eigh(matrix)[0])


def precision(kernel: KernelLike, table: Table) -> float:
    """The relative rounding of the kernel's values. A user's kernel may work in float32, whatever type it returns."""
    if not isinstance(kernel, Kernel):
        matrix = _sample_matrix(kernel, table, 16, 0)
        significands = np.frexp(matrix)[0]
        in_float32 = not (significands * 2**24 % 1).any()
        if in_float32 and (significands * 2**20 % 1).any():  # whole numbers and halves are exact in any type
            return float(np.finfo(np.float32).eps)
    return float(np.finfo(np.float64).eps)
