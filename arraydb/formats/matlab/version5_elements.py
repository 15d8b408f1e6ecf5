"""A parser for .mat files of versions 5 to 7.

SciPy's reader trusts a file's sizes and types, and crashes on wrong ones.

After 128 bytes of header, each variable is an element, perhaps compressed. An element is a type, a size and the bytes,
padded to a multiple of 8. Those of a matrix are elements again: flags, shape, name, and then what its class holds.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse

from arraydb_storage import DataError
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values
from arraydb_storage.system.files import read_at

from ..files.source import Source
from .classes import TYPES
from .values import ValueHead, codes_of

_HEADER_BYTES, _HEAD_BYTES, _PIECE_BYTES = 128, 1 << 12, 1 << 18
_DOUBLE, _MATRIX, _COMPRESSED = 9, 14, 15
_COMPLEX, _LOGICAL = 0x800, 0x200
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_WIDE_TEXT = {4: "utf-16", 17: "utf-16", 18: "utf-32"}
_CLASSES = {
    1: "cell", 2: "struct", 3: "object", 4: "char", 5: "sparse", 6: "double", 7: "single", 8: "int8", 9: "uint8",
    10: "int16", 11: "uint16", 12: "int32", 13: "uint32", 14: "int64", 15: "uint64", 16: "function", 17: "opaque",
}  # fmt: skip


class EncodedValue(Protocol):
    """A value in memory, which is decoded on request."""

    @property
    def head(self) -> ValueHead: ...

    def value(self) -> Any:
        """A NumPy or SciPy array, the codes of a char array, a dict of fields, a list of elements, or `None`.

        Numbers are in the type that the file stores them in, which for doubles is often a narrower integer.
        """


class DecodedValue(NamedTuple):
    head: ValueHead
    content: Any

    def value(self) -> Any:
        return self.content


class StoredVariable(NamedTuple):
    head: ValueHead
    nbytes: int
    """The size that the file states for the variable. No more than that is read."""
    load: Callable[[], EncodedValue]


def variables(source: Source) -> Iterator[tuple[str, StoredVariable]]:
    with source.descriptor() as descriptor:
        order = {b"IM": "<", b"MI": ">"}.get(os.pread(descriptor, 2, _HEADER_BYTES - 2))
        if order is None:
            raise DataError("it is not a MATLAB file, or its header is damaged")
        offset = _HEADER_BYTES
        while offset < source.size:
            type, size = _tag(os.pread(descriptor, 8, offset), order)
            if type not in (_MATRIX, _COMPRESSED) or offset + 8 + size > source.size:
                raise _damaged()
            read = (
                partial(_inflated, source, offset + 8, size) if type == _COMPRESSED else partial(_raw, source, offset)
            )
            start = read(_HEAD_BYTES)
            nbytes = 8 + _tag(start, order)[1]
            matrix = _Matrix(memoryview(start)[8:nbytes], order)
            if matrix.name:  # A nameless one holds the workspaces of functions.
                load = partial(_load, read, nbytes, order)
                yield matrix.name, StoredVariable(matrix.head, nbytes, load)
            offset += 8 + size


def _load(read: Callable[[int], bytearray], nbytes: int, order: str) -> EncodedValue:
    if len(data := read(nbytes)) != nbytes:
        raise _damaged()
    return _Matrix(memoryview(data)[8:], order)


def _raw(source: Source, offset: int, most: int) -> bytearray:
    data = bytearray(min(most, source.size - offset))
    with source.descriptor() as descriptor:
        if not read_at(descriptor, np.frombuffer(data, np.uint8), offset):
            raise _damaged()
    return data


def _inflated(source: Source, offset: int, size: int, most: int) -> bytearray:
    inflater, data = zlib.decompressobj(), bytearray()
    for start in range(0, size, _PIECE_BYTES):
        check_cancelled()
        # Room for one byte more lets zlib reach the checksum at the end.
        data += inflater.decompress(_raw(source, offset + start, min(_PIECE_BYTES, size - start)), most + 1 - len(data))
        if len(data) > most:
            break
    return data


def _tag(data: bytes | bytearray | memoryview, order: str) -> tuple[int, int]:
    if len(data) < 8:
        raise _damaged()
    return struct.unpack_from(f"{order}II", data)


def _damaged() -> DataError:
    return DataError("it is damaged or cut off: the parts of a variable do not fit together")


class _Matrix:
    """A matrix element. Its class, shape and name are parsed at once, and its value on request."""

    def __init__(self, data: memoryview, order: str) -> None:
        self._data, self._order = data, order
        self._flags = self._integer()
        stored_class = _CLASSES.get(self._flags & 0xFF, "unknown")
        self.kind = "logical" if self._flags & _LOGICAL and stored_class in TYPES else stored_class
        self.shape: Shape = (1, 1) if stored_class == "opaque" else tuple(self._integers().tolist())
        self.name = str(self._element()[1], "latin-1")
        if min(self.shape, default=-1) < 0:
            raise _damaged()
        self.head = ValueHead("complex array" if self._flags & _COMPLEX else self.kind, self.shape)

    def value(self) -> Any:
        return copy(self)._consume()

    def _consume(self) -> Any:
        if self.kind in TYPES:
            if len(values := self._numbers()) != prod(self.shape):
                raise _damaged()
            return values.reshape(self.shape, order="F")
        if self.kind == "char":
            type, data = self._element()
            wide = _WIDE_TEXT.get(type)
            text = str(data, wide + {"<": "-le", ">": "-be"}[self._order] if wide else "utf-8", "replace")
            return codes_of(text or " " * min(prod(self.shape), _HEAD_BYTES), self.shape)  # Blanks may be left out.
        if self.kind == "sparse":
            return self._sparse()
        if self.kind == "cell":
            return [self._child() for _ in range(prod(self.shape))]
        return self._structs() if self.kind in ("struct", "object") else None

    def _sparse(self) -> Any:
        rows, starts = self._integers(), self._integers()
        if len(self.shape) != 2 or len(starts) <= self.shape[1]:
            raise _damaged()
        counts: Values = np.diff(starts[: self.shape[1] + 1].astype(np.int64))
        count = int(starts[self.shape[1]])
        if starts[0] or (counts < 0).any() or count > len(rows):
            raise _damaged()
        if self._flags & _LOGICAL and _tag(self._data, self._order) == (_DOUBLE, len(rows)):
            values = np.frombuffer(self._element()[1], np.uint8)  # MATLAB calls them doubles, and writes bytes.
        else:
            values = self._numbers()
        values = values[:count].astype(bool if self._flags & _LOGICAL else np.float64)
        return scipy.sparse.coo_array((values, (rows[:count], np.repeat(np.arange(len(counts)), counts))), self.shape)

    def _structs(self) -> dict[str, EncodedValue] | list[EncodedValue]:
        if self.kind == "object":
            self._element()  # The name of its class.
        width, packed = max(1, self._integer()), self._element()[1]
        names = [str(packed[at : at + width], "latin-1").partition("\0")[0] for at in range(0, len(packed), width)]
        structs = [{name: self._child() for name in names} for _ in range(prod(self.shape) if names else 1)]
        if self.head.has_fields:
            return structs[0]
        return [DecodedValue(ValueHead(self.kind, (1, 1)), each) for each in structs]

    def _child(self) -> EncodedValue:
        data = self._element()[1]
        return _Matrix(data, self._order) if data else DecodedValue(ValueHead("double", (0, 0)), np.empty((0, 0)))

    def _element(self) -> tuple[int, memoryview]:
        type, size = _tag(self._data, self._order)
        start, end = 8, 8 + size + -size % 8
        if type >> 16:  # Up to 4 bytes share 8 with their tag.
            type, size, start, end = type & 0xFFFF, type >> 16, 4, 8
        if start + size > min(end, len(self._data)):
            raise _damaged()
        data, self._data = self._data[start : start + size], self._data[end:]
        return type, data

    def _numbers(self) -> Values:
        type, data = self._element()
        if type not in _NUMBERS or len(data) % (dtype := np.dtype(self._order + _NUMBERS[type])).itemsize:
            raise _damaged()
        return np.frombuffer(data, dtype)

    def _integers(self) -> Values:
        if (values := self._numbers()).dtype.kind == "f":
            raise _damaged()
        return values

    def _integer(self) -> int:
        if not len(values := self._integers()):
            raise _damaged()
        return int(values[0])
