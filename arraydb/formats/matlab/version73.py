"""Version 7.3: HDF5 behind a header, with every array transposed and its class in an attribute."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_operators.tables.table import batch_rows
from arraydb_storage import DataError
from arraydb_storage.grid import Shape
from arraydb_storage.values import Values

from ..cf import hdf5
from ..cf.closing import created
from ..cf.dataset import foreign_tensor
from ..cf.exclusive import assign, exclusive
from ..cf.variable import Variable
from ..contents import Gridded, LongForm
from ..description import KEY, Description, described
from ..entries import Gathered, scan_non_zeros, steps
from ..exports import copy_chunks, file_chunks
from ..extras import optional
from ..source import Source
from .classes import CLASSES, SPTENSOR, TENSOR, TYPES, matlab_shape, not_an_array, size_of, true_shape

USER_BLOCK = 512
_HEADER = b"MATLAB 7.3 MAT-file, Created by: arraydb, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"
_CLASS, _EMPTY = "MATLAB_class", "MATLAB_empty"


class File:
    def __init__(self, source: Source, run: Run) -> None:
        self._source, self._run, opened = source, run, hdf5.file_opener(source)
        self._plain: dict[str, Variable] = {}
        self._groups: dict[str, dict[str, Variable]] = {}
        with opened() as file:
            self.names = {name: hdf5.attributes(file[name]) for name in file if not name.startswith("#")}
            for name in self.names:
                if hasattr(item := file[name], "dtype"):
                    self._plain[name] = hdf5.variable(item, opened)
                else:
                    fields = ((key, each) for key, each in item.items() if hasattr(each, "dtype"))
                    self._groups[name] = {key: hdf5.variable(each, opened) for key, each in fields}
        numeric = {name: each for name, each in self._plain.items() if each.attrs.get(_CLASS) in TYPES}
        self.arrays = {name: prod(each.shape) <= 1 or _EMPTY in each.attrs for name, each in numeric.items()}
        """Whether each is a mere number."""
        for name, group in self._groups.items():
            if "MATLAB_sparse" in self.names[name] or set(group) >= TENSOR or set(group) >= SPTENSOR:
                self.arrays[name] = False

    def description(self) -> Description | None:
        if KEY not in self._plain or self.names[KEY].get(_CLASS) != "char":
            return None
        return described(self._plain[KEY].whole().astype("<u2").tobytes().decode("utf-16-le"))

    def read(self, name: str, own: Description | None) -> ChunkedArray | LongForm:
        if name not in self.arrays:
            raise not_an_array(name, self.names[name].get(_CLASS, "value"))
        if name in self._plain:
            return self._dense(name, self._plain[name], own.schema.shape if own else None)
        fields = self._groups[name]
        if "MATLAB_sparse" in self.names[name]:
            return self._matrix(name, fields, own)
        shape = size_of(fields["size"].whole())
        return (
            self._sptensor(name, fields, shape, own) if "subs" in fields else self._dense(name, fields["data"], shape)
        )

    def _dense(self, name: str, stored: Variable, claimed: Shape | None) -> ChunkedArray:
        if not stored.numeric or stored.attrs.get(_CLASS) not in TYPES:
            raise not_an_array(name, "complex array" if stored.dtype.names else stored.attrs.get(_CLASS, "value"))
        dtype = np.dtype(TYPES[stored.attrs[_CLASS]])
        if _EMPTY in stored.attrs:  # It holds its shape instead.
            if prod(shape := size_of(stored.whole())):
                raise DataError(f"'{name}' is marked as empty, and has the shape {shape}")
            return MemoryArray(np.empty(true_shape(shape, claimed), dtype))
        shape, order = true_shape(stored.shape[::-1], claimed), len(stored.shape)

        def fetch(key: tuple[slice, ...]) -> Values:
            values = stored[_turned(key, order, slice(None))].T
            return values.reshape((*values.shape, *(1,) * len(key))[: len(key)]).astype(dtype, copy=False)

        # Without chunks, saying that each column is one makes the boxes follow the file.
        sides = stored.chunks[::-1] if stored.chunks else _leading(shape, self._run.chunk_cells // 4)
        chunks = (*sides, *(1,) * len(shape))[: len(shape)]
        return foreign_tensor(replace(stored, shape=shape, dtype=dtype, fetch=fetch, chunks=chunks), self._run)

    def _matrix(self, name: str, fields: dict[str, Variable], own: Description | None) -> LongForm:
        starts, gathered = fields["jc"].whole().ravel().astype(np.int64), Gathered(2, self._source.scratch)
        for part in steps(int(starts[-1]), batch_rows(3, self._run)):
            rows, values = fields["ir"][part,], fields["data"][part,]
            if values.dtype.names:
                raise not_an_array(name, "complex array")
            count = min(len(rows), starts[-1] - part.start)  # MATLAB may have reserved room for more.
            columns = np.searchsorted(starts, np.arange(part.start, part.start + count), "right") - 1
            gathered.add([rows[:count], columns], values[:count])
        attrs = self.names[name]
        return gathered.long_form((int(attrs["MATLAB_sparse"]), len(starts) - 1), 0, name, TYPES[attrs[_CLASS]], own)

    def _sptensor(self, name: str, fields: dict[str, Variable], shape: Shape, own: Description | None) -> LongForm:
        gathered, subs, vals = Gathered(len(shape), self._source.scratch), fields["subs"], fields["vals"]
        count = 0 if _EMPTY in vals.attrs else vals.shape[1]
        for part in steps(count, batch_rows(len(shape) + 1, self._run)):
            gathered.add(list(subs[slice(None), part]), vals[slice(None), part].ravel())
        return gathered.long_form(shape, 1, name, TYPES[vals.attrs[_CLASS]], own)


def _turned(items: Sequence[Any], order: int, padding: Any) -> tuple[Any, ...]:
    """Something for each of our modes, as the file's `order` modes need it."""
    return (*items, *(padding,) * order)[:order][::-1]


def _leading(shape: Shape, cells: int) -> Shape:
    """The longest run of at most `cells` cells in column-major order."""
    sides: list[int] = []
    for length in shape:
        sides.append(max(1, min(length, cells // prod(sides))))
    return tuple(sides)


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
