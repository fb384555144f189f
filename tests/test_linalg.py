"""The linear algebra that NumPy lacks, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastkern as fk
from fastkern.linalg import student, vecchia
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.conjugate_gradients import conjugate_gradients
from fastkern.linalg.davidson import leading_eigenpairs, leading_of_matrix
from fastkern.linalg.descent import descend
from fastkern.linalg.eigh import graded_eigh
from fastkern.linalg.lanczos import lanczos
from fastkern.linalg.pivoting import random_pivots
from fastkern.linalg.triangle import Triangle


def with_spectrum(rng, values):
    vectors = np.linalg.qr(rng.normal(size=(len(values), len(values))))[0]
    return vectors * values @ vectors.T


@pytest.mark.parametrize("n", [1, 63, 64, 65, 200, 700])
@pytest.mark.parametrize("least", [0.1, 1e-6])
def test_cholesky_matches_lapack(rng, n, least):
    A, B = with_spectrum(rng, np.geomspace(1, least, n)), rng.normal(size=(n, 3))
    assert_allclose(Triangle.of(A).multiply(B), A @ B, atol=1e-13)
    factor = Cholesky(Triangle.of(A))
    assert_allclose(factor.lower(), np.linalg.cholesky(A), atol=1e-12)
    assert_allclose(A @ factor.solve(B), B, atol=1e-7)
    assert_allclose(factor.lower() @ factor.half_solve(np.eye(n)), np.eye(n), atol=1e-10)
    inverse = np.linalg.inv(A)
    assert_allclose(factor.inverse_diagonals(1.0, True), [np.diag(inverse), np.diag(inverse @ inverse)], rtol=1e-8)


def test_cholesky_refuses_an_indefinite_matrix(rng):
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(Triangle.of(with_spectrum(rng, np.linspace(1, -0.01, 200))))


def test_a_graded_gram_matrix_keeps_its_small_eigenvalues(rng):
    X = rng.normal(size=(50, 4)) * [1, 1e9, 1e-4, 1e3]
    singular = np.linalg.svd(X[:, [1, 3, 0, 2]], compute_uv=False)
    assert_allclose(graded_eigh(X.T @ X)[0], singular**2, rtol=1e-9)


@pytest.mark.parametrize(("neighbours", "tolerance"), [(704, 1e-5), (192, 0.02)])
def test_neighbour_blocks_approximate_the_inverse(rng, neighbours, tolerance):
    """With every earlier row as a neighbour they are exact, but for their float32."""
    X, V = rng.uniform(size=(700, 2)), rng.normal(size=(700, 3))
    A = fk.kernel_matrix(X, kernel=fk.Gaussian(0.002)) + 0.1 * np.eye(700)
    factor = vecchia.Vecchia(lambda rows: A[np.ix_(rows, rows)], vecchia.neighbourhoods(X, neighbours, rng), 700)
    inverse = np.linalg.inv(A)
    assert_allclose(factor.diagonal, inverse.diagonal(), rtol=tolerance)
    assert np.linalg.norm(factor.multiply(V) - inverse @ V) < tolerance * np.linalg.norm(inverse @ V)


SPECTRA = {
    "falling": 0.8 ** np.arange(300),
    "repeated": np.repeat(0.5 ** np.arange(60), 5),
    "one repeated far above the rest": np.append(np.full(12, 100.0), 0.9 ** np.arange(288)),
    "nearly repeated": np.repeat(0.5 ** np.arange(100), 3) * (1 + 1e-13 * np.arange(300)),
    "indefinite": (-0.8) ** np.arange(1, 301),
    "of low rank": np.append([3, 2, 1], np.zeros(297)),
    "steep": 0.05 ** np.arange(300),
    "on a floor": 1 + 0.7 ** np.arange(300),
    "crowded": np.linspace(1, 0.9, 300),
    "flat": np.ones(300),
    "zero": np.zeros(300),
}


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("count", [1, 4, 11, 70])
def test_leading_pairs_of_a_stored_matrix_miss_no_copy_of_an_eigenvalue(rng, name, count):
    spectrum = SPECTRA[name]
    size = np.abs(spectrum).max()
    for A in (with_spectrum(rng, spectrum), np.diag(spectrum)):
        for unit in (1.0, 1e-280, 1e280):
            values, vectors = leading_of_matrix(A * unit, count)
            values, vectors = values[:count] / unit, vectors[:, :count]
            assert_allclose(values, np.sort(spectrum)[::-1][:count], rtol=0, atol=1e-12 * size)
            assert_allclose(A @ vectors, vectors * values, rtol=0, atol=1e-11 * size)  # where the iteration stops
            assert_allclose(vectors.T @ vectors, np.eye(count), rtol=0, atol=1e-13)


def test_pivots_stop_at_the_rank_and_span_the_matrix(rng):
    F = rng.normal(size=(400, 130))
    A = F @ F.T
    pivots = random_pivots(lambda i, j: A[i][:, j], A.diagonal(), np.ones(400), 300, lambda *_: False, rng).rows
    assert 130 <= len(pivots) <= 132
    assert np.linalg.matrix_rank(F[pivots]) == 130


@pytest.mark.parametrize("gap", [0.0, 1e-9, 1e-7, 1e-5, 1e-3])
@pytest.mark.parametrize("copies", [1, 7, 8, 9, 20])
def test_a_chain_finds_every_copy_of_an_eigenvalue_or_gives_no_answer(rng, copies, gap):
    values = np.concatenate([[3.0], 2 - gap * np.arange(copies), 0.8 ** np.arange(599 - copies)])
    A = with_spectrum(rng, values)
    found = lanczos(lambda V: A @ V, rng.normal(size=(600, 8)), 25, 600, 1e-8)
    if found is None:
        assert copies >= 8
        assert gap < 1e-6
    else:
        assert_allclose(found.values, values[:25], rtol=1e-8)
        assert_allclose(A @ found.vectors, found.vectors * found.values, atol=1e-7)


def test_leading_eigenpairs_are_the_largest_not_the_biggest(rng):
    values = np.concatenate([[5, 4, 4, 3], np.linspace(2.5, -9, 296)])
    A = with_spectrum(rng, values)
    found, vectors, images = leading_eigenpairs(lambda V: A @ V, rng.normal(size=(300, 8)), 4, 32, 1e-9)
    assert_allclose(found, values[:4], rtol=1e-12)
    assert_allclose(images, vectors * found, atol=1e-8)
    with pytest.raises(fk.ConvergenceError, match="stopped converging"):
        leading_eigenpairs(lambda V: A @ V + rng.normal(0, 1e-3, V.shape), rng.normal(size=(300, 8)), 4, 32, 1e-9)


def test_conjugate_gradients_solve_or_say_that_they_stalled(rng):
    A, B = with_spectrum(rng, np.geomspace(1, 1e-3, 100)), rng.normal(size=(100, 3)) * [1, 0, 1]
    assert_allclose(A @ conjugate_gradients(lambda V: A @ V, lambda V: V, B, np.full(3, 1e-10)), B, atol=1e-9)
    A = with_spectrum(rng, np.geomspace(1, 1e-15, 100))
    with pytest.raises(fk.ConvergenceError, match="stalled"):
        conjugate_gradients(lambda V: A @ V, lambda V: V, B, np.full(3, 1e-10))


@pytest.mark.parametrize(("vertex", "expected"), [(-3.3, -3.3), (2.4, 2.4), (-9, -5), (9, 5)])
@pytest.mark.parametrize("start", [-5, 0, 4])
def test_descent_finds_a_vertex_or_stops_at_a_limit(vertex, expected, start):
    assert descend(lambda x: 0.05 * (x - vertex) ** 2, start, -5, 5) == pytest.approx(expected)


@pytest.mark.parametrize("df", [1, 2.5, 39, 1e4, 1e7])
def test_student_matches_scipy(df):
    for t in (0, 0.3, 1.7, 1.8, -4, 30):
        assert_allclose(student.two_sided_tail(t, df), 2 * stats.t.sf(abs(t), df), rtol=1e-6)
    for level in (0.5, 0.95, 0.9999):
        assert_allclose(student.critical_value(level, df), stats.t.isf((1 - level) / 2, df), rtol=1e-7)
