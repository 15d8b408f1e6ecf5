"""Plans that stay open between two requests, while other statements run."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from time import monotonic
from typing import Generic, TypeVar

from arraydb_operators.cells.array import Wanted
from arraydb_operators.run import Run
from arraydb_operators.tables.table import Limited, Table
from arraydb_storage import Block

from .engine import Engine
from .planner.tables import TablePlan

T = TypeVar("T")
IDLE_SECONDS = 2.0


class Reader(Generic[T]):
    """It opens at its first use. If it lies idle while other connections wait, it closes, and later opens again."""

    def __init__(self, engine: Engine, open: Callable[[Run], AbstractContextManager[T]]) -> None:
        self._engine, self._open = engine, open
        self._run: Run | None = None
        self._opened: list[T] = []
        self._held, self._in_use, self._used = ExitStack(), threading.Lock(), monotonic()
        engine.watch(self)

    @contextmanager
    def use(self) -> Iterator[tuple[T, Run]]:
        with self._engine.run(self._run) as run, self._in_use:
            try:
                self._run, self._opened = run, self._opened or [self._held.enter_context(self._open(run))]
                yield self._opened[0], run
            except BaseException:
                self._close()
                raise
            finally:
                self._used = monotonic()

    def make_way(self) -> None:
        if self._in_use.acquire(blocking=False):
            try:
                if monotonic() - self._used > IDLE_SECONDS:
                    self._close()
            finally:
                self._in_use.release()

    def hold(self, resource: AbstractContextManager[object]) -> None:
        """While it is in use: keep something for as long as it stays open."""
        self._held.enter_context(resource)

    def abandon(self) -> None:
        """Close it without waiting. If it is in use, it closes when it is collected."""
        self._used = -IDLE_SECONDS
        self.make_way()

    def close(self) -> None:
        with self._in_use:
            self._close()

    def _close(self) -> None:
        self._opened = []
        self._held.close()


class RowReader(Reader[Iterator[Block]]):
    """A plan gives the same rows each time, so on opening again it skips those that were read."""

    def __init__(self, engine: Engine, plan: TablePlan, wanted: Wanted) -> None:
        read = self._read = [0]  # Not an attribute that `open` could reach only through a cycle.

        def unread(table: Table, run: Run) -> Generator[Block, None, None]:
            yield from (Limited(table, None, read[0]) if read[0] else table).batches(wanted, run)

        @contextmanager
        def open(run: Run) -> Iterator[Iterator[Block]]:
            with plan.open(run) as table, closing(unread(table, run)) as batches:
                yield batches

        super().__init__(engine, open)

    def next(self) -> tuple[Block | None, Run]:
        with self.use() as (batches, run):
            batch = next(batches, None)
            self._read[0] += batch.shape[0] if batch else 0
            return batch, run
