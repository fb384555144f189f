"""Rows on disk, in sparse form or on a cluster give the answers of rows in memory."""

import logging
import os
import pickle
import time
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from cases import assert_close
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastkern as fk
from fastkern.engine import buffers

KERNEL = fk.Gaussian(4.0)
MAXVAR = fk.Gaussian("maxvar")
UNEVEN = ((700, 0, 1, 1499, 0, 800), (3, 1))


pytestmark = pytest.mark.filterwarnings(r"ignore:The \d+ landmarks limit this fit")


def problem(n):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, 4)) * (rng.random((n, 4)) < 0.8)).astype(np.float32)
    X[:, 3] = rng.integers(3, size=n)
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 3] + rng.normal(0, 0.3, n), rng.uniform(1, 2, n)


def landmark_results(X, y, weights, landmarks):
    settings = {"kernel": MAXVAR, "landmarks": landmarks, "preprocess": "robust", "categorical": [3]}
    model, fit = fk.nystrom_approx(X, 3, **settings), fk.krls(X, y, weights=weights, **settings)
    effects = fit.average_effects()
    by_row = [model.scores, model.project(X), fit.fitted, fit.residuals, fit.predict(X), fit.predict_se(X)]
    by_row += [fit.marginal_effects()["x3[2]"], model.preprocessor.transform(X)]
    small = [fk.maxvar_bandwidth(X, landmarks).bandwidth, model.explained_variance_ratio, model.project_vars(X)]
    return by_row, [*small, fit.r2, fit.loo_mse, effects.estimate, effects.std_error]


def assert_all_close(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, 1e-9)


@pytest.fixture(params=["memmap", "hdf5", "zarr", "csr", "coo"])
def stored(request, tmp_path):
    def memmap(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r+")

    with h5py.File(tmp_path / "X.h5", "w") as file:
        yield {
            "memmap": memmap,
            "hdf5": lambda X: file.create_dataset("X", data=X),
            "zarr": lambda X: zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(5000, 4)),
            "csr": sparse.csr_array,
            "coo": sparse.coo_matrix,
        }[request.param]


def test_stored_rows_stream_and_are_not_copied_whole(stored):
    X, y, weights = problem(12_000)
    source = stored(X)
    expected = landmark_results(X, y, weights, 40)
    with fk.options(memory=300_000):  # less than one dense copy
        with pytest.raises(MemoryError, match="dense float64 copy of X needs 384 kB"):
            fk.kernel_variance(source, kernel=KERNEL)
        with pytest.raises(MemoryError, match="needs"):
            fk.kernel_pca(source)
        with pytest.raises(MemoryError, match="needs"):
            fk.krls(source, y, method="exact")
        found, streamed = landmark_results(source, y, weights, X[:40]), landmark_results(source, y, weights, 40)
    for part, wanted in zip(found, landmark_results(X, y, weights, X[:40]), strict=True):
        assert_all_close(part, wanted)
    assert_allclose(streamed[1][1], expected[1][1], rtol=0.05)


def test_the_other_functions_take_stored_rows_too(stored):
    X, y, _ = problem(300)
    source = stored(X)
    assert fk.median_bandwidth(source) == fk.median_bandwidth(X)
    assert_array_equal(fk.kernel_matvec(source, y, kernel=KERNEL), fk.kernel_matvec(X, y, kernel=KERNEL))
    assert_array_equal(fk.kernel_pca(source).scores, fk.kernel_pca(X).scores)
    assert_array_equal(fk.krls(source, y).fitted, fk.krls(X, y).fitted)


def test_a_file_that_changes_under_a_model_is_noticed(tmp_path):
    X, y, _ = problem(12_000)
    np.save(tmp_path / "X.npy", X)
    source = np.load(tmp_path / "X.npy", mmap_mode="r+")
    with fk.options(memory=1e6):
        fit = fk.krls(source, y, landmarks=30)
    fit.save(tmp_path / "fit.npz")
    expected = fit.average_effects().estimate
    errors = fit.predict_se(X[:3])
    source[[5, 9000]] = source[[9000, 5]]
    assert_array_equal(fit.predict_se(X[:3]), errors)  # it reads no training rows
    with pytest.raises(ValueError, match="X has changed"):
        fit.average_effects()
    assert_allclose(fit.predict(X), fit.fitted)
    assert_allclose(fk.load(tmp_path / "fit.npz").average_effects().estimate, expected)


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("lazy_y", [False, True])
def test_models_on_a_cluster(client, lazy_y):
    X, y, weights = problem(3000)
    aligned = [da.from_array(values, chunks=1100) if lazy_y else values for values in (y, weights)]
    landmarks = np.arange(0, 3000, 60) if lazy_y else X[:50]
    by_row, small = landmark_results(da.from_array(X, chunks=UNEVEN), *aligned, landmarks)
    expected = landmark_results(X, y, weights, landmarks)
    assert all(isinstance(values, da.Array) for values in by_row)
    assert_all_close(da.compute(*by_row), expected[0])
    assert_all_close(small, expected[1])


