import importlib
import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from cases import assert_close, table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import decomposition, kernel_approximation, kernel_ridge
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import fastkern as fk
from fastkern.sklearn import KernelClassifier, KernelPCA, KernelRegressor, KernelRidge, Nystroem

THEIRS = {
    KernelPCA: decomposition.KernelPCA,
    Nystroem: kernel_approximation.Nystroem,
    KernelRidge: kernel_ridge.KernelRidge,
}
KERNELS = [
    {"kernel": "linear"},
    {"kernel": "rbf", "gamma": 0.3},
    {"kernel": "rbf", "gamma": None},
    {"kernel": "poly", "gamma": 0.5, "degree": 2, "coef0": 2},
    {"kernel": "poly"},
    {"kernel": "laplacian", "gamma": 0.4},
    {"kernel": "cosine"},
    {"kernel": "chi2", "gamma": 0.5},
    {"kernel": lambda x, y, width: np.exp(-np.abs(x - y).sum() / width), "kernel_params": {"width": 2}},
]
# scikit-learn's checks feed in noise and tiny tables, of which the library rightly warns.
quiet = pytest.mark.filterwarnings("ignore::fastkern.FastkernWarning")


@pytest.fixture
def data(rng):
    X = rng.uniform(0, 3, (60, 4))
    return X, np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]]) + rng.normal(0, 0.2, (60, 2)), X[:7] + 0.1


@quiet
@estimator_checks.parametrize_with_checks(
    [
        KernelPCA(),
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        KernelPCA(2, kernel="rbf", landmarks=8),
        Nystroem(),
        KernelRidge(),
        KernelRidge(kernel="rbf", gamma=0.1),
        KernelRegressor(),
        KernelClassifier(),
        KernelRidge(kernel="precomputed"),
        KernelPCA(2, kernel="precomputed"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@quiet
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [KernelPCA(2, kernel="rbf"), Nystroem(n_components=5)])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_checks_that_check_estimator_leaves_out(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("ours", THEIRS)
def test_parameters_and_attributes_are_scikit_learns(ours, data):
    given, theirs = ours().get_params(), THEIRS[ours]().get_params()
    assert {name: given[name] for name in theirs} == theirs
    first = [next(iter(inspect.signature(kind).parameters)) for kind in (ours, THEIRS[ours])]
    assert first[0] == first[1]
    settings = {KernelPCA: {"fit_inverse_transform": True}, Nystroem: {"n_components": 9}}.get(ours, {})
    fitted = [
        {name for name in vars(kind(**settings).fit(*data[:2])) if name.endswith("_")} for kind in (ours, THEIRS[ours])
    ]
    assert fitted[0] >= fitted[1]


@pytest.mark.parametrize("settings", [each for each in KERNELS if each["kernel"] not in ("laplacian", "chi2")])
def test_kernel_pca_gives_scikit_learns_numbers(settings, data):
    X, _, new = data
    ours, theirs = (
        kind(3, fit_inverse_transform=True, alpha=0.1, **settings).fit(X) for kind in (KernelPCA, THEIRS[KernelPCA])
    )
    assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-8)
    assert_close(ours.eigenvectors_, theirs.eigenvectors_, 1e-6)
    assert_close(scores := ours.transform(new), theirs.transform(new), 1e-6)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores), 1e-6)


