"""The code that runs on a Dask worker: it sets up a run, performs one task, and counts the bytes moved."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from arraydb_storage import BufferPool, Page, Reservation
from arraydb_storage.buffer.policies import POLICIES
from arraydb_storage.cancel import stop_signal
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from ..runtime.threads import serial_blas

_run: ContextVar[Run] = ContextVar("run")


class OnCluster:
    """The base of an array that hands its work to a cluster. When it is sent to a worker, it becomes `local`."""

    local: Any


@dataclass
class TaskResult:
    """A task's result, with the traffic that led to it and that nobody has counted yet."""

    value: Any
    worker: str | None
    """The worker that computed it. It is `None` for data from this process, which is counted when it is sent."""
    moved: int = 0
    read: int = 0

    def __sizeof__(self) -> int:
        """Dask uses this size to decide what to spill."""
        return size_of(self.value)


def size_of(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, Mapping | list | tuple):
        return sum(map(size_of, value.values() if isinstance(value, Mapping) else value))
    return len(value) if isinstance(value, bytes) else 8


class SuppliedPages(Reservation):
    """For a worker that cannot read the database: the pages of its task come with it."""

    def __init__(self, pool: BufferPool, pages: Mapping[Page, Values]) -> None:
        super().__init__(pool, POLICIES["lru"]())
        self._pages = pages

    @contextmanager
    def pin(self, page: Page, *, write: bool = False) -> Iterator[Values]:
        if page in self._pages:
            yield self._pages[page]
        else:
            with super().pin(page, write=write) as data:
                yield data


class _Unwanted:
    """Dask cannot stop a task that has begun, so the task looks for itself whether it was cancelled."""

    def __init__(self, worker: Any) -> None:
        self._task = worker.state.tasks.get(worker.get_current_task())

    def is_set(self) -> bool:
        return self._task is not None and self._task.state == "cancelled"


def own_run() -> Run:
    """The current task's run, which replaces any `Run` in an operator that was sent to the worker."""
    return _run.get()


@lru_cache(4)
def unpacked(operator: bytes) -> Any:
    return pickle.loads(operator)


def perform(call: bytes, memory_limit: int, *inputs: TaskResult) -> TaskResult:
    """Run one task. Its call takes a run, and the values of its inputs."""
    from distributed import get_worker

    worker, run = get_worker(), Run(BufferPool(memory_limit).reserve())
    run.reservation.passing = True
    tokens = _run.set(run), stop_signal.set(_Unwanted(worker))
    try:
        with serial_blas(), np.errstate(all="ignore"):
            made = TaskResult(pickle.loads(call)(run, *(each.value for each in inputs)), worker.address)
    finally:
        _run.reset(tokens[0])
        stop_signal.reset(tokens[1])
    made.read = run.reservation.counters.bytes_read
    for each in inputs:
        made.moved += each.moved + (size_of(each.value) if each.worker not in (None, worker.address) else 0)
        made.read, each.moved, each.read = made.read + each.read, 0, 0
    return made
