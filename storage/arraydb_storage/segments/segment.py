"""Reading and writing segments. A segment is the file that holds all the chunks and labels of one commit.

    segment  = header, streams, map, record
    header   = "ADBSEGMT", and the map's offset, length and checksum; padded to 64 bytes
    map      = for each surviving range: its address, its length, and its offset in this file
    record   = bytes, their length, their checksum, "ADBCOMMT"

Everything refers to bytes by their address, which is the offset at which they were first written and never changes.
A new segment has no map. Compacting one replaces the file by a shorter one with a map, in one rename, so no index
entry, cached page or open snapshot has to learn of it. The record repeats what the commit told the catalog. Numbers
are little-endian and of 8 bytes, and checksums are XXH3-64.
"""

import os
import shutil
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from ..errors import CorruptionError, io_errors
from ..schema.values import Values
from ..system.files import FileLock, advise_reading, read_into, start_writing, sync, sync_folder, write_at

Range = tuple[int, int]
"""An address and a length."""

_HEADER = struct.Struct("<8sQQQ32x")
_TRAILER = struct.Struct("<QQ8s")
_OPENING, _CLOSING = b"ADBSEGMT", b"ADBCOMMT"
UNMAPPED = _HEADER.pack(_OPENING, 0, 0, 0)
_COPIED_BYTES = 1 << 18


class SegmentFile(Protocol):
    """The bytes of a segment, on a disk or in a bucket."""

    @property
    def size(self) -> int: ...

    def read(self, length: int, offset: int) -> bytes: ...

    def read_into(self, into: memoryview, offset: int) -> bool: ...

    def prefetch(self, start: int, stop: int) -> None: ...


class _LocalFile(NamedTuple):
    descriptor: int

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, length: int, offset: int) -> bytes:
        return os.pread(self.descriptor, length, offset)

    def read_into(self, into: memoryview, offset: int) -> bool:
        return read_into(self.descriptor, into, offset)

    def prefetch(self, start: int, stop: int) -> None:
        advise_reading(self.descriptor, start, stop - start)


class SegmentPath(str):
    """Where a segment lies. A subclass may open it elsewhere than on a disk."""

    __slots__ = ()
    is_remote = False

    @contextmanager
    def open(self) -> Iterator["SegmentReader"]:
        with io_errors(f"read {self}"):
            try:
                descriptor = os.open(self, os.O_RDONLY)
            except FileNotFoundError:
                raise CorruptionError(f"segment {self} is missing") from None
            try:
                yield SegmentReader(self, _LocalFile(descriptor), os.pread(descriptor, _HEADER.size, 0))
            finally:
                os.close(descriptor)

    def copy_to(self, path: str) -> None:
        shutil.copyfile(self, path)


class SegmentFolder(str):
    """Where the segments of an array lie."""

    __slots__ = ()
    is_remote = False

    def segment(self, name: str) -> SegmentPath:
        return SegmentPath(f"{self}/{name}.seg")


def segment_path(folder: Path | str, segment: str) -> SegmentPath:
    return SegmentFolder(folder).segment(segment)


def joined(ranges: Iterable[Range]) -> list[Range]:
    """Merge consecutive ranges that touch, keeping their order."""
    found: list[Range] = []
    for address, length in ranges:
        if found and sum(found[-1]) == address:
            found[-1] = found[-1][0], found[-1][1] + length
        else:
            found.append((address, length))
    return found


@lru_cache(64)
def _known_map(header: bytes) -> list[list[int]]:
    """Return the cache entry for a header's map. The header holds the map's checksum, so it identifies the map."""
    return []


