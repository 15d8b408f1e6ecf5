"""Versions 4 to 7, through SciPy, which reads and writes a variable only whole."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from arraydb_operators.array.materialise import converted
from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_storage import LimitError
from arraydb_storage.memory import format_size
from arraydb_storage.schema import type_name
from arraydb_storage.values import Values

from ..contents import Gridded, LongForm
from ..dense import spilled
from ..description import KEY, Description, described
from ..entries import Gathered, scan_non_zeros
from ..source import Source
from .classes import SPTENSOR, TENSOR, TYPES, matlab_shape, not_an_array, size_of, true_shape

COPIES = 3
"""How many times its own size a variable takes while it is being written."""


class File:
    def __init__(self, source: Source, run: Run) -> None:
        self._source, self._run = source, run
        listed = scipy.io.whosmat(source.absolute, appendmat=False)
        self.names = {name: (shape, kind) for name, shape, kind in listed if not name.startswith("__")}
        self.arrays = {
            name: kind in TYPES and prod(shape) <= 1
            for name, (shape, kind) in self.names.items()
            if kind in (*TYPES, "sparse", "struct", "object")
        }
        """Whether each is a mere number."""
        for name in list(self.arrays) if len(self.arrays) > 1 else ():
            if self.names[name][1] == "struct" and self._fits(name) and _fields(self._load(name)) is None:
                del self.arrays[name]

    def description(self) -> Description | None:
        return described("".join(self._load(KEY).ravel())) if self.names.get(KEY, "  ")[1] == "char" else None

    def _least_bytes(self, name: str) -> int:
        """The headers do not give the size of a struct or a sparse matrix; that of its file is the best guess."""
        shape, kind = self.names[name]
        if kind in TYPES and kind != "logical":
            return int(prod(shape) * np.dtype(TYPES[kind]).itemsize)
        return 0 if kind == "char" else self._source.size

    def _fits(self, name: str) -> bool:
        return self._least_bytes(name) <= self._run.spare_bytes

    def _load(self, name: str) -> Any:
        if not self._fits(name):
            raise LimitError(
                f"'{name}' takes {format_size(self._least_bytes(name))}, and a .mat file before version 7.3 is read "
                "whole; set memory_limit to twice that or more, or save it with -v7.3"
            )
        with (
            self._run.reservation.hold(self._least_bytes(name), "a .mat variable"),
            warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning),
        ):
            try:
                # A double is often stored as a narrower integer, and only mat_dtype restores it.
                return scipy.io.loadmat(self._source.absolute, appendmat=False, variable_names=[name], mat_dtype=True)[
                    name
                ]
            except np.exceptions.ComplexWarning:
                raise not_an_array(name, "complex array") from None

    def read(self, name: str, own: Description | None) -> ChunkedArray | LongForm:
        value, scratch, kind = self._load(name), self._source.scratch, self.names[name][1]
        claimed = own.schema.shape if own else None
        if scipy.sparse.issparse(value):
            gathered, entries = Gathered(2, scratch), value.tocoo()
            gathered.add(entries.coords, entries.data)
            return gathered.long_form(value.shape, 0, name, "bool" if kind == "logical" else "float64", own)
        if fields := _fields(value):
            claimed = size_of(fields["size"])
            if "subs" in fields:
                gathered, values = Gathered(len(claimed), scratch), fields["vals"].ravel()
                if values.size:
                    gathered.add(list(fields["subs"].T), values)
                return gathered.long_form(claimed, 1, name, type_name(values.dtype), own)
            value = fields["data"]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise not_an_array(name, getattr(value, "classname", kind))
        return spilled(value.reshape(true_shape(value.shape, claimed), order="F"), scratch)


def _fields(value: Any) -> dict[str, Any] | None:
    """Those of a tensor or an sptensor."""
    names = set(value.dtype.names or ())
    return (
        {name: value[name].item() for name in names}
        if value.size == 1 and (names >= TENSOR or names >= SPTENSOR)
        else None
    )


def write(path: str, gridded: Gridded, dense: Sequence[ChunkedArray] | None, note: str | None, run: Run) -> None:
    names, variables = [each.name for each in gridded.schema.attributes], dict[str, Any]()
    with ExitStack() as held:
        if dense is None:
            nbytes = gridded.array.population * 8 * (gridded.array.order + 1)
            held.enter_context(run.reservation.hold(COPIES * nbytes, "a .mat variable"))
            variables[names[0]] = _sparse(gridded, run)
        for name, tensor in zip(names, dense or (), strict=False):
            values = held.enter_context(converted(tensor, tensor.dtype, run, "a .mat variable", fortran=True))
            held.enter_context(run.reservation.hold(tensor.nbytes, "SciPy's copy of a .mat variable"))
            variables[name] = values.reshape(matlab_shape(tensor.shape), order="F")
        scipy.io.savemat(path, {**variables, **({KEY: note} if note else {})}, appendmat=False)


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
