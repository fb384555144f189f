"""The same jobs with NumPy, SciPy, scikit-learn and PyKeOps, each written to be fast."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy import linalg
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA, KernelPCA
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline
from threadpoolctl import ThreadpoolController

import fastkern as fk

_POOLS = ThreadpoolController()
_CORES = fk.settings.thread_count()
_THREADS = ThreadPoolExecutor(_CORES)


def sklearn_parameters(kernel):
    match kernel:
        case fk.Gaussian():
            return {"kernel": "rbf", "gamma": 1 / kernel.bandwidth}
        case fk.Polynomial():
            return {"kernel": "poly", "gamma": kernel.scale, "coef0": kernel.coef, "degree": kernel.degree}
        case fk.Laplacian():
            return {"kernel": "laplacian", "gamma": 1 / kernel.bandwidth}
        case fk.Cosine():
            return {"kernel": "cosine"}
        case fk.Sigmoid():
            return {"kernel": "sigmoid", "gamma": kernel.scale, "coef0": kernel.coef}
    return {"kernel": "linear"}


def sklearn_matrix(kernel, X, Y=None):
    if isinstance(kernel, fk.Matern):
        return Matern(kernel.bandwidth**0.5, nu=kernel.nu)(X, Y)
    parameters = sklearn_parameters(kernel)
    return pairwise_kernels(X, Y, parameters.pop("kernel"), **parameters)


def unit_rows(X):
    return X / np.sqrt(np.einsum("ij,ij->i", X, X))[:, None]


def numpy_matrix(kernel, X, Y=None, y_squares=None):
    """From one BLAS product, then in place."""
    Y = X if Y is None else Y
    if isinstance(kernel, fk.Laplacian):
        K = cdist(X, Y, "cityblock")
        return np.exp(np.multiply(K, -1 / kernel.bandwidth, out=K), out=K)
    if isinstance(kernel, fk.Cosine):
        return unit_rows(X) @ unit_rows(Y).T
    if not isinstance(kernel, fk.Gaussian | fk.Matern):
        K = X @ Y.T
        if isinstance(kernel, fk.Linear):
            return K
        K *= kernel.scale
        K += kernel.coef
        if isinstance(kernel, fk.Sigmoid):
            return np.tanh(K, out=K)
        power = K.copy()
        for _ in range(kernel.degree - 1):
            power *= K
        return power
    rate = (1 if isinstance(kernel, fk.Gaussian) else 2 * kernel.nu) / kernel.bandwidth
    K = X @ (Y.T.copy() if Y is X and X.shape[1] < 100 else Y.T)  # the symmetric routine pays only for wide rows
    K *= 2 * rate
    K -= rate * np.einsum("ij,ij->i", X, X)[:, None]
    K -= rate * (np.einsum("ij,ij->i", Y, Y) if y_squares is None else y_squares)
    if isinstance(kernel, fk.Gaussian):
        return np.exp(K, out=K)
    a = np.sqrt(np.abs(K, out=K), out=K)
    decay = np.exp(-a)
    if kernel.nu > 1:
        decay *= 1 + a if kernel.nu < 2 else 1 + a * (1 + a / 3)
    return decay


def _over_blocks(reduce, kernel, X, Y):
    """Row blocks that stay in the cache, a block to a core, so that `exp` is parallel too."""
    squares, step = np.einsum("ij,ij->i", Y, Y), max(16, X.shape[1] // 2, 2**17 // len(Y))

    def work(start):
        return reduce(numpy_matrix(kernel, X[start : start + step], Y, squares))

    if len(X) <= step:
        return [work(0)]
    with _POOLS.limit(limits=1, user_api="blas"):
        return list(_THREADS.map(work, range(0, len(X), step)))


def numpy_matvec(kernel, X, Y, V):
    if isinstance(kernel, fk.Linear):
        return X @ (Y.T @ V)
    if isinstance(kernel, fk.Cosine):
        return unit_rows(X) @ (unit_rows(Y).T @ V)
    return np.concatenate(_over_blocks(lambda K: K @ V, kernel, X, Y))


def keops_matvec(kernel, X, Y, V):
    from pykeops.numpy import LazyTensor

    x, y = LazyTensor(X[:, None]), LazyTensor(Y[None])
    K = (-x.sqdist(y) * LazyTensor(np.array([1 / kernel.bandwidth]))).exp()
    return (K * LazyTensor(V.reshape(1, len(Y), -1))).sum(axis=1, backend="CPU").reshape(len(X), *V.shape[1:])


def matvecs(kernel, X, Y, V, keops=True):
    found = {"NumPy": partial(numpy_matvec, kernel, X, Y, V)}
    if len(X) * len(Y) <= 1e8:
        found["scikit-learn"] = lambda: sklearn_matrix(kernel, X, Y) @ V
    if keops and isinstance(kernel, fk.Gaussian):
        keops_matvec(kernel, X[:2], Y[:2], V[:2])  # it compiles each formula once, which is not to be timed
        found["PyKeOps"] = partial(keops_matvec, kernel, X, Y, V)
    return found


def numpy_variance(kernel, X):
    """Of a radial kernel's off-diagonal entries."""
    n = len(X)
    total, squares = np.sum(_over_blocks(lambda K: (K.sum(), np.vdot(K, K)), kernel, X, X), axis=0) - n
    return squares / (n * n - n) - (total / (n * n - n)) ** 2


