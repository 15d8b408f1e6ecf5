"""The catalog: names, versions and the chunk index, in LMDB.

    N folded name, 0, name                                    -> identity, latest version number
    V identity, number                                        -> the `Version`, as JSON
    C identity, base, part, attribute, chunk key, ~number     -> an `Entry`
    D identity                                                -> nothing: dropped, its files not yet deleted

A commit adds entries only for the chunks that it changed. Numbers in keys are big-endian, and inverted in the index,
so one seek finds the newest entry at or before a version. LMDB has no checksums, so each value ends in an XXH3-64 of
its key and itself.
"""

import json
import os
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from weakref import WeakValueDictionary, finalize

import lmdb
from xxhash import xxh3_64_digest

from .errors import ConflictError, CorruptionError, DataError, InputOutputError
from .grid import Key
from .schema import Schema
from .segment import Entry

T = TypeVar("T")
_NUMBER = struct.Struct(">Q")
_LAST = (1 << 64) - 1


@dataclass(frozen=True)
class Version:
    """One state of an array, or of a model, whose parts are arrays."""

    name: str
    kind: str
    identity: str
    """Names the folder of its segments. A name that is dropped and created again has a new identity."""
    number: int
    base: int
    """The last version that replaced everything. Index entries from before it do not apply."""
    committed: float
    parts: Mapping[str, Schema]
    present: Mapping[str, int]
    """For each part, how many cells are not empty."""
    metadata: Mapping[str, Any]

    def encode(self) -> bytes:
        parts = {name: schema.to_json() for name, schema in self.parts.items()}
        try:
            return json.dumps({**vars(self), "parts": parts}).encode()
        except (TypeError, ValueError) as error:
            raise DataError(f"the schema and metadata of '{self.name}' must be plain JSON values: {error}") from error

    @classmethod
    def decode(cls, data: bytes) -> "Version":
        fields = json.loads(data)
        return cls(**{**fields, "parts": {name: Schema.from_json(part) for name, part in fields["parts"].items()}})


def column_key(part: int, attribute: int, chunk: Key) -> bytes:
    return struct.pack(f">HH{len(chunk)}Q", part, attribute, *chunk)


def _name_key(name: str) -> bytes:
    return f"N{name.casefold()}\0{name}".encode()


def _version_key(identity: str, number: int) -> bytes:
    return f"V{identity}".encode() + _NUMBER.pack(number)


def _index_key(version: Version, column: bytes) -> bytes:
    return f"C{version.identity}".encode() + _NUMBER.pack(version.base) + column + _NUMBER.pack(_LAST - version.number)


class Transaction:
    """The catalog's records, as one short LMDB transaction sees them."""

    def __init__(self, inner: lmdb.Transaction) -> None:
        self._inner = inner

    def names(self, like: str | None = None) -> list[str]:
        """Every name, or those that differ from `like` in letter case at most."""
        prefix = b"N" if like is None else f"N{like.casefold()}\0".encode()
        return [key.decode().partition("\0")[2] for key, _ in self._scan(prefix)]

    def latest(self, name: str) -> Version | None:
        head = self._get(_name_key(name))
        if head is None:
            return None
        identity, number = json.loads(head)
        if (version := self.version(identity, number)) is None:
            raise CorruptionError(f"the catalog has lost version {number} of '{name}'")
        return version

    def version(self, identity: str, number: int) -> Version | None:
        data = self._get(_version_key(identity, number))
        return None if data is None else Version.decode(data)

    def versions(self, identity: str) -> list[Version]:
        return [Version.decode(data) for _, data in self._scan(f"V{identity}".encode())]

    def entry(self, version: Version, column: bytes) -> Entry | None:
        key = _index_key(version, column)
        found = next(self._scan(key[: -_NUMBER.size], key), None)
        return None if found is None else Entry.unpack(found[1])

    def add(self, version: Version, entries: Mapping[bytes, Entry]) -> None:
        self._put(_name_key(version.name), json.dumps([version.identity, version.number]).encode())
        self._put(_version_key(version.identity, version.number), version.encode())
        for column, entry in entries.items():
            self._put(_index_key(version, column), entry.pack())

    def drop(self, version: Version) -> None:
        """Free the name. The records stay for readers that hold a lease, until `forget`."""
        self._inner.delete(_name_key(version.name))
        self._put(f"D{version.identity}".encode(), b"")

    def dropped(self) -> list[str]:
        return [key[1:].decode() for key, _ in self._scan(b"D")]

    def forget(self, identity: str) -> None:
        for table in "CVD":
            prefix, cursor = f"{table}{identity}".encode(), self._inner.cursor()
            while cursor.set_range(prefix) and bytes(cursor.key()).startswith(prefix):
                cursor.delete()

    def _put(self, key: bytes, value: bytes) -> None:
        self._inner.put(key, value + xxh3_64_digest(key + value))

    def _get(self, key: bytes) -> bytes | None:
        sealed = self._inner.get(key)
        return None if sealed is None else self._unseal(key, bytes(sealed))

    def _scan(self, prefix: bytes, start: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._inner.cursor()
        found = cursor.set_range(start or prefix)
        while found and (key := bytes(cursor.key())).startswith(prefix):
            yield key, self._unseal(key, bytes(cursor.value()))
            found = cursor.next()

    @staticmethod
    def _unseal(key: bytes, sealed: bytes) -> bytes:
        if xxh3_64_digest(key + sealed[:-8]) != sealed[-8:]:
            raise CorruptionError("a catalog record fails its checksum")
        return sealed[:-8]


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
