"""What must not change a result, through every public function."""

import copy
import dataclasses
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run
from properties import given, settings
from properties import strategies as st

import fastkern as fk


def problem(seed, n=90):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) * [1.5, 1, 0.7]
    return rng, X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, n), rng.normal(size=(5, 3)), X[:20] + 0.1


def results(X, y, new, Z, unit=1.0, preprocess="none"):
    """Numbers that depend only on the distances among the rows, in multiples of `unit`."""
    kernel = fk.Matern(3 * unit**2, 2.5)
    found = [
        fk.maxvar_bandwidth(X).bandwidth / unit**2,
        fk.maxvar_bandwidth(X, Z).bandwidth / unit**2,
        fk.median_bandwidth(X) / unit**2,
        fk.kernel_variance(X, kernel=kernel),
        fk.kernel_matvec(new, y, X, kernel=kernel),
        y @ fk.kernel_matvec(X, y, kernel=kernel),
        fk.kernel_matrix(new, Z, kernel=kernel),
    ]
    models = [
        fk.nystrom_approx(X, landmarks=Z, method=method, preprocess=preprocess)
        for method in ("orthogonal", "double", "standard")
    ]
    for model in [*models, fk.kernel_pca(X, preprocess=preprocess)]:
        found += [model.explained_variance_ratio[0] / model.explained_variance_ratio[1], model.project(new)]
    for landmarks in (None, Z):
        fit = fk.krls(X, y, landmarks=landmarks, preprocess=preprocess, penalty=0.2)
        found += [
            fit.predict(new),
            fit.predict_se(new, "sampling") / fit.predict_se(new),
            fit.r2,
            np.linalg.norm(fit.average_effects().estimate) * unit,
        ]
    return np.concatenate([np.ravel(values) for values in found])


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from([1e-140, 1e-6, 1.0, 1e6, 1e140]))
def test_order_shift_rotation_and_units(seed, unit):
    rng, X, y, new, Z = problem(seed)
    rows, rotation, shift = rng.permutation(len(X)), np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.normal(0, 1e3, 3)
    X2, new2, Z2 = ((points @ rotation + shift) * unit for points in (X[rows], new, Z))
    assert_allclose(results(X2, y[rows], new2, Z2, unit), results(X, y, new, Z), rtol=1e-5, atol=1e-6)


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from(["standardize", "robust"]), st.sampled_from([1e-150, 1.0, 1e150]))
def test_regression_follows_each_columns_units(seed, preprocess, extreme):
    rng, X, y, *_ = problem(seed)
    units, columns, rows = np.array([extreme, 1e-4, 7e3]), rng.permutation(3), rng.permutation(len(X))
    plain = fk.krls(X, y, preprocess=preprocess)
    moved = fk.krls(((X + 50) * units)[rows][:, columns], (y[rows] + 100) * extreme, preprocess=preprocess)
    assert_allclose(moved.fitted / extreme - 100, plain.fitted[rows], atol=1e-6)
    assert_allclose([moved.penalty, moved.loo_mse / extreme**2], [plain.penalty, plain.loo_mse], rtol=1e-6)
    for name in ("estimate", "std_error"):
        found, expected = (getattr(fit.average_effects(), name) for fit in (moved, plain))
        assert_allclose(found * units[columns] / extreme, expected[columns], rtol=1e-5, atol=1e-7)


def test_threads_change_no_bit_and_memory_no_digit():
    _, X, y, new, Z = problem(0, 5200)
    with fk.options(threads=1):
        expected = results(X, y, new, Z)
    with fk.options(threads=3):
        assert_array_equal(results(X, y, new, Z), expected)
    with fk.options(memory=32e6):
        assert_allclose(results(X, y, new, Z), expected, rtol=1e-6, atol=1e-7)


def test_inputs_and_global_random_state_are_left_alone():
    _, *inputs = problem(0)
    before, state = copy.deepcopy(inputs), pickle.dumps(np.random.get_state())  # noqa: NPY002
    results(*inputs, preprocess="robust")
    results(*inputs)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    for now, then in zip(inputs, before, strict=True):
        assert_array_equal(now, then)
        assert now.flags.writeable


@pytest.mark.filterwarnings("ignore:The 20 landmarks limit")
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("n", [400, 60_000], ids=["rows that are converted once", "and that are not"])
def test_models_do_not_follow_later_changes_to_their_inputs(n, mapped, tmp_path):
    def fitted(X, y, Z, weights):
        with fk.options(memory=512e6 if mapped else 10e6):
            projectors = [fk.nystrom_approx(X, landmarks=Z[:8]), fk.kernel_pca(X[:15])]
            return projectors, [
                fk.krls(X, y, landmarks=landmarks, weights=weights, preprocess="none", penalty=1)
                for landmarks in ([None, Z] if n < 1000 else [Z])
            ]

    rng, X, y, new, Z = problem(0, n)
    if mapped:
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r+")
    inputs = X, y, Z, rng.uniform(1, 2, len(y))
    untouched, exposed = fitted(*map(np.array, inputs)), fitted(*inputs)
    for values in inputs:
        values *= 3
    for first, second in zip(untouched[0], exposed[0], strict=True):
        assert_array_equal(first.reconstruct(new), second.reconstruct(new))
    for first, second in zip(untouched[1], exposed[1], strict=True):
        assert str(first.summary()) == str(second.summary())
        assert_array_equal(first.residuals, second.residuals)


