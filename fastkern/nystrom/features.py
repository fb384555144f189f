"""The Nyström feature map φ(x) = k(x, Z)·B, where Bᵀ·k(Z, Z)·B = I, and its Gram matrix.

See Williams and Seeger (2001), Using the Nyström method to speed up kernel machines.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Rows, row_products, slices
from fastkern.data.table import Table, add_in_place
from fastkern.definiteness import is_indefinite
from fastkern.kernels import KernelLike
from fastkern.linalg import products
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigh import ROUNDING, eigh
from fastkern.linalg.products import add_lower_gram, matmul, mirror_lower, subtract_product

_AMPLIFICATION = 1e4  # of rounding in the Gram matrix, which is allowed in return for speed
_GRAM_ROWS = 512
_LARGEST_SQUARED = 1e140  # kernel values whose squares can be added up

# From a block and its aligned rows: further columns for the Gram matrix, and the rows' weights or None.
Columns = Callable[..., tuple[Array, Array | None]]


@dataclass(frozen=True, eq=False)
class FeatureMap:
    kernel: KernelLike
    landmarks: Rows
    basis: Array  # B
    variances: Array  # each feature's sum of squares over the landmarks, roughly descending
    most_negative: float = 0.0  # the lowest eigenvalue of an indefinite k(Z, Z)
    components: int | None = None  # if given, only so many leading eigenpairs of the Gram matrix matter

    @classmethod
    def spectral(cls, kernel: KernelLike, landmarks: Rows, components: int | None = None) -> FeatureMap:
        """B = Q·d^−½, from k(Z, Z) = Q·diag(d)·Qᵀ. Eigenvalues at the level of rounding are dropped."""
        values, vectors = eigh(operators.matrix(kernel, landmarks))
        most_negative = float(values[-1]) if is_indefinite(values) else 0.0
        # A user's kernel may have more rounding than ours. Its negative eigenvalues show how much.
        noise = max(ROUNDING * values[0], 0.0 if most_negative else -2 * values[-1], 0.0)
        kept = int(np.sum(values > noise))
        return cls(
            kernel, landmarks, vectors[:, :kept] / np.sqrt(values[:kept]), values[:kept], most_negative, components
        )

    @classmethod
    def triangular_or_spectral(
        cls, kernel: KernelLike, landmarks: Rows, rows: int = 0, components: int | None = None
    ) -> FeatureMap:
        """B = L⁻ᵀ, from k(Z, Z) = L·Lᵀ, where that is safe and pays for a Gram matrix over so many rows.

        It is several times quicker to find than eigenvectors, but leaves `gram` more large directions to take out.
        """
        with suppress(np.linalg.LinAlgError):
            factor = Cholesky(operators.triangle(kernel, landmarks))
            variances = factor.column_squares()
            basis = np.ascontiguousarray(factor.half_solve(np.eye(len(landmarks))).T)
            found = cls(kernel, landmarks, basis, variances, components=components)
            # The two sums bound the largest eigenvalue and one over the least.
            well_conditioned = variances.sum() * found._amplification() < 1 / ROUNDING
            if well_conditioned and rows * found._large_directions() <= 3 * len(landmarks) ** 2:
                return found
        return cls.spectral(kernel, landmarks, components)

    @property
    def rank(self) -> int:
        return len(self.variances)

    def leading(self, rank: int) -> FeatureMap:
        return replace(self, variances=self.variances[:rank], basis=np.ascontiguousarray(self.basis[:, :rank]))

    def __call__(self, rows: Rows) -> Array:
        return operators.product(self.kernel, rows, self.landmarks, self.basis)

    def summed(self, rows: Rows) -> Array:
        """Σ φ(x), without forming each."""
        sums = operators.product(self.kernel, self.landmarks, rows, np.ones((len(rows), 1)))
        return matmul(sums.T, self.basis).ravel()

    def uncovered(self, rows: Rows) -> Array:
        """k(x, x) − ‖φ(x)‖²: what the landmarks miss of each row."""
        features = self(rows)
        return np.maximum(operators.diagonal(self.kernel, rows) - row_products(features, features), 0.0)

    def _amplification(self) -> float:
        with np.errstate(over="ignore"):
            return float(row_products(self.basis, self.basis).sum())

    def _large_directions(self) -> int:
        """How many must go before whitening the rest amplifies its rounding no more than is allowed."""
        if not self.rank:
            return 0
        allowed = _AMPLIFICATION
        if self.components is not None and self.components < self.rank:
            # Keep the rounding under 1e-7 of the last wanted eigenvalue. It lies mostly where their vectors do not.
            allowed = max(allowed, 1e9 * (np.sort(self.variances)[-1 - self.components] / self.variances.max()))
        first = self.variances[0]
        remaining = np.cumsum((self.variances[::-1] / first) ** 2) / len(self.landmarks)
        return int(np.sum(remaining * (first * self._amplification()) > allowed))

    def scatter(self, table: Table, center: bool) -> tuple[Array, Array, float]:
        """ΦᵀΦ, about the mean if `center`; that mean; and the largest uncentred entry."""
        extended = self.gram(table, lambda block: (np.ones((len(block), 1)), None), 1)
        gram = extended[:-1, :-1]
        mean = extended[-1, :-1] / len(table)
        largest = float(gram.diagonal().max(initial=0.0))
        if center:
            gram -= np.outer(len(table) * mean, mean)
        return gram, mean, largest

    def gram(self, table: Table, columns: Columns, count: int, *aligned: Any) -> Array:
        """AᵀWA for A = [Φ, E], where `columns` gives E's `count` columns and W.

        Summing k(X, Z)ᵀk(X, Z) and whitening afterwards costs a third of forming Φ, but multiplies its rounding by
        the condition number of k(Z, Z). So the few large directions, which cause that rounding, are taken out of each
        block first. A block is then stacked as [what is left of k(Z, X); the large features; E].
        """
        kernel = self.kernel
        landmarks = self.landmarks
        m = len(landmarks)
        large = self._large_directions()
        deflating = 4 * m * large + (m + large) ** 2 < 2 * m * self.rank + self.rank**2  # the two costs for a row
        deflating = deflating and float(self.variances.max(initial=0.0)) < _LARGEST_SQUARED
        if not deflating:
            large = self.rank
        remainder = slice(0, m if deflating else 0)
        features = slice(remainder.stop, remainder.stop + large)
        size = features.stop + count
        to_large = np.ascontiguousarray(self.basis[:, :large])
        from_large = operators.product(kernel, landmarks, landmarks, to_large) if deflating else to_large

        def add_up(block: Rows, *others: Any) -> Array:
            total = products.zeros((size, size))
            extras, weights = columns(block, *others)
            runs = slices(len(block), _GRAM_ROWS * max(1, 512 // size))
            length = math.ceil(len(block) / len(runs) / 16) * 16 + 8  # padding keeps rows in different cache sets
            buffer = products.empty((size, length))
            for run in runs:
                stacked = buffer[:, : run.stop - run.start]
                if deflating:
                    operators.matrix(kernel, landmarks, block[run], stacked[remainder])
                    stacked[features] = matmul(to_large.T, stacked[remainder])
                    subtract_product(stacked[remainder], from_large, stacked[features])
                else:
                    stacked[features] = operators.product(kernel, block[run], landmarks, to_large).T
                stacked[features.stop :] = extras[run].T
                if weights is not None:
                    stacked *= np.sqrt(weights[run])
                add_lower_gram(total, stacked)
            return total

        gram = np.array(table.reduce(add_up, add_in_place, *aligned, extra=count, fixed=size * (size + _GRAM_ROWS)))
        mirror_lower(gram)
        if deflating:
            for _ in range(2):  # whiten the rows, then the columns
                small = matmul(self.basis[:, large:].T, gram[remainder])
                gram = np.vstack([gram[features], small, gram[features.stop :]]).T
            gram = gram / 2 + gram.T / 2  # whitening leaves it lopsided by rounding, which stalls an iteration
        return gram
