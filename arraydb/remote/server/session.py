"""The server's end of a connection from the Python client: it receives calls and runs them on the database."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from time import monotonic
from typing import Any, cast

from arraydb_operators.runtime.run import Run
from arraydb_storage import CancelledError, ConnectionLostError, Error, QueryError
from arraydb_storage.cancel import POLL_SECONDS
from arraydb_storage.urls import redacted

from ...execution.outcome import Outcome
from ...formats.contents import LongForm
from ...planner.binder.operator_table import call_function
from ...planner.binder.sources import planned
from ...planner.logical.fitting.models import ModelPlan
from ...planner.logical.plans import Relation, TablePlan
from ...planner.physical.plans import physical
from ...runtime.engine import Engine
from ..protocol.channel import answering
from ..protocol.peer import PROTOCOL, Peer
from ..protocol.wire import Wire
from .shared_database import LoggedDatabase, log
from .shared_folder import ServerFolder
from .small_results import with_rows

SERVER_FILE = "server:"
_READS = frozenset(["array", "find", "in_transaction", "model_named", "names", "read", "version"])
_WRITES = frozenset(["append", "assign", "create", "create_model", "drop", "set_labels", "set_metadata"])
_TRANSACTION_CALLS = frozenset(["begin", "commit", "rollback"])
_PROGRESS_SECONDS = 0.1


class _ToClient(logging.Handler):
    """Sends each notice to the client whose statement caused it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "arraydb" and (within := answering.get()) and not within[0].is_client:
            with suppress(Error):
                within[0].emit(record.getMessage(), "notice")


logging.getLogger("arraydb").addHandler(_ToClient())


class _ClientFiles:
    """File access in which a path means a file of the client, unless it starts with `server:`."""

    def __init__(self, session: "ClientSession", folder: ServerFolder) -> None:
        self._session, self._folder = session, folder

    def read(self, path: str, options: Mapping[str, Any], engine: Engine, dims: Sequence[str] = ()) -> Relation:
        if path.startswith(SERVER_FILE):
            return self._folder.read(path, options, engine, dims)
        plan, schema, metadata = self._session.call("read_file", path, options, dims)
        if schema is None:
            return cast(Relation, plan)
        with engine.run() as run, physical(cast(TablePlan, plan)).open(run) as table:
            return planned(LongForm(plan.columns, table, schema, metadata), repr(redacted(path)), engine)

    def read_model(self, path: str, format: str, engine: Engine) -> ModelPlan | None:
        if path.startswith(SERVER_FILE):
            return self._folder.read_model(path, format, engine)
        return cast(ModelPlan | None, self._session.call("read_model", path, format))

    def export(self, step: Relation | ModelPlan, path: str, options: Mapping[str, Any]) -> Callable[[Run], None]:
        if path.startswith(SERVER_FILE):
            return self._folder.export(step, path, options)
        return lambda run: run.stats.update(self._session.call("write_file", step, path, options))


class ClientSession(Peer):
    """One client's connection. One thread receives its calls, and another runs them in order."""

    peer, is_client = "the client", False

    def __init__(self, wire: Wire, database: LoggedDatabase, public: Callable[[BaseException], Error]) -> None:
        super().__init__(wire)
        self._database, self.engine, self._public = database, database.engine, public
        self.engine.files, database.engine.report = _ClientFiles(self, database.folder), self._report
        self.engine.watch(self)
        self._waiting: SimpleQueue[tuple[int, Callable[[], None]] | None] = SimpleQueue()
        self._unanswered: set[int] = set()
        self._running, self._reported, self._open = 0, 0.0, True

    def serve(self) -> None:
        worker = threading.Thread(target=self._work, name="arraydb-session", daemon=True)
        worker.start()
        try:
            for message in self.wire:
                self.receive(*message)
                del message
        except Exception as error:
            log.info("A connection broke: %r", str(error)[:200])
        finally:
            self._open = False
            self.end(self.lost())
            self._waiting.put(None)
            while worker.is_alive():  # Work that begins just after an interrupt would miss it.
                self.engine.interrupt()
                worker.join(POLL_SECONDS)
            self.join()
            self.wire.stop_writing()
            self.release_all()
            self._database.close()

    def dismiss(self) -> None:
        self._open = False
        with suppress(ConnectionLostError):
            self.send("goodbye")

    def start(self, number: int, answer: Callable[[], None]) -> None:
        self._unanswered.add(number)
        self._waiting.put((number, answer))

    def cancel(self, number: int) -> None:
        if number == self._running:
            self.engine.interrupt()
        elif number not in self._unanswered:
            self.refuse(number, CancelledError("the statement was cancelled"))

    def public(self, error: BaseException) -> Error:
        if not self._open and isinstance(error, CancelledError):
            return ConnectionLostError("the server is shutting down; the statement changed nothing")
        return self._public(error)

    def perform(self, name: str, arguments: Sequence[Any]) -> Any:
        if name in _WRITES:
            self._database.note(f"{name} {arguments[0]}")
        if name in _WRITES or name in _READS or name in _TRANSACTION_CALLS:
            return getattr(self._database, name)(*arguments)
        match name:
            case "hello":
                return self._hello(*arguments)
            case "script":
                return self._step(self._database.script(*arguments))
            case "next_statement":
                return self._step(*arguments)
            case "apply":
                self._database.note(arguments[0])
                return call_function(arguments[0], arguments[1], arguments[2], self.engine)
        return super().perform(name, arguments)

    def _hello(self, protocol: int, settings: Mapping[str, Any], read_only: bool) -> None:
        if protocol != PROTOCOL:
            raise QueryError(f"the server speaks protocol {PROTOCOL}, and this client {protocol}; upgrade the older")
        for name, value in settings.items():
            self.engine.set(name, value)
        if read_only:
            self._database.forbid_writes()

    def _step(self, script: Iterator[Outcome]) -> tuple[Outcome | None, Iterator[Outcome] | None]:
        outcome = next(script, None)
        return outcome and with_rows(outcome, self.engine), script if outcome and not outcome.last else None

    def _report(self, stage: str, done: int, total: int, note: str) -> None:
        if (now := monotonic()) - self._reported > _PROGRESS_SECONDS:
            self._reported = now
            self.emit((stage, done, total, note), "progress")

    def _work(self) -> None:
        """Run the calls in order.

        One that was cancelled in the queue is interrupted once it starts, since the client repeats its request.
        """
        while (call := self._waiting.get()) and self._open:
            self._running, self._reported = call[0], monotonic()
            Context().run(call[1])
            self._running = 0
            self._unanswered.discard(call[0])
            del call
