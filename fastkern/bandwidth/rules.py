"""Resolving the rules that ignore y, at fit, and noticing a bandwidth that cannot work."""

from typing import NamedTuple

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Rows
from fastkern.bandwidth.selection import Pairs, select
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import KernelLike, Radial, describe, rule_of
from fastkern.seeds import stream, uniform_rows

_MOST_ISOLATED = 0.05
_ALWAYS_EXACT = 10_000  # rows whose pairs take a few hundredths of a second
_MOST_EXACT = 50_000  # and about half a second
_MINOR_PEAK = 0.05  # a few near-duplicate rows make a peak of their own, with next to no variance


class Resolved(NamedTuple):
    kernel: KernelLike
    alternatives: tuple[float, ...] = ()  # other bandwidths that the distances suggest


class RowSums:
    """Off-diagonal row sums of K, for a sample of the rows. A sum is about the number of a row's neighbours."""

    def __init__(self, table: Table, seed: int, repeats: Array | None = None, size: int = 1000) -> None:
        size = min(size, max(50, memory.for_copy() // table.row_values))
        rows = uniform_rows(len(table), size, stream(seed, "neighbours"))
        self._table = table
        self._sample = table.take(rows)
        self._repeats = repeats
        self._counts = np.ones(len(rows)) if repeats is None else repeats[rows]

    def _average(self, values: np.ndarray) -> float:
        return float(np.sum(values * self._counts) / self._counts.sum())

    def _within_sample(self, kernel: Radial) -> Array:
        return operators.both_products(kernel, self._sample, None, self._counts[:, None])[0][:, 0] - 1

    def share_below(self, kernel: Radial, level: float, matters_from: float) -> float:
        """The share of rows whose sum is under `level`; just an upper bound if under `matters_from`."""
        lonely = self._within_sample(kernel) < level
        if len(self._sample) < len(self._table) and self._average(lonely) > matters_from:
            suspects = self._sample[np.flatnonzero(lonely)]

            def sums(block: Rows, repeats: Array | None) -> Array:
                counts = np.ones(len(block)) if repeats is None else repeats
                return operators.product(kernel, suspects, block, counts[:, None])[:, 0]

            lonely[lonely] = self._table.reduce(sums, np.add, self._repeats) - 1 < level
        return self._average(lonely)

    def isolated(self, kernel: Radial) -> float:
        return self.share_below(kernel, 1.0, _MOST_ISOLATED)

    def mean_entry(self, kernel: Radial) -> float:
        return self._average(self._within_sample(kernel)) / float(self._counts.sum() - 1)


def _pairs(table: Table, power: int, landmarks: int | None, seed: int, repeats: Array | None) -> Pairs:
    """All pairs, or on many rows a number of them that is linear in n."""
    n = len(table)
    most = _MOST_EXACT if landmarks is None else max(_ALWAYS_EXACT, 8 * landmarks)
    if n <= most and (landmarks is None or n * table.row_values <= memory.for_structure()):
        return Pairs(table, power, repeats=repeats)
    count = min(max(landmarks or 1000, 256), 1000)
    return Pairs.with_rows(table, power, uniform_rows(n, count, stream(seed, "bandwidth")))


def _warn_if_degenerate(table: Table, kernel: Radial, seed: int, repeats: Array | None) -> None:
    """Say so if a given bandwidth leaves K with nothing to tell the rows apart by."""
    sums = RowSums(table, seed, repeats, size=128)
    divides = "SQUARED distance" if kernel.power == 2 else "distance"
    advice = f'Check that the bandwidth divides the {divides}, in the units after preprocessing, or use "maxvar".'
    mean = sums.mean_entry(kernel)
    if mean > 0.999:
        warn(f"{describe(kernel)} is so wide that K is nearly constant. {advice}")
    elif mean < 0.01 and sums.share_below(kernel, 0.05, 0.8) > 0.8:
        warn(f"{describe(kernel)} is so narrow that K is nearly the identity. {advice}")


def resolve(
    table: Table,
    kernel: KernelLike,
    landmarks: int | None,
    seed: int,
    repeats: Array | None = None,
    quiet: bool = False,
) -> Resolved:
    """The kernel with a numeric bandwidth. Every rule but "median" starts from the max-variance bandwidth.

    If that isolates many rows, a wider one is taken: another peak, or the mean distance.
    """
    if not isinstance(kernel, Radial):
        return Resolved(kernel)
    if rule_of(kernel) is None:
        if len(table) > 1:
            _warn_if_degenerate(table, kernel, seed, repeats)
        return Resolved(kernel)
    pairs = _pairs(table, kernel.power, landmarks, seed, repeats)
    if rule_of(kernel) == "median":
        return Resolved(kernel.at(pairs.median()))

    histogram = pairs.histogram()
    selection, note = select(histogram, kernel)
    lower_peaks = selection.peaks[1:]
    major = lower_peaks[selection.variance_at(lower_peaks) >= _MINOR_PEAK * selection.variance].tolist()
    everything = histogram.quadrature(histogram.zeros)
    mean = float(np.sum(everything.distances * everything.shares))

    shares = {}
    sums = RowSums(table, seed, repeats)
    for bandwidth in (selection.bandwidth, *(other for other in (*major, mean) if other > selection.bandwidth)):
        shares[bandwidth] = sums.isolated(kernel.at(bandwidth))
        if shares[bandwidth] <= _MOST_ISOLATED:
            break
    chosen = min(shares, key=shares.__getitem__)
    if note and not quiet:
        warn(note)
    if chosen != selection.bandwidth and not quiet:
        warn(
            f"The max-variance bandwidth {selection.bandwidth:.4g} isolates {shares[selection.bandwidth]:.0%} of the "
            f"rows, so {'the mean of the distances that it divides' if chosen == mean else 'a lower peak'}, "
            f"{chosen:.4g}, is used."
        )
    return Resolved(kernel.at(chosen), tuple(other for other in (selection.bandwidth, *major) if other != chosen))
