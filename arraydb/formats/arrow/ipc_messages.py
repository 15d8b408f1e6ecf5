"""Parsing Arrow IPC messages, to measure a file's batches and to decompress those that are too large for memory.

pyarrow reads and decompresses a batch whole, and cannot say beforehand how large it will be. It can slice a batch of an
uncompressed file that is mapped into memory. So this module reads just enough of the format to make such a file. A
message is a FlatBuffers table followed by a body; see Message.fbs and File.fbs in Arrow's specification.
"""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import pyarrow as pa

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError

MAGIC = b"ARROW1"
_CONTINUATION = b"\xff" * 4
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_CODECS = ("lz4", "zstd")
_PIECE_BYTES = 1 << 20
# The numbers of the fields that are used, by table.
_MESSAGE_TYPE, _MESSAGE_HEADER, _MESSAGE_BODY_LENGTH = 1, 2, 3
_DICTIONARY_DATA = 1
_BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 3
_COMPRESSION_CODEC = 0
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
_BUFFER, _BLOCK = struct.Struct("<qq"), struct.Struct("<qi4xq")


class _FlatBufferTable(NamedTuple):
    """A FlatBuffers table at a position in `data`."""

    data: bytearray
    position: int

    @classmethod
    def root(cls, data: bytearray) -> "_FlatBufferTable":
        return cls(data, _number("<I", data, 0))

    def slot(self, field: int) -> int | None:
        """Where the table's list of fields says where this one is."""
        fields = self.position - _number("<i", self.data, self.position)
        return fields + 4 + 2 * field if 4 + 2 * field < _number("<H", self.data, fields) else None

    def place(self, field: int) -> int | None:
        """Where a field is, or `None` if it has its default."""
        slot = self.slot(field)
        offset = 0 if slot is None else _number("<H", self.data, slot)
        return self.position + offset if offset else None

    def number(self, field: int, format: str) -> int:
        place = self.place(field)
        return 0 if place is None else _number(format, self.data, place)

    def child(self, field: int) -> "_FlatBufferTable | None":
        place = self.place(field)
        return None if place is None else _FlatBufferTable(self.data, place + _number("<I", self.data, place))

    def items(self, field: int, size: int) -> range:
        """The positions of the items of a vector."""
        if (vector := self.child(field)) is None:
            return range(0)
        return range(vector.position + 4, vector.position + 4 + size * _number("<I", self.data, vector.position), size)


def _number(format: str, data: bytes | bytearray, position: int) -> int:
    return int(struct.unpack_from(format, data, position)[0])


def _read(file: pa.NativeFile, offset: int, length: int) -> bytearray:
    if min(offset, length) < 0 or offset + length > file.size():
        raise DataError("it is damaged or cut off")
    return bytearray(file.read_at(length, offset))


class _Buffer(NamedTuple):
    position: int
    """Where the message's metadata lists it."""
    offset: int
    length: int
    codec: str | None
    plain_length: int


