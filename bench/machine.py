"""The fused passes as a share of what this machine's BLAS and vector `exp` allow, and their use of threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np

import fastkern as fk
from bench import data, measure
from bench.compare import wanted
from bench.report import table, times, verdict
from fastkern.engine.profiles import apply_profile
from fastkern.engine.simd import address_of

CORES = fk.settings.thread_count()
ROWS, TILE, TILES = 10_000, 2048, 200_000


@numba.njit(nogil=True)
def _exponentials(profile, source, target):
    for _ in range(TILES):
        apply_profile(profile, address_of(source), address_of(target), TILE)


def exp_seconds():
    """For one value, with every core working on a tile in its first cache."""

    def work(seed):
        _exponentials(fk.Gaussian(1.0).profile(), data.normal(TILE, 1, seed)[:, 0] ** 2, np.empty(TILE))

    with ThreadPoolExecutor(CORES) as pool:
        work(0)
        return measure.best(lambda: list(pool.map(work, range(CORES))))[0] / (CORES * TILES * TILE)


def blas_rate():
    A, B = data.normal(4000, 4000), data.normal(4000, 4000, 1)
    return 2 * 4000**3 / measure.best(partial(np.matmul, A, B))[0]


def passes():
    """Name, job, and the floating-point operations for a pair beside its `exp`."""
    for d in (3, 10, 50, 300, 784):
        X, Y, kernel = data.normal(ROWS, d), data.normal(ROWS, d, 1), fk.Gaussian(2 * d)
        for k in (1, 100) if d == 10 else (1,):
            job = partial(fk.kernel_matvec, X, data.normal(ROWS, k), Y, kernel=kernel)
            yield f"kernel_matvec, d = {d}" + f", {k} columns" * (k > 1), job, 2 * (d + k)
        if d in (10, 300):
            yield f"kernel_variance, d = {d}", partial(fk.kernel_variance, X, Y, kernel=kernel), 2 * d + 4


def run(only):
    rate, exp, rows = blas_rate(), exp_seconds(), []
    for name, job, operations in passes():
        if wanted(name, only):
            seconds, alone = (
                measure.best(timed, spend=2)[0] / ROWS**2 for timed in (job, partial(measure.within, job, threads=1))
            )
            limit = operations / rate + exp
            speed = [f"{1e9 * seconds:.3g} ns", f"{1e9 * limit:.3g} ns", f"{limit / seconds:.0%}"]
            scaling = [times(alone / seconds), verdict(alone / seconds >= 0.9 * CORES)]
            rows.append([name, *speed, verdict(limit / seconds >= 0.8), *scaling])
    header = ["Pass", "Time for a pair", "Limit", "Share", "Aim 80%", f"{CORES} threads", f"Aim {times(0.9 * CORES)}"]
    return (
        f"On all cores, BLAS reaches {rate / 1e9:.0f} GFLOP/s, and the vector `exp` alone takes {1e9 * exp:.3f} ns.\n"
        f"The limit for a pair is one `exp`, plus its multiply-adds at the BLAS rate. Gaussian kernel, "
        f"{ROWS:,} × {ROWS:,} pairs.\n\n{table(header, rows)}"
    )
