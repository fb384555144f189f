"""Intervals for new observations, from the distribution of the left-out errors.

Each error is divided by √(1 + v), where v is the posterior variance of f there over that of the noise. A new row's
interval is the quantiles of those scores, times its own √(1 + v).
"""

import math

import numpy as np

from fastkern.arrays import Array
from fastkern.linalg.student import critical_value
from fastkern.regression.solver import System

_MOST_SCORES = 50_000


def standardised_errors(system: System, seed: int) -> Array:
    """observations × targets, each column sorted."""
    sample = system.sample
    observations = sample.some_observations(_MOST_SCORES, seed)
    errors, slack = system.left_out(observations)
    weights = np.asarray(sample.weights[observations])
    usable = slack[:, 0] > 0
    relative_weights = weights[usable] / weights.mean()
    scores = errors[usable] / np.sqrt(weights[usable] * (1 + (1 / slack[usable] - 1) / relative_weights))
    if sample.clusters is not None and not sample.level_count:
        # A new observation is taken to come from a new cluster, which the others predict less well.
        by_observation = np.maximum(system.by_observation.left_out, np.finfo(float).tiny)
        scores *= np.sqrt(np.maximum(system.validation.left_out / by_observation, 1.0))
    return np.sort(scores, axis=0)


def quantiles(scores: Array, level: float) -> Array:
    """2 × targets: the scores that a new one falls below, and above, with chance (1 − level)/2 each."""
    n = len(scores)
    if n < 2:
        raise ValueError("An interval needs at least two rows that can be predicted from the others")
    rank = (n + 1) * (1 - level) / 2
    if rank >= 1:
        tail = (rank - 1) / (n - 1)
        return np.asarray(np.quantile(scores, [tail, 1 - tail], axis=0))
    # There are too few scores to reach so far into the tails, so those are taken to be Student's.
    margin = critical_value(level, n - 1) * math.sqrt(1 + 1 / n) * np.sqrt(np.mean(scores * scores, axis=0))
    return np.array([np.minimum(scores[0], -margin), np.maximum(scores[-1], margin)])
