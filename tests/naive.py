"""Slow, obvious twins of the fast paths: dense matrices, differences and textbook formulas."""

import numpy as np
from scipy.optimize import minimize_scalar

import fastkern as fk

RADIAL = [fk.Gaussian(2.0), fk.Matern(2.0, 0.5), fk.Matern(2.0, 1.5), fk.Matern(2.0, 2.5)]
DEFINITE = [*RADIAL, fk.Linear(), fk.Polynomial(3, 0.3, 1.0)]
KERNELS = [*DEFINITE, fk.Sigmoid(0.2, 0.1)]


def squared_distances(X, Y):
    return sum((x[:, None] - y) ** 2 for x, y in zip(X.T, Y.T, strict=True))


def laplacian(X, Y):
    """A user's kernel."""
    return np.exp(-np.abs(X[:, None] - Y).sum(axis=2) / 3)


def kernel_matrix(kernel, X, Y=None):
    Y = X if Y is None else Y
    if isinstance(kernel, fk.Gaussian):
        return np.exp(-squared_distances(X, Y) / kernel.bandwidth)
    if isinstance(kernel, fk.Matern):
        a = np.sqrt(2 * kernel.nu * squared_distances(X, Y) / kernel.bandwidth)
        return {0.5: 1, 1.5: 1 + a, 2.5: 1 + a + a * a / 3}[kernel.nu] * np.exp(-a)
    if isinstance(kernel, fk.Linear):
        return X @ Y.T
    if isinstance(kernel, fk.Polynomial):
        return (kernel.scale * X @ Y.T + kernel.coef) ** kernel.degree
    if isinstance(kernel, fk.Sigmoid):
        return np.tanh(kernel.scale * X @ Y.T + kernel.coef)
    return kernel(X, Y)


def off_diagonal(K):
    return K[np.triu_indices(len(K), 1)]


def best_on_log_scale(loss, low, high):
    """The global minimiser, from a fine grid and then Brent's method."""
    grid = np.linspace(np.log(low), np.log(high), 200)
    best = int(np.clip(np.argmin([loss(np.exp(point)) for point in grid]), 1, 198))
    bounds = grid[best - 1], grid[best + 1]
    return np.exp(minimize_scalar(lambda point: loss(np.exp(point)), bounds=bounds, options={"xatol": 1e-10}).x)


def maxvar(distances):
    present = distances[distances > 0]
    return best_on_log_scale(
        lambda bandwidth: -np.exp(-distances / bandwidth).var(), present.min() / 50, present.max() * 50
    )


def centred(K):
    return K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()


def pca(K, ncomp, center=True):
    """Eigenvalues and scores, with the largest score of each component positive."""
    values, vectors = np.linalg.eigh(centred(K) if center else K)
    scores = vectors[:, ::-1][:, :ncomp] * np.sqrt(values[::-1][:ncomp])
    return values[::-1][:ncomp], scores * np.sign(scores[np.abs(scores).argmax(axis=0), range(ncomp)])


def features(kernel, X, Z, floor=False):
    values, vectors = np.linalg.eigh(kernel_matrix(kernel, Z))
    eps = np.finfo(float).eps
    values = np.maximum(values, np.sqrt(eps) * values[-1]) if floor else values
    kept = values > 100 * eps * values[-1]
    return kernel_matrix(kernel, X, Z) @ (vectors[:, kept] / np.sqrt(values[kept]))


class Ridge:
    """Weighted kernel ridge regression on every row, for any function `gram(A, B)`."""

    def __init__(self, gram, X, y, penalty, weights=None):
        self.gram, self.X, self.y, self.penalty = gram, X, y, penalty
        self.w = np.ones(len(X)) if weights is None else weights
        self.mean, self.root = np.average(y, weights=self.w), np.sqrt(self.w)
        self.inverse = np.linalg.inv(self.root[:, None] * gram(X, X) * self.root + penalty * np.eye(len(X)))
        self.R, self.t = penalty * self.inverse, self.root * (y - self.mean)
        self.coefficients = self.root * (self.inverse @ self.t)
        self.df = np.trace(np.eye(len(X)) - self.R)
        self.loo_mse = np.sum((self.R @ self.t / np.diag(self.R)) ** 2) / self.w.sum()
        self.gcv = np.sum((self.R @ self.t) ** 2) / (1 - self.df / len(X)) ** 2
        self.noise = np.sum((self.R @ self.t) ** 2) / np.sum(self.R**2)

    def predict(self, X):
        return self.mean + self.gram(X, self.X) @ self.coefficients

    def predict_se(self, X, kind, prior):
        g = self.gram(X, self.X) * self.root
        if kind == "sampling":
            return np.sqrt(self.noise * np.sum((g @ self.inverse) ** 2, axis=1))
        return np.sqrt(self.noise / self.penalty * (prior - np.sum(g @ self.inverse * g, axis=1)))

    def average_effect(self, upper, lower, width, debias, se, cluster=None):
        """Estimate and standard error of mean (f(upper) − f(lower)) / width."""
        n, roots = len(self.X), self.root[:, None]
        h = self.root * (self.gram(upper, self.X) - self.gram(lower, self.X)).mean(axis=0) / width
        a, R = self.inverse @ h, self.R
        if debias:
            T = roots * np.column_stack([np.ones(n), self.X])
            to_trend = np.linalg.pinv(T.T @ R @ T, rcond=1e-11) @ T.T @ R
            R = R @ (np.eye(n) - T @ to_trend)
            a = R @ h / self.penalty + to_trend.T @ np.append(0, (upper - lower).mean(axis=0) / width)
            a = a + R @ a
        r, square = R @ self.t, R @ R
        if cluster is None:
            variance = np.sum(a**2 * r**2 / np.diag(square)) if se == "robust" else a @ a * (r @ r) / np.trace(square)
        else:
            variance = 0
            for rows in (np.flatnonzero(cluster == label) for label in np.unique(cluster)):
                values, vectors = np.linalg.eigh(square[np.ix_(rows, rows)])
                variance += (a[rows] @ (vectors / np.sqrt(values)) @ vectors.T @ r[rows]) ** 2
        return a @ self.t, np.sqrt(variance)
