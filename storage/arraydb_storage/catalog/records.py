"""The catalog's records: names, versions and the chunk index.

    N folded name, 0, name                          -> a `Head`
    V identity, number                              -> the `Version`, as JSON
    C identity, base, part, chunk key, ~number      -> the `Chunk`, as JSON
    D identity                                      -> nothing: dropped, its files not yet deleted
    T                                               -> the number of the last transaction; see btree.py

A commit adds entries only for the chunks that it changed. Numbers in keys are big-endian, and inverted in the index,
so one seek finds the newest entry at or before a version.
"""

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple, Protocol, TypeVar

from ..errors import CorruptionError
from ..grid import Key
from ..segments.commit_record import Commit
from ..segments.index_entry import Chunk
from ..segments.version import Version
from .sidecar_files import HeadNote

T = TypeVar("T")
_NUMBER = struct.Struct(">Q")
_HEAD = struct.Struct(">32sQQ")
_LAST = (1 << 64) - 1


class Head(NamedTuple):
    """The record of a name: which array it means, and that array's range of versions."""

    identity: str
    latest: int
    oldest: int
    """Earlier versions are discarded. Their records stay for as long as a reader holds a lease."""


def chunk_key(part: int, key: Key) -> bytes:
    return struct.pack(f">H{len(key)}Q", part, *key)


def split_chunk_key(key: bytes) -> tuple[int, Key]:
    part, *position = struct.unpack(f">H{len(key) // 8}Q", key)
    return part, tuple(position)


def _name_key(name: str) -> bytes:
    return f"N{name.casefold()}\0{name}".encode()


def _version_key(identity: str, number: int) -> bytes:
    return f"V{identity}".encode() + _NUMBER.pack(number)


def _index_prefix(version: Version) -> bytes:
    return f"C{version.identity}".encode() + _NUMBER.pack(version.base)


def _inverted(number: int) -> bytes:
    return _NUMBER.pack(_LAST - number)


def _number_of(entry_key: bytes) -> int:
    return _LAST - int.from_bytes(entry_key[-_NUMBER.size :], "big")


class Tree(Protocol):
    """Values in the order of their keys."""

    def get(self, key: bytes) -> bytes | None: ...

    def has(self, key: bytes) -> bool: ...

    def scan(self, start: bytes) -> Iterator[tuple[bytes, bytes]]: ...

    def verify(self) -> None: ...


class Records(Protocol):
    """A catalog, as its readers use it."""

    def run(self, work: Callable[["Transaction"], T]) -> T: ...


