"""The distribution of distances, from one pass: the variance curve and the exact median.

A distance's bin is the top of its bit pattern, 256 bins to each doubling. A bin keeps four moments, which fix a
two-point Gaussian quadrature rule that is exact for cubics. Summing a radial kernel over those points gives its
variance at any bandwidth without touching the data again.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Array, Rows, SparseRows, slices
from fastkern.engine import buffers, passes, traversal
from fastkern.engine.blocks import Block, CompiledBlocks
from fastkern.engine.jit import array, entry
from fastkern.engine.profiles import MANHATTAN_DISTANCE, PROFILE, STEP, Profile, apply_profile
from fastkern.engine.reducers import BIN_SHIFT
from fastkern.engine.simd import WIDTH, address_of, dot, fma, load, splat, total
from fastkern.engine.traversal import Job, traverse

_TABLE_TIME = 1e6  # the shortest task, in nanoseconds, that is worth a table of its own


def _bits(value: float) -> int:
    return int(np.float64(value).view(np.int64))


def _value(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@entry(PROFILE, array(1), array(1), array(1), array(1), array(1, writable=True), array(1, writable=True))
def _variances(profile: Profile, scales: Any, origins: Any, distances: Any, shares: Any, spare: Any, out: Any) -> None:
    """The variance of a radial profile over weighted distances, for each scale, working with k − origin.

    The shares sum to 1, and the arrays that go with the distances are padded to a multiple of STEP.
    """
    count = len(distances)
    weights = address_of(shares)
    values = address_of(spare)
    for k in range(len(scales)):
        scaled = Profile(profile.measure, profile.formula, scales[k], profile.shift, profile.degree, origins[k])
        apply_profile(scaled, address_of(distances), values, count)
        mean = dot(values, weights, count)
        squares = splat(0.0)
        for i in range(0, count, WIDTH):
            deviation = load(values, i) - mean
            squares = fma(deviation * deviation, load(weights, i), squares)
        out[k] = total(squares)


class Quadrature(NamedTuple):
    """Weighted distances that stand for all the pairs, padded with zero shares to whole vectors."""

    distances: Array
    shares: Array

    def variances(self, profile: Profile, bandwidths: Array) -> Array:
        """The variance of the kernel whose profile at bandwidth 1 is given, at each bandwidth."""
        # Where typical entries are near 1, work with k − 1, which keeps their digits.
        typical = self.distances[np.argmax(self.shares)]
        origins = (bandwidths > typical).astype(float)
        out = np.empty(len(bandwidths))
        spare = np.empty(len(self.distances))
        _variances(profile, profile.scale / bandwidths, origins, self.distances, self.shares, spare, out)
        return out


@dataclass(frozen=True)
class Histogram:
    zeros: float  # how many pairs are at distance 0 exactly
    first_bin: int  # that of the table's first row
    table: Array  # one row a bin: count, and sums of δ, δ², δ³

    def merge(self, other: Histogram) -> Histogram:
        filled = [part for part in (self, other) if len(part.table)]
        first = min((part.first_bin for part in filled), default=0)
        last = max((part.first_bin + len(part.table) for part in filled), default=0)
        table = np.zeros((last - first, 4))
        for part in filled:
            table[part.first_bin - first :][: len(part.table)] += part.table
        return Histogram(self.zeros + other.zeros, first, table)

    def quadrature(self, zeros: float) -> Quadrature:
        """Two points a bin, with the bin's mean, variance and skewness, after `zeros` pairs at 0."""
        rows = np.flatnonzero(self.table[:, 0])
        counts = self.table[rows, 0]
        mean, second, third = self.table[rows, 1:].T / counts
        variance = second - mean * mean
        # Below this, the bin's spread is rounding in the sums, and the mean alone stands for it.
        variance[variance < 1e-10 * second] = 0.0
        spread = variance > 0
        skew = third - mean * (3 * variance + mean * mean)
        lean = np.divide(skew, 2 * variance, out=np.zeros(len(rows)), where=spread)
        reach = np.sqrt(lean * lean + variance)
        upper_share = np.divide(reach - lean, 2 * reach, out=np.zeros(len(rows)), where=spread)

        bins = np.concatenate([rows, rows[spread]]) + self.first_bin
        low = (bins << BIN_SHIFT).view(np.float64)
        high = ((bins + 1) << BIN_SHIFT).view(np.float64)
        offsets = np.concatenate([mean + lean - reach, (mean + lean + reach)[spread]])
        points = low + (high - low) * np.clip(0.5 + 256 * offsets, 0, 1)
        weights = np.concatenate([[zeros], counts * (1 - upper_share), (counts * upper_share)[spread]])
        padding = np.zeros(-len(weights) % STEP)
        return Quadrature(np.concatenate([[0.0], points, padding]), np.concatenate([weights / weights.sum(), padding]))


