"""The `options` context: threads, working memory and progress bars."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any, NamedTuple

from fastkern import arguments
from fastkern.errors import missing_extra


class Settings(NamedTuple):
    threads: int | None = None
    memory: int = 512 * 2**20
    progress: bool = False


current: ContextVar[Settings] = ContextVar("fastkern.settings", default=Settings())  # noqa: B039
_UNCHANGED: Any = object()


@contextmanager
def options(
    *, threads: int | None = _UNCHANGED, memory: float = _UNCHANGED, progress: bool = _UNCHANGED
) -> Iterator[None]:
    """Change settings inside a `with` block, for this Python thread only. Blocks nest.

    threads: how many threads the passes over K use. None, the default, is every core that this
        process may run on, capped by NUMBA_NUM_THREADS or else OMP_NUM_THREADS.
    memory: working bytes beyond inputs and results; 512 MiB by default. Use 32 MB or more.
    progress: show tqdm bars (the "progress" extra). Off by default.
    """
    settings = current.get()
    if threads is not _UNCHANGED:
        settings = settings._replace(threads=None if threads is None else arguments.whole(threads, "threads"))
    if memory is not _UNCHANGED:
        settings = settings._replace(memory=int(arguments.positive(memory, "memory")))
    if progress is not _UNCHANGED:
        if arguments.flag(progress, "progress") and find_spec("tqdm") is None:
            raise missing_extra("options(progress=True)", "tqdm", "progress")
        settings = settings._replace(progress=progress)
    token = current.set(settings)
    try:
        yield
    finally:
        current.reset(token)


def thread_count() -> int:
    if (chosen := current.get().threads) is not None:
        return chosen
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(variable, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            return min(cores, int(outermost))
    return cores
