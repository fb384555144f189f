"""The `options` context: threads, working memory and progress bars."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from importlib.util import find_spec
from threading import Thread, current_thread
from typing import NamedTuple

from fastkern import arguments
from fastkern.errors import missing_extra


class Settings(NamedTuple):
    threads: int | None = None
    memory: int = 512 * 2**20
    progress: bool = False


class Keep(Enum):
    """Stands for an option that is not given."""

    UNCHANGED = "unchanged"


_DEFAULTS = Settings()
# Free-threaded Python hands a context to every new thread, so the settings remember whose they are.
_chosen: ContextVar[tuple[Thread, Settings] | None] = ContextVar("fastkern.settings", default=None)


def current() -> Settings:
    chosen = _chosen.get()
    if chosen is None or chosen[0] is not current_thread():
        return _DEFAULTS
    return chosen[1]


@contextmanager
def using(settings: Settings) -> Iterator[None]:
    token = _chosen.set((current_thread(), settings))
    try:
        yield
    finally:
        _chosen.reset(token)


@contextmanager
def options(
    *,
    threads: int | Keep | None = Keep.UNCHANGED,
    memory: float | Keep = Keep.UNCHANGED,
    progress: bool | Keep = Keep.UNCHANGED,
) -> Iterator[None]:
    """Change settings inside a `with` block, for this Python thread only.

    Blocks nest, and a call obeys the settings in force when it is made.

    Parameters
    ----------
    threads : int or None
        How many threads the passes over K use. None, the default, is every core that this process may run on,
        capped by NUMBA_NUM_THREADS or else OMP_NUM_THREADS. It changes no bit of a result.
    memory : float
        Working bytes beyond inputs and results; 512 MiB by default. Use 32 MB or more.
    progress : bool
        Show tqdm bars (the "progress" extra). Off by default.

    Yields
    ------
    None

    Examples
    --------
    >>> with options(threads=1, memory=64e6):
    ...     median_bandwidth([[0.0], [1.0], [3.0]])
    4.0
    """
    settings = current()
    if threads is not Keep.UNCHANGED:
        settings = settings._replace(threads=None if threads is None else arguments.whole(threads, "threads"))
    if memory is not Keep.UNCHANGED:
        settings = settings._replace(memory=int(arguments.positive(memory, "memory")))
    if progress is not Keep.UNCHANGED:
        if arguments.flag(progress, "progress") and find_spec("tqdm") is None:
            raise missing_extra("options(progress=True)", "tqdm", "progress")
        settings = settings._replace(progress=progress)
    with using(settings):
        yield


def thread_count() -> int:
    chosen = current().threads
    if chosen is not None:
        return chosen
    cores = os.process_cpu_count() or 1
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(variable, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            return min(cores, int(outermost))
    return cores
