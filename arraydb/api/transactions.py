"""Transactions as `with` blocks, on an embedded database or on a client's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from arraydb_storage import Error

from ..execution.database import Database


@contextmanager
def ending_transaction(database: Database) -> Iterator[None]:
    """Commit the open transaction after the block, or roll it back if the block raises."""
    try:
        yield
    except BaseException:
        with suppress(Error):  # The block's own error says more.
            database.rollback()
        raise
    database.commit()


@contextmanager
def one_write(database: Database) -> Iterator[None]:
    """The block's statements are all kept or all undone, in the open transaction or else in one of their own."""
    with database.engine.turn():
        if database.in_transaction():
            yield
            return
        database.begin(True)
        with ending_transaction(database):
            yield
