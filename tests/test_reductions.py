from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from properties import given, settings
from properties import strategies as st
from scipy.spatial.distance import cdist

import fastkern as fk
from fastkern import operators
from fastkern.linalg.products import add_lower_gram, add_product, matmul, subtract_product

EDGES = st.sampled_from([1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 127, 128, 129, 145, 255, 257])
SEEDS = st.integers(0, 2**32)


def check_all(kernel, X, Y, V):
    K = naive.kernel_matrix(kernel, X, Y)
    assert_allclose(fk.kernel_matrix(X, Y, kernel=kernel), K, rtol=0, atol=1e-12 * max(1, np.abs(K).max()))
    assert_allclose(fk.kernel_matvec(X, V, Y, kernel=kernel), K @ V, rtol=0, atol=1e-10 * np.abs(K @ V).max())
    entries = naive.off_diagonal(K) if Y is None else K
    assert_allclose(
        fk.kernel_variance(X, Y, kernel=kernel), entries.var() if entries.size else 0, rtol=1e-10, atol=1e-28
    )


@settings(max_examples=300)
@given(
    st.sampled_from([*naive.KERNELS, naive.laplacian]),
    EDGES,
    st.none() | EDGES,
    st.sampled_from([1, 2, 5, 40]),
    st.sampled_from([1, 2, 3, 4, 8, 9, 17, 25]),
    SEEDS,
)
def test_reductions_match_the_dense_twin(kernel, n, m, d, columns, seed):
    rng = np.random.default_rng(seed)
    X, Y = (None if rows is None else rng.normal(size=(rows, d)) / np.sqrt(d) for rows in (n, m))
    check_all(kernel, X, Y, rng.normal(size=(m or n, columns)))


@pytest.mark.parametrize("kernel", [fk.Gaussian(9.0), naive.laplacian])
@pytest.mark.parametrize(
    ("n", "m", "d", "columns"),
    [
        (2100, None, 2, 1),
        (900, None, 30, 5),
        (1500, 1100, 3, 2),
        (200, None, 3, 300),
        (40, 30, 3000, 1),
        (3, 9000, 70, 2),
        (100, 3000, 300, 9),
        (700, 500, 3, 300),
    ],
)
def test_passes_of_many_blocks(rng, kernel, n, m, d, columns):
    X, Y = (None if rows is None else rng.normal(size=(rows, d)) / d**0.5 for rows in (n, m))
    check_all(kernel, X, Y, rng.normal(size=(m or n, columns)))


@pytest.mark.parametrize("m", [None, 20])
def test_rows_too_wide_for_the_scratch_memory(rng, m):
    X, Y = (None if rows is None else rng.normal(size=(rows, 17_000)) for rows in (100, m))
    K = np.exp(-cdist(X, X if Y is None else Y, "sqeuclidean") / 3e4)
    assert_allclose(fk.kernel_matvec(X, K[0], Y, kernel=fk.Gaussian(3e4)), K @ K[0], rtol=1e-12)


@pytest.mark.parametrize("kernel", naive.RADIAL)
def test_rows_far_from_the_origin_keep_their_digits(rng, kernel):
    seconds = 1.7e9 + rng.uniform(0, 600, (300, 1))
    check_all(kernel.at(60.0**2), seconds, None, rng.normal(size=300))
    clusters = rng.normal(size=(300, 40)) * 0.1 + 1e6 * rng.integers(3, size=(300, 1))
    check_all(kernel, clusters, None, rng.normal(size=300))


@pytest.mark.parametrize("kernel", naive.RADIAL)
@pytest.mark.parametrize("shift", [0, 2, 5, 30])
def test_wide_rows_keep_their_digits_on_both_sides_of_the_switch_to_inner_products(rng, kernel, shift):
    X = (rng.normal(size=(150, 784)) * rng.choice([1e-7, 0.3, 1], (150, 1)) + shift) / 28
    check_all(kernel, X, None, rng.normal(size=150))
    check_all(kernel, X * 1.5, X[:40], rng.normal(size=40))
    assert_array_equal(fk.kernel_matrix(X, X, kernel=kernel).diagonal(), 1)


