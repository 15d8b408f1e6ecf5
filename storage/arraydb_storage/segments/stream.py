"""Streams: sequences of fixed-width values in a segment, readable and verified in pieces.

    piece  = 32 KiB of the values, or what is left of them; compressed if it is stored shorter than that
    table  = for each piece: its address, its stored length, and its checksum, seeded with the address

The pieces need not be neighbours, so threads write streams of unknown length at once. A stream of one piece has no
table. A full read of an uncompressed stream hashes once, against the checksum in the catalog.
"""

from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from ..errors import Error
from ..grid import ceil_div
from ..schema.values import Values
from .compression import compress, decompress, header_of, looks_compressible, worthwhile_share
from .segment import Range, SegmentPath, SegmentReader, SegmentWriter, joined

PIECE = 1 << 15
_RUN = 32 * PIECE  # What is rearranged at once stays in the cache.
_ROW_BYTES = 24


class Stream(NamedTuple):
    width: int
    length: int
    """In bytes, uncompressed."""
    checksum: int
    address: int
    """The address of the first piece."""
    stored: int
    """The bytes that the pieces take."""
    table: int
    """The table's address, or 0."""
    seal: int
    """The checksum of the table or, without one, of the piece."""

    @property
    def table_bytes(self) -> int:
        return ceil_div(self.length, PIECE) * _ROW_BYTES if self.table else 0

    def pieces(self, file: SegmentReader, start: int, nbytes: int) -> list[list[int]]:
        """The rows of the table for some bytes. A damaged row fails its piece's checksum, if not the table's."""
        if not self.table:
            return [[self.address, self.stored, self.seal]]
        rows = file.read(np.empty((ceil_div(nbytes, PIECE), 3), "<u8"), self.table + start // PIECE * _ROW_BYTES)
        if nbytes == self.length and xxh3_64_intdigest(rows.data) != self.seal:
            raise self.mismatch(file)
        found: list[list[int]] = rows.tolist()
        return found

    def ranges(self, file: SegmentReader) -> list[Range]:
        """Return all the byte ranges that the stream occupies in its segment."""
        pieces = [(address, stored) for address, stored, _ in self.pieces(file, 0, self.length)]
        return joined([*pieces, (self.table, self.table_bytes)] if self.table else pieces)

    def mismatch(self, file: SegmentReader) -> Error:
        return file.fault(f"fails its checksum in the data at address {self.address}")


class StreamPage(NamedTuple):
    """A run of whole pieces of a stream: a buffer pool page, and all that a reader needs to fetch it."""

    path: SegmentPath
    stream: Stream
    start: int
    nbytes: int

    @classmethod
    def covering(cls, path: SegmentPath, stream: Stream, start: int, stop: int) -> "StreamPage":
        start = start // PIECE * PIECE
        return cls(path, stream, start, min(stream.length, ceil_div(stop, PIECE) * PIECE) - start)

    def load(self, frame: Values) -> int:
        stream = self.stream
        if self.path.is_remote:  # Otherwise the pieces would wait for the table.
            self.prefetch()
        with self.path.open() as file:
            if self._skips_table and xxh3_64_intdigest(file.read(frame, stream.address).data) == stream.checksum:
                return self.nbytes
            rows = stream.pieces(file, self.start, self.nbytes)
            total, done = sum([stored for _, stored, _ in rows]), 0
            if total > self.nbytes:
                raise stream.mismatch(file)
            data = frame if total == self.nbytes else np.empty(total, np.uint8)
            adjacent = sum(rows[-1][:2]) - rows[0][0] == total  # The usual case, which needs no loop over the rows.
            for address, length in [(rows[0][0], total)] if adjacent else joined([(at, n) for at, n, _ in rows]):
                done += file.read(data[done : done + length], address).size
            if self.nbytes == stream.length == total:
                if xxh3_64_intdigest(frame.data) != stream.checksum:
                    raise stream.mismatch(file)
                return total
            view, done, pieces = data.data, 0, list[memoryview]()
            for address, stored, checksum in rows:
                pieces.append(view[done : (done := done + stored)])
                if xxh3_64_intdigest(pieces[-1], address) != checksum:
                    raise stream.mismatch(file)
            if data is not frame:
                try:
                    for at in range(0, self.nbytes, _RUN):
                        _decode(pieces[at // PIECE : (at + _RUN) // PIECE], stream.width, frame[at : at + _RUN])
                except ValueError as error:
                    raise file.fault(f"has malformed data at address {stream.address}") from error
            return total

    @property
    def _skips_table(self) -> bool:
        """Whether to try a whole, uncompressed stream as one range first, which saves a request if it is one."""
        return self.path.is_remote and self.nbytes == self.stream.length == self.stream.stored

    def prefetch(self) -> None:
        """Start reading the pieces and their table.

        The range is guessed from equal, adjacent pieces, since reading the table would block.
        """
        stream = self.stream
        start, nbytes = (each * stream.stored // stream.length for each in (self.start, self.nbytes))
        with suppress(Error), self.path.open() as file:  # The read itself reports any failure.
            table = [(stream.table, stream.table_bytes)] if stream.table and not self._skips_table else []
            for address, length in joined([(stream.address + start, max(1, nbytes)), *table]):
                file.advise(address, length)


def _decode(pieces: list[memoryview], width: int, into: Values) -> None:
    """Turn verified pieces into values. Neighbours that are stored in the same way are decoded together."""

    def form(number: int) -> tuple[int, bytes | None]:
        size = min(PIECE, into.size - number * PIECE)
        return size, header_of(pieces[number], width) if len(pieces[number]) < size else None

    for (_, header), group in groupby(range(len(pieces)), form):
        numbers = list(group)
        if header is None:
            for number in numbers:
                into[number * PIECE : (number + 1) * PIECE] = pieces[number]
        else:
            start, stop = numbers[0], numbers[-1] + 1
            decompress(pieces[start:stop], width, into[start * PIECE : stop * PIECE])


class StreamWriter:
    """Takes a stream's values in order, in runs of any size."""

    def __init__(self, segment: SegmentWriter, dtype: np.dtype[Any], *, compressing: bool) -> None:
        self._segment, self._dtype, self._compressing = segment, dtype, compressing
        self._length = 0
        self._whole = xxh3_64()
        self._rows: list[tuple[int, int, int]] = []
        self._unwritten = bytearray()

    def append(self, values: Values, *, last: bool = False) -> None:
        """Saying that these are the `last` values keeps the final, short piece beside the others."""
        data = np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8)
        self._whole.update(data.data)
        self._length += data.size
        if self._unwritten:
            room = PIECE - len(self._unwritten)
            self._unwritten += data[:room].data
            if len(self._unwritten) < PIECE:
                return
            self._write(np.frombuffer(self._unwritten, np.uint8))
            data = data[room:]
        ready = data.size if last else data.size // PIECE * PIECE
        self._write(data[:ready])
        self._unwritten = bytearray(data[ready:].data)

    def repeat(self, value: object, count: int) -> None:
        for done in range(0, count, 2 * PIECE):
            self.append(np.full(min(2 * PIECE, count - done), value, self._dtype))

    def finish(self) -> Stream:
        self._write(np.frombuffer(self._unwritten, np.uint8))
        address, _, seal = self._rows[0]
        table = 0
        if len(self._rows) > 1:
            rows = np.array(self._rows, "<u8").tobytes()
            table, seal = self._segment.append(rows), xxh3_64_intdigest(rows)
        stored = sum(length for _, length, _ in self._rows)
        return Stream(self._dtype.itemsize, self._length, self._whole.intdigest(), address, stored, table, seal)

    def _write(self, data: Values) -> None:
        if not data.size:
            return
        width, share, view = self._dtype.itemsize, worthwhile_share(self._dtype), data.data
        pieces: list[Any] = [view[at : at + PIECE] for at in range(0, data.size, PIECE)]
        if self._compressing and looks_compressible(data, width, share):
            runs = (data[at : at + _RUN] for at in range(0, data.size, _RUN))
            parts = (part for run in runs for part in np.split(run, [run.size // PIECE * PIECE]) if part.size)
            rows = (part.reshape(-1, min(PIECE, part.size)) for part in parts)
            packed: list[Any] = [each for some in rows for each in compress(some, width, share)]
            pieces = [new if len(new) <= share * len(old) else old for new, old in zip(packed, pieces, strict=True)]
            view = memoryview(b"".join(pieces))
        address = self._segment.append(view)
        for piece in pieces:
            self._rows.append((address, len(piece), xxh3_64_intdigest(piece, address)))
            address += len(piece)