@pytest.mark.parametrize(
    "settings", [{}, {"n_components": 6}, {"n_components": 6, "remove_zero_eig": True}, {"kernel": "rbf", "gamma": 1}]
)
def test_components_that_do_not_exist_are_handled_alike(settings, data):
    expected = THEIRS[KernelPCA](**settings).fit_transform(data[0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only 4 of the 6")
        assert_allclose(KernelPCA(**settings).fit_transform(data[0]), expected, atol=1e-6)


@pytest.mark.parametrize("settings", KERNELS)
@pytest.mark.parametrize("alpha", [0.3, [0.1, 2.0]])
def test_kernel_ridge_gives_scikit_learns_numbers(settings, alpha, data, rng):
    (X, Y, new), weights = data, rng.uniform(0.5, 2, 60)
    X[50:] = X[:10]
    ours, theirs = (kind(alpha, **settings).fit(X, Y, weights) for kind in (KernelRidge, THEIRS[KernelRidge]))
    assert_close(ours.predict(new), theirs.predict(new), 1e-8)
    assert_close(ours.dual_coef_, theirs.dual_coef_, 1e-8)
    assert_array_equal(ours.X_fit_, X)


@pytest.mark.parametrize("settings", KERNELS[1:])
def test_nystroem_gives_scikit_learns_numbers(settings, data):
    X, _, new = data
    count = 4 if settings["kernel"] == "cosine" else 12
    ours, theirs = (
        kind(n_components=count, random_state=3, **settings).fit(X) for kind in (Nystroem, THEIRS[Nystroem])
    )
    assert_array_equal(ours.component_indices_, theirs.component_indices_)
    assert_close(ours.transform(new), theirs.transform(new), 1e-7)


def test_what_is_added_comes_from_the_functions(data):
    X, Y, new = data
    assert KernelPCA(2, kernel="rbf", gamma="maxvar").fit(X).gamma_ == 1 / fk.maxvar_bandwidth(X).bandwidth
    assert Nystroem(gamma="median", n_components=5).fit(X).gamma_ == 1 / fk.median_bandwidth(X)
    ridge = KernelRidge("loo", kernel="rbf", gamma="maxvar", center=True, preprocess="standardize", landmarks=30).fit(
        X, Y
    )
    assert_array_equal(ridge.predict(new), fk.krls(X, Y, kernel=fk.Gaussian("maxvar"), landmarks=30).predict(new))
    pca, model = (
        KernelPCA(3, kernel="rbf", gamma="maxvar", landmarks=X[:20]).fit(X),
        fk.nystrom_approx(X, 3, landmarks=X[:20]),
    )
    assert_array_equal(pca.explained_variance_ratio_, model.explained_variance_ratio)
    assert pca.score(new) == -np.mean((model.reconstruct(new) - new) ** 2)
    features = Nystroem(gamma=0.2, landmarks=X[:9]).fit(X).transform(X[:9])
    assert_allclose(features @ features.T, fk.kernel_matrix(X[:9], kernel=fk.Gaussian(5.0)))
    assert_allclose(KernelRidge().fit(sparse.csr_array(X), Y).predict(new), KernelRidge().fit(X, Y).predict(new))


def test_pipelines_searches_and_pickles(data):
    X, y = pd.DataFrame(data[0], columns=list("abcd")), data[1][:, 1]
    steps = make_pipeline(StandardScaler(), KernelPCA(kernel="rbf"), KernelRidge(0.01)).set_output(transform="pandas")
    search = GridSearchCV(steps, {"kernelpca__n_components": [1, 20]}, cv=3, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"kernelpca__n_components": 20}
    assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict(X), clone(search.best_estimator_).fit(X, y).predict(X)
    )
    unsupervised = GridSearchCV(KernelPCA(kernel="rbf"), {"n_components": [1, 8]}, cv=3, error_score="raise").fit(X)
    assert unsupervised.best_params_ == {"n_components": 8}


def scikit_learns_own_tests():
    """Its installed test functions for the three namesakes, each with its module and the name to replace there."""
    modules = {
        "sklearn.decomposition.tests.test_kernel_pca": (KernelPCA, "test_"),
        "sklearn.tests.test_kernel_ridge": (KernelRidge, "test_"),
        "sklearn.tests.test_kernel_approximation": (Nystroem, "test_nystroem"),
    }
    for name, (ours, prefix) in modules.items():
        module = importlib.import_module(name)
        setattr(module, ours.__name__, ours)
        for title, test in vars(module).items():
            if title.startswith(prefix) and "array_api" not in title:
                yield f"test_their_{title.removeprefix('test_')}", pytest.mark.filterwarnings("ignore")(test)


globals().update(scikit_learns_own_tests())


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(autouse=True)
def _expect_a_better_answer(request):
    if request.node.name == "test_their_precomputed_kernel_not_psd[randomized]":
        reason = "their randomized solver refuses a matrix whose leading components fastkern finds"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))


