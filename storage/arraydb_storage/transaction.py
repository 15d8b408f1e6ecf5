"""`StoreTransaction`, a view of a store whose writes stay its own until one catalog transaction commits them all.

It sees the names and versions of the moment when it began, and its own writes. Each write goes into a segment without a
commit record, and its index entries stay in memory. The commit gives every changed array one new version.

It takes an array's write lock at its first write, without waiting, and keeps it. So two transactions never wait for
each other, and the second to change an array gets a `ConflictError`.
"""

import os
import shutil
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .catalog.records import Head, Transaction, split_chunk_key
from .errors import ConflictError, InputOutputError, QueryError, io_errors
from .segments.commit_record import Commit
from .segments.index_entry import Chunk
from .segments.label_runs import LabelCache
from .segments.segment import SegmentFolder, SegmentWriter, segment_path
from .segments.version import Version
from .store import Store, check_name
from .system.files import FileLock, sync_folder
from .versions.snapshot import Lease, LoadedVersion, lease_path
from .versions.write_lock import WriteLock
from .versions.writer import Writer

_TRY_AGAIN = "roll back, and run the transaction again"


@dataclass
class _Changes:
    """What the transaction has done to one array."""

    folder: Path
    lock: WriteLock
    is_new: bool
    loaded: LoadedVersion | None = None
    lease: FileLock | None = None
    entries: dict[bytes, bytes] = field(default_factory=dict)
    segments: list[str] = field(default_factory=list)

    def discard(self) -> None:
        """Delete its files, once no result reads them any longer."""
        if self.lease is not None:
            weakref.finalize(self.lease, _delete, self.folder, self.is_new, self.segments, os.getpid())
        elif self.is_new:
            _delete(self.folder, True, (), os.getpid())


def _delete(folder: Path, is_new: bool, segments: Sequence[str], process: int) -> None:
    if os.getpid() != process:
        return
    if is_new:
        shutil.rmtree(folder, ignore_errors=True)
    for segment in segments:
        with suppress(OSError):
            os.unlink(segment_path(folder, segment))


