"""Reading and writing .mat files of version 7.3, which are HDF5 with a header and with every array transposed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.relational.tables.table import batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError
from arraydb_storage.grid import Shape, refined_sides
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ..cf import hdf5
from ..cf.decoded_variables import foreign_tensor
from ..cf.library_lock import Opener, assign, exclusive
from ..cf.safe_close import created
from ..cf.variable import Variable
from ..contents import Gridded
from ..dense_export import copy_chunks, file_chunks
from ..extras import optional
from ..files.source import Source
from ..schema_json import KEY
from ..sparse_entries import scan_non_zeros, steps
from .classes import CLASSES, TYPES, matlab_shape, size_of
from .values import Entries, MatValue, ValueHead

USER_BLOCK = 512
_HEADER = b"MATLAB 7.3 MAT-file, Created by: arraydb, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"
_CLASS, _EMPTY = "MATLAB_class", "MATLAB_empty"
_BATCH_COLUMNS = 8
"""About how many modes an sptensor has. Its coordinates and values must be read in batches of one size."""


class Version73File:
    def __init__(self, source: Source, run: Run) -> None:
        opened = hdf5.file_opener(source)
        with opened() as file:
            self._nodes = {name: _node(file[name], opened, run) for name in file if not name.startswith("#")}
        self.heads = {name: each.head for name, each in self._nodes.items()}

    def fits(self, name: str) -> bool:
        return True

    def open(self, name: str) -> AbstractContextManager[MatValue]:
        return nullcontext(self._nodes[name])


def _node(item: Any, opened: Opener, run: Run) -> MatValue:
    """Call this while the file is open."""
    return _Dataset(item, opened, run) if hasattr(item, "dtype") else _Group(item, opened, run)


def _lists_references(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "O" and _CLASS not in item.attrs


def _referenced(path: str, opened: Opener, run: Run) -> list[MatValue]:
    """The values that a dataset of references points to. Its own order is MATLAB's column-major order."""
    with opened() as file:
        return [_node(file[each], opened, run) for each in file[path][...].ravel()]


