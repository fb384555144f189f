"""The Nyström feature map φ(x) = k(x, Z)·Q·d^−½, where k(Z, Z) = Q·diag(d)·Qᵀ, and its Gram matrix."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkern import operators
from fastkern.data.table import Table
from fastkern.engine import buffers
from fastkern.kernels import KernelLike
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigenpairs import ROUNDING, all_eigenpairs
from fastkern.linalg.products import add_to_gram, gram_from, matmul, subtract_product
from fastkern.memory import Array

_FLOOR = math.sqrt(np.finfo(float).eps)
_NEGATIVE = 1e-6  # of the largest eigenvalue; leaves room for a user's kernel in float32
_AMPLIFICATION = 1e4  # of rounding in the Gram matrix, which is allowed in return for speed
_GRAM_ROWS = 512
_ALWAYS_SPECTRAL = 100


def is_indefinite(eigenvalues: np.ndarray) -> bool:
    return bool(eigenvalues.min() < -_NEGATIVE * eigenvalues.max())


@dataclass(frozen=True, eq=False)
class FeatureMap:
    kernel: KernelLike
    landmarks: Array
    values: Array  # d, descending and positive; for a triangular basis, the factor's squared column norms
    basis: Array  # Q·d^−½, or a rotation of that
    most_negative: float = 0.0  # the lowest eigenvalue of an indefinite k(Z, Z)
    components: int | None = None  # if given, only so many leading eigenpairs of the Gram matrix matter

    @classmethod
    def build(
        cls,
        kernel: KernelLike,
        landmarks: Array,
        *,
        floor: bool = False,
        rows: float = math.inf,
        components: int | None = None,
    ) -> "FeatureMap":
        """Eigenvalues at rounding level are dropped; with `floor`, all under √ε·d₁ are raised to that.

        If none is that small, the inverse Cholesky factor gives the same features up to a rotation,
        several times faster, but makes `gram` dearer. It is used if that pays for so many `rows`.
        """
        small = _FLOOR if floor else ROUNDING
        if math.isfinite(rows) and len(landmarks) > _ALWAYS_SPECTRAL:
            with suppress(np.linalg.LinAlgError):
                found = replace(cls._triangular(kernel, landmarks, small), components=components)
                if rows * found._large_directions() <= 3 * len(landmarks) ** 2:
                    return found
        values, vectors = all_eigenpairs(operators.block(kernel, landmarks))
        most_negative = float(values[-1]) if is_indefinite(values) else 0.0
        if floor:
            values = np.maximum(values, small * values[0])
        kept = values > max(ROUNDING * values[0], 0.0)
        basis = vectors[:, : kept.sum()] / np.sqrt(values[kept])
        return cls(kernel, landmarks, values[kept], basis, most_negative, components)

    @classmethod
    def _triangular(cls, kernel: KernelLike, landmarks: Array, small: float) -> "FeatureMap":
        matrix = operators.block(kernel, landmarks)
        largest = np.abs(matrix).sum(axis=1).max()  # at least d₁
        factor = Cholesky(matrix)
        values, basis = np.einsum("ij,ij->j", factor.lower, factor.lower), factor.into_inverse().T
        least = 1 / np.einsum("ij,ij->", basis, basis)  # at most dₘ
        if not least > small * largest:
            raise np.linalg.LinAlgError("some eigenvalue may be small")
        return cls(kernel, landmarks, values, basis)

    @property
    def rank(self) -> int:
        return len(self.values)

    def leading(self, rank: int) -> "FeatureMap":
        return replace(self, values=self.values[:rank], basis=np.ascontiguousarray(self.basis[:, :rank]))

    def inverse_root(self) -> Array:
        """k(Z, Z)^−½, symmetric. The map must have been built without `rows`."""
        return matmul(self.basis, (self.basis * np.sqrt(self.values)).T)

    def __call__(self, rows: Array) -> Array:
        return expand(self.kernel, rows, self.landmarks, self.basis)

    def summed(self, rows: Array) -> Array:
        """Σ φ(x), without forming each."""
        sums = operators.product(self.kernel, self.landmarks, rows, np.ones((len(rows), 1)))
        return matmul(sums.T, self.basis).ravel()

    def uncovered(self, rows: Array) -> Array:
        """k(x, x) − ‖φ(x)‖²: what the landmarks miss of each row."""
        features = self(rows)
        covered: Array = np.einsum("ij,ij->i", features, features)
        return np.maximum(operators.diagonal(self.kernel, rows) - covered, 0.0)

    def _large_directions(self) -> int:
        """How many must go before whitening the rest amplifies its rounding no more than is allowed."""
        if not self.rank:
            return 0
        allowed = _AMPLIFICATION
        if self.components is not None and self.components < self.rank:
            # Keep the rounding under 1e-7 of the last wanted eigenvalue. It lies mostly where their vectors do not.
            allowed = max(allowed, 1e9 * np.sort(self.values)[-1 - self.components] / self.values.max())
        remaining = np.cumsum((self.values[::-1] / self.values[0]) ** 2) / len(self.landmarks)
        return int(np.sum(remaining * self.values[0] * np.einsum("ij,ij->", self.basis, self.basis) > allowed))

    def scatter(self, table: Table, center: bool) -> tuple[Array, Array, float]:
        """ΦᵀΦ, about the mean if `center`; that mean; and the largest uncentred entry."""
        gram = self.gram(table, lambda block: (np.ones((len(block), 1)), None), 1)
        gram, mean = gram[:-1, :-1], gram[-1, :-1] / len(table)
        largest = float(gram.diagonal().max(initial=0.0))
        if center:
            gram -= np.outer(len(table) * mean, mean)
        return gram, mean, largest

    def gram(
        self, table: Table, columns: Callable[..., tuple[Array, Array | None]], count: int, *aligned: Any
    ) -> Array:
        """AᵀWA for A = [Φ, E], where columns(block, *aligned rows) gives E's `count` columns and weights.

        Summing k(X, Z)ᵀk(X, Z) and whitening afterwards costs a third of forming Φ, but multiplies
        rounding by d₁/dₘ. So the few large directions, which cause that rounding, are taken out of
        each block first and carried as features.
        """
        m, head = len(self.landmarks), self._large_directions()
        tail = m if 2 * m * self.rank + self.rank**2 > 4 * m * head + (m + head) ** 2 else 0
        head = head if tail else self.rank
        size = tail + head + count
        kernel, landmarks, to_head = self.kernel, self.landmarks, np.ascontiguousarray(self.basis[:, :head])
        from_head = expand(kernel, landmarks, landmarks, to_head) if tail else to_head

        def add_up(block: Array, *others: Any) -> Array:
            total, (extras, weights) = buffers.zeros((size + 1, size)), columns(block, *others)
            step = math.ceil(len(block) / math.ceil(len(block) / (_GRAM_ROWS * max(1, 512 // size))))
            buffer = buffers.empty((size, (step + 15) // 16 * 16 + 8))  # padding keeps rows in different cache sets
            for start in range(0, len(block), step):
                rows = slice(start, start + step)
                stack = buffer[:, : len(block[rows])]
                if tail:
                    operators.block(kernel, landmarks, block[rows], stack[:tail])
                    stack[tail : tail + head] = matmul(to_head.T, stack[:tail])
                    subtract_product(stack[:tail], from_head, stack[tail : tail + head])
                else:
                    stack[:head] = expand(kernel, block[rows], landmarks, to_head).T
                stack[tail + head :] = extras[rows].T
                if weights is not None:
                    stack *= np.sqrt(weights[rows])
                add_to_gram(total, stack, tail)
            return total

        fixed = size * (size + _GRAM_ROWS)
        total = gram_from(table.reduce(add_up, _add_in_place, *aligned, extra=count, fixed=fixed), tail)
        for _ in range(2 if tail else 0):  # whiten the rows, then the columns
            total = np.vstack(
                [total[tail : tail + head], matmul(self.basis[:, head:].T, total[:tail]), total[tail + head :]]
            ).T
        return np.asarray((total + total.T) / 2)  # whitening leaves it lopsided by rounding, which stalls an iteration


def _add_in_place(total: Array, part: Array) -> Array:
    return np.add(total, part, out=total if total.flags.writeable else None)


def expand(kernel: KernelLike, rows: Array, landmarks: Array, coefficients: Array) -> Array:
    """k(rows, landmarks) @ coefficients, by whichever of two routes is faster for that width."""
    if coefficients.shape[1] <= 256:
        return operators.product(kernel, rows, landmarks, coefficients)
    return matmul(operators.block(kernel, rows, landmarks), coefficients)