def _in_tables(
    job: Job, X: Rows, Y: Rows | None, repeats: Array | None, new_table: Callable[[], Array], size: int
) -> Iterable[Array]:
    """A table of `size` values for each block of pairs."""
    counts = np.ones((max(len(X), 0 if Y is None else len(Y)), 1)) if repeats is None else repeats[:, None]

    def work(block: Block, place: passes.Place) -> Array:
        table = new_table()
        x_counts = counts[place[0]][: len(block.X)]
        y_counts = counts[place[1]][: len(block.Y)]
        on_block = job._replace(diagonal=block.diagonal)
        traverse(on_block, block.X, block.Y, x_values=x_counts, y_values=y_counts, x_out=table)
        return table

    label = "median" if job.operation == traversal.TALLY else "distances"
    cost = CompiledBlocks(job.profile).cost(X)
    return passes.over_blocks(work, X, Y, cost, label, _TABLE_TIME, size)


def _bin_range(measure: int, *sides: Rows) -> tuple[int, int]:
    """Bins that enclose every non-zero distance."""
    least = math.inf
    greatest = 0.0
    for side in sides:
        values = side.data[:, None] if isinstance(side, SparseRows) else side
        for rows in slices(len(values), 2**17 // values.shape[1]):
            sizes = np.abs(values[rows])
            greatest = max(greatest, float(sizes.max()))
            least = min(least, float(sizes.min(initial=math.inf, where=sizes > 0)))
    # Two different floats are at least the spacing at the smaller of them apart.
    narrowest = min(least, greatest) * 2.0**-54
    widest = 2 * greatest
    if measure != MANHATTAN_DISTANCE:
        narrowest *= narrowest
        widest *= widest
    return _bits(narrowest) >> BIN_SHIFT, (_bits(widest * sides[0].shape[1]) >> BIN_SHIFT) + 2


def histogram(X: Rows, Y: Rows | None, measure: int, repeats: Array | None) -> Histogram:
    """Bin every pair. Without Y, `repeats` may say how many times each row of X occurs."""
    lowest, highest = _bin_range(measure, X) if Y is None else _bin_range(measure, X, Y)
    rows = highest - lowest

    def new_table() -> Array:
        return buffers.aligned_zeros(4 * rows).reshape(rows, 4)  # no row straddles a cache line

    def trimmed(table: Array) -> Histogram:
        filled = np.flatnonzero(table[1:, 0] > 0) + 1
        kept = slice(int(filled[0]), int(filled[-1]) + 1) if len(filled) else slice(0, 0)
        return Histogram(float(table[0, 0]), lowest + kept.start, table[kept])

    among_repeats = 0.0 if repeats is None else float(np.sum(repeats * (repeats - 1))) / 2
    job = Job(traversal.HISTOGRAM, Profile(measure), high=rows - 1.0, shift=lowest)
    tables = _in_tables(job, X, Y, repeats, new_table, 4 * rows)
    return reduce(Histogram.merge, map(trimmed, tables), Histogram(among_repeats, 0, np.zeros((0, 4))))


def tally(X: Rows, Y: Rows | None, measure: int, repeats: Array | None, low: int, high: int, shift: int) -> Array:
    """(count, least, greatest) of the distances with bits in [low, high), in bins of 2^shift."""
    empty = np.tile([0.0, math.inf, 0.0], ((high - low) >> shift, 1))
    job = Job(traversal.TALLY, Profile(measure), low=_value(low), high=_value(high), shift=shift)
    return reduce(merge_tallies, _in_tables(job, X, Y, repeats, empty.copy, empty.size))


def merge_tallies(first: Array, second: Array) -> Array:
    first[:, 0] += second[:, 0]
    np.minimum(first[:, 1], second[:, 1], out=first[:, 1])
    np.maximum(first[:, 2], second[:, 2], out=first[:, 2])
    return first


def middle_distances(binned: Histogram, zoom: Callable[[int, int, int], Array]) -> list[float]:
    """The one or two middle non-zero distances. `zoom(low, high, shift)` is a `tally` pass."""

    def select(ranks: list[float], counts: Array, extremes: Array | None, low: int, shift: int) -> list[float]:
        totals = np.cumsum(counts)
        rows = np.searchsorted(totals, ranks, side="right")
        found = []
        for row in sorted(set(rows.tolist())):
            count = counts[row]
            inside = [rank - (totals[row] - count) for rank, at in zip(ranks, rows, strict=True) if at == row]
            if extremes is not None and (extremes[row, 0] == extremes[row, 1] or set(inside) <= {0, count - 1}):
                found += [float(extremes[row, int(rank > 0)]) for rank in inside]
                continue
            start = low + (row << shift)
            finer = max(0, shift - min(15, int(count).bit_length() + 2))
            table = zoom(start, start + (1 << shift), finer)
            found += select(inside, table[:, 0], table[:, 1:], start, finer)
        return found

    counts = binned.table[:, 0]
    total = float(counts.sum())
    ranks = sorted({(total - 1) // 2, total // 2})
    return select(ranks, counts, None, binned.first_bin << BIN_SHIFT, BIN_SHIFT)
