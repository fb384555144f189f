"""The dense and the iterative solver against the twin, and the plan that chooses between them."""

from functools import partial

import naive
import numpy as np
import pytest
import routes
from cases import assert_close
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import fastkern as fk


def smooth(rng, d, noise):
    X = rng.normal(size=(1200, d))
    return X, np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + rng.normal(0, noise, len(X)), fk.Gaussian(2.0 * d)


def images(rng):
    digits = load_digits()
    return digits.data[:1200] / 16, digits.target[:1200] == 3, fk.Gaussian(8.0)


def grid(rng):
    X = np.indices((35, 35)).reshape(2, -1).T / 35
    return X, np.sin(20 * X[:, 0]) * np.cos(15 * X[:, 1]) + rng.normal(0, 0.2, len(X)), fk.Gaussian(0.004)


def clumps(rng):
    X = rng.uniform(size=(12, 2))[rng.integers(12, size=1200)] + rng.normal(0, 0.03, (1200, 2))
    return X, np.sin(60 * X[:, 0]) + rng.normal(0, 0.2, len(X)), fk.Matern(0.002, 2.5)


def series(rng):
    t = rng.uniform(size=(1200, 1)).round(4)  # some times occur twice
    return t, np.sin(300 * t[:, 0]) + rng.normal(0, 0.1, len(t)), fk.Gaussian(4e-5)


CASES = {
    "2 columns": (partial(smooth, d=2, noise=0.3), routes.low_rank),
    "5 nearly clean columns": (partial(smooth, d=5, noise=0.03), partial(routes.low_rank, share=0.55)),
    "10 columns": (partial(smooth, d=10, noise=0.3), partial(routes.low_rank, share=0.55)),
    "images": (images, partial(routes.low_rank, share=0.9)),
    "grid": (grid, routes.neighbours),
    "clumps": (clumps, routes.neighbours),
    "series": (series, routes.neighbours),
}


def spectral_losses(K, y, criterion):
    values, vectors = np.linalg.eigh(K)
    moments = vectors.T @ (y - y.mean())

    def loss(penalty):
        kept = penalty / (values + penalty)
        slack = vectors**2 @ kept
        return np.mean((vectors @ (kept * moments) / (slack if criterion == "loo" else slack.mean())) ** 2)

    return loss


@pytest.mark.filterwarnings("ignore:The penalty lies on the lower limit")  # GCV does on the images
@pytest.mark.parametrize("name", CASES)
def test_every_search_ends_within_a_hundredth_of_the_least_loss(rng, name):
    make, iterative = CASES[name]
    X, y, kernel = make(rng)
    fit = fk.krls(X, y, kernel=kernel, preprocess="none", penalty=1.0)
    for criterion in ("loo", "gcv"):
        loss = spectral_losses(naive.kernel_matrix(kernel, X), y, criterion)
        least = loss(naive.best_on_log_scale(loss, 1e-8, 1e3))
        for route in (routes.dense, iterative):
            assert loss(routes.solver_for(fit, route).search(criterion, 0.05).system.penalty) <= 1.01 * least
        assert loss(fk.krls(X, y, kernel=kernel, preprocess="none", penalty=criterion).penalty) <= 1.01 * least


