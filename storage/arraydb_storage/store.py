"""A database folder: opening it, and the life of its named arrays.

FORMAT                      "arraydb <format version>"
catalog.mdb                 see catalog.py
arrays/<identity>/*.seg     see segment.py; a shared lock on the folder is a reader's lease
staging/                    segments being written, and spilled pages
checkpoints/<digest>/       see checkpoint.py; locked while its work runs
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from .catalog import Catalog, Transaction, Version
from .checkpoint import Checkpoint
from .errors import ConflictError, CorruptionError, DataError, LimitError, NotFoundError, QueryError, io_errors, suggest
from .files import FileLock, opened, sync_folder, write_at
from .schema import Schema
from .segment import SegmentWriter
from .snapshot import Snapshot
from .writer import Writer

FORMAT_VERSION = 1
MAX_NAME_BYTES = 120


class Store:
    """Versioned arrays in a folder, shared safely by threads and processes. The folder is created if need be."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.staging = self.path / "staging"
        self._arrays = self.path / "arrays"
        with io_errors(f"open the database {path}"):
            self._check_format()
            self._catalog = Catalog.open(self.path / "catalog.mdb")
            self.reclaim()

    def names(self, like: str | None = None) -> list[str]:
        """Every name, or those that differ from `like` in letter case at most."""
        return self._catalog.run(lambda catalog: catalog.names(like)) if like is None or _is_name(like) else []

    def latest(self, name: str) -> Version | None:
        return self._catalog.run(lambda catalog: catalog.latest(name)) if _is_name(name) else None

    def versions(self, name: str) -> list[Version]:
        identity = self._existing(name).identity
        return self._catalog.run(lambda catalog: catalog.versions(identity))

    def snapshot(self, name: str, number: int | None = None) -> Snapshot:
        """The latest version of an array, or an earlier one."""
        while True:
            identity = self._existing(name).identity
            with io_errors(f"read '{name}'"):
                try:
                    lease = FileLock(self._arrays / identity, shared=True)
                except FileNotFoundError:
                    lease = None
            latest = self._existing(name)  # It may have been dropped before the lease took hold.
            if latest.identity == identity:
                break
        if lease is None:
            raise CorruptionError(f"the folder {self._arrays / identity}, which holds '{name}', is missing")
        version: Version | None = latest
        if number is not None and number != latest.number:
            known = 0 < number < latest.number
            version = self._catalog.run(lambda catalog: catalog.version(identity, number)) if known else None
        if version is None:
            raise NotFoundError(f"'{name}' has no version {number}; its latest is {latest.number}")
        return Snapshot(version, self._catalog, self._arrays / identity, lease)

    @contextmanager
    def create(
        self,
        name: str,
        schema: Schema | Mapping[str, Schema],
        *,
        kind: str = "array",
        metadata: Mapping[str, Any] | None = None,
        replace: bool = False,
    ) -> Iterator[Writer]:
        """Write a new array or, with `replace`, a version that keeps nothing of the last. Commits on leaving."""
        self.check_free(name, kind, replace=replace)
        parts = {"": schema} if isinstance(schema, Schema) else schema
        with ExitStack() as stack:
            writer = self._writer(stack, name, kind, parts, metadata or {}, None)
            yield writer
            with io_errors(f"store '{name}'"):
                if self.check_free(name, kind, replace=replace):
                    self._commit_after(self._exclusive(stack, name), writer)
                else:
                    self._commit_first(writer)

    @contextmanager
    def update(self, name: str) -> Iterator[Writer]:
        """Write a version that differs from the last in some chunks. Other writers of this array wait."""
        with ExitStack() as stack:
            base = self._exclusive(stack, name)
            version = base.version
            writer = self._writer(stack, name, version.kind, version.parts, version.metadata, base)
            yield writer
            with io_errors(f"store '{name}'"):
                self._commit_after(base, writer)

    def check_free(self, name: str, kind: str, *, replace: bool) -> bool:
        """Raise unless `create` may use this name. Returns whether it would replace something."""
        if not _is_name(name):
            problem = LimitError if name and name.isprintable() else QueryError
            raise problem(f"a name needs 1 to {MAX_NAME_BYTES} bytes of printable text; {name[:40]!r} is not one")
        existing = self.latest(name)
        if existing and (existing.kind != kind or not replace):
            way_out = "replace or drop it" if existing.kind == kind else "drop it"
            raise ConflictError(f"the {existing.kind} '{name}' already exists; {way_out}, or choose another name")
        return existing is not None

    def drop(self, name: str) -> None:
        """Remove a name and all its versions. The files go once no snapshot uses them."""

        def free_name(catalog: Transaction) -> None:
            if version := catalog.latest(name):
                catalog.drop(version)

        self._existing(name)
        self._catalog.run(free_name, write=True)
        self.reclaim()

    def reclaim(self) -> None:
        """Delete what dropped arrays and killed writers left, unless it is still in use."""
        with io_errors(f"clean up {self.path}"):
            for identity in self._catalog.run(Transaction.dropped):
                folder = self._arrays / identity
                # Nobody takes a new lease on a dropped array, so a folder that is free now stays free.
                if FileLock.if_free(folder) or not folder.exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    self._catalog.run(partial(Transaction.forget, identity=identity), write=True)
            if guard := FileLock.if_free(self.staging):
                for path in self.staging.glob("*.seg"):
                    if FileLock.if_free(path):
                        path.unlink(missing_ok=True)
                guard.release()

    @contextmanager
    def checkpoint(self, work: str, interval: float) -> Iterator[Checkpoint]:
        """The saved progress of the work that the text describes. It is deleted if the block succeeds."""
        with io_errors(f"open a checkpoint in {self.path}"):
            checkpoint = Checkpoint(self.path / "checkpoints" / xxh3_128_hexdigest(work.encode()), interval)
        finished = False
        try:
            yield checkpoint
            finished = True
        finally:
            checkpoint.close(finished=finished)

    def vacuum(self) -> None:
        """`reclaim`, and delete the checkpoints of work that is not running."""
        self.reclaim()
        with io_errors(f"clean up {self.path}"):
            for folder in self.path.glob("checkpoints/*"):
                Checkpoint(folder, 0).close(finished=True)

    def _existing(self, name: str) -> Version:
        if (version := self.latest(name)) is None:
            raise NotFoundError(f"there is no array or model '{name}'{suggest(name, self.names())}")
        return version

    def _exclusive(self, stack: ExitStack, name: str) -> Snapshot:
        """The latest version, with other writers of the array kept out until `stack` closes."""
        while True:
            first = self.snapshot(name)
            with io_errors(f"lock '{name}'"):
                stack.enter_context(FileLock(first.folder / "writer.lock", create=True))
            latest = self.snapshot(name)
            if latest.folder == first.folder:
                stack.enter_context(latest.lease)  # A finished `Writer` must not keep a dropped array on disk.
                return latest

    def _writer(
        self,
        stack: ExitStack,
        name: str,
        kind: str,
        parts: Mapping[str, Schema],
        metadata: Mapping[str, Any],
        base: Snapshot | None,
    ) -> Writer:
        with io_errors(f"write to {self.path}"):
            segment = SegmentWriter(self.staging)
        writer = Writer(name, kind, parts, metadata, segment, base)
        stack.callback(lambda: segment.close(keep=writer.in_catalog))
        return writer

    def _commit_after(self, previous: Snapshot, writer: Writer) -> None:
        writer.commit(self._catalog, previous.version.identity, previous.version, previous.folder)

    def _commit_first(self, writer: Writer) -> None:
        folder = self._arrays / os.urandom(16).hex()
        folder.mkdir()
        try:
            sync_folder(self._arrays)
            writer.commit(self._catalog, folder.name, None, folder)
        finally:
            if not writer.in_catalog:
                shutil.rmtree(folder, ignore_errors=True)

    def _check_format(self) -> None:
        marker = self.path / "FORMAT"
        if not marker.exists():
            self._initialise(marker)
        product, _, number = marker.read_bytes().strip().partition(b" ")
        if product != b"arraydb" or not number.isdigit():
            raise CorruptionError(f"{marker} is damaged")
        if int(number) > FORMAT_VERSION:
            raise DataError(f"{self.path} has format {int(number)}, but this arraydb reads up to {FORMAT_VERSION}")
        catalog = self.path / "catalog.mdb"
        for folder in (self._arrays, self.staging):  # Some ways of copying a database drop empty folders.
            folder.mkdir(exist_ok=True)
        if not catalog.exists() or (any(self._arrays.iterdir()) and catalog.stat().st_size == 0):
            raise CorruptionError(f"the catalog {catalog} is missing or empty")

    def _initialise(self, marker: Path) -> None:
        """The marker comes last, so a folder without one holds no data."""
        if self.path.is_file():
            raise DataError(f"{self.path} is a file; a database is a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path):
            if marker.exists():
                return
            draft = marker.with_suffix(".new")
            if {entry.name for entry in self.path.iterdir()} - {"catalog.mdb", draft.name}:
                raise DataError(f"{self.path} holds other files, and is not an arraydb database")
            (self.path / "catalog.mdb").touch()
            with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
                write_at(file, f"arraydb {FORMAT_VERSION}\n".encode(), 0)
                os.fsync(file)
            draft.rename(marker)
            self._arrays.mkdir(exist_ok=True)
            sync_folder(self.path)
            sync_folder(self.path.parent)


def _is_name(name: str) -> bool:
    return name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES
