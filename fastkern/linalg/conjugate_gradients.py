"""Preconditioned conjugate gradients, on several right-hand sides that share each product.

See Hestenes and Stiefel (1952), Methods of conjugate gradients for solving linear systems.
"""

import math
from collections.abc import Callable

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, column_norms, column_products, slices
from fastkern.engine.pool import progress
from fastkern.errors import ConvergenceError

Operator = Callable[[Array], Array]

MOST_PASSES = 2000
_WINDOW = 40  # passes over which the rate of convergence is judged


def conjugate_gradients(
    apply: Operator, precondition: Operator, B: Array, allowed: Array, passes: int = MOST_PASSES
) -> Array:
    """Solve apply(X) = B until the norm of each column's residual is within `allowed`.

    Raises ConvergenceError as soon as the rate of convergence shows that `passes` will not be enough.
    """
    X = np.zeros(B.shape)
    for batch in slices(B.shape[1], memory.columns_per_solve(len(B))):
        _iterate(apply, precondition, X[:, batch], B[:, batch], allowed[batch], passes)
    return X


def _hopeless(history: list[float], passes: int) -> bool:
    """`history` has the log of the excess at each pass. It often rises at first, so its later half gives the rate."""
    done = len(history)
    if done < min(2 * _WINDOW, passes):
        return False
    half = done // 2
    now = min(history[-half // 2 :])
    rate = (min(history[half // 2 : half]) - now) / half
    return now > 3 * rate * (passes - done)  # the rate tends to rise, so it is trebled


def _iterate(apply: Operator, precondition: Operator, X: Array, residual: Array, allowed: Array, passes: int) -> None:
    active = np.arange(X.shape[1])
    direction = np.zeros(X.shape)
    energy = np.ones(X.shape[1])
    history: list[float] = []
    for _ in progress(range(passes + 1), "conjugate gradients"):
        excess = column_norms(residual) / np.maximum(allowed[active], np.finfo(float).tiny)
        going = ~(excess <= 1)
        if not going.any():
            return
        history.append(math.log(excess.max()))
        if _hopeless(history, passes):
            break
        if not going.all():
            active = active[going]
            residual = residual[:, going]
            direction = direction[:, going]
            energy = energy[going]
        smoothed = precondition(residual)
        new_energy = column_products(residual, smoothed)
        direction = smoothed + direction * (new_energy / energy)
        energy = new_energy
        image = apply(direction)
        curvature = column_products(direction, image)
        if not ((curvature > 0) & (energy > 0)).all():
            break
        step = energy / curvature
        X[:, active] += direction * step
        residual = residual - image * step
    raise ConvergenceError(
        f"Conjugate gradients stalled after {len(history)} passes, at {math.exp(min(history)):.2g} times the tolerance."
    )
