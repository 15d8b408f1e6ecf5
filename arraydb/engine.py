"""A connection's settings and buffer pool, and the bracket in which all its work runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from arraydb_operators.run import Run
from arraydb_operators.threads import serial_blas
from arraydb_storage import Box, BufferPool, LimitError, QueryError, Reservation, Schema, Store
from arraydb_storage.values import Values

from .planner.settings import Settings
from .shell.progress import progress_bar


class Engine:
    """Threads that share an engine take turns, so each statement has the whole memory limit."""

    def __init__(self, settings: Settings, spill_folder: Path | None = None) -> None:
        self.settings, self._spill_folder = settings, spill_folder
        self._pool: BufferPool | None = BufferPool(settings.memory_limit)
        self._turn = threading.RLock()
        self._draws = 0
        self._reading: Reservation | None = None

    def __reduce__(self) -> tuple[type["Engine"], tuple[Settings]]:
        """A pickled model takes its settings along, and nothing of the pool."""
        return Engine, (self.settings,)

    def set(self, name: str, value: Any) -> None:
        with self._turn:
            capacity = self.pool.capacity
            self.settings = Settings.of({**vars(self.settings), name: value})
            if self.settings.memory_limit != capacity:
                self._pool, self._reading = BufferPool(self.settings.memory_limit), None
            if name == "seed":
                self._draws = 0

    def draw_seed(self) -> int:
        """The next of the seeds that follow from the `seed` setting."""
        with self._turn:
            self._draws += 1
            return int(np.random.SeedSequence([self.settings.seed, self._draws]).generate_state(1, np.uint64)[0])

    @property
    def pool(self) -> BufferPool:
        if self._pool is None:
            raise QueryError("the connection is closed")
        return self._pool

    @property
    def closed(self) -> bool:
        return self._pool is None

    def close(self) -> None:
        with self._turn:
            self._pool = self._reading = None

    def read(self, store: Store, name: str, select: Callable[[Schema], Box | None]) -> Values | None:
        """`Store.read`, without the cost of setting up a run."""
        with self._turn:
            try:
                if self._reading is None or self._reading.pool is not self._pool:
                    self._reading = self.pool.reserve("lru")  # Such reads declare no order.
                return store.read(name, select, self._reading)
            except KeyboardInterrupt:
                self._pool = BufferPool(self.settings.memory_limit)
                raise

    @contextmanager
    def run(self, resumed: Run | None = None) -> Iterator[Run]:
        """A statement's resources. A result that is read in batches resumes its run for each."""
        with self._turn, serial_blas(), np.errstate(all="ignore"), progress_bar(self.settings.progress) as progress:
            reservation = self.pool.reserve(self.settings.buffer_policy)
            run = resumed or Run(reservation, self.settings.threads, self._spill_folder)
            run.progress = progress
            try:
                yield run
            except MemoryError as error:
                raise LimitError("the machine ran out of memory; lower memory_limit") from error
            except KeyboardInterrupt:
                # It can strike between a pin and its release, so the pool's books are not trusted again.
                self._pool = BufferPool(self.settings.memory_limit)
                raise