@pytest.mark.filterwarnings("ignore:The penalty .* is so small")
@pytest.mark.parametrize(
    ("n", "d", "bandwidth", "seed"), [(1400, 5, 170.0, 1), (2000, 6, 220.0, 1), (3200, 8, 200.0, 0)]
)
def test_search_finds_the_lowest_valley_of_a_wide_kernel(n, d, bandwidth, seed):
    """Each degree of polynomial that the kernel holds makes a valley, and a few rows see only the first ones."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = X[:, 0] * X[:, 1] / 2 + (np.sin(2 * X[:, 0]) if seed else 0.1 * X[:, 2] ** 4) + rng.normal(0, 0.5, n)
    kernel = fk.Gaussian(bandwidth)
    loss = spectral_losses(naive.kernel_matrix(kernel, X), y, "loo")
    least = min(map(loss, np.geomspace(4e-8, 10, 33)))
    assert loss(fk.krls(X, y, kernel=kernel, preprocess="none").penalty) <= 1.01 * least


@pytest.mark.parametrize("penalty", [1e-5, 1.0])
@pytest.mark.parametrize("least_weight", [0.0, 1e-12, 0.3, 1.0])
def test_fitted_values_are_the_predictions_whatever_the_weights(rng, penalty, least_weight):
    X, Y = rng.normal(size=(300, 4)), rng.normal(size=(300, 20))
    weights = np.where(np.arange(300) % 7, 1.0, least_weight)
    fit = fk.krls(X, Y, kernel=fk.Gaussian(4.0), penalty=penalty, weights=weights)
    assert_allclose(fit.fitted, fit.predict(X), atol=1e-8)


def test_errors_of_many_rows_are_exact_where_few_landmarks_span_k(rng):
    X, new, kernel = rng.normal(size=(2000, 2)), rng.normal(size=(300, 2)), fk.Gaussian(4.0)
    fit = fk.krls(X, np.sin(X[:, 0]) + rng.normal(0, 0.3, len(X)), kernel=kernel, penalty=0.5, preprocess="none")
    across = naive.kernel_matrix(kernel, X, new)
    solved = np.linalg.solve(naive.kernel_matrix(kernel, X) + 0.5 * np.eye(len(X)), across)
    ratios = fit.predict_se(new) / np.sqrt(1 - np.sum(across * solved, axis=0))
    assert_allclose(ratios, ratios.mean(), rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_every_solver_reports_what_the_twin_does(rng, name):
    make, iterative = CASES[name]
    X, y, kernel = make(rng)
    fit = fk.krls(X, y, kernel=kernel, preprocess="none")
    twin = naive.Ridge(partial(naive.kernel_matrix, kernel), X, y * 1.0, fit.penalty)
    column, new, clusters = X.shape[1] // 3, X[:5] * 1.01, np.arange(len(X)) % 40
    step = 1e-6 * np.eye(X.shape[1])[column]
    expected = [twin.average_effect(X + step, X - step, 2e-6, True, "robust", groups) for groups in (None, clusters)]
    # The images' degrees of freedom are about as many as the landmarks, for which the manual gives a wider limit.
    for route, tolerance in ((routes.dense, 1e-4), (iterative, 0.06 if name == "images" else 0.02)):
        model = routes.solved_by(route, fit)
        assert_close(model.fitted, twin.predict(X), 1e-6)
        assert_allclose([model.loo_mse, model.effective_df], [twin.loo_mse, twin.df], rtol=tolerance)
        assert_allclose(model.predict_se(new), twin.predict_se(new, "posterior", 1.0), rtol=tolerance)
        for groups, (estimate, error) in zip((None, clusters), expected, strict=True):
            found = model.average_effects(cluster=groups, terms=f"x{column}")
            assert_allclose(found.estimate, estimate, rtol=0, atol=1e-3 * error)
            assert_allclose(found.std_error, error, rtol=tolerance)
        assert ("estimated" in str(model.summary(terms=f"x{column}"))) == (route is iterative)


def test_with_too_few_landmarks_clustered_errors_scatter_by_a_few_per_cent(rng):
    """Between the rows of a cluster, only the approximation is known. The manual gives this limit."""
    X, y, kernel = smooth(rng, 10, 0.3)
    fit, clusters = fk.krls(X, y, kernel=kernel), np.arange(len(X)) % 40
    rough = routes.solved_by(routes.low_rank, fit)
    assert_allclose(rough.average_effects().std_error, fit.average_effects().std_error, rtol=0.02)
    ratios = rough.average_effects(cluster=clusters).std_error / fit.average_effects(cluster=clusters).std_error
    assert_allclose(ratios, 1, rtol=0.06)
    assert_allclose(ratios.mean(), 1, rtol=0.02)


@pytest.mark.parametrize("d", [1, 2])
def test_a_narrow_kernel_on_many_rows_is_solved_exactly(rng, d):
    X = rng.uniform(size=(40_000, d))
    kernel = fk.Gaussian((4 / len(X)) ** (2 / d))
    y = np.sin(X.sum(axis=1) / kernel.bandwidth**0.5) + rng.normal(0, 0.3, len(X))
    fit = fk.krls(X, y, kernel=kernel, penalty=0.1, preprocess="none", center=False)
    assert fit.method == "exact"
    image = naive.kernel_matrix(kernel, X[:200], X) @ fit.dual_coefficients
    assert np.linalg.norm(image + 0.1 * fit.dual_coefficients[:200] - y[:200]) < 2e-8 * np.linalg.norm(y[:200])
    assert_allclose(fit.predict(X)[:200], image, atol=1e-10)


def test_one_row_more_than_thirty_thousand_is_no_cliff(rng):
    X = rng.uniform(-1, 1, (32_001, 2))
    f = X[:, 0] + 0.3 * np.sin(25 * X[:, 1])
    y = f + rng.normal(0, 0.1, len(X))
    fits = (fk.krls(X[:n], y[:n], kernel=fk.Gaussian(0.05), penalty=0.1) for n in (30_000, 30_001))
    below, above = (np.mean((fit.predict(X[-2000:]) - f[-2000:]) ** 2) for fit in fits)
    assert above < 1.1 * below


def test_too_few_landmarks_are_reported(rng):
    X = rng.uniform(size=(3000, 2))
    y = np.sin(15 * X[:, 0]) * np.sin(15 * X[:, 1]) + rng.normal(0, 0.1, 3000)
    with pytest.warns(fk.FastkernWarning, match="40 landmarks limit this fit"):
        fit = fk.krls(X, y, kernel=fk.Gaussian(0.01), landmarks=40, preprocess="none")
    assert_allclose(fit.approximation_error, 1 - np.sum(naive.features(fit.kernel, X, fit.landmarks) ** 2) / 3000)
    assert fk.krls(X, y, kernel=fk.Gaussian(0.01), landmarks=600, preprocess="none").approximation_error < 1e-3


@pytest.mark.filterwarnings("ignore:The penalty lies on the lower limit")
@pytest.mark.parametrize("n", [2000, 2700])
def test_noise_free_data_in_the_least_memory(rng, n):
    X = rng.uniform(-1, 1, (n, 5))
    with fk.options(memory=32e6):
        effects = fk.krls(X, np.sin(X[:, 0]) + X[:, 1], kernel=fk.Gaussian(10.0)).summary().effects
    assert_allclose(effects.estimate, [np.cos(X[:, 0]).mean(), 1, 0, 0, 0], atol=1e-3)
