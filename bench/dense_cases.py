"""The sweep's ordinary cases: dense rows, over sizes, widths and kernels."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import joblib
import numpy as np
from scipy.spatial.distance import cdist
from sklearn import decomposition, kernel_approximation, kernel_ridge
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, RobustScaler, StandardScaler

import fastkern as fk
from bench import data, peers
from bench.compare import Case, captures, close, predicts
from fastkern import sklearn as estimators

SIZES, WIDTHS, MILLION = (200, 2000, 20_000), (2, 30, 784), 1_000_000
# With 20,000 rows the peers' OpenBLAS crashes, on X @ X.T for 784 columns and in KernelRidge. Those cases get fewer.
FEWER = 15_000
EXACT = [(FEWER if (n, d) == (20_000, 784) else n, d) for n, d in product(SIZES, WIDTHS)]
LINEAR = [*EXACT, (MILLION, 2), (MILLION, 30)]
BETWEEN = [(500, 120), (1000, 7)]  # where the exact fits change from one solver to another
FRAMES = [
    ("modeldata", "attrition", "MonthlyIncome"),
    ("ISLR", "Caravan", "MKOOPKLA"),
    ("AER", "HealthInsurance", "age"),
]
AS_GIVEN = {"preprocess": "none", "center": False}
PENALTY = 0.5

same_eigenvalues = close(1e-8, lambda model: model.eigenvalues, lambda model: model.eigenvalues_)
same_but_for_signs = close(1e-5, np.abs, np.abs)


def problem(n, d):
    X = data.points(n, d)
    return f"{n:,} × {d}", X, fk.Gaussian(data.bandwidth(X))


def other_kernels(X):
    scale, bandwidth = 1 / np.mean(X * X) / X.shape[1], data.bandwidth(X)
    found = {f"Matérn {nu}": fk.Matern(bandwidth, nu) for nu in (0.5, 1.5, 2.5)}
    found |= {"Laplacian": fk.Laplacian(fk.median_bandwidth(X[:500], kernel=fk.Laplacian())), "cosine": fk.Cosine()}
    return found | {"linear": fk.Linear(), "cubic": fk.Polynomial(3, scale), "sigmoid": fk.Sigmoid(scale / 2)}


def same_predictions(X):
    return close(1e-6, *[lambda model: model.predict(X[:200])] * 2)


def matrix_case(label, kernel, X, Y=None):
    rivals = {"NumPy": peers.numpy_matrix, "scikit-learn": peers.sklearn_matrix}
    rivals = {name: partial(job, kernel, X, Y) for name, job in rivals.items()}
    return Case(f"kernel_matrix, {label}", partial(fk.kernel_matrix, X, Y, kernel=kernel), rivals, close(1e-6))


def product_case(label, kernel, X, Y=None, columns=1):
    right = X if Y is None else Y
    V = data.normal(len(right), columns)
    rivals = peers.matvecs(kernel, X, right, V, keops=X.shape[1] < 100)
    return Case(f"kernel_matvec, {label}", partial(fk.kernel_matvec, X, V, Y, kernel=kernel), rivals, close(1e-6))


def reductions():
    for n, d in EXACT:
        label, X, kernel = problem(n, d)
        yield matrix_case(label, kernel, X)
        yield product_case(label, kernel, X)
        rivals = {"NumPy": partial(peers.numpy_variance, kernel, X)}
        yield Case(f"kernel_variance, {label}", partial(fk.kernel_variance, X, kernel=kernel), rivals, close(1e-9))
    for d in WIDTHS[:2]:
        label, X, kernel = problem(MILLION, d)
        yield product_case(f"{label} against 500 rows", kernel, X, X[:500])
    for n, columns in product(SIZES, (10, 100)):
        label, X, kernel = problem(n, 30)
        yield product_case(f"{label}, {columns} columns", kernel, X, columns=columns)
    label, X, _ = problem(2000, 30)
    for name, kernel in other_kernels(X).items():
        yield matrix_case(f"{label}, {name}", kernel, X)
        yield product_case(f"{label}, {name}", kernel, X)
    rivals = {"SciPy": lambda: cdist(X, X, "cityblock") @ X[:, 0]}
    ours = partial(fk.kernel_matvec, X, X[:, 0], kernel=partial(cdist, metric="cityblock"))
    yield Case(f"kernel_matvec, {label}, a callable", ours, rivals, close(1e-10))


def bandwidths():
    check = close(1e-4, lambda selection: selection.bandwidth)
    for n, d in EXACT:
        label, X, _ = problem(n, d)
        rivals = {"SciPy": partial(peers.brent_bandwidth, X)}
        yield Case(f"maxvar_bandwidth, {label}", partial(fk.maxvar_bandwidth, X), rivals, check)
        rivals = {"NumPy": partial(peers.median_bandwidth, X)}
        yield Case(f"median_bandwidth, {label}", partial(fk.median_bandwidth, X), rivals, close(1e-6))
    label, X, _ = problem(MILLION, 30)
    rivals = {"SciPy": partial(peers.brent_bandwidth, X, X[:100])}
    yield Case(f"maxvar_bandwidth, {label}, 100 landmarks", partial(fk.maxvar_bandwidth, X, X[:100]), rivals, check)
    label, X, kernel = problem(200, 30)
    grid, distances = kernel.bandwidth * np.geomspace(0.1, 10, 50), peers.squared_distances(X)
    rivals = {"NumPy": lambda: [np.exp(distances / -bandwidth).var() for bandwidth in grid]}
    yield Case(f"variance_at, {label}", partial(fk.maxvar_bandwidth(X).variance_at, grid), rivals, close(1e-9))


def preprocessing():
    scalers = {"standardize": StandardScaler, "robust": partial(RobustScaler, unit_variance=True)}
    for (n, d), (method, scaler) in product([(200, 30), (20_000, 784), (MILLION, 30)], scalers.items()):
        label, X, _ = problem(n, d)
        rivals = {"scikit-learn": partial(scaler().fit_transform, X)}
        ours = partial(lambda X, method: fk.Preprocessor.fit(X, method).transform(X), X, method)
        yield Case(f"Preprocessor, {method}, {label}", ours, rivals, close(1e-4 + 1 / n))  # their sd divides by n
        if method == "standardize":
            rivals = {"scikit-learn": partial(scaler().fit(X).inverse_transform, X)}
            yield Case(
                f"inverse_transform, {label}",
                partial(fk.Preprocessor.fit(X).inverse_transform, X),
                rivals,
                close(1 / n),
            )


def exact_pca_case(label, kernel, X, ncomp):
    rivals = peers.kernel_pcas(kernel, X, ncomp, ["arpack", "dense"] if len(X) <= 2000 else ["arpack"])
    return Case(f"kernel_pca, {label}", partial(fk.kernel_pca, X, ncomp, kernel=kernel), rivals, same_eigenvalues)


def landmark_count(n):
    return 50 if n < 1000 else 200 if n == MILLION else 500


def landmark_pca_case(label, kernel, X, ncomp, **settings):
    count = landmark_count(len(X))
    rivals = {"Nystroem + PCA": lambda: peers.nystroem_pca(kernel, count, ncomp).fit_transform(X)}
    ours = partial(fk.nystrom_approx, X, ncomp, kernel=kernel, landmarks=count, **settings)
    return Case(f"nystrom_approx, {label}, {count} landmarks", ours, rivals, captures(0.97))


def pca():
    for n, d in EXACT + BETWEEN:
        label, X, kernel = problem(n, d)
        yield exact_pca_case(label, kernel, X, 10)
    label, X, kernel = problem(*BETWEEN[-1])
    yield exact_pca_case(f"{label}, ncomp 100", kernel, X, 100)
    for n, d in LINEAR:
        label, X, kernel = problem(n, d)
        yield landmark_pca_case(label, kernel, X, 10)
    for n, ncomp in product(SIZES[1:], (1, 100)):
        label, X, kernel = problem(n, 30)
        yield exact_pca_case(f"{label}, ncomp {ncomp}", kernel, X, ncomp)
        yield landmark_pca_case(f"{label}, ncomp {ncomp}", kernel, X, ncomp)
    label, X, kernel = problem(20_000, 30)
    for name, value in (("method", "double"), ("method", "standard"), ("sampling", "uniform"), ("sampling", "kmeans")):
        yield landmark_pca_case(f"{label}, {value}", kernel, X, 10, **{name: value})
    for name, other in other_kernels(X).items():
        yield exact_pca_case(f"2,000 × 30, {name}", other, X[:2000], 10)


def projectors():
    for n, d in EXACT[:6]:
        label, X, kernel = problem(n, d)
        ours, new = fk.kernel_pca(X, 10, kernel=kernel), data.points(n, d, seed=1)
        theirs = decomposition.KernelPCA(10, **peers.sklearn_parameters(kernel)).fit(X)
        for rows, what in ((new, label), (new[:1], f"one row, fitted on {label}")):
            rivals = {"KernelPCA": partial(theirs.transform, rows)}
            yield Case(f"project, {what}", partial(ours.project, rows), rivals, same_but_for_signs)
        rivals = {"NumPy": partial(peers.fixed_point_pre_images, theirs, new[:200])}
        check = close(1e-3, *[lambda rows, new=new: np.median(np.abs(rows - new[:200]))] * 2)
        yield Case(f"reconstruct, 200 rows, fitted on {label}", partial(ours.reconstruct, new[:200]), rivals, check)
    rivals = {"NumPy": lambda: (X - X.mean(axis=0)).T @ ours.scores / ours.eigenvalues / (n - 1)}
    yield Case(f"project_vars, {label}", partial(ours.project_vars, X), rivals, close(1e-10))


def exact_ridge_case(label, kernel, X, targets=None):
    y = data.response(X, targets)
    rivals = peers.kernel_ridge(X, y, kernel, PENALTY)
    ours = partial(fk.krls, X, y, kernel=kernel, penalty=PENALTY, **AS_GIVEN)
    return Case(f"krls, {label}", ours, rivals, same_predictions(X))


def regression():
    for n, d in EXACT + BETWEEN:
        label, X, kernel = problem(min(n, FEWER), d)
        yield exact_ridge_case(label, kernel, X)
        if n <= 2000:
            y = data.response(X)
            rivals = {"NumPy": partial(peers.leave_one_out_ridge, kernel, X, y)}
            ours = partial(fk.krls, X, y, kernel=kernel, preprocess="none")
            yield Case(f"krls, leave-one-out, {label}", ours, rivals, close(0.01, lambda fit: fit.loo_mse))
    label, X, kernel = problem(2000, 30)
    for targets in (10, 100):
        yield exact_ridge_case(f"{label}, {targets} targets", kernel, X, targets)
    for name in ("linear", "cubic", "Laplacian", "cosine"):
        yield exact_ridge_case(f"{label}, {name}", other_kernels(X)[name], X)
    for n, d in LINEAR[3:]:
        _, X, kernel = problem(n + 5000, d)
        y, count = data.response(X), landmark_count(n)
        rivals = {"Nystroem + Ridge": partial(peers.nystroem_ridge(kernel, count, PENALTY).fit, X[:n], y[:n])}
        ours = partial(fk.krls, X[:n], y[:n], kernel=kernel, penalty=PENALTY, landmarks=count, **AS_GIVEN)
        yield Case(f"krls, {n:,} × {d}, {count} landmarks", ours, rivals, predicts(X[n:], y[n:], 1.05))


def regression_methods():
    for n, d in product(SIZES[:2], WIDTHS[:2]):
        label, X, kernel = problem(n, d)
        y, new = data.response(X), data.points(n, d, seed=1)
        refit = partial(fk.krls, X, y, kernel=kernel, penalty=PENALTY, **AS_GIVEN)
        fit, ridge = refit(), kernel_ridge.KernelRidge(PENALTY, **peers.sklearn_parameters(kernel)).fit(X, y)
        for rows, what in ((new, label), (new[:1], f"one row, fitted on {label}")):
            yield Case(
                f"predict, {what}",
                partial(fit.predict, rows),
                {"KernelRidge": partial(ridge.predict, rows)},
                close(1e-6),
            )
        process = GaussianProcessRegressor(RBF((kernel.bandwidth / 2) ** 0.5), alpha=PENALTY, optimizer=None).fit(X, y)
        rivals = {"GaussianProcessRegressor": partial(process.predict, new, return_std=True)}
        check = close(1e-6, lambda errors: errors / errors[0], lambda both: both[1] / both[1][0])
        yield Case(f"predict_se, {label}", partial(fit.predict_se, new), rivals, check)
        rivals = {"NumPy": partial(peers.gaussian_slopes, kernel, X, ridge.dual_coef_)}
        yield Case(
            f"marginal_effects, {label}",
            fit.marginal_effects,
            rivals,
            close(1e-6, lambda found: np.transpose(list(found.values()))),
        )
        rivals = {"NumPy": partial(peers.debiased_effects, kernel, X, y, PENALTY / 10)}
        check = close(1e-4, lambda found: [found.effects.estimate, found.effects.std_error])
        yield Case(f"krls and summary, {label}", lambda refit=refit: refit().summary(), rivals, check)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        rivals = {"joblib": lambda: joblib.load(*joblib.dump(ridge, path))}
        yield Case(f"save and load, {label}", lambda: fit.save(path) or fk.load(path), rivals, same_predictions(X))


def sklearn_estimators():
    for n in SIZES:
        label, X, kernel = problem(min(n, FEWER), 30)
        y, settings = data.response(X), peers.sklearn_parameters(kernel)
        for module, name, extra, call, check in [
            (
                decomposition,
                "KernelPCA",
                {"n_components": 10, "eigen_solver": "arpack"},
                "fit_transform",
                same_but_for_signs,
            ),
            (
                kernel_approximation,
                "Nystroem",
                {"n_components": landmark_count(n), "random_state": 0},
                "fit_transform",
                close(1e-6),
            ),
            (kernel_ridge, "KernelRidge", {"alpha": PENALTY}, "fit", same_predictions(X)),
        ]:
            ours, theirs = (
                partial(getattr(getattr(side, name)(**settings, **extra), call), X, y) for side in (estimators, module)
            )
            yield Case(f"{name}.{call}, {label}", ours, {"scikit-learn": theirs}, check)


def encoder(X):
    """`Preprocessor`'s coding, from scikit-learn's parts."""
    indicators = make_pipeline(OneHotEncoder(sparse_output=False), FunctionTransformer(partial(np.multiply, 0.5**0.5)))
    numeric = list(X.select_dtypes("number"))
    binary = [name for name in X if name not in numeric and X[name].nunique() == 2]
    return make_column_transformer(
        (StandardScaler(), numeric), (make_pipeline(OrdinalEncoder(), StandardScaler()), binary), remainder=indicators
    )


def frames():
    for package, name, target in FRAMES:
        X, y = data.frame(package, name, target)
        is_new = ~X.assign(y=y).duplicated()  # krls leaves copies out of a column's scale, and the peer would not
        X, y = X[is_new], y[is_new]
        label, kernel = (
            f"{name} frame, {X.shape[0]:,} × {X.shape[1]}",
            fk.krls(X, y, kernel=fk.Gaussian("maxvar"), penalty=1).kernel,
        )
        y, settings = y - y.mean(), peers.sklearn_parameters(kernel)
        ridge = make_pipeline(encoder(X), kernel_ridge.KernelRidge(PENALTY, **settings))
        ours = partial(fk.krls, X, y, kernel=kernel, penalty=PENALTY)
        check = close(5e-3, *[lambda model, X=X: model.predict(X)] * 2)  # their sd divides by n
        yield Case(f"krls, {label}", ours, {"KernelRidge": partial(ridge.fit, X, y)}, check)
        for rows, what in ((X, label), (X[:1], f"one row of the {label}")):
            rivals = {"KernelRidge": partial(ridge.fit(X, y).predict, rows)}
            yield Case(f"predict, {what}", partial(ours().predict, rows), rivals, close(5e-3))
        rivals = {
            "Nystroem + PCA": partial(make_pipeline(encoder(X), peers.nystroem_pca(kernel, 500, 10)).fit_transform, X)
        }
        ours = partial(fk.nystrom_approx, X, 10, kernel=kernel, landmarks=500, preprocess="standardize")
        yield Case(f"nystrom_approx, {label}", ours, rivals, captures(0.97))