class StoreTransaction(Store):
    """One thread at a time may use it. It must end with `commit` or `rollback`.

    If it `waits`, its first write waits for the array's lock and sees that array's latest version, as a write outside a
    transaction does.
    """

    def __init__(self, store: Store, *, waits: bool = False) -> None:
        vars(self).update(vars(store))
        self._store = store
        self._first = self._catalog.run(Transaction.heads)
        self._heads, self._waits = dict(self._first), waits
        self._changes: dict[str, _Changes] = {}
        self._own_labels = LabelCache()  # Labels that may be rolled back must stay out of the shared cache.

    @property
    def has_writes(self) -> bool:
        return self._heads != self._first

    def names(self, like: str | None = None) -> list[str]:
        found = (name for name in self._heads if like is None or name.casefold() == like.casefold())
        return sorted(found, key=lambda name: (name.casefold().encode(), name.encode()))

    def rename(self, old: str, new: str) -> None:
        self._check_writable()
        check_name(new)
        self._existing(old)
        if new != old:
            if new in self._heads:
                raise ConflictError(f"'{new}' already exists; drop it, or choose another name")
            self._lock(old)
            self._heads[new] = self._heads.pop(old)

    def drop(self, name: str) -> None:
        self._check_writable()
        self._lock(name)
        del self._heads[name]

    def vacuum(self, name: str | None = None, keep: int | None = None) -> int:
        raise QueryError("VACUUM cannot run inside a transaction")

    def commit(self) -> None:
        """Make every change durable and visible at once. Whether or not that succeeds, the transaction is over."""
        kept = {head.identity for head in self._heads.values()}
        may_be_recorded = False

        def record(catalog: Transaction) -> None:
            nonlocal may_be_recorded
            self._record(catalog, commits)
            may_be_recorded = True

        try:
            with io_errors("commit the transaction"):
                commits = {name: self._published(name) for name in self._heads if self._own_version(name)}
                if self.has_writes:
                    self._catalog.run(record, write=True)
            for commit in commits.values():
                self._labels.remember(commit.version)
        finally:
            self._end(kept if may_be_recorded else set())
        if not self.read_only:
            self._tidy()

    def rollback(self) -> None:
        self._end(set())

    def _end(self, kept: set[str]) -> None:
        changes, self._changes, self._heads = self._changes, {}, dict(self._first)
        for identity, each in changes.items():
            if identity not in kept:
                each.discard()
            each.lock.release()

    def _published(self, name: str) -> Commit:
        """Write the commit record of an array's new version, in a segment of its own."""
        changes = self._changes[self._heads[name].identity]
        assert changes.loaded is not None
        segment, is_published = SegmentWriter(self.staging), False
        try:
            version = replace(changes.loaded.version, name=name, segment=segment.name, committed=time.time())
            segment.publish((commit := Commit(version, changes.entries)).encode(), changes.folder)
            changes.segments.append(segment.name)
            is_published = True
        finally:
            segment.close(keep=is_published)
        return commit

    def _record(self, catalog: Transaction, commits: dict[str, Commit]) -> None:
        changed = [name for name in {**self._first, **self._heads} if self._first.get(name) != self._heads.get(name)]
        present = {name: catalog.head(name) for name in changed}
        for name, head in present.items():
            if (head and head[:2]) != (self._first[name][:2] if name in self._first else None):
                raise ConflictError(f"'{name}' was created, changed or dropped by another writer; {_TRY_AGAIN}")
        kept = {head.identity for head in self._heads.values()}
        before = {head.identity: (name, head) for name, head in present.items() if head}
        for identity, (name, _) in before.items():
            if identity in kept:
                catalog.set_head(name, None)
            else:
                catalog.drop(name)
        for name in changed:
            if head := self._heads.get(name):
                old_name, old = before.get(head.identity, (name, head))
                if name in commits:
                    catalog.add(*commits[name], old.oldest)
                if old_name != name:
                    catalog.set_head(name, head._replace(oldest=old.oldest))

    def _own_version(self, name: str) -> LoadedVersion | None:
        changes = self._changes.get(self._heads[name].identity) if name in self._heads else None
        return changes.loaded if changes else None

    def _head(self, name: str) -> Head | None:
        return self._heads.get(name)

    def _recorded(self, name: str, first: Callable[[Head], int]) -> list[Version]:
        if (head := self._heads.get(name)) is None:
            return []
        own = [replace(loaded.version, name=name)] if (loaded := self._own_version(name)) else []

        def read(catalog: Transaction) -> list[Version]:
            numbers = range(first(head), head.latest + 1 - len(own))
            if numbers and not catalog.has_version(head.identity, numbers[-1]):
                raise _gone(name)
            return [catalog.version(name, head.identity, n) for n in numbers if catalog.has_version(head.identity, n)]

        return [*self._catalog.run(read), *own]

    def _load(self, name: str, head: Head, number: int, *, catalog_checked: bool = False) -> LoadedVersion:
        if number == head.latest and (own := self._own_version(name)):
            return own if own.version.name == name else own.renamed(name)
        return super()._load(name, head, number, catalog_checked=catalog_checked)

    def _lease(self, name: str, number: int | None = None) -> tuple[Head, Lease]:
        head = self._existing(name)
        wanted = self._wanted(name, head, number)
        if wanted == head.latest and self._own_version(name) and (own := self._changes[head.identity].lease):
            return head, own
        with io_errors(f"read '{name}'"), suppress(FileNotFoundError):
            lease = self._store._take_lease(head.identity, wanted)
            now = self._present_head(name, head.identity)
            if now is not None and now.oldest <= wanted:
                return head, lease
        raise _gone(name)

    def _folder(self, head: Head, *, catalog_checked: bool) -> SegmentFolder:
        return self._store._folder(head, catalog_checked=catalog_checked)

    def _present_head(self, name: str, identity: str) -> Head | None:
        """The array's head in the catalog now, under whatever name."""

        def find(catalog: Transaction) -> Head | None:
            if (head := catalog.head(name)) and head.identity == identity:
                return head
            return next((each for each in catalog.heads().values() if each.identity == identity), None)

        return self._catalog.run(find)

    def _exclusive(self, stack: ExitStack, name: str) -> tuple[Head, Lease]:
        self._lock(name)
        return self._lease(name)

    def _lock(self, name: str) -> None:
        head = self._existing(name)
        if head.identity in self._changes:
            return
        folder, waits = self._arrays / head.identity, self._waits and not self._changes
        try:
            with io_errors(f"lock '{name}'"):
                lock = WriteLock(folder, name) if waits else WriteLock.of_transaction(folder, name)
        except InputOutputError as error:
            raise error if folder.exists() else _gone(name) from None
        now = self._catalog.run(lambda catalog: catalog.head(name))
        if now and waits and now.identity == head.identity:
            self._first[name] = self._heads[name] = now
        elif now is None or now[:2] != head[:2]:
            lock.release()
            raise ConflictError(f"'{name}' was changed by another writer since this transaction began; {_TRY_AGAIN}")
        self._changes[head.identity] = _Changes(folder, lock, is_new=False)

    def _commit_first(self, writer: Writer) -> None:
        folder = self._arrays / os.urandom(16).hex()
        with FileLock(self._arrays, shared=True):  # Until it is locked, VACUUM would take it for abandoned.
            folder.mkdir()
            self._changes[folder.name] = _Changes(folder, WriteLock.of_transaction(folder, writer.name), is_new=True)
        sync_folder(self._arrays)
        sync_folder(self.path)
        self._commit_after(Head(folder.name, 0, 1), writer)

    def _commit_after(self, previous: Head, writer: Writer) -> Version:
        """Keep a finished write as the array's one uncommitted version."""
        changes = self._changes[previous.identity]
        number = previous.latest + (changes.loaded is None)
        version, entries = writer.publish_without_record(changes.folder, number)
        changes.segments.append(version.segment)
        self._own_labels.remember(version)
        version = self._own_labels.attach(
            Version.decode(version.encode(), writer.name), folder := SegmentFolder(changes.folder)
        )
        known = {part: dict(writer.inherited_chunks(part)) for part in version.parts}
        for key, entry in entries.items():
            part, position = split_chunk_key(key)
            known[list(version.parts)[part]][position] = Chunk.decode(entry)
        changes.lease = changes.lease or FileLock(lease_path(changes.folder, number), shared=True, create=True)
        changes.entries = {**changes.entries, **entries} if writer.inherits else dict(entries)
        changes.loaded = LoadedVersion(self._catalog, folder, version, known)
        self._heads[writer.name] = previous._replace(latest=number)
        return version


def _gone(name: str) -> ConflictError:
    return ConflictError(
        f"the version of '{name}' that this transaction sees has been dropped or vacuumed; {_TRY_AGAIN}"
    )
