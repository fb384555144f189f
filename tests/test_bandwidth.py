import itertools

import cases
import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from properties import given
from properties import strategies as st
from scipy.spatial.distance import pdist

import fastkern as fk


@given(st.sampled_from([3, 5, 17, 129]), st.integers(1, 6), st.integers(0, 2**32))
def test_maxvar_is_the_global_maximum(n, d, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * rng.lognormal(0, 1.5, (n, 1))
    distances, found = pdist(X, "sqeuclidean"), fk.maxvar_bandwidth(X)
    assert_allclose(found.variance, np.exp(-distances / naive.maxvar(distances)).var(), rtol=1e-9)
    assert_allclose(found.variance, np.exp(-distances / found.bandwidth).var(), rtol=1e-9)


@pytest.mark.parametrize("kernel", naive.RADIAL)
def test_curve_matches_the_direct_variance(rng, kernel):
    X = rng.normal(size=(3500, 3))
    found = fk.maxvar_bandwidth(X, kernel=kernel)
    probes = found.bandwidth * np.array([0.01, 0.999, 1, 1.001, 100])
    direct = [fk.kernel_variance(X, kernel=kernel.at(probe)) for probe in probes]
    assert_allclose(found.variance_at(probes), direct, rtol=1e-9)
    assert np.argmax(direct) == 2


@pytest.mark.parametrize("scale", [1e-150, 1e-9, 1e-3, 7.0, 1e9, 1e150])
def test_bandwidths_scale_with_the_data(rng, scale):
    X = rng.normal(size=(200, 3))
    assert_allclose(fk.maxvar_bandwidth(X * scale).bandwidth, fk.maxvar_bandwidth(X).bandwidth * scale**2, rtol=1e-6)
    assert_allclose(fk.median_bandwidth(X * scale), fk.median_bandwidth(X) * scale**2, rtol=1e-12)


@pytest.mark.parametrize("shift", [0, 3, 60, 1e6])
def test_wide_rows_with_twins_and_near_twins_keep_the_whole_curve(rng, shift):
    X = rng.normal(size=(400, 41)) + shift * rng.normal(size=41)
    X[390:] = X[:10] + np.append(0, 0.1 ** np.arange(9))[:, None] * rng.normal(size=(10, 41))
    distances, bandwidths = pdist(X, "sqeuclidean"), np.geomspace(1e-16, 1e3, 60)
    expected = [np.exp(-distances / bandwidth).var() for bandwidth in bandwidths]
    assert_allclose(fk.maxvar_bandwidth(X).variance_at(bandwidths), expected, rtol=1e-9)
    with fk.options(memory=8):
        assert_allclose(fk.median_bandwidth(X), np.median(np.sqrt(distances[distances > 0])) ** 2, rtol=1e-14)


def test_every_peak_is_listed_and_bounds_choose_among_them():
    X = fk.Preprocessor.fit(data := cases.load("bw_multiscale").X).transform(data)
    assert_allclose(fk.maxvar_bandwidth(X).peaks, [0.0777725, 6.09244], rtol=1e-5)
    assert_allclose(fk.maxvar_bandwidth(X, bounds=(3, 100)).peaks, [6.09244], rtol=1e-5)
    with pytest.warns(fk.FastkernWarning, match="lower bound"):
        assert fk.maxvar_bandwidth(X, bounds=(0.2, 100)).bandwidth == 0.2


def test_a_flat_top_is_one_peak(rng):
    X = rng.normal(size=(200, 2)) + 1e9 * (np.arange(200) % 2)[:, None]
    found = fk.maxvar_bandwidth(X)
    assert len(found.peaks) == 1
    assert_allclose(found.variance, 99 / 199 * 100 / 199, rtol=1e-8)


def test_row_landmarks_leave_out_self_pairs_and_points_do_not(rng):
    X, rows = rng.normal(size=(100, 20)), np.arange(0, 100, 4)
    distances = naive.squared_distances(X, X[rows]).ravel()
    assert_allclose(fk.maxvar_bandwidth(X, rows).bandwidth, naive.maxvar(distances[distances > 0]), rtol=1e-6)
    assert_allclose(fk.maxvar_bandwidth(X, X[rows]).bandwidth, naive.maxvar(distances), rtol=1e-6)
    assert_allclose(fk.maxvar_bandwidth(X, 100).bandwidth, fk.maxvar_bandwidth(X).bandwidth, rtol=1e-7)
    assert fk.maxvar_bandwidth(X, 10, seed=1).bandwidth != fk.maxvar_bandwidth(X, 10).bandwidth


def test_ties_that_leave_no_peak_are_left_out():
    X = np.array(list(itertools.product([0.0, 1.0], repeat=2)) * 20)
    distances = pdist(X, "sqeuclidean")
    with pytest.warns(fk.FastkernWarning, match="zero distances were left out"):
        assert_allclose(fk.maxvar_bandwidth(X).bandwidth, naive.maxvar(distances[distances > 0]), rtol=1e-6)


@pytest.mark.parametrize("X", [[0.0, 0.3], [0.0, 0.3] * 20, [0.1, 0.4, 0.4]])
def test_a_single_distance_gives_its_square(X):
    with pytest.warns(fk.FastkernWarning, match="Only one distance"):
        assert_allclose(fk.maxvar_bandwidth(X).bandwidth, 0.09, rtol=1e-12)


@pytest.mark.parametrize("rule", [fk.maxvar_bandwidth, fk.median_bandwidth])
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[1.0, 2.0]], "only one row"),
        (np.ones((9, 2)), "identical"),
        (np.zeros((9, 2)), "identical"),
        (np.arange(9) * 1e-170, "too close"),
    ],
)
def test_no_distance_is_an_error(rule, X, cause):
    with pytest.raises(ValueError, match=cause):
        rule(X)


@given(st.sampled_from([2, 3, 4, 5, 50, 700, 3500]), st.sampled_from([None, 0, 1]), st.integers(0, 2**32))
def test_median_is_exact(n, decimals, seed):
    X = np.random.default_rng(seed).normal(size=(n, 2)) * 3
    X = X if decimals is None else X.round(decimals)
    distances = pdist(X)
    for memory in (1e9, 8):  # with no room to store the distances, they are narrowed down in passes
        with fk.options(memory=memory):
            assert_allclose(fk.median_bandwidth(X), np.median(distances[distances > 0]) ** 2, rtol=1e-14)
