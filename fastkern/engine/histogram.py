"""The distribution of squared distances, from one pass: the variance curve and the exact median.

A distance's bin is the top of its bit pattern, 256 bins to each doubling. A bin keeps four
moments, which fix a two-point quadrature rule that is exact for cubics. Summing a radial kernel
over those points gives its variance at any bandwidth without touching the data again.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastkern.engine import buffers, passes, tiles
from fastkern.engine.blocks import CompiledBlocks, visit
from fastkern.engine.jit import array, entry
from fastkern.engine.profiles import DISTANCE, PROFILE, STEP, Profile, apply_profile
from fastkern.engine.reducers import BIN_SHIFT
from fastkern.engine.simd import WIDTH, address_of, dot, fma, load, splat, total
from fastkern.memory import Array

_DISTANCES = CompiledBlocks(Profile(DISTANCE))
_TABLE_TIME = 2e6  # the shortest task, in nanoseconds, that is worth a table of its own


def _bits(value: float) -> int:
    return int(np.float64(value).view(np.int64))


def _value(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


def squared_distances(X: Array, Y: Array | None) -> Array:
    return passes.store(_DISTANCES, X, Y, np.empty((len(X), len(X if Y is None else Y))))


@entry(PROFILE, array(1), array(1), array(1), array(1), array(1, writable=True))
def _weighted_variances(profile: Profile, scales: Any, offsets: Any, distances: Any, shares: Any, out: Any) -> None:
    """The variance of a radial profile over weighted distances, for each scale and offset.

    The shares sum to 1, and both arrays are padded to a multiple of STEP.
    """
    count, weights = len(distances), address_of(shares)
    scratch = np.zeros(count)
    values = address_of(scratch)
    for k in range(len(scales)):
        scaled = Profile(profile.shape, scales[k], profile.first, profile.second, offsets[k])
        apply_profile(scaled, address_of(distances), values, count)
        mean, squares = dot(values, weights, count), splat(0.0)
        for i in range(0, count, WIDTH):
            deviation = load(values, i) - mean
            squares = fma(deviation * deviation, load(weights, i), squares)
        out[k] = total(squares)
    scratch[0] = 0.0  # keeps the buffer alive while pointers into it are in use


class Quadrature(NamedTuple):
    """Weighted points that stand for all the pairs, padded with zero shares to whole vectors."""

    distances: Array
    shares: Array

    def variances(self, profile: Profile, bandwidths: Array) -> Array:
        """The variance of the kernel whose profile at bandwidth 1 is given, at each bandwidth."""
        # Where typical entries are near 1, work with k − 1, which keeps their digits.
        typical = self.distances[np.argmax(self.shares)]
        offsets, out = (bandwidths > typical).astype(float), np.empty(len(bandwidths))
        _weighted_variances(profile, profile.scale / bandwidths, offsets, self.distances, self.shares, out)
        return out


@dataclass(frozen=True)
class Histogram:
    zeros: float  # how many pairs are at distance 0 exactly
    first: int  # the bin of the table's first row
    table: Array  # one row a bin: count, and sums of δ, δ², δ³

    def merge(self, other: "Histogram") -> "Histogram":
        filled = [part for part in (self, other) if len(part.table)]
        first = min((part.first for part in filled), default=0)
        table = np.zeros((max((part.first + len(part.table) for part in filled), default=0) - first, 4))
        for part in filled:
            table[part.first - first :][: len(part.table)] += part.table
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
        lean = np.divide(
            third - mean * (3 * variance + mean * mean), 2 * variance, out=np.zeros(len(rows)), where=spread
        )
        reach = np.sqrt(lean * lean + variance)
        upper_share = np.divide(reach - lean, 2 * reach, out=np.zeros(len(rows)), where=spread)
        low, high = ((np.array([0, 1])[:, None] + rows + self.first) << BIN_SHIFT).view(np.float64)
        offsets = np.concatenate([mean + lean - reach, (mean + lean + reach)[spread]])
        starts, widths = (np.concatenate([side, side[spread]]) for side in (low, high - low))
        points = starts + widths * np.clip(0.5 + 256 * offsets, 0, 1)
        weights = np.concatenate([[zeros], counts * (1 - upper_share), (counts * upper_share)[spread]])
        padding = np.zeros(-len(weights) % STEP)
        return Quadrature(np.concatenate([[0.0], points, padding]), np.concatenate([weights / weights.sum(), padding]))


def _in_tables(
    operation: int,
    profile: Profile,
    X: Array,
    Y: Array | None,
    repeats: Array | None,
    new_table: Callable[[], Array],
    size: int,
    **bins: Any,
) -> Iterable[Array]:
    """A table of `size` values for each block of pairs."""
    other = X if Y is None else Y
    x_counts, y_counts = (np.ones((len(side), 1)) if repeats is None else repeats[:, None] for side in (X, other))

    def work(i: slice, j: slice, diagonal: bool) -> Array:
        table = new_table()
        visit(
            operation,
            profile,
            X[i],
            other[j],
            diagonal,
            x_values=x_counts[i],
            y_values=y_counts[j],
            x_out=table,
            **bins,
        )
        return table

    label = "median" if operation == tiles.TALLY else "distances"
    return passes.over_blocks(work, X, Y, _DISTANCES.cost(X.shape[1]), label, shortest=_TABLE_TIME, footprint=size)


def _bin_range(*tables: Array) -> tuple[int, int]:
    """Bins that enclose every non-zero squared distance."""
    least, greatest = math.inf, 0.0
    for table in tables:
        step = max(1, 2**17 // table.shape[1])
        for start in range(0, len(table), step):
            sizes = np.abs(table[start : start + step])
            greatest = max(greatest, float(sizes.max()))
            least = min(least, float(sizes.min(initial=math.inf, where=sizes > 0)))
    # Two different floats are at least the spacing at the smaller of them apart.
    gap = min(least, greatest) * 2.0**-54
    return _bits(gap * gap) >> BIN_SHIFT, (_bits(4 * greatest * greatest * tables[0].shape[1]) >> BIN_SHIFT) + 2


def histogram(X: Array, Y: Array | None, repeats: Array | None, rough: bool) -> Histogram:
    """Bin every pair. Without Y, `repeats` may say how many times each row of X occurs.

    `rough` distances are quicker for wide rows, but may not agree with a `tally`.
    """
    lowest, highest = _bin_range(X) if Y is None else _bin_range(X, Y)
    size, profile = 4 * (highest - lowest), Profile(DISTANCE, first=float(rough))

    def new_table() -> Array:
        buffer = buffers.zeros((size + 4,))
        return buffer[-buffer.ctypes.data % 32 // 8 :][:size].reshape(-1, 4)  # no row straddles a cache line

    def trimmed(table: Array) -> Histogram:
        filled = np.flatnonzero(table[1:, 0] > 0) + 1
        start, stop = (int(filled[0]), int(filled[-1]) + 1) if len(filled) else (0, 0)
        return Histogram(float(table[0, 0]), lowest + start, table[start:stop])

    among_repeats = 0.0 if repeats is None else float(np.sum(repeats * (repeats - 1))) / 2
    tables = _in_tables(tiles.HISTOGRAM, profile, X, Y, repeats, new_table, size, shift=lowest)
    return reduce(Histogram.merge, map(trimmed, tables), Histogram(among_repeats, 0, np.zeros((0, 4))))


def tally(X: Array, Y: Array | None, repeats: Array | None, low: int, high: int, shift: int) -> Array:
    """(count, least, greatest) of the distances with bits in [low, high), in bins of 2^shift."""
    empty = np.tile([0.0, math.inf, 0.0], ((high - low) >> shift, 1))
    bins = {"low": _value(low), "high": _value(high), "shift": shift}
    tables = _in_tables(tiles.TALLY, _DISTANCES.profile, X, Y, repeats, empty.copy, empty.size, **bins)
    return reduce(merge_tallies, tables)


def merge_tallies(first: Array, second: Array) -> Array:
    first[:, 0] += second[:, 0]
    np.minimum(first[:, 1], second[:, 1], out=first[:, 1])
    np.maximum(first[:, 2], second[:, 2], out=first[:, 2])
    return first


def middle_distances(binned: Histogram, zoom: Callable[[int, int, int], Array]) -> list[float]:
    """The one or two middle non-zero squared distances. `zoom(low, high, shift)` is a `tally` pass."""

    def select(ranks: list[float], counts: Array, extremes: Array | None, low: int, shift: int) -> list[float]:
        totals, found = np.cumsum(counts), []
        rows = np.searchsorted(totals, ranks, side="right")
        for row in sorted(set(rows.tolist())):
            count = counts[row]
            inside = [rank - (totals[row] - count) for rank, at in zip(ranks, rows, strict=True) if at == row]
            if extremes is not None and (extremes[row, 0] == extremes[row, 1] or set(inside) <= {0, count - 1}):
                found += [float(extremes[row, int(rank > 0)]) for rank in inside]
                continue
            start, finer = low + (row << shift), max(0, shift - min(15, int(count).bit_length() + 2))
            table = zoom(start, start + (1 << shift), finer)
            found += select(inside, table[:, 0], table[:, 1:], start, finer)
        return found

    pairs = binned.table[:, 0].sum()
    return select(
        sorted({(pairs - 1) // 2, pairs // 2}), binned.table[:, 0], None, binned.first << BIN_SHIFT, BIN_SHIFT
    )
