"""The built-in kernels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from fastkern import arguments
from fastkern.arrays import Array, Rows, SparseRows, squared_norms
from fastkern.engine import profiles
from fastkern.engine.profiles import Profile

RULES = ("auto", "maxvar", "median", "learned")
type Bandwidth = float | str | Sequence[float] | Mapping[str, float]


class Kernel(ABC):
    """A kernel that the compiled engine evaluates: k(x, y) = profile(measure(rescaled x, rescaled y))."""

    @abstractmethod
    def profile(self) -> Profile:
        """What is measured between two rows, and the formula that is applied to it."""

    def slope(self) -> tuple[float, Profile] | None:
        """A number and a profile whose product is the derivative of `profile`, for the kernels that have slopes."""
        return None

    def rescaled(self, rows: Rows) -> Rows:
        """The rows on which the profile works."""
        return rows

    @property
    def definite(self) -> bool:
        """Whether K is positive semi-definite for all data."""
        return True

    def _keep(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


type KernelLike = Kernel | Callable[[Array, Array], Any]


def _check_bandwidth(bandwidth: Any) -> Bandwidth:
    if isinstance(bandwidth, str):
        if bandwidth not in RULES:
            rules = ", ".join(map(repr, RULES))
            raise ValueError(f"bandwidth must be a positive number, one for each column, or {rules}, not {bandwidth!r}")
        return bandwidth
    if hasattr(bandwidth, "items"):
        return {str(name): arguments.positive(value, f"bandwidth[{name!r}]") for name, value in bandwidth.items()}
    if np.ndim(bandwidth) == 1:
        return tuple(arguments.positive(value, "each bandwidth") for value in bandwidth)
    return arguments.positive(bandwidth, "bandwidth")


@dataclass(frozen=True)
class Radial(Kernel):
    """A kernel that falls from 1 to 0 with distance. The bandwidth divides the distance raised to `power`."""

    bandwidth: Any = "auto"
    power: ClassVar[int] = 2

    def __post_init__(self) -> None:
        self._keep(bandwidth=_check_bandwidth(self.bandwidth))

    def at(self, bandwidth: Bandwidth) -> Self:
        """The same kernel with another bandwidth.

        Examples
        --------
        >>> Matern(nu=2.5).at(3.0)
        Matern(bandwidth=3.0, nu=2.5)
        """
        return replace(self, bandwidth=bandwidth)

    def stretched(self, times: float) -> Self:
        """The same kernel with every squared length scale multiplied by a number."""
        return self.at(np.multiply(self.bandwidth, times ** (self.power / 2)).tolist())

    @property
    def rate(self) -> float:
        """What multiplies the distance between rescaled rows."""
        if isinstance(self.bandwidth, str):
            raise ValueError(
                f"kernel needs a numeric bandwidth here, since only a fit resolves the rule {self.bandwidth!r}. "
                f"Get one from maxvar_bandwidth(X).bandwidth or median_bandwidth(X)."
            )
        return 1 / float(self.bandwidth if isinstance(self.bandwidth, Real) else min(self.bandwidth))

    @cached_property
    def column_scales(self) -> Array | None:
        """With a bandwidth for each column, what multiplies that column. None is over 1, so nothing overflows."""
        if not isinstance(self.bandwidth, tuple):
            return None
        return np.asarray((min(self.bandwidth) / np.array(self.bandwidth)) ** (1 / self.power))

    def rescaled(self, rows: Rows) -> Rows:
        scales = self.column_scales
        if scales is None:
            return rows
        return replace(rows, data=rows.data * scales[rows.indices]) if isinstance(rows, SparseRows) else rows * scales


@dataclass(frozen=True)
class Gaussian(Radial):
    """The kernel k(x, y) = exp(−r²), with r² = Σⱼ (xⱼ − yⱼ)² / bandwidthⱼ.

    Parameters
    ----------
    bandwidth : float, sequence of float, dict or str
        It divides the *squared* distance, after a model's preprocessing. A sequence has one for each column of X,
        and a dict one for each column's name. A model can also choose it by a rule:

        - "maxvar" makes the entries of K vary most, and "median" is the median distance, squared. Both ignore y.
        - "auto" starts from "maxvar", and moves only if validation on y clearly says so.
        - "learned" finds one bandwidth for each column, from y.

    Examples
    --------
    >>> kernel_matrix([[0.0, 0.0]], [[1.0, 2.0]], kernel=Gaussian([1.0, 4.0])).round(3).tolist()
    [[0.135]]
    """

    @classmethod
    def from_gamma(cls, gamma: float) -> Self:
        """The kernel in scikit-learn's convention, exp(−gamma·‖x − y‖²).

        Parameters
        ----------
        gamma : float
            One over the bandwidth.

        Returns
        -------
        Gaussian

        Examples
        --------
        >>> Gaussian.from_gamma(0.125)
        Gaussian(bandwidth=8.0)
        """
        return cls(1 / arguments.positive(gamma, "gamma"))

    @classmethod
    def from_length_scale(cls, length_scale: float) -> Self:
        """The kernel in the convention of Gaussian processes, exp(−‖x − y‖² / (2·length_scale²)).

        Parameters
        ----------
        length_scale : float
            In the units of the data.

        Returns
        -------
        Gaussian

        Examples
        --------
        >>> Gaussian.from_length_scale(2.0)
        Gaussian(bandwidth=8.0)
        """
        length_scale = arguments.positive(length_scale, "length_scale")
        return cls(2 * length_scale * length_scale)

    def profile(self) -> Profile:
        return Profile(profiles.SMOOTH_SQUARED_DISTANCE, profiles.EXPONENTIAL, self.rate)

    def slope(self) -> tuple[float, Profile]:
        return -self.rate, self.profile()


@dataclass(frozen=True)
class Matern(Radial):
    """The Matérn kernel, which is rougher than the Gaussian, and often predicts real tables better.

    With r² as in `Gaussian` and a = √(2·nu·r²), it is e⁻ᵃ, (1 + a)·e⁻ᵃ or (1 + a + a²/3)·e⁻ᵃ.

    Parameters
    ----------
    bandwidth : float, sequence of float, dict or str
        As in `Gaussian`. It is the square of the usual length scale.
    nu : {0.5, 1.5, 2.5}
        The smoothness. With 0.5, a fit has no slopes.

    References
    ----------
    Rasmussen and Williams (2006). Gaussian processes for machine learning, section 4.2.

    Examples
    --------
    >>> kernel_matrix([[0.0]], [[1.0]], kernel=Matern(1.0, nu=0.5)).round(3).tolist()
    [[0.368]]
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(nu=arguments.real(self.nu, "nu"))
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu}")

    def profile(self) -> Profile:
        measure = profiles.SMOOTH_SQUARED_DISTANCE if self.nu > 1 else profiles.SQUARED_DISTANCE
        return Profile(measure, profiles.MATERN, 2 * self.nu * self.rate, degree=math.floor(self.nu))

    def slope(self) -> tuple[float, Profile] | None:
        if self.nu < 1:
            return None
        # The derivative is a multiple of the next rougher kernel, at the same a.
        profile = self.profile()
        rougher = Matern(1.0, self.nu - 1).profile()._replace(scale=profile.scale)
        return -profile.scale / (4 * (self.nu - 1)), rougher


