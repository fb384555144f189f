import warnings
from functools import partial

import cases
import naive
import numpy as np
import pytest
from cases import assert_close
from numpy.testing import assert_allclose, assert_array_equal
from properties import given
from properties import strategies as st
from scipy.optimize import minimize
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, KernelPCA

import fastkern as fk
from fastkern.pca.exact import dense_eigenpairs, iterated_eigenpairs

FITS = {
    "exact": fk.kernel_pca,
    "orthogonal": fk.nystrom_approx,
    "double": lambda *args, **options: fk.nystrom_approx(*args, method="double", **options),
    "standard": lambda *args, **options: fk.nystrom_approx(*args, method="standard", **options),
}
every_method = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


@pytest.fixture
def X(rng):
    return rng.normal(size=(300, 4)) * [2, 1.5, 1, 0.5]


@given(
    st.sampled_from([*naive.DEFINITE, naive.laplacian]),
    st.sampled_from([20, 129, 450]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_exact_and_all_landmarks_match_the_dense_twin(kernel, n, center, seed):
    X = np.random.default_rng(seed).normal(size=(n, 4)) * [1.5, 1, 0.7, 0.5]
    K = naive.kernel_matrix(kernel, X)
    values, scores = naive.pca(K, 3, center)
    for model in (
        fk.kernel_pca(X, 3, kernel=kernel, center=center),
        fk.nystrom_approx(X, 3, kernel=kernel, center=center, landmarks=range(n)),
    ):
        assert_allclose(model.eigenvalues, values, rtol=1e-8)
        assert_close(model.scores, scores, 1e-6)
        assert_allclose(model.explained_variance_ratio, values / np.trace(naive.centred(K) if center else K), rtol=1e-8)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("kernel", [fk.Gaussian(4.0), fk.Sigmoid(0.2, 0.1), naive.laplacian])
def test_the_two_routes_agree(X, kernel, center):
    dense, dense_means = dense_eigenpairs(kernel, X, center)
    iterated, means = iterated_eigenpairs(kernel, X, center, 4, not isinstance(kernel, fk.Sigmoid), 0)
    assert_allclose(iterated.values, dense.values[:4], rtol=1e-10)
    assert_allclose(np.abs(iterated.vectors.T @ dense.vectors[:, :4]), np.eye(4), atol=1e-6)
    assert_allclose(means, dense_means, atol=1e-13)


def test_an_evenly_spaced_line_whose_eigenvalues_crowd():
    x = np.arange(1000.0)[:, None]
    expected = naive.pca(naive.kernel_matrix(fk.Gaussian(2.0), x), 2)[0]
    assert_allclose(fk.kernel_pca(x, 2, kernel=fk.Gaussian(2.0)).eigenvalues, expected, rtol=1e-9)


def test_standardised_scores_and_residuals(X):
    model = fk.kernel_pca(X, 3, preprocess="standardize")
    assert_allclose(np.cov(model.std_scores.T), np.eye(3), atol=1e-7)
    assert_allclose(model.residuals(X[:9]), X[:9] - model.reconstruct(X[:9]))


def test_a_callable_is_evaluated_once_for_each_pair(rng):
    X, pairs = rng.normal(size=(3000, 2)), []

    def kernel(A, B):
        pairs.append(len(A) * len(B))
        return naive.laplacian(A, B)

    for fit in (partial(fk.kernel_pca, X, 5), partial(fk.krls, X, X[:, 0], penalty=0.1)):
        pairs.clear()
        fit(kernel=kernel)
        assert 1 < sum(pairs) / (3000**2 / 2) < 1.1  # the blocks on the diagonal are whole


def test_exact_matches_scikit_learn(rng):
    X = rng.normal(size=(2000, 6))
    with fk.options(memory=4e6):  # forces restarts
        model = fk.kernel_pca(X, 10)
    peer = KernelPCA(10, kernel="rbf", gamma=1 / model.kernel.bandwidth, eigen_solver="dense")
    assert_allclose(model.scores, peer.fit_transform(X), atol=1e-6)
    assert_allclose(model.eigenvalues, peer.eigenvalues_, rtol=1e-8)


# In one dimension, merely reordering the landmarks moves the twin's own eighth eigenvalue by 1e-5.
@pytest.mark.parametrize(("d", "bandwidth", "k"), [(1, 2.0, 5), (2, 4.0, 8), (4, 80.0, 8), (12, 20.0, 8)])
@pytest.mark.parametrize("sampling", ["pivoted", "uniform", "kmeans"])
def test_orthogonal_matches_the_dense_nystrom_twin(rng, d, bandwidth, k, sampling):
    X = rng.normal(size=(12_000, d))
    model = fk.nystrom_approx(X, 8, kernel=fk.Gaussian(bandwidth), landmarks=250, sampling=sampling)
    features = naive.features(model.kernel, X, model.landmarks)
    assert_allclose(model.approximation_error, 1 - np.sum(features**2) / len(X), rtol=1e-4, atol=1e-8)
    assert_allclose(
        model.eigenvalues[:k], np.linalg.svd(features - features.mean(axis=0), compute_uv=False)[:k] ** 2, rtol=1e-6
    )
    assert_allclose(model.components.T @ model.components, np.eye(8), atol=1e-6)


@every_method
def test_ratios_are_against_the_true_trace(rng, fit):
    X = rng.normal(size=(2500, 8))
    model = fit(X, 3) if fit is fk.kernel_pca else fit(X, 3, landmarks=30)
    trace = np.trace(naive.centred(naive.kernel_matrix(model.kernel, X)))
    assert_allclose(model.explained_variance_ratio, model.eigenvalues / trace, rtol=2e-3)


def test_centred_standard_method_follows_its_formula(X):
    Z, kernel = X[:40], fk.Gaussian(9.0)
    W, C = naive.kernel_matrix(kernel, Z), naive.kernel_matrix(kernel, X, Z)
    values, vectors = np.linalg.eigh(naive.centred(W))
    scores = (C - C.mean(axis=1)[:, None] - W.mean(axis=0) + W.mean()) @ vectors[:, :-4:-1] / np.sqrt(values[:-4:-1])
    model = fk.nystrom_approx(X, 3, kernel=kernel, landmarks=Z, method="standard")
    assert_allclose(model.eigenvalues, values[:-4:-1] * 300 / 40, rtol=1e-10)
    assert_close(np.abs(model.scores), np.abs(scores), 1e-9)


@every_method
def test_projection_and_truncation(X, rng, fit):
    fit = partial(fit, rank=40) if fit is FITS["double"] else fit  # its default rank depends on ncomp
    model = fit(X, 4, preprocess="standardize")
    assert_allclose(model.project(X), model.scores, atol=1e-12)
    assert_array_equal(model.project(X[7]), model.project(X)[7:8])
    short, direct = model.truncate(2), fit(X, 2, preprocess="standardize")
    assert short.shape == (300, 2)
    assert_array_equal(short.project(X), model.project(X)[:, :2])
    assert_allclose(short.reconstruct(X[:9]), direct.reconstruct(X[:9]), atol=1e-5)
    assert_allclose(short.inverse_project(short.scores[:9]), short.reconstruct(X[:9]), atol=1e-6)
    Y = rng.normal(size=(300, 5)) + 3
    assert_allclose(short.project_vars(Y), (Y - Y.mean(axis=0)).T @ short.scores / short.sdev**2 / 299, rtol=1e-9)


@every_method
def test_ncomp_as_a_share(X, fit):
    ratios = fit(X, 0.9).explained_variance_ratio
    assert ratios[:-1].sum() < 0.9 <= ratios.sum()


@pytest.mark.parametrize("fit", [fk.kernel_pca, fk.nystrom_approx])
def test_signs_survive_ties(rng, fit):
    x = np.linspace(-1, 1, 41)
    model = fit(x, 3)
    for _ in range(8):
        assert_allclose(fit(rng.permutation(x), 3).project(x), model.scores, atol=1e-6)


@pytest.mark.parametrize("fit", [fk.kernel_pca, fk.nystrom_approx])
@pytest.mark.parametrize("shift", [0, 1e7])
def test_linear_kernel_is_ordinary_pca(X, fit, shift):
    model, peer = fit(X + shift, 2, kernel=fk.Linear()), PCA(2).fit(X)
    assert_allclose(model.explained_variance_ratio, peer.explained_variance_ratio_, rtol=1e-7)
    assert_allclose(model.reconstruct(X + shift) - shift, peer.inverse_transform(peer.transform(X)), atol=1e-6)


@pytest.mark.parametrize("kernel", [fk.Gaussian(), fk.Matern(nu=0.5), fk.Matern(nu=2.5)])
def test_pre_images_follow_shifts_and_units(X, kernel):
    plain = fk.kernel_pca(X, 6, kernel=kernel).reconstruct(X[:40])
    moved = fk.kernel_pca(X * 1e3 + 1e6, 6, kernel=kernel).reconstruct(X[:40] * 1e3 + 1e6)
    assert_allclose((moved - 1e6) / 1e3, plain, atol=1e-4)
    assert np.mean((plain - X[:40]) ** 2) < 0.35 * X.var()


@pytest.mark.parametrize("kernel", [fk.Gaussian(9.0), fk.Matern(9.0, 1.5)])
def test_pre_images_are_where_a_general_optimiser_ends(X, kernel):
    model = fk.kernel_pca(X, 5, kernel=kernel)
    targets = model.scores[:20] @ (model.components / model.sdev).T + 1 / len(X)
    for found, target in zip(model.reconstruct(X[:20]), targets, strict=True):

        def loss(point, target=target):
            return -naive.kernel_matrix(kernel, point[None], X)[0] @ target

        assert_allclose(found, minimize(loss, found + 0.05, jac="3-point", tol=1e-10).x, atol=1e-6)


def test_denoising_digits_beats_linear_pca(rng):
    clean = rng.permutation(load_digits().data) / 16
    noisy = clean + rng.normal(0, 0.25, clean.shape)
    train, test = noisy[:1400], noisy[1400:]
    peers = (PCA(rank).fit(train) for rank in range(4, 40))
    linear = min(np.mean((peer.inverse_transform(peer.transform(test)) - clean[1400:]) ** 2) for peer in peers)
    assert np.mean((fk.nystrom_approx(train, 32).reconstruct(test) - clean[1400:]) ** 2) < linear


def test_default_landmarks_find_a_small_far_cluster(rng):
    X = np.vstack([rng.normal(size=(4975, 2)), rng.normal(size=(25, 2)) * 0.3 + 30])
    assert sum((fk.nystrom_approx(X, landmarks=100, seed=seed).landmarks > 20).any() for seed in range(100)) >= 99


def test_float32_with_repeats_gives_the_float64_answer(rng):
    X = rng.normal(size=(200, 5)).astype(np.float32)[rng.integers(200, size=3000)]
    exact = fk.kernel_pca(X.astype(float), 5)
    model = fk.nystrom_approx(X, 5)
    assert len(model.landmarks) == 200
    assert_close(model.scores, exact.scores, 1e-6)
    assert_allclose(
        fk.nystrom_approx(X, 5, sampling="uniform", landmarks=1000).eigenvalues, exact.eigenvalues, rtol=1e-3
    )


@pytest.mark.parametrize("landmarks", [15, 30, 60, 100])
@pytest.mark.parametrize("kernel", [fk.Sigmoid(), lambda X, Y: np.tanh(X @ Y.T)])
def test_indefinite_kernel_keeps_its_leading_eigenvalue(landmarks, kernel):
    X = fk.Preprocessor.fit(data := cases.load("bw_iris").X).transform(data)
    true = naive.pca(np.tanh(X @ X.T), 1)[0]
    for seed in range(10):
        with pytest.warns(fk.FastkernWarning, match="indefinite"):
            model = fk.nystrom_approx(X, 1, kernel=kernel, landmarks=landmarks, seed=seed)
        assert_allclose(model.eigenvalues, true, rtol=0.15)
    assert model.explained_variance_ratio is None


def test_a_peak_that_isolates_rows_is_passed_over(rng):
    X = rng.normal(size=(600, 4)) * np.where(np.arange(600) < 400, 1e-3, 1)[:, None]
    with pytest.warns(fk.FastkernWarning, match="isolates"):
        model = fk.nystrom_approx(X)
    assert model.kernel.bandwidth > 10 * fk.maxvar_bandwidth(X).bandwidth
    assert np.mean(naive.kernel_matrix(model.kernel, X).sum(axis=1) < 2) <= 0.05


@pytest.mark.parametrize("rule", ["maxvar", "median"])
def test_rule_on_many_rows_is_near_the_exact_one(rng, rule):
    X = rng.normal(size=(15_000, 3))
    exact = fk.maxvar_bandwidth(X).bandwidth if rule == "maxvar" else fk.median_bandwidth(X)
    found = fk.nystrom_approx(X, kernel=fk.Gaussian(rule), landmarks=50).kernel.bandwidth
    assert found != exact
    assert_allclose(found, exact, rtol=0.1)


@pytest.mark.parametrize("fit", [fk.kernel_pca, fk.nystrom_approx])
@pytest.mark.parametrize(
    ("ncomp", "kernel", "message"),
    [
        (9, fk.Linear(), "Only 4 of the 9"),
        (2, fk.Gaussian(1e-4), "nearly the identity"),
        (2, fk.Gaussian(1e6), "nearly constant"),
    ],
)
def test_says_when_the_result_is_not_what_was_asked(X, fit, ncomp, kernel, message):
    with pytest.warns(fk.FastkernWarning, match=message) as caught:
        fit(X, ncomp, kernel=kernel)
    assert caught[0].filename == __file__


def test_circles_separate(rng):
    radius, angle = np.repeat([3, 8], 200), rng.uniform(0, 2 * np.pi, 400)
    X = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]) + rng.normal(0, 0.1, (400, 2))
    third, first = (
        fk.nystrom_approx(X, 3, landmarks=50).scores[:, 2],
        fk.nystrom_approx(X, landmarks=50, center=False).scores[:, 0],
    )
    for scores in (third, first):
        assert scores[:200].min() > scores[200:].max() or scores[:200].max() < scores[200:].min()


def test_more_components_or_landmarks_than_rows(X):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert fk.nystrom_approx(X[:6], 50, landmarks=99).ncomp == fk.kernel_pca(X[:6], 50).ncomp == 5
    assert any("only 6 rows" in str(warning.message) for warning in caught)
