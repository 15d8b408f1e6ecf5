"""The handlers of Flight SQL's calls: queries, updates, prepared statements, ingest and cancellation.

A query is bound by GetFlightInfo, which fixes the versions that it reads, and computed as DoGet sends its rows.
A write is done by the call that brings it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from weakref import WeakValueDictionary

import pyarrow as pa
from pyarrow import flight

from arraydb_storage import AccessError, LimitError, NotFoundError, QueryError

from ....api.connection import Connection
from ..result_memory import ResultMemory
from ..shared_database import log
from . import catalog, messages
from .ingest import check_target, ingest
from .messages import decode, encode, pack, unpack
from .sessions import DriverSession, DriverSessions
from .statement import Statement
from .stream import ResultStream, resized
from .upload_spool import Context, Incoming, Upload, received

ACTIONS = {
    "CreatePreparedStatement": "Describe a statement, and keep it to be run with parameters.",
    "ClosePreparedStatement": "Forget a prepared statement.",
    "CancelFlightInfo": "Stop a query.",
    "CloseSession": "Free this connection's settings, prepared statements and tickets.",
}
_QUERIES = messages.CommandStatementQuery, messages.CommandPreparedStatementQuery
_UPDATES = messages.CommandStatementUpdate, messages.CommandPreparedStatementUpdate, messages.CommandStatementIngest
_BOUND_BYTES, _STREAM_BYTES = 1 << 22, 1 << 25


class FlightSql:
    def __init__(self, connect: Callable[[str], Connection], open_results: ResultMemory, read_only: bool) -> None:
        self._open_results = open_results
        self._sessions, self._read_only = DriverSessions(connect), read_only
        self._ingesting = WeakValueDictionary[str, AbstractContextManager[object]]()
        self._lock = threading.Lock()

    def close(self) -> None:
        self._sessions.close()

    def start(self, context: Context, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        command = unpack(descriptor.command, *_QUERIES, *catalog.COMMANDS)
        with self._sessions.of(context.peer()) as session, session.working(context.is_cancelled) as connection:
            if isinstance(command, _QUERIES):
                stream = _statement(command, session).query(connection)
            else:
                stream = ResultStream.of(catalog.listing(command, connection, self._read_only))
            ticket = pack(messages.TicketStatementQuery(statement_handle=session.tickets.add(stream)))
        return flight.FlightInfo(stream.schema, descriptor, [flight.FlightEndpoint(ticket, [])], -1, -1)

    def fetch(self, context: Context, ticket: flight.Ticket) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        handle, peer = _handle(ticket), context.peer()
        with self._sessions.of(peer) as session:
            if (stream := session.tickets.pop(handle)) is None:
                raise NotFoundError("the ticket was used, has expired or is another connection's; run the query again")
            session.fetching[handle] = stream

        def batches(room: int) -> Iterator[pa.RecordBatch]:
            with self._sessions.of(peer):
                while True:  # Other calls of the connection take their turns between batches.
                    with (
                        session.working(lambda: stream.cancelled or context.is_cancelled()),
                        self._open_results.in_room(room),
                    ):
                        batch = next(stream.batches, None)
                    if batch is None:
                        return
                    yield batch

        def sent() -> Iterator[pa.RecordBatch]:
            # A stalled call keeps its last batch even after its result is closed, so reserve memory for the whole call.
            with self._open_results.room(_STREAM_BYTES) as room:
                yield from resized(batches(room // 2), room // 4)

        return stream.schema, sent()

    def put(self, context: Context, descriptor: flight.FlightDescriptor, reader: Incoming) -> bytes:
        command = unpack(descriptor.command, *_UPDATES, messages.CommandPreparedStatementQuery)
        with self._sessions.of(context.peer()) as session:
            if isinstance(command, messages.CommandStatementIngest):
                count = self._ingest(command, session, context, reader)
            elif isinstance(command, messages.CommandPreparedStatementQuery):
                _bind(_statement(command, session), session, context, reader)
                handle = command.prepared_statement_handle
                return encode(messages.DoPutPreparedStatementResult(prepared_statement_handle=handle))
            else:
                count = _update(_statement(command, session), session, context, reader)
        return encode(messages.DoPutUpdateResult(record_count=count))

    def act(self, context: Context, action: flight.Action) -> list[bytes]:
        body = action.body.to_pybytes()
        if action.type == "CloseSession":
            if self._sessions.end(context.peer()):
                raise QueryError("the connection was closed inside a transaction, so its writes were undone")
            return [encode(messages.CloseSessionResult(status=messages.CLOSED))]
        with self._sessions.of(context.peer()) as session:
            match action.type:
                case "CreatePreparedStatement":
                    return [
                        pack(
                            _prepare(
                                unpack(body, messages.ActionCreatePreparedStatementRequest).query, session, context
                            )
                        )
                    ]
                case "ClosePreparedStatement":
                    request = unpack(body, messages.ActionClosePreparedStatementRequest)
                    session.statements.pop(request.prepared_statement_handle)
                    return []
                case "CancelFlightInfo":
                    return [encode(_cancel(decode(messages.CancelFlightInfoRequest, body).info, session))]
        raise QueryError(f"the server does not support the action '{action.type}'; it has {', '.join(ACTIONS)}")

    def _ingest(
        self, command: messages.CommandStatementIngest, session: DriverSession, context: Context, reader: Incoming
    ) -> int:
        if self._read_only:
            raise AccessError(f"cannot ingest into '{command.table}': the server is read-only")
        check_target(command, session.connection)  # Now, to spare the client an upload that would be refused.
        with self._lock:  # Two ingests into one array at once would give their rows the same numbers.
            alone = self._ingesting.setdefault(command.table.casefold(), threading.Lock())
        with _received(session, context, reader) as upload, alone, session.working(context.is_cancelled) as connection:
            log.info("%s ingests %d rows into %r", context.peer(), upload.rows, command.table[:200])
            ingest(command, upload, connection)
        return upload.rows


def _statement(command: messages.Message, session: DriverSession) -> Statement:
    if isinstance(command, messages.CommandStatementQuery | messages.CommandStatementUpdate):
        return Statement(command.query)
    assert isinstance(command, messages.CommandPreparedStatementQuery | messages.CommandPreparedStatementUpdate)
    return session.statements.get(command.prepared_statement_handle)


def _prepare(text: str, session: DriverSession, context: Context) -> messages.ActionCreatePreparedStatementResult:
    statement = Statement(text)
    with session.working(context.is_cancelled) as connection, connection.engine.turn():
        parameters, result = statement.schemas(connection)
    return messages.ActionCreatePreparedStatementResult(
        prepared_statement_handle=session.statements.add(statement),
        dataset_schema=b"" if result is None else result.serialize().to_pybytes(),
        parameter_schema=parameters.serialize().to_pybytes(),
        is_update=statement.is_update,
    )


def _bind(statement: Statement, session: DriverSession, context: Context, reader: Incoming) -> None:
    with _received(session, context, reader) as upload:
        if upload.nbytes > _BOUND_BYTES:
            raise LimitError("the parameters of a query pass the limit of 4 MiB; ingest them as an array instead")
        statement.bound = pa.Table.from_batches(upload.batches(), upload.schema) if upload.schema.names else None


def _update(statement: Statement, session: DriverSession, context: Context, reader: Incoming) -> int:
    if not statement.parameter_names:  # Some drivers then send not even a schema.
        with session.working(context.is_cancelled) as connection:
            return statement.update(connection, None)
    with _received(session, context, reader) as upload, session.working(context.is_cancelled) as connection:
        return statement.update(connection, upload.batches() if upload.schema.names else None)


def _received(session: DriverSession, context: Context, reader: Incoming) -> AbstractContextManager[Upload]:
    return received(reader, context, session.connection.database.engine.spill_folder)


def _cancel(info: bytes, session: DriverSession) -> messages.CancelFlightInfoResult:
    try:
        handles = [_handle(each.ticket) for each in flight.FlightInfo.deserialize(info).endpoints]
    except pa.ArrowException:
        raise QueryError("the request holds no valid FlightInfo") from None
    streams = [stream for each in handles if (stream := session.tickets.pop(each) or session.fetching.get(each))]
    for stream in streams:
        stream.cancelled = True
    return messages.CancelFlightInfoResult(status=messages.CANCELLED if streams else messages.NOT_CANCELLABLE)


def _handle(ticket: flight.Ticket) -> bytes:
    return bytes(unpack(ticket.ticket, messages.TicketStatementQuery).statement_handle)