@dataclass(frozen=True)
class Laplacian(Radial):
    """The kernel k(x, y) = exp(−Σⱼ |xⱼ − yⱼ| / bandwidthⱼ). A fit with it has no slopes.

    Parameters
    ----------
    bandwidth : float, sequence of float, dict or str
        As in `Gaussian`, but it divides the Manhattan distance itself, not its square.

    Examples
    --------
    >>> kernel_matrix([[0.0, 0.0]], [[1.0, 1.0]], kernel=Laplacian(2.0)).round(3).tolist()
    [[0.368]]
    """

    power: ClassVar[int] = 1

    def profile(self) -> Profile:
        return Profile(profiles.MANHATTAN_DISTANCE, profiles.EXPONENTIAL, self.rate)


@dataclass(frozen=True)
class Linear(Kernel):
    """The kernel k(x, y) = x·y, which gives ordinary PCA and ridge regression.

    Examples
    --------
    >>> kernel_matrix([[1.0, 2.0]], kernel=Linear()).tolist()
    [[5.0]]
    """

    def profile(self) -> Profile:
        return Profile(profiles.INNER_PRODUCT)

    def slope(self) -> tuple[float, Profile]:
        return 1.0, Profile(profiles.INNER_PRODUCT, profiles.POLYNOMIAL, degree=0)


@dataclass(frozen=True)
class Cosine(Kernel):
    """The kernel k(x, y) = x·y / (‖x‖·‖y‖), or 0 if a row is all zeros. A fit with it has no slopes.

    Examples
    --------
    >>> kernel_matrix([[3.0, 4.0]], [[1.0, 0.0]], kernel=Cosine()).round(3).tolist()
    [[0.6]]
    """

    def profile(self) -> Profile:
        return Profile(profiles.INNER_PRODUCT)

    def rescaled(self, rows: Rows) -> Rows:
        squares = squared_norms(rows)
        tiny = squares < 1e-280  # their squares may have underflowed
        if tiny.any():
            rows = _scale_rows(rows, np.where(tiny, 2.0**600, 1.0))
            squares = squared_norms(rows)
        return _scale_rows(rows, np.divide(1, np.sqrt(squares), out=np.zeros(len(rows)), where=squares > 0))


