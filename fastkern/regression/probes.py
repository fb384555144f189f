"""Correcting approximate leverages with a few solves of the true system.

For a vector z of random signs, zᵢ·(R·z)ᵢ has the mean Rᵢᵢ (Bekas, Kokiopoulou and Saad 2007, An estimator for the
diagonal of a matrix). The approximation's own R̂·z is subtracted, which leaves little noise. One probe says little
about one point, but much about all the points that the approximation treats alike, so those share a correction. The
points that matter most are solved for exactly.
"""

from collections.abc import Callable

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, column_products, row_products
from fastkern.regression.approximations import Guess

_STRATA = (0.25, 0.5, 0.75, 0.9, 0.97)  # quantiles of doubt, between which points share a correction
_LEADING = 0.03  # of the points
_EXACT_ENOUGH = 0.004  # a mean doubt that needs no correction
_PROBES = 8  # in each round, with about as many exact points


def _strata(doubt: Array, importance: Array) -> list[Indices]:
    """The approximation errs otherwise at outlying points, which matter most, so those have strata of their own."""
    leading = int(_LEADING * len(doubt))
    by_importance = np.argsort(-importance, kind="stable")
    strata = []
    for points, quantiles in ((by_importance[:leading], (0.5,)), (by_importance[leading:], _STRATA)):
        by_doubt = points[np.argsort(doubt[points], kind="stable")]
        strata += np.split(by_doubt, [int(share * len(points)) for share in quantiles])
    return [members for members in strata if len(members)]


def _pooled(deviations: Array, noise: Array, strata: list[Indices], importance: Array) -> tuple[Array, float]:
    """Shrink each point's mean deviation towards its stratum's, as far as its `noise` variance warrants.

    Also gives the standard error that is left in a sum weighted by `importance`.
    """
    pooled = np.zeros(len(deviations))
    variance = 0.0
    for members in strata:
        mean = deviations[members].mean()
        typical_noise = noise[members].mean()
        spread = max(deviations[members].var() - typical_noise, 0.0)
        trust = spread / (spread + typical_noise) if spread else 0.0
        pooled[members] = mean + trust * (deviations[members] - mean)
        weights = importance[members]
        variance += weights.sum() ** 2 * 2 * typical_noise / len(members)
        variance += np.sum(weights * weights) * max(spread * (1 - trust), typical_noise / len(members) ** 0.5)
    return pooled, 2 * variance**0.5  # the sums are of one over a square


def corrected_diagonals(
    residualise: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    guess: Guess,
    importance: Array,
    enough: Callable[[float, int], bool],
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The slack and the noise share. `residualise` applies R, and `importance` is each point's part in the result.

    It stops once `enough(the relative standard error of that result, the number of probes)`.
    """
    n = len(importance)
    importance = importance / (importance.sum() or 1.0)
    doubt = guess.doubt[:, 0]
    if max(np.sum(importance * doubt), doubt.mean()) < _EXACT_ENOUGH:
        return guess.slack, guess.noise_share
    strata = _strata(doubt, importance)
    by_priority = np.argsort(-importance * doubt, kind="stable")
    roots = np.sqrt(guess.slack)

    sums = np.zeros((4, n))  # over the probes: of the deviations, their squares, (R·z)² and (R̂·z)²
    exact = np.zeros((0, 2))
    probes = 0
    while True:
        count = min(max(_PROBES, probes // 2), max(2, memory.columns_per_solve(n) // 2))
        signs = 2.0 * rng.integers(2, size=(count, n), dtype=np.int8).T - 1
        chosen = by_priority[len(exact) :][: count - 1]  # the last vector lane is left for the targets
        units = np.zeros((n, len(chosen)))
        units[chosen, np.arange(len(chosen))] = 1.0
        # With the signs divided by √slack, every point's estimate has the same relative noise.
        images = residualise(np.hstack([signs / roots, units]))
        columns = images[:, count:]
        exact = np.vstack(
            [exact, np.column_stack([column_products(columns, units), column_products(columns, columns)])]
        )
        true = images[:, :count] / roots
        approximate = guess.scales * precondition(guess.scales * signs / roots) / roots
        deviations = signs * (true - approximate)
        squares = [row_products(values, values) for values in (deviations, true, approximate)]
        sums += [deviations.sum(axis=1), *squares]
        probes += count

        importance[chosen] = 0.0
        means = sums[0] / probes
        noise = (sums[1] / probes - means**2) / (probes - 1)
        pooled, error = _pooled(means, noise, strata, importance)
        if enough(error, probes) or len(exact) == n:
            break

    growth = np.maximum(1 + pooled, 0.1)[:, None]
    slack = np.minimum(guess.slack * growth, 1.0)
    noise_share = guess.noise_share * growth**2
    for members in strata:
        noise_share[members] *= np.sum(sums[2, members] / growth[members, 0] ** 2) / (sums[3, members].sum() or 1.0)
    noise_share = np.clip(noise_share, slack * slack, slack)
    slack[by_priority[: len(exact)], 0] = exact[:, 0]
    noise_share[by_priority[: len(exact)], 0] = exact[:, 1]
    return slack, noise_share