class _Message:
    def __init__(self, file: pa.NativeFile, offset: int, length: int) -> None:
        """`offset` and `length` are those of the metadata."""
        self._file, self._table = file, _FlatBufferTable.root(_read(file, offset, length))
        self._body = offset + length
        self.end = self._body + max(0, self._table.number(_MESSAGE_BODY_LENGTH, "<q"))
        kind, header = self._table.number(_MESSAGE_TYPE, "<B"), self._table.child(_MESSAGE_HEADER)
        self._batch = header if kind == _RECORD_BATCH else None
        if header and kind == _DICTIONARY_BATCH:
            self._batch = header.child(_DICTIONARY_DATA)

    @classmethod
    def at(cls, file: pa.NativeFile, offset: int) -> "_Message | None":
        """`None` at the end of a stream."""
        if offset == file.size():
            return None
        offset += 4 if _read(file, offset, 4) == _CONTINUATION else 0
        length = _number("<i", _read(file, offset, 4), 0)
        return cls(file, offset + 4, length) if length else None

    def buffers(self) -> Iterator[_Buffer]:
        """A compressed buffer begins with its plain length, or with -1 if it is stored as it is after all."""
        if self._batch is None:
            return
        compression = self._batch.child(_BATCH_COMPRESSION)
        for position in self._batch.items(_BATCH_BUFFERS, _BUFFER.size):
            offset, length = _BUFFER.unpack_from(self._table.data, position)
            offset, codec, plain_length = self._body + offset, None, length
            if compression and length:
                stated = _number("<q", _read(self._file, offset, 8), 0)
                offset, length = offset + 8, length - 8
                codec = None if stated == -1 else _CODECS[compression.number(_COMPRESSION_CODEC, "<B")]
                plain_length = stated if codec else length
            yield _Buffer(position, offset, length, codec, plain_length)

    def copy_uncompressed(self, out: IO[bytes], run: Run) -> tuple[int, int, int]:
        """Returns the offset of the copy, and the lengths of its metadata and its body."""
        buffers, metadata, body_length = list(self.buffers()), self._table.data.copy(), 0
        for buffer in buffers:
            _BUFFER.pack_into(metadata, buffer.position, body_length, buffer.plain_length)
            body_length += buffer.plain_length + -buffer.plain_length % 8
        if (place := self._table.place(_MESSAGE_BODY_LENGTH)) is not None:
            struct.pack_into("<q", metadata, place, body_length)
        if self._batch and (slot := self._batch.slot(_BATCH_COMPRESSION)) and self._batch.place(_BATCH_COMPRESSION):
            # Tables may share a list of fields, so the batch gets a new one, without the compression.
            start = slot - 4 - 2 * _BATCH_COMPRESSION
            fields = metadata[start : start + _number("<H", metadata, start)]
            struct.pack_into("<H", fields, slot - start, 0)
            struct.pack_into("<i", metadata, self._batch.position, self._batch.position - len(metadata))
            metadata += fields
        metadata += bytes(-len(metadata) % 8)
        offset = out.tell()
        out.write(_CONTINUATION + struct.pack("<i", len(metadata)) + metadata)
        for buffer in buffers:
            self._copy_buffer(buffer, out, run)
        return offset, 8 + len(metadata), body_length

    def _copy_buffer(self, buffer: _Buffer, out: IO[bytes], run: Run) -> None:
        stream = self._file.get_stream(buffer.offset, buffer.length)
        stream = pa.CompressedInputStream(stream, buffer.codec) if buffer.codec else stream
        left = buffer.plain_length
        while left > 0:
            run.check()
            if not (piece := stream.read(min(left, _PIECE_BYTES))):
                raise DataError("it is damaged or cut off")
            left -= out.write(piece)
        out.write(bytes(-buffer.plain_length % 8))


def is_file_format(file: pa.NativeFile) -> bool:
    return bool(file.read_at(len(MAGIC), 0) == MAGIC)


def _footer(file: pa.NativeFile) -> _FlatBufferTable:
    end = file.size() - len(MAGIC) - 4
    length = _number("<i", _read(file, end, 4), 0)
    return _FlatBufferTable.root(_read(file, end - length, length))


def _blocks(footer: _FlatBufferTable) -> list[int]:
    """Where the footer lists each message."""
    return [*footer.items(_FOOTER_DICTIONARIES, _BLOCK.size), *footer.items(_FOOTER_BATCHES, _BLOCK.size)]


def _messages(file: pa.NativeFile) -> Iterator[_Message]:
    if is_file_format(file):
        footer = _footer(file)
        yield from filter(None, (_Message.at(file, _number("<q", footer.data, each)) for each in _blocks(footer)))
        return
    offset = 0
    while message := _Message.at(file, offset):
        yield message
        offset = message.end


def largest_batch(file: pa.NativeFile) -> int:
    """The bytes of the largest batch or dictionary, once it is decompressed."""
    return max((sum(each.plain_length for each in message.buffers()) for message in _messages(file)), default=0)


def copy_uncompressed(file: pa.NativeFile, out: IO[bytes], run: Run) -> None:
    """Write the same file or stream without compression, a small piece at a time."""
    has_footer = is_file_format(file)
    out.write(MAGIC + bytes(2) if has_footer else b"")
    copies = [message.copy_uncompressed(out, run) for message in _messages(file)]
    if has_footer:
        footer = _footer(file)
        for position, copy in zip(_blocks(footer), copies, strict=True):
            _BLOCK.pack_into(footer.data, position, *copy)
        out.write(footer.data + struct.pack("<i", len(footer.data)) + MAGIC)
