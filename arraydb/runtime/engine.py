"""The `Engine`, which owns a connection's settings and buffer pool, and runs one statement at a time with them."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from arraydb_operators.runtime.run import Progress, Run
from arraydb_operators.runtime.threads import serial_blas
from arraydb_storage import Box, BufferPool, CancelledError, LimitError, QueryError, Reservation, Schema, Store
from arraydb_storage.cancel import stop_signal
from arraydb_storage.schema.values import Values
from arraydb_storage.system.files import check_process

from .progress import progress_bar
from .settings import Settings
from .turns import Turn, turns

if TYPE_CHECKING:
    from arraydb_operators.cluster.executor import Cluster


class IdleResource(Protocol):
    """Something that holds memory between statements, such as a half-read result."""

    def make_way(self) -> None:
        """Release memory that is not in use, because other connections are waiting for it."""


class FileAccess(Protocol):
    """Decides which file a path in a statement means. A server uses it to confine paths or to reach a client's."""

    def read(self, path: str, options: Mapping[str, Any], engine: "Engine", dims: Sequence[str] = ()) -> Any:
        """Return the plan that reads the file."""

    def read_model(self, path: str, format: str, engine: "Engine") -> Any:
        """Return the plan of the model that the file holds, or `None`."""

    def export(self, step: Any, path: str, options: Mapping[str, Any]) -> Callable[[Run], None]:
        """Return a function that writes the plan `step` to the file."""


