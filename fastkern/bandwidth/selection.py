"""The max-variance and median bandwidths, both read from one histogram of the squared distances."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastkern import arguments, memory
from fastkern.data.inputs import numeric_table
from fastkern.data.table import Table
from fastkern.engine import histogram as distances
from fastkern.engine.histogram import Histogram, Quadrature
from fastkern.errors import warn
from fastkern.frozen import Frozen
from fastkern.kernels import Gaussian, Radial
from fastkern.linalg.peaks import find_peaks
from fastkern.memory import Array, Indices
from fastkern.nystrom.landmarks import read_landmarks
from fastkern.seeds import stream, uniform_rows

_GRID_STEP = math.log(2) / 5
_SMALLEST, _LARGEST = 1e-307, 1e308
_FEW_ROWS, _WIDE_ROWS = 350, 200


@dataclass(frozen=True, eq=False, repr=False)
class BandwidthSelection(Frozen):
    """The result of `maxvar_bandwidth`.

    bandwidth: where the variance of K's entries is greatest.
    variance: that variance.
    bounds: the range that was searched.
    peaks: the bandwidth of every local maximum in that range, highest variance first.
    """

    bandwidth: float
    variance: float
    bounds: tuple[float, float]
    peaks: Array
    _kernel: Radial = field(kw_only=True)
    _pairs: Quadrature = field(kw_only=True)

    def variance_at(self, bandwidths: Any) -> Any:
        """The variance at a bandwidth or an array of them, without another pass over the data."""
        values = np.asarray(bandwidths)
        checked = np.array([arguments.positive(value, "bandwidths") for value in values.ravel().tolist()])
        return _curve(self._kernel, self._pairs, checked).reshape(values.shape)[()]

    def __repr__(self) -> str:
        others = ", ".join(f"{peak:.4g}" for peak in self.peaks if peak != self.bandwidth)
        return (
            f"Max-variance bandwidth {self.bandwidth:.6g} (variance of K {self.variance:.4g})\n"
            f"  searched {self.bounds[0]:.3g} to {self.bounds[1]:.3g}; other peaks: {others or 'none'}"
        )


@dataclass(frozen=True)
class Pairs:
    """The pairs that a bandwidth is read from: within `rows`, or between them and `points`."""

    rows: Table
    points: Table | None = None
    self_pairs: int = 0  # how many of the pairs are a row with itself, to be left out
    repeats: Array | None = None  # how often each row occurs; only without points

    @classmethod
    def with_rows(cls, rows: Table, chosen: Indices) -> "Pairs":
        return cls(rows, Table(rows.take(chosen), "landmarks", rows.width), len(chosen))

    def histogram(self, rough: bool = True) -> Histogram:
        binned = partial(distances.histogram, repeats=self.repeats, rough=rough)
        found = self.rows.reduce_pairs(self.points, binned, Histogram.merge)
        zeros = found.zeros - self.self_pairs
        if not len(found.table):
            raise ValueError(self._why_no_distance(zeros))
        return Histogram(zeros, found.first, found.table)

    def _why_no_distance(self, zeros: float) -> str:
        if len(self.rows) == 1 and (self.points is None or zeros == 0):
            subject = "X has only one row" if zeros == 0 else "All rows of X are identical"
        else:
            first = self.rows.take(np.array([0]))
            if self.rows.reduce(lambda block: bool((block != first).any()), max):
                return "The rows of X are too close together to square their distances in float64. Rescale X."
            subject = "All rows of X are identical"
        return f"{subject}, so there is no distance to choose a bandwidth from."

    def _stored_middle(self) -> list[float] | None:
        """The two middle distances from one pass, if selecting among them all costs less than another would."""
        n, plain = len(self.rows), self.points is None and self.repeats is None and not self.rows.on_cluster
        if not plain or n * n > memory.budget() // 2 or (n > _FEW_ROWS and self.rows.width < _WIDE_ROWS):
            return None
        twice = distances.squared_distances(self.rows.dense(), None).ravel()
        if not (pairs := np.count_nonzero(twice.view(np.int64)) // 2):
            return None
        twice.partition(n * n - pairs)
        return [float(twice[: n * n - pairs].max()), float(twice[n * n - pairs])]

    def median(self) -> float:
        rows, points, repeats = self.rows, self.points, self.repeats

        def zoom(low: int, high: int, shift: int) -> Array:
            return rows.reduce_pairs(
                points, lambda X, Y: distances.tally(X, Y, repeats, low, high, shift), distances.merge_tallies
            )

        middle = self._stored_middle() or distances.middle_distances(self.histogram(rough=False), zoom)
        return middle[0] if middle[0] == middle[-1] else ((math.sqrt(middle[0]) + math.sqrt(middle[1])) / 2) ** 2


def _curve(kernel: Radial, pairs: Quadrature, bandwidths: Array) -> Array:
    return pairs.variances(kernel.at(1.0).profile(), bandwidths)


def _peaks(kernel: Radial, pairs: Quadrature) -> tuple[Array, tuple[float, float]]:
    """The peaks that beat the limit at bandwidth 0, and the range outside which there is none."""
    present = pairs.distances[pairs.distances > 0]
    # The variance falls only once k is near the mean of k. That needs the nearest pair to count,
    # and it is past for good when even the farthest pair is well inside the bandwidth.
    reach = 50 if isinstance(kernel, Gaussian) else 2500
    low, high = max(float(present.min()) / reach, _SMALLEST), min(float(present.max()) * 50, _LARGEST)
    if high <= low * reach:
        raise ValueError("The rows of X are too close together to square their distances in float64. Rescale X.")
    grid = np.arange(math.log(low), math.log(high), _GRID_STEP)
    limit = pairs.shares[0] * (1 - pairs.shares[0])
    found = [
        peak.position
        for peak in find_peaks(grid, _curve(kernel, pairs, np.exp(grid)))
        if peak.height > limit * (1 + 1e-9)
    ]
    return np.exp(found), (low, high)


def select(
    histogram: Histogram, kernel: Radial, bounds: tuple[float, float] | None = None
) -> tuple[BandwidthSelection, str | None]:
    """The selection, and what to tell the user if the variance had no peak."""
    pairs, note = histogram.quadrature(histogram.zeros), None
    peaks, searched = _peaks(kernel, pairs)
    if not len(peaks) and histogram.zeros:
        note = "Tied rows make the variance of K rise all the way to bandwidth 0, so zero distances were left out."
        pairs = histogram.quadrature(0.0)
        peaks, searched = _peaks(kernel, pairs)
    present = pairs.distances[pairs.distances > 0]
    if not pairs.shares[0] and (not len(peaks) or present.max() <= present.min() * (1 + 1e-10)):
        note = f"{note or ''} Only one distance occurs between different rows; the bandwidth is its square.".strip()
        peaks, preferred = peaks[:0], np.array([pairs.distances @ pairs.shares])
    else:
        preferred = peaks
    if bounds is None:
        candidates = preferred[:1]
    else:
        # Listing the nearest point to each peak first settles ties, as when the variance underflows.
        candidates = np.concatenate([np.clip(preferred, *bounds), bounds if len(peaks) else []])
        peaks = peaks[(bounds[0] <= peaks) & (peaks <= bounds[1])]
    variances = _curve(kernel, pairs, candidates)
    best = np.argmax(variances)
    return BandwidthSelection(
        float(candidates[best]), float(variances[best]), bounds or searched, peaks, _kernel=kernel, _pairs=pairs
    ), note


def _check_bounds(bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be a pair (lower, upper), not {bounds!r}")
    low, high = (arguments.positive(bound, "bounds") for bound in bounds)
    if low >= high:
        raise ValueError(f"bounds must be (lower, upper) with lower < upper, not {bounds!r}")
    return low, high


def maxvar_bandwidth(
    X: Any,
    landmarks: Any = None,
    *,
    bounds: tuple[float, float] | None = None,
    kernel: Radial = Gaussian(),
    seed: int = 0,
) -> BandwidthSelection:
    """The bandwidth at which the entries of K vary most: the global maximum, from one pass.

    X: n × d numbers, used as given.
    landmarks: None for all pairs of rows, in O(n²·d) time. A count or row indices pair every row
        with those m rows (but not with itself), and a matrix with those points, in O(n·m·d) time.
    bounds: (lower, upper) limits on the answer. By default there are none.
    kernel: Gaussian() or Matern(nu=...). Its own bandwidth is ignored.
    seed: draws the rows when `landmarks` is a count.

    >>> round(maxvar_bandwidth([[0.0], [1.0], [3.0]]).bandwidth, 3)
    3.402
    """
    if not isinstance(kernel, Radial):
        raise TypeError(f"kernel must be Gaussian() or Matern(), which have a bandwidth, not {kernel!r}")
    bounds = None if bounds is None else _check_bounds(bounds)
    seed, rows = arguments.seed(seed), numeric_table(X, "X")
    chosen = None if landmarks is None else read_landmarks(landmarks, len(rows))
    if isinstance(chosen, int):
        chosen = uniform_rows(len(rows), chosen, stream(seed, "bandwidth"))
    if chosen is None:
        pairs = Pairs(rows)
    elif isinstance(chosen, np.ndarray):
        pairs = Pairs.with_rows(rows, chosen)
    else:
        pairs = Pairs(rows, numeric_table(chosen.data, "landmarks", like=rows))
    selection, note = select(pairs.histogram(), kernel, bounds)
    if note:
        warn(note)
    if bounds is not None and selection.bandwidth in bounds:
        side = "lower" if selection.bandwidth == bounds[0] else "upper"
        warn(
            f"The bandwidth lies on the {side} bound, {selection.bandwidth:g}. Widen or omit `bounds` to find the peak."
        )
    return selection


def median_bandwidth(X: Any) -> float:
    """The square of the exact median of the non-zero distances between rows.

    It takes two or three passes of O(n²·d) time, and O(n) memory. Few or wide rows take one pass,
    if their distances fit in half of the working memory.

    >>> median_bandwidth([[0.0], [1.0], [3.0]])
    4.0
    """
    return Pairs(numeric_table(X, "X")).median()
