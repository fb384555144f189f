"""Student's t distribution, which NumPy lacks. Its tail is an incomplete beta function (NIST DLMF, section 8.17)."""

import math
from statistics import NormalDist


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Iₓ(a, b) by its continued fraction, with rest = 1 − x."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, rest, x)
    fraction = 1.0
    above = 1.0  # Lentz's ratios of successive numerators and denominators
    below = 0.0
    for k in range(1, 300):
        m = k // 2
        term = (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k))
        above = 1 + term / above
        below = 1 / (1 + term * below)
        fraction *= above * below
        if k % 2 and abs(above * below - 1) < 1e-15:
            break
    scale = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(rest)
    return math.exp(scale) / a / fraction


def two_sided_tail(t: float, df: float) -> float:
    """P(|T| > |t|)."""
    square = t * t
    if math.isnan(square + df):
        return math.nan
    return 0.0 if math.isinf(square) else _incomplete_beta(df / 2, 0.5, df / (df + square), square / (df + square))


def critical_value(level: float, df: float) -> float:
    """The t with P(|T| ≤ t) = level, for df ≥ 1. The tail is convex, so Newton's method rises to it from below.

    The start is the normal quantile with its first correction in 1/df.
    """
    if math.isnan(df):
        return math.nan
    t = -NormalDist().inv_cdf((1 - level) / 2)
    t += (t**3 + t) / (4 * df)
    constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
    for _ in range(100):
        density = math.exp(constant - (df + 1) / 2 * math.log1p(t * t / df))
        step = (two_sided_tail(t, df) - (1 - level)) / (2 * density)
        t += step
        if abs(step) <= 1e-7 * t:  # the next would be about its square
            break
    return t