def squared_distances(X, Y=None):
    """SciPy's loops, or BLAS where that is faster."""
    if X.shape[1] < 100:
        return pdist(X, "sqeuclidean") if Y is None else cdist(X, Y, "sqeuclidean").ravel()
    squares = np.einsum("ij,ij->i", X, X)
    return np.concatenate([squares[i] + squares[:i] - 2 * row[:i] for i, row in enumerate(X @ X.T)])


def brent_bandwidth(X, Y=None):
    distances = squared_distances(X, Y)
    bounds = np.log(distances.mean()) + np.array([-5, 2])
    return np.exp(minimize_scalar(lambda t: -np.exp(distances * -np.exp(-t)).var(), bounds=bounds).x)


def median_bandwidth(X):
    distances = squared_distances(X)
    return np.median(distances[distances > 1e-9], overwrite_input=True)


def nystroem_pca(kernel, landmarks, ncomp):
    features = Nystroem(n_components=landmarks, random_state=0, **sklearn_parameters(kernel))
    return make_pipeline(features, PCA(ncomp, random_state=0))


def nystroem_ridge(kernel, landmarks, penalty):
    features = Nystroem(n_components=landmarks, random_state=0, **sklearn_parameters(kernel))
    return make_pipeline(features, Ridge(penalty, fit_intercept=False, copy_X=False))


def kernel_ridge(X, y, kernel, penalty):
    return {"KernelRidge": lambda: KernelRidge(penalty, **sklearn_parameters(kernel)).fit(X, y)}


def kernel_pcas(kernel, X, ncomp, solvers):
    def fit(solver):
        if isinstance(kernel, fk.Matern | fk.Laplacian):  # KernelPCA has no name for these
            return KernelPCA(ncomp, kernel="precomputed", eigen_solver=solver).fit(numpy_matrix(kernel, X))
        return KernelPCA(ncomp, eigen_solver=solver, random_state=0, **sklearn_parameters(kernel)).fit(X)

    return {f"KernelPCA ({solver})": partial(fit, solver) for solver in solvers}


def leave_one_out_ridge(kernel, X, y):
    """One eigendecomposition, then Brent's method on the penalty. Gives the least mean squared error."""
    values, vectors = np.linalg.eigh(numpy_matrix(kernel, X))
    moments, squares = vectors.T @ (y - y.mean(axis=0)).reshape(len(y), -1), vectors**2

    def loss(t):
        inverse = 1 / (values[:, None] + np.exp(t))
        return np.mean((vectors @ (inverse * moments) / (squares @ inverse)) ** 2)

    return minimize_scalar(loss, bounds=(np.log(1e-11 * values[-1]), 7), options={"xatol": 1e-3}).fun


def gaussian_slopes(kernel, X, coefficients):
    sums = numpy_matvec(kernel, X, X, np.column_stack([coefficients, coefficients[:, None] * X]))
    return 2 / kernel.bandwidth * (sums[:, 1:] - X * sums[:, :1])


def debiased_effects(kernel, X, y, penalty, groups=None):
    """Estimates and robust errors of the average slopes, from a stored inverse. `groups` has columns of weights."""
    n, K = len(X), numpy_matrix(kernel, X)
    groups = np.ones((1, n, 1)) if groups is None else groups.T[:, :, None]
    slopes = 2 / kernel.bandwidth / n * np.hstack([(K @ group) * X - K @ (group * X) for group in groups])
    K.flat[:: n + 1] += penalty
    R, trend = penalty * linalg.inv(K, assume_a="pos"), np.column_stack([np.ones(n), X])
    to_trend = np.linalg.solve(trend.T @ (smoothed := R @ trend), smoothed.T)
    R -= smoothed @ to_trend
    weights = R @ slopes / penalty + np.tile(to_trend[1:].T, len(groups))
    weights += R @ weights
    return np.array([y @ weights, np.sqrt(((R @ y) ** 2 / np.einsum("ij,ij->i", R, R)) @ weights**2)])


def prediction_intervals(kernel, X, y, penalty, new):
    """95% intervals from the quantiles of the standardised leave-one-out errors, by one inverse Cholesky factor."""
    n, K = len(X), numpy_matrix(kernel, X)
    K.flat[:: n + 1] += penalty
    root = linalg.lapack.dtrtri(linalg.cholesky(K.T, lower=True, overwrite_a=True), lower=True, overwrite_c=True)[0]
    dual, slack = root.T @ (root @ y), penalty * np.einsum("ij,ij->j", root, root)
    across = numpy_matrix(kernel, new, X)
    half = linalg.blas.dtrmm(1.0, root, across.T, lower=True)
    widths = np.sqrt(1 + (1 - np.einsum("ij,ij->j", half, half)) / penalty)
    tail = ((n + 1) * 0.025 - 1) / (n - 1)
    return across @ dual + np.quantile(penalty * dual / np.sqrt(slack), [[tail], [1 - tail]]) * widths


def fixed_point_pre_images(pca, X):
    """Mika's iteration on a fitted KernelPCA with a Gaussian kernel, started from the rows themselves."""
    kernel, anchors = fk.Gaussian.from_gamma(pca.gamma_), pca.X_fit_
    weights = pca.transform(X) @ (pca.eigenvectors_ / np.sqrt(pca.eigenvalues_)).T
    weights += (1 - weights.sum(axis=1, keepdims=True)) / len(anchors)
    points, moving = X.copy(), np.arange(len(X))
    for _ in range(200):
        terms = numpy_matrix(kernel, points[moving], anchors) * weights[moving]
        steps = terms @ anchors / terms.sum(axis=1, keepdims=True) - points[moving]
        points[moving] += steps
        if not len(moving := moving[np.einsum("ij,ij->i", steps, steps) > 1e-16 * kernel.bandwidth]):
            break
    return points
