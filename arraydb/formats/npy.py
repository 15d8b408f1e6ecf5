"""NumPy's .npy files: a header, then every cell in C or Fortran order."""

import io
import os
import stat
import weakref
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from arraydb_operators.chunked import ChunkedArray, Modes
from arraydb_operators.run import Run
from arraydb_storage import Box, DataError, Grid
from arraydb_storage.errors import io_errors
from arraydb_storage.files import write_at
from arraydb_storage.grid import CHUNK_CELLS, Shape, ceil_div, shape_of
from arraydb_storage.schema import type_name
from arraydb_storage.values import Values

from .dense import DenseFile
from .replacing import replacing

_HEADER_BYTES = 1 << 14  # More than NumPy accepts, so that a false length cannot make us read much.
_SHORT_WRITE_BYTES = 1 << 12
_LONG_WRITE_BYTES = 1 << 17


class NpyArray(ChunkedArray):
    """A .npy file, read as it is asked for. It stays open, so replacing the file does not change the array."""

    def __init__(self, path: str) -> None:
        self._path = path
        with io_errors(f"read '{path}'"):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a named pipe would wait for a writer.
            close = weakref.finalize(self, os.close, descriptor)
            try:
                self._open(descriptor)
            except BaseException:
                close()
                raise

    def _open(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"'{self._path}' is not a regular file")
        head = io.BytesIO(os.pread(descriptor, _HEADER_BYTES, 0))
        self.shape, self._fortran, stored = _read_header(head, self._path)
        try:
            if stored.kind == "V":
                raise DataError("structured values are not supported; save each field as an array of its own")
            self.dtype = np.dtype(type_name(stored))
        except DataError as error:
            raise DataError(f"cannot read '{self._path}': {error}") from None
        needed = head.tell() + self.cells * stored.itemsize
        if status.st_size < needed:
            raise DataError(f"'{self._path}' is cut off: it has {status.st_size:,} bytes of {needed:,}")
        self._file = DenseFile(descriptor, head.tell(), self.shape[::-1] if self._fortran else self.shape, stored)

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        try:
            with io_errors(f"read '{self._path}'"):
                values = self._file.read(box[::-1] if self._fortran else box, run)
        except EOFError:
            raise DataError(f"'{self._path}' was cut off while it was being read") from None
        if not values.dtype.isnative:
            values = values.byteswap(inplace=True).view(values.dtype.newbyteorder())
        values = values.astype(self.dtype, copy=False)
        return nullcontext(values.T if self._fortran else values)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        slowest_first = range(self.order)[:: -1 if self._fortran else 1]
        return Grid.single(self.shape).refine(min(CHUNK_CELLS, run.chunk_cells), slowest_first)

    def footprint(self, cells: int, run: Run) -> int:
        stored = self._file.dtype.itemsize
        widened = self.dtype.itemsize if self.dtype.itemsize > stored else 0
        return cells * (stored + widened) + self._file.scratch_bytes(run)


def _read_header(head: io.BytesIO, path: str) -> tuple[Shape, bool, np.dtype[Any]]:
    if not head.getvalue().startswith(npy_format.MAGIC_PREFIX):
        raise DataError(f"'{path}' is not a .npy file: {'it lacks the signature' if head.read(1) else 'it is empty'}")
    try:
        version = npy_format.read_magic(head)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise DataError(f"'{path}' is in version {version[0]}.{version[1]} of .npy; only 1 to 3 are supported")
        # Version 3 differs from 2 only in how it encodes the names of fields, which are refused anyway.
        read = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(head)
    except DataError:
        raise
    except Exception as error:  # The header is a Python literal, and fails in as many ways.
        raise DataError(f"'{path}' has a damaged or cut-off .npy header") from error
    if min(shape, default=0) < 0:
        raise DataError(f"'{path}' has a damaged .npy header: its shape is {shape}")
    return tuple(map(int, shape)), fortran, dtype


def write(array: ChunkedArray, path: str, run: Run) -> None:
    """Each box of the array's own grid is lent once, so nothing is read or computed twice.

    The file is in C order, unless the source lies in Fortran order and is too large to turn in memory.
    """
    grid, size = array.grid(run), array.dtype.itemsize
    wide = _widen(grid, array.shape, run.spare_bytes // 2 // size, _LONG_WRITE_BYTES // size)
    along_rows = _run_cells(wide.largest, array.shape)
    along_columns = _run_cells(grid.largest[::-1], array.shape[::-1])
    fortran = along_rows * size < _SHORT_WRITE_BYTES and along_columns > 8 * along_rows

    head = io.BytesIO()
    header = {"descr": array.dtype.str, "fortran_order": fortran, "shape": tuple(map(int, array.shape))}
    npy_format.write_array_header_1_0(head, header)
    with replacing(path) as descriptor:
        write_at(descriptor, head.getvalue(), 0)
        file = DenseFile(descriptor, head.tell(), array.shape[::-1] if fortran else array.shape, array.dtype)

        def put(box: Box, values: Values) -> None:
            file.write(box[::-1] if fortran else box, values.T if fortran else values, run)

        if fortran or wide == grid:
            array.scan(run, put, grid=grid, scratch_bytes=prod(grid.largest) * size, stage="Writing")
        else:
            _write_gathered(array, grid, wide, file, run)


def _write_gathered(array: ChunkedArray, grid: Grid, wide: Grid, file: DenseFile, run: Run) -> None:
    """Collect the boxes of `grid`, which arrive in order, and write each box of `wide` when it is complete."""
    targets = wide.boxes()
    target = next(targets)
    with run.reservation.allocate((prod(wide.largest),), array.dtype, "a buffer for writing") as memory:

        def gather(box: Box, values: Values) -> None:
            nonlocal target
            buffer = memory[: prod(shape_of(target))].reshape(shape_of(target))
            pairs = list(zip(box, target, strict=True))
            buffer[tuple(slice(part.start - span.start, part.stop - span.start) for part, span in pairs)] = values
            if all(part.stop == span.stop for part, span in pairs):
                file.write(target, buffer, run)
                target = next(targets, ())

        waiting = 2 * prod(grid.largest) * array.dtype.itemsize  # A thread may be two results ahead.
        array.scan(run, lambda box, values: values.copy(), gather, grid=grid, scratch_bytes=waiting, stage="Writing")


def _widen(grid: Grid, shape: Shape, most: int, enough: int) -> Grid:
    """Join boxes, last dimension first, until their runs have `enough` cells or they would have more than `most`.

    A dimension is joined only once the later ones are whole, so a wide box is made of consecutive boxes.
    """
    for axis in reversed(range(len(shape) if grid.count else 0)):
        factor = min(most // prod(grid.largest), ceil_div(enough, _run_cells(grid.largest, shape)))
        grid = grid.with_edges(axis, (*grid.edges[axis][: -1 : max(1, factor)], shape[axis]))
        if len(grid.spans[axis]) > 1:
            break
    return grid


def _run_cells(sides: Shape, shape: Shape) -> int:
    """How many cells of a box lie side by side in row-major order."""
    cells = 1
    for side, length in zip(sides[::-1], shape[::-1], strict=True):
        cells *= side
        if side < length:
            break
    return cells
