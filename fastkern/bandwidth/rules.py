"""Resolving a kernel's bandwidth rule at fit, and noticing a bandwidth that cannot work."""

from typing import NamedTuple

import numpy as np

from fastkern import memory, operators
from fastkern.bandwidth.selection import Pairs, select
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import KernelLike, Radial
from fastkern.memory import Array
from fastkern.seeds import stream, uniform_rows

MOST_ISOLATED = 0.05
_ALWAYS_EXACT = 10_000  # rows whose pairs take a few hundredths of a second
_MINOR_PEAK = 0.05  # a few near-duplicate rows make a peak of their own, with next to no variance


class Candidates(NamedTuple):
    """What a rule found: its own choice, the other peaks, and the mean squared distance."""

    first: float
    peaks: list[float]
    mean_square: float | None
    note: str | None

    @property
    def others(self) -> list[float]:
        return self.peaks + ([] if self.mean_square is None else [self.mean_square])


class Neighbours:
    """Off-diagonal row sums of K, for a sample of the rows."""

    def __init__(self, table: Table, seed: int, repeats: Array | None = None, size: int = 1000) -> None:
        size = min(size, max(50, memory.budget() // (4 * table.width)))
        rows = uniform_rows(len(table), size, stream(seed, "neighbours"))
        self.table, self.points, self.repeats = table, table.take(rows), repeats
        self.counts = np.ones(len(rows)) if repeats is None else repeats[rows]

    def _average(self, values: np.ndarray) -> float:
        return float(values @ self.counts / self.counts.sum())

    def _within_sample(self, kernel: Radial) -> Array:
        return operators.product(kernel, self.points, None, self.counts[:, None])[:, 0] - 1

    def share_below(self, kernel: Radial, level: float, matters_from: float) -> float:
        """The share of rows whose sum is under `level`; just an upper bound if under `matters_from`."""
        lonely = self._within_sample(kernel) < level
        if len(self.points) < len(self.table) and self._average(lonely) > matters_from:
            points = self.points[lonely]

            def sums(block: Array, *repeats: Array) -> Array:
                return operators.product(
                    kernel, points, block, (repeats[0] if repeats else np.ones(len(block)))[:, None]
                )[:, 0]

            lonely[lonely] = (
                self.table.reduce(sums, np.add, *([] if self.repeats is None else [self.repeats])) - 1 < level
            )
        return self._average(lonely)

    def isolated(self, kernel: Radial) -> float:
        return self.share_below(kernel, 1.0, MOST_ISOLATED)

    def mean(self, kernel: Radial) -> float:
        return self._average(self._within_sample(kernel)) / float(self.counts.sum() - 1)


def has_rule(kernel: KernelLike) -> bool:
    return isinstance(kernel, Radial) and isinstance(kernel.bandwidth, str)


def candidates(
    table: Table, kernel: Radial, landmarks: int | None, seed: int, repeats: Array | None = None
) -> Candidates:
    """Apply the rule to all pairs, or for a fit on `landmarks` to a number of pairs that is linear in n."""
    n = len(table)
    if landmarks is None or (n <= max(_ALWAYS_EXACT, 8 * landmarks) and n * table.width <= memory.budget() // 2):
        pairs = Pairs(table, repeats=repeats)
    else:
        pairs = Pairs.with_rows(table, uniform_rows(n, min(max(landmarks, 256), 1000), stream(seed, "bandwidth")))
    if kernel.bandwidth == "median":
        return Candidates(pairs.median(), [], None, None)
    histogram = pairs.histogram()
    selection, note = select(histogram, kernel)
    major = selection.peaks[1:][selection.variance_at(selection.peaks[1:]) >= _MINOR_PEAK * selection.variance]
    everything = histogram.quadrature(histogram.zeros)
    return Candidates(
        selection.bandwidth, major.tolist(), float(np.sum(everything.distances * everything.shares)), note
    )


def warn_if_degenerate(table: Table, kernel: KernelLike, seed: int, repeats: Array | None = None) -> None:
    """Say so if a given bandwidth leaves K with nothing to tell the rows apart by."""
    if not isinstance(kernel, Radial) or len(table) < 2:
        return
    neighbours = Neighbours(table, seed, repeats, size=128)
    advice = 'Check that it divides the SQUARED distance, in the units after preprocessing, or use "maxvar".'
    mean = neighbours.mean(kernel)
    if mean > 0.999:
        warn(f"The bandwidth {kernel.bandwidth:g} is so large that K is nearly constant. {advice}")
    elif mean < 0.01 and neighbours.share_below(kernel, 0.05, 0.8) > 0.8:
        warn(f"The bandwidth {kernel.bandwidth:g} is so small that K is nearly the identity. {advice}")


def resolve(table: Table, kernel: KernelLike, landmarks: int | None, seed: int) -> KernelLike:
    """The kernel with a numeric bandwidth, moved to a wider one if the rule's choice isolates rows."""
    if not (isinstance(kernel, Radial) and has_rule(kernel)):
        warn_if_degenerate(table, kernel, seed)
        return kernel
    found = candidates(table, kernel, landmarks, seed)
    if found.note:
        warn(found.note)
    wider = [bandwidth for bandwidth in found.others if bandwidth > found.first]
    if not wider:
        return kernel.at(found.first)
    neighbours, shares = Neighbours(table, seed), {}
    for bandwidth in (found.first, *wider):
        shares[bandwidth] = neighbours.isolated(kernel.at(bandwidth))
        if shares[bandwidth] <= MOST_ISOLATED:
            break
    chosen = min(shares, key=shares.__getitem__)
    if chosen != found.first:
        source = "the mean squared distance" if chosen == found.mean_square else "a lower peak"
        warn(
            f"The max-variance bandwidth {found.first:.4g} isolates {shares[found.first]:.0%} of the rows, "
            f"so {source}, {chosen:.4g}, is used."
        )
    return kernel.at(chosen)
