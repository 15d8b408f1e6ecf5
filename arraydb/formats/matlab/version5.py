"""Reading and writing .mat files of versions 4 to 7, in which a variable can only be handled whole."""

import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.materialise import converted
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, LimitError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ..contents import Gridded
from ..files.row_major import spilled
from ..files.source import Scratch, Source
from ..schema_json import KEY
from ..sparse_entries import scan_non_zeros
from .classes import TYPES, matlab_shape
from .values import Entries, MatValue, ValueHead, codes_of
from .version5_elements import DecodedValue, EncodedValue, StoredVariable, variables

COPIES = 3
"""How many times its own size a variable takes while it is being written."""
_FOREIGN_MACHINES = {2: "VAX D", 3: "VAX G", 4: "Cray"}
_STORED_BYTES = 8, 4, 4, 2, 2, 1


class Version5File:
    def __init__(self, source: Source, run: Run) -> None:
        self._source, self._run = source, run
        with source.descriptor() as descriptor:
            is_version_4 = 0 in os.pread(descriptor, 4, 0)  # Later versions begin with text.
        self._variables = dict((_version_4 if is_version_4 else variables)(source))
        self.heads = {name: each.head for name, each in self._variables.items()}

    def fits(self, name: str) -> bool:
        return self._variables[name].nbytes <= self._run.spare_bytes

    @contextmanager
    def open(self, name: str) -> Iterator[MatValue]:
        variable = self._variables[name]
        if not self.fits(name):
            raise LimitError(
                f"'{name}' takes {format_size(variable.nbytes)}, and a .mat file before version 7.3 is read "
                "whole; set memory_limit to twice that or more, or save it with -v7.3"
            )
        with self._run.reservation.hold(variable.nbytes, "a .mat variable"):
            yield _Loaded(variable.load(), self._source.scratch)


class _Loaded(MatValue):
    def __init__(self, stored: EncodedValue, scratch: Scratch) -> None:
        self.head, self._stored, self._scratch = stored.head, stored, scratch

    @cached_property
    def _children(self) -> Any:
        return self._stored.value() if self.head.kind in ("struct", "object", "cell") else None

    def fields(self) -> Mapping[str, MatValue]:
        found = self._children if isinstance(self._children, dict) else {}
        return {name: _Loaded(each, self._scratch) for name, each in found.items()}

    def elements(self) -> Sequence[MatValue]:
        return [_Loaded(each, self._scratch) for each in self._children] if isinstance(self._children, list) else []

    def numbers(self) -> Values:
        values = self._stored.value()
        return np.asarray(values, TYPES[self.head.kind] if self.head.is_numeric else None)

    def tensor(self, shape: Shape) -> ChunkedArray:
        values = self._stored.value().reshape(shape, order="F")
        return spilled(values, self._scratch, np.dtype(TYPES[self.head.kind]))

    def row_batches(self) -> Iterator[Values]:
        yield self._stored.value()

    def entries(self) -> tuple[Type, Entries]:
        matrix = self._stored.value().tocoo()
        return type_name(matrix.dtype), iter([(matrix.coords, matrix.data)])


def _version_4(source: Source) -> Iterator[tuple[str, StoredVariable]]:
    """List the variables of version 4, which SciPy parses safely, in Python.

    All numbers are doubles, however they are stored.
    """

    def load(name: str, kind: str) -> EncodedValue:
        options = {"appendmat": False, "variable_names": [name], "spmatrix": False, "chars_as_strings": False}
        value = scipy.io.loadmat(source.absolute, **options)[name]
        head = ValueHead("complex array" if value.dtype.kind == "c" else kind, value.shape)
        if kind == "char":
            return DecodedValue(head, codes_of("".join(each or " " for each in value.ravel("F")), value.shape))
        return DecodedValue(head, value.astype(np.float64, copy=False) if value.dtype.kind in "iuf" else value)

    _check_machines(source)
    for name, shape, kind in scipy.io.whosmat(source.absolute, appendmat=False):
        head = ValueHead(kind, tuple(map(int, shape)))
        yield name, StoredVariable(head, 8 * head.size if kind in TYPES else source.size, partial(load, name, kind))


def _check_machines(source: Source) -> None:
    """Refuse VAX and Cray floats. SciPy would only warn, and read them as IEEE floats."""
    with source.descriptor() as descriptor:
        offset = 0
        while len(header := os.pread(descriptor, 20, offset)) == 20:
            order = "<" if int.from_bytes(header[:4], "little") < 5000 else ">"
            code, rows, columns, is_complex, name_bytes = struct.unpack(f"{order}5I", header)
            if machine := _FOREIGN_MACHINES.get(code // 1000):
                raise DataError(f"its numbers are in {machine} format; load it in MATLAB and save it again")
            if code >= 5000 or (stored := code // 10 % 10) >= len(_STORED_BYTES):
                return  # SciPy refuses it.
            parts = 2 if is_complex == 1 and code % 10 != 2 else 1  # A sparse matrix has a column for each part.
            offset += 20 + name_bytes + rows * columns * parts * _STORED_BYTES[stored]
            if offset > source.size:
                return


def write(path: str, gridded: Gridded, dense: Sequence[ChunkedArray] | None, note: str | None, run: Run) -> None:
    names, written = [each.name for each in gridded.schema.attributes], dict[str, Any]()
    with ExitStack() as held:
        if dense is None:
            nbytes = gridded.array.population * 8 * (gridded.array.order + 1)
            held.enter_context(run.reservation.hold(COPIES * nbytes, "a .mat variable"))
            written[names[0]] = _sparse(gridded, run)
        for name, tensor in zip(names, dense or (), strict=False):
            values = held.enter_context(converted(tensor, tensor.dtype, run, "a .mat variable", fortran=True))
            held.enter_context(run.reservation.hold(tensor.nbytes, "SciPy's copy of a .mat variable"))
            written[name] = values.reshape(matlab_shape(tensor.shape), order="F")
        scipy.io.savemat(path, {**written, **({KEY: note} if note else {})}, appendmat=False)


def _sparse(gridded: Gridded, run: Run) -> Any:
    """Return a sparse matrix if MATLAB can hold it as one (2-D doubles, not too many columns), and otherwise an
    sptensor's fields.
    """
    shape, dtype = gridded.schema.shape, gridded.schema.attributes[0].dtype
    subs: list[Values] = [np.empty((len(shape), 0), np.int64)]
    vals: list[Values] = [np.empty(0, dtype)]

    def keep(positions: Sequence[Values], values: Values) -> None:
        subs.append(np.stack(positions))
        vals.append(values)

    scan_non_zeros(gridded, keep, run)
    positions, values = np.concatenate(subs, axis=1), np.concatenate(vals)
    if len(shape) == 2 and dtype == np.float64 and max(shape) < 1 << 31 and 16 * shape[1] <= run.spare_bytes:
        return scipy.sparse.csc_array((values, tuple(positions)), shape)
    return {"subs": positions.T + 1.0, "vals": values[:, None], "size": np.array([shape], np.float64)}
