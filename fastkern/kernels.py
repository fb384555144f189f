"""The built-in kernels. In every radial kernel, the bandwidth divides the SQUARED distance."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from fastkern import arguments
from fastkern.engine import profiles
from fastkern.engine.profiles import Profile
from fastkern.memory import Array


class Kernel(ABC):
    """A kernel that the compiled engine evaluates."""

    @abstractmethod
    def profile(self) -> Profile:
        """The kernel as a function of the squared distance, or of the inner product."""

    @abstractmethod
    def slope(self) -> tuple[float, Profile] | None:
        """A factor and a profile whose product is the derivative of `profile`, if that is finite."""

    @property
    def definite(self) -> bool:
        """Whether K is positive semi-definite for all data."""
        return True

    def _keep(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


KernelLike: TypeAlias = Kernel | Callable[[Array, Array], Any]


@dataclass(frozen=True)
class Radial(Kernel):
    """A function of r² = ‖x − y‖² / bandwidth. The bandwidth is a number, "maxvar" or "median"."""

    bandwidth: float | str = "maxvar"

    def __post_init__(self) -> None:
        if not isinstance(self.bandwidth, str):
            self._keep(bandwidth=arguments.positive(self.bandwidth, "bandwidth"))
        elif self.bandwidth not in ("maxvar", "median"):
            raise ValueError(f"bandwidth must be a positive number, 'maxvar' or 'median', not {self.bandwidth!r}")

    def at(self, bandwidth: float) -> Self:
        """The same kernel with another bandwidth."""
        return replace(self, bandwidth=bandwidth)

    def _rate(self) -> float:
        if isinstance(self.bandwidth, str):
            raise ValueError(
                f"kernel needs a numeric bandwidth here, since only a fit resolves the rule {self.bandwidth!r}. "
                f"Get one from maxvar_bandwidth(X).bandwidth or median_bandwidth(X)."
            )
        return 1 / self.bandwidth


@dataclass(frozen=True)
class Gaussian(Radial):
    """k(x, y) = exp(−‖x − y‖² / bandwidth)."""

    @classmethod
    def from_gamma(cls, gamma: float) -> Self:
        """scikit-learn's convention, exp(−gamma·‖x − y‖²)."""
        return cls(1 / arguments.positive(gamma, "gamma"))

    @classmethod
    def from_length_scale(cls, length_scale: float) -> Self:
        """The Gaussian-process convention, exp(−‖x − y‖² / (2·length_scale²))."""
        return cls(2 * arguments.positive(length_scale, "length_scale") ** 2)

    def profile(self) -> Profile:
        return Profile(profiles.GAUSSIAN, self._rate())

    def slope(self) -> tuple[float, Profile]:
        return -self._rate(), self.profile()


@dataclass(frozen=True)
class Matern(Radial):
    """With a = √(2·nu·‖x − y‖² / bandwidth): e⁻ᵃ, (1 + a)·e⁻ᵃ or (1 + a + a²/3)·e⁻ᵃ for nu 0.5, 1.5 or 2.5."""

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(nu=arguments.real(self.nu, "nu"))
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu}")

    def profile(self) -> Profile:
        return Profile(profiles.MATERN, 2 * self.nu * self._rate(), float(self.nu > 1), (self.nu > 2) / 3)

    def slope(self) -> tuple[float, Profile] | None:
        if self.nu == 0.5:
            return None
        scale = self.profile().scale
        return -scale / (4 * (self.nu - 1)), Profile(profiles.MATERN, scale, float(self.nu > 2))


@dataclass(frozen=True)
class Linear(Kernel):
    """k(x, y) = x·y."""

    def profile(self) -> Profile:
        return Profile(profiles.INNER_PRODUCT)

    def slope(self) -> tuple[float, Profile]:
        return 1.0, Profile(profiles.POLYNOMIAL, second=0.0)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """k(x, y) = (scale·x·y + coef)^degree. It is indefinite if scale or coef is negative."""

    degree: int = 3
    scale: float = 1.0
    coef: float = 1.0

    def __post_init__(self) -> None:
        self._keep(
            degree=arguments.whole(self.degree, "degree"),
            scale=arguments.real(self.scale, "scale"),
            coef=arguments.real(self.coef, "coef"),
        )

    @property
    def definite(self) -> bool:
        return self.scale >= 0 and self.coef >= 0

    def profile(self) -> Profile:
        return Profile(profiles.POLYNOMIAL, self.scale, self.coef, float(self.degree))

    def slope(self) -> tuple[float, Profile]:
        return self.degree * self.scale, self.profile()._replace(second=self.degree - 1.0)


@dataclass(frozen=True)
class Sigmoid(Kernel):
    """k(x, y) = tanh(scale·x·y + coef). It is indefinite, so regression refuses it."""

    scale: float = 1.0
    coef: float = 0.0

    def __post_init__(self) -> None:
        self._keep(scale=arguments.real(self.scale, "scale"), coef=arguments.real(self.coef, "coef"))

    @property
    def definite(self) -> bool:
        return False

    def profile(self) -> Profile:
        return Profile(profiles.SIGMOID, self.scale, self.coef)

    def slope(self) -> None:
        """No model differentiates an indefinite kernel."""


def describe(kernel: KernelLike) -> str:
    """A fitted kernel, for a summary: its bandwidth has four digits."""
    return repr(kernel.at(float(f"{kernel.bandwidth:.4g}")) if isinstance(kernel, Radial) else kernel)


def check_kernel(kernel: Any) -> KernelLike:
    if isinstance(kernel, type) or not (isinstance(kernel, Kernel) or callable(kernel)):
        raise TypeError(f"kernel must be an instance such as Gaussian(), or a function f(X, Y), not {kernel!r}")
    checked: KernelLike = kernel
    return checked
