"""Data as users hold it gives the clean answer, and bad input an error that names the cause."""

import datetime
from types import SimpleNamespace

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import fastkern as fk
from fastkern.data.inputs import as_table

KERNEL = fk.Gaussian(9.0)
CALLS = {
    "matrix": lambda X: fk.kernel_matrix(X, kernel=KERNEL),
    "matvec": lambda X: fk.kernel_matvec(X, np.ones(len(as_table(X, "X"))), kernel=KERNEL),
    "variance": lambda X: fk.kernel_variance(X, kernel=KERNEL),
    "maxvar": lambda X: fk.maxvar_bandwidth(X).bandwidth,
    "median": fk.median_bandwidth,
    "preprocessor": lambda X: fk.Preprocessor.fit(X).transform(X),
    "nystrom": lambda X: fk.nystrom_approx(X).project(X),
    "exact": lambda X: fk.kernel_pca(X).project(X),
    "krls": lambda X: fk.krls(X, np.arange(len(as_table(X, "X"))), kernel=fk.Gaussian("maxvar"), penalty=1).predict(X),
}
FORMS = {
    "list": np.ndarray.tolist,
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ("uint8", "int64", "float16", "float32", ">f8", "longdouble", "object")
    },
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "unaligned": lambda X: np.frombuffer(b"x" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "double[pyarrow]"}),
    "pandas objects": lambda X: pd.DataFrame(X, dtype=object),
    "polars": pl.DataFrame,
    "arrow": lambda X: pyarrow.table(pd.DataFrame(X)),
    "xarray": xarray.DataArray,
    "dict": lambda X: dict(enumerate(X.T)),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def X(rng):
    return rng.integers(0, 9, (60, 3)).astype(float)


@pytest.fixture
def frame(rng):
    return pd.DataFrame(
        {
            "town": rng.choice(["b", "a", "c"], 80),
            "age": rng.normal(40, 9, 80),
            "owner": rng.random(80) < 0.4,
            "pay": rng.normal(size=80),
        }
    )


@pytest.fixture
def y(frame, rng):
    return frame.age / 9 + frame.owner + (frame.town == "c") + rng.normal(0, 0.3, 80)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_numeric_form_gives_the_same_bits(X, form):
    for call in CALLS.values():
        assert_array_equal(call(form(X)), call(X))


@every_call
def test_vectors_and_booleans(call, rng):
    x, flags = rng.normal(size=50), rng.random((50, 12)) < 0.5
    assert_array_equal(call(x), call(x[:, None]))
    assert_array_equal(call(pd.Series(x)), call(x[:, None]))
    assert_array_equal(call(flags), call(flags * 1.0))


@every_call
def test_twenty_thousand_columns(call, rng):
    X = rng.normal(size=(30, 2)) + 3
    wide = np.repeat(X, 10_000, axis=1) / 100
    if call is CALLS["preprocessor"]:
        assert_allclose(call(wide)[:, ::10_000], call(X))
    else:
        assert_allclose(call(wide), call(X), rtol=1e-6, atol=1e-6)


@every_call
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing value"), (np.inf, "infinite"), (1e200, "too large")])
def test_a_bad_value_is_located(X, call, value, cause):
    X[41, 2] = value
    with pytest.raises(ValueError, match=f"X has .*({cause}.*row 41, column 2|row 41, column 2.*{cause})"):
        call(X)


@every_call
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((0, 3)), "empty"),
        (np.zeros((3, 0)), "empty"),
        (np.zeros((3, 2, 2)), "shape"),
        ([[1, 2], [3]], "equal length"),
        (np.ones((3, 2)) * 1j, "complex"),
        ({"a": [1, 2], "b": [3]}, "equal length"),
        ({1.0, 2.0}, "not set"),
        (SimpleNamespace(columns=["a"]), "column names fastkern cannot read"),
        (np.arange(4).astype("datetime64[D]"), "date"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "row 1, column 0"),
        (pd.DataFrame({"when": pd.date_range("2020", periods=3)}), "'when'.*date"),
        (pl.DataFrame({"when": [datetime.date(2020, 1, 1)] * 3}), "'when'.*date"),
        (pd.DataFrame({"n": pd.array([1, None, 3], "Int64")}), "row 1, column 'n'"),
        (pl.DataFrame({"n": [1, None, 3]}), "row 1, column 'n'"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), "more than one column named 'a'"),
        (pd.DataFrame({"n": ["1.5", "2", "3"]}), "'n'.*text"),
        (pd.DataFrame({"n": [1.5, "n/a", 3]}), "'n'.*text"),
        (pd.DataFrame({"id": [f"p{i}" for i in range(50)]}), "'id'"),
    ],
)
def test_unusable_data_is_refused(call, data, cause):
    with pytest.raises((TypeError, ValueError), match=f"X.*{cause}"):
        call(data)


