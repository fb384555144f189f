"""Whether a kernel is positive semi-definite."""

import numpy as np

from fastkern import operators
from fastkern.data.table import Table
from fastkern.kernels import Kernel, KernelLike
from fastkern.linalg.eigenpairs import in_eigenbasis
from fastkern.nystrom.features import is_indefinite
from fastkern.seeds import stream, uniform_rows


def is_definite(kernel: KernelLike, table: Table, seed: int) -> bool:
    """Whether K is positive semi-definite. A user's kernel is judged on a sample."""
    if isinstance(kernel, Kernel):
        return kernel.definite
    rows = table.take(uniform_rows(len(table), 200, stream(seed, "definite")))
    matrix = operators.block(kernel, rows, rows)
    if np.abs(matrix - matrix.T).max() > 1e-5 * np.abs(matrix).max():
        raise ValueError("kernel must be symmetric, but kernel(X, X) differs from its transpose")
    return not is_indefinite(in_eigenbasis(matrix, matrix[:, :0])[0])
