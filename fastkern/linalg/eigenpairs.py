"""The eigenpairs of a stored symmetric matrix: all of them, or the leading ones."""

import math

import numpy as np

from fastkern.engine import lanczos
from fastkern.engine.buffers import padded
from fastkern.engine.columns import largest
from fastkern.engine.pool import interruptible
from fastkern.engine.reflections import Reflections, Tridiagonal
from fastkern.engine.rotations import diagonalise, largest_pairs
from fastkern.linalg.products import matmul
from fastkern.memory import Array

EIGH_COPIES = 5  # matrices held while LAPACK runs: the input, its copy, the output and two of workspace
ROUNDING = 100 * float(np.finfo(float).eps)  # eigenvalues under this share of the largest are noise
# Up to here LAPACK saves less time than its threads cost the next passes, by spinning on for 0.1 s.
_LARGEST_SMALL = 1000
_LARGEST_REFLECTED = 2000  # beyond this the reflections outgrow the cache, and all of LAPACK's eigenpairs take less
_STEPS_A_CALL = 16  # so that Ctrl-C is prompt


def all_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in descending order, and their vectors. Only the lower triangle is used."""
    if len(matrix) <= _LARGEST_SMALL:
        T, Q = tridiagonal_form(matrix)
        values = diagonalise(T, Q)
        order = values.argsort()[::-1]
        return values[order], Q[order, : len(Q)].T
    values, vectors = interruptible(np.linalg.eigh, matrix)
    return values[::-1].copy(), np.ascontiguousarray(vectors[:, ::-1])


def in_eigenbasis(matrix: Array, vectors: Array) -> tuple[Array, Array]:
    """The eigenvalues, in no order, and the coordinates of some vectors along their eigenvectors.

    Those are never formed, which saves time and two matrices of memory.
    """
    reflections = Reflections(matrix)
    coordinates = reflections.times(vectors)
    return diagonalise(reflections.T, coordinates), coordinates[:, : vectors.shape[1]]


def tridiagonal_form(matrix: Array) -> tuple[Tridiagonal, Array]:
    """T and an orthogonal Q, in `padded` rows, with matrix = Qᵀ·T·Q."""
    if (n := len(matrix)) <= _LARGEST_REFLECTED:
        reflections = Reflections(matrix)
        return reflections.T, reflections.basis()
    values, vectors = all_eigenpairs(matrix)
    (Q := padded(n, n))[:, :n] = vectors.T
    return Tridiagonal(values, np.zeros(n)), Q


def _by_rotations(matrix: Array, count: int) -> tuple[Array, Array]:
    """The first `count` of `all_eigenpairs`, in less time if they are few."""
    if not 2 * count < len(matrix) <= _LARGEST_SMALL:
        values, vectors = all_eigenpairs(matrix)
        return values[:count], vectors[:, :count]
    reflections = Reflections(matrix)
    values, vectors = largest_pairs(reflections.T, count)
    return values, reflections.undo(vectors)


def dense_leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest eigenpairs of a stored symmetric matrix, to rounding."""
    most = min(2 * len(matrix) // 3, 100 + len(matrix) // 6)  # steps that cost about as much as the direct method
    if 3 * count + 25 > most or (found := _by_lanczos(matrix, count, most)) is None:
        return _by_rotations(matrix, count)
    return found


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
        values, vectors = largest_pairs(Tridiagonal(np.append(diagonal, bound), np.append(couplings, 0.0)), count)
        last, extra = np.abs(vectors[-2:])
        allowed = 1e-12 * np.abs(values) + 1e-15 * math.sqrt(squares)
        if (extra < 1e-8).all() and ((last + extra) * couplings[-1] <= allowed).all():
            return values * unit, matmul(basis[:steps, :n].T, vectors[:-1])
        steps = min(most, steps + steps // 2)
    return None
