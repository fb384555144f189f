"""How often 95% intervals hold the true mean effect over the fitted rows."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastkern as fk
from bench.compare import wanted
from bench.report import table, verdict

CLUSTERS = 40


class Design(NamedTuple):
    """Normal columns; if `mixed`, the last two are a binary one and a category with three levels."""

    name: str
    columns: int
    f: Callable
    noise: str = "plain"
    mixed: bool = False


def linear(X):
    return X[:, 0] - X[:, 1] / 2


def quadratic(X):
    return X[:, 0] + X[:, 1] ** 2 / 2 - X[:, 2] ** 2 / 2


def interacting(X):
    return X[:, 0] * (1 + X[:, 1]) + np.sin(X[:, 2])


def with_levels(X):
    return X[:, 0] * (1 + X[:, -2] / 2) + X[:, -2] + (X[:, -1] == 2) * (1 + X[:, 1]) / 2


DESIGNS = [
    Design("linear", 3, linear),
    Design("linear", 10, linear),
    Design("quadratic", 3, quadratic),
    Design("quadratic", 6, quadratic),
    Design("interacting", 4, interacting),
    Design("interacting", 10, interacting),
    Design("heteroskedastic", 5, quadratic, "heteroskedastic"),
    Design("binary and categorical terms", 5, with_levels, mixed=True),
    Design(f"noise in {CLUSTERS} clusters", 4, interacting, "clustered"),
]
# Rows, runs, the fit's arguments, and the working memory. 32 MB is too little to store K for 2,000 rows.
PATHS = {
    "exact": (400, 1000, {}, 2**29),
    "iterative": (2000, 300, {"method": "exact"}, 32e6),
    "Nyström": (10_000, 300, {"landmarks": 300}, 2**29),
}


def simulate(design, n, rng):
    X, noise, clusters = rng.normal(size=(n, design.columns)), rng.normal(size=n), None
    if design.mixed:
        X[:, -2:] = rng.integers([2, 3], size=(n, 2))
    if design.noise == "heteroskedastic":
        noise *= 0.3 + np.abs(X[:, 0])
    elif design.noise == "clustered":  # the columns are clustered too, or clustering would not matter
        clusters = np.arange(n) % CLUSTERS
        X = (X + rng.normal(size=(CLUSTERS, design.columns))[clusters]) / 2**0.5
        noise = (noise + rng.normal(size=CLUSTERS)[clusters]) / 2**0.5
    return X, design.f(X) + noise, clusters


def true_effects(design, X):
    def mean_at(column, values):
        changed = X.copy()
        changed[:, column] = values
        return design.f(changed).mean()

    continuous = range(design.columns - 2 * design.mixed)
    slopes = [(mean_at(j, X[:, j] + 1e-5) - mean_at(j, X[:, j] - 1e-5)) / 2e-5 for j in continuous]
    contrasts = [(-2, 1), (-1, 1), (-1, 2)] if design.mixed else []
    return np.array(slopes + [mean_at(j, level) - mean_at(j, 0) for j, level in contrasts])


def study(design, path):
    (n, runs, settings, memory), rng, held = PATHS[path], np.random.default_rng(0), []
    for _ in range(runs):
        X, y, clusters = simulate(design, n, rng)
        with fk.options(memory=memory):
            fit = fk.krls(X, y, categorical=[design.columns - 1] if design.mixed else None, **settings)
            both = fit.average_effects(cluster=clusters), fit.average_effects(debias=False, se="classical")
        truth = true_effects(design, X)
        held.append([(effects.conf_low <= truth) & (truth <= effects.conf_high) for effects in both])
    ours, plug_in = np.mean(held, axis=0)
    spans = [f"{shares.min():.1%} to {shares.max():.1%}" for shares in (ours, plug_in)]
    row = [design.name, design.columns, path, f"{n:,}", f"{runs:,}", *spans]
    print(*row, sep=" | ", file=sys.stderr)
    return [*row, verdict(0.9 <= ours.min() <= ours.max() <= 0.98)]


def run(only):
    cases = [(design, "exact") for design in DESIGNS]
    cases += [(design, path) for path in ("iterative", "Nyström") for design in DESIGNS[-3:]]
    rows = [study(design, path) for design, path in cases if wanted(f"{design.name} {path}", only)]
    return table(["Design", "Columns", "Fit", "Rows", "Runs", "Default", "Plug-in", "90% to 98%"], rows)
