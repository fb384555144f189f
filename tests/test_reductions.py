import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastkern as fk
from fastkern.engine.dense import matmul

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
    ],
)
def test_passes_of_many_blocks(rng, kernel, n, m, d, columns):
    X, Y = (None if rows is None else rng.normal(size=(rows, d)) / d**0.5 for rows in (n, m))
    check_all(kernel, X, Y, rng.normal(size=(m or n, columns)))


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


def test_a_product_does_not_depend_on_its_batch(rng):
    X, Y, v = rng.normal(size=(700, 4)), rng.normal(size=(900, 4)), rng.normal(size=900)
    whole = fk.kernel_matvec(X, v, Y, kernel=fk.Gaussian(3.0))
    assert whole.shape == (700,)
    assert_array_equal(fk.kernel_matvec(X[301:306], v, Y, kernel=fk.Gaussian(3.0)), whole[301:306])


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


def test_bandwidth_conventions():
    assert fk.Gaussian.from_gamma(0.25) == fk.Gaussian(4.0)
    assert fk.Gaussian.from_length_scale(3) == fk.Gaussian(18.0)