class Engine:
    """The resources of one connection.

    Threads that share it take turns, so each statement has the whole memory limit.
    """

    files: FileAccess | None = None
    """Without it, a path means any file of this process."""
    files_read = 0
    """How many times a statement has named a file to read, by which a model knows that it depends on one."""
    secrets_read = 0
    """How many of those were URLs with a password or a query string, which must not be stored."""
    storage_options: Mapping[str, Any] | None = None
    """fsspec's options for URLs. They may hold credentials, and so are no setting, which could be listed."""
    apply_on_server: Callable[[str, Sequence[Any], Mapping[str, Any]], Any] | None = None
    """On a client, asks the server for the plan of an operator, given its name, arguments and options."""

    def __init__(self, settings: Settings, spill_folder: Path | None = None) -> None:
        self.settings, self._spill_folder = settings, spill_folder
        self.cluster: Cluster | None = None
        self._shown: Progress | None = None
        self._pool: BufferPool | None = self._new_pool()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._turn: Turn | None = None
        self._draws, self._interrupts, self._by_keyboard = 0, 0, False
        self._reading: Reservation | None = None
        self._process = os.getpid()

    def __reduce__(self) -> tuple[type["Engine"], tuple[Settings]]:
        """Pickle only the settings. This lets a model be pickled without the buffer pool."""
        return Engine, (self.settings,)

    def set(self, name: str, value: Any) -> None:
        with self.turn():
            capacity = self.pool.capacity
            self.settings = self._changed({name: value})
            if self.settings.memory_limit != capacity:
                self._pool, self._reading = self._new_pool(), None
            if name == "seed":
                self._draws = 0

    def draw_seed(self) -> int:
        """Return the next seed in the sequence that the `seed` setting starts."""
        with self.turn():
            self._draws += 1
            return int(np.random.SeedSequence([self.settings.seed, self._draws]).generate_state(1, np.uint64)[0])

    @property
    def pool(self) -> BufferPool:
        if self._pool is None:
            raise QueryError("the connection is closed")
        return self._pool

    @property
    def spill_folder(self) -> Path | None:
        """`None` means the system's folder for temporary files."""
        return Path(self.settings.temp_directory) if self.settings.temp_directory else self._spill_folder

    @property
    def closed(self) -> bool:
        return self._pool is None

    def interrupt(self, *, by_keyboard: bool = False) -> None:
        """Cancel the running statement.

        With `by_keyboard`, it ends in `KeyboardInterrupt` instead of `CancelledError`.
        """
        self._by_keyboard |= by_keyboard
        self._interrupts += 1
        self._stop.set()

    def interrupt_check(self) -> Callable[[], None]:
        """Return a function that raises if `interrupt` is called from now on.

        Work that spans several turns needs it.
        """
        seen = self._interrupts

        def check() -> None:
            if self._interrupts != seen:
                raise CancelledError("the remaining statements were cancelled")

        return check

    def close(self) -> None:
        with self.turn() if os.getpid() == self._process else nullcontext():
            self._pool = self._reading = None

    def read(self, store: Store, name: str, select: Callable[[Schema], Box | None]) -> Values | None:
        """Read a small box with `Store.read`, without the cost of setting up a `Run`."""
        try:
            if (reading := self._reading) is None or reading.pool is not self._pool:
                reading = self._reading = self.pool.reserve("lru")  # Such reads declare no order.
            if self._lock.acquire(blocking=False):  # Quicker than a turn.
                try:
                    return store.read(name, select, reading)
                finally:
                    self._lock.release()
            with self.turn():
                return store.read(name, select, reading)
        except KeyboardInterrupt:
            self._pool = self._new_pool()
            raise

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the connection's statement lock.

        Nested calls share the turn, and an interrupt lasts until the turn ends.
        """
        check_process(self._process)  # After a fork, a thread that no longer exists may hold this lock or the pool's.
        if self._turn in turns.get():
            yield
            return
        with self._lock:
            self._turn = turn = Turn()
            self._by_keyboard = False
            self._stop.clear()
            entered, signal = turns.set((*turns.get(), turn)), stop_signal.set(self._stop)
            try:
                yield
            except CancelledError:
                if self._by_keyboard:
                    raise KeyboardInterrupt from None
                raise
            except RecursionError:
                raise LimitError("the statement is nested too deeply; store a part of it first") from None
            finally:
                self._turn = None
                turns.reset(entered)
                stop_signal.reset(signal)
                turn.end()

    @contextmanager
    def run(self, resumed: Run | None = None) -> Iterator[Run]:
        """Take a turn, and yield the memory, threads and progress bar for one statement.

        A result that is read in batches passes its earlier run as `resumed`.
        """
        with self.turn(), serial_blas(), np.errstate(all="ignore"), self.progress() as progress:
            pool = self.pool  # It raises if the connection was closed since the last batch.
            run = resumed or Run(pool.reserve(self.settings.buffer_policy), self.settings.threads, self.spill_folder)
            run.storage_options = self.storage_options
            run.progress, run.distribute = progress, self.settings.distribute
            run.cluster = None if run.distribute == "never" else self.cluster
            try:
                yield run
            except MemoryError as error:
                raise LimitError("the machine ran out of memory; lower memory_limit") from error
            except KeyboardInterrupt:
                # Ctrl-C can arrive between pinning and unpinning a page, so the pool's counts may be wrong.
                self._pool = self._new_pool()
                raise

    @contextmanager
    def progress(self) -> Iterator[Progress | None]:
        """Yield the progress callback. Nested work reports to the same bar."""
        if self._shown:
            yield self._shown
            return
        try:
            with progress_bar(self.settings.progress) as self._shown:
                yield self._shown
        finally:
            self._shown = None

    def watch(self, resource: IdleResource) -> None:
        """Register a resource to release when other connections need memory. Only a server's engines do so."""

    def room_between_batches(self, wanted: int) -> AbstractContextManager[int]:
        """Reserve memory for a half-read result, and yield the bytes granted.

        Only a server grants less than `wanted`.
        """
        return nullcontext(wanted)

    def _changed(self, given: Mapping[str, Any]) -> Settings:
        return Settings.of({**vars(self.settings), **given})

    def _new_pool(self) -> BufferPool:
        return BufferPool(self.settings.memory_limit)
