"""The library's own error and warning."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

type Replacement = str | Callable[[re.Match[str]], str]

_PACKAGE = os.path.dirname(__file__) + os.sep
_renamed: ContextVar[Mapping[str, Replacement] | None] = ContextVar("fastkern.renamed", default=None)


class ConvergenceError(RuntimeError):
    """A solver could not reach its tolerance. The message names the cause.

    Examples
    --------
    >>> issubclass(ConvergenceError, RuntimeError)
    True
    """


class MissingValueError(ValueError):
    """A table holds NaN. A fit catches this, to count them and name its options."""


class IndefiniteKernelError(ValueError):
    """K has negative eigenvalues, so a penalised fit has no minimum."""


class FastkernWarning(UserWarning):
    """The result is valid, but is not quite what was asked for.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", FastkernWarning)
    ...     kernel_pca([0.0, 1.0, 2.0], 2, kernel=Linear()).ncomp
    1
    """


@contextmanager
def parameters_named(names: Mapping[str, Replacement]) -> Iterator[None]:
    """Inside the block, warnings and errors use an adapter's names for our parameters.

    `names` maps a regular expression to what replaces it.
    """
    token = _renamed.set(names)
    try:
        yield
    except (ValueError, TypeError, MemoryError, ConvergenceError) as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (in_callers_words(error.args[0]),)
        raise
    finally:
        _renamed.reset(token)


def in_callers_words(message: str) -> str:
    """Quoted text is the user's own, such as a column's name, so it stays as it is."""
    pieces = re.split(r"((?<!\w)'[^']*')", message)
    for pattern, replacement in (_renamed.get() or {}).items():
        pieces[::2] = [re.sub(pattern, replacement, piece) for piece in pieces[::2]]
    return "".join(pieces)


def warn(message: str) -> None:
    """Issue a FastkernWarning that points at the line which called into the library."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not (frame.f_code.co_filename.startswith(_PACKAGE) or _is_wrapper(frame)):
            break
        level += 1
        frame = frame.f_back
    warnings.warn(in_callers_words(message), FastkernWarning, stacklevel=level)


def _is_wrapper(frame: FrameType) -> bool:
    """Cached properties and scikit-learn's decorators stand between the caller and us."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("functools", "contextlib", "sklearn")


def missing_extra(feature: str, package: str, extra: str) -> ImportError:
    """The error for a feature whose optional dependency is not installed."""
    return ImportError(f'{feature} needs {package}. Install the "{extra}" extra: pip install "fastkern[{extra}]"')
