"""The operations of a connection on an embedded database. A client asks a server for the same operations."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arraydb_operators.runtime.run import Run
from arraydb_storage import Box, QueryError, Store
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.errors import io_errors
from arraydb_storage.grid import CHUNK_CELLS, Shape
from arraydb_storage.schema.values import Values
from arraydb_storage.urls import is_url

from ..labels.user_labels import GivenLabels
from ..options import read_options
from ..planner.binder.names import Parameters, stored_name
from ..planner.logical.fitting.models import ModelPlan, StoredModel
from ..planner.logical.plans import Plan, Relation
from ..planner.logical.scans import Scan, table_of
from ..runtime.engine import Engine
from ..runtime.settings import Settings
from .outcome import Outcome
from .transactions import Transactions
from .writes.change import Change, array_of, commit

if TYPE_CHECKING:
    from arraydb_operators.cluster.executor import Cluster

    from ..language.syntax import Statement


class Database:
    """An embedded database.

    The modules for SQL and for writing are imported when first needed, to keep start-up quick.
    """

    def __init__(self, store: Store, engine: Engine, remove: Callable[[], object] = lambda: None) -> None:
        self._transactions: Transactions | None = Transactions(store)
        self.engine, self._remove = engine, remove
        self._at_exit: weakref.finalize[[], Database] | None = None

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str] | None,
        settings: Settings,
        read_only: bool,
        cluster: Any,
        storage_options: Mapping[str, Any] | None = None,
    ) -> "Database":
        with ExitStack() as own:
            workers = None if cluster is None else own.enter_context(closing(joined_cluster(cluster)))
            if path is None:
                with io_errors("create a temporary database"):
                    path = tempfile.mkdtemp(prefix="arraydb-", dir=settings.temp_directory)
                own.callback(shutil.rmtree, path, ignore_errors=True)
                store = Store(path).without_writes() if read_only else Store(path)
            else:
                store = open_store(path, settings, read_only, storage_options)
            engine = Engine(settings, store.spill_folder)
            engine.cluster, engine.storage_options = workers, storage_options
            remove = partial(_close_own, own.pop_all(), os.getpid())
            # Results hold the engine, so a temporary database lasts as long as any of them.
            weakref.finalize(engine, remove)
            return cls(store, engine, remove)  # Not the finalizer, which may do nothing in an `atexit` handler.

    @property
    def transactions(self) -> Transactions:
        if self._transactions is None:
            raise QueryError("the connection is closed")
        return self._transactions

    @property
    def store(self) -> Store:
        return self.transactions.store

    def begin(self, waits: bool = False) -> None:
        """If it `waits`, the transaction's first write waits for other writers, as a statement by itself does."""
        with self.engine.turn():
            self.transactions.begin(waits=waits)
            # A script that ends inside a transaction is told that its writes are lost.
            self._at_exit = weakref.finalize(self, self.transactions.close)

    def commit(self) -> None:
        with self.engine.turn():
            self._forget_exit()
            self.transactions.commit()

    def rollback(self) -> None:
        with self.engine.turn():
            self._forget_exit()
            self.transactions.rollback()

    def in_transaction(self) -> bool:
        return self.transactions.is_open

    def _forget_exit(self) -> None:
        if self._at_exit is not None:
            self._at_exit.detach()

    def forbid_writes(self) -> None:
        self._transactions = Transactions(self.store.without_writes())

    def close(self) -> None:
        self.engine.close()
        if self._at_exit is not None:
            self._at_exit()
        self._transactions = None
        self._remove()

    def script(self, text: str, parameters: Parameters) -> Iterator[Outcome]:
        from ..language.afl_statements import as_statement
        from ..language.parser import parse

        statements = parse(text)
        for number, statement in enumerate(statements, 1):
            with self.engine.turn():
                check_cancelled()
                outcome = self._execute(as_statement(statement), parameters)
            yield replace(outcome, last=number == len(statements))

    def _execute(self, statement: "Statement", parameters: Parameters) -> Outcome:
        from ..language import syntax
        from .statements import Executor, is_write

        if isinstance(statement, syntax.TransactionControl):
            getattr(self, statement.action)()
            return Outcome(table_of("the result", {}), Run(self.engine.pool.reserve()).measured())
        with self.transactions.writing() if is_write(statement) else nullcontext(self.store) as store:
            return Executor(store, self.engine, parameters).execute(statement)

    @contextmanager
    def _writing(self) -> Iterator[tuple[Store, Run]]:
        with self.engine.run() as run, self.transactions.writing() as store:
            yield store, run

    def names(self, like: str | None) -> list[str]:
        return self.store.names(like)

    def find(self, name: str) -> tuple[str, str]:
        """Return the stored spelling of a name, and whether it names an "array", "table", "view" or "model"."""
        version = self.store.snapshot(stored_name(self.store, name)).version
        return version.name, version.kind

    def version(self, name: str) -> int:
        return self.store.snapshot(name).version.number

    def array(self, name: str) -> Plan:
        return array_of(self.store.snapshot(name))

    def model_named(self, name: str) -> ModelPlan:
        version = (snapshot := self.store.snapshot(stored_name(self.store, name))).version
        if version.kind != "model":
            raise QueryError(
                f"'{version.name}' is {'an' if version.kind == 'array' else 'a'} {version.kind}, not a model"
            )
        return StoredModel(snapshot)

    def read(self, name: str, items: tuple[int | slice, ...]) -> Values | None:
        """Read a small box, keeping all its dimensions. Return `None` if reading it takes a plan."""
        return self.engine.read(self.store, name, lambda schema: _small_box(schema.shape, items))

    def create(self, name: str, source: Relation, options: Mapping[str, Any], replace: bool) -> str:
        from .writes.create import ArrayOptions, arranged, stays_table, store_array
        from .writes.tables import store_table, table_from

        with self._writing() as (store, run):
            name, layout = stored_name(store, name), read_options(ArrayOptions, options)
            if stays_table(source, layout):
                store_table(store, name, table_from(source), replace, run)
            else:
                store.check_free(name, "array", replace=replace)
                store_array(store, name, arranged(source, layout, self.engine), replace, run)
        return name

    def create_model(self, name: str, source: ModelPlan) -> None:
        from .writes.create import store_model

        with self._writing() as (store, run):
            store_model(store, stored_name(store, name), source, True, self.engine.settings, run)

    def drop(self, name: str) -> None:
        with self._writing() as (store, _):
            store.drop(stored_name(store, name))

    def set_labels(self, name: str, dimension: str | int, labels: str, given: GivenLabels | None) -> None:
        from .writes.labels import set_labels

        self._change(name, lambda target: set_labels(target, dimension, labels, given))

    def set_metadata(self, name: str, entries: Mapping[str, Any]) -> None:
        from .writes.alter import set_metadata

        self._change(name, lambda target: set_metadata(target, entries))

    def append(self, name: str, source: Relation, along: str | int | None) -> None:
        from .writes.append import append

        self._change(name, lambda target: append(target, source, along, None, self.engine))

    def assign(self, name: str, key: Any, source: Plan) -> None:
        from .writes.update import assign

        self._change(name, lambda target: assign(target, key, source))

    def _change(self, name: str, plan: Callable[[Scan], Change]) -> None:
        with self._writing() as (store, run):
            commit(store, name, plan, run)


