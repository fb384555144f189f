"""The max-variance and median bandwidths, both read from one histogram of the distances."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkern import arguments, memory, operators
from fastkern.arrays import Array, Indices, TableLike
from fastkern.data.duplicates import row_hashes
from fastkern.data.inputs import numeric_table
from fastkern.data.table import Table
from fastkern.engine import histogram as distances
from fastkern.engine.histogram import Histogram, Quadrature
from fastkern.engine.profiles import MANHATTAN_DISTANCE, ROUGH_SQUARED_DISTANCE, SQUARED_DISTANCE
from fastkern.errors import warn
from fastkern.frozen import Frozen
from fastkern.kernels import Gaussian, Radial
from fastkern.linalg.peaks import find_peaks
from fastkern.nystrom.landmarks import GivenPoints, LandmarksLike, read_landmarks
from fastkern.seeds import stream, uniform_rows

_GRID_STEP = math.log(2) / 5
_SMALLEST = 1e-307
_LARGEST = 1e308
_FARTHEST = 1e8  # in bandwidths; it stands for the reach of a kernel with a heavy tail
_WIDE_ROWS = 200  # columns from which a second pass costs more than storing the distances
_TOO_CLOSE = "The rows of X are too close together to square their distances in float64. Rescale X."


@dataclass(frozen=True, eq=False, repr=False)
class BandwidthSelection(Frozen):
    """The result of `maxvar_bandwidth`.

    Attributes
    ----------
    bandwidth : float
        Where the variance of K's entries is greatest.
    variance : float
        That variance.
    bounds : tuple of float
        The range that was searched.
    peaks : ndarray
        The bandwidth of every local maximum in that range, highest variance first.

    Examples
    --------
    >>> maxvar_bandwidth([[0.0], [1.0], [3.0]]).peaks.round(3).tolist()
    [3.402]
    """

    bandwidth: float
    variance: float
    bounds: tuple[float, float]
    peaks: Array
    _kernel: Radial = field(kw_only=True)
    _pairs: Quadrature = field(kw_only=True)

    def variance_at(self, bandwidths: ArrayLike) -> Array:
        """The variance of K's entries at other bandwidths, without another pass over the data.

        Parameters
        ----------
        bandwidths : float or array of float

        Returns
        -------
        float or ndarray
            In the shape of `bandwidths`.

        Examples
        --------
        >>> maxvar_bandwidth([[0.0], [1.0], [3.0]]).variance_at([1.0, 10.0]).round(3).tolist()
        [0.029, 0.041]
        """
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
    """The pairs that a bandwidth is read from: within `rows`, or between them and `landmarks`.

    Their distances are raised to `power`, which is 2 for the Euclidean distance and 1 for the Manhattan distance.
    """

    rows: Table
    power: int
    landmarks: Table | None = None
    self_pairs: int = 0  # how many of the pairs are a row with itself, to be left out
    repeats: Array | None = None  # how often each row occurs; only without landmarks

    @classmethod
    def with_rows(cls, rows: Table, power: int, chosen: Indices) -> Pairs:
        return cls(rows, power, Table.of(rows.take(chosen)), len(chosen))

    def _measure(self, rough: bool) -> int:
        return MANHATTAN_DISTANCE if self.power == 1 else ROUGH_SQUARED_DISTANCE if rough else SQUARED_DISTANCE

    def histogram(self, rough: bool = True) -> Histogram:
        binned = partial(distances.histogram, measure=self._measure(rough), repeats=self.repeats)
        found = self.rows.reduce_pairs(self.landmarks, binned, Histogram.merge)
        zeros = found.zeros - self.self_pairs
        if not len(found.table):
            raise ValueError(self._why_no_distance(zeros))
        return Histogram(zeros, found.first_bin, found.table)

    def _why_no_distance(self, zeros: float) -> str:
        if len(self.rows) > 1:
            first = row_hashes(self.rows.take(np.array([0])))
            if self.rows.reduce(lambda block: bool((row_hashes(block) != first).any()), max):
                return _TOO_CLOSE
        subject = "X has only one row" if len(self.rows) == 1 and zeros == 0 else "All rows of X are identical"
        return f"{subject}, so there is no distance to choose a bandwidth from."

    def _stored_middle(self) -> list[float] | None:
        """The two middle distances from one pass, if the rows are wide and all their distances fit."""
        n = len(self.rows)
        plain = self.landmarks is None and self.repeats is None and self.power == 2 and not self.rows.on_dask
        if not plain or n * n > memory.for_structure() or self.rows.row_values < _WIDE_ROWS:
            return None
        twice = operators.squared_distances(self.rows.whole(), None).ravel()
        pairs = np.count_nonzero(twice.view(np.int64)) // 2
        if not pairs:
            return None
        twice.partition(n * n - pairs)
        return [float(twice[: n * n - pairs].max()), float(twice[n * n - pairs])]

    def median(self) -> float:
        """The median of the non-zero distances, raised to the power."""
        measure = self._measure(rough=False)
        repeats = self.repeats

        def zoom(low: int, high: int, shift: int) -> Array:
            tally = partial(distances.tally, measure=measure, repeats=repeats, low=low, high=high, shift=shift)
            return self.rows.reduce_pairs(self.landmarks, tally, distances.merge_tallies)

        middle = self._stored_middle() or distances.middle_distances(self.histogram(rough=False), zoom)
        if middle[0] == middle[-1]:
            return middle[0]
        return float(np.mean(np.power(middle, 1 / self.power)) ** self.power)


def _curve(kernel: Radial, pairs: Quadrature, bandwidths: Array) -> Array:
    return pairs.variances(kernel.at(1.0).profile(), bandwidths)


def _peaks(kernel: Radial, pairs: Quadrature) -> tuple[Array, tuple[float, float]]:
    """The peaks that beat the limit at bandwidth 0, and the range outside which there is none."""
    present = pairs.distances[pairs.distances > 0]
    # The variance falls only once k is near the mean of k. That needs the nearest pair to count,
    # and it is past for good when even the farthest pair is well inside the bandwidth.
    reach = min(operators.reach(kernel.at(1.0)) ** (kernel.power / 2), _FARTHEST)
    low = max(float(present.min()) / reach, _SMALLEST)
    high = min(float(present.max()) * 50, _LARGEST)
    if high <= low * reach:
        raise ValueError(_TOO_CLOSE)
    grid = np.arange(math.log(low), math.log(high), _GRID_STEP)
    limit = pairs.shares[0] * (1 - pairs.shares[0])
    peaks = find_peaks(grid, _curve(kernel, pairs, np.exp(grid)))
    return np.exp([peak.position for peak in peaks if peak.height > limit * (1 + 1e-9)]), (low, high)


def select(
    histogram: Histogram, kernel: Radial, bounds: tuple[float, float] | None = None
) -> tuple[BandwidthSelection, str | None]:
    """The selection, and what to tell the user if the variance had no peak."""
    notes = []
    pairs = histogram.quadrature(histogram.zeros)
    peaks, searched = _peaks(kernel, pairs)
    if not len(peaks) and histogram.zeros:
        notes.append(
            "Tied rows make the variance of K rise all the way to bandwidth 0, so zero distances were left out."
        )
        pairs = histogram.quadrature(0.0)
        peaks, searched = _peaks(kernel, pairs)
    preferred = peaks
    present = pairs.distances[pairs.distances > 0]
    if not pairs.shares[0] and (not len(peaks) or present.max() <= present.min() * (1 + 1e-10)):
        result = "its square" if kernel.power == 2 else "that"
        notes.append(f"Only one distance occurs between different rows; the bandwidth is {result}.")
        peaks = peaks[:0]
        preferred = np.array([np.sum(pairs.distances * pairs.shares)])
    if bounds is None:
        candidates = preferred[:1]
    else:
        # Listing the nearest point to each peak first settles ties, as when the variance underflows.
        candidates = np.concatenate([np.clip(preferred, *bounds), bounds if len(peaks) else []])
        peaks = peaks[(bounds[0] <= peaks) & (peaks <= bounds[1])]
    variances = _curve(kernel, pairs, candidates)
    best = np.argmax(variances)
    selection = BandwidthSelection(
        float(candidates[best]), float(variances[best]), bounds or searched, peaks, _kernel=kernel, _pairs=pairs
    )
    return selection, " ".join(notes) or None


def _check_bounds(bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be a pair (lower, upper), not {bounds!r}")
    low, high = (arguments.positive(bound, "bounds") for bound in bounds)
    if low >= high:
        raise ValueError(f"bounds must be (lower, upper) with lower < upper, not {bounds!r}")
    return low, high


def _check_radial(kernel: Any) -> None:
    if not isinstance(kernel, Radial):
        raise TypeError(f"kernel must be Gaussian(), Matern() or Laplacian(), which have a bandwidth, not {kernel!r}")


def maxvar_bandwidth(
    X: TableLike,
    landmarks: LandmarksLike = None,
    *,
    bounds: tuple[float, float] | None = None,
    kernel: Radial = Gaussian(),
    seed: int = 0,
) -> BandwidthSelection:
    """The bandwidth at which the entries of K vary most: the global maximum, from one pass.

    Parameters
    ----------
    X : table of shape (n, d)
        Numbers, used as given.
    landmarks : int, row indices or table of shape (m, d), optional
        By default all pairs of rows count, in O(n²·d) time. A count or row indices pair every row with those m rows
        (but not with itself), and a table with its points, in O(n·m·d) time.
    bounds : (float, float), optional
        Lower and upper limits on the answer.
    kernel : Gaussian, Matern or Laplacian
        Its own bandwidth is ignored.
    seed : int
        Draws the rows when `landmarks` is a count.

    Returns
    -------
    BandwidthSelection

    References
    ----------
    Hartman, Hazlett and Sterbenz (2025). kpop: a kernel balancing approach for reducing specification assumptions in
    survey weighting.

    Examples
    --------
    >>> round(maxvar_bandwidth([[0.0], [1.0], [3.0]]).bandwidth, 3)
    3.402
    """
    _check_radial(kernel)
    bounds = None if bounds is None else _check_bounds(bounds)
    seed = arguments.seed(seed)
    rows = numeric_table(X, "X").sparse_if_quicker()
    chosen = None if landmarks is None else read_landmarks(landmarks, len(rows))
    if isinstance(chosen, int):
        chosen = uniform_rows(len(rows), chosen, stream(seed, "bandwidth"))
    if chosen is None:
        pairs = Pairs(rows, kernel.power)
    elif isinstance(chosen, GivenPoints):
        pairs = Pairs(rows, kernel.power, numeric_table(chosen.data, "landmarks", like=rows).sparse_if_quicker())
    else:
        pairs = Pairs.with_rows(rows, kernel.power, chosen)
    selection, note = select(pairs.histogram(), kernel, bounds)
    if note:
        warn(note)
    if bounds is not None and selection.bandwidth in bounds:
        side = "lower" if selection.bandwidth == bounds[0] else "upper"
        warn(
            f"The bandwidth lies on the {side} bound, {selection.bandwidth:g}. Widen or omit `bounds` to find the peak."
        )
    return selection


def median_bandwidth(X: TableLike, *, kernel: Radial = Gaussian()) -> float:
    """The square of the exact median of the non-zero distances between rows.

    It takes two or three passes of O(n²·d) time, and O(n) memory.

    Parameters
    ----------
    X : table of shape (n, d)
        Numbers, used as given.
    kernel : Gaussian, Matern or Laplacian
        For the Laplacian, the answer is the median Manhattan distance, not squared.

    Returns
    -------
    float

    Examples
    --------
    >>> median_bandwidth([[0.0], [1.0], [3.0]])
    4.0
    """
    _check_radial(kernel)
    return Pairs(numeric_table(X, "X").sparse_if_quicker(), kernel.power).median()
