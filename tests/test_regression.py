from functools import partial

import naive
import numpy as np
import pandas as pd
import pytest
from cases import assert_close
from numpy.testing import assert_allclose
from properties import given
from properties import strategies as st
from scipy import stats

import fastkern as fk
from fastkern.data import duplicates

# Few landmarks keep the twins small.
pytestmark = pytest.mark.filterwarnings(r"ignore:The \d+ landmarks limit this fit")


def mixed_table(rng, n=120, repeats=False):
    X = pd.DataFrame(
        {"g": rng.choice(list("abc"), n), "u": rng.normal(5, 2, n), "b": rng.choice([2, 7], n), "v": rng.normal(size=n)}
    )
    X = X.iloc[rng.integers(n // 2, size=n)].reset_index(drop=True) if repeats else X
    return X, (np.sin(X.u) + X.b / 5 * X.v + (X.g == "c") + rng.normal(0, 0.4, n)).to_numpy()


def twin_of(fit, X, y, weights):
    if fit.method == "exact":
        gram = partial(naive.kernel_matrix, fit.kernel)
    else:
        features = partial(naive.features, fit.kernel, Z=fit.landmarks)

        def gram(A, B):
            return features(A) @ features(B).T

    return naive.Ridge(gram, fit.preprocessor.transform(X), y, fit.penalty, weights)


def comparisons(fit, X):
    """For each term: the two tables whose predictions it compares, and the divisor."""
    sides = {"g[b]": ("g", "b", "a", 1), "g[c]": ("g", "c", "a", 1), "b": ("b", 7, 2, 1)}
    sides |= {name: (name, X[name] + 1e-5, X[name] - 1e-5, 2e-5) for name in "uv"}
    assert fit.terms == ("g[b]", "g[c]", "u", "b", "v")
    for name, high, low, width in map(sides.get, fit.terms):
        yield *(fit.preprocessor.transform(X.assign(**{name: side})) for side in (high, low)), width


@given(
    st.sampled_from([*naive.DEFINITE, naive.laplacian]),
    st.sampled_from([None, 25]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_fit_matches_the_dense_twin(kernel, landmarks, repeats, weighted, seed):
    rng = np.random.default_rng(seed)
    (X, y), new = mixed_table(rng, repeats=repeats), mixed_table(rng, 9)[0]
    weights = rng.choice([0.5, 1, 3.0], len(y)) if weighted else None
    fit = fk.krls(X, y, kernel=kernel, penalty=0.3, weights=weights, landmarks=landmarks)
    twin, rows = twin_of(fit, X, y, weights), fit.preprocessor.transform(new)
    assert_close(fit.fitted, twin.predict(twin.X), 1e-8)
    assert_close(fit.residuals, y - twin.predict(twin.X), 1e-7)
    assert_close(fit.predict(new), twin.predict(rows), 1e-8)
    assert_close(
        fit.mean + naive.kernel_matrix(kernel, rows, fit.landmarks) @ fit.dual_coefficients, twin.predict(rows), 1e-8
    )
    assert_allclose([fit.loo_mse, fit.effective_df], [twin.loo_mse, twin.df], rtol=1e-8)
    assert_allclose(fit.r2, 1 - np.cov(fit.residuals, aweights=weights) / np.cov(y, aweights=weights))
    for kind in ("posterior", "sampling"):
        assert_close(
            fit.predict_se(new, kind), twin.predict_se(rows, kind, naive.kernel_matrix(kernel, rows).diagonal()), 1e-7
        )


@pytest.mark.parametrize("kernel", naive.WITH_SLOPES)
@pytest.mark.parametrize("settings", [{}, {"landmarks": 25}, {"landmarks": 25, "sampling": "kmeans"}])
def test_effects_match_the_dense_twin(rng, kernel, settings):
    X, y = mixed_table(rng, repeats=True)
    weights, cluster = rng.uniform(0.5, 2, len(y)), rng.permutation(np.arange(len(y)) % 31)
    fit = fk.krls(X, y, kernel=kernel, penalty=0.3, weights=weights, **settings)
    twin, sides = twin_of(fit, X, y, weights), list(comparisons(fit, X))
    for found, (upper, lower, width) in zip(fit.marginal_effects().values(), sides, strict=True):
        assert_close(found, (twin.predict(upper) - twin.predict(lower)) / width, 1e-5)
    assert_allclose(fit.marginal_effects(X[:3])["u"], fit.marginal_effects()["u"][:3])
    for debias in (True, False):
        for se, groups in (("robust", None), ("classical", None), ("robust", cluster)):
            found = fit.average_effects(debias, se, groups)
            expected = np.array([twin.average_effect(*side, debias, se, groups) for side in sides])
            assert_close(np.column_stack([found.estimate, found.std_error]), expected, 1e-5)


@pytest.mark.parametrize("landmarks", [None, 12])
def test_clusters_larger_than_the_factor(rng, landmarks):
    x = rng.normal(size=(1300, 1))
    y, cluster = np.sin(x[:, 0]) + rng.normal(size=1300), rng.choice(list("pqr"), 1300)
    fit = fk.krls(x, y, penalty=0.5, landmarks=landmarks, preprocess="none")
    with pytest.warns(fk.FastkernWarning, match="only 3 clusters"):
        found = fit.average_effects(cluster=cluster, level=0.9)
    twin = twin_of(fit, x, y, None)
    assert_allclose(
        [*found.estimate, *found.std_error],
        twin.average_effect(x + 1e-4, x - 1e-4, 2e-4, True, "robust", cluster),
        rtol=1e-4,
    )
    assert_allclose(found.conf_high - found.estimate, stats.t.ppf(0.95, found.df) * found.std_error)
    assert 1.8 < found.df[0] <= 2
    assert_allclose(found.p_value, 2 * stats.t.sf(found.estimate / found.std_error, found.df))


@pytest.mark.parametrize("criterion", ["loo", "gcv"])
@pytest.mark.parametrize("landmarks", [None, 40])
def test_penalty_is_the_global_minimum(rng, criterion, landmarks):
    X, y = mixed_table(rng, 80, repeats=True)
    weights = rng.choice([1.0, 2.0], 80)
    fit = fk.krls(X, y, penalty=criterion, landmarks=landmarks, weights=weights)
    twin = twin_of(fit, X, y, weights)
    K = twin.gram(twin.X, twin.X)
    best = naive.best_on_log_scale(
        lambda penalty: getattr(
            naive.Ridge(lambda *_: K, twin.X, y, penalty, weights), "gcv" if criterion == "gcv" else "loo_mse"
        ),
        1e-5,
        1e3,
    )
    assert_allclose(fit.penalty, best, rtol=1e-3)


@pytest.mark.parametrize("n", [200, 1600])
def test_a_kernel_with_its_own_rounding_gets_a_penalty_that_can_be_solved_with(rng, n):
    X = rng.uniform(size=(n, 1))

    def in_float32(A, B):
        return np.exp(-((A - B.T) ** 2)).astype(np.float32)

    with pytest.warns(fk.FastkernWarning, match="lower limit"):
        fit = fk.krls(X, X[:, 0] ** 2, kernel=in_float32, preprocess="none")
    assert np.linalg.eigvalsh(in_float32(X, X).astype(float))[0] > -fit.penalty
    assert fit.loo_mse < 1e-7


def test_leave_one_out_really_leaves_one_row_out(rng):
    X, y = mixed_table(rng, 30, repeats=True)
    X, weights = fk.Preprocessor.fit(X).transform(X), rng.uniform(0.5, 3, 30)
    fit = partial(fk.krls, X, y, kernel=fk.Gaussian(4.0), penalty=0.2, center=False, preprocess="none")
    errors = [y[i] - fit(weights=weights * (np.arange(30) != i)).fitted[i] for i in range(30)]
    assert_allclose(fit(weights=weights).loo_mse, np.average(np.square(errors), weights=weights))


def test_an_integer_weight_is_a_repeated_row(xy, rng):
    (X, y), counts = xy, rng.integers(4, size=150)
    fit = partial(fk.krls, kernel=fk.Gaussian(4.0), penalty=0.2, preprocess="none")
    assert_allclose(
        fit(X, y, weights=counts).predict(X), fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X), atol=1e-10
    )


def test_collapsing_keeps_the_bandwidth_of_all_rows(rng):
    X, y = mixed_table(rng, 400, repeats=True)
    rows = fk.Preprocessor.fit(X).transform(X)
    assert_allclose(
        fk.krls(X, y, kernel=fk.Gaussian("maxvar")).kernel.bandwidth, fk.maxvar_bandwidth(rows).bandwidth, rtol=1e-7
    )
    assert_allclose(fk.krls(X, y, kernel=fk.Gaussian("median")).kernel.bandwidth, fk.median_bandwidth(rows), rtol=1e-12)


def test_rows_that_share_a_hash_are_not_merged(xy, monkeypatch):
    expected, hashes = fk.krls(*xy).fitted, duplicates.row_hashes
    monkeypatch.setattr(duplicates, "row_hashes", lambda rows, salt=0: hashes(rows, salt) % (2**52 if salt else 7))
    assert_allclose(fk.krls(*xy).fitted, expected, atol=1e-6)


@pytest.mark.parametrize("landmarks", [None, 3, 200])
def test_columns_in_very_different_units_give_plain_ridge(rng, landmarks):
    X = np.column_stack([rng.lognormal(12.5, 0.6, 1000), rng.uniform(20, 60, 1000), rng.integers(2, size=1000)])
    y = X @ [1e-6, 0.02, 1.0] + rng.normal(0, 0.1, 1000)
    fit = fk.krls(X, y, kernel=fk.Linear(), penalty=1.0, landmarks=landmarks, preprocess="center")
    slopes = np.linalg.lstsq(np.vstack([X - X.mean(axis=0), np.eye(3)]), np.append(y - y.mean(), np.zeros(3)))[0]
    assert_allclose(fit.average_effects(debias=False).estimate, slopes, rtol=1e-8)


@pytest.mark.parametrize("n", [200, 6000])
def test_noise_free_data_is_fitted_and_says_so(rng, n):
    X = rng.uniform(-2, 2, (n, 2))
    with pytest.warns(fk.FastkernWarning, match="lower limit"):
        fit = fk.krls(X, np.sin(X[:, 0]) + X[:, 1])
    assert np.abs(fit.residuals).max() < 1e-3
    assert_allclose(fit.average_effects().estimate, [np.cos(X[:, 0]).mean(), 1], atol=1e-3)


def test_a_hopeless_penalty_says_how_far_the_fit_got(rng):
    with pytest.warns(fk.FastkernWarning, match="rounding holds the relative residual at .*larger penalty"):
        fk.krls(rng.normal(size=300), rng.normal(size=300), kernel=fk.Gaussian(2.0), penalty=1e-18)


def test_several_targets_share_one_penalty(xy):
    X, y = xy
    Y = pd.DataFrame({"p": y, "q": 1e6 * (X[:, 0] + y)})
    fit = fk.krls(X, Y)
    alone = fk.krls(X, Y.q, kernel=fit.kernel, penalty=fit.penalty)
    assert_allclose(fit.penalty, fk.krls(X, Y / Y.std()).penalty)
    assert_allclose(fit.predict_se(X)[:, 1], alone.predict_se(X))
    assert_allclose(fit.marginal_effects()["x1"][:, 1], alone.marginal_effects()["x1"], atol=1e-3)
    assert_allclose([fit.r2[1], fit.loo_mse[1]], [alone.r2, alone.loo_mse])
    table = pd.DataFrame(fit.average_effects().to_dict())
    assert_allclose(table[table.target == "q"].std_error, alone.average_effects().std_error)
    assert "q: x2" in str(fit.summary())


def test_auto_counts_different_rows_and_grows_its_landmarks(rng):
    X = rng.normal(size=(31_000, 2))
    y = np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, len(X))
    assert "exact" in str(fk.krls(X.round(), y, kernel=fk.Gaussian(2.0)).summary())
    fit = fk.krls(X, y)
    assert fit.method == "nystrom"
    assert "Nyström" in str(fit.summary())
    assert len(fit.landmarks) < 500
    X = rng.normal(size=(1200, 10))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    assert len(fk.krls(X, y, kernel=fk.Gaussian("maxvar"), penalty=0.01, method="nystrom").landmarks) > 500


def test_a_narrow_highest_peak_loses_to_a_wider_bandwidth(rng):
    X = rng.normal(size=(900, 4)) * rng.choice([1e-3, 1], (900, 1))
    y = np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, 900)
    with pytest.warns(fk.FastkernWarning, match="isolates"):
        ignoring_y = fk.krls(X[:600], y[:600], kernel=fk.Gaussian("maxvar"))
    for fit in (ignoring_y, fk.krls(X[:600], y[:600])):
        assert np.mean((fit.predict(X[600:]) - y[600:]) ** 2) < 0.25 * y.var()


def test_summary_keeps_names_as_text(xy):
    fit = fk.krls(pd.DataFrame(xy[0], columns=["<script>", "a\x1b[2J\n", "c"]), pd.Series(xy[1], name="<y>"))
    html, text = fit.summary()._repr_html_(), str(fit.summary())
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<y>" not in html
    assert "\x1b" not in text
    assert "mean effect over the fitted rows" in text


@pytest.mark.parametrize("kernel", [fk.Matern(nu=0.5), naive.laplacian])
def test_a_kernel_without_slopes_still_has_a_summary(xy, kernel):
    fit = fk.krls(*xy, kernel=kernel, penalty=0.1)
    assert "differentiable" in str(fit.summary())
    with pytest.raises(ValueError, match="differentiable"):
        fit.marginal_effects()
