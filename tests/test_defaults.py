"""The bandwidth rules that listen to y, and tables as people have them."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from cases import table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import fastkern as fk

MAXVAR = fk.Gaussian("maxvar")


def rmse(fit, X, y):
    return np.mean((fit.predict(X) - y) ** 2) ** 0.5


@pytest.mark.parametrize(("n", "cycles"), [(300, 10), (2000, 20), (8000, 150)])
def test_a_wavy_curve_is_found(rng, n, cycles):
    t = rng.uniform(size=n)
    fit = fk.krls(t, np.sin(2 * np.pi * cycles * t) + rng.normal(0, 0.1, n))
    assert fit.loo_mse < 0.015
    assert "by validation" in str(fit)


@pytest.mark.parametrize(("name", "r2"), [("nottem", 0.9), ("sunspot.month", 0.85)])
def test_a_real_series_is_followed(name, r2):
    series = table("datasets", name)
    assert 1 - fk.krls(series["time"], series["value"]).loo_mse / series["value"].var() > r2


def test_a_smooth_skewed_table_gets_a_wider_kernel():
    firms = table("Ecdat", "Electricity")
    assert fk.krls(firms.drop(columns="cost"), firms.cost).loo_mse ** 0.5 < 12


def test_without_clear_evidence_auto_is_maxvar(rng):
    X = rng.normal(size=(400, 3))
    y = np.sin(X[:, 0]) + rng.normal(size=400)
    fit = fk.krls(X, y)
    assert_array_equal(fit.fitted, fk.krls(X, y, kernel=MAXVAR).fitted)
    assert "(auto: max-variance)" in str(fit)


@pytest.mark.parametrize("kind", [fk.Matern, fk.Gaussian])
def test_learned_bandwidths_shrug_off_noise_columns(rng, kind):
    mixes = table("modeldata", "concrete").sample(frac=1, random_state=0)
    y = mixes.pop("compressive_strength")
    noisy = mixes.assign(**{f"noise{j}": rng.normal(size=len(y)) for j in range(20)})
    plain, learned = (fk.krls(X[:800], y[:800], kernel=kind("learned")) for X in (mixes, noisy))
    assert rmse(learned, noisy[800:], y[800:]) < 1.25 * rmse(plain, mixes[800:], y[800:])
    assert sum(learned.relevance.values()) == pytest.approx(1)
    assert sum(share for name, share in learned.relevance.items() if "noise" in name) < 0.02
    again = fk.krls(noisy[:800], y[:800], kernel=learned.kernel, penalty=learned.penalty)
    assert_allclose(again.fitted, learned.fitted, rtol=1e-5)


def test_a_kernel_without_slopes_learns_its_bandwidths_too(rng):
    X = rng.normal(size=(900, 8))
    y = np.sin(2 * X[:, 0]) + rng.normal(0, 0.1, 900)
    learned, plain = (fk.krls(X[:400], y[:400], kernel=fk.Laplacian(rule)) for rule in ("learned", "auto"))
    assert rmse(learned, X[400:], np.sin(2 * X[400:, 0])) < 0.9 * rmse(plain, X[400:], np.sin(2 * X[400:, 0]))
    assert learned.relevance["x0"] > 0.9


def test_relevance_is_the_share_of_the_squared_gradient(xy):
    X, y = xy
    fit = fk.krls(X * [1, 100, 0.1], y)
    squares = np.mean(np.square(list(fit.marginal_effects().values())), axis=1) * fit.preprocessor.scale**2
    assert_allclose(list(fit.relevance.values()), squares / squares.sum())


def test_a_bandwidth_for_each_column_in_the_models(xy):
    X, y = xy
    kernel, scaled = fk.Gaussian([1.0, 4.0, 9.0]), X / [1, 2, 3]
    fit = partial(fk.krls, y=y, preprocess="none")
    ours, plain = fit(X, kernel=kernel).average_effects(), fit(scaled, kernel=fk.Gaussian(1.0)).average_effects()
    assert_allclose([ours.estimate, ours.std_error], np.array([plain.estimate, plain.std_error]) / [1, 2, 3], rtol=1e-6)
    ours, plain = fk.kernel_pca(X, 4, kernel=kernel), fk.kernel_pca(scaled, 4, kernel=fk.Gaussian(1.0))
    assert_allclose(ours.scores, plain.scores, atol=1e-9)
    assert_allclose(ours.reconstruct(X[:5]), plain.reconstruct(scaled[:5]) * [1, 2, 3], atol=1e-4)


@pytest.mark.parametrize("landmarks", [None, 150])
@pytest.mark.parametrize("copies", ["twice", "bootstrap", "a third twice"])
def test_copies_of_rows_do_not_make_the_fit_chase_noise(rng, copies, landmarks):
    X = rng.normal(size=(2400, 5))
    y = np.sin(X[:, 0]) + X[:, 1] + rng.normal(size=2400)
    rows = {"twice": np.arange(800) % 400, "bootstrap": rng.integers(400, size=400)}.get(copies, np.arange(530) % 400)
    repeated, distinct = (fk.krls(X[some], y[some], landmarks=landmarks) for some in (rows, np.unique(rows)))
    assert rmse(repeated, X[400:], y[400:]) < 1.1 * rmse(distinct, X[400:], y[400:])
    assert "are copies" in str(repeated)


def test_equal_rows_of_a_discrete_table_are_real_observations():
    mothers = table("AER", "Fertility").head(5000)
    fit = fk.krls(mothers.drop(columns="morekids"), mothers.morekids == "yes")
    assert "copies" not in str(fit)


@pytest.mark.parametrize("preprocess", ["standardize", "robust", "none"])
def test_a_two_valued_column_gives_one_fit_in_any_type(xy, preprocess):
    X, y = xy
    flag = X[:, 2] > 0.5
    forms = {"f": flag * 1, "f[True]": flag, "f[yes]": np.where(flag, "yes", "no")}
    fits = [fk.krls({"f": form, "a": X[:, 0], "b": X[:, 1]}, y, preprocess=preprocess) for form in forms.values()]
    for fit, term in zip(fits, forms, strict=True):
        assert_allclose(fit.fitted, fits[0].fitted, atol=1e-7)
        assert_allclose(fit.marginal_effects()[term], fits[0].marginal_effects()["f"], atol=1e-7)
    assert fk.Preprocessor.fit({"f": flag}, categorical="f").width == 2


class TestMissingValues:
    @pytest.fixture
    def gappy(self, xy):
        X = pd.DataFrame({"a": xy[0][:, 0], "b": xy[0][:, 1], "g": pd.cut(xy[0][:, 2], 3, labels=list("pqr"))})
        X.loc[[3, 50, 51], "a"] = np.nan
        X.loc[[3, 70], "g"] = None
        return X

    def test_the_error_counts_them_and_names_both_options(self, gappy, xy):
        for call in (partial(fk.krls, y=xy[1]), fk.kernel_pca, fk.nystrom_approx):
            with pytest.raises(ValueError, match=r'5 in all, in 4 of its 150 rows.*"drop".*"impute"'):
                call(gappy)

    def test_dropping_keeps_everything_in_step(self, gappy, xy, rng):
        y, weights, cluster = xy[1].copy(), rng.uniform(1, 2, 150), np.arange(150) % 35
        y[9] = np.nan
        fit = fk.krls(gappy, y, weights=weights, cluster=cluster, missing="drop")
        assert fit.dropped.tolist() == [3, 9, 50, 51, 70]
        kept = np.delete(np.arange(150), fit.dropped)
        clean = fk.krls(gappy.iloc[kept], y[kept], weights=weights[kept], cluster=cluster[kept])
        by = gappy.b > 0
        assert_array_equal(fit.average_effects(by=by).std_error, clean.average_effects(by=by.iloc[kept]).std_error)
        assert "5 rows with missing values were dropped" in str(fit.summary())
        assert_array_equal(fk.kernel_pca(gappy, missing="drop").scores, fk.kernel_pca(gappy.dropna()).scores)

    def test_imputing_is_the_centre_and_an_indicator(self, gappy, xy):
        fit = fk.krls(gappy, xy[1], missing="impute")
        filled = gappy.assign(
            a=gappy.a.fillna(gappy.a.mean()), gap=gappy.a.isna(), g=gappy.g.astype(object).fillna("z")
        )
        assert_allclose(fit.fitted, fk.krls(filled, xy[1]).fitted, atol=1e-6)
        assert "filled in for a, g" in str(fit.summary())
        assert np.isfinite(fit.predict({"a": None, "b": np.nan, "g": "never seen"})).all()


def test_a_column_that_numbers_the_rows_draws_a_warning(xy, rng):
    with pytest.warns(fk.FastkernWarning, match="'id'.*numbers the rows"):
        fk.krls({"id": rng.permutation(150) + 1001, "a": xy[0][:, 0]}, xy[1])


@pytest.mark.parametrize("codes", [[99999], [99998, 99999], [-999, 999, 998]])
def test_codes_for_missing_data_are_named(xy, codes):
    X = pd.DataFrame(xy[0], columns=["age", "income", "z"])
    X.loc[: len(codes) - 1, "income"] = codes
    for call in (partial(fk.krls, y=xy[1]), partial(fk.kernel_pca, preprocess="standardize")):
        with pytest.warns(fk.FastkernWarning, match="'income'.*extreme values such as -?999.*robust"):
            call(X)


def test_a_rare_small_count_is_no_code(xy):
    baths = np.append([1, 1, 1, 1, 2], np.zeros(145))
    assert fk.krls(np.column_stack([xy[0], baths]), xy[1]).r2 > 0.8


def test_rarely_lit_pixels_draw_one_warning():
    with pytest.warns(fk.FastkernWarning, match='preprocess="none"') as caught:
        fk.kernel_pca(load_digits().data, preprocess="standardize")
    assert len(caught) == 1


def test_a_model_for_prediction_leaves_the_table_behind(rng, tmp_path):
    X = rng.normal(size=(20_000, 5))
    fit = fk.krls(X, X[:, 0] + rng.normal(size=len(X)), landmarks=50)
    fit.for_prediction().save(path := tmp_path / "model.npz")
    assert max(path.stat().st_size, len(pickle.dumps(fit.for_prediction()))) < 10_000
    assert_array_equal(fk.load(path).predict(X), fit.predict(X))
    assert_array_equal(fk.load(path).marginal_effects(X[:3])["x0"], fit.marginal_effects(X[:3])["x0"])
    for needs_the_table in (lambda model: model.fitted, lambda model: model.summary()):
        with pytest.raises(ValueError, match="for_prediction"):
            needs_the_table(fk.load(path))
