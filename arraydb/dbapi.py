"""PEP 249, over an embedded or a remote connection. Every statement commits by itself.

>>> with connect() as connection:
...     connection.cursor().execute("SELECT i FROM build(<v: int32> [i=1:3], i * i) WHERE v > ?", [1]).fetchall()
[(2,), (3,)]
"""

import builtins
import datetime
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import arraydb
from arraydb_storage import Error
from arraydb_storage.schema.types import CALENDARS, DURATIONS, NUMBERS, TIMES, zone_of

from .planner.binder.names import Parameters

apilevel = "2.0"
threadsafety = 2
"""Threads may share a connection, but not a cursor."""
paramstyle = "qmark"

Row = tuple[Any, ...]


class Warning(builtins.Warning):
    """PEP 249 requires it. arraydb's notices go to the logger `arraydb` instead."""


class InterfaceError(Error):
    """The cursor or the connection is closed."""


class DatabaseError(Error):
    """The base of the failures of statements."""


class DataError(DatabaseError, arraydb.DataError):
    """The values cannot be used as asked."""


class OperationalError(DatabaseError):
    """A limit, a cancellation, a lost connection, or a refusal by the operating system."""


class IntegrityError(DatabaseError, arraydb.ConflictError):
    """The name or the cell is taken."""


class InternalError(DatabaseError, arraydb.CorruptionError):
    """Stored bytes are damaged."""


class ProgrammingError(DatabaseError, arraydb.QueryError):
    """The statement is wrong."""


class NotSupportedError(DatabaseError):
    """PEP 249 requires it. What the language lacks is a `ProgrammingError`."""


_KINDS: dict[type[Error], type[DatabaseError]] = {
    arraydb.QueryError: ProgrammingError,
    arraydb.DataError: DataError,
    arraydb.ConflictError: IntegrityError,
    arraydb.CorruptionError: InternalError,
}


@contextmanager
def _standard_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        kind = next((kind for ours, kind in _KINDS.items() if isinstance(error, ours)), OperationalError)
        raise kind(str(error)) from error


class _Types(frozenset[str]):
    """Equal to the `type_code` of each of its types."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return other is self
        return ("timestamp" if zone_of(other) else other) in self

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = frozenset.__hash__


STRING, NUMBER, DATETIME = _Types({"text", *CALENDARS}), _Types(NUMBERS), _Types({*TIMES, *DURATIONS} - {*CALENDARS})
BINARY, ROWID = _Types(), _Types()
Date, Time, Timestamp, Binary = datetime.date, datetime.time, datetime.datetime, bytes
DateFromTicks, TimestampFromTicks = Date.fromtimestamp, Timestamp.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


class Column(NamedTuple):
    name: str
    type_code: str
    display_size: None = None
    internal_size: None = None
    precision: None = None
    scale: None = None
    null_ok: None = None


class Cursor:
    """Rows are computed as they are fetched."""

    rowcount = -1
    """Not known: a write counts no rows, and a query's are still to be computed."""

    def __init__(self, connection: arraydb.Connection) -> None:
        self._connection: arraydb.Connection | None = connection
        self._rows: Iterator[Row] | None = None
        self.description: tuple[Column, ...] | None = None
        self.arraysize = 1

    def execute(self, operation: str, parameters: Parameters | None = None) -> Self:
        """`?` takes a sequence, and `$name` a mapping."""
        connection = self._cleared()
        with _standard_errors():
            result = connection.sql(operation, parameters)
            if result.columns:
                self.description = tuple(map(Column, result.columns, result.types))
                self._rows = iter(result)
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Self:
        """Each run is a write of its own, so those before a failure stay."""
        connection = self._cleared()
        check_interrupted = connection.engine.interrupt_check()
        with _standard_errors():
            for parameters in seq_of_parameters:
                check_interrupted()
                connection.sql(operation, parameters)
        return self

    def fetchone(self) -> Row | None:
        return next(iter(self._fetch(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return self._fetch(max(0, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return self._fetch(None)

    def setinputsizes(self, sizes: object) -> None:
        """A hint of PEP 249's, for which there is no use here."""

    def setoutputsize(self, size: object, column: object = None) -> None:
        """Likewise."""

    def close(self) -> None:
        self._connection = self._rows = self.description = None

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _open(self) -> arraydb.Connection:
        if self._connection is None:
            raise InterfaceError("the cursor is closed")
        return self._connection

    def _cleared(self) -> arraydb.Connection:
        self._rows = self.description = None
        return self._open()

    def _fetch(self, most: int | None) -> list[Row]:
        self._open()
        rows, self._rows = self._rows, None  # After a failure, the rest must not seem to be empty.
        if rows is None:
            raise ProgrammingError("there are no rows to fetch; execute a query first")
        with _standard_errors():
            fetched = list(islice(rows, most))
        self._rows = rows
        return fetched


class Connection:
    def __init__(self, connection: arraydb.Connection) -> None:
        self._connection = connection
        self._cursors: WeakSet[Cursor] | None = WeakSet()

    def cursor(self) -> Cursor:
        self._open().add(cursor := Cursor(self._connection))
        return cursor

    def commit(self) -> None:
        """Each statement has committed already."""
        self._open()

    def rollback(self) -> None:
        """There is nothing to undo: a failed statement changed nothing. pandas calls this after one."""
        self._open()

    def close(self) -> None:
        for cursor in self._cursors or ():
            cursor.close()
        self._cursors = None
        with _standard_errors():
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _open(self) -> WeakSet[Cursor]:
        if self._cursors is None:
            raise InterfaceError("the connection is closed")
        return self._cursors


def connect(database: str | os.PathLike[str] | None = None, **options: Any) -> Connection:
    """It takes what `arraydb.connect` takes: a folder and settings, or a URL and a token."""
    with _standard_errors():
        return Connection(arraydb.connect(database, **options))
