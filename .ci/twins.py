"""Checks an installed fastkern against dense NumPy. It needs nothing but Numba and NumPy beside it."""

import platform
import sys
import tempfile
import warnings
from pathlib import Path

import numba
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import fastkern as fk
from fastkern.arrays import SparseRows
from fastkern.engine.simd import LANES

warnings.simplefilter("error")
rng = np.random.default_rng(0)
X, WIDE = rng.normal(size=(403, 5)), rng.normal(size=(211, 70)) * (rng.random((211, 70)) < 0.1)
y = np.sin(X[:, 0]) + 2 * X[:, 1] + rng.normal(0, 0.3, len(X))


def distances(A, power=2):
    return sum(np.abs(a[:, None] - a) ** power for a in A.T)


def reductions():
    for A, given in ((X, X), (WIDE, WIDE), (WIDE, SparseRows.from_dense(WIDE))):
        D, G, a = distances(A), A @ A.T, np.sqrt(0.3 * distances(A))
        for kernel, K in [
            (fk.Gaussian(10.0), np.exp(-D / 10)),
            (fk.Matern(10.0), (1 + a) * np.exp(-a)),
            (fk.Laplacian(10.0), np.exp(-distances(A, 1) / 10)),
            (fk.Polynomial(3, 0.1), (0.1 * G + 1) ** 3),
            (fk.Sigmoid(0.1, 0.1), np.tanh(0.1 * G + 0.1)),
        ]:
            assert_allclose(fk.kernel_matrix(given, kernel=kernel), K, rtol=1e-11, atol=1e-12)
            assert_allclose(fk.kernel_variance(given, kernel=kernel), K[np.triu_indices(len(K), 1)].var(), rtol=1e-10)
            for V in (rng.normal(size=len(A)), rng.normal(size=(len(A), 7))):
                assert_allclose(fk.kernel_matvec(given, V, kernel=kernel), K @ V, rtol=1e-9, atol=1e-9)


def bandwidths():
    pairs, found = distances(X)[np.triu_indices(len(X), 1)], fk.maxvar_bandwidth(X).bandwidth
    below, at, above = (np.exp(-pairs / (found * factor)).var() for factor in (0.9999, 1, 1.0001))
    assert below < at > above
    assert_allclose(fk.median_bandwidth(X), np.median(np.sqrt(pairs)) ** 2, rtol=1e-12)


def pca():
    for A in (X, WIDE):
        K = np.exp(-distances(A) / 8)
        low_rank = K[:, :60] @ np.linalg.solve(K[:60, :60], K[:60])
        for model, M in (
            (fk.kernel_pca(A, 4, kernel=fk.Gaussian(8.0)), K),
            (fk.nystrom_approx(A, 4, kernel=fk.Gaussian(8.0), landmarks=range(60)), low_rank),
        ):
            centred = M - M.mean(axis=0) - M.mean(axis=1)[:, None] + M.mean()
            assert_allclose(model.eigenvalues, np.linalg.eigvalsh(centred)[:-5:-1], rtol=1e-8)
            assert_allclose(model.project(A), model.scores, atol=1e-9)


def regression():
    fit = fk.krls(X, y, kernel=fk.Gaussian(20.0), preprocess="none")
    K = np.exp(-distances(X) / 20)
    inverse = np.linalg.inv(K + fit.penalty * np.eye(len(X)))
    dual = inverse @ (y - y.mean())
    assert_allclose(fit.fitted, y.mean() + K @ dual, atol=1e-7)
    assert_allclose(fit.loo_mse, np.mean((dual / inverse.diagonal()) ** 2), rtol=1e-6)
    slopes = [(-0.1 * (x[:, None] - x) * K @ dual).mean() for x in X.T]
    assert_allclose(fit.average_effects(debias=False).estimate, slopes, atol=1e-7)
    for model in (fit, fk.krls(X, y, landmarks=120)):
        print(model)
        assert abs(model.summary(cluster=np.arange(len(X)) % 40).effects.estimate[1] - 2) < 0.1
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):  # the second replaces the first
                model.save(Path(folder, "model.npz"))
            assert_array_equal(fk.load(Path(folder, "model.npz")).predict(X), model.predict(X))


def narrow_kernel():
    t, noise = rng.uniform(size=5200), rng.normal(size=5200)
    dual = fk.krls(t, noise, kernel=fk.Gaussian(1e-6), penalty=0.1, preprocess="none", center=False).dual_coefficients
    assert_allclose(np.exp(-1e6 * (t[:99, None] - t) ** 2) @ dual + 0.1 * dual[:99], noise[:99], atol=1e-6)


def threads():
    A, found = rng.normal(size=(1200, 20)), []
    for count in (1, 2, 5):
        with fk.options(threads=count):
            product = fk.kernel_matvec(A, A[:, :2], kernel=fk.Gaussian(40.0))
            found.append(np.append(product, fk.maxvar_bandwidth(A).bandwidth))
        assert_array_equal(found[-1], found[0])


for check in (reductions, bandwidths, pca, regression, narrow_kernel, threads):
    check()
print(
    f"The twins agree on {sys.platform} {platform.machine()} with {64 * LANES}-bit vectors, "
    f"Python {platform.python_version()}, numba {numba.__version__} and numpy {np.__version__}"
)
