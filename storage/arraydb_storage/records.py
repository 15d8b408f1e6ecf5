"""The catalog's records: names, versions and the chunk index.

    N folded name, 0, name                          -> a `Head`
    V identity, number                              -> the `Version`, as JSON
    C identity, base, part, chunk key, ~number      -> the `Chunk`, as JSON
    D identity                                      -> nothing: dropped, its files not yet deleted

A commit adds entries only for the chunks that it changed. Numbers in keys are big-endian, and inverted in the index,
so one seek finds the newest entry at or before a version. LMDB has no checksums, so each value ends in an XXH3-64 of
its key and itself.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import lmdb
from xxhash import xxh3_64_digest

from .chunk import Chunk
from .errors import CorruptionError
from .grid import Key
from .version import Version

_NUMBER = struct.Struct(">Q")
_HEAD = struct.Struct(">32sQQ")
_LAST = (1 << 64) - 1


class Head(NamedTuple):
    """What a name stands for."""

    identity: str
    latest: int
    oldest: int
    """Earlier versions are discarded. Their records stay for as long as a reader holds a lease."""


def chunk_key(part: int, key: Key) -> bytes:
    return struct.pack(f">H{len(key)}Q", part, *key)


def _name_key(name: str) -> bytes:
    return f"N{name.casefold()}\0{name}".encode()


def _version_key(identity: str, number: int) -> bytes:
    return f"V{identity}".encode() + _NUMBER.pack(number)


def _index_prefix(version: Version) -> bytes:
    return f"C{version.identity}".encode() + _NUMBER.pack(version.base)


def _inverted(number: int) -> bytes:
    return _NUMBER.pack(_LAST - number)


class Transaction:
    """The catalog's records, as one short LMDB transaction sees them."""

    def __init__(self, inner: lmdb.Transaction) -> None:
        self._inner = inner

    def names(self, like: str | None = None) -> list[str]:
        """Every name, or those that differ from `like` in letter case at most."""
        prefix = b"N" if like is None else f"N{like.casefold()}\0".encode()
        return [key.decode().partition("\0")[2] for key, _ in self._scan(prefix)]

    def head(self, name: str) -> Head | None:
        if (data := self._get(_name_key(name))) is None:
            return None
        identity, latest, oldest = _HEAD.unpack(data)
        return Head(identity.decode(), latest, oldest)

    def set_head(self, name: str, head: Head | None) -> None:
        if head is None:
            self._inner.delete(_name_key(name))
        else:
            self._put(_name_key(name), _HEAD.pack(head.identity.encode(), head.latest, head.oldest))

    def version(self, name: str, identity: str, number: int) -> Version:
        if (data := self._get(_version_key(identity, number))) is None:
            raise CorruptionError(f"the catalog has lost version {number} of '{name}'")
        return Version.decode(data, name)

    def versions(self, name: str, identity: str) -> list[Version]:
        """With those that are discarded but still recorded."""
        return [Version.decode(data, name) for _, data in self._scan(f"V{identity}".encode())]

    def chunks(self, version: Version, part: int, keys: Iterable[Key]) -> dict[Key, Chunk | None]:
        self._check_recorded(version)
        prefix, newest = _index_prefix(version), _inverted(version.number)
        found: dict[Key, Chunk | None] = {}
        for key in keys:
            own = prefix + chunk_key(part, key)
            entry = next(self._scan(own, own + newest), None)
            chunk = entry and Chunk.decode(entry[1])
            found[key] = chunk if chunk and chunk.population else None
        return found

    def all_chunks(self, version: Version, part: int, order: int) -> dict[Key, Chunk]:
        """In row-major order. The entries of other versions are leapt over, so their number does not matter."""
        self._check_recorded(version)
        prefix, newest = _index_prefix(version) + chunk_key(part, ()), _inverted(version.number)
        cursor, layout, found = self._inner.cursor(), struct.Struct(f">{order}Q"), {}
        more = cursor.set_range(prefix)
        while more and (key := bytes(cursor.key())).startswith(prefix):
            own = key[: -_NUMBER.size]
            if key < own + newest:
                more = cursor.set_range(own + newest)
                continue
            if (chunk := Chunk.decode(self._unseal(key, bytes(cursor.value())))).population:
                found[layout.unpack_from(key, len(prefix))] = chunk
            more = cursor.set_range(own + _inverted(0))
        return found

    def add(self, version: Version, entries: Mapping[bytes, bytes], oldest: int) -> None:
        self.set_head(version.name, Head(version.identity, version.number, oldest))
        self._put(_version_key(version.identity, version.number), version.encode())
        prefix, number = _index_prefix(version), _inverted(version.number)
        for key in sorted(entries):  # In order, LMDB fills its pages.
            self._put(prefix + key + number, entries[key])

    def retain(self, identity: str, kept: Sequence[Version]) -> list[Chunk]:
        """Delete all other versions, and the entries that only they use. Returns the entries that are left."""
        keys = {_version_key(identity, version.number) for version in kept}
        dead = [key for key, _ in self._scan(f"V{identity}".encode()) if key not in keys]
        prefix, left = f"C{identity}".encode(), []
        numbers = {base: [each.number for each in group] for base, group in groupby(kept, _index_prefix)}
        for own, entries in groupby(self._scan(prefix), lambda entry: entry[0][: -_NUMBER.size]):
            readers = numbers.get(own[: len(prefix) + _NUMBER.size], [])
            unserved, used = len(readers), []
            for key, data in entries:
                first = bisect_left(readers, _LAST - _NUMBER.unpack(key[len(own) :])[0])
                if first < unserved:
                    used.append((key, Chunk.decode(data)))
                else:
                    dead.append(key)
                unserved = first
            while used and not used[-1][1].population:  # Nothing older is left for the erasure to hide.
                dead.append(used.pop()[0])
            left += [chunk for _, chunk in used]
        for key in dead:
            self._inner.delete(key)
        return left

    def drop(self, name: str) -> None:
        """Free the name. The records stay for readers that hold a lease, until `forget`."""
        if head := self.head(name):
            self.set_head(name, None)
            self._put(f"D{head.identity}".encode(), b"")

    def dropped(self) -> list[str]:
        return [key[1:].decode() for key, _ in self._scan(b"D")]

    def is_recorded(self, identity: str) -> bool:
        return next(self._scan(f"V{identity}".encode()), None) is not None

    def forget(self, identity: str) -> None:
        for table in "CVD":
            prefix, cursor = f"{table}{identity}".encode(), self._inner.cursor()
            while cursor.set_range(prefix) and bytes(cursor.key()).startswith(prefix):
                cursor.delete()

    def _check_recorded(self, version: Version) -> None:
        """A reader without a lease must not take entries that were deleted for chunks that are absent."""
        if not self._inner.cursor().set_key(_version_key(version.identity, version.number)):
            raise CorruptionError(f"the catalog has lost version {version.number} of '{version.name}'")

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