def test_exponential_is_accurate_over_its_whole_range():
    x = np.sqrt(np.concatenate([np.geomspace(1e-300, 700, 5000), [750, 1e5, 1e300]]))[:, None]
    found = fk.kernel_matrix(x, [[0.0]], kernel=fk.Gaussian(1.0))
    assert_allclose(found, np.exp(-x * x), rtol=1e-13)
    assert_allclose(fk.kernel_matrix(x, [[-1e-3], [1]], kernel=fk.Sigmoid()), np.tanh(x * [-1e-3, 1]), rtol=1e-14)


@pytest.mark.parametrize("bandwidth", [1e-3, 1e12])
def test_variance_keeps_its_digits_when_k_is_near_0_or_1(rng, bandwidth):
    X = rng.normal(size=(60, 6))
    scaled = -naive.off_diagonal(naive.squared_distances(X, X)) / bandwidth
    assert_allclose(
        fk.kernel_variance(X, kernel=fk.Gaussian(bandwidth)),
        (np.expm1 if bandwidth > 1 else np.exp)(scaled).var(),
        rtol=1e-10,
    )


@pytest.mark.parametrize(("n", "m", "d"), [(700, 900, 4), (3000, 4000, 300)])
def test_a_product_does_not_depend_on_its_batch(rng, n, m, d):
    X, Y, v, kernel = rng.normal(size=(n, d)), rng.normal(size=(m, d)), rng.normal(size=m), fk.Gaussian(0.75 * d)
    whole = fk.kernel_matvec(X, v, Y, kernel=kernel)
    assert whole.shape == (n,)
    for batch in (slice(301, 306), slice(200, 290)):
        assert_array_equal(fk.kernel_matvec(X[batch], v, Y, kernel=kernel), whole[batch])


def test_more_than_two_to_the_31_pairs():
    n = 66_000
    X = np.arange(n) % 2
    same = 2 * (n // 2) * (n // 2 - 1) / (n * (n - 1))
    assert_allclose(
        fk.kernel_variance(X, kernel=fk.Gaussian(1.0)), same * (1 - same) * (1 - np.exp(-1)) ** 2, rtol=1e-10
    )
    X = np.arange(n) % 4  # at distance 1 there are exactly as many pairs as at 2 and 3
    assert fk.median_bandwidth(X) == 1.5**2


@given(EDGES, st.sampled_from([1, 17, 1025, 2100]), EDGES, SEEDS)
def test_matrix_product_matches_numpy(n, depth, m, seed):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(depth, n)).T, rng.normal(size=(depth, 2 * m))[::-1, ::2]
    assert_allclose(matmul(A, B), A @ B, atol=1e-11)
    for change, sign in ((add_product, 1), (subtract_product, -1)):
        change((out := np.ones((n, m + 3)))[:, :m], A, B)
        assert_allclose(out, np.pad(sign * A @ B, [(0, 0), (0, 3)]) + 1, atol=1e-11)
    add_lower_gram(out := np.ones((n, n)), A)
    assert_allclose(np.tril(out), np.tril(1 + A @ A.T), atol=1e-10)


@pytest.mark.parametrize("columns", [1, 3, 5, 17, 32])
def test_a_tall_transposed_product_matches_numpy(rng, columns):
    A, B = rng.normal(size=(2100, 301))[:, :299], rng.normal(size=(2100, columns))
    assert_allclose(matmul(A.T, B), A.T @ B, atol=1e-11)
    subtract_product(out := np.ones((299, columns)), A.T, B)
    assert_allclose(out, 1 - A.T @ B, atol=1e-11)