BAD_CALLS = [
    (lambda X: fk.Gaussian(0), "bandwidth must be positive"),
    (lambda X: fk.Gaussian(np.nan), "bandwidth must be finite"),
    (lambda X: fk.Gaussian("silverman"), "bandwidth must be"),
    (lambda X: fk.Matern(nu=1), "nu must be"),
    (lambda X: fk.Polynomial(2.5), "degree must be a whole"),
    (lambda X: fk.options(threads=0).__enter__(), "threads must be"),
    (lambda X: fk.kernel_matrix(X, kernel=fk.Gaussian()), "numeric bandwidth"),
    (lambda X: fk.kernel_matrix(X, kernel=fk.Gaussian), "kernel must be an instance"),
    (lambda X: fk.kernel_matrix(X, X[:, :2], kernel=KERNEL), "Y has 2 columns"),
    (lambda X: fk.kernel_matrix(X * 1e100, kernel=fk.Polynomial()), "overflows"),
    (lambda X: fk.kernel_matvec(X, np.ones(5), kernel=KERNEL), "V has 5 rows"),
    (lambda X: fk.kernel_matvec(X, np.full(60, np.nan), kernel=KERNEL), "V has a missing value"),
    (lambda X: fk.maxvar_bandwidth(X, bounds=(5, 1)), "lower < upper"),
    (lambda X: fk.maxvar_bandwidth(X, kernel=fk.Linear()), "have a bandwidth"),
    (lambda X: fk.maxvar_bandwidth(X).variance_at([1, -1]), "bandwidths must be positive"),
    (lambda X: fk.nystrom_approx(X, 1.5), "ncomp must be"),
    (lambda X: fk.nystrom_approx(X, rank=5), "rank belongs"),
    (lambda X: fk.nystrom_approx(X, landmarks=[3, 60]), "row index 60"),
    (lambda X: fk.nystrom_approx(X, landmarks=[-1]), "row index -1"),
    (lambda X: fk.nystrom_approx(X, landmarks=X[0]), "integer row indices"),
    (lambda X: fk.nystrom_approx(X, landmarks=X[:9] + 1e4), "far from the data"),
    (lambda X: fk.nystrom_approx(X, kernel=fk.Sigmoid(), sampling="pivoted"), "semi-definite"),
    (lambda X: fk.nystrom_approx(X, kernel=lambda A, B: A), "shape"),
    (lambda X: fk.nystrom_approx(X, kernel=lambda A, B: A @ B.T * np.nan), "returned NaN"),
    (lambda X: fk.nystrom_approx(X, kernel=lambda A, B: A @ B.T + A[:, :1]), "symmetric"),
    (lambda X: fk.nystrom_approx(X, categorical=[3]), "categorical lists 3"),
    (lambda X: fk.nystrom_approx(X).project(X[:, :2]), "2 columns, but 3"),
    (lambda X: fk.nystrom_approx(X).truncate(3), "only 2 components"),
    (lambda X: fk.nystrom_approx(X * 0, kernel=fk.Linear()), "no component"),
    (lambda X: fk.kernel_pca(X[:1], kernel=KERNEL), "no component"),
    (lambda X: fk.kernel_pca(X * 0), "identical"),
    (lambda X: fk.krls(X, X[:9, 0]), "y has 9 rows"),
    (lambda X: fk.krls(X, np.ones(60)), "y is constant"),
    (lambda X: fk.krls(X[:2], X[:2, 0]), "fewer than 3 rows"),
    (lambda X: fk.krls(X, ["a", "b"] * 30), "y must be numeric"),
    (lambda X: fk.krls(X, X[:, 0], penalty=0), "penalty must be positive"),
    (lambda X: fk.krls(X, X[:, 0], weights=1 - 2 * (np.arange(60) == 7)), "negative, but row 7"),
    (lambda X: fk.krls(X, X[:, 0], weights=np.zeros(60)), "all zero"),
    (lambda X: fk.krls(X, X[:, 0], kernel=fk.Sigmoid()), "indefinite"),
    (lambda X: fk.krls(X, X[:, 0], kernel=lambda A, B: np.tanh(A @ B.T)), "indefinite"),
    (lambda X: fk.krls(X, X[:, 0], method="exact", landmarks=9), "landmarks belong"),
    (lambda X: fk.krls(X, X[:, 0], landmarks=X[:9] + 1e4), "far from the data"),
    (lambda X: fk.krls(X, X[:, 0], penalty=1).average_effects(cluster=np.ones(60)), "only one value"),
    (lambda X: fk.krls(X, X[:, 0], kernel=fk.Gaussian([1, 2])), "2 values, but X has 3"),
    (lambda X: fk.krls(X, X[:, 0], kernel=fk.Gaussian({"x0": 1, "q": 2})), "names \\['q'\\]"),
    (lambda X: fk.kernel_pca(X, kernel=fk.Gaussian("learned")), "needs a y"),
    (lambda X: fk.krls(X, X[:, 0], missing="skip"), "missing must be one of"),
    (lambda X: fk.krls(X, X[:, 0], absorb=[0, 1, 2]), "every column"),
    (lambda X: fk.krls(X, X[:, 0], penalty=1).average_effects(terms="q"), "terms lists 'q'"),
    (lambda X: fk.krls(X, X[:, 0], penalty=1).average_effects(rows=[60]), "rows has the index 60"),
    (lambda X: fk.krls(X, X[:, 0], penalty=1).average_effects(rows=np.arange(60) % 2), "make it boolean"),
    (lambda X: fk.krls(X, X[:, 0], penalty=1).average_effects(by=[1, 2]), "by has 2 rows"),
    (lambda X: fk.krls(X, X[:, 0], penalty=1).average_effects(by="x1").difference(1, 99), "99 is not one of"),
    (lambda X: fk.krls(X[:5], X[:5, 0], penalty=1, kernel=KERNEL).average_effects(), "debias=False"),
]


