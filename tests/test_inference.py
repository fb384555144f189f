"""Subgroups, weights, clusters and absorbed levels against the twin; intervals; and real studies."""

from functools import partial

import naive
import numpy as np
import pandas as pd
import pytest
import routes
from cases import assert_close, table
from numpy.testing import assert_allclose
from scipy import stats

import fastkern as fk

KERNEL = fk.Gaussian(6.0)
GRAM = partial(naive.kernel_matrix, KERNEL)
AS_GIVEN = {"kernel": KERNEL, "penalty": 0.3, "preprocess": "none"}


def slope(twin, rows, **how):
    step = np.eye(rows.shape[1])[0] * 1e-5
    return twin.average_effect(rows + step, rows - step, 2e-5, True, "robust", **how)


@pytest.mark.parametrize("clustered", [False, True])
def test_rows_groups_and_weights_match_the_twin(xy, rng, clustered):
    X, y = xy
    cluster = np.arange(150) % 30 if clustered else None
    fit, twin, upper = fk.krls(X, y, **AS_GIVEN), naive.Ridge(GRAM, X, y, 0.3), X[:, 1] > 0
    effects, weights = partial(fit.average_effects, terms="x0", cluster=cluster), rng.uniform(1, 5, 150)
    for found, rows, shares, fitted in [
        (effects(rows=upper), X, upper * 1.0, True),
        (effects(rows=np.flatnonzero(upper)), X, upper * 1.0, True),
        (effects(weights=weights), X, weights, True),
        (effects(rows=upper, weights=weights), X, weights * upper, True),
        (effects(rows=X[:1] + 0.2), X[:1] + 0.2, np.ones(1), False),
        (effects(rows=X[:9] + 0.2, weights=weights[:9]), X[:9] + 0.2, weights[:9], False),
    ]:
        expected = slope(twin, rows, cluster=cluster, shares=shares, are_fitted_rows=fitted)
        assert_allclose([*found.estimate, *found.std_error], expected, rtol=1e-6)
    grouped = effects(by=np.where(upper, "up", "down"))
    assert (grouped.groups, grouped.terms) == (("down", "up"), ("x0", "x0"))
    assert_allclose(grouped.std_error[1], effects(rows=upper).std_error[0])
    # The whole is a mean of the groups, which checks the covariance between them.
    shares = np.array([1 - upper.mean(), upper.mean()])
    assert_allclose(shares @ grouped.covariance @ shares, effects().std_error[0] ** 2)
    gap = grouped.difference("up", "down")
    assert_allclose(gap.estimate, np.diff(grouped.estimate))
    assert_allclose(gap.std_error**2, [-1, 1] @ grouped.covariance @ [-1, 1])
    assert_allclose(gap.conf_high - gap.estimate, stats.t.ppf(0.975, gap.df) * gap.std_error)


def test_integer_weights_and_repeated_rows_give_one_estimate(xy, rng):
    (X, y), counts = xy, rng.integers(4, size=150)
    weighted, repeated = fk.krls(X, y, weights=counts), fk.krls(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.average_effects().estimate, repeated.average_effects().estimate, rtol=1e-7)
    assert "weighted by the fit's weights" in str(weighted.summary())


@pytest.mark.parametrize("route", [routes.dense, routes.low_rank, "landmarks"])
def test_absorbed_levels_and_clusters_match_the_twin(rng, route):
    unit, period = np.divmod(np.arange(240), 6)
    X = rng.normal(size=(240, 2)) + rng.normal(size=(40, 2))[unit]
    y = np.sin(X[:, 0]) + X[:, 1] + 3 * rng.normal(size=40)[unit] + period / 3 + rng.normal(0, 0.3, 240)
    frame = pd.DataFrame({"a": X[:, 0], "unit": unit, "b": X[:, 1], "period": period})
    landmarks = np.arange(240) if route == "landmarks" else None
    fit = fk.krls(frame, y, absorb=["unit", "period"], cluster="unit", landmarks=landmarks, **AS_GIVEN)
    fit = fit if route == "landmarks" else routes.solved_by(route, fit)
    T = np.column_stack([np.eye(40)[unit], np.eye(6)[period]])
    twin, tolerance = naive.Ridge(GRAM, X, y, 0.3, T=T), 0.02 if route is routes.low_rank else 1e-5
    assert fit.terms == ("a", "b")
    assert_close(fit.predict(frame), twin.predict(X, T), 1e-6)
    assert_allclose(fit.loo_mse, twin.cluster_mse(unit), rtol=tolerance)
    for asked, cluster in ((None, unit), (False, None)):
        found = fit.average_effects(cluster=asked, terms="a")
        assert_allclose([*found.estimate, *found.std_error], slope(twin, X, cluster=cluster), rtol=tolerance)


def test_validation_really_leaves_a_cluster_out(xy):
    (X, y), cluster = xy, np.arange(150) % 10
    fit = partial(fk.krls, X, y, center=False, **AS_GIVEN)
    errors = [(y - fit(weights=cluster != label).fitted)[cluster == label] for label in range(10)]
    assert_allclose(fit(cluster=cluster).loo_mse, np.mean(np.square(errors)))


