"""Letting y choose the bandwidth: the rules "auto" and "learned".

Both start from the max-variance bandwidth, and leave it only for a fit whose left-out loss is clearly lower. Taking
the lowest loss outright would chase its noise. On many rows, a candidate must first win on a part of them.
"""

import math
from functools import cached_property

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices
from fastkern.bandwidth import rules
from fastkern.data.preprocessing import Preprocessor
from fastkern.errors import ConvergenceError
from fastkern.kernels import KernelLike, Radial, rule_of
from fastkern.regression import column_scales, fine_structure
from fastkern.regression.trials import ALWAYS_EXACT, Job, Trial, first_landmark_count, fit_kernel
from fastkern.seeds import stream

_CLEAR_GAIN = 0.05  # of the loss
_SOME_GAIN = 0.01  # for which a walk takes another step
_RUNG = 4.0  # between squared length scales
_LEARNED_RUNG = 2.5
_MOST_RUNGS = 5
_MOST_JUMPS = 3
_MOST_RESCALINGS = 5
_ALWAYS_WHOLE = 1200  # points; on more, candidates are screened on a part
_LEAST_PART = 500
_LEAST_LEARNING_PART = 1500
_MOST_PART = 4000
_MOST_COMPARED = 50_000  # observations whose errors give the standard error of a gain
_LEAST_OBSERVATIONS = 8
_LEAST_TO_LEARN = 50