@pytest.mark.parametrize(("call", "cause"), BAD_CALLS, ids=[cause for _, cause in BAD_CALLS])
def test_bad_arguments_are_named(X, call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call(X)


def test_an_error_in_a_users_kernel_reaches_them(rng):
    def kernel(A, B):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fk.kernel_variance(rng.normal(size=(3000, 2)), kernel=kernel)


def test_repeated_landmarks_count_once(X):
    assert_array_equal(
        fk.nystrom_approx(X, landmarks=[9, 2, 9, 5, 7]).scores, fk.nystrom_approx(X, landmarks=[2, 5, 7, 9]).scores
    )


@pytest.mark.parametrize("method", ["none", "center", "standardize", "robust"])
def test_preprocessor_follows_its_definition_and_inverts(frame, method):
    fitted, numbers = fk.Preprocessor.fit(frame, method), frame[["age", "pay", "owner"]].astype(float)
    spread = (numbers.quantile(0.75) - numbers.quantile(0.25)) / 1.349
    center, scale = {
        "none": (0, 1),
        "center": (numbers.mean(), 1),
        "standardize": (numbers.mean(), numbers.std()),
        "robust": (numbers.median(), spread),
    }[method]
    expected = np.column_stack([(numbers - center) / scale, pd.get_dummies(frame["town"]) * 0.5**0.5])
    assert_allclose(fitted.transform(frame), expected)
    back = fitted.inverse_transform(expected)
    assert back[:, [0, 2]].tolist() == frame[["town", "owner"]].to_numpy().tolist()
    assert_allclose(back[:, [1, 3, 2]].astype(float), numbers)
    assert_allclose(fitted.transform(back), expected)


@pytest.mark.parametrize("memory", [1e4, 1e5, 1e8])  # no whole column fits; one does; all do
def test_statistics_do_not_depend_on_the_memory(rng, memory):
    X = rng.standard_t(2, (3002, 5)) * [1e-150, 1, 1e150, 1, 1] + [0, 1e9, 0, 0, 0]
    X[:, 3] = X[:, 3].round()
    with fk.options(memory=memory):
        robust, plain = fk.Preprocessor.fit(X, "robust"), fk.Preprocessor.fit(X)
    lower, median, upper = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
    assert_allclose([robust.center, robust.scale], [median, (upper - lower) / 1.349], rtol=1e-12)
    assert_allclose([plain.center, plain.scale], [X.mean(axis=0), X.std(axis=0, ddof=1)], rtol=1e-9)


def test_robust_scale_falls_back_to_the_standard_deviation():
    x = np.array([0.0] * 9 + [5.0])
    assert_allclose(fk.Preprocessor.fit(x, "robust").scale, [x.std(ddof=1)])


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame[frame.columns[::-1]],
        lambda frame: frame.astype({"town": object, "owner": "boolean", "age": "Float64"}),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.assign(town=pd.Categorical(frame.town, ["unused", "a", "b", "c"])),
        lambda frame: frame.assign(constant=0.1, level="same"),
        pl.from_pandas,
        lambda frame: pyarrow.table(frame[frame.columns[::-1]]),
        lambda frame: pyarrow.record_batch(frame[frame.columns[::-1]].astype({"town": "category"})),
        lambda frame: dask.dataframe.from_pandas(frame[frame.columns[::-1]], npartitions=2),
        lambda frame: frame[frame.columns[::-1]].to_dict("list"),
        lambda frame: frame[frame.columns[::-1]].to_dict("records"),
        lambda frame: frame[frame.columns[::-1]].to_records(index=False),
        lambda frame: pl.from_pandas(frame).cast({"town": pl.Categorical}),
        lambda frame: pl.from_pandas(frame).cast({"town": pl.Enum(["a", "unused", "b", "c"])}),
    ],
)
def test_frames_of_every_kind_give_one_model(frame, y, form):
    clean, fit = fk.krls(frame, y), fk.krls(form(frame), y)
    assert sorted(fit.terms) == ["age", "owner[True]", "pay", "town[b]", "town[c]"]
    assert_allclose(clean.predict(form(frame)), clean.fitted)
    assert_allclose(fit.fitted, clean.fitted, atol=1e-6)
    found, expected = (
        pd.DataFrame(model.average_effects().to_dict()).set_index("term").sort_index() for model in (fit, clean)
    )
    assert_allclose(found, expected, atol=1e-6)
    assert_allclose(
        *(fk.nystrom_approx(data, preprocess="standardize").scores for data in (form(frame), frame)), atol=1e-6
    )


