"""Profiles: the functions that turn a squared distance or an inner product into a kernel value."""

import math
from typing import Any, NamedTuple

from numba import typeof

from fastkern.engine.jit import helper, inlined
from fastkern.engine.simd import WIDTH, absolute, copysign, fma, load, low_bits_as_exponent, minimum, splat, sqrt, store

# Functions of the squared distance s come first, then functions of the inner product u.
DISTANCE = 0  # s; to only 11 digits if `first` is 1
GAUSSIAN = 1  # exp(−scale·s)
MATERN = 2  # (1 + first·a + second·a²)·exp(−a), a = √(scale·s)
INNER_PRODUCT = 3  # u; if `first` is 1, `products.overlaps` stands in for it
POLYNOMIAL = 4  # (scale·u + first)^second
SIGMOID = 5  # tanh(scale·u + first)


class Profile(NamedTuple):
    """A shape and its parameters. Radial shapes subtract `offset` (0 or 1) without cancellation."""

    shape: int
    scale: float = 1.0
    first: float = 0.0
    second: float = 0.0
    offset: float = 0.0


PROFILE = typeof(Profile(0))
_LOG2_E = math.log2(math.e)
# Adding this rounds to an integer n and leaves n + 1023, the exponent field of 2ⁿ, in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
# Chebyshev interpolant of (2^f − 1)/f on [−½, ½], highest power first; its error is under 1e-15.
_SERIES = (
    7.070977866508138e-09, 1.0205905413765595e-07, 1.3215451633221434e-06, 1.5252672924850737e-05,
    1.5403530424776529e-04, 1.3333558200794592e-03, 9.618129107618665e-03, 5.550410866465167e-02,
    2.4022650695910075e-01, 6.931471805599462e-01,
)  # fmt: skip
_TERMS = len(_SERIES)
STEP = 2 * WIDTH  # `apply_profile` rounds its count up to this


@inlined
def _decay(x: Any, rate: float, offset: float) -> Any:
    """exp(−rate·x) − offset for x ≥ 0. Results under 2⁻¹⁰²² become 0, as denormals are slow."""
    slope = -rate * _LOG2_E
    x = minimum(x, -1023.0 / slope)
    rounded = fma(x, slope, _ROUNDER)
    fraction = fma(x, slope, _ROUNDER - rounded)
    series = splat(_SERIES[0])
    for term in range(1, _TERMS):
        series = fma(series, fraction, _SERIES[term])
    power = low_bits_as_exponent(rounded)
    return fma(series * fraction, power, power - offset)


@helper
def apply_profile(profile: Profile, source: Any, target: Any, count: int) -> None:
    """target[:count] = profile(source[:count]). The identity shapes write nothing."""
    shape, scale, first, second, offset = profile
    if shape == GAUSSIAN:
        for i in range(0, count, STEP):
            low, high = load(source, i), load(source, i + WIDTH)
            store(target, i, _decay(low, scale, offset))
            store(target, i + WIDTH, _decay(high, scale, offset))
    elif shape == MATERN:
        for i in range(0, count, WIDTH):
            a = sqrt(minimum(load(source, i) * scale, 1e6))
            decay = _decay(a, 1.0, offset)
            store(target, i, fma(fma(a, second, first) * a, decay + offset, decay))
    elif shape == POLYNOMIAL:
        for i in range(0, count, WIDTH):
            base, power, degree = fma(load(source, i), scale, first), splat(1.0), int(second)
            while degree:
                if degree & 1:
                    power = power * base
                base, degree = base * base, degree >> 1
            store(target, i, power)
    elif shape == SIGMOID:
        for i in range(0, count, WIDTH):
            u = fma(load(source, i), scale, first)
            decay = _decay(absolute(u), 2.0, 1.0)
            store(target, i, copysign(decay / (decay + 2.0), u))