class _Candidate:
    """A kernel and its fit. A fit that is too large to keep beside another is dropped, and made again if it wins."""

    def __init__(self, job: Job, kernel: Radial) -> None:
        self.job = job
        self.kernel = kernel
        self.loss = self.trial.loss(job.criterion)

    @cached_property
    def trial(self) -> Trial:
        return fit_kernel(self.job, self.kernel)

    @cached_property
    def errors(self) -> Array:
        """The squared left-out errors of each cluster, or of some observations."""
        system = self.trial.judged
        sample = self.job.sample
        if sample.clusters is not None:
            return np.asarray(system.cluster_errors.sum(axis=1))
        count = min(_MOST_COMPARED, max(500, memory.for_batch() // sample.targets))
        return np.asarray(np.sum(system.left_out(sample.some_observations(count, self.job.seed))[0] ** 2, axis=1))

    def make_room(self) -> None:
        if "trial" not in vars(self):
            return
        sample = self.job.sample
        is_large = self.trial.system.solver.size + len(sample) * sample.targets > memory.for_batch() * 2
        if is_large:
            assert self.errors is not None  # while they are cheap
        self.trial.release()
        if is_large:
            del self.trial

    def clearly_beats(self, other: _Candidate, margin: float = _CLEAR_GAIN, errors: float = 2.0) -> bool:
        """By the margin, and by so many standard errors of the paired differences.

        One row can dominate the squared errors and hide a gain in all the others, so absolute errors count too.
        """
        if not self.loss < (1 - margin) * other.loss:
            return False
        own = self.errors
        self.make_room()
        gains = np.array([other.errors - own, np.sqrt(other.errors) - np.sqrt(own)])
        return bool(np.any(gains.mean(axis=1) > errors * gains.std(axis=1) / math.sqrt(len(own))))


class _Search:
    """The candidates that have been fitted on one sample."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._tried: dict[Radial, _Candidate | None] = {}

    def fit(self, kernel: Radial) -> _Candidate:
        for earlier in filter(None, self._tried.values()):
            if earlier.kernel != kernel:
                earlier.make_room()
        candidate = self._tried.get(kernel) or _Candidate(self.job, kernel)
        self._tried[kernel] = candidate
        return candidate

    def attempt(self, kernel: Radial) -> _Candidate | None:
        """None for a kernel that cannot be fitted, which is no reason to give up on the others."""
        if kernel not in self._tried:
            try:
                return self.fit(kernel)
            except ConvergenceError, MemoryError:
                self._tried[kernel] = None
        return self._tried[kernel]

    def walk(self, best: _Candidate, rung: float, most: int = _MOST_RUNGS) -> _Candidate:
        """Multiply the squared length scale by `rung` while that lowers the loss."""
        for _ in range(most):
            found = self.attempt(best.kernel.stretched(rung))
            if found is None or not found.loss < (1 - _SOME_GAIN) * best.loss:
                break
            best = found
        return best

    def walk_either_way(self, start: _Candidate, rung: float, most: int = _MOST_RUNGS) -> _Candidate:
        best = self.walk(start, rung, most)
        return self.walk(start, 1 / rung, most) if best is start else best

    def part(self, size: float) -> _Search:
        """A search on so many of the points, or this one if that is most of them."""
        sample = self.job.sample
        row_values = sample.table.row_values + sample.targets
        size = int(min(size, _MOST_PART, math.sqrt(memory.for_copy()), memory.for_batch() // row_values))
        if len(sample) <= max(_ALWAYS_WHOLE, 1.5 * size):
            return self
        return _Search(self.job.on(sample.draw(max(size, 100), stream(self.job.seed, "part"))))


def _least(*candidates: _Candidate | None) -> _Candidate:
    return min(filter(None, candidates), key=lambda candidate: candidate.loss)


def _finer(search: _Search, best: _Candidate) -> _Candidate:
    """Jump to the scale at which neighbours' residuals agree. The loss can be flat all the way there."""
    for _ in range(_MOST_JUMPS):
        narrower = fine_structure.suggested_kernel(search.job.sample, best.kernel, best.trial.fit, search.job.seed)
        found = None if narrower is None else search.attempt(narrower)
        if found is None or not found.loss < (1 - _SOME_GAIN) * best.loss:
            break
        best = found
    return best


def _auto(whole: _Search, kernel: Radial, alternatives: tuple[float, ...]) -> _Candidate:
    start = whole.fit(kernel)
    part = whole.part(min(max(_LEAST_PART, 3 * start.trial.judged.df), len(whole.job.sample) / 4))
    best = _finer(whole, start)
    if best is not start and part is whole:
        best = whole.walk_either_way(best, _RUNG)
    elif best is start and (begun := part.attempt(kernel)):
        others = (part.attempt(kernel.at(bandwidth)) for bandwidth in alternatives)
        best = part.walk_either_way(_least(begun, *others), _RUNG)
        best = _least(start, whole.attempt(best.kernel) if best.loss < (1 - _CLEAR_GAIN) * begun.loss else None)
    return best if best.clearly_beats(start) else start


def _learned(whole: _Search, base: _Candidate, inputs: Indices) -> _Candidate:
    n = len(whole.job.sample)
    part = whole.part(max(_LEAST_LEARNING_PART, n / 4))
    best = begun = part.attempt(base.kernel)
    if best is None:
        return base
    for _ in range(_MOST_RESCALINGS):
        found = part.attempt(column_scales.rescaled_kernel(part.job.sample, best.trial, inputs, part.job.seed))
        if found is None:
            break
        found = part.walk_either_way(found, _LEARNED_RUNG, 2)
        if not found.loss < (1 - _SOME_GAIN / 2) * best.loss:
            break
        best = found
    if best is not begun and part is not whole and (found := whole.attempt(best.kernel)):
        # More rows bear a narrower kernel, but on very many each try costs as much as all the rest.
        best = whole.walk(found, 1 / _LEARNED_RUNG, 2 if n <= _MOST_PART else 0)
    # The scales were chosen on the rows that judge them, which flatters the loss by about this much.
    flattery = min(0.5, 2 * len(np.unique(inputs)) / whole.job.sample.size)
    return best if best.job is whole.job and best.clearly_beats(base, flattery, 1.5) else base


def _start(job: Job, kernel: KernelLike, quiet: bool) -> rules.Resolved:
    """The bandwidth that ignores y. A repeated point counts each time, and one with no weight does not count."""
    sample = job.sample
    table = sample.table
    repeats = None if sample.owners is None else sample.counts[:, 0]
    if sample.size < len(sample.y) and not table.on_dask:
        weighted = np.flatnonzero(sample.counts)
        table = table.subset(weighted)
        repeats = None if repeats is None else repeats[weighted]
    landmarks = first_landmark_count(job) if job.method == "nystrom" or len(sample) > ALWAYS_EXACT else None
    return rules.resolve(table, kernel, landmarks, job.seed, repeats, quiet)


def tune(job: Job, kernel: KernelLike, preprocessor: Preprocessor, y_varies: bool) -> tuple[Trial, str | None]:
    """The fit, and where its bandwidth came from."""
    sample = job.sample
    rule = rule_of(kernel)
    resolved = _start(job, kernel, quiet=rule in ("auto", "learned"))
    kernel = resolved.kernel
    if rule not in ("auto", "learned") or not y_varies or sample.size < _LEAST_OBSERVATIONS:
        return fit_kernel(job, kernel), None if rule is None else "median" if rule == "median" else "max-variance"
    assert isinstance(kernel, Radial)
    search = _Search(job)
    best = _auto(search, kernel, resolved.alternatives)
    origin = f"auto: max-variance × {best.kernel.bandwidth / kernel.bandwidth:.3g}, by validation"
    if best.kernel == kernel:
        origin = "auto: max-variance"
    if rule == "learned":
        inputs = preprocessor.inputs
        if inputs.min() < inputs.max() and sample.size >= _LEAST_TO_LEARN:
            best = _learned(search, best, inputs)
        origin = "learned" if isinstance(best.kernel.bandwidth, tuple) else f"{origin}; learning gained too little"
    return search.fit(best.kernel).trial, origin
