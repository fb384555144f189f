"""Agreement with R's KRLS and multivarious, or with the corrected value where R is wrong."""

import warnings
from functools import partial

import cases
import naive
import numpy as np
import pytest
import routes
from cases import assert_close
from numpy.testing import assert_allclose

import fastkern as fk


@pytest.mark.parametrize("name", cases.names("bw"))
def test_bandwidth(name):
    case = cases.load(name)
    X = fk.Preprocessor.fit(case.X, case.args["preproc"]).transform(case.X)
    points = X[case.args["landmarks"]] if "landmarks" in case.args else None
    found = fk.maxvar_bandwidth(X, points)
    assert_allclose(found.bandwidth, case.right["sigma"], rtol=1e-6)
    assert_allclose(found.variance, case.right["variance"], rtol=1e-9)
    assert_allclose(found.variance_at(case.right["probe_sigma"]), case.right["probe_variance"], rtol=1e-9)
    direct = [fk.kernel_variance(X, points, kernel=fk.Gaussian(sigma)) for sigma in case.right["probe_sigma"]]
    assert_allclose(direct, case.right["probe_variance"], rtol=1e-9)

    bounds = case.right["search_lower"], case.right["search_upper"]
    if case.right["variance_in_bounds"] > 0:
        assert_allclose(
            fk.maxvar_bandwidth(X, points, bounds=bounds).bandwidth, case.right["sigma_in_bounds"], rtol=1e-6
        )
    else:
        with pytest.warns(fk.FastkernWarning, match="upper bound"):
            assert fk.maxvar_bandwidth(X, points, bounds=bounds).variance < 1e-12


@pytest.mark.parametrize("name", cases.names("nystrom"))
def test_nystrom(name):
    case = cases.load(name)
    args, right = case.args, case.right
    kernel = {
        "rbf": lambda: fk.Gaussian.from_length_scale(args["sigma"]),
        "linear": fk.Linear,
        "poly": lambda: fk.Polynomial(args["degree"], coef=args["coef"]),
        "sigmoid": lambda: fk.Sigmoid(args["alpha"], args["coef"]),
    }[args["kernel"]]()
    shared = {"kernel": kernel, "center": args.get("center", False), "preprocess": args["preproc"]}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The kernel is indefinite")
        model = fk.nystrom_approx(
            case.X, right["ncomp"], landmarks=args["landmarks"], method=args["method"], rank=args.get("l"), **shared
        )
        exact = fk.kernel_pca(case.X, right["ncomp"], **shared)
    assert_allclose(model.sdev, right["sdev"], rtol=1e-7)
    assert_close(model.scores, right["scores"], 1e-7)
    assert_close(model.project(case.new), right["project"], 1e-7)
    assert_allclose(exact.sdev, right["sdev_full_kernel"], rtol=1e-7)
    if "sdev_orthogonal" in right:
        assert_allclose(np.linalg.svd(model.scores, compute_uv=False), right["sdev_orthogonal"], rtol=1e-7)
    if "truncate" in args:
        shorter = model.truncate(args["truncate"])
        assert_allclose(shorter.sdev, right["truncated_sdev"], rtol=1e-7)
        assert_close(shorter.scores, right["truncated_scores"], 1e-7)
        assert_close(shorter.project(case.new), right["truncated_project"], 1e-7)


def fit_case(case, **overrides):
    args, right = case.args, case.right
    kernels = {"linear": fk.Linear(), "poly3": fk.Polynomial(3), "gaussian": fk.Gaussian(right["sigma"])}
    settings = {"kernel": kernels[args.get("whichkernel", "gaussian")], "penalty": case.from_r["lambda"]}
    settings |= {"landmarks": args.get("landmarks"), "categorical": args.get("cat_columns")}
    return fk.krls(case.X, case.y, **settings | overrides)


def check_fit(case, fit, loose):
    """`loose` is the tolerance for whatever rests on leverages or traces."""
    right, n = case.right, len(case.y)
    noise_repair = n / right["resid_df"]
    assert_close(fit.fitted, right["fitted"], 1e-6)
    assert_close(fit.dual_coefficients, np.array(right["coeffs"]) * case.y.std(), 1e-6)
    assert_close(fit.predict(case.new), right["pred_fit"], 1e-6)
    assert_allclose(fit.r2, right["R2"], rtol=1e-6)
    assert_allclose(fit.loo_mse, right["loo_mse"], rtol=loose)
    assert_allclose(fit.effective_df, right["eff_df"], rtol=loose)
    assert_allclose(fit.predict_se(case.new, "sampling") ** 2, np.square(right["pred_se"]) * noise_repair, rtol=loose)
    if "derivatives" in right:
        columns = [right["terms"].index(term.replace("[", "").replace("]", "")) for term in fit.terms]
        assert len(columns) == len(right["terms"]) - len(case.args.get("cat_columns", []))
        assert_close(
            np.column_stack(list(fit.marginal_effects().values())), np.array(right["derivatives"])[:, columns], 1e-6
        )
        effects = fit.average_effects(debias=False, se="classical")
        assert_allclose(effects.estimate, np.array(right["avgderivatives"])[columns], rtol=1e-6)
        assert_allclose(effects.std_error**2, np.array(right["var_avgderivatives"])[columns] * noise_repair, rtol=loose)


FLOORED = ["krls_nystrom_faithful_floor", "krls_nystrom_infert_pinned"]
UNFLOORED = [name for name in cases.names("krls") if name not in FLOORED]


@pytest.mark.parametrize("name", UNFLOORED)
def test_regression(name):
    case = cases.load(name)
    check_fit(case, fit_case(case), 1e-6)


@pytest.mark.parametrize("name", [name for name in cases.names("krls") if "nystrom" not in name])
def test_regression_by_conjugate_gradients(name):
    case = cases.load(name)
    check_fit(case, routes.solved_by(routes.low_rank, fit_case(case)), 0.02)


@pytest.mark.parametrize("name", FLOORED)
def test_regression_on_landmarks_where_r_floors_their_eigenvalues(name):
    """R raises eigenvalues under √ε of the largest. The right fit is ridge on all the directions that are there."""
    case = cases.load(name)
    fit = fit_case(case)
    features = partial(naive.features, fit.kernel, Z=fit.landmarks)
    X, new = map(fit.preprocessor.transform, (case.X, case.new))
    twin = naive.Ridge(lambda A, B: features(A) @ features(B).T, X, case.y.to_numpy(), fit.penalty)
    assert_close(fit.predict(case.new), twin.predict(new), 1e-6)
    assert_allclose([fit.loo_mse, fit.effective_df], [twin.loo_mse, twin.df], rtol=1e-6)
    assert_close(fit.fitted, case.right["fitted"], 1e-2)


@pytest.mark.parametrize("name", [name for name in UNFLOORED if "lambda_correct" in cases.load(name).from_r])
def test_regression_finds_the_best_penalty(name):
    case = cases.load(name)
    fit = fit_case(case, penalty=case.args.get("lambda_method", "loo"))
    assert_allclose(fit.penalty, case.right["lambda"], rtol=1e-4)


@pytest.mark.parametrize("name", ["krls_swiss_default", "krls_mtcars_binary", "krls_iris_cat", "krls_faithful_gcv"])
def test_regression_finds_the_bandwidth(name):
    case = cases.load(name)
    assert_allclose(fit_case(case, kernel=fk.Gaussian("maxvar")).kernel.bandwidth, case.right["sigma"], atol=2e-4)
