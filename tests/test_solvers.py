import numpy as np
import pytest
from fastkern.linalg.eigenpairs import _by_lanczos, all_eigenpairs, dense_leading, in_eigenbasis, tridiagonal_form
from numpy.testing import assert_allclose
from scipy import stats

import fastkern as fk
from fastkern.engine import shifts
from fastkern.linalg import eigenpairs, student
from fastkern.linalg.cholesky import Cholesky, gram_diagonals
from fastkern.linalg.conjugate_gradients import conjugate_gradients
from fastkern.linalg.davidson import leading
from fastkern.linalg.descent import descend
from fastkern.linalg.pivoting import random_pivots


def with_spectrum(rng, values):
    vectors = np.linalg.qr(rng.normal(size=(len(values), len(values))))[0]
    return vectors * values @ vectors.T


@pytest.mark.parametrize("n", [1, 63, 64, 65, 200, 700])
@pytest.mark.parametrize("least", [0.1, 1e-6])
def test_cholesky_matches_lapack(rng, n, least):
    A, B = with_spectrum(rng, np.geomspace(1, least, n)), rng.normal(size=(n, 3))
    factor = Cholesky(A.copy())
    assert_allclose(factor.lower, np.linalg.cholesky(A), atol=1e-12)
    assert_allclose(A @ factor.solve(B), B, atol=1e-7)
    assert_allclose(factor.copy().into_inverse() @ factor.lower, np.eye(n), atol=1e-10)
    inverse = np.linalg.inv(A)
    assert_allclose(
        np.hstack(gram_diagonals(factor.into_inverse())).T, [np.diag(inverse), np.diag(inverse @ inverse)], rtol=1e-8
    )


