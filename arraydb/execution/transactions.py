"""A connection's transaction: which store its statements see, and what happens when one of them fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from arraydb_storage import QueryError, Store, StoreTransaction


class Transactions:
    """Outside a transaction, statements use the store itself, and each commits by itself."""

    def __init__(self, store: Store) -> None:
        self._committed = store
        self._open: StoreTransaction | None = None
        self._failure: str | None = None
        """Why the open transaction has been undone. It then accepts nothing but its end."""

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def store(self) -> Store:
        if self._failure is not None:
            raise QueryError(f"the transaction was undone, because {self._failure}; end it with ROLLBACK")
        return self._open or self._committed

    def begin(self, *, waits: bool = False) -> None:
        if self._open is not None:
            raise QueryError("a transaction is already open; end it with COMMIT or ROLLBACK")
        self._open = StoreTransaction(self._committed, waits=waits)

    def commit(self) -> None:
        failure, transaction = self._failure, self._take("COMMIT")
        if failure is not None:
            raise QueryError(f"nothing was committed: the transaction was undone, because {failure}")
        transaction.commit()

    def rollback(self) -> None:
        self._take("ROLLBACK").rollback()

    def undo(self, reason: str) -> None:
        """Roll back now, and tell the user at their next statement."""
        if self._open is not None and self._failure is None:
            self._open.rollback()
            self._failure = reason

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """A failed write undoes the whole transaction, so that a later COMMIT cannot keep only a part of the work."""
        store = self.store
        try:
            yield store
        except BaseException as error:
            self.undo(f"a write failed ({str(error) or type(error).__name__})")
            raise

    def close(self) -> None:
        if self._open is not None:
            if self._open.has_writes:
                logging.getLogger("arraydb").warning("A transaction ended without COMMIT, so its writes were undone.")
            self.rollback()

    def _take(self, statement: str) -> StoreTransaction:
        if self._open is None:
            raise QueryError(f"{statement} needs an open transaction; begin one with BEGIN")
        transaction, self._open, self._failure = self._open, None, None
        return transaction
