"""Simulated studies with known average effects. Each draws n rows; its docstring is its label in the table."""

from typing import NamedTuple

import numpy as np


class Draw(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    fitting: dict = {}  # noqa: RUF012
    averaging: dict = {}  # noqa: RUF012


FIRST = {"terms": "x0"}


def _slopes(f, X):
    """rows × columns."""
    return np.column_stack([(f(X + step) - f(X - step)) / 2e-5 for step in 1e-5 * np.eye(X.shape[1])])


def _smooth(f, X, noise, **fitting):
    return Draw(X, f(X) + noise, _slopes(f, X).mean(axis=0), fitting)


def _quadratic(X):
    return X[:, 0] + X[:, 1] ** 2 / 2 - X[:, 2] ** 2 / 2


def _interacting(X):
    return X[:, 0] * (1 + X[:, 1]) + np.sin(X[:, 2])


def linear(rng, n):
    """linear, 10 columns"""
    return _smooth(lambda X: X[:, 0] - X[:, 1] / 2, rng.normal(size=(n, 10)), rng.normal(size=n))


def quadratic(rng, n):
    """quadratic, 3 columns"""
    return _smooth(_quadratic, rng.normal(size=(n, 3)), rng.normal(size=n))


def interacting(rng, n):
    """interacting, 4 columns"""
    return _smooth(_interacting, rng.normal(size=(n, 4)), rng.normal(size=n))


def heteroskedastic(rng, n):
    """heteroskedastic, 5 columns"""
    X = rng.normal(size=(n, 5))
    return _smooth(_quadratic, X, rng.normal(size=n) * (0.3 + np.abs(X[:, 0])))


def with_levels(rng, n):
    """binary and categorical terms"""
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers([2, 3], size=(n, 2))])
    y = X[:, 0] * (1 + X[:, 3] / 2) + X[:, 3] + (X[:, 4] == 2) * (1 + X[:, 1]) / 2 + rng.normal(size=n)
    means = X.mean(axis=0)
    truth = [1 + means[3] / 2, np.mean(X[:, 4] == 2) / 2, 0, 1 + means[0] / 2, 0, (1 + means[1]) / 2]
    return Draw(X, y, np.array(truth), {"categorical": [4]})


def clustered_noise(rng, n):
    """noise and columns in 40 clusters"""
    clusters = np.arange(n) % 40
    X = (rng.normal(size=(n, 4)) + rng.normal(size=(40, 4))[clusters]) / 2**0.5
    return _smooth(_interacting, X, (rng.normal(size=n) + rng.normal(size=40)[clusters]) / 2**0.5, cluster=clusters)


def panel(rng, n):
    """two-way panel, with serial noise"""
    unit, year = np.divmod(np.arange(n), n // 50)
    level = rng.normal(size=50)[unit]
    x = level + 0.2 * year + rng.normal(size=(50, n // 50)).cumsum(axis=1).ravel() / 2
    noise = rng.normal(size=(50, n // 50)).cumsum(axis=1).ravel() / 2
    y = np.sin(x) + 2 * level + np.sin(year) + noise
    return Draw(np.column_stack([x, unit, year]), y, np.cos(x).mean(), {"absorb": [1, 2], "cluster": "x1"})


def survey(rng, n):
    """survey weights, population effect"""
    X = rng.normal(size=(n, 3)) + np.array([0, 0.7, 0])  # the population's mean is 0
    y = _interacting(X) + rng.normal(size=n)
    return Draw(X, y, 1.0, {"weights": np.exp(-0.7 * X[:, 1])}, FIRST)


def subgroups(rng, n):
    """two subgroups and their difference"""
    X = rng.normal(size=(n, 4))
    upper, slopes = X[:, 1] > 0.5, _slopes(_interacting, X)[:, 0]
    truth = [slopes[~upper].mean(), slopes[upper].mean(), slopes[upper].mean() - slopes[~upper].mean()]
    return Draw(X, _interacting(X) + rng.normal(size=n), np.array(truth), {}, FIRST | {"by": upper})


def _confounded(rng, n):
    Z = rng.normal(size=(n, 4))
    treated, effect = rng.logistic(size=n) < 1.2 * Z[:, 0] + 0.6 * Z[:, 1] - 2, 1 + Z[:, 0]
    y = treated * effect + Z[:, 0] + Z[:, 0] ** 2 / 2 + np.sin(Z[:, 1]) + rng.normal(size=n)
    return np.column_stack([treated, Z]), y, treated, effect


def on_the_treated(rng, n):
    """effect on the treated"""
    X, y, treated, effect = _confounded(rng, n)
    return Draw(X, y, effect[treated].mean(), {}, FIRST | {"rows": treated})


def rare_treatment(rng, n):
    """rare confounded treatment, varying effect"""
    X, y, _, effect = _confounded(rng, n)
    return Draw(X, y, effect.mean(), {}, FIRST)


def _rare_level(rows):
    def design(rng, n):
        X = np.column_stack([np.arange(n) < rows, rng.normal(size=n)])
        return Draw(X, X[:, 0] + np.sin(X[:, 1]) + rng.normal(size=n), 1.0, {}, FIRST)

    design.__name__ = design.__doc__ = f"a level of {rows} row{'s' * (rows > 1)}"
    return design


def _logged(sigma):
    def design(rng, n):
        X = np.exp(sigma * rng.normal(size=(n, 3)))
        return Draw(X, np.log(X[:, 0]) + rng.normal(size=n), np.mean(1 / X[:, 0]), {}, FIRST)

    design.__name__ = design.__doc__ = f"log of a lognormal column, σ = {sigma}"
    return design


ALL = [linear, quadratic, interacting, heteroskedastic, with_levels, clustered_noise, panel, survey, subgroups]
ALL += [on_the_treated, rare_treatment, *map(_rare_level, (1, 2, 3)), *map(_logged, (0.5, 0.7))]
