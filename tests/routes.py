"""Each exact solver, built directly, so that a problem small enough for a dense twin can take any of them."""

from dataclasses import replace

import numpy as np

from fastkern.nystrom.sampling import choose
from fastkern.regression.approximations import LowRank, Neighbours
from fastkern.regression.dense import DenseSolver
from fastkern.regression.iterative import IterativeSolver
from fastkern.regression.nystrom import LandmarkSolver
from fastkern.regression.recording import Statistics
from fastkern.regression.trend import Trend


def dense(sample, kernel):
    return DenseSolver(sample, kernel, Trend.of(sample))


def low_rank(sample, kernel, share=1 / 3):
    trend = Trend.of(sample)
    landmarks = choose(sample.table, kernel, int(share * len(sample)), "pivoted", 0)
    return IterativeSolver(sample, kernel, trend, LowRank(LandmarkSolver.build(sample, kernel, landmarks, trend)))


def neighbours(sample, kernel):
    blocks = Neighbours(sample.table.whole(), 192, np.random.default_rng(0))
    return IterativeSolver(sample, kernel, Trend.of(sample), blocks)


def solver_for(fit, route):
    return route(fit._training.sample, fit._function.kernel)


def solved_by(route, fit):
    """The model that this route gives, for the same data, kernel and penalty."""
    solver = solver_for(fit, route)
    found = solver.at(fit.penalty).fit()
    function = replace(fit._function, landmarks=solver.landmarks, coefficients=found.coefficients)
    function = replace(function, intercepts=found.intercepts)
    fitted = fit._training.of_points(found.fitted) * function.response.unit + function.response.mean
    model = replace(fit, _function=function, _known=Statistics(), _fitted_or_none=fitted)
    model._workspace.keep(solver)
    return model
