"""The client's end of a connection: a `Database` and an `Engine` that forward their work to the server."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, cast

import numpy as np
from pyarrow import ArrowException, flight

from arraydb_storage import AccessError, ConnectionLostError, DataError, Error, QueryError
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.urls import redacted

from ... import formats
from ...execution.database import Database
from ...execution.outcome import Outcome
from ...formats.contents import LongForm
from ...planner.binder.error_context import blame
from ...planner.binder.names import Parameters
from ...planner.binder.operator_table import holds_arrays
from ...planner.binder.sources import planned, read_local_model, resolved
from ...planner.logical.plans import Step
from ...planner.logical.scans import GivenTable
from ...runtime.engine import Engine
from ...runtime.settings import Settings
from ..protocol.peer import PROTOCOL, Peer
from ..protocol.wire import Wire
from .arguments import sendable
from .dialling import dial, failure

_REQUESTS_AT_ONCE = 3
"""The server computes, so the client's threads are only there to keep it busy."""
_named: ContextVar[Callable[[], tuple[set[str], set[str]]] | None] = ContextVar("named", default=None)
"""A function that returns the files that the running script reads, and those that it writes."""


class _ClientEngine(Engine):
    def __init__(self, client: "Client") -> None:
        super().__init__(Settings.of({"threads": _REQUESTS_AT_ONCE}))
        self._client = client

    def apply_on_server(self, operator: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Step:
        with blame(operator.upper()):
            arguments = [sendable(resolved(each, self), self) for each in arguments]
            options = {
                name: sendable(resolved(v, self) if holds_arrays(name, v) else v, self) for name, v in options.items()
            }
        step: Step = self._client.call("apply", operator, arguments, options)
        return step


class _ClientDatabase:
    """Forwards each method of `Database` to the server, as a call of the same name, unless it is defined here."""

    def __init__(self, client: "Client") -> None:
        self._client, self.engine, self.close = client, client.engine, client.close

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not callable(getattr(Database, name, None)):
            raise AttributeError(name)
        return partial(self._client.call, name)

    def assign(self, name: str, key: Any, source: Step) -> None:
        """Convert the index first, since it may be any library's array and only NumPy's can be sent."""
        items = key if isinstance(key, tuple) else (key,)
        self._client.call("assign", name, tuple(map(_index, items)), source)

    def script(self, text: str, parameters: Parameters) -> Iterator[Outcome]:
        if hasattr(parameters, "keys"):
            given = cast(Mapping[str, Any], parameters)
            parameters = {str(name): sendable(given[name], self.engine, f"${name}") for name in given.keys()}
        else:
            parameters = [sendable(each, self.engine, f"${number}") for number, each in enumerate(parameters)]

        @cache
        def named() -> tuple[set[str], set[str]]:
            from .named_files import named_files  # Deferred for start-up time.

            return named_files(text, parameters, self.engine)

        request: tuple[Any, ...] | None = "script", text, parameters
        while request:
            check_cancelled()
            token = _named.set(named)
            try:
                outcome, rest = self._client.call(*request)
            finally:
                _named.reset(token)
            request = rest and ("next_statement", rest)
            if outcome:
                yield outcome


class Client(Peer):
    is_client = True

    def __init__(self, url: str, token: str | None, tls_ca: Any) -> None:
        connection, reader, writer = dial(url, token, tls_ca)
        super().__init__(Wire(reader, writer))
        self.peer, self.engine = url, _ClientEngine(self)
        # The thread holds the client only weakly, so that a connection which nobody uses closes.
        hearing = threading.Thread(target=_hear, args=(weakref.ref(self), self.wire, url), daemon=True)
        self._hang_up = weakref.finalize(self, _hang_up, self.wire, reader, hearing, connection, os.getpid())
        hearing.start()  # Started last, since the thread closes the connection at once if the server refuses it.

    @classmethod
    def open(cls, url: str, read_only: bool, token: str | None = None, tls_ca: Any = None, **settings: Any) -> "Client":
        client = cls(url, token, tls_ca)
        try:
            client.call("hello", PROTOCOL, settings, read_only)
        except BaseException:
            client.close()
            raise
        return client

    @property
    def database(self) -> Database:
        return cast(Database, _ClientDatabase(self))

    def close(self) -> None:
        self.engine.close()
        self.end(QueryError("the connection is closed"))
        self._hang_up()
        self.join(wait=False)  # One of its threads may be held up in the user's own array.
        self.release_all()

    def public(self, error: BaseException) -> Error:
        return error if isinstance(error, Error) else DataError(f"the data cannot be read: {error!r}")

    def perform(self, name: str, arguments: Sequence[Any]) -> Any:
        if name == "read_file":
            return self._read_file(*arguments)
        if name == "read_model":
            _check_named(arguments[0], writing=False)
            return read_local_model(arguments[0], arguments[1], self.engine)
        return self._write_file(*arguments) if name == "write_file" else super().perform(name, arguments)

    def _read_file(self, path: str, options: Mapping[str, Any], dims: Sequence[str]) -> Any:
        """Open a local file for the server.

        Rows with a known schema are sent as rows, and the server builds the array.
        """
        _check_named(path, writing=False)
        with self.engine.run() as run:
            contents = formats.read(path, options, run, dims)
        if isinstance(contents, LongForm):
            return GivenTable(repr(redacted(path)), contents.names, contents.table), contents.schema, contents.metadata
        return planned(contents, repr(redacted(path)), self.engine), None, None

    def _write_file(self, step: Any, path: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
        from ...execution.exports import bind_export  # Deferred for start-up time.

        _check_named(path, writing=True)
        export = bind_export(step, path, options)
        with self.engine.run() as run:
            export(run)
            return run.stats


def _index(item: Any) -> Any:
    return np.asarray(item) if hasattr(item, "__array__") and np.ndim(item) else item


def _check_named(path: str, *, writing: bool) -> None:
    if (named := _named.get()) is None or path not in named()[writing]:
        action = "write" if writing else "read"
        raise AccessError(f"the server asked to {action} {path!r}, which the statement does not name as such a file")


def _hear(client: "weakref.ref[Client]", wire: Wire, url: str) -> None:
    error: Error = ConnectionLostError(f"the connection to {url} was lost")
    try:
        for head, buffers in wire:
            if head[0] == "goodbye":
                error = ConnectionLostError(f"the server at {url} has shut down")
                break
            if (end := client()) is not None:
                end.receive(head, buffers)
            del end, buffers
    except Exception as cause:
        error = failure(cause, url)
    if (end := client()) is not None:
        end.end(error)
        end._hang_up()


def _hang_up(wire: Wire, reader: Any, hearing: threading.Thread, connection: flight.FlightClient, process: int) -> None:
    if os.getpid() != process:
        # A forked child must never free them, even at exit: their destructors wait for threads that it lacks.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((wire, reader, connection)))
        return
    reader.cancel()
    writer = wire.stop_writing()
    if hearing is not threading.current_thread():
        hearing.join()
    with suppress(ArrowException, OSError):
        writer.close()
    connection.close()
