"""Runs blocks of work on a thread pool, in a fixed order, with progress and prompt interrupts.

Numba's own `parallel=True` is not used: depending on its threading layer, it aborts when two
Python threads call it, or hangs after a fork.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event, Thread, main_thread
from time import perf_counter_ns
from typing import Any, Protocol, TypeVar

from fastkern import memory, settings
from fastkern.engine import team

Task = TypeVar("Task")
Result = TypeVar("Result")
_Item = TypeVar("_Item", covariant=True)


class Tasks(Protocol[_Item]):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_Item]: ...


# Nanoseconds. A helper takes 0.1 ms to wake, which a lone call must outweigh; a run of calls shares it.
_WORTH_WAKING, _RUN_OF_CALLS = 2e5, 1e6
_SIGNAL_CHECK = 0.1  # seconds; a wait without a limit can miss a signal

_abandoned: ContextVar[Event | None] = ContextVar("fastkern.abandoned", default=None)


class _Pool(ThreadPoolExecutor):
    """Its threads run tasks, or between those watch a board for pieces of a compiled call."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, thread_name_prefix="fastkern")
        self.board = team.new_board()
        self.helpers: list[Future[None]] = []
        self.last_call = 0


_pool = cache(_Pool)

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits no threads


def summon(helper: Callable[[Any], None], work: float) -> Any:
    """The board on which the other threads run `helper`, or None if `work` nanoseconds are best done alone."""
    if (threads := settings.thread_count()) == 1:
        return None
    pool = _pool(threads)
    previous, pool.last_call = pool.last_call, perf_counter_ns()
    if work < _WORTH_WAKING and pool.last_call - previous > _RUN_OF_CALLS:
        return None
    team.dismiss(pool.board, False)
    pool.helpers = helpers = [running for running in pool.helpers if not running.done()]
    while len(helpers) < threads - 1 and _pools_take_work():
        helpers.append(pool.submit(helper, pool.board))
    return pool.board


def _pools_take_work() -> bool:
    """They refuse it once the main thread has ended, though other threads may go on."""
    return main_thread().is_alive()


def progress(steps: Iterable[Task], label: str, total: int | None = None) -> Iterable[Task]:
    """Iterate with a bar, if bars are on. Without a total it only counts."""
    if not settings.current.get().progress:
        return steps
    from tqdm.auto import tqdm

    bar: Iterable[Task] = tqdm(iter(steps), desc=label, total=total, leave=False)
    return bar


def run(work: Callable[[Task], Result], tasks: Tasks[Task], label: str, footprint: int = 1) -> Iterable[Result]:
    """Yield work(task) for each task, in order. Passes that a task starts run on its own thread.

    `footprint` is how many float64 values a task holds; it limits how many are under way at once.
    """
    if len(tasks) == 1:
        stop_if_abandoned()
        return [work(task) for task in tasks]
    return progress(_results(work, tasks, footprint), label, len(tasks))


def stop_if_abandoned() -> None:
    if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
        raise CancelledError


def _results(work: Callable[[Task], Result], tasks: Tasks[Task], footprint: int) -> Iterator[Result]:
    threads = settings.thread_count()
    ahead = min(3 * threads, memory.budget() // (3 * footprint))
    if threads == 1 or ahead < 2 or not _pools_take_work():
        for task in tasks:
            stop_if_abandoned()
            yield work(task)
        return

    abandoned, context = Event(), copy_context()
    context.run(_abandoned.set, abandoned)
    context.run(settings.current.set, settings.current.get()._replace(threads=1, progress=False))
    pool = _pool(threads)
    team.dismiss(pool.board, True)
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(context.copy().run, work, task))
            if len(pending) == ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        for future in pending:
            future.cancel()


def interruptible(routine: Callable[[Any], Result], matrix: Any) -> Result:
    """Call LAPACK from another thread, so that Ctrl-C need not wait for it.

    Size does not bound its time: BLAS's threads wait for each other, so on busy cores 400 rows can take seconds.
    """
    outcome: Future[Result] = Future()

    def call() -> None:
        try:
            outcome.set_result(routine(matrix))
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=call).start()
    while not wait([outcome], _SIGNAL_CHECK).done:
        pass
    return outcome.result()