@pytest.mark.parametrize(
    "copied", [lambda result: result, lambda result: pickle.loads(pickle.dumps(result)), copy.deepcopy]
)
def test_results_are_frozen_and_print_briefly(copied):
    _, X, y, *_ = problem(0)
    fit = fk.krls(X, np.column_stack([y, y + X[:, 0]]))
    for result in map(
        copied,
        (
            fk.maxvar_bandwidth(X),
            fk.Preprocessor.fit(X),
            fk.nystrom_approx(X),
            fk.kernel_pca(X, 9).truncate(8),
            fit,
            fit.average_effects(),
            fk.krls(X, y, landmarks=60),
            fk.kernel_classifier(X, y > 0),
            fk.kernel_pca(X).novelty(X),
        ),
    ):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)
        public = {name: getattr(result, name) for name in dir(result) if name[0] != "_"}
        arrays = {name: value for name, value in public.items() if isinstance(value, np.ndarray)}
        assert arrays
        assert [name for name, values in arrays.items() if values.flags.writeable] == []
        assert len(repr(result).splitlines()) < 12
        assert "array(" not in repr(result)


def test_every_model_survives_joblib_and_a_process_pool(tmp_path):
    _, X, y, new, _ = problem(0)
    methods = [
        fk.krls(X, y).predict_se,
        fk.krls(X, y, landmarks=60).predict_se,
        fk.kernel_classifier(X, y > 0).predict_proba,
        fk.nystrom_approx(X).reconstruct,
    ]
    expected = [method(new) for method in methods]
    joblib.dump(methods, tmp_path / "models")
    loaded = joblib.load(tmp_path / "models", mmap_mode="r")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for method, values in zip(loaded, expected, strict=True):
            assert_allclose(method(new), values, rtol=1e-9)
            assert_allclose(pool.submit(method, new).result(), values, rtol=1e-9)


def test_extreme_scales_give_finite_answers_or_name_their_cause(tmp_path):
    """In a subprocess, since a compiled loop that left its arrays could end the interpreter."""
    code = """
        import warnings
        from scipy import sparse
        warnings.simplefilter("ignore", fk.FastkernWarning)
        rng, answered = np.random.default_rng(0), 0
        SIZES = [1e-320, 1e-300, 1e-160, 1e-150, 1e-20, 1, 1, 1, 1e20, 1e150, 1e153, 1e300]
        for case in range(60):
            n, d = rng.choice([12, 130]), rng.choice([1, 3, 20, 70])
            X = rng.normal(size=(n, d)) * rng.choice(rng.choice(SIZES, 2), d)
            X[rng.integers(n, size=2), 0] = rng.choice(SIZES, 2)
            X = sparse.csr_array(X * (rng.random(X.shape) < 0.1)) if d == 70 else X
            y, width = rng.normal(size=n) * rng.choice(SIZES[1:-2]), rng.choice(SIZES[1:])
            kinds = [fk.Gaussian, fk.Matern, fk.Laplacian]
            given = rng.choice([*(kind(width) for kind in kinds), fk.Linear(), fk.Cosine(), fk.Polynomial(2)])
            how = {"kernel": rng.choice([given, rng.choice(kinds)(rng.choice(["auto", "median"]))])}
            how["preprocess"] = rng.choice(["none", "center", "standardize", "robust"])
            for call in (
                lambda: fk.kernel_matrix(X, kernel=given),
                lambda: fk.kernel_matvec(X, y, kernel=given),
                lambda: fk.kernel_variance(X, kernel=given),
                lambda: fk.maxvar_bandwidth(X).bandwidth,
                lambda: fk.maxvar_bandwidth(X, 5, kernel=fk.Laplacian()).bandwidth,
                lambda: fk.median_bandwidth(X),
                lambda: fk.Preprocessor.fit(X, how["preprocess"]).transform(X),
                lambda: fk.kernel_pca(X, **how).reconstruct(X),
                lambda: fk.nystrom_approx(X, landmarks=8, **how).novelty(X).q,
                lambda: fk.krls(X, y, **how).predict_interval(X),
                lambda: fk.krls(X, y, landmarks=8, **how).average_effects(debias=False).p_value[:0],
                lambda: fk.kernel_classifier(X, y > np.median(y), **how).predict_proba(X),
            ):
                try:
                    assert np.isfinite(call()).all(), (case, call.__code__.co_firstlineno)
                    answered += 1
                except ValueError as error:
                    assert type(error) is not np.linalg.LinAlgError and len(str(error)) > 40, (case, error)
        print(answered)
    """
    assert int(run(tmp_path, code)) > 300


def test_a_value_that_overflows_only_once_scaled_is_refused(rng):
    X = rng.normal(size=(600, 20))
    X[:, 0] *= 1e-150
    X[[5, 400], 0] = 1e10
    with pytest.raises(ValueError, match=r"column 0, has 1e\+10, which is too large"):
        fk.kernel_pca(X, preprocess="robust")
