"""The sessions of Flight SQL drivers. A session is identified only by the network address that its calls come from."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from arraydb_storage import CancelledError, LimitError
from arraydb_storage.cancel import POLL_SECONDS

from ....api.connection import Connection
from .handles import Handles
from .statement import Statement
from .stream import ResultStream

MOST_SESSIONS, MOST_STATEMENTS, MOST_TICKETS = 512, 256, 64
SESSION_SECONDS, TICKET_SECONDS = 3600.0, 300.0
TRANSACTION_SECONDS = 600.0
"""A driver that has died cannot be told from an idle one, and its transaction would keep other writers out."""


class DriverSession:
    """One driver's connection. Its calls run one at a time, so that cancelling one does not interrupt another."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.statements = Handles[Statement]("prepared statement", MOST_STATEMENTS, SESSION_SECONDS)
        self.tickets = Handles[ResultStream]("ticket", MOST_TICKETS, TICKET_SECONDS)
        self.fetching = WeakValueDictionary[bytes, ResultStream]()
        """The streams whose tickets have been redeemed, for as long as Flight reads them."""
        self.calls, self.used, self.ended = 0, time.monotonic(), False
        self._turn, self._changing = threading.Lock(), threading.Lock()
        self._is_cancelled: Callable[[], bool] | None = None

    @contextmanager
    def working(self, is_cancelled: Callable[[], bool]) -> Iterator[Connection]:
        """Hold the connection for one call.

        `is_cancelled` is polled only inside the block, since a call's context ends with the call.
        """
        with self._turn:
            if self.ended or is_cancelled():
                raise CancelledError("the statement was cancelled")
            self._is_cancelled = is_cancelled
            try:
                yield self.connection
            finally:
                with self._changing:
                    self._is_cancelled = None

    @property
    def in_transaction(self) -> bool:
        return not self.ended and self.connection.database.in_transaction()

    def poll(self) -> None:
        with self._changing:
            if self._is_cancelled and (self.ended or self._is_cancelled()):
                self.connection.interrupt()


class DriverSessions:
    """All sessions, by address. One thread polls them for cancelled calls and for expired handles."""

    def __init__(self, connect: Callable[[str], Connection]) -> None:
        self._connect = connect
        self._by_peer: dict[str, DriverSession] = {}
        self._busy: set[DriverSession] = set()
        self._lock, self._closing = threading.RLock(), False
        self._watcher = threading.Thread(target=self._watch, name="arraydb-sessions", daemon=True)
        self._watcher.start()

    @contextmanager
    def of(self, peer: str) -> Iterator[DriverSession]:
        """Yield the session of an address, creating it if need be. It stays open during the block."""
        with self._lock:
            if self._closing:
                raise CancelledError("the server is shutting down")
            if peer not in self._by_peer:
                self._make_room()
                self._by_peer[peer] = DriverSession(self._connect(peer))
            session = self._by_peer[peer]
            session.calls += 1
            self._busy.add(session)
        try:
            yield session
        finally:
            with self._lock:
                session.calls, session.used = session.calls - 1, time.monotonic()
                if not session.calls:
                    self._busy.discard(session)
                    if session.ended:
                        session.connection.close()

    def end(self, peer: str) -> bool:
        """Return whether the session had a transaction open."""
        with self._lock:
            if (session := self._by_peer.pop(peer, None)) is None:
                return False
            was_in_transaction, session.ended = session.in_transaction, True
            if not session.calls:
                session.connection.close()
            return was_in_transaction

    def expire(self, now: float) -> None:
        with self._lock:
            for peer, session in list(self._by_peer.items()):
                session.tickets.expire(now)
                session.statements.expire(now)
                idle = 0 if session.calls else now - session.used
                # A session outlives its transaction, or else the driver's next writes would commit one by one.
                if session.in_transaction and idle >= TRANSACTION_SECONDS:
                    session.connection.database.transactions.undo("it was idle for ten minutes")
                elif idle >= SESSION_SECONDS:
                    self.end(peer)

    def close(self) -> None:
        """Cancel every call, and wait for them."""
        with self._lock:
            self._closing = True
            for peer in list(self._by_peer):
                self.end(peer)
        self._watcher.join()

    def _make_room(self) -> None:
        if len(self._by_peer) >= MOST_SESSIONS:
            idle = [(each.in_transaction, each.used, peer) for peer, each in self._by_peer.items() if not each.calls]
            if not idle:
                raise LimitError(f"the server is busy with {MOST_SESSIONS:,} connections; try again later")
            self.end(min(idle)[-1])

    def _watch(self) -> None:
        swept = time.monotonic()
        while self._busy or not self._closing:
            time.sleep(POLL_SECONDS)
            with self._lock:
                busy = list(self._busy)
            while busy:
                busy.pop().poll()
            if (now := time.monotonic()) - swept > TICKET_SECONDS / 30:
                self.expire(swept := now)
