"""The exceptions that PEP 249 prescribes, and the translation of our own errors into them."""

from collections.abc import Iterator
from contextlib import contextmanager

import arraydb_storage
from arraydb_storage import Error


class InterfaceError(Error):
    """The cursor or the connection is closed."""


class DatabaseError(Error):
    """The base of the failures of statements."""


class DataError(DatabaseError, arraydb_storage.DataError):
    """The values cannot be used as asked."""


class OperationalError(DatabaseError):
    """A limit, a cancellation, a lost connection, or a refusal by the operating system."""


class IntegrityError(DatabaseError, arraydb_storage.ConflictError):
    """The name or the cell is taken."""


class InternalError(DatabaseError, arraydb_storage.CorruptionError):
    """Stored bytes are damaged."""


class ProgrammingError(DatabaseError, arraydb_storage.QueryError):
    """The statement is wrong."""


class NotSupportedError(DatabaseError):
    """Required by PEP 249, but never raised. Unsupported SQL is a `ProgrammingError`."""


_KINDS: dict[type[Error], type[DatabaseError]] = {
    arraydb_storage.QueryError: ProgrammingError,
    arraydb_storage.DataError: DataError,
    arraydb_storage.ConflictError: IntegrityError,
    arraydb_storage.CorruptionError: InternalError,
}


@contextmanager
def standard_errors() -> Iterator[None]:
    """Raise each of our errors as the PEP 249 exception that corresponds to it."""
    try:
        yield
    except Error as error:
        kind = next((kind for ours, kind in _KINDS.items() if isinstance(error, ours)), OperationalError)
        raise kind(str(error)) from error
