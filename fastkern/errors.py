"""The library's own error and warning."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class ConvergenceError(RuntimeError):
    """An iterative solver stalled before it reached its tolerance."""


class FastkernWarning(UserWarning):
    """The result is valid, but is not quite what was asked for."""


def warn(message: str) -> None:
    """Issue a FastkernWarning that points at the line which called into the library."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not (frame.f_code.co_filename.startswith(_PACKAGE) or _is_wrapper(frame)):
            break
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FastkernWarning, stacklevel=level)


def _is_wrapper(frame: FrameType) -> bool:
    """Cached properties and scikit-learn's decorators stand between the caller and us."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("functools", "sklearn")


def missing_extra(feature: str, package: str, extra: str) -> ImportError:
    """The error for a feature whose optional dependency is not installed."""
    return ImportError(f'{feature} needs {package}. Install the "{extra}" extra: pip install "fastkern[{extra}]"')