def open_store(
    path: str | os.PathLike[str], settings: Settings, read_only: bool, options: Mapping[str, Any] | None = None
) -> Store:
    """Open a folder, or a database that is published at a URL, which can only be read."""
    if not is_url(path):
        return Store(os.path.expanduser(path), read_only=read_only)
    from arraydb_storage.published.store import PublishedStore  # Deferred for start-up time.

    folder = Path(settings.temp_directory) if settings.temp_directory else None
    return PublishedStore(os.fspath(path), options, folder, settings.memory_limit // 8)


def joined_cluster(given: Any) -> "Cluster":
    from arraydb_operators.cluster.executor import Cluster  # It needs the cluster extra.

    return Cluster(given)


def _close_own(own: ExitStack, process: int) -> None:
    if os.getpid() == process:  # A forked child leaves its parent's temporary database alone.
        own.close()


def _small_box(shape: Shape, items: tuple[Any, ...]) -> Box | None:
    """Return the box that an index selects, if it is small enough to read without a plan.

    Otherwise return `None`, also for a bad index, which the planner then reports.
    """
    box, cells = list(map(range, shape)), 1
    try:
        for mode, item in enumerate(items):
            span: Any = box[mode][item]
            box[mode] = range(span, span + 1) if type(item) is int else span
    except (IndexError, TypeError, ValueError):
        return None
    for span in box:
        cells *= len(span) if span.step > 0 else CHUNK_CELLS + 1
    return tuple(box) if 0 < cells <= CHUNK_CELLS else None