def test_small_eigenproblems_match_lapack(rng):
    for n in (0, 1, 2, 3, 15, 16, 17, 100, 256):
        noise, rotation = rng.normal(size=(n, n)), np.linalg.qr(rng.normal(size=(n, n)))[0]
        spectra = [0.1 ** np.arange(n), np.arange(n) // 7 - 1.0, np.ones(n)]
        path = np.diag(np.abs(np.arange(n) - n // 2)) + np.eye(n, k=1) + np.eye(n, k=-1)  # has pairs that nearly tie
        special = [np.zeros((n, n)), np.ones((n, n)), np.eye(n)[::-1], np.diag(spectra[0]), path]
        for matrix in [noise + noise.T, *special, *((rotation * values) @ rotation.T for values in spectra)]:
            for unit in (1.0, 1e-290, 1e290):
                values, vectors = all_eigenpairs(np.tril(matrix) * unit + np.triu(noise, 1))
                tolerance = 1e-13 * np.abs(matrix).sum(axis=0).max(initial=0)
                assert_allclose(values / unit, np.linalg.eigvalsh(matrix)[::-1], rtol=0, atol=tolerance)
                assert_allclose(matrix @ vectors, vectors * (values / unit), rtol=0, atol=tolerance)
                assert_allclose(vectors.T @ vectors, np.eye(n), rtol=0, atol=1e-13)


@pytest.mark.parametrize("n", [1, 2, 17, 48, 49, 131])
@pytest.mark.parametrize("by_lapack", [False, True])
def test_shifted_solves_match_inverses(rng, n, by_lapack, monkeypatch):
    if by_lapack:
        monkeypatch.setattr(eigenpairs, "_LARGEST_SMALL", 0)
        monkeypatch.setattr(eigenpairs, "_LARGEST_REFLECTED", 0)
    values, B, steps = np.linspace(3, -0.5, n), rng.normal(size=(n, 3)), np.geomspace(0.6, 50, 19)
    T, padded = tridiagonal_form(matrix := with_spectrum(rng, values))
    Q, inverses = padded[:, :n], np.linalg.inv(matrix + steps[:, None, None] * np.eye(n))
    assert_allclose(shifts.eigenvalue_range(T), [min(values[-1], 0), 3], atol=1e-11)
    assert_allclose(shifts.inverse_diagonals(T, steps, padded), np.einsum("sii->is", inverses), rtol=1e-11)
    assert_allclose(Q.T @ shifts.solve(T, steps, Q @ B).swapaxes(0, 1), inverses @ B, atol=1e-11)


@pytest.mark.parametrize("n", [1, 5, 150])
def test_coordinates_in_the_eigenbasis_give_a_function_of_the_matrix(rng, n):
    matrix, B = with_spectrum(rng, np.arange(n) // 3 / 10), rng.normal(size=(n, 20))
    values, coordinates = in_eigenbasis(matrix, B)
    assert_allclose(
        coordinates.T / (1 + values) @ coordinates, B.T @ np.linalg.solve(matrix + np.eye(n), B), atol=1e-11
    )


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
    for A in (with_spectrum(rng, spectrum), np.diag(spectrum)):
        for unit in (1.0, 1e-280, 1e280):
            values, vectors = dense_leading(A * unit, count)
            tolerance = 1e-12 * np.abs(spectrum).max()
            assert_allclose(values / unit, np.sort(spectrum)[::-1][:count], rtol=0, atol=tolerance)
            assert_allclose(A @ vectors, vectors * (values / unit), rtol=0, atol=tolerance)
            assert_allclose(vectors.T @ vectors, np.eye(count), rtol=0, atol=1e-13)
    if count < 70 and name in ("falling", "repeated", "indefinite", "on a floor"):
        assert _by_lanczos(A, count, 150) is not None


def test_pivots_stop_at_the_rank_and_span_the_matrix(rng):
    F = rng.normal(size=(400, 130))
    A = F @ F.T
    pivots = random_pivots(lambda i, j: A[i][:, j], A.diagonal(), np.ones(400), 300, 0.0, rng)
    assert 130 <= len(pivots) <= 132
    assert np.linalg.matrix_rank(F[pivots]) == 130


def test_leading_eigenpairs_are_the_largest_not_the_biggest(rng):
    values = np.concatenate([[5, 4, 4, 3], np.linspace(2.5, -9, 296)])
    A = with_spectrum(rng, values)
    found, vectors, images = leading(lambda V: A @ V, rng.normal(size=(300, 8)), 4, 32, 1e-9, lambda: 0.0)
    assert_allclose(found, values[:4], rtol=1e-12)
    assert_allclose(images, vectors * found, atol=1e-8)
    with pytest.raises(fk.ConvergenceError, match="did not converge"):
        leading(lambda V: A @ V, rng.normal(size=(300, 8)), 4, 32, 1e-9, lambda: 0.0, passes=3)


def test_conjugate_gradients_solve_or_say_that_they_stalled(rng):
    A, B = with_spectrum(rng, np.geomspace(1, 1e-3, 100)), rng.normal(size=(100, 3)) * [1, 0, 1]
    assert_allclose(A @ conjugate_gradients(lambda V: A @ V, lambda V: V, B, np.full(3, 1e-10)), B, atol=1e-9)
    A = with_spectrum(rng, np.geomspace(1, 1e-15, 100))
    with pytest.raises(fk.ConvergenceError, match="stalled"):
        conjugate_gradients(lambda V: A @ V, lambda V: V, B, np.full(3, 1e-10))


@pytest.mark.parametrize(
    ("vertex", "expected"), [(-3.3, (-3.3, None)), (2.4, (2.4, None)), (-9, (-5, "lower")), (9, (5, "upper"))]
)
def test_descent_finds_a_vertex_or_names_the_limit(vertex, expected):
    position, limit = descend(
        lambda x: (0.05 * (x - vertex) ** 2 if abs(x) <= 5 else np.inf, np.zeros(1)), lambda _: False, 5
    )
    assert (pytest.approx(position), limit) == expected


@pytest.mark.parametrize("df", [1, 2.5, 39, 1e4, 1e7])
def test_student_matches_scipy(df):
    for t in (0, 0.3, 1.7, 1.8, -4, 30):
        assert_allclose(student.two_sided_tail(t, df), 2 * stats.t.sf(abs(t), df), rtol=1e-6)
    for level in (0.5, 0.95, 0.9999):
        assert_allclose(student.critical_value(level, df), stats.t.isf((1 - level) / 2, df), rtol=1e-7)
