"""Plans that stay open between two requests, while other statements run."""

import atexit
import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from time import monotonic
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.tables.table import BATCHES_PER_ROUND, Limited, Table, batch_rows, row_bytes
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block

from ..planner.logical.plans import TablePlan
from ..planner.physical.plans import physical
from ..runtime.engine import Engine

T = TypeVar("T")
IDLE_SECONDS = 2.0
_readers: "WeakValueDictionary[int, Reader[Any]]" = WeakValueDictionary()


@atexit.register
def _close_readers() -> None:
    """Close the readers at exit, before Python clears the modules that closing needs.

    A reader that is still used opens again.
    """
    for reference in _readers.valuerefs():
        if reader := reference():
            reader.abandon()


os.register_at_fork(after_in_child=_readers.clear)


class Reader(Generic[T]):
    """A plan that is opened at its first use.

    If it is idle while other connections wait, it closes, and opens again later.
    """

    def __init__(self, engine: Engine, open: Callable[[Run], AbstractContextManager[T]]) -> None:
        self._engine, self._open = engine, open
        self._run: Run | None = None
        self._opened: list[T] = []
        self._held, self._in_use, self._used = ExitStack(), threading.Lock(), monotonic()
        engine.watch(self)
        _readers[id(self)] = self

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
        """Keep a resource until the reader closes. Call this only inside `use`."""
        self._held.enter_context(resource)

    def abandon(self) -> None:
        """Close the reader without waiting. If it is in use, it closes when it is garbage-collected."""
        self._used = -IDLE_SECONDS
        self.make_way()

    def close(self) -> None:
        with self._in_use:
            self._close()

    def _close(self) -> None:
        if self._opened:
            self._opened = []
            self._held.close()


class RowReader(Reader[Iterator[Block]]):
    """Reads a table in batches.

    A plan gives the same rows each time, so after reopening it skips the rows already read.
    """

    def __init__(self, engine: Engine, plan: TablePlan, wanted: Wanted) -> None:
        read = self._read = [0]  # Not an attribute that `open` could reach only through a cycle.

        def unread(table: Table, run: Run) -> Generator[Block, None, None]:
            yield from (Limited(table, None, read[0]) if read[0] else table).batches(wanted, run)

        @contextmanager
        def open(run: Run) -> Iterator[Iterator[Block]]:
            # A paused reader keeps the rows of one round, which are a few batches.
            bytes_per_row = 2 * row_bytes([plan.outline.types[number] for number in wanted] or ["bool"])
            usual = BATCHES_PER_ROUND * batch_rows(len(wanted), run) * bytes_per_row
            with (
                engine.room_between_batches(usual) as room,
                physical(plan).open(run) as table,
                closing(unread(table, run)) as batches,
            ):
                run.most_round_rows = max(1, room // bytes_per_row)
                yield batches

        super().__init__(engine, open)

    def next(self) -> tuple[Block | None, Run]:
        with self.use() as (batches, run):
            batch = next(batches, None)
            self._read[0] += batch.shape[0] if batch else 0
            return batch, run
