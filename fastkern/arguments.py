"""Checks on scalar arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def real(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def positive(value: Any, name: str) -> float:
    number = real(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    if math.isinf(8 / number):
        raise ValueError(f"{name} is too small for float64 ({value}): rescale the data")
    return number


def share(value: Any, name: str) -> float:
    if not 0 < real(value, name) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}")
    return float(value)


def whole(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(value: Any, name: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def seed(value: Any) -> int:
    return whole(value, "seed", least=0)