class _Dataset(MatValue):
    """A numeric array, a char array or a cell array."""

    def __init__(self, item: Any, opened: Opener, run: Run) -> None:
        self._path, self._opened, self._run = item.name, opened, run
        attrs = hdf5.attributes(item)
        self._stored = Variable(item.shape, item.dtype, self._fetch, ("",) * item.ndim, attrs, item.chunks)
        kind, shape = str(attrs.get(_CLASS, "value")), item.shape[::-1]
        if _EMPTY in attrs:  # It holds its shape instead.
            kind, shape = "double" if kind == "canonical empty" else kind, size_of(item[...])
            if prod(shape):
                raise DataError(f"'{item.name.strip('/')}' is marked as empty, and has the shape {shape}")
        elif kind in (*TYPES, "char") and not self._stored.numeric:
            kind = "complex array" if item.dtype.names else "value"
        self.head = ValueHead(kind, shape)

    def _fetch(self, key: tuple[slice, ...]) -> Any:
        with self._opened() as file:
            return file[self._path][key]

    def elements(self) -> Sequence[MatValue]:
        has_elements = self.head.kind == "cell" and self.head.size
        return _referenced(self._path, self._opened, self._run) if has_elements else []

    def numbers(self) -> Values:
        dtype = TYPES.get(self.head.kind, "uint32")
        return self._stored.whole().T.astype(dtype) if self.head.size else np.empty(self.head.shape, dtype)

    def tensor(self, shape: Shape) -> ChunkedArray:
        stored, dtype = self._stored, np.dtype(TYPES[self.head.kind])
        if not prod(shape):
            return MemoryArray(np.empty(shape, dtype))

        def fetch(key: tuple[slice, ...]) -> Values:
            values = stored[_turned(key, len(stored.shape), slice(None))].T
            return values.reshape((*values.shape, *(1,) * len(key))[: len(key)]).astype(dtype, copy=False)

        # Without chunks, saying that each column is one makes the boxes follow the file.
        sides = stored.chunks[::-1] if stored.chunks else refined_sides(shape[::-1], self._run.chunk_cells // 4)[::-1]
        chunks = (*sides, *(1,) * len(shape))[: len(shape)]
        return foreign_tensor(replace(stored, shape=shape, dtype=dtype, fetch=fetch, chunks=chunks), self._run)

    def row_batches(self) -> Iterator[Values]:
        for part in steps(self.head.shape[0], batch_rows(_BATCH_COLUMNS, self._run)):
            yield self._stored[slice(None), part].T


class _Group(MatValue):
    """A struct, an object or a sparse matrix. Each field of a struct array is a dataset of references."""

    def __init__(self, item: Any, opened: Opener, run: Run) -> None:
        self._path, self._opened, self._run = item.name, opened, run
        attrs = hdf5.attributes(item)
        self._class = str(attrs.get(_CLASS, "struct"))
        if "MATLAB_sparse" in attrs:
            kind = "complex array" if "data" in item and item["data"].dtype.names else "sparse"
            self.head = ValueHead(kind, (int(attrs["MATLAB_sparse"]), item["jc"].size - 1))
        elif references := [each for each in islice(item.values(), 1) if _lists_references(each)]:
            self.head = ValueHead("struct array", references[0].shape[::-1])
        else:
            self.head = ValueHead("struct" if self._class == "struct" else "object", (1, 1))

    @cached_property
    def _fields(self) -> dict[str, MatValue]:
        with self._opened() as file:
            return {name: _node(each, self._opened, self._run) for name, each in file[self._path].items()}

    def fields(self) -> Mapping[str, MatValue]:
        return self._fields if self.head.has_fields else {}

    def elements(self) -> Sequence[MatValue]:
        if self.head.kind != "struct array":
            return []
        columns = [_referenced(f"{self._path}/{name}", self._opened, self._run) for name in self._fields]
        return [_Element(dict(zip(self._fields, each, strict=True))) for each in zip(*columns, strict=True)]

    def entries(self) -> tuple[Type, Entries]:
        return TYPES[self._class], self._entries()

    def _entries(self) -> Entries:
        starts = self._read("jc", slice(None)).ravel().astype(np.int64)
        for part in steps(int(starts[-1]), batch_rows(3, self._run)):
            rows, values = self._read("ir", part), self._read("data", part)
            count = min(len(rows), starts[-1] - part.start)  # MATLAB may have reserved room for more.
            columns = np.searchsorted(starts, np.arange(part.start, part.start + count), "right") - 1
            yield [rows[:count], columns], values[:count]

    def _read(self, name: str, part: slice) -> Values:
        with self._opened() as file:
            return np.asarray(file[self._path][name][part])


class _Element(MatValue):
    """One struct of a struct array."""

    def __init__(self, fields: Mapping[str, MatValue]) -> None:
        self.head, self._fields = ValueHead("struct", (1, 1)), fields

    def fields(self) -> Mapping[str, MatValue]:
        return self._fields


def _turned(items: Sequence[Any], order: int, padding: Any) -> tuple[Any, ...]:
    """Pad or cut one item for each of our modes to the file's `order` modes, and reverse them."""
    return (*items, *(padding,) * order)[:order][::-1]


def write(path: str, gridded: Gridded, dense: Sequence[ChunkedArray] | None, note: str | None, run: Run) -> None:
    h5py = optional("h5py", "formats")
    with created(path, lambda: h5py.File(path, "w", userblock_size=USER_BLOCK)) as file:
        if dense is None:
            _write_sptensor(file, gridded, run)
        for attribute, tensor in zip(gridded.schema.attributes, dense or (), strict=False):
            shape, chunks = matlab_shape(tensor.shape), file_chunks(tensor, run)
            with exclusive():
                target = _create(file, attribute.name, shape, attribute.type, chunks=_turned(chunks, len(shape), 1))
            copy_chunks(tensor, chunks, partial(_put, target), run)
        if note:
            with exclusive():
                text = file.create_dataset(KEY, data=np.frombuffer(note.encode("utf-16-le"), "<u2")[:, None])
                text.attrs.update({_CLASS: np.bytes_("char"), "MATLAB_int_decode": np.int32(2)})
    with open(path, "r+b") as stream:
        stream.write(_HEADER)


def _create(group: Any, name: str, shape: Shape, type: str, **layout: Any) -> Any:
    if prod(shape):
        dataset = group.create_dataset(name, shape[::-1], "uint8" if type == "bool" else type, **layout)
    else:
        dataset = group.create_dataset(name, data=np.array(shape, np.uint64))
        dataset.attrs[_EMPTY] = np.uint8(1)
    dataset.attrs[_CLASS] = np.bytes_(CLASSES[type])
    if type == "bool":
        dataset.attrs["MATLAB_int_decode"] = np.int32(1)
    return dataset


def _put(target: Any, key: tuple[slice, ...], values: Values) -> None:
    values = values.reshape(matlab_shape(values.shape)).T
    values = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    assign(target, _turned(key, values.ndim, slice(None)), values)


def _write_sptensor(file: Any, gridded: Gridded, run: Run) -> None:
    shape, (attribute,) = gridded.schema.shape, gridded.schema.attributes
    fields = {"subs": (len(shape), "float64"), "vals": (1, attribute.type)}
    with exclusive():
        group = file.create_group(attribute.name)
        group.attrs[_CLASS] = np.bytes_("struct")
        names = np.empty(3, optional("h5py", "formats").vlen_dtype(np.dtype("S1")))
        for at, name in enumerate((*fields, "size")):
            names[at] = np.frombuffer(name.encode(), "S1")
        group.attrs["MATLAB_fields"] = names
        _create(group, "size", (1, len(shape)), "float64")[:, 0] = shape
        targets = [
            _create(group, name, (1, width), type, maxshape=(width, None), chunks=(width, 1 << 12))
            for name, (width, type) in fields.items()
        ]
    done = 0

    def append(positions: Sequence[Values], values: Values) -> None:
        nonlocal done
        for target, columns in zip(targets, (np.stack(positions, 1) + 1.0, values), strict=True):
            with exclusive():
                target.resize(done + len(values), 1)
            _put(target, (slice(done, done + len(values)),), columns)
        done += len(values)

    if not scan_non_zeros(gridded, append, run):
        with exclusive():
            for name, (width, type) in fields.items():
                del group[name]
                _create(group, name, (0, width), type)
