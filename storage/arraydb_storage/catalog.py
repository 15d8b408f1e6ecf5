"""The LMDB environment that holds the catalog, shared safely by threads, processes and forks. See records.py."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, TypeVar
from weakref import WeakValueDictionary, finalize

import lmdb

from .errors import ConflictError, CorruptionError, InputOutputError
from .records import Transaction

T = TypeVar("T")


class Catalog:
    """An LMDB environment. LMDB allows one per file in a process, so `open` shares it."""

    _shared: ClassVar["WeakValueDictionary[tuple[int, int], Catalog]"] = WeakValueDictionary()
    _closed: ClassVar[dict[tuple[int, int], threading.Event]] = {}
    """One for each open environment. A catalog leaves `_shared` a moment before its environment closes."""
    _opening: ClassVar[threading.Lock] = threading.Lock()
    _paused: ClassVar[list["Catalog"]] = []

    @classmethod
    def open(cls, path: Path) -> "Catalog":
        """The environment closes when the last store and snapshot let go of it."""
        with cls._opening:
            status = path.stat()
            key = status.st_dev, status.st_ino
            catalog = cls._shared.get(key)
            if catalog is None:
                if closed := cls._closed.get(key):
                    closed.wait()
                catalog = cls._shared[key] = cls(path, key)
            return catalog

    def __init__(self, path: Path, key: tuple[int, int]) -> None:
        self._path, self._process = path, os.getpid()
        # Growing the map invalidates open transactions, so they take turns. All are short.
        self._turn = threading.Lock()
        try:
            # A spare transaction keeps its reader slot, which a forked child would free under the parent.
            self._environment = lmdb.open(
                str(path), subdir=False, map_size=1 << 24, mode=0o666, max_spare_txns=0, lib_version=0
            )
            self._environment.reader_check()
        except lmdb.Error as error:
            raise self._translate(error) from error
        self._closed[key] = threading.Event()
        self._close = finalize(self, self._close_environment, self._environment, key)
        self._close.atexit = False  # Daemon threads may still be inside a transaction.
        try:
            if path.stat().st_size < self._extent():
                self.run(lambda _: os.truncate(path, max(path.stat().st_size, self._extent())), write=True)
        except BaseException:
            self._close()
            raise

    def run(self, work: Callable[[Transaction], T], *, write: bool = False) -> T:
        """Do `work` in one transaction, again if the map had to grow."""
        if os.getpid() != self._process:
            raise ConflictError("a connection cannot be used after a fork; connect again in the child process")
        with self._turn:
            while True:
                try:
                    with self._environment.begin(write=write) as inner:
                        return work(Transaction(inner))
                except lmdb.MapFullError:
                    self._environment.set_mapsize(2 * self._environment.info()["map_size"])
                except lmdb.MapResizedError:
                    self._environment.set_mapsize(0)
                except lmdb.Error as error:
                    raise self._translate(error) from error

    def _extent(self) -> int:
        """The bytes that pages may occupy. Past the end of a file that was cut, a read is a SIGBUS.

        A sound file can be short too, when its last pages are free. So it is padded, not refused: LMDB reports a page
        of zeros as corrupt.
        """
        return (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]

    @classmethod
    def _close_environment(cls, environment: lmdb.Environment, key: tuple[int, int]) -> None:
        try:
            environment.close()
        finally:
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

    def _translate(self, error: lmdb.Error) -> Exception:
        if isinstance(error, lmdb.CorruptedError | lmdb.InvalidError | lmdb.PageNotFoundError):
            return CorruptionError(f"the catalog {self._path} is damaged: {error}")
        return InputOutputError(f"cannot use the catalog {self._path}: {error}")


os.register_at_fork(before=Catalog._pause, after_in_parent=Catalog._resume, after_in_child=Catalog._disown)