def test_two_thousand_levels_fit_and_far_more_are_refused(rng):
    unit = np.arange(4000) // 2
    x = rng.normal(size=4000) + (shift := rng.normal(size=2000)[unit])
    effects = fk.krls({"x": x, "unit": unit}, x + 3 * shift + rng.normal(size=4000), absorb="unit", **AS_GIVEN)
    assert abs(effects.average_effects().estimate[0] - 1) < 0.1
    with pytest.raises(MemoryError, match="Absorbing 50,000 levels"):
        fk.krls({"x": rng.normal(size=100_000), "unit": np.arange(100_000) // 2}, np.arange(1e5), absorb="unit")


def test_what_has_no_valid_error_gets_nan_and_a_reason(rng):
    group = rng.integers(35, size=700)
    X = pd.DataFrame({"a": rng.normal(size=700), "g": pd.Categorical(group)})
    y = np.sin(X.a) + rng.normal(size=700)
    effects = fk.krls(X, y).average_effects(cluster="g")
    assert np.isnan(effects.p_value).tolist() == [False] + [True] * 34
    assert "compares whole clusters" in str(effects)
    constant_within = fk.krls(X.assign(b=np.sin(group)), y, absorb="g").average_effects()
    assert np.isnan(constant_within.std_error).tolist() == [False, True]
    assert "absorbed levels" in constant_within.notes[1]


@pytest.mark.filterwarnings("ignore:The penalty")  # a few of so many small fits end near a limit
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_rare_level_is_not_significant_too_often(rng, rows):
    found, cautioned = [], []
    for _ in range(150):
        X = {"a": rng.normal(size=100), "g": ["rare"] * rows + ["usual"] * (100 - rows)}
        effects = fk.krls(X, np.sin(X["a"]) + rng.normal(size=100), kernel=KERNEL).average_effects()
        cautioned.append("Few rows" in effects.notes[1])
        found.append(effects.p_value[1] < 0.05)
        assert cautioned[-1] or not found[-1]
    assert np.mean(cautioned) > 0.98  # at a tiny penalty, the other rows' noise can make most of a huge error
    assert np.mean(found) <= 0.1


def test_cautions_speak_up_only_where_they_should(rng):
    def notes(X, f):
        return fk.krls(X, f + rng.normal(0, 0.3, len(f))).average_effects().notes

    for _ in range(5):
        x, z = rng.normal(size=(2, 400))
        skewed, treated, coin = np.exp(0.7 * x), 2 * x + rng.logistic(size=400) > 2, rng.random(400) < 0.5
        assert "tail of a skewed column" in notes(np.c_[skewed, z], np.log(skewed))[0]
        assert "Overlap is poor" in notes(np.c_[treated, x], x + treated * (1 + x))[0]
        assert notes(np.c_[skewed, z, coin], skewed + np.sin(z) + coin) == ("", "", "")


@pytest.mark.parametrize("landmarks", [None, 100])
@pytest.mark.parametrize("noise", ["normal", "heavy", "skewed"])
def test_intervals_for_new_observations_cover(rng, noise, landmarks):
    X = rng.normal(size=(8000, 2))
    draws = {"normal": rng.normal(size=8000), "heavy": rng.standard_t(2, 8000), "skewed": rng.exponential(size=8000)}
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * draws[noise]
    fit = fk.krls(X[:2000], y[:2000], landmarks=landmarks)
    for level in (0.8, 0.95):
        low, high = fit.predict_interval(X[2000:], level)
        assert abs(np.mean((low < y[2000:]) & (y[2000:] < high)) - level) < 0.025


class TestRealStudies:
    def test_beer_tax_and_road_deaths(self):
        """Least squares with both sets of intercepts gives −0.64 (0.39)."""
        states = table("AER", "Fatalities")
        X, deaths = states[["beertax", "state", "year"]], states.fatal / states["pop"] * 1e4
        effects = fk.krls(X, deaths, absorb=["state", "year"], cluster="state").average_effects()
        assert_allclose([*effects.estimate, *effects.std_error], [-0.64, 0.38], atol=0.06)
        with pytest.warns(fk.FastkernWarning, match="lower limit"):
            as_categories = fk.krls(X, deaths, categorical=["year"])
        assert as_categories.average_effects(cluster="state", terms="beertax").std_error[0] > 0.2
        assert as_categories.average_effects(terms="beertax").std_error[0] > 0.1

    def test_job_training_with_survey_controls(self):
        """The experiment's own controls give 1,794."""
        men = table("wooldridge", "jtrain3")
        X = men[["train", "age", "educ", "black", "hisp", "married", "re74", "re75", "unem74", "unem75"]]
        effects = fk.krls(X, 1000 * men.re78).average_effects(terms="train", rows=men.train == 1)
        assert effects.conf_low[0] < 1794 < effects.conf_high[0]
        assert effects.std_error[0] < 1000

    def test_seat_belts_in_a_weighted_survey(self):
        """Weighted least squares gives 0.0091."""
        crashes = table("DAAG", "nassCDS")
        X = crashes[["seatbelt", "dvcat", "airbag", "frontal", "sex", "ageOFocc"]]
        effects = fk.krls(X, crashes.dead == "dead", weights=crashes.weight).average_effects(terms="seatbelt")
        assert effects.estimate[0] == pytest.approx(0.0092, abs=0.002)
