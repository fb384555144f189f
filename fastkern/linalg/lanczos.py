"""The leading eigenpairs of a symmetric operator whose products are cheap, from one long chain of narrow blocks.

This is block Lanczos with full reorthogonalisation (Golub and Van Loan 2013, Matrix computations, section 10.3). It
takes more passes than Davidson's method, but far fewer vectors in all, and only a few small eigenproblems.
"""

from collections.abc import Callable

import numpy as np

from fastkern.arrays import Array
from fastkern.engine.pool import progress
from fastkern.linalg.products import matmul
from fastkern.linalg.subspace import Eigenpairs, Subspace, orthonormal

_WIDTH = 8  # vectors in a block
_TIED = 1e-6  # the relative gap under which eigenvalues may be copies of one
_GROWTH = 1.25  # of the subspace, between looks at the residuals


def _may_miss_copies(values: Array) -> bool:
    """A chain is sure to hold only as many copies of an eigenvalue as it is wide. Copies of the last do not matter."""
    first = values[:-_WIDTH]
    return bool(np.any(first - values[_WIDTH - 1 : -1] <= _TIED * np.abs(first)))


def lanczos(
    apply: Callable[[Array], Array],
    start: Array,
    count: int,
    capacity: int,
    tolerance: float,
    scale: Callable[[], float] = float,
) -> Eigenpairs | None:
    """As `davidson.leading_eigenpairs`, but None if it runs out of room or cannot be sure to have missed none."""
    rows = len(start)
    capacity = min(capacity, rows * 3 // 4, 6 * count + 400) // _WIDTH * _WIDTH
    next_look = min(2 * count + 80, 6 * count + 40)  # few spectra need a shorter chain
    if capacity < next_look:
        return None
    space = Subspace(rows, capacity)
    directions = start[:, :_WIDTH]
    for step in progress(range(_WIDTH, capacity + 1, _WIDTH), "eigenpairs"):
        directions = orthonormal(directions, space.basis)
        if not directions.size:
            break
        images = apply(directions)
        space.widen(directions, images)
        # The projection has the images' part in the basis, which leaves `orthonormal` only the rounding of that.
        directions = images - matmul(space.basis, space.projection[:, -images.shape[1] :])
        if len(space.projection) >= next_look or (step == capacity and len(space.projection) >= count):
            found = space.ritz_pairs(count, tolerance, scale())
            if found.excess.max() <= 1:
                return None if _may_miss_copies(found.values[:count]) else space.eigenpairs(found, count)
            next_look = int(_GROWTH * len(space.projection))
    return None