def test_defaults_and_the_remaining_methods_on_a_cluster(client, tmp_path):
    X, y, _ = problem(3000)
    lazy, groups = da.from_array(X, chunks=UNEVEN), np.arange(3000) % 35
    model, local = (fk.nystrom_approx(rows, landmarks=60) for rows in (lazy, X))
    assert_all_close([model.components, model.reconstruct(lazy[:9])], [local.components, local.reconstruct(X[:9])])
    fit, local = (fk.krls(rows, y, kernel=MAXVAR, landmarks=60) for rows in (lazy, X))
    assert_close(fit.average_effects(cluster=groups).std_error, local.average_effects(cluster=groups).std_error, 1e-8)
    fit.save(tmp_path / "fit.npz")
    assert str(fk.load(tmp_path / "fit.npz").summary()) == str(fit.summary())
    assert_close(pickle.loads(pickle.dumps(fit)).predict(X), fit.fitted, 1e-12)
    assert fk.krls(lazy[:600], y[:600]).method == "nystrom"
    assert_allclose(*(fk.krls(rows, y, landmarks=60).kernel.bandwidth for rows in (lazy, X)))
    assert_close(fk.krls(lazy[:200], y[:200], method="exact").fitted, fk.krls(X[:200], y[:200]).fitted, 1e-7)
    assert_close(fk.kernel_pca(lazy[:200]).scores, fk.kernel_pca(X[:200]).scores, 1e-9)


def test_exact_reductions_on_a_cluster(client):
    X, y, _ = problem(3000)

    def results(rows):
        return [
            fk.kernel_matvec(rows, y, kernel=KERNEL),
            fk.kernel_matvec(rows, X[:70], X[:70], kernel=KERNEL),
            fk.kernel_matvec(X[:70], rows, rows, kernel=KERNEL),
            fk.kernel_variance(rows, kernel=KERNEL),
            fk.kernel_variance(rows[:900], rows, kernel=KERNEL),
            fk.maxvar_bandwidth(rows).bandwidth,
            fk.median_bandwidth(rows),
        ]

    found = results(da.from_array(X, chunks=UNEVEN))
    assert all(isinstance(values, da.Array) for values in found[:3])
    assert_all_close(found, results(X))


def test_a_bad_value_on_a_cluster_is_located(client):
    X = problem(3000)[0]
    X[2500, 1] = np.nan
    with pytest.raises(ValueError, match="row 2500, column 1"):
        fk.nystrom_approx(da.from_array(X, chunks=UNEVEN))


def test_tasks_take_one_thread_and_stay_off_the_client(client):
    def kernel(A, B):
        if os.getpid() == caller:
            assert max(len(A), len(B)) <= 1000  # a sample, whatever the number of rows
        else:
            assert fk.settings.thread_count() == 1
        return A @ B.T

    X, caller = problem(3000)[0], os.getpid()
    model = fk.nystrom_approx(da.from_array(X, chunks=UNEVEN), kernel=kernel, landmarks=X[:50], center=False)
    assert_allclose(model.sdev, np.linalg.svd(X.astype(float), compute_uv=False)[:2])


def test_unit_weights_stay_off_the_graph(client):
    X = da.random.default_rng(0).normal(size=(2_000_000, 2), chunks=(500_000, 2))
    # Dask warns when a graph carries 10 MB, and warnings are errors here.
    fit = fk.krls(X, X[:, 0], kernel=fk.Linear(), landmarks=np.eye(2), penalty=1.0)
    assert_allclose(fit.predict([3.0, 1.0]), [3.0], rtol=1e-5)


def test_recycled_memory_is_never_in_use():
    with buffers.recycling():
        view = (first := buffers.zeros((200, 100)))[3:].T
        address = first.ctypes.data
        del first
        assert not np.shares_memory(view, buffers.empty((200, 100)))
        view[:] = 1.0
        del view
        again = buffers.zeros((100, 200))
    assert again.ctypes.data == address
    assert not again.any()


def test_a_worker_killed_part_way_changes_nothing(client, tmp_path):
    X, y, _ = problem(3000)

    def die_on_the_fifth_read(chunk):
        if len(chunk) == 1499:
            with open(tmp_path / "reads", "ab") as file:
                file.write(b".")
                if file.tell() == 5:
                    file.flush()
                    Path(tmp_path / "killed").touch()
                    time.sleep(0.05)
                    os._exit(1)
        return chunk

    lazy = da.from_array(X, chunks=(UNEVEN[0], 4)).map_blocks(die_on_the_fifth_read, meta=X[:0])
    fit, local = (fk.krls(rows, y, kernel=MAXVAR, landmarks=X[:50]) for rows in (lazy, X))
    assert (tmp_path / "killed").exists()
    assert_all_close([fit.fitted, fit.loo_mse], [local.fitted, local.loo_mse])
    client.wait_for_workers(2)
