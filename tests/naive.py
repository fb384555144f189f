"""Slow, obvious twins of the fast paths: dense matrices, differences and textbook formulas."""

from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

import fastkern as fk

RADIAL = [fk.Gaussian(2.0), fk.Matern(2.0, 0.5), fk.Matern(2.0, 1.5), fk.Matern(2.0, 2.5), fk.Laplacian(2.0)]
DEFINITE = [*RADIAL, fk.Linear(), fk.Cosine(), fk.Polynomial(3, 0.3, 1.0)]
WITH_SLOPES = [kernel for kernel in DEFINITE if kernel.slope()]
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
    if isinstance(kernel, fk.Laplacian):
        return np.exp(-sum(np.abs(x[:, None] - y) for x, y in zip(X.T, Y.T, strict=True)) / kernel.bandwidth)
    if isinstance(kernel, fk.Cosine):
        lengths = np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Y, axis=1))
        return X @ Y.T / np.where(lengths > 0, lengths, 1)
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


def features(kernel, X, Z):
    values, vectors = np.linalg.eigh(kernel_matrix(kernel, Z))
    kept = values > 100 * np.finfo(float).eps * values[-1]
    return kernel_matrix(kernel, X, Z) @ (vectors[:, kept] / np.sqrt(values[kept]))


def inverse_power(matrix, power):
    """On the directions that are not 0."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-10
    return vectors[:, kept] / values[kept] ** power @ vectors[:, kept].T


class Ridge:
    """Weighted kernel ridge regression on every row, for any function `gram(A, B)`. `T` has unpenalised columns."""

    def __init__(self, gram, X, y, penalty, weights=None, T=None):
        self.gram, self.X, self.y, self.penalty = gram, X, y, penalty
        self.w = np.ones(len(X)) if weights is None else weights
        self.T = np.zeros((len(X), 0)) if T is None else T
        self.mean, self.root = np.average(y, weights=self.w), np.sqrt(self.w)
        inverse = np.linalg.inv(self.root[:, None] * gram(X, X) * self.root + penalty * np.eye(len(X)))
        scaled = self.root[:, None] * self.T
        self.to_trend = np.linalg.pinv(scaled.T @ inverse @ scaled, rcond=1e-11) @ scaled.T @ inverse
        self.inverse = inverse - inverse @ scaled @ self.to_trend
        self.R, self.t = penalty * self.inverse, self.root * (y - self.mean)
        self.r = self.R @ self.t
        self.coefficients = self.root * (self.inverse @ self.t)
        self.df = np.trace(np.eye(len(X)) - self.R)
        self.loo_mse = np.sum((self.r / np.diag(self.R)) ** 2) / self.w.sum()
        self.gcv = np.sum(self.r**2) / (1 - self.df / len(X)) ** 2
        self.noise = np.sum(self.r**2) / np.sum(self.R**2)

    def predict(self, X, T=None):
        return self.mean + self.gram(X, self.X) @ self.coefficients + (0 if T is None else T @ self.to_trend @ self.t)

    def predict_se(self, X, kind, prior):
        g = self.gram(X, self.X) * self.root
        if kind == "sampling":
            return np.sqrt(self.noise * np.sum((g @ self.inverse) ** 2, axis=1))
        return np.sqrt(self.noise / self.penalty * (prior - np.sum(g @ self.inverse * g, axis=1)))

    def cluster_mse(self, cluster):
        """Of predicting each cluster from the others."""
        groups = (np.flatnonzero(cluster == label) for label in np.unique(cluster))
        errors = [inverse_power(self.R[np.ix_(rows, rows)], 1) @ self.r[rows] for rows in groups]
        return np.sum(np.concatenate(errors) ** 2) / self.w.sum()

    @cached_property
    def undersmoothed(self):
        T = np.column_stack([np.ones(len(self.X)), self.X, self.T])
        return Ridge(self.gram, self.X, self.y, self.penalty / 10, self.w, T)

    @cached_property
    def square(self):
        return self.R @ self.R

    def average_effect(self, upper, lower, width, debias, se, cluster=None, shares=None, are_fitted_rows=True):
        """Estimate and standard error of the mean of (f(upper) − f(lower)) / width, weighted by `shares`."""
        shares = self.w if shares is None else shares
        shares = shares / shares.sum()
        changes = (self.gram(upper, self.X) - self.gram(lower, self.X)) / width
        fit = self.undersmoothed if debias else self
        a = fit.inverse @ (self.root * (shares @ changes))
        if debias:
            a += fit.to_trend[1 : 1 + self.X.shape[1]].T @ (shares @ (upper - lower) / width)
            a += fit.R @ a
        # Unequal weights stand for a population, from which the rows were drawn.
        pointwise = changes @ self.coefficients
        drawn = shares * (pointwise - shares @ pointwise) * (are_fitted_rows and np.ptp(shares[shares > 0]) > 0)
        if cluster is None:
            noise = fit.r**2 / np.diag(fit.square) if se == "robust" else fit.noise
            return a @ self.t, np.sqrt(np.sum(a**2 * noise) + np.sum(drawn**2))
        variance = 0
        for rows in (np.flatnonzero(cluster == label) for label in np.unique(cluster)):
            variance += (a[rows] @ inverse_power(fit.square[np.ix_(rows, rows)], 0.5) @ fit.r[rows]) ** 2
            variance += drawn[rows].sum() ** 2 if drawn.any() else 0
        return a @ self.t, np.sqrt(variance)