def _scale_rows(rows: Rows, scales: Array) -> Rows:
    if isinstance(rows, SparseRows):
        return replace(rows, data=rows.data * scales[rows.row_numbers()])
    return rows * scales[:, None]


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The kernel k(x, y) = (scale·x·y + coef)^degree.

    Parameters
    ----------
    degree : int
        From 1 to 1,000.
    scale, coef : float
        If either is negative the kernel is indefinite, and `krls` refuses it.

    Examples
    --------
    >>> kernel_matrix([[1.0, 2.0]], kernel=Polynomial(2)).tolist()
    [[36.0]]
    """

    degree: int = 3
    scale: float = 1.0
    coef: float = 1.0

    def __post_init__(self) -> None:
        self._keep(
            degree=arguments.whole(self.degree, "degree", most=1000),
            scale=arguments.real(self.scale, "scale"),
            coef=arguments.real(self.coef, "coef"),
        )

    @property
    def definite(self) -> bool:
        return self.scale >= 0 and self.coef >= 0

    def profile(self) -> Profile:
        return Profile(profiles.INNER_PRODUCT, profiles.POLYNOMIAL, self.scale, self.coef, self.degree)

    def slope(self) -> tuple[float, Profile]:
        return self.degree * self.scale, self.profile()._replace(degree=self.degree - 1)


@dataclass(frozen=True)
class Sigmoid(Kernel):
    """The kernel k(x, y) = tanh(scale·x·y + coef). It is indefinite, so `krls` refuses it.

    Parameters
    ----------
    scale, coef : float
        As in the formula.

    Examples
    --------
    >>> kernel_matrix([[1.0]], kernel=Sigmoid()).round(3).tolist()
    [[0.762]]
    """

    scale: float = 1.0
    coef: float = 0.0

    def __post_init__(self) -> None:
        self._keep(scale=arguments.real(self.scale, "scale"), coef=arguments.real(self.coef, "coef"))

    @property
    def definite(self) -> bool:
        return False

    def profile(self) -> Profile:
        return Profile(profiles.INNER_PRODUCT, profiles.SIGMOID, self.scale, self.coef)


# Every built-in kernel, by the name that model files know it by.
KERNELS: dict[str, Any] = {
    kind.__name__: kind for kind in (Gaussian, Matern, Laplacian, Linear, Cosine, Polynomial, Sigmoid)
}


@dataclass(frozen=True)
class Derivative(Kernel):
    """The profile in another kernel's `slope`, on that kernel's rescaled rows."""

    kernel: Kernel
    formula: Profile

    def profile(self) -> Profile:
        return self.formula

    def rescaled(self, rows: Rows) -> Rows:
        return self.kernel.rescaled(rows)


def rule_of(kernel: KernelLike) -> str | None:
    """The name of the rule that is to choose the bandwidth, if there is one."""
    return kernel.bandwidth if isinstance(kernel, Radial) and isinstance(kernel.bandwidth, str) else None


def takes_sparse_rows(kernel: KernelLike, preprocess: str) -> bool:
    """Sparse rows cannot be centred, which only a kernel of distances does not notice."""
    return isinstance(kernel, Radial if preprocess != "none" else Kernel)


def per_column(kernel: KernelLike, names: Sequence[str] | None, width: int) -> KernelLike:
    """The kernel with any bandwidths for single columns checked against a table, and listed in its order."""
    if not isinstance(kernel, Radial) or not isinstance(kernel.bandwidth, tuple | dict):
        return kernel
    given = kernel.bandwidth
    if isinstance(given, dict):
        names = [f"x{column}" for column in range(width)] if names is None else names
        unknown = sorted(set(given) - set(names))
        missing = [name for name in names if name not in given]
        if unknown or missing:
            problem = f"names {unknown[:10]}, which X lacks" if unknown else f"lacks the columns {missing[:10]}"
            raise ValueError(f"bandwidth {problem}. Give one for each of {list(names[:10])}.")
        return kernel.at([given[name] for name in names])
    if len(given) != width:
        raise ValueError(f"bandwidth has {len(given)} values, but X has {width} columns")
    return kernel


def describe(kernel: KernelLike) -> str:
    """A fitted kernel, for a summary: a bandwidth has four digits, and many are given as a range."""
    if not isinstance(kernel, Radial):
        return repr(kernel)
    if isinstance(kernel.bandwidth, float):
        return repr(kernel.at(float(f"{kernel.bandwidth:.4g}")))
    values = list(kernel.bandwidth.values() if isinstance(kernel.bandwidth, dict) else kernel.bandwidth)
    return repr(kernel.at(1.0)).replace("=1.0", f"={min(values):.4g} to {max(values):.4g} by column", 1)


def check_kernel(kernel: Any) -> KernelLike:
    if isinstance(kernel, type) or not (isinstance(kernel, Kernel) or callable(kernel)):
        raise TypeError(f"kernel must be an instance such as Gaussian(), or a function f(X, Y), not {kernel!r}")
    checked: KernelLike = kernel
    return checked
