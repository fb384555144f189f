"""The leading eigenpairs of a symmetric operator that is known only by its products.

This is the block method of Davidson (1975), The iterative calculation of a few of the lowest eigenvalues. Each pass
finds the best approximations (θ, u) within a subspace, and widens the subspace by their residuals A·u − θ·u. A full
subspace is cut back to its leading vectors and those of the pass before, which keeps the pace of conjugate gradients
(Stathopoulos and Saad 1998, Restarting techniques for the (Jacobi-)Davidson symmetric eigenvalue methods).
"""

from collections.abc import Callable
from functools import partial
from itertools import count as naturals

import numpy as np

from fastkern.arrays import Array
from fastkern.engine.pool import progress
from fastkern.errors import ConvergenceError
from fastkern.linalg.eigh import eigh
from fastkern.linalg.lanczos import lanczos
from fastkern.linalg.products import matmul
from fastkern.linalg.subspace import Eigenpairs, Subspace, orthonormal

_PATIENCE = 300  # passes in which the largest residual must halve
_SMALL = 200  # rows whose whole spectrum costs less than a few passes' bookkeeping


def block_size(count: int) -> int:
    """Spare vectors widen the gap that sets the rate of convergence. Multiples of 8 fill the registers."""
    return -(-(count + max(4, count // 8)) // 8) * 8


def usual_capacity(block: int) -> int:
    return min(8 * block, max(3 * block, 80))


def worth_iterating(rows: int, count: int) -> bool:
    """Whether so few pairs take less time than the whole spectrum does."""
    return rows > max(_SMALL, 8 * block_size(count))


def leading_eigenpairs(
    apply: Callable[[Array], Array],
    start: Array,
    count: int,
    capacity: int,
    tolerance: float,
    scale: Callable[[], float] = float,
    precondition: Callable[[Array, Array], Array] | None = None,
) -> Eigenpairs:
    """The `count` algebraically largest pairs, from the columns of `start`, in a subspace of `capacity` vectors.

    Each residual ends under tolerance·|θ|, or at the rounding of an operator of norm `scale()`.
    `precondition(residuals, θ)` may turn the residuals into better directions.
    """
    rows, block = start.shape
    space = Subspace(rows, capacity)
    directions = start
    previous = np.zeros((0, 0))  # the last pass's vectors, as coordinates in the basis
    best = np.inf
    best_pass = 0
    for done in progress(naturals(), "eigenpairs"):
        directions = orthonormal(directions, space.basis)
        if not directions.size or done > best_pass + _PATIENCE:
            break
        space.widen(directions, apply(directions))
        values, coordinates, residuals, excess = found = space.ritz_pairs(block, tolerance, scale())
        worst = excess[:count].max()
        if worst <= 1:
            return space.eigenpairs(found, count)
        if worst < best / 2:
            best = worst
            best_pass = done

        # Spare vectors improve along with the wanted ones, so only enough to fill the registers get directions.
        unfinished = np.flatnonzero(excess > 1)
        active = unfinished[: -(-(np.sum(unfinished < count) + 2) // 8) * 8]
        directions = residuals[:, active]
        if precondition is not None:
            directions = precondition(directions, values[active])

        current = coordinates[:, active]
        if len(values) + len(active) > capacity:
            kept = coordinates[:, : max(block, capacity // 3)]
            room = max(0, capacity - kept.shape[1] - len(active))
            earlier = np.pad(previous[:, :room], [(0, len(values) - len(previous)), (0, 0)])
            kept = np.hstack([kept, orthonormal(earlier, kept)])
            space.narrow(kept)
            current = matmul(kept.T, current)
        previous = current
    raise ConvergenceError(
        f"The leading {count} eigenpairs stopped converging after {done} passes, because their eigenvalues are "
        f"nearly equal. Use a wider bandwidth, another ncomp, or more memory."
    )


def leading_of_matrix(matrix: Array, count: int) -> tuple[Array, Array]:
    """At least the `count` largest eigenpairs of a stored symmetric matrix, to about 11 digits."""
    if not worth_iterating(len(matrix), count):
        return eigh(matrix)
    block = block_size(count)
    start = np.random.default_rng(0).standard_normal((len(matrix), block))
    apply = partial(matmul, matrix)
    found = lanczos(apply, start, count, len(matrix), 1e-11)
    found = found or leading_eigenpairs(apply, start, count, usual_capacity(block), 1e-11)
    return found.values, found.vectors
