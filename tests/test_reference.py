"""Agreement with R's KRLS and multivarious, or with the corrected value where R is wrong."""

import warnings

import cases
import numpy as np
import pytest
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
        assert_allclose(fk.maxvar_bandwidth(X, points, bounds=bounds).bandwidth, case.right["sigma_in_bounds"], rtol=1e-6)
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
        model = fk.nystrom_approx(case.X, right["ncomp"], landmarks=args["landmarks"], method=args["method"], rank=args.get("l"), **shared)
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