class SegmentReader:
    """An open segment. Whatever is wrong with it is a `CorruptionError`."""

    def __init__(self, path: str, file: SegmentFile, header: bytes) -> None:
        self._path, self._file, self.header = path, file, header
        if len(self.header) < _HEADER.size:
            raise self.fault("is cut short")
        self._map = None if self.header == UNMAPPED else _known_map(self.header) or self._load_map()

    def fault(self, problem: str) -> CorruptionError:
        return CorruptionError(f"segment {self._path} {problem}")

    def read(self, into: Values, address: int) -> Values:
        offset = self._offset(address, into.nbytes)
        if offset >> 62 or not self._file.read_into(into.data.cast("B"), offset):
            raise self.fault("is cut short")
        return into

    def advise(self, address: int, length: int) -> None:
        self._file.prefetch(start := self._offset(address, 0), start + length)

    def record(self) -> bytes:
        """Return the commit record.

        This also verifies the map, which may have been cached from another file with the same header.
        """
        if self._map is not None:
            self._load_map()
        end = self._file.size - _TRAILER.size
        length, checksum, closing = _TRAILER.unpack(self._file.read(_TRAILER.size, end))
        if closing != _CLOSING:
            raise self.fault("is cut short")
        return self._verified(end - length, length, checksum, "commit record")

    def stream_bytes(self) -> int:
        """Return the bytes that streams take in the file, whether or not they are still used."""
        if self._map is not None:
            return sum(self._map[1])
        return self._file.size - _HEADER.size - len(self.record()) - _TRAILER.size

    def _offset(self, address: int, length: int) -> int:
        if self._map is None:
            return address
        addresses, lengths, offsets = self._map
        at = bisect_right(addresses, address) - 1
        if at < 0 or address + length > addresses[at] + lengths[at]:
            raise self.fault(f"has lost the data at address {address}")
        return offsets[at] + address - addresses[at]

    def _load_map(self) -> list[list[int]]:
        opening, offset, length, checksum = _HEADER.unpack(self.header)
        if opening != _OPENING:
            raise self.fault("has a damaged header")
        known = _known_map(self.header)
        known[:] = np.frombuffer(self._verified(offset, length, checksum, "map"), "<u8").reshape(-1, 3).T.tolist()
        return known

    def _verified(self, offset: int, length: int, checksum: int, what: str) -> bytes:
        inside = 0 <= offset <= self._file.size - length
        if not inside or xxh3_64_intdigest(data := self._file.read(length, offset)) != checksum:
            raise self.fault(f"fails the checksum of its {what}")
        return data


class SegmentWriter:
    """A segment under construction. It stays locked, so one that is found unlocked was abandoned."""

    def __init__(self, staging: Path) -> None:
        self.name = os.urandom(16).hex()
        self.path = Path(segment_path(staging, self.name))
        with FileLock(staging, shared=True):  # Keeps a clean-up away between creating the file and locking it.
            self._file = FileLock(self.path, create=True)
        self._end = _HEADER.size
        self._map: list[tuple[int, int, int]] = []
        self._allocating = threading.Lock()

    def append(self, data: memoryview | bytes) -> int:
        """Write at the end, and return the address. Threads may append at once."""
        with self._allocating:
            address = self._end
            self._end += len(data)
        with io_errors(f"write to {self.path.parent.parent}"):
            write_at(self._file.descriptor, data, address)
            if len(data) >= _COPIED_BYTES:
                start_writing(self._file.descriptor, address, len(data))
        return address

    def publish(self, record: bytes, folder: Path) -> None:
        """Append the commit record, and move the segment durably into `folder`."""
        self._seal(UNMAPPED, record)
        self.path = self.path.rename(segment_path(folder, self.name))
        sync_folder(folder)

    @classmethod
    @contextmanager
    def replacing(cls, path: Path, record: bytes, staging: Path) -> Iterator["SegmentWriter"]:
        """Yield a new segment into which the block copies the live data. It then replaces the file at `path`."""
        new = cls(staging)
        try:
            yield new
            table = np.array(new._map, "<u8").tobytes()
            new._seal(_HEADER.pack(_OPENING, new.append(table), len(table), xxh3_64_intdigest(table)), record)
            new.path.rename(path)
            sync_folder(path.parent)
        finally:
            new.close(keep=False)

    def copy(self, old: SegmentReader, live: Iterable[Range]) -> None:
        """Copy all the ranges that are to survive compaction. They keep their addresses."""
        buffer = np.empty(_COPIED_BYTES, np.uint8)
        for address, length in joined(sorted(live)):
            self._map.append((address, length, self._end))
            for done in range(0, length, buffer.size):
                self.append(old.read(buffer[: length - done], address + done).data)

    def close(self, *, keep: bool) -> None:
        if not keep and self._file.descriptor >= 0:  # In a forked child, the file is still the parent's.
            with suppress(OSError):  # VACUUM will find it, and the error that matters is the one that led here.
                self.path.unlink()
        self._file.release()

    def _seal(self, header: bytes, record: bytes) -> None:
        self.append(record + _TRAILER.pack(len(record), xxh3_64_intdigest(record), _CLOSING))
        write_at(self._file.descriptor, header, 0)
        sync(self._file.descriptor)
