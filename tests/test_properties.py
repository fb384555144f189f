"""What must not change a result, through every public function."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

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


@pytest.mark.parametrize("memory", [512e6, 6e4])
def test_models_do_not_follow_later_changes_to_their_inputs(memory):
    def fitted(X, y, Z, weights):
        with fk.options(memory=memory):
            projectors = [fk.nystrom_approx(X, landmarks=Z[:8]), fk.kernel_pca(X[:15])]
            return projectors, [
                fk.krls(X, y, landmarks=landmarks, weights=weights, preprocess="none", penalty=1)
                for landmarks in (None, Z)
            ]

    rng, X, y, new, Z = problem(0, 400)
    inputs = X, y, Z, rng.uniform(1, 2, len(y))
    untouched, exposed = fitted(*copy.deepcopy(inputs)), fitted(*inputs)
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
        ),
    ):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)
        arrays = [
            value for name in dir(result) if name[0] != "_" and isinstance(value := getattr(result, name), np.ndarray)
        ]
        assert arrays
        assert not any(values.flags.writeable for values in arrays)
        assert len(repr(result).splitlines()) < 12
        assert "array(" not in repr(result)
