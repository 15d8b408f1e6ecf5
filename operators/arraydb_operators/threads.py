"""An ordered parallel map on a shared set of threads, with BLAS kept to one thread in each."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, Generic, TypeVar

import numpy  # noqa: F401 (its BLAS must be loaded before it is looked for)

from arraydb_storage.cancel import POLL_SECONDS, check_cancelled

Task = TypeVar("Task")
Out = TypeVar("Out")
MAX_THREADS = 1024


def default_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads start only when none is idle. They do not survive a fork, hence one set per process."""
    return ThreadPoolExecutor(MAX_THREADS, "arraydb")


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def blas_kernel() -> str:
    """The processor family that NumPy's OpenBLAS chose its code for; empty under another BLAS."""
    return str(next((library.get("architecture") or "" for library in _blas().info()), ""))


class _SerialBlas:
    """The limit is process-wide, so the first statement to begin sets it and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit = _blas().limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def interruptibly(function: Callable[[], Out]) -> Out:
    """Make one long LAPACK call on another thread, so that Ctrl-C reaches this one. The call is then left to finish."""
    future: Future[Out] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(call,), daemon=True).start()
    while not wait([future], POLL_SECONDS).done:
        check_cancelled()
    return future.result()


class Abandoned(Exception):
    """Unwinds a task after another task of its map has failed."""


class OrderedMap(Generic[Task, Out]):
    """Workers take tasks in turn. Results are consumed one at a time in task order, whichever finishes first."""

    def __init__(
        self, function: Callable[[Task], Out], tasks: Sequence[Task], consume: Callable[[Task, Out], object]
    ) -> None:
        self.failure: BaseException | None = None
        self._function, self._tasks, self._consume = function, tasks, consume
        self._changed = threading.Condition(threading.Lock())
        self._finished: dict[int, Out] = {}
        self._taken = self._consumed = 0

    def run(self, workers: int) -> None:
        """The calling thread is one of the workers, so Ctrl-C reaches the map at once."""
        window = 2 * workers
        helpers = []
        try:
            for _ in range(workers - 1):
                helpers.append(_helpers(os.getpid()).submit(copy_context().run, self._work, window))
            self._work(window)
            wait(helpers)
        except BaseException as error:
            self._fail(error)
            wait(helpers)
        if self.failure is not None:
            raise self.failure

    def _work(self, window: int) -> None:
        try:
            while (index := self._take(window)) is not None:
                self._deliver(index, self._function(self._tasks[index]))
        except BaseException as error:
            self._fail(error)

    def _take(self, window: int) -> int | None:
        with self._changed:
            while self.failure is None and self._taken < len(self._tasks):
                if self._taken < self._consumed + window:
                    self._taken += 1
                    return self._taken - 1
                self._changed.wait()
        return None

    def _deliver(self, index: int, result: Out) -> None:
        """Whoever holds the next result in order consumes it, and any that were waiting behind it."""
        with self._changed:
            if index != self._consumed:
                self._finished[index] = result
                return
        while True:
            self._consume(self._tasks[index], result)
            with self._changed:
                index = self._consumed = index + 1
                self._changed.notify_all()
                if index not in self._finished:
                    return
                result = self._finished.pop(index)

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self.failure = self.failure or error
            self._changed.notify_all()
