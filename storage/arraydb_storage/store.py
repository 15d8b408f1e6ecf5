"""`Store`, an open database: creating, reading, updating, renaming and dropping arrays and their versions."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from .buffer.pool import Reservation
from .catalog.environment import Catalog
from .catalog.folder import FORMAT_VERSION, check_current, is_database, open_folder, upgrade_format
from .catalog.folder_paths import ARRAYS, CATALOG, CHECKPOINTS, STAGING
from .catalog.host_claim import HostClaim, check_locks_are_shared
from .catalog.records import Head, Transaction
from .catalog.sidecar_files import MAX_NAME_BYTES
from .errors import (
    AccessError,
    ConflictError,
    CorruptionError,
    InputOutputError,
    LimitError,
    NotFoundError,
    QueryError,
    io_errors,
    suggest,
)
from .grid import Box
from .maintenance.saved_progress import Checkpoint
from .maintenance.vacuum import reclaim_checkpoints, reclaim_dropped, reclaim_staging, reclaim_unrecorded, vacuum_array
from .schema.definition import Schema
from .schema.values import Values
from .segments.label_runs import LabelCache
from .segments.segment import SegmentFolder, SegmentWriter
from .segments.version import Version
from .system.files import FileLock, sync_folder
from .system.recent_cache import RecentCache
from .versions.snapshot import Lease, LoadedVersion, Snapshot, lease_path, read_only_lease
from .versions.write_lock import WriteLock
from .versions.writer import Writer

LOADED_VERSIONS = 32


class Store:
    """Versioned arrays in a folder, shared safely by threads and processes. The folder is created if need be.

    If it is `read_only`, or the folder cannot be written, nothing in the folder is created or changed.
    """

    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self.path = Path(path).absolute()
        if read_only and not self.path.exists():
            raise NotFoundError(f"there is no database at {path}")
        self.read_only = read_only or (is_database(self.path) and not os.access(self.path, os.W_OK))
        self.staging, self._arrays = self.path / STAGING, self.path / ARRAYS
        self.spill_folder = None if self.read_only else self.staging
        """Where temporary files go by default. `None` means the system's folder for them."""
        self._loaded: RecentCache[LoadedVersion] = RecentCache(LOADED_VERSIONS)
        self._labels = LabelCache()
        with io_errors(f"open the database {path}"):
            if not self.read_only:
                check_locks_are_shared(self.path)
            self._format = open_folder(self.path, read_only=self.read_only)
            self._claim = HostClaim.of(self.path, writing=not self.read_only)
            self._catalog = Catalog.open(self.path / CATALOG)
        if not self.read_only:
            self._catalog.open_for_writing()
            self._tidy()

    def without_writes(self) -> "Store":
        """Another view of the same database, which refuses writes."""
        view = copy(self)
        view.read_only = True
        return view

    def holds(self, snapshot: Snapshot) -> bool:
        """Whether a snapshot is of this database."""
        return self.path in snapshot.folder.parents

    def names(self, like: str | None = None) -> list[str]:
        """Every name, or those that differ from `like` in letter case at most."""
        return self._catalog.run(lambda catalog: catalog.names(like)) if like is None or _is_name(like) else []

    def latest(self, name: str) -> Version | None:
        """Return the latest version's record, without labels.

        Only the catalog is read, so this works for a damaged array too.
        """
        return next(iter(self._recorded(name, lambda head: head.latest)), None)

    def versions(self, name: str) -> list[Version]:
        """Return the records of all versions that have not been discarded, oldest first."""
        if not (versions := self._recorded(name, lambda head: head.oldest)):
            raise self._unknown(name)
        return versions

    def snapshot(self, name: str, number: int | None = None) -> Snapshot:
        """The latest version of an array, or an earlier one."""
        head, lease = self._lease(name, number)
        return Snapshot(self._load(name, head, number or head.latest), lease)

    def read(self, name: str, select: Callable[[Schema], Box | None], reservation: Reservation) -> Values | None:
        """Return a copy of a box of the latest version, with as little overhead as possible.

        Return `None` unless the name is an array with one attribute whose type can hold all its cells, and `select`
        gives a box.
        """
        if (head := self._head(name)) is None:
            return None
        try:
            column = self._load(name, head, head.latest).plain
            return column.read(reservation, box) if column and (box := select(column.schema)) is not None else None
        except CorruptionError:  # Without a lease, the data may just have been dropped or discarded.
            snapshot = self.snapshot(name)
            box = select(snapshot.schema) if snapshot.loaded.plain else None
            return None if box is None else snapshot.column().read(reservation, box)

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
        with ExitStack() as stack:
            writer = self._writer(stack, name, kind, schema, metadata or {}, None)
            yield writer
            with io_errors(f"store '{name}'"):
                if self.check_free(name, kind, replace=replace):
                    self._commit_after(self._exclusive(stack, name)[0], writer)
                else:
                    self._commit_first(writer)

    @contextmanager
    def update(self, name: str) -> Iterator[Writer]:
        """Write a version that differs from the last in some chunks. Other writers of this array wait."""
        self._check_writable()
        with ExitStack() as stack:
            head, lease = self._exclusive(stack, name)
            base = Snapshot(self._load(name, head, head.latest, catalog_checked=True), lease)
            version = base.version
            writer = self._writer(stack, name, version.kind, version.parts, deepcopy(version.metadata), base)
            yield writer
            with io_errors(f"store '{name}'"):
                self._commit_after(head, writer)

    def check_free(self, name: str, kind: str, *, replace: bool) -> bool:
        """Raise unless `create` may use this name. Returns whether it would replace something."""
        self._check_writable()
        check_name(name)
        existing = self.latest(name)
        if existing and (existing.kind != kind or not replace):
            way_out = "replace or drop it" if existing.kind == kind else "drop it"
            raise ConflictError(f"the {existing.kind} '{name}' already exists; {way_out}, or choose another name")
        return existing is not None

    def restore(self, name: str, number: int) -> Version:
        """Make a new version that equals an earlier one, and shares its data."""
        self._check_writable()
        with ExitStack() as stack, io_errors(f"store '{name}'"):
            head, _ = self._exclusive(stack, name)
            earlier = self.snapshot(name, number)
            writer = self._writer(stack, name, earlier.version.kind, earlier.version.parts, {}, None)
            writer.share(earlier)
            return self._commit_after(head, writer)

    def rename(self, old: str, new: str) -> None:
        """Give an array and all its versions another name."""

        def move(catalog: Transaction) -> Head | None:
            if (head := catalog.head(old)) and new != old:
                if catalog.head(new):
                    raise ConflictError(f"'{new}' already exists; drop it, or choose another name")
                catalog.set_head(old, None)
                catalog.set_head(new, head)
            return head

        self._check_writable()
        check_name(new)
        if not (_is_name(old) and self._catalog.run(move, write=True)):
            raise self._unknown(old)

    def drop(self, name: str) -> None:
        """Remove a name and all its versions. The files go once no snapshot uses them."""
        self._check_writable()
        self._existing(name)
        self._catalog.run(lambda catalog: catalog.drop(name), write=True)
        self._tidy()

    def reclaim(self) -> int:
        """Delete dropped arrays and abandoned staging files, unless they are still in use. Returns the bytes freed."""
        with io_errors(f"clean up {self.path}"):
            return reclaim_dropped(self._catalog, self.path) + reclaim_staging(self.staging)

    def vacuum(self, name: str | None = None, keep: int | None = None) -> int:
        """Return the space that nothing uses, of one array or of the whole database, and say how many bytes it was.

        With `keep`, all but that many of the newest versions are discarded first. It waits for an array's writer.
        While a backup or a check runs, it discards as usual, but leaves the space to the next time.
        An array that is too damaged to compact raises `CorruptionError` only once the others are done.
        """
        self._check_writable()
        if keep is not None and keep < 1:
            raise QueryError(f"VACUUM must keep at least 1 version, not {keep}; DROP removes them all")
        freed, damage = self.reclaim(), list[str]()
        with io_errors(f"clean up {self.path}"):
            if name is None:
                freed += reclaim_unrecorded(self._catalog, self._arrays) + reclaim_checkpoints(self.path / CHECKPOINTS)
            for each in self.names() if name is None else [name]:
                try:
                    with ExitStack() as stack:
                        head, _ = self._exclusive(stack, each)
                        freed += vacuum_array(self._catalog, self.path, each, head.identity, keep)
                except NotFoundError:
                    if name is not None:  # Otherwise it was dropped or renamed meanwhile.
                        raise
                except CorruptionError as error:
                    damage.append(f"in '{each}', {error}")
        if damage:
            raise CorruptionError("; ".join(damage))
        return freed

    @contextmanager
    def checkpoint(self, work: str, interval: float) -> Iterator[Checkpoint]:
        """Yield the checkpoint whose key is the text `work`. It is deleted if the block succeeds."""
        self._check_writable()
        with io_errors(f"open a checkpoint in {self.path}"):
            checkpoint = Checkpoint(self.path / CHECKPOINTS / xxh3_128_hexdigest(work.encode()), interval)
        finished = False
        try:
            yield checkpoint
            finished = True
        finally:
            checkpoint.close(finished=finished)

    def _tidy(self) -> None:
        """Reclaim space, ignoring failures so that they do not fail the caller's request.

        The next clean-up tries again.
        """
        with suppress(InputOutputError, CorruptionError):
            self.reclaim()

    def _check_writable(self) -> None:
        if self.read_only:
            raise AccessError("the database is open for reading only")

    def _head(self, name: str) -> Head | None:
        return self._catalog.run(lambda catalog: catalog.head(name)) if _is_name(name) else None

    def _existing(self, name: str) -> Head:
        if (head := self._head(name)) is None:
            raise self._unknown(name)
        return head

    def _unknown(self, name: str) -> NotFoundError:
        return NotFoundError(f"there is no array or model '{name}'{suggest(name, self.names())}")

    def _load(self, name: str, head: Head, number: int, *, catalog_checked: bool = False) -> LoadedVersion:
        # The latest version replaces only the previous latest in the cache.
        key = name if number == head.latest else (name, number)
        loaded = self._loaded.get(key)
        if loaded is None or loaded.version.number != number or loaded.version.identity != head.identity:
            folder = self._folder(head, catalog_checked=catalog_checked)
            version = self._catalog.run(lambda catalog: catalog.version(name, head.identity, number))
            loaded = self._loaded.put(key, LoadedVersion(self._catalog, folder, self._labels.attach(version, folder)))
        return loaded

    def _folder(self, head: Head, *, catalog_checked: bool) -> SegmentFolder:
        if not catalog_checked:
            check_current(self._catalog, self._arrays / head.identity)
        return SegmentFolder(self._arrays / head.identity)

    def _take_lease(self, identity: str, number: int) -> Lease:
        if self.read_only:
            return read_only_lease(self._arrays / identity, number)
        return FileLock(lease_path(self._arrays / identity, number), shared=True, create=True)

    def _recorded(self, name: str, first: Callable[[Head], int]) -> list[Version]:
        def read(catalog: Transaction) -> list[Version]:
            if (head := catalog.head(name)) is None:
                return []
            return [catalog.version(name, head.identity, number) for number in range(first(head), head.latest + 1)]

        return self._catalog.run(read) if _is_name(name) else []

    def _lease(self, name: str, number: int | None = None) -> tuple[Head, Lease]:
        """Return the array's head and a lease on a version, by default the latest.

        A lease is a lock that keeps the version on disk.
        """
        while True:
            head = self._existing(name)
            wanted, folder = self._wanted(name, head, number), self._arrays / head.identity
            lease = None
            with io_errors(f"read '{name}'"), suppress(FileNotFoundError):
                lease = self._take_lease(head.identity, wanted)
            now = self._existing(name)  # It may have been dropped or discarded before the lease took hold.
            if now.identity == head.identity and now.oldest <= wanted:
                if lease is None:
                    raise CorruptionError(f"the folder {folder}, which holds '{name}', is missing")
                return head, lease

    @staticmethod
    def _wanted(name: str, head: Head, number: int | None) -> int:
        wanted = head.latest if number is None else number
        if not 0 < wanted <= head.latest:
            raise NotFoundError(f"'{name}' has no version {wanted}; its latest is {head.latest}")
        if wanted < head.oldest:
            raise NotFoundError(f"version {wanted} of '{name}' was discarded by VACUUM; its oldest is {head.oldest}")
        return wanted

    def _exclusive(self, stack: ExitStack, name: str) -> tuple[Head, Lease]:
        """Take the array's write lock until `stack` closes. Return its head and a lease on its latest version."""
        while True:
            first, lease = self._lease(name)
            with lease, io_errors(f"lock '{name}'"):
                stack.enter_context(WriteLock(self._arrays / first.identity, name))
                head, lease = self._lease(name)
            if head.identity == first.identity:
                check_current(self._catalog, self._arrays / head.identity)
                stack.enter_context(lease)  # A finished `Writer` must not keep a dropped array on disk.
                return head, lease

    def _writer(
        self,
        stack: ExitStack,
        name: str,
        kind: str,
        parts: Schema | Mapping[str, Schema],
        metadata: Mapping[str, Any],
        base: Snapshot | None,
    ) -> Writer:
        with io_errors(f"write to {self.path}"):
            if self._format < FORMAT_VERSION:
                upgrade_format(self.path)
                self._format = FORMAT_VERSION
            segment = SegmentWriter(self.staging)
        writer = None
        stack.callback(lambda: segment.close(keep=writer is not None and writer.in_catalog))
        writer = Writer(name, kind, parts, metadata, segment, base)
        return writer

    def _commit_after(self, previous: Head, writer: Writer) -> Version:
        version = writer.commit(self._catalog, self._arrays / previous.identity, previous.latest + 1)
        self._labels.remember(version)
        return version

    def _commit_first(self, writer: Writer) -> None:
        folder = self._arrays / os.urandom(16).hex()
        with FileLock(self._arrays, shared=True):  # Until it is in the catalog, VACUUM would take it for abandoned.
            folder.mkdir()
            try:
                sync_folder(self._arrays)
                sync_folder(self.path)  # Opening makes `arrays`, and does not sync it.
                self._labels.remember(writer.commit(self._catalog, folder, 1))
            finally:
                if not writer.in_catalog:
                    shutil.rmtree(folder, ignore_errors=True)


def _is_name(name: str) -> bool:
    return name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES


def check_name(name: str) -> None:
    if not _is_name(name):
        problem = LimitError if name and name.isprintable() else QueryError
        raise problem(f"a name needs 1 to {MAX_NAME_BYTES} bytes of printable text; {name[:40]!r} is not one")
