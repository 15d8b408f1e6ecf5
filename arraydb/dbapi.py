"""The standard Python database interface (PEP 249), for an embedded or a remote database.

Every statement commits by itself, unless the connection is opened with `autocommit=False`.

>>> with connect() as connection:
...     connection.cursor().execute("SELECT i FROM build(<v: int32> [i=1:3], i * i) WHERE v > ?", [1]).fetchall()
[(2,), (3,)]
"""

import builtins
import datetime
import os
from collections.abc import Callable
from typing import Any, Self
from weakref import WeakSet

from arraydb_storage import Error
from arraydb_storage.schema.types import CALENDARS, DURATIONS, NUMBERS, TIMES, zone_of

from .api.connection import Connection as DatabaseConnection
from .api.cursor import Cursor
from .api.dbapi_errors import (
    DatabaseError,
    DataError,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    standard_errors,
)
from .connecting import connect as open_database

__all__ = [
    "BINARY", "DATETIME", "NUMBER", "ROWID", "STRING", "Binary", "Connection", "Cursor", "DataError", "DatabaseError",
    "Date", "DateFromTicks", "Error", "IntegrityError", "InterfaceError", "InternalError", "NotSupportedError",
    "OperationalError", "ProgrammingError", "Time", "TimeFromTicks", "Timestamp", "TimestampFromTicks", "Warning",
    "apilevel", "connect", "paramstyle", "threadsafety",
]  # fmt: skip

apilevel = "2.0"
threadsafety = 2
"""Threads may share a connection, but not a cursor."""
paramstyle = "qmark"


class Warning(builtins.Warning):
    """PEP 249 requires it. arraydb's notices go to the logger `arraydb` instead."""


class _Types(frozenset[str]):
    """A group of types. It compares equal to the `type_code` of each type in the group."""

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


class Connection:
    """A PEP 249 connection, which wraps an `arraydb.Connection`."""

    def __init__(self, connection: DatabaseConnection, autocommit: bool = True) -> None:
        self._connection, self._autocommit = connection, autocommit
        self._cursors: WeakSet[Cursor] | None = WeakSet()

    def cursor(self) -> Cursor:
        self._open().add(cursor := Cursor(self._connection.sql, self._connection.database, self._begin))
        return cursor

    def commit(self) -> None:
        self._end(self._connection.database.commit)

    def rollback(self) -> None:
        self._end(self._connection.database.rollback)

    def close(self) -> None:
        for cursor in self._cursors or ():
            cursor.close()
        self._cursors = None
        with standard_errors():
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        """Without autocommit, this commits unless the block raised, as in sqlite3 and psycopg. Then it closes."""
        try:
            if self._cursors is not None and not self._autocommit:
                (self.rollback if failure else self.commit)()
        finally:
            self.close()

    def _begin(self) -> None:
        if not (self._autocommit or self._connection.database.in_transaction()):
            self._connection.database.begin()

    def _end(self, action: Callable[[], None]) -> None:
        """Outside a transaction there is nothing to do. pandas calls these around every statement."""
        self._open()
        with standard_errors():
            if self._connection.database.in_transaction():
                action()

    def _open(self) -> WeakSet[Cursor]:
        if self._cursors is None:
            raise InterfaceError("the connection is closed")
        return self._cursors


def connect(database: str | os.PathLike[str] | None = None, *, autocommit: bool = True, **options: Any) -> Connection:
    """Open a connection. Without `autocommit`, each statement is part of a transaction that lasts until `commit`.

    The other arguments are those of `arraydb.connect`: a folder and settings, or a URL and a token.
    """
    with standard_errors():
        return Connection(open_database(database, **options), autocommit)