def test_threads_change_no_bit_even_when_callers_compete_for_them(rng):
    X, V, kernel = rng.normal(size=(700, 20)), rng.normal(size=(700, 5)), fk.Gaussian(30.0)
    X[::97] *= 30  # some tiles are beyond the reach of inner products

    def answers(threads):
        with fk.options(threads=threads):
            found = [fk.kernel_matrix(X, Y, kernel=kernel) for Y in (None, X[:333])]
            found += [fk.kernel_matvec(X, V, Y, kernel=kernel) for Y in (None, X[::-1])]
            found += [fk.kernel_variance(X, Y, kernel=kernel) for Y in (None, X[:333])]
        return np.concatenate([np.ravel(part) for part in found])

    alone = answers(1)
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(lambda threads: np.array_equal(answers(threads), alone), [2, 2, 2, 5] * 40))


def test_a_stored_matrix_that_overflows_is_refused():
    X = np.array([[1e60], [1.0]])
    assert fk.kernel_matrix(X, kernel=fk.Polynomial(2, coef=0))[0, 0] == pytest.approx(1e240)
    with pytest.raises(ValueError, match="overflows"):
        fk.kernel_matrix(X, kernel=fk.Polynomial(3))


@pytest.mark.parametrize("kernel", [fk.Gaussian(2e-4), fk.Matern(2e-6, 2.5), fk.Laplacian(1e-3)])
@pytest.mark.parametrize("d", [1, 2])
def test_skipping_far_tiles_changes_no_sum(rng, kernel, d):
    X, V = rng.uniform(size=(2600, d)), rng.normal(size=(2600, 2)) * [1, 1e-30]
    Y = np.vstack([rng.uniform(size=(2300, d)), np.full((3, d), 1.15)])  # the last rows' sums are tiny, but not 0
    assert operators.Landmarks(kernel, X).skips
    for rows, others in ((X, None), (Y, X)):
        K = naive.kernel_matrix(kernel, rows, others)
        with fk.options(threads=3):
            found = fk.kernel_matvec(rows, V, others, kernel=kernel)
        assert (np.abs(found - K @ V) <= 1e-11 * (K @ np.abs(V))).all()
        with fk.options(threads=1):
            assert_array_equal(fk.kernel_matvec(rows, V, others, kernel=kernel), found)


@pytest.mark.parametrize("kind", [fk.Gaussian, fk.Matern, fk.Laplacian])
def test_a_bandwidth_for_each_column_rescales_the_columns(rng, kind):
    X, bandwidths = rng.normal(size=(40, 3)), np.array([0.5, 9.0, 2.0])
    expected = naive.kernel_matrix(kind(1.0), X / bandwidths ** (1 / kind.power))
    assert_allclose(fk.kernel_matrix(X, kernel=kind(bandwidths)), expected, rtol=1e-12)
    named = dict(zip("abc", X.T, strict=True))
    assert_allclose(fk.kernel_matrix(named, kernel=kind({"c": 2, "a": 0.5, "b": 9})), expected, rtol=1e-12)


@pytest.mark.parametrize(("n", "m"), [(20, 50), (50, 20)])
def test_a_kernel_that_is_not_symmetric_gets_its_arguments_in_order(rng, n, m):
    X, Y = rng.normal(size=(n, 2)), rng.normal(size=(m, 2))
    check_all(lambda A, B: np.exp(-naive.squared_distances(A, 2 * B)), X, Y, rng.normal(size=m))


def test_bandwidth_conventions():
    assert fk.Gaussian.from_gamma(0.25) == fk.Gaussian(4.0)
    assert fk.Gaussian.from_length_scale(3) == fk.Gaussian(18.0)


@pytest.mark.parametrize(("room", "held"), [(0, 0), (5000, 0), (41_700, 200 * 208), (90_000, 300 * 264 + 44 * 52)])
def test_an_operator_gives_the_same_product_however_much_of_k_it_stores(rng, room, held):
    X, V, kernel = rng.normal(size=(300, 400)), rng.normal(size=(300, 5)), fk.Gaussian(800.0)
    multiply = operators.KernelOperator(kernel, X, room, partly=True)
    assert multiply.size == held
    assert_allclose(multiply(V), naive.kernel_matrix(kernel, X) @ V, atol=1e-11)
