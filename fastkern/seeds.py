"""Random draws that depend on the seed alone."""

import zlib

import numpy as np

from fastkern.arrays import Indices


def stream(seed: int, purpose: str, skip: int = 0) -> np.random.Generator:
    """A generator for one purpose, so that one step's draws never shift another's."""
    return np.random.Generator(np.random.PCG64([seed, zlib.crc32(purpose.encode())]).advance(skip))


def uniform_rows(rows: int, count: int, rng: np.random.Generator) -> Indices:
    """`count` different rows in increasing order, or all if there are no more."""
    return np.arange(rows) if count >= rows else np.sort(rng.choice(rows, count, replace=False))
