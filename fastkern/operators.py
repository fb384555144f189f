"""The passes over K that everything else is written in. Arrays here are checked float64 already."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastkern import memory
from fastkern.engine import buffers, passes
from fastkern.engine.blocks import Blocks, CalledBlocks, CompiledBlocks, Moments
from fastkern.engine.columns import largest
from fastkern.engine.profiles import INNER_PRODUCT, Profile
from fastkern.kernels import Kernel, KernelLike, Linear, Radial
from fastkern.linalg.products import matmul
from fastkern.memory import Array

__all__ = ["block", "both_products", "diagonal", "moments", "operator", "product", "worth_storing"]


def _call(function: Callable[[Array, Array], Any], X: Array, Y: Array) -> Array:
    values = np.asarray(function(memory.read_only(X), memory.read_only(Y)))
    if values.shape != (len(X), len(Y)):
        raise ValueError(
            f"kernel(X, Y) must return one value for each pair of rows, shape {(len(X), len(Y))}, "
            f"but it returned shape {values.shape}"
        )
    if values.dtype.kind not in "biuf":
        raise TypeError(f"kernel(X, Y) must return real numbers, but it returned {values.dtype}")
    if not np.isfinite(values).all():
        raise ValueError("kernel(X, Y) returned NaN or an infinite value")
    return values.astype(np.float64, copy=False)


def _blocks(kernel: KernelLike | Profile) -> Blocks:
    if isinstance(kernel, Kernel):
        return CompiledBlocks(kernel.profile())
    return CompiledBlocks(kernel) if isinstance(kernel, Profile) else CalledBlocks(partial(_call, kernel))


def _finite(kernel: KernelLike | Profile, values: Array) -> Array:
    if not (isinstance(kernel, Radial) or math.isfinite(largest(values))):
        raise ValueError(f"kernel {kernel!r} overflows float64 on this data. Rescale the data.")
    return values


def _surely_finite(blocks: Blocks, X: Array, Y: Array) -> bool:
    """From a bound on the inner products, which is far quicker than a look at every entry."""
    if isinstance(blocks, CalledBlocks) or blocks.profile.shape < INNER_PRODUCT:
        return True
    _, scale, shift, degree, _ = blocks.profile
    return math.log1p(X.shape[1] * largest(X) * largest(Y) * max(1, abs(scale)) + abs(shift)) * max(1, degree) < 700


def block(kernel: KernelLike | Profile, X: Array, Y: Array | None = None, out: Array | None = None) -> Array:
    """K(X, Y), stored."""
    blocks, other = _blocks(kernel), X if Y is None else Y
    out = passes.store(blocks, X, Y, buffers.empty((len(X), len(other))) if out is None else out)
    return out if _surely_finite(blocks, X, other) else _finite(kernel, out)


def both_products(
    kernel: KernelLike | Profile, X: Array, Y: Array | None, V: Array, U: Array | None = None
) -> tuple[Array, Array]:
    """K(X, Y) @ V and, if U is given, K(Y, X) @ U."""
    if isinstance(kernel, Radial):
        return passes.multiply(_blocks(kernel), X, Y, V, U)
    with np.errstate(over="ignore", invalid="ignore"):
        forward, back = passes.multiply(_blocks(kernel), X, Y, V, U)
    return _finite(kernel, forward), _finite(kernel, back)


def product(kernel: KernelLike | Profile, X: Array, Y: Array | None, V: Array) -> Array:
    """K(X, Y) @ V for a matrix V, without storing K."""
    if isinstance(kernel, Linear):
        return _finite(kernel, matmul(X, matmul((X if Y is None else Y).T, V)))
    return both_products(kernel, X, Y, V)[0]


def moments(kernel: KernelLike, X: Array, Y: Array | None, *, near_one: bool) -> Moments:
    """Of K's entries, or with `near_one` of a radial kernel's k − 1, which keeps their digits."""
    blocks = (
        CompiledBlocks(kernel.profile()._replace(offset=1.0))
        if near_one and isinstance(kernel, Radial)
        else _blocks(kernel)
    )
    return Moments(*_finite(kernel, np.array(passes.moments(blocks, X, Y))).tolist())


def diagonal(kernel: KernelLike, X: Array) -> Array:
    """k(x, x) for each row."""
    if isinstance(kernel, Radial):
        return np.ones(len(X))
    if isinstance(kernel, Kernel):  # x·x is also the inner product of the one-column rows x·x and 1
        return block(kernel, np.ones((1, 1)), np.einsum("ij,ij->i", X, X)[:, None]).ravel()
    return np.concatenate([block(kernel, X[start : start + 32]).diagonal() for start in range(0, len(X), 32)])


def worth_storing(kernel: KernelLike, X: Array) -> bool:
    """Whether K is small, and dearer to compute than to read."""
    return (
        len(X) ** 2 <= memory.budget() // 4 and _blocks(kernel).cost(X.shape[1]) > 1 and not isinstance(kernel, Linear)
    )


def operator(kernel: KernelLike, X: Array) -> Callable[[Array], Array]:
    """V ↦ K @ V, for a solver."""
    return partial(matmul, block(kernel, X)) if worth_storing(kernel, X) else partial(product, kernel, X, None)
