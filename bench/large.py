"""Ten million rows from a memory map, and two million on Dask workers."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import dask.array
import numpy as np
from distributed import Client, LocalCluster, wait

import fastkern as fk
from bench import data, measure
from bench.compare import close, wanted
from bench.report import duration, megabytes, table, times, verdict

MILLION, COLUMNS, LANDMARKS = 1_000_000, 10, 500
# Each job gives its row-sized result.
JOBS = {
    "nystrom_approx": lambda X, y: fk.nystrom_approx(X, 2, landmarks=LANDMARKS).scores,
    "krls": lambda X, y: fk.krls(X, y, kernel=fk.Gaussian("maxvar"), landmarks=LANDMARKS).fitted,
}


def write_rows(folder):
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (10 * MILLION, COLUMNS))
    for seed, block in enumerate(np.split(X, 10)):
        block[:] = data.points(MILLION, COLUMNS, seed)
    X.flush()
    np.save(folder / "y.npy", data.response(X).astype(np.float32))


def mapped(folder, rows):
    return [np.load(folder / name, mmap_mode="r")[:rows] for name in ("X.npy", "y.npy")]


def from_disk(name, folder):
    def job(rows):
        return JOBS[name](*mapped(folder, rows))

    (short, _), (long, result) = (measure.best(partial(job, rows)) for rows in (MILLION, 10 * MILLION))
    # Both results are projections, so over all the rows these two vectors must be at right angles.
    first, second = result.T if result.ndim == 2 else (result - result.mean(), mapped(folder, None)[1] - result)
    assert abs(first @ second) < 1e-3 * np.linalg.norm(first) * np.linalg.norm(second)
    working = measure.peak_rise(partial(job, 10 * MILLION), own_pages=True) - result.nbytes
    speed = [duration(short), duration(long), times(long / short), verdict(long <= 11 * short)]
    return [name, *speed, megabytes(working), verdict(working < 512e6)]


def scattered(client, values):
    parts = np.split(values, 8)
    chunks = [dask.array.from_delayed(future, parts[0].shape, values.dtype) for future in client.scatter(parts)]
    return dask.array.concatenate(chunks)


def on_workers(name, folder):
    X, y = map(np.array, mapped(folder, 2 * MILLION))
    with fk.options(threads=2):
        local, expected = measure.best(partial(JOBS[name], X, y))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=logging.CRITICAL
    )
    with cluster, Client(cluster) as client:
        chunked = [scattered(client, values) for values in (X, y)]

        def job():
            wait(result := JOBS[name](*chunked).persist())
            return result

        spread, result = measure.best(job)
        close(1e-6)(result.compute(), expected)
    speed = [duration(local), duration(spread), times(spread / local), verdict(spread <= 1.3 * local)]
    return [name, *speed]


def run(only):
    with tempfile.TemporaryDirectory() as name:
        write_rows(folder := Path(name))
        disk = [from_disk(name, folder) for name in JOBS if wanted(f"disk {name}", only)]
        workers = [on_workers(name, folder) for name in JOBS if wanted(f"dask {name}", only)]
    first = ["Job", "1 million rows", "10 million", "Ratio", "Aim 11×", "Memory beyond the result", "Aim 512 MB"]
    second = ["Job, 2 million rows", "Two local threads", "Two one-thread Dask workers", "Ratio", "Aim 1.3×"]
    return f"{table(first, disk)}\n\n{table(second, workers)}"