class Transaction:
    """The catalog's records as they stood when one short transaction began. It does not see its own changes."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.changes: dict[bytes, bytes | None] = {}
        self.notes: dict[str, tuple[HeadNote, bool]] = {}
        """For each array that changed: its new sidecar file, and whether that must be synced because no segment records
        the change.
        """

    def verify(self) -> None:
        self._tree.verify()

    def names(self, like: str | None = None) -> list[str]:
        """Every name, or those that differ from `like` in letter case at most."""
        prefix = b"N" if like is None else f"N{like.casefold()}\0".encode()
        return [key.decode().partition("\0")[2] for key, _ in self._scan(prefix)]

    def head(self, name: str) -> Head | None:
        if (data := self._tree.get(_name_key(name))) is None:
            return None
        identity, latest, oldest = _HEAD.unpack(data)
        return Head(identity.decode(), latest, oldest)

    def heads(self) -> dict[str, Head]:
        return {name: head for name in self.names() if (head := self.head(name))}

    def set_head(self, name: str, head: Head | None, *, recorded: bool = False) -> None:
        """Set or delete a name. `recorded` says that a segment's commit record holds the same change."""
        self.changes[_name_key(name)] = head and _HEAD.pack(head.identity.encode(), head.latest, head.oldest)
        if head:
            self.notes[head.identity] = HeadNote(head.latest, head.oldest, name), not recorded

    def discard(self, name: str, identity: str, keep: int | None) -> int | None:
        """Discard all but `keep` versions, and return the oldest that is left.

        Return `None` if the name now means another array.
        """
        head = self.head(name)
        if head is None or head.identity != identity:
            return None
        if keep is not None and head.latest - keep >= head.oldest:
            self.set_head(name, head := head._replace(oldest=head.latest - keep + 1))
        return head.oldest

    def version(self, name: str, identity: str, number: int) -> Version:
        if (data := self._tree.get(_version_key(identity, number))) is None:
            raise CorruptionError(f"the catalog has lost version {number} of '{name}'")
        return Version.decode(data, name)

    def versions(self, name: str, identity: str) -> list[Version]:
        """Return all recorded versions, including discarded ones that a reader still uses."""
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
        """Return a part's chunks in row-major order.

        Other versions' entries are skipped by seeking, so their number does not matter.
        """
        self._check_recorded(version)
        layout = struct.Struct(f">2x{order}Q")
        chunks = ((key, Chunk.decode(data)) for key, data in self._entries(version, chunk_key(part, ())))
        return {layout.unpack(key): chunk for key, chunk in chunks if chunk.population}

    def whole(self, version: Version) -> Commit:
        """Return the version with the entries of all its chunks, whichever version wrote them."""
        self._check_recorded(version)
        return Commit(version, {key: data for key, data in self._entries(version) if Chunk.decode(data).population})

    def history(self, name: str, head: Head) -> list[Commit]:
        """The oldest version whole, then each later one with the entries that it wrote."""
        oldest, *later = (self.version(name, head.identity, n) for n in range(head.oldest, head.latest + 1))
        written: dict[int, dict[bytes, bytes]] = {version.number: {} for version in later}
        for key, data in self._scan(f"C{head.identity}".encode()):
            if (entries := written.get(_number_of(key))) is not None:
                entries[key[len(_index_prefix(oldest)) : -_NUMBER.size]] = data
        return [self.whole(oldest), *(Commit(version, written[version.number]) for version in later)]

    def add(self, version: Version, entries: Mapping[bytes, bytes], oldest: int) -> None:
        self.set_head(version.name, Head(version.identity, version.number, oldest), recorded=True)
        self.changes[_version_key(version.identity, version.number)] = version.encode()
        prefix, number = _index_prefix(version), _inverted(version.number)
        self.changes.update({prefix + key + number: entry for key, entry in entries.items()})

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
                first = bisect_left(readers, _number_of(key))
                if first < unserved:
                    used.append((key, Chunk.decode(data)))
                else:
                    dead.append(key)
                unserved = first
            while used and not used[-1][1].population:  # Nothing older is left for the erasure to hide.
                dead.append(used.pop()[0])
            left += [chunk for _, chunk in used]
        self.changes.update(dict.fromkeys(dead))
        return left

    def drop(self, name: str) -> None:
        """Free the name. The records stay for readers that hold a lease, until `forget`."""
        if head := self.head(name):
            self.set_head(name, None)
            self.changes[f"D{head.identity}".encode()] = b""
            self.notes[head.identity] = HeadNote(head.latest, head.oldest, ""), True

    def dropped(self) -> list[str]:
        return [key[1:].decode() for key, _ in self._scan(b"D")]

    def is_recorded(self, identity: str, number: int = 0) -> bool:
        """Whether the catalog has that version of the array, or a later one."""
        return next(self._scan(f"V{identity}".encode(), _version_key(identity, number)), None) is not None

    def has_version(self, identity: str, number: int) -> bool:
        return self._tree.has(_version_key(identity, number))

    def forget(self, identity: str) -> None:
        for table in "CVD":
            self.changes.update({key: None for key, _ in self._scan(f"{table}{identity}".encode())})

    def _check_recorded(self, version: Version) -> None:
        """Raise if the version was deleted, so that a reader without a lease does not take its deleted entries for
        empty chunks.
        """
        if not self.has_version(version.identity, version.number):
            raise CorruptionError(f"the catalog has lost version {version.number} of '{version.name}'")

    def _entries(self, version: Version, part: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The newest entry of each chunk at or before a version."""
        index, newest = _index_prefix(version), _inverted(version.number)
        prefix, served = index + part, b""
        records = self._scan(prefix)
        while record := next(records, None):
            key, data = record
            own = key[: -_NUMBER.size]
            if own == served:
                records = self._scan(prefix, own + _inverted(0))
            elif key < own + newest:
                records = self._scan(prefix, own + newest)
            else:
                served = own
                yield own[len(index) :], data

    def _scan(self, prefix: bytes, start: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
        return takewhile(lambda record: record[0].startswith(prefix), self._tree.scan(start or prefix))
