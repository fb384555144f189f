"""Profiles: what a tile measures between two rows, and the formula that turns it into a kernel value."""

import math
from typing import Any, NamedTuple

from numba import typeof

from fastkern.engine.jit import helper, inlined
from fastkern.engine.simd import WIDTH, absolute, copysign, fma, load, low_bits_as_exponent, minimum, splat, sqrt, store

# What is measured, s. The second and third may be computed from inner products; see `dense_tiles`.
SQUARED_DISTANCE = 0  # to the last digit
SMOOTH_SQUARED_DISTANCE = 1  # to about 1e-13 of the bandwidth, which a smooth kernel can bear
ROUGH_SQUARED_DISTANCE = 2  # to about 11 digits
MANHATTAN_DISTANCE = 3
INNER_PRODUCT = 4
STORED = 5  # nothing: the rows of Y are those of a stored matrix, with a column for each row of X

# Formulas.
IDENTITY = 0  # s
EXPONENTIAL = 1  # exp(−scale·s)
MATERN = 2  # (1, 1 + a or 1 + a + a²/3, by degree)·exp(−a), with a = √(scale·s)
POLYNOMIAL = 3  # (scale·s + shift)^degree
SIGMOID = 4  # tanh(scale·s + shift)


class Profile(NamedTuple):
    measure: int
    formula: int = IDENTITY
    scale: float = 1.0
    shift: float = 0.0
    degree: int = 0
    subtracted: float = 0.0  # 0 or 1, which a radial formula takes from its result without cancellation


PROFILE = typeof(Profile(0))
STEP = 2 * WIDTH  # `apply_profile` rounds its count up to this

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


@inlined
def _decay(x: Any, rate: float, subtracted: float) -> Any:
    """exp(−rate·x) − subtracted, for x ≥ 0. Results under 2⁻¹⁰²² become 0, as denormals are slow."""
    slope = -rate * _LOG2_E
    x = minimum(x, -1023.0 / slope)
    rounded = fma(x, slope, _ROUNDER)
    fraction = fma(x, slope, _ROUNDER - rounded)
    series = splat(_SERIES[0])
    for term in range(1, _TERMS):
        series = fma(series, fraction, _SERIES[term])
    power = low_bits_as_exponent(rounded)
    return fma(series * fraction, power, power - subtracted)


@helper
def apply_profile(profile: Profile, source: Any, target: Any, count: int) -> None:
    """target[:count] = formula(source[:count]). The identity writes nothing."""
    _, formula, scale, shift, degree, subtracted = profile
    if formula == EXPONENTIAL:
        for i in range(0, count, STEP):
            low = load(source, i)
            high = load(source, i + WIDTH)
            store(target, i, _decay(low, scale, subtracted))
            store(target, i + WIDTH, _decay(high, scale, subtracted))
    elif formula == MATERN:
        linear = 1.0 if degree >= 1 else 0.0
        quadratic = 1 / 3 if degree == 2 else 0.0
        for i in range(0, count, WIDTH):
            a = sqrt(minimum(load(source, i) * scale, 1e6))
            decay = _decay(a, 1.0, subtracted)
            store(target, i, fma(fma(a, quadratic, linear) * a, decay + subtracted, decay))
    elif formula == POLYNOMIAL:
        for i in range(0, count, WIDTH):
            base = fma(load(source, i), scale, shift)
            power = splat(1.0)
            remaining = degree
            while remaining > 0:
                if remaining & 1:
                    power = power * base
                base = base * base
                remaining >>= 1
            store(target, i, power)
    elif formula == SIGMOID:
        for i in range(0, count, WIDTH):
            argument = fma(load(source, i), scale, shift)
            decay = _decay(absolute(argument), 2.0, 1.0)
            store(target, i, copysign(decay / (decay + 2.0), argument))