@pytest.mark.filterwarnings("ignore")
def test_indefinite_kernels_and_no_penalty_give_scikit_learns_numbers(data):
    X, Y, new = data
    for settings in ({"kernel": "sigmoid", "gamma": 0.2, "coef0": -1}, {"alpha": 0, "kernel": "rbf", "gamma": 2}):
        ours, theirs = (kind(**settings).fit(X, Y).predict(new) for kind in (KernelRidge, THEIRS[KernelRidge]))
        assert_close(ours, theirs, 1e-8)
    settings = {"kernel": "sigmoid", "gamma": 0.1, "coef0": -1}
    ours, theirs = (kind(n_components=12, random_state=0, **settings).fit(X) for kind in (Nystroem, THEIRS[Nystroem]))
    assert_close(ours.transform(new), theirs.transform(new), 1e-7)
    ours, theirs = (
        kind(3, fit_inverse_transform=True, alpha=70, **settings).fit(X) for kind in (KernelPCA, THEIRS[KernelPCA])
    )
    assert_close(ours.inverse_transform(ours.transform(new)), theirs.inverse_transform(theirs.transform(new)), 1e-6)


def test_messages_name_the_estimators_own_parameters(data, rng):
    X, Y, _ = data
    with pytest.raises(ValueError, match=r"^alpha must be"):
        KernelRidge(-1.0).fit(X, Y)
    with pytest.raises(ValueError, match=r"^n_components must be"):
        KernelPCA(1.5).fit(X)
    with pytest.raises(ValueError, match=r"^sample_weight must not be negative"):
        KernelRidge().fit(X, Y, -np.ones(60))
    with pytest.warns(fk.FastkernWarning, match=r'^gamma=1000 is so narrow .* gamma="maxvar"'):
        KernelRidge(kernel="rbf", gamma=1000).fit(X, Y)
    with pytest.warns(fk.FastkernWarning, match="gamma='median' has no effect"):
        KernelRidge(kernel="poly", gamma="median").fit(X, Y)
    assert KernelRidge(kernel="laplacian", gamma="median").fit(X, Y).gamma_ == 1 / np.median(pdist(X, "cityblock"))


def test_memory_reaches_joblibs_workers(rng):
    X = rng.normal(size=(3000, 2))
    with pytest.raises(MemoryError, match=r"limit is 32.0 MB.* memory=\.\.\."):
        cross_val_score(KernelPCA(kernel="rbf", memory=32e6), X, cv=2, n_jobs=2, error_score="raise")


def test_an_estimators_model_matches_frames_by_name(data):
    X = pd.DataFrame(data[0], columns=list("abcd"))
    turned = X[list("dcba")]
    ridge = KernelRidge(kernel="rbf").fit(X, data[1]).model_
    assert_array_equal(ridge.predict(turned), ridge.predict(X))
    projector = KernelPCA(2, kernel="rbf").fit(X).model_
    assert_array_equal(projector.project(turned), projector.project(X))


@quiet
def test_raw_frames_are_cross_validated_with_no_pipeline():
    ames = table("modeldata", "ames").sample(900, random_state=0)
    price = np.log(ames.pop("Sale_Price"))
    assert cross_val_score(KernelRegressor(), ames, price, cv=3, error_score="raise").mean() > 0.8
    credit = table("modeldata", "credit_data").head(1500)
    assert credit.isna().any(axis=None)
    status = credit.pop("Status")
    assert (
        cross_val_score(KernelClassifier(), credit, status, cv=3, scoring="roc_auc", error_score="raise").mean() > 0.8
    )
