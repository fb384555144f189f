"""From least-squares scores to probabilities, by a small multinomial logistic model of the left-out scores.

A class's log odds are its own intercept, plus multiples of three features: its score, a smooth logarithm of that
score, and the score of a linear model. The first suits classes that are well apart. The second suits noisy ones, where
the score is itself about the probability. The third orders the rows whose probability is too small for a score to
resolve. The classes' multiples are shrunk toward each other, and their mean is never negative.
"""

import numpy as np

from fastkern.arrays import Array, Mask
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.products import matmul
from fastkern.linalg.triangle import Triangle

FEATURES = 4  # with the intercept
_SOFTNESS = 0.3  # of a class's share of the rows; the logarithm turns into a line below about this score
_AGREEMENT = 3.0  # the penalty on the differences between the classes' multiples
_RIDGE = np.array([0.3, 1e-4, 1e-4, 1e-4])
_MOST_STEPS = 60


def features(scores: Array, linear_scores: Array, shares: Array) -> Array:
    """rows × classes × FEATURES."""
    softness = _SOFTNESS * np.maximum(shares, 1e-12)
    logarithms = np.log(softness * np.logaddexp(0.0, np.maximum(scores / softness, -30.0)))
    return np.stack([np.ones(scores.shape), scores, logarithms, linear_scores], axis=2)


def log_probabilities(values: Array, multiples: Array) -> Array:
    odds = np.einsum("ikf,kf->ik", values, multiples)
    odds -= odds.max(axis=1, keepdims=True)
    return np.asarray(odds - np.log(np.exp(odds).sum(axis=1, keepdims=True)))


def _newton(values: Array, targets: Array, weights: Array) -> Array:
    rows, classes, width = values.shape
    disagreement = np.kron(np.eye(classes) - 1 / classes, np.diag([0.0, *[_AGREEMENT] * (width - 1)]))
    prior = disagreement + np.diag(np.tile(_RIDGE[:width], classes))

    def loss(multiples: Array) -> float:
        flat = multiples.ravel()
        fit = -np.sum(weights * targets * log_probabilities(values, multiples))
        return float(fit + np.einsum("i,ij,j", flat, prior, flat) / 2)

    multiples = np.zeros((classes, width))
    current = loss(multiples)
    own = np.arange(classes)
    for _ in range(_MOST_STEPS):
        chances = np.exp(log_probabilities(values, multiples))
        gradient = np.einsum("ik,ikf->kf", weights * (chances - targets), values).reshape(-1, 1)
        gradient += matmul(prior, multiples.reshape(-1, 1))
        expected = ((np.sqrt(weights) * chances)[:, :, None] * values).reshape(rows, -1)
        hessian = prior - matmul(expected.T, expected)
        weighted = (weights * chances)[:, :, None] * values
        hessian.reshape(classes, width, classes, width)[own, :, own, :] += np.einsum("ikf,ikg->kfg", weighted, values)
        step = Cholesky(Triangle.of(hessian)).solve(gradient).reshape(classes, width)
        if np.sum(step.ravel() * gradient.ravel()) < 1e-9 * (1 + current):
            break
        while not (lower := loss(multiples - step)) <= current:
            step /= 2
        multiples -= step
        current = lower
    return multiples


def calibrate(values: Array, indicators: Array, weights: Array, shares: Array) -> Array:
    """classes × FEATURES multiples, from the left-out rows' features and their true classes."""
    rows = len(values)
    targets = (rows * indicators + shares) / (rows + 1)  # as if one more row were mislabelled, so none is certain
    used: Mask = np.ones(FEATURES, dtype=bool)
    while True:
        multiples = np.zeros(values.shape[1:])
        multiples[:, used] = _newton(np.ascontiguousarray(values[:, :, used]), targets, weights / weights.mean())
        # Leaving a row out moves a fit away from its class. Where there is no signal, a negative multiple finds that.
        means = np.append(0.0, multiples[:, 1:].mean(axis=0))
        if means.min() >= 0:
            return multiples
        used[np.argmin(means)] = False
