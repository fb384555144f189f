import os

import numpy as np
import pytest

os.environ["MPLBACKEND"] = "Agg"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the processes that share the tests, and so the cores


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def xy(rng):
    """A small, ordinary regression problem."""
    X = rng.normal(size=(150, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, len(X))
