"""Preconditioned conjugate gradients, on several right-hand sides that share each product."""

from collections.abc import Callable

import numpy as np

from fastkern import memory
from fastkern.engine.pool import progress
from fastkern.errors import ConvergenceError
from fastkern.memory import Array

Operator = Callable[[Array], Array]

_MOST_PASSES = 2000
_PATIENCE = 200  # passes without a new lowest residual
_VECTORS = 8


def column_products(A: Array, B: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", A, B))


def column_norms(A: Array) -> Array:
    return np.sqrt(column_products(A, A))


def conjugate_gradients(apply: Operator, precondition: Operator, B: Array, allowed: Array) -> Array:
    """Solve apply(X) = B until the norm of each column's residual is within `allowed`."""
    X, batch = np.zeros(B.shape), max(1, memory.budget() // (3 * _VECTORS * len(B)))
    for start in range(0, B.shape[1], batch):
        part = slice(start, start + batch)
        _iterate(apply, precondition, X[:, part], B[:, part], allowed[part])
    return X


def _iterate(apply: Operator, precondition: Operator, X: Array, residual: Array, allowed: Array) -> None:
    active, direction, energy = np.arange(X.shape[1]), np.zeros(X.shape), np.ones(X.shape[1])
    best, best_pass = np.inf, 0
    for done in progress(range(_MOST_PASSES), "conjugate gradients"):
        norms = column_norms(residual)
        going = ~(norms <= allowed[active])
        if not going.any():
            return
        if (worst := (norms[going] / allowed[active][going]).max()) < best:
            best, best_pass = worst, done
        active, residual, direction, previous = active[going], residual[:, going], direction[:, going], energy[going]
        smoothed = precondition(residual)
        energy = column_products(residual, smoothed)
        direction = smoothed + direction * (energy / previous)
        image = apply(direction)
        curvature = column_products(direction, image)
        if done - best_pass > _PATIENCE or not ((curvature > 0) & (energy > 0)).all():
            break
        X[:, active] += direction * (energy / curvature)
        residual = residual - image * (energy / curvature)
    raise ConvergenceError(
        f"Conjugate gradients stalled after {done + 1} passes, at {best:.2g} times the tolerance. "
        f"Use a larger penalty, or more memory for the preconditioner."
    )
