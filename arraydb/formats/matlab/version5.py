"""Versions 4 to 7, in which a variable is read and written only whole."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from math import prod
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from arraydb_operators.array.materialise import converted
from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_storage import DataError, LimitError
from arraydb_storage.memory import format_size
from arraydb_storage.schema import type_name
from arraydb_storage.values import Values

from ..contents import Gridded, LongForm
from ..dense import spilled
from ..description import KEY, Description, described
from ..entries import Gathered, scan_non_zeros
from ..source import Source
from .classes import TYPES, matlab_shape, not_an_array, size_of, true_shape
from .elements import Variable, variables

COPIES = 3
"""How many times its own size a variable takes while it is being written."""
_FOREIGN_MACHINES = {2: "VAX D", 3: "VAX G", 4: "Cray"}
_STORED_BYTES = 8, 4, 4, 2, 2, 1


class File:
    def __init__(self, source: Source, run: Run) -> None:
        self._source, self._run = source, run
        with source.descriptor() as descriptor:
            is_version_4 = 0 in os.pread(descriptor, 4, 0)  # Later versions begin with text.
        self.names = dict((_version_4 if is_version_4 else variables)(source))
        self.arrays = {
            name: each.kind in TYPES and prod(each.shape) <= 1
            for name, each in self.names.items()
            if each.kind in (*TYPES, "sparse", "struct", "object")
        }
        """Whether each is a mere number."""
        for name in list(self.arrays) if len(self.arrays) > 1 else ():
            if self.names[name].kind == "struct" and self._fits(name) and not self._load(name):
                del self.arrays[name]

    def description(self) -> Description | None:
        return described(self._load(KEY)) if KEY in self.names and self.names[KEY].kind == "char" else None

    def _fits(self, name: str) -> bool:
        return self.names[name].nbytes <= self._run.spare_bytes

    def _load(self, name: str) -> Any:
        variable = self.names[name]
        if not self._fits(name):
            raise LimitError(
                f"'{name}' takes {format_size(variable.nbytes)}, and a .mat file before version 7.3 is read "
                "whole; set memory_limit to twice that or more, or save it with -v7.3"
            )
        with self._run.reservation.hold(variable.nbytes, "a .mat variable"):
            return variable.load()

    def read(self, name: str, own: Description | None) -> ChunkedArray | LongForm:
        value, scratch, kind = self._load(name), self._source.scratch, self.names[name].kind
        claimed = own.schema.shape if own else None
        if scipy.sparse.issparse(value):
            gathered, entries = Gathered(2, scratch), value.tocoo()
            gathered.add(entries.coords, entries.data)
            return gathered.long_form(value.shape, 0, name, type_name(value.dtype), own)
        if isinstance(fields := value, dict) and fields:
            claimed = size_of(fields["size"])
            if "subs" in fields:
                gathered, values = Gathered(len(claimed), scratch), fields["vals"].ravel()
                if values.size:
                    gathered.add(list(fields["subs"].T), values)
                return gathered.long_form(claimed, 1, name, type_name(values.dtype), own)
            value = fields["data"]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise not_an_array(name, "complex array" if np.iscomplexobj(value) else kind)
        return spilled(value.reshape(true_shape(value.shape, claimed), order="F"), scratch)


def _version_4(source: Source) -> Iterator[tuple[str, Variable]]:
    """SciPy reads it in Python, so safely. It has only doubles, whatever type they are stored in."""

    def load(name: str) -> Any:
        value = scipy.io.loadmat(source.absolute, appendmat=False, variable_names=[name], spmatrix=False)[name]
        return value.astype(np.float64, copy=False) if value.dtype.kind in "iuf" else value

    _check_machines(source)
    for name, shape, kind in scipy.io.whosmat(source.absolute, appendmat=False):
        nbytes = 8 * prod(map(int, shape)) if kind in TYPES else source.size
        yield name, Variable(shape, kind, nbytes, partial(load, name))


def _check_machines(source: Source) -> None:
    """Each variable's header names its machine. SciPy would only warn, and read foreign floats as IEEE's."""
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
    """MATLAB's own sparse arrays are matrices of doubles, and spend memory on every column."""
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
