"""The LMDB environment that holds the catalog, shared safely by threads, processes and forks.

`records.py` describes its contents.

LMDB is used only for writing. Reading is done by `btree.py`, which survives a damaged file. LMDB's lock file is not
used, since LMDB maps and trusts it. Instead, writers take turns with `flock`, and a reader that is overtaken by writers
retries under that lock.
"""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar
from weakref import WeakValueDictionary, ref

import lmdb

from ..errors import CorruptionError, Error, InputOutputError
from ..system.checksummed_files import seal
from ..system.files import check_process, open_for_locking
from .btree import STAMP, BTree, stamp
from .folder_paths import ARRAYS
from .lmdb_pages import DamageError, newest_meta
from .records import Transaction
from .sidecar_files import CatalogNote

T = TypeVar("T")


def _apply(changes: dict[bytes, bytes | None], tree: BTree, inner: lmdb.Transaction) -> None:
    keys = sorted(changes)  # In order, LMDB fills its pages.
    tree.verify_changes(keys, [key for key in keys if changes[key] is None])
    for key in keys:
        if (value := changes[key]) is None:
            inner.delete(key)
        else:
            inner.put(key, seal(key, value))


class Catalog:
    """An LMDB environment. LMDB allows one per file in a process, so `open` shares it."""

    _shared: ClassVar["WeakValueDictionary[tuple[int, int], Catalog]"] = WeakValueDictionary()
    _closed: ClassVar[dict[tuple[int, int], threading.Event]] = {}
    """An event for each open environment, set when it has closed. A catalog leaves `_shared` just before that."""
    _watchers: ClassVar[dict[tuple[int, int], "ref[Catalog]"]] = {}
    """Weak references whose callbacks close the environments.

    `weakref.finalize` stops working during `atexit` handlers.
    """
    _opening: ClassVar[threading.Lock] = threading.Lock()
    _paused: ClassVar[list["Catalog"]] = []

    @classmethod
    def open(cls, path: Path) -> "Catalog":
        """Return the shared catalog of a file. Its environment closes when the last store and snapshot are gone."""
        with cls._opening:
            status = path.stat()
            key = status.st_dev, status.st_ino
            catalog = cls._shared.get(key)
            if catalog is None:
                if closed := cls._closed.get(key):
                    closed.wait()
                catalog = cls._shared[key] = cls(path, key)
            catalog._path = path  # The folder may have moved.
            return catalog

    def __init__(self, path: Path, key: tuple[int, int]) -> None:
        self._path, self._process = path, os.getpid()
        # Threads share one `flock` and one tree, so their transactions take turns. All are short.
        self._turn = threading.Lock()
        self._descriptor = open_for_locking(path)
        self._tree: BTree | None = None
        self._seen = 0
        opened: list[lmdb.Environment] = []
        self._opened, self._has_failed = opened, False
        """The environment is opened for the first write, so that a folder can be read without the right to write."""
        try:
            with self._writers_kept_out(shared=os.fstat(self._descriptor).st_size > 0):
                if os.fstat(self._descriptor).st_size or self._note().transaction:
                    self._newest()  # LMDB believes the sizes in a meta page.
                else:
                    opened.append(self._open_environment())
        except BaseException as error:
            os.close(self._descriptor)
            if isinstance(error, DamageError | lmdb.Error):
                raise self._translate(error) from error
            raise
        self._closed[key] = threading.Event()
        self._close = partial(self._close_environment, opened, partial(os.close, self._descriptor), key)
        self._watchers[key] = ref(self, self._close)

    def run(self, work: Callable[[Transaction], T], *, write: bool = False) -> T:
        """Do `work` in one transaction, again if the map had to grow."""
        check_process(self._process)
        reopened = False
        with self._turn:
            while True:
                try:
                    if not write:
                        try:
                            tree = self._tree
                            return work(Transaction(tree if tree and tree.is_newest() else self._newest(noted=True)))
                        except DamageError:  # Perhaps it is only that writers are at work.
                            pass
                    with self._writers_kept_out(shared=not write):
                        tree = self._newest()  # Before the map grows to a size that a damaged page states.
                        return self._write(work, tree) if write else work(Transaction(tree))
                except lmdb.MapFullError:
                    self._environment.set_mapsize(2 * self._environment.info()["map_size"])
                except lmdb.MapResizedError:
                    self._environment.set_mapsize(0)
                except lmdb.PanicError as error:
                    if reopened:
                        raise self._translate(error) from error
                    # After a failed write of its meta page, LMDB refuses all work until it is opened again.
                    self._opened.pop().close()
                    reopened = self._has_failed = True
                except Error:
                    raise
                except (DamageError, lmdb.Error, OSError) as error:
                    raise self._translate(error) from error

    def open_for_writing(self) -> None:
        """Open the environment now, so that a failure shows when the database is opened."""
        with self._turn, self._writers_kept_out(shared=True):
            try:
                _ = self._environment
            except lmdb.Error as error:
                raise self._translate(error) from error

    def verify(self) -> None:
        """Read and verify the whole catalog, ignoring what is cached."""
        with self._turn:
            self._tree = None
        self.run(Transaction.verify)

    @property
    def _environment(self) -> lmdb.Environment:
        if not self._opened:
            self._opened.append(self._open_environment())
            if self._has_failed:
                self._opened[0].sync(True)  # What the failed write left on the disk must not come back later.
        return self._opened[0]

    def _open_environment(self) -> lmdb.Environment:
        return lmdb.open(str(self._path), subdir=False, map_size=1 << 24, mode=0o666, lock=False, lib_version=0)

    def _write(self, work: Callable[[Transaction], T], tree: BTree) -> T:
        if not os.fstat(self._descriptor).st_nlink:
            raise DamageError("it was deleted or replaced while open")
        with self._environment.begin(write=True) as inner:  # Even with nothing to write, this settles a failed commit.
            result = work(transaction := Transaction(tree))
            if transaction.changes:
                _apply({**transaction.changes, STAMP: stamp(inner.id())}, tree, inner)
        if transaction.changes:
            with suppress(OSError, DamageError):  # The commit stands, and a note may be behind.
                tree = self._newest()
                CatalogNote(tree.transaction, tree.digest).write(self._path.parent)
            for identity, (note, durable) in transaction.notes.items():
                with suppress(OSError):
                    note.write(self._path.parent / ARRAYS / identity, durable=durable)
        return result

    def _newest(self, *, noted: bool = False) -> BTree:
        """Load the newest tree.

        Without the write lock, pass `noted` to require the sidecar file's confirmation, since a meta page is visible
        before it is durable.
        """
        self._tree = None
        meta, note = newest_meta(self._descriptor), self._note()
        if meta.transaction < (committed := max(note.transaction, self._seen)):
            raise DamageError(f"it ends at transaction {meta.transaction}, but {committed} was committed")
        digest = note.digest if note.transaction == meta.transaction else None
        if noted and digest is None:
            raise DamageError(f"transaction {meta.transaction} is not noted")
        tree = self._tree = BTree(self._descriptor, meta, digest)
        self._seen = tree.transaction
        return tree

    def _note(self) -> CatalogNote:
        """Read the catalog's sidecar file. A damaged one is ignored, and the next commit rewrites it."""
        with suppress(CorruptionError):
            return CatalogNote.read(self._path.parent)
        return CatalogNote()

    @contextmanager
    def _writers_kept_out(self, *, shared: bool) -> Iterator[None]:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    @classmethod
    def _close_environment(
        cls, opened: list[lmdb.Environment], close_file: Callable[[], None], key: tuple[int, int], _: object = None
    ) -> None:
        """Close an environment.

        This uses no global name, since it may run after an exiting Python has cleared the modules.
        """
        try:
            while opened:
                opened.pop().close()
            close_file()
        finally:
            del cls._watchers[key]
            cls._closed.pop(key).set()

    @classmethod
    def _pause(cls) -> None:
        """Before a fork: no thread may be inside LMDB when the child is copied."""
        cls._opening.acquire()
        for key, closed in cls._closed.copy().items():
            if catalog := cls._shared.get(key):
                catalog._turn.acquire()
                cls._paused.append(catalog)
            else:
                closed.wait()

    @classmethod
    def _resume(cls) -> None:
        while cls._paused:
            cls._paused.pop()._turn.release()
        cls._opening.release()

    @classmethod
    def _disown(cls) -> None:
        """In the child: close the inherited environments, so that it can open its own."""
        for catalog in cls._paused:
            catalog._close()
        cls._shared.clear()
        cls._resume()

    def _translate(self, error: Exception) -> Exception:
        if isinstance(error, DamageError | lmdb.CorruptedError | lmdb.InvalidError | lmdb.PageNotFoundError):
            return CorruptionError(f"the catalog {self._path} is damaged: {error}")
        return InputOutputError(f"cannot use the catalog {self._path}: {error}")


os.register_at_fork(before=Catalog._pause, after_in_parent=Catalog._resume, after_in_child=Catalog._disown)
