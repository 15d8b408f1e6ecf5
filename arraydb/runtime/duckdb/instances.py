"""Lending each statement a DuckDB instance. Starting one takes longer than many queries, so one is kept for the next.

An instance serves one statement at a time, so its memory limit, threads and spill folder are that statement's alone.
It holds nothing between statements: it runs only SELECTs, its settings are locked, and the streams belong to the
statement's own connection, which is closed. A statement that fails, is cancelled or takes long closes the instance too,
which returns all its memory to the system.
"""

import os
import secrets
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from arraydb_storage.errors import io_errors

from .connection import Connection, connect, cursor_of, our_errors

_QUICK_SECONDS = 0.25


class Resources(NamedTuple):
    memory: int
    threads: int
    spill_folder: Path | None
    zone: str
    frugal: bool


class _Instance(NamedTuple):
    resources: Resources
    folder: Path
    """Where it spills. The folder exists only during a statement."""
    database: Connection


_idle: deque[_Instance] = deque(maxlen=1)
_inherited: list[_Instance] = []


def _forget_in_child() -> None:
    """A forked child must neither use nor close its parent's instance."""
    _inherited.extend(_idle)
    _idle.clear()


os.register_at_fork(after_in_child=_forget_in_child)


@contextmanager
def own_connection(resources: Resources) -> Iterator[Connection]:
    """A connection to an instance that no other statement is using."""
    instance, began = _reused(resources) or _started(resources), perf_counter()
    with ExitStack() as unless_kept:
        unless_kept.callback(shutil.rmtree, instance.folder, ignore_errors=True)
        unless_kept.callback(instance.database.close)
        with closing(cursor_of(instance.database)) as connection:
            yield connection
        if perf_counter() - began < _QUICK_SECONDS:
            with suppress(OSError):
                instance.folder.rmdir()  # This fails if a spill file is left.
                unless_kept.pop_all()
                _idle.append(instance)


def _reused(resources: Resources) -> _Instance | None:
    with suppress(IndexError, OSError):
        if (instance := _idle.pop()).resources == resources:
            instance.folder.mkdir(0o700)
            return instance
    return None


def _started(resources: Resources) -> _Instance:
    memory, threads, parent, zone, frugal = resources
    with io_errors("make a folder for DuckDB to spill to"):
        folder = Path(parent or tempfile.gettempdir(), f"duckdb-{secrets.token_hex(8)}").absolute()
        with our_errors():
            database = connect(memory, threads, folder, zone, frugal)
        folder.mkdir(0o700)
    return _Instance(resources, folder, database)
