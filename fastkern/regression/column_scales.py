"""One step in learning a bandwidth for each column.

Each column is scaled by the cube root of the fit's mean squared gradient along it, so the columns that matter are
stretched and the others fade. This is the diagonal recursive feature machine of Radhakrishnan, Beaglehole, Pandit and
Belkin (2024), Mechanism for feature learning in neural networks and backpropagation-free machine learning models.
The cube root sheds noise columns better than the fourth root, and larger powers were no better.
"""

import numpy as np

from fastkern import memory
from fastkern.arrays import Indices, dense
from fastkern.kernels import Radial
from fastkern.regression.function import mean_squared_gradient
from fastkern.regression.sample import Sample
from fastkern.regression.trials import Trial
from fastkern.seeds import stream, uniform_rows

_MOST_POINTS = 2000
_LEAST_GRADIENT = 1e-12  # as a share of the largest; it keeps every bandwidth finite


def rescaled_kernel(sample: Sample, trial: Trial, inputs: Indices, seed: int) -> Radial:
    """The next kernel. Preprocessed columns with the same entry in `inputs` share a bandwidth."""
    kernel = trial.system.kernel
    assert isinstance(kernel, Radial)
    count = min(_MOST_POINTS, memory.for_copy() // (4 * sample.table.width))
    points = sample.take(uniform_rows(len(sample), count, stream(seed, "gradients")))
    landmarks = trial.system.solver.landmarks
    squares = mean_squared_gradient(kernel, landmarks, trial.fit.coefficients, points.rows, points.mass)
    squares = np.bincount(inputs, squares)[inputs] / np.bincount(inputs)[inputs]
    scales = np.maximum(squares / (squares.max() or 1.0), _LEAST_GRADIENT) ** (1 / 3)

    # The typical distance between two rows, in bandwidths, stays as it was.
    spreads = dense(points.rows).std(axis=0) ** kernel.power
    rates = scales**kernel.power
    typical = np.sum(spreads / np.array(kernel.bandwidth))
    return kernel.at(((np.sum(spreads * rates) / typical if typical else 1.0) / rates).tolist())
