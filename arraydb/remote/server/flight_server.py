"""The Arrow Flight server.

Our Python client uses one DoExchange call for its whole connection, and every other call is Flight SQL.
"""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import pyarrow as pa
from pyarrow import flight

from arraydb_storage import (
    AccessError,
    ConflictError,
    CorruptionError,
    DataError,
    Error,
    InputOutputError,
    LimitError,
    NotFoundError,
    QueryError,
)

from ..protocol.wire import Wire
from .access import Address, TokenCheck
from .flight_sql.service import ACTIONS, FlightSql
from .flight_sql.upload_spool import Context, Incoming
from .session import ClientSession
from .shared_database import SharedDatabase

_MESSAGE_BYTES = 500
"""An error travels in gRPC's metadata, escaped and up to four times over, and clients accept 8 KiB of that."""

_STATUSES: list[tuple[Any, type[Exception]]] = [
    (NotFoundError, KeyError),  # NOT_FOUND
    (QueryError | DataError | ConflictError | LimitError, ValueError),  # INVALID_ARGUMENT
    (AccessError, flight.FlightUnauthorizedError),
    (CorruptionError | InputOutputError, flight.FlightInternalError),
    (Error, flight.FlightServerError),  # Never FlightCancelledError, which pyarrow's client takes for Ctrl-C.
]
"""The exception that makes pyarrow send each status. It offers none for ALREADY_EXISTS or RESOURCE_EXHAUSTED."""


class _Gate(TokenCheck):
    def start_call(self, info: flight.CallInfo, headers: Mapping[str, Sequence[str]]) -> None:
        super().start_call(info, headers)
        if info.method == flight.FlightMethod.GET_SCHEMA:  # From that method, pyarrow sends any error's traceback.
            raise flight.FlightServerError("the server does not support GetSchema; GetFlightInfo gives the schema")


class Server(flight.FlightServerBase):  # type: ignore[misc]
    """Listens as soon as it is created.

    It overrides pyarrow's default methods, which would send clients a traceback.
    """

    def __init__(self, shared: SharedDatabase, address: Address, token: str, *, read_only: bool) -> None:
        self._shared, self._sql = shared, FlightSql(shared.connect, shared.open_results, read_only)
        sys.tracebacklimit = 0  # pyarrow sends a client the traceback of any exception that is not Flight's own.
        self._sessions, self._lock = WeakSet[ClientSession](), threading.Lock()
        try:
            super().__init__(
                address.url(address.number, address.port),
                tls_certificates=[address.tls] if address.tls else None,
                middleware={"gate": _Gate(token)},
            )
        except pa.ArrowException as error:
            self._sql.close()
            raise InputOutputError(f"cannot listen on {address.host}, port {address.port}: {error}") from error
        self.url = address.url(address.host, self.port)

    def stop(self, seconds: float) -> bool:
        """Cancel all work, and return whether every call ended in time. A call whose client has stalled never ends."""
        steps = self.shutdown, self._close_connections, self._sql.close
        threads = [threading.Thread(target=step, daemon=True) for step in steps]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(seconds / len(threads))
        return not any(thread.is_alive() for thread in threads)

    def do_exchange(
        self,
        context: Context,
        descriptor: flight.FlightDescriptor,
        reader: Incoming,
        writer: flight.MetadataRecordBatchWriter,
    ) -> None:
        with self._public_errors():
            session = ClientSession(Wire(reader, writer), self._shared.open(context.peer()), self._shared.public)
            with self._lock:
                self._sessions.add(session)
            session.serve()

    def get_flight_info(self, context: Context, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        with self._public_errors():
            return self._sql.start(context, descriptor)

    def do_get(self, context: Context, ticket: flight.Ticket) -> flight.GeneratorStream:
        with self._public_errors():
            schema, batches = self._sql.fetch(context, ticket)
            return flight.GeneratorStream(schema, self._streamed(batches))

    def do_put(
        self,
        context: Context,
        descriptor: flight.FlightDescriptor,
        reader: Incoming,
        writer: flight.FlightMetadataWriter,
    ) -> None:
        with self._public_errors():
            writer.write(pa.py_buffer(self._sql.put(context, descriptor, reader)))

    def do_action(self, context: Context, action: flight.Action) -> list[bytes]:
        with self._public_errors():
            return self._sql.act(context, action)

    def list_actions(self, context: Context) -> list[tuple[str, str]]:
        return list(ACTIONS.items())

    def list_flights(self, context: Context, criteria: bytes) -> list[flight.FlightInfo]:
        """There is no stream to fetch until a command makes one."""
        return []

    def _close_connections(self) -> None:
        self._shared.close()
        with self._lock:
            sessions = list(self._sessions)
        for session in sessions:
            threading.Thread(target=session.dismiss, daemon=True).start()  # A stalled client would block the send.

    def _streamed(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with self._public_errors():
            yield from batches

    @contextmanager
    def _public_errors(self) -> Iterator[None]:
        """Give any failure its Flight status, and only the text that a client may see."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            public = self._shared.public(error)
            message = str(public).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
            raise next(status for kind, status in _STATUSES if isinstance(public, kind))(message) from None
