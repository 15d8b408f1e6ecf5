"""Segments: immutable files that hold the chunks of one commit.

    segment  = column* record
    column   = bytes, then an 8-byte checksum for each 32 KiB piece of them; padded to 64 bytes
    record   = bytes, their length (8 bytes), their checksum (8 bytes), "ADBCOMMT"

A column is one attribute of one chunk. Its `Entry`, kept in the catalog, has a checksum of the whole, so a full read
hashes once, while the pieces let a small memory limit read and verify a part. The record repeats what the commit told
the catalog. Numbers are little-endian, and checksums are XXH3-64; a piece's is seeded with its offset in the file.

Only dense, uncompressed columns are written; `encoding` and `codec` name them, and a reader refuses any other.
"""

import os
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from .errors import CorruptionError, io_errors
from .files import FileLock, advise_reading, opened, read_at, sync_folder, write_at
from .grid import ceil_div
from .values import Values, sum_of_squares

PIECE = 1 << 15
DENSE = UNCOMPRESSED = 0
_ENTRY = struct.Struct("<16sQQQQdBB")


class Entry(NamedTuple):
    """Where a column lies, and what is known of it without reading it."""

    segment: bytes
    offset: int
    length: int
    checksum: int
    present: int
    """How many of the chunk's cells are not empty."""
    sum_of_squares: float
    encoding: int = DENSE
    codec: int = UNCOMPRESSED

    def pack(self) -> bytes:
        return _ENTRY.pack(*self)

    @classmethod
    def unpack(cls, data: bytes) -> "Entry":
        entry = cls(*_ENTRY.unpack(data))
        if (entry.encoding, entry.codec) != (DENSE, UNCOMPRESSED):
            raise CorruptionError(f"a chunk has the unknown encoding {entry.encoding} or codec {entry.codec}")
        return entry


def segment_path(folder: Path, segment: bytes) -> Path:
    return folder / f"{segment.hex()}.seg"


class ColumnPage(NamedTuple):
    """A run of whole pieces of a column: a buffer pool page, and all that a reader needs to fetch it."""

    path: str
    offset: int
    length: int
    checksum: int
    start: int
    nbytes: int

    @classmethod
    def covering(cls, folder: Path, entry: Entry, start: int, stop: int) -> "ColumnPage":
        start = start // PIECE * PIECE
        stop = min(entry.length, ceil_div(stop, PIECE) * PIECE)
        path = str(segment_path(folder, entry.segment))
        return cls(path, entry.offset, entry.length, entry.checksum, start, stop - start)

    def load(self, frame: Values) -> int:
        with io_errors(f"read {self.path}"):
            try:
                with opened(self.path) as file:
                    fault = self._read(file, frame)
            except FileNotFoundError:
                fault = "is missing"
        if fault:
            raise CorruptionError(f"segment {self.path} {fault}")
        return self.nbytes

    def _read(self, file: int, frame: Values) -> str | None:
        first = self.offset + self.start
        if not read_at(file, frame, first):
            return "is cut short"
        data = frame.data
        if self.nbytes == self.length:
            intact = xxh3_64_intdigest(data) == self.checksum
        else:
            stored = np.empty(ceil_div(self.nbytes, PIECE), "<u8")
            if not read_at(file, stored, self.offset + self.length + self.start // PIECE * 8):
                return "is cut short"
            found = [xxh3_64_intdigest(data[at : at + PIECE], first + at) for at in range(0, self.nbytes, PIECE)]
            intact = found == stored.tolist()
        return None if intact else f"fails its checksum in the chunk at byte {self.offset}"

    def prefetch(self) -> None:
        with suppress(OSError), opened(self.path) as file:  # The read itself reports any failure.
            advise_reading(file, self.offset + self.start, self.nbytes)


class SegmentWriter:
    """A segment under construction. It stays locked, so one that is found unlocked was abandoned."""

    def __init__(self, staging: Path) -> None:
        self.name = os.urandom(16)
        self.path = segment_path(staging, self.name)
        with FileLock(staging, shared=True):  # Keeps a clean-up away between creating the file and locking it.
            self._file = FileLock(self.path, create=True)
        self._end = 0
        self._allocating = threading.Lock()

    def column(self, length: int) -> "ColumnWriter":
        """Set aside room for a column. Threads may fill different columns at once."""
        with self._allocating:
            offset = self._end
            self._end += ceil_div(length + 8 * ceil_div(length, PIECE), 64) * 64
        return ColumnWriter(self, offset, length)

    def write(self, data: memoryview | bytes, offset: int) -> None:
        with io_errors(f"write to {self.path.parent.parent}"):
            write_at(self._file.descriptor, data, offset)

    def publish(self, record: bytes, folder: Path) -> None:
        """Append the commit record, and move the segment durably into `folder`."""
        self.write(record + struct.pack("<QQ8s", len(record), xxh3_64_intdigest(record), b"ADBCOMMT"), self._end)
        os.fsync(self._file.descriptor)
        self.path = self.path.rename(segment_path(folder, self.name))
        sync_folder(folder)

    def close(self, *, keep: bool) -> None:
        if not keep:
            self.path.unlink(missing_ok=True)
        self._file.release()


class ColumnWriter:
    """Takes a column's values in order, in runs of any size."""

    def __init__(self, segment: SegmentWriter, offset: int, length: int) -> None:
        self._segment, self._offset, self._length = segment, offset, length
        self._written = 0
        self._whole = xxh3_64()
        self._piece = xxh3_64(seed=offset)
        self._pieces: list[int] = []
        self._sum_of_squares = 0.0

    def append(self, values: Values) -> None:
        values = np.ascontiguousarray(values).reshape(-1)
        data = values.view(np.uint8).data
        self._segment.write(data, self._offset + self._written)
        self._whole.update(data)
        self._sum_of_squares += sum_of_squares(values)
        while data:
            count = min(len(data), PIECE - self._written % PIECE)
            self._piece.update(data[:count])
            data = data[count:]
            self._written += count
            if self._written % PIECE == 0 or self._written == self._length:
                self._pieces.append(self._piece.intdigest())
                self._piece = xxh3_64(seed=self._offset + self._written)

    def finish(self, present: int) -> Entry:
        assert self._written == self._length
        self._segment.write(np.array(self._pieces, "<u8").tobytes(), self._offset + self._length)
        checksum = self._whole.intdigest()
        return Entry(self._segment.name, self._offset, self._length, checksum, present, self._sum_of_squares)
