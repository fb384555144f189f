"""The leading eigenpairs of a symmetric operator."""

import math
from collections.abc import Callable

import numpy as np

from fastkern.engine import lanczos, small_eigenproblems
from fastkern.engine.buffers import padded
from fastkern.engine.columns import largest
from fastkern.engine.dense import matmul, subtract_product
from fastkern.engine.scheduler import interruptible, progress
from fastkern.errors import ConvergenceError
from fastkern.memory import Array

EIGH_COPIES = 5  # matrices held while LAPACK runs: the input, its copy, the output and two of workspace
ROUNDING = 100 * float(np.finfo(float).eps)  # eigenvalues under this share of the largest are noise
_MOST_PASSES = 300
_LARGEST_SMALL = 160
_STEPS_A_CALL = 16  # so that Ctrl-C is prompt


def all_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in descending order, and their vectors. Only the lower triangle is used."""
    if len(matrix) <= _LARGEST_SMALL:
        return small_eigenproblems.eigh(matrix)
    values, vectors = interruptible(np.linalg.eigh, matrix)
    return values[::-1].copy(), np.ascontiguousarray(vectors[:, ::-1])


def block_size(count: int) -> int:
    """Spare vectors widen the gap that sets the rate of convergence. Multiples of 8 fill the registers."""
    return -(-(count + max(4, count // 4)) // 8) * 8


def dense_leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest eigenpairs of a stored symmetric matrix, to rounding."""
    most = min(2 * len(matrix) // 3, 100 + len(matrix) // 6)  # steps that cost about as much as the direct method
    if 3 * count + 25 > most or (found := _by_lanczos(matrix, count, most)) is None:
        found = all_eigenpairs(matrix)
    return found[0][:count], found[1][:, :count]


def _by_lanczos(matrix: Array, count: int, most: int) -> tuple[Array, Array] | None:
    """None if the spectrum is too crowded for `most` steps.

    One vector alone would miss the copies of a repeated eigenvalue. So the part of the matrix outside
    the basis is replaced by a bound on its eigenvalues, as one more row of the tridiagonal matrix. That
    can only raise eigenvalues, so leading pairs that do not touch the extra row are the true leading ones.
    """
    n, unit = len(matrix), largest(matrix) or 1.0
    scaled, basis, work = padded(n, n), padded(most + 1, n), padded(4, n)
    np.divide(matrix, unit, out=scaled[:, :n])
    trace, squares = scaled.trace(), np.einsum("ij,ij->", scaled, scaled)
    rng, done, steps = np.random.default_rng(0), -1, 3 * count + 20
    while done < most:
        basis[done + 1 : steps + 1, :n] = rng.random((steps - done, n)) - 0.5
        basis[0] /= np.linalg.norm(basis[0]) if done < 0 else 1.0
        for start in range(max(done, 0), steps, _STEPS_A_CALL):
            lanczos.extend(scaled, basis, work, start, min(start + _STEPS_A_CALL, steps))
        (diagonal, couplings), done, outside = work[:2, :steps], steps, n - steps
        mean = (trace - diagonal.sum()) / outside
        spread = squares * (1 + ROUNDING) - diagonal @ diagonal - 2 * couplings @ couplings - outside * mean**2
        bound = mean + math.sqrt(max(spread, 0.0))
        values, vectors = all_eigenpairs(np.diag(np.append(diagonal, bound)) + np.diag(couplings, -1))
        last, extra = np.abs(vectors[-2:, :count])
        allowed = 1e-12 * np.abs(values[:count]) + 1e-15 * math.sqrt(squares)
        if (extra < 1e-8).all() and ((last + extra) * couplings[-1] <= allowed).all():
            return values[:count] * unit, matmul(basis[:steps, :n].T, vectors[:-1, :count])
        steps = min(most, steps + steps // 2)
    return None


def leading(
    apply: Callable[[Array], Array],
    start: Array,
    count: int,
    capacity: int,
    tolerance: float,
    scale: Callable[[], float],
    passes: int = _MOST_PASSES,
    precondition: Callable[[Array, Array], Array] | None = None,
) -> tuple[Array, Array, Array]:
    """The `count` largest eigenvalues, their vectors, and the operator applied to those.

    Block Lanczos from `start`, restarted whenever the basis would outgrow `capacity` vectors. Each
    residual ends under tolerance·|eigenvalue|, or at the rounding of an operator of norm `scale()`.
    `precondition(residuals, eigenvalues)` may turn the residuals into better directions, as in Davidson's method.
    """
    size, block = start.shape
    basis, images = np.empty((size, capacity)), np.empty((size, capacity))
    projected, used, fresh = np.zeros((capacity, capacity)), 0, start
    for _ in progress(range(passes), "eigenpairs"):
        fresh = _orthonormal(fresh, basis[:, :used])
        if not fresh.size:
            break
        new = slice(used, used := used + fresh.shape[1])
        basis[:, new], images[:, new] = fresh, apply(fresh)
        projected[new, :used] = matmul(basis[:, :used].T, images[:, new]).T
        values, mixing = all_eigenpairs(projected[:used, :used])
        fresh = matmul(images[:, :used], mixing[:, :block])
        subtract_product(fresh, basis[:, :used], mixing[:, :block] * values[:block])
        allowed = tolerance * np.abs(values[:block]) + ROUNDING * max(scale(), values[0], -values[-1])
        unfinished = _norms(fresh) > allowed
        if not unfinished[:count].any():
            return (
                values[:count],
                matmul(basis[:, :used], mixing[:, :count]),
                matmul(images[:, :used], mixing[:, :count]),
            )
        fresh = fresh[:, unfinished]
        if precondition is not None:
            fresh = precondition(fresh, values[:block][unfinished])
        if used + fresh.shape[1] > capacity:
            kept = max(block, capacity // 3)
            for vectors in (basis, images):
                vectors[:, :kept] = matmul(vectors[:, :used], mixing[:, :kept])
            projected[:kept, :kept], used = np.diag(values[:kept]), kept
    raise ConvergenceError(
        f"The leading {count} eigenpairs did not converge in {passes} passes, because their eigenvalues are "
        f"nearly equal. Use a wider bandwidth, another ncomp, or more memory."
    )


def _norms(vectors: Array) -> Array:
    unit = largest(vectors) or 1.0  # squares of a linear kernel's values can overflow
    scaled = vectors / unit
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", scaled, scaled)) * unit)


def _orthonormal(vectors: Array, against: Array) -> Array:
    """An orthonormal basis for what `vectors` add to the orthonormal columns of `against`."""
    vectors = vectors / _norms(vectors)
    for _ in range(2):  # the second round removes the rounding of the first
        subtract_product(vectors, against, matmul(against.T, vectors))
        squares, mixing = all_eigenpairs(matmul(vectors.T, vectors))
        vectors = matmul(vectors, mixing[:, squares > 1e-13] / np.sqrt(squares[squares > 1e-13]))
        if squares.min(initial=1.0) > 1e-3:  # too little cancelled to need it
            break
    return vectors
