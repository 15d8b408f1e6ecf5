"""The server's database, which many connections use at once within one memory limit."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from arraydb_operators.runtime.run import Progress
from arraydb_storage import AccessError, BufferPool, Error, LimitError
from arraydb_storage.system.sizes import format_size
from arraydb_storage.urls import redacted

from ...api.connection import Connection
from ...execution.database import Database, joined_cluster, open_store
from ...execution.open_plans import RowReader
from ...execution.outcome import Outcome
from ...planner.binder.names import Parameters
from ...runtime.engine import Engine, IdleResource
from ...runtime.settings import Settings
from .result_memory import ResultMemory
from .shared_folder import ServerFolder

log = logging.getLogger("arraydb.server")
MAX_CONNECTIONS = 1000
_LOGGED_CHARACTERS = 1000
_NO_REDIRECTS = {"allow_redirects": False}
"""A redirect could lead out of the URLs that the server shares."""


class SharingEngine(Engine):
    """The engine of one connection to the server. It may lower the server's limits for itself, but never raise them."""

    def __init__(self, shared: "SharedDatabase") -> None:
        self._shared, self._most = shared.pool, shared.settings
        self._resources, self._watching = WeakSet[IdleResource](), threading.Lock()
        self.open_results = shared.open_results
        self.report: Progress | None = None
        super().__init__(shared.settings, shared.store.spill_folder)
        self.storage_options = {"http": _NO_REDIRECTS, "https": _NO_REDIRECTS}
        self.files, self.cluster = shared.folder, shared.cluster

    def watch(self, resource: IdleResource) -> None:
        with self._watching:
            self._resources.add(resource)

    def progress(self) -> AbstractContextManager[Progress | None]:  # type: ignore[override]
        return nullcontext(self.report if self.settings.progress else None)

    def room_between_batches(self, wanted: int) -> AbstractContextManager[int]:
        return self.open_results.room(wanted)

    def _changed(self, given: Mapping[str, Any]) -> Settings:
        most = self._most
        if given.get("temp_directory") is not None:  # Checked first, so that no error tells which folders exist.
            raise AccessError("a client cannot set temp_directory")
        settings = super()._changed({name: getattr(most, name, None) if v is None else v for name, v in given.items()})
        if settings.memory_limit > most.memory_limit:
            raise LimitError(f"this server allows a connection a memory_limit of {format_size(most.memory_limit)}")
        if settings.threads > most.threads:
            raise LimitError(f"this server allows a connection {most.threads} thread(s)")
        if settings.device not in ("cpu", most.device):
            raise AccessError(f"this server does not offer the device '{settings.device}'")
        if settings.device_memory_limit != most.device_memory_limit:
            raise AccessError("a client cannot set device_memory_limit")
        return settings

    def _new_pool(self) -> BufferPool:
        return self._shared.share(self.settings.memory_limit, self.make_way)

    def make_way(self, kind: type = object) -> None:
        with self._watching:
            resources = [each for each in self._resources if isinstance(each, kind)]
        for resource in resources:
            resource.make_way()


class LoggedDatabase(Database):
    """One connection's view of the database, which writes each statement to the server's log."""

    engine: SharingEngine

    def __init__(self, shared: "SharedDatabase", peer: str) -> None:
        super().__init__(shared.store, SharingEngine(shared))
        self._peer, self.folder = peer, shared.folder

    def note(self, text: str) -> None:
        log.info("%s %r", self._peer, redacted(text)[:_LOGGED_CHARACTERS])

    def script(self, text: str, parameters: Parameters) -> Iterator[Outcome]:
        self.note(text)
        return super().script(text, parameters)


class SharedDatabase:
    """The store, buffer pool, shared folder and cluster that all connections have in common."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        settings: Settings,
        folder: ServerFolder,
        read_only: bool = False,
        cluster: str | None = None,
    ) -> None:
        self.cluster = None if cluster is None else joined_cluster(cluster)
        self.store, self.folder = open_store(path, settings, read_only), folder
        self.pool = BufferPool(settings.memory_limit)
        self.settings = replace(settings, memory_limit=self.pool.largest_share, progress=True)
        self._databases = WeakSet[LoggedDatabase]()
        self._lock, self._closed = threading.Lock(), False
        self.open_results = ResultMemory(self.pool, self._close_idle_results)

    def open(self, peer: str) -> LoggedDatabase:
        with self._lock:
            if self._closed:
                raise AccessError("the server is shutting down")
            if sum(not each.engine.closed for each in self._databases) >= MAX_CONNECTIONS:
                raise LimitError(f"the server has its limit of {MAX_CONNECTIONS:,} connections")
            self._databases.add(database := LoggedDatabase(self, peer))
            return database

    def connect(self, peer: str) -> Connection:
        return Connection(self.open(peer))

    def _close_idle_results(self) -> None:
        with self._lock:
            databases = list(self._databases)
        for database in databases:
            database.engine.make_way(RowReader)

    def public(self, error: BaseException) -> Error:
        """Return the error without anything that a client should not see, such as the server's paths."""
        if not isinstance(error, Error):
            log.error("A request failed unexpectedly.", exc_info=error)
            return Error(f"the server failed unexpectedly, with a {type(error).__name__}; its log has the details")
        error.args = (self.folder.relative(str(error).replace(str(self.store.path), "<database>")),)
        return error

    def close(self) -> None:
        with self._lock:
            self._closed = True
            databases = list(self._databases)
        for database in databases:
            database.engine.interrupt()
