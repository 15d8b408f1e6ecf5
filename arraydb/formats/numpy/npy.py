"""NumPy's .npy files: a header, then every cell in C or Fortran order."""

import io
import os
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.runtime.run import Run
from arraydb_storage import Box, DataError, Grid, Schema
from arraydb_storage.grid import Shape, ceil_div, shape_of
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.values import Values
from arraydb_storage.system.files import opened, write_at

from ..contents import Gridded
from ..dense_export import only_attribute, tensors
from ..files.atomic_write import replacing
from ..files.row_major import DenseArray, DenseFile
from ..files.source import Source
from ..options import ReadOptions, WriteOptions

HEADER_BYTES = 1 << 14  # More than NumPy accepts, so that a false length cannot make us read much.
_SHORT_WRITE_BYTES = 1 << 12
_LONG_WRITE_BYTES = 1 << 17


class Header(NamedTuple):
    shape: Shape
    fortran: bool
    dtype: np.dtype[Any]
    size: int
    """In bytes."""

    def check(self, available: int) -> None:
        """Check that the type is supported, and that a file of `available` bytes can hold the header and the values."""
        if self.dtype.kind == "V":
            raise DataError("structured values are not supported; save each field as an array of its own")
        type_name(self.dtype)
        if available < (needed := self.size + prod(self.shape) * self.dtype.itemsize):
            raise DataError(f"it is cut off: it has {available:,} bytes of {needed:,}")


def read(source: Source, options: ReadOptions, run: Run) -> Gridded:
    start = bytearray(min(HEADER_BYTES, source.size))
    with source.reader() as fill:
        fill(memoryview(start), 0)
    header = read_header(bytes(start))
    header.check(source.size)
    array = DenseArray(source, header.size, header.shape, header.dtype, fortran=header.fortran)
    return Gridded(Schema.of(array.shape, array.dtype), Cells(array))


def read_header(start: bytes) -> Header:
    if not start.startswith(npy_format.MAGIC_PREFIX):
        raise DataError(f"it is not a .npy file: {'it lacks the signature' if start else 'it is empty'}")
    head = io.BytesIO(start)
    try:
        version = npy_format.read_magic(head)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise DataError(f"it is in version {version[0]}.{version[1]} of .npy; only 1 to 3 are supported")
        # Version 3 differs from 2 only in how it encodes the names of fields, which are refused anyway.
        read = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(head)
    except DataError:
        raise
    except Exception as error:  # The header is a Python literal, and fails in as many ways.
        raise DataError("it has a damaged or cut-off .npy header") from error
    if min(shape, default=0) < 0:
        raise DataError(f"it has a damaged .npy header: its shape is {shape}")
    return Header(tuple(map(int, shape)), fortran, dtype, head.tell())


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    only_attribute(gridded, ".npy")
    (tensor,) = tensors(gridded, path)
    with replacing(path) as temporary, opened(temporary, os.O_WRONLY) as descriptor:
        write_into(descriptor, tensor, run)


def write_into(descriptor: int, array: ChunkedArray, run: Run) -> None:
    """Write an array as .npy. Each box of the array's own grid is read once, so nothing is computed twice.

    The file is in C order, unless the source is in Fortran order and is too large to transpose in memory.
    """
    grid, size = array.grid(run), array.dtype.itemsize
    wide = _widen(grid, array.shape, run.spare_bytes // 2 // size, _LONG_WRITE_BYTES // size)
    along_rows = _run_cells(wide.largest, array.shape)
    along_columns = _run_cells(grid.largest[::-1], array.shape[::-1])
    fortran = along_rows * size < _SHORT_WRITE_BYTES and along_columns > 8 * along_rows

    head = io.BytesIO()
    header = {"descr": array.dtype.str, "fortran_order": fortran, "shape": tuple(map(int, array.shape))}
    npy_format.write_array_header_1_0(head, header)
    write_at(descriptor, head.getvalue(), 0)
    file = DenseFile(head.tell(), array.shape[::-1] if fortran else array.shape, array.dtype)

    def put(box: Box, values: Values) -> None:
        file.write(descriptor, box[::-1] if fortran else box, values.T if fortran else values, run)

    if fortran or wide == grid:
        array.scan(run, put, grid=grid, scratch_bytes=prod(grid.largest) * size, stage="Writing")
    else:
        _write_gathered(array, grid, wide, put, run)


def _write_gathered(array: ChunkedArray, grid: Grid, wide: Grid, put: Callable[[Box, Values], None], run: Run) -> None:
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
                put(target, buffer)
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
