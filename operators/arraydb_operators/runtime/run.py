"""The resources of a running statement: its share of the buffer pool, its threads, and where it reports progress."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from arraydb_storage import Checkpoint, Reservation
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.grid import Shape
from arraydb_storage.maintenance.saved_progress import Saved
from arraydb_storage.schema.values import Values

from .device import CPU, Device
from .threads import Abandoned, OrderedMap, Out, Task

Progress = Callable[[str, int, int, str], None]
"""Receives a stage, the steps done, the most there can be, and a note such as the current fit."""

_SMALL_TASK_BYTES = 1 << 18  # Below this a task is mostly Python, and threads would only contend for the GIL.
_enclosing: ContextVar[OrderedMap[Any, Any] | bool] = ContextVar("enclosing", default=False)
"""The parallel map that the current code runs in. It is `True` inside a serial map, and `False` outside any."""


def working_bytes(memory_limit: int) -> int:
    """The share of the limit for factors and intermediates. The rest is for chunks and threads' scratch."""
    return memory_limit // 2


@dataclass
class Run:
    """One statement's resources."""

    reservation: Reservation
    threads: int = 1
    spill_folder: Path | None = None
    progress: Progress | None = None
    stats: dict[str, Any] = field(default_factory=dict)
    """Statistics that operators report, besides the buffer pool's counters."""
    began: float = field(default_factory=perf_counter)
    checkpoint: Checkpoint | None = None
    device: Device = CPU
    """The device that holds chunks and intermediates. The reservation counts this device's memory."""
    parent: "Run | None" = None
    cluster: Any = None
    """The `Cluster` that work may be sent to. Only cluster/ and the planner look inside it."""
    distribute: str = "auto"
    scan_on_workers: Callable[..., bool] | None = None
    """It is set while aggregates are read whose input the planner has sent to the cluster."""
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    """fsspec's options for the URLs that the statement names. They may hold credentials."""
    most_round_rows: int = 1 << 62
    """How many of an array's rows may be computed ahead of their reader."""
    traffic: Counter[str] = field(default_factory=Counter)
    """The bytes and tasks that were sent to the cluster and received from it."""

    @property
    def host(self) -> "Run":
        """The run on the CPU, for the small solves and whatever else takes main memory."""
        return self.parent or self

    def aside(self) -> "Run":
        """The same resources for a fit inside another fit, which saves no checkpoint and reports no statistics."""
        own = Run(**vars(self))  # `replace` takes five times as long, which a small fit would notice.
        own.stats, own.checkpoint = {}, None
        return own

    def allocate(self, shape: Shape, dtype: np.dtype[Any], purpose: str) -> AbstractContextManager[Values]:
        """Lend an uninitialised array, inside the limit."""
        return (self.reservation.allocate if self.device is CPU else self._allocate_on_device)(shape, dtype, purpose)

    @contextmanager
    def _allocate_on_device(self, shape: Shape, dtype: np.dtype[Any], purpose: str) -> Iterator[Values]:
        with self.reservation.hold(prod(shape) * dtype.itemsize, f"{purpose} on the GPU"):
            yield self.device.arrays.empty(shape, dtype)

    @contextmanager
    def phase(self, name: str) -> Iterator[dict[str, Any]]:
        """Record the time and the buffer pool traffic of a block of work in `stats`. The caller may add entries."""
        counters, began = self.host.reservation.counters, perf_counter()
        before, own = (counters.evictions, counters.bytes_read, counters.bytes_spilled), dict[str, Any]()
        yield own
        self.stats[name] = {
            "seconds": perf_counter() - began,
            "swaps": counters.evictions - before[0],
            "bytes_read": counters.bytes_read - before[1],
            "bytes_spilled": counters.bytes_spilled - before[2],
            **own,
        }

    def restore(self, name: str) -> Saved | None:
        return self.checkpoint.load(name) if self.checkpoint else None

    def resumed(self, where: str) -> None:
        self.stats["resumed"] = where
        logging.getLogger("arraydb").warning("Resuming from a checkpoint, %s.", where)

    def measured(self) -> dict[str, Any]:
        """The statistics of the statement so far."""
        return {"seconds": perf_counter() - self.began, **vars(self.reservation.counters), **self.traffic, **self.stats}

    @property
    def chunk_cells(self) -> int:
        """The most cells to ask of an array at once."""
        return self.reservation.pool.chunk_cells

    @property
    def block_cells(self) -> int:
        """How many cells to work on at once, where an operator is free to choose."""
        return min(self.device.block_cells, self.chunk_cells)

    @property
    def spare_bytes(self) -> int:
        """How much more working memory may be taken."""
        pool = self.reservation.pool
        return working_bytes(pool.capacity) - pool.held

    def report(self, stage: str, done: int, total: int, note: str = "") -> None:
        check_cancelled()
        if self.progress is not None and not isinstance(_enclosing.get(), OrderedMap):
            self.progress(stage, done, total, note)

    def check(self) -> None:
        """Stop a long task early if it is cancelled, or its map has failed or been interrupted."""
        check_cancelled()
        enclosing = _enclosing.get()
        if isinstance(enclosing, OrderedMap) and enclosing.failure:
            raise Abandoned

    def map(
        self,
        function: Callable[[Task], Out],
        tasks: Sequence[Task],
        consume: Callable[[Task, Out], object] = lambda task, result: None,
        *,
        task_bytes: int,
        stage: str | None = None,
    ) -> None:
        """Apply `function` to each task, and `consume` the results in task order.

        The order makes every sum independent of the number of threads. `task_bytes` is the scratch memory of one task,
        with that of any map inside it; as many threads run as it leaves room for.
        """
        enclosing, pool, done = _enclosing.get(), self.reservation.pool, 0
        progress = self.progress if not enclosing else None

        def consume_and_report(task: Task, result: Out) -> None:
            nonlocal done
            check_cancelled()
            consume(task, result)
            done += 1
            if stage and progress:
                progress(stage, done, len(tasks), "")

        workers = 1
        if task_bytes >= _SMALL_TASK_BYTES and not isinstance(enclosing, OrderedMap):
            # A task also pins pages, which take no more than its scratch.
            workers = max(1, min(self.threads, len(tasks), (pool.capacity - pool.held) // (2 * task_bytes)))
        ordered = OrderedMap(function, tasks, consume_and_report) if workers > 1 else None
        token = _enclosing.set(ordered or enclosing or True)
        try:
            with self.reservation.hold((workers - bool(enclosing)) * task_bytes, "a thread's scratch"):
                if ordered:
                    return ordered.run(workers)
                for task in tasks:
                    self.check()
                    consume_and_report(task, function(task))
        finally:
            _enclosing.reset(token)
