"""The sweep's other cases: sparse and float32 rows, narrow kernels, clean y, many targets or levels, and more."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.spatial import KDTree
from sklearn import decomposition, kernel_approximation, kernel_ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fastkern as fk
from bench import data, peers
from bench.compare import Case, close, predicts
from bench.dense_cases import AS_GIVEN, PENALTY, encoder, exact_ridge_case, problem
from fastkern import sklearn as estimators


def pca_case(label, X, count, tolerance=1e-8, **settings):
    """float32 input keeps scikit-learn in float32, so its eigenvalues then have fewer digits."""
    solvers = ["arpack", "dense"] if count > 50 else ["arpack"]
    rivals = {
        f"KernelPCA ({solver})": partial(decomposition.KernelPCA(count, eigen_solver=solver, **settings).fit, X)
        for solver in solvers
    }
    check = close(tolerance, *[lambda model: model.eigenvalues_] * 2)
    return Case(f"KernelPCA, {label}", partial(estimators.KernelPCA(count, **settings).fit, X), rivals, check)


def ridge_case(label, X, y, tolerance=1e-6, **settings):
    ours, theirs = (partial(side.KernelRidge(PENALTY, **settings).fit, X, y) for side in (estimators, kernel_ridge))
    check = close(tolerance, *[lambda model: model.predict(X[:200])] * 2)
    return Case(f"KernelRidge, {label}", ours, {"scikit-learn": theirs}, check)


def nystroem_case(label, X, tolerance=1e-6, **settings):
    ours, theirs = (
        partial(side.Nystroem(n_components=1000, random_state=0, **settings).fit_transform, X)
        for side in (estimators, kernel_approximation)
    )
    check = close(tolerance, *[lambda features: features[:300] @ features[:300].T] * 2)
    return Case(f"Nystroem(1000), {label}", ours, {"scikit-learn": theirs}, check)


def sparse_rows():
    tables = {"TF-IDF, 3,000 × 30,000": data.documents(3000, 30_000), "Tate artworks": data.artworks()}
    for label, (X, y) in tables.items():
        for kernel in ("rbf", "cosine"):
            yield pca_case(f"{label}, {kernel}", X, 10, kernel=kernel, gamma=1.0)
            yield ridge_case(f"{label}, {kernel}", X, y, kernel=kernel, gamma=1.0)
        yield nystroem_case(label, X, gamma=1.0)


def float32_rows():
    X = data.points(5000, 1024).astype(np.float32)
    yield pca_case("cosine, 5,000 × 1,024 float32", X, 10, 1e-4, kernel="cosine")
    _, X, kernel = problem(6000, 40)
    X, settings = X.astype(np.float32), peers.sklearn_parameters(kernel)
    yield pca_case("6,000 × 40 float32", X, 10, 1e-4, **settings)
    yield ridge_case("6,000 × 40 float32", X, data.response(X), 1e-3, **settings)
    yield nystroem_case("6,000 × 40 float32", X, 1e-3, **settings)


def images_and_kernels():
    X, labels = data.mnist()
    yield pca_case("MNIST, 200 components", X, 200, kernel="rbf", gamma=0.01)
    yield ridge_case("MNIST, 10 targets", X, np.eye(10)[labels], kernel="rbf", gamma=0.01)
    X = data.points(5000, 15)
    yield ridge_case("Laplacian, 5,000 × 15", X, data.response(X), kernel="laplacian")
    yield ridge_case("chi-squared, 3,000 × 15", np.abs(X[:3000]), data.response(X[:3000]), kernel="chi2", gamma=0.2)
    K = peers.numpy_matrix(fk.Gaussian(data.bandwidth(X)), X[:3000])
    yield pca_case("precomputed, 3,000 rows", K, 10, kernel="precomputed")
    yield ridge_case("precomputed, 3,000 rows", K, data.response(X[:3000]), kernel="precomputed")


def sparse_product(kernel, X, v):
    tree = KDTree(X)
    near = tree.sparse_distance_matrix(tree, (37 * kernel.bandwidth) ** 0.5, output_type="coo_matrix")
    near.data = np.exp(near.data**2 / -kernel.bandwidth)
    return near @ v


def narrow_kernels():
    for n, d, bandwidth in ((7000, 1, 1e-6), (7000, 2, 3e-4), (7000, 3, 5e-3)):
        X, kernel = np.random.default_rng(d).uniform(size=(n, d)), fk.Gaussian(bandwidth)
        label = f"{n:,} × {d}, narrow"
        yield exact_ridge_case(label, kernel, X)
        v = data.normal(n, 1)
        rivals = {
            "KDTree": partial(sparse_product, kernel, X, v),
            "NumPy": partial(peers.numpy_matvec, kernel, X, X, v),
        }
        yield Case(f"kernel_matvec, {label}", partial(fk.kernel_matvec, X, v, kernel=kernel), rivals, close(1e-6))
    yield pca_case("4,000 × 3, narrow", X[:4000], 10, kernel="rbf", gamma=1 / bandwidth)


def leave_one_out_case(label, kernel, X, y):
    def check(fit, least):
        assert np.mean(fit.loo_mse) <= 1.01 * least, f"the loss is {np.mean(fit.loo_mse) / least:.3f} of the peer's"

    rivals = {"NumPy": partial(peers.leave_one_out_ridge, kernel, X, y)}
    return Case(
        f"krls, leave-one-out, {label}", partial(fk.krls, X, y, kernel=kernel, preprocess="none"), rivals, check
    )


def clean_y_and_many_targets():
    for n, d in ((1500, 4), (3500, 7)):
        label, X, kernel = problem(n, d)
        yield leave_one_out_case(f"{label}, noise-free y", kernel, X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2])
    label, X, kernel = problem(2500, 6)
    yield leave_one_out_case(f"{label}, 300 targets", kernel, X, data.response(X, 300))
    yield exact_ridge_case(f"{label}, 1,000 targets", kernel, X, 1000)


def with_intercepts(kernel, X, y, codes):
    """The fitted values of ridge regression beside an unpenalised intercept for each level."""

    def within(A):
        return A - pd.DataFrame(A).groupby(codes).transform("mean").to_numpy()

    K = within(within(peers.numpy_matrix(kernel, X)).T)
    K.flat[:: len(K) + 1] += PENALTY
    return y - PENALTY * linalg.solve(K, within(y[:, None])[:, 0], assume_a="pos", overwrite_a=True)


def many_levels():
    _, X, kernel = problem(5000, 4)
    codes = np.random.default_rng(0).integers(400, size=len(X))
    y, frame = data.response(X) + np.sin(codes), pd.DataFrame(X).rename(columns=str).assign(level=codes.astype(str))
    ours = partial(fk.krls, frame, y, kernel=kernel, penalty=PENALTY, absorb="level", preprocess="none")
    rivals = {"NumPy": partial(with_intercepts, kernel, X, y, codes)}
    yield Case("krls, 5,000 × 4, 400 absorbed levels", ours, rivals, close(1e-6, lambda fit: fit.fitted))
    ridge = make_pipeline(encoder(frame), kernel_ridge.KernelRidge(PENALTY, kernel="rbf", gamma=0.1))
    ours = partial(fk.krls, frame, y, kernel=fk.Gaussian(10.0), penalty=PENALTY, center=False, categorical="level")
    check = close(5e-3, *[lambda model: model.predict(frame[:200])] * 2)  # their sd divides by n
    yield Case("krls, 5,000 × 4, a category of 400 levels", ours, {"KernelRidge": partial(ridge.fit, frame, y)}, check)


def stored_q(pca, X):
    similarities = peers.numpy_matrix(fk.Gaussian.from_gamma(pca.gamma_), X, pca.X_fit_)
    means = similarities.mean(axis=1)
    scores = pca._centerer.transform(similarities, copy=False) @ (pca.eigenvectors_ / np.sqrt(pca.eigenvalues_))
    return 1 - 2 * means + pca._centerer.K_fit_all_ - np.sum(scores**2, axis=1)


def as_accurate(X, labels):
    def check(*models):
        ours, theirs = (np.mean(model.predict(X) == labels) for model in models)
        assert ours >= theirs - 0.01, f"accuracy is {ours:.1%} against {theirs:.1%}"

    return check


def newer_calls():
    label, X, kernel = problem(3000, 12)
    y, new = data.response(X), data.points(20_000, 12, seed=1)
    model, pca = fk.kernel_pca(X, 10, kernel=kernel), decomposition.KernelPCA(10, **peers.sklearn_parameters(kernel))
    rivals = {"NumPy": partial(stored_q, pca.fit(X), new)}
    yield Case(
        f"novelty, 20,000 rows, fitted on {label}", partial(model.novelty, new), rivals, close(1e-6, lambda n: n.q)
    )

    def refit():
        return fk.krls(X, y, kernel=kernel, penalty=PENALTY, **AS_GIVEN)

    rivals = {"NumPy": partial(peers.prediction_intervals, kernel, X, y, PENALTY, new[:3000])}
    yield Case(f"krls and predict_interval, {label}", lambda: refit().predict_interval(new[:3000]), rivals, close(1e-6))
    groups = np.arange(len(X)) % 4
    rivals = {"NumPy": partial(peers.debiased_effects, kernel, X, y, PENALTY / 10, np.eye(4)[groups] * 4)}
    check = close(1e-4, lambda found: [found.estimate, found.std_error])
    yield Case(f"krls and effects by group, {label}", lambda: refit().average_effects(by=groups), rivals, check)
    each = fk.Gaussian(kernel.bandwidth * np.geomspace(0.3, 3, 12))
    scale = np.array(each.bandwidth) ** -0.5
    rivals = {"NumPy": lambda: peers.numpy_matvec(fk.Gaussian(1.0), X * scale, new * scale, new[:, 0])}
    ours = partial(fk.kernel_matvec, X, new[:, 0], new, kernel=each)
    yield Case("kernel_matvec, 3,000 × 20,000, a bandwidth for each column", ours, rivals, close(1e-9))

    rows = np.vstack([X, new[:3000]])
    truth = data.response(rows)
    grid = {"gamma": [0.005, 0.02, 0.08], "alpha": [0.01, 0.1, 1]}
    search = make_pipeline(StandardScaler(), GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), grid, cv=3))
    ours, theirs = (partial(model.fit, X, truth[:3000]) for model in (estimators.KernelRegressor(), search))
    yield Case(
        f"KernelRegressor, {label}",
        ours,
        {"a 3 × 3 grid of KernelRidge": theirs},
        predicts(rows[3000:], truth[3000:], 1.05),
    )
    grid = {"gamma": [0.005, 0.02, 0.08], "C": [1, 10, 100]}
    search = make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, cv=3))
    ours, theirs = (partial(model.fit, X, truth[:3000] > 0) for model in (estimators.KernelClassifier(), search))
    yield Case(
        f"KernelClassifier, {label}", ours, {"a 3 × 3 grid of SVC": theirs}, as_accurate(rows[3000:], truth[3000:] > 0)
    )
