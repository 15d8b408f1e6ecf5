"""An ordered parallel map on a shared set of threads, with BLAS kept to one thread in each.

Threads meet only at plain locks and `SimpleQueue`s. Those are written in C, so Ctrl-C cannot strike halfway through
them, as it can in a `Condition` and all that is built on one. An executor would also refuse work once Python begins to
exit, while `atexit` handlers and other threads may still write.
"""

import os
import threading
from _thread import start_new_thread
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, ClassVar, Generic, TypeVar

import numpy  # noqa: F401 (its BLAS must be loaded before it is looked for)

from arraydb_storage.cancel import POLL_SECONDS, check_cancelled, stop_signal

Task = TypeVar("Task")
Out = TypeVar("Out")
MAX_THREADS = 1024


def default_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Helper:
    """A thread that does one job at a time. Python does not wait for it at exit."""

    idle: ClassVar[list["_Helper"]] = []

    @classmethod
    def given(cls, job: Callable[[], object]) -> "_Helper | None":
        """`None` if no thread can be started, as at the system's limit or while Python exits."""
        try:
            helper = cls.idle.pop()
        except IndexError:
            helper = cls()
            try:
                start_new_thread(helper._serve, ())
            except RuntimeError:
                return None
        helper._jobs.append(partial(copy_context().run, job))
        helper._bell.put(None)
        return helper

    def __init__(self) -> None:
        self._jobs: list[Callable[[], object]] = []
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._busy = threading.Lock()

    def recall(self) -> None:
        """Wait for the job if it has begun, and otherwise take it back."""
        with self._busy:
            self._jobs.clear()

    def _serve(self) -> None:
        while True:
            self._bell.get()
            with self._busy:
                if self._jobs:
                    self._jobs.pop()()


os.register_at_fork(after_in_child=_Helper.idle.clear)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """The limit is process-wide, so the first statement to begin sets it and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: list[int] = []
        self._usual: list[tuple[Any, int]] = []
        """Each library that is being limited, and the threads that it had."""
        os.register_at_fork(after_in_child=self._forget_other_threads)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock:
            if not self._usual:
                self._usual = [(library, library.get_num_threads()) for library in _blas().lib_controllers]
                for library, _ in self._usual:
                    library.set_num_threads(1)
            self._users.append(thread)
        try:
            yield
        finally:
            with self._lock:
                self._users.remove(thread)
                self._restore_if_unused()

    def _restore_if_unused(self) -> None:
        if not self._users:
            for library, threads in self._usual:
                library.set_num_threads(threads)
            self._usual = []

    def _forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        self._users = [thread for thread in self._users if thread == threading.get_ident()]
        self._restore_if_unused()


serial_blas = _SerialBlas()


def interruptibly(function: Callable[[], Out]) -> Out:
    """Make one long LAPACK call on another thread, so that Ctrl-C reaches this one. The call is then left to finish."""
    ended: SimpleQueue[BaseException | None] = SimpleQueue()
    results: list[Out] = []

    def call() -> None:
        try:
            results.append(function())
            ended.put(None)
        except BaseException as error:
            ended.put(error)

    try:
        start_new_thread(copy_context().run, (call,))
    except RuntimeError:
        return function()
    while True:
        with suppress(Empty):
            failure = ended.get(timeout=POLL_SECONDS)
            break
        check_cancelled()
    if failure is not None:
        raise failure
    return results.pop()


class Abandoned(Exception):
    """Unwinds a task after another task of its map has failed."""


class OrderedMap(Generic[Task, Out]):
    """Workers take tasks in turn. Results are consumed one at a time in task order, whichever finishes first."""

    def __init__(
        self, function: Callable[[Task], Out], tasks: Sequence[Task], consume: Callable[[Task, Out], object]
    ) -> None:
        self.failure: BaseException | None = None
        self._function, self._tasks, self._consume = function, tasks, consume
        self._lock, self._outer = threading.RLock(), stop_signal.get()
        self._permits: SimpleQueue[None] = SimpleQueue()
        """Holds one item for each task that may begin before more results are consumed."""
        self._finished: dict[int, Out] = {}
        self._taken = self._consumed = 0

    def run(self, workers: int) -> None:
        """The calling thread is one of the workers, so Ctrl-C reaches the map at once, and it needs no other."""
        for _ in range(2 * workers):
            self._permits.put(None)
        helpers: list[_Helper] = []
        try:
            while len(helpers) < workers - 1 and (helper := _Helper.given(self._help)):
                helpers.append(helper)
            self._work()
            _dismiss(helpers)
        except BaseException as error:
            self._fail(error)
            _dismiss(helpers)
        if self.failure is not None:
            raise self.failure

    def is_set(self) -> bool:
        """The map is its helpers' stop signal, so that none of them waits for the result of a task that has failed."""
        return self.failure is not None or (self._outer is not None and self._outer.is_set())

    def _help(self) -> None:
        stop_signal.set(self)
        self._work()

    def _work(self) -> None:
        try:
            while (index := self._take()) is not None:
                self._deliver(index, self._function(self._tasks[index]))
        except BaseException as error:
            self._fail(error)

    def _take(self) -> int | None:
        self._permits.get()
        with self._lock:
            if self.failure is None and self._taken < len(self._tasks):
                self._taken += 1
                return self._taken - 1
        self._permits.put(None)  # For the next worker to learn that it is over.
        return None

    def _deliver(self, index: int, result: Out) -> None:
        """The thread that has the next result in task order consumes it, and then any later results that are ready."""
        with self._lock:
            if index != self._consumed:
                self._finished[index] = result
                return
        while True:
            self._consume(self._tasks[index], result)
            self._permits.put(None)
            with self._lock:
                index = self._consumed = index + 1
                if index not in self._finished:
                    return
                result = self._finished.pop(index)

    def _fail(self, error: BaseException) -> None:
        with suppress(RuntimeError):  # In Python 3.14, Ctrl-C can strike between taking a lock and entering its block.
            self._lock.release()
        with self._lock:
            self.failure = self.failure or error
        self._permits.put(None)


def _dismiss(helpers: list[_Helper]) -> None:
    while helpers:
        helpers[-1].recall()
        _Helper.idle.append(helpers.pop())
