"""Runs tasks on one thread pool, in a fixed order, with progress bars and prompt interrupts.

Numba's own `parallel=True` is not used: depending on its threading layer, it aborts when two
Python threads call it, or hangs after a fork.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from threading import Event, Lock
from typing import Protocol

from fastkern import memory, settings

_SIGNAL_CHECK = 0.1  # seconds; a wait without a limit can miss a signal
_abandoned: ContextVar[Event | None] = ContextVar("fastkern.abandoned", default=None)
_in_lapack = Lock()


class Tasks[Task](Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Task]: ...


@cache
def _executor(workers: int, purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix=f"fastkern-{purpose}")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_executor.cache_clear)  # a child inherits no threads
    # OpenBLAS stops its threads before a fork, and a call that was using them would never return.
    os.register_at_fork(
        before=_in_lapack.acquire, after_in_parent=_in_lapack.release, after_in_child=_in_lapack.release
    )


class _Job[Result]:
    """A call that is offered to the pool. Whoever comes to it first runs it, a worker or the caller."""

    def __init__(self, call: Callable[[], Result], executor: ThreadPoolExecutor) -> None:
        self.call = call
        self.future: Future[Result] = Future()
        self.offered = False
        with suppress(RuntimeError):  # the pool takes no work once the main thread has ended, though others may go on
            self.future = executor.submit(call)
            self.offered = True

    def run_here(self) -> bool:
        """Run the call on this thread, unless it has been started."""
        if not self.future.cancel():
            return False
        self.future = Future()
        try:
            self.future.set_result(self.call())
        except Exception as error:
            self.future.set_exception(error)
        return True


def progress[Task](steps: Iterable[Task], label: str, total: int | None = None) -> Iterable[Task]:
    """Iterate with a bar, if bars are on. Without a total it only counts."""
    if not settings.current().progress:
        return steps
    from tqdm.auto import tqdm

    bar: Iterable[Task] = tqdm(iter(steps), desc=label, total=total, leave=False)
    return bar


def run[Task, Result](
    work: Callable[[Task], Result], tasks: Tasks[Task], label: str, footprint: int = 1, held: int = 0
) -> Iterable[Result]:
    """Yield work(task) for each task, in order. Passes that a task starts run on its own thread.

    `footprint` is how many float64 values a task holds; beside `held` others, it limits how many are under way.
    """
    if len(tasks) <= 1:
        return _one_by_one(work, tasks)
    threads = settings.thread_count()
    ahead = min(3 * threads, memory.for_tasks(held) // max(1, footprint))
    results = _one_by_one(work, tasks) if min(threads, ahead) < 2 else _shared(work, tasks, threads, ahead)
    return progress(results, label, len(tasks))


def each[Task](work: Callable[[Task], None], tasks: Tasks[Task], label: str, footprint: int = 1, held: int = 0) -> None:
    """Run tasks that write their results in place."""
    for _ in run(work, tasks, label, footprint, held):
        pass


def _one_by_one[Task, Result](work: Callable[[Task], Result], tasks: Tasks[Task]) -> Iterator[Result]:
    abandoned = _abandoned.get()
    for task in tasks:
        if abandoned is not None and abandoned.is_set():
            raise CancelledError
        yield work(task)


def _shared[Task, Result](
    work: Callable[[Task], Result], tasks: Tasks[Task], threads: int, ahead: int
) -> Iterator[Result]:
    abandoned = Event()
    alone = settings.current()._replace(threads=1, progress=False)
    executor = _executor(threads - 1, "pass")  # the caller is the last thread
    pending: deque[_Job[Result]] = deque()

    def run_task(task: Task) -> Result:
        token = _abandoned.set(abandoned)
        try:
            with settings.using(alone):
                return work(task)
        finally:
            _abandoned.reset(token)

    def oldest_result() -> Result:
        for job in pending:
            if pending[0].future.done():
                break
            job.run_here()
        return pending.popleft().future.result()

    try:
        for task in tasks:
            pending.append(_Job(partial(run_task, task), executor))
            if len(pending) == ahead:
                yield oldest_result()
        while pending:
            yield oldest_result()
    finally:
        abandoned.set()
        for job in pending:
            job.future.cancel()


def interruptible[Result](routine: Callable[[], Result]) -> Result:
    """Call LAPACK from another thread, so that Ctrl-C need not wait for it.

    Size does not bound its time: BLAS's threads wait for each other, so on busy cores 400 rows can take seconds.
    """

    def call() -> Result:
        with _in_lapack:
            return routine()

    job = _Job(call, _executor(1, "lapack"))
    if not job.offered:
        job.run_here()
    try:
        while not wait([job.future], _SIGNAL_CHECK).done:
            pass
    finally:
        job.future.cancel()
    return job.future.result()