def test_new_rows_are_matched_by_name_and_level(frame, y):
    fit = fk.krls(frame, y)
    only_c = frame[frame.town == "c"]
    assert_allclose(fit.predict(only_c.assign(extra=pd.NaT)), fit.fitted[only_c.index])
    assert_allclose([fit.predict(frame.iloc[5][::-1]), fit.predict(frame.iloc[5].tolist())], fit.fitted[5])
    for bad, cause in [
        (frame.drop(columns="pay"), r"lacks the columns \['pay'\]"),
        (frame.assign(town="z"), "'town'.*level 'z'"),
        (frame.assign(town=[None, *frame.town[1:]]), "missing.*row 0, column 'town'"),
        (frame.assign(age="old"), "'age'.*text"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            fit.predict(bad)


def test_integer_categories_are_levels_in_their_declared_order(frame, y):
    codes = frame.town.map({"a": 30, "b": 10, "c": 20})
    declared = fk.krls(frame.assign(town=pd.Categorical(codes, [30, 10, 20])), y)
    assert declared.terms[:2] == ("town[10]", "town[20]")
    in_arrow = pyarrow.table(frame.assign(town=pd.Categorical(codes, [30, 10, 20])))
    assert (
        fk.krls(in_arrow, y).terms == fk.krls(in_arrow.to_pandas(types_mapper=pd.ArrowDtype), y).terms == declared.terms
    )
    assert_allclose(declared.predict(frame.assign(town=codes)), fk.krls(frame, y).fitted)
    assert fk.krls(frame.assign(town=codes), y, categorical="town").terms[:2] == ("town[20]", "town[30]")


def test_y_in_any_form_but_not_in_another_order(frame, y):
    expected = fk.krls(frame, y).fitted
    for form in (y.tolist(), pl.Series(y), y.to_frame(), y.to_numpy()[:, None]):
        assert_array_equal(fk.krls(frame, form).fitted.ravel(), expected)
    with pytest.raises(ValueError, match="another order"):
        fk.krls(frame, y[::-1])
    with pytest.raises(ValueError, match="another order"):
        fk.krls(frame, y).average_effects(cluster=frame.town[::-1])


def test_tiny_and_degenerate_tables_with_given_settings(X):
    fit = fk.krls(X, np.full(60, 3.0), penalty=1)
    assert_array_equal(fit.predict(X), 3.0)
    assert_array_equal(fit.average_effects().p_value, 1.0)
    assert_allclose(fk.krls(X[:1], [2.0], kernel=KERNEL, penalty=1, center=False).fitted, [1.0])
    assert_allclose(fk.kernel_pca([0, 3], 1, kernel=KERNEL).eigenvalues, 1 - np.exp(-1))


def test_one_outlier_at_1e12_changes_little(rng):
    X = rng.normal(size=(300, 2))
    spoiled = np.vstack([X, [1e12, 0]])
    assert_allclose(fk.maxvar_bandwidth(spoiled).bandwidth, fk.maxvar_bandwidth(X).bandwidth, rtol=0.05)
    assert_allclose(fk.nystrom_approx(spoiled).eigenvalues, fk.nystrom_approx(X).eigenvalues, rtol=0.02)
