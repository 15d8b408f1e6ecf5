"""Reading and writing boxes of a row-major array in a file, with `pread` and `pwrite`.

The file is never mapped, because mapped pages count in the process's resident memory.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray, Modes
from arraydb_operators.runtime.run import Run
from arraydb_storage import Box, DataError, Grid, Page
from arraydb_storage.grid import CHUNK_CELLS, Shape, ceil_div, shape_of
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.values import Values
from arraydb_storage.system.files import write_at

from .source import File, Fill, Scratch

_CALL_BYTES = 1 << 15  # A call, with its hand-over of the GIL, takes about as long as copying this much.
_SCRATCH_BYTES = 1 << 20  # A span is still in the cache when its wanted cells are picked out.
_CALLS_PER_CHECK = 1 << 10
_REQUEST_BYTES = 1 << 16  # A request to a server, of many at once, takes about as long as receiving this much.
_LONGEST_SPAN = 1 << 23


@dataclass(frozen=True)
class DenseFile:
    """The layout of a row-major array in a file, whose cells start at byte `offset`."""

    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    def scratch_bytes(self, run: Run) -> int:
        """The most memory that `read` uses besides its result."""
        return min(_SCRATCH_BYTES, min(run.chunk_cells, prod(self.shape)) * self.dtype.itemsize)

    def read(self, fill: Fill, box: Box, run: Run) -> Values:
        """Read a box one contiguous run at a time, or in longer spans with gaps if that is cheaper.

        Raise EOFError if the file is too short.
        """
        out = np.empty(shape_of(box), self.dtype)
        if out.size:
            steps = self._steps(box)
            axis = self._run_axis(steps)
            cost = prod(out.shape[:axis]) * _CALL_BYTES + out.nbytes
            spans = min(self._span_plans(steps, axis, self.scratch_bytes(run)), default=None)
            if spans and spans[0] + out.nbytes < cost:
                self._read_spans(fill, steps, *spans[1:], out, run)
            else:
                self._read_runs(fill, steps, axis, out, run)
        return out

    def write(self, descriptor: int, box: Box, values: Values, run: Run) -> None:
        steps = self._steps(box)
        axis = self._run_axis(steps)
        data = np.ascontiguousarray(values, self.dtype).data.cast("B")
        size = len(data) // prod(map(len, steps[:axis]))
        for index, start in self._starts(steps, axis, run):
            write_at(descriptor, data[index * size : (index + 1) * size], start)

    def spans(self, box: Box) -> Iterator[tuple[int, int]]:
        """Yield offsets and lengths that cover a box, joined across gaps that are not worth a request."""
        if not prod(shape_of(box)):
            return
        steps = self._steps(box)
        axis = len(steps)
        while axis and steps[axis - 1].step - self._extent(steps[axis:]) <= _REQUEST_BYTES:
            axis -= 1
        corner, extent = self.offset + sum(step.start for step in steps[axis:]), self._extent(steps[axis:])
        for parts in product(*steps[:axis]):
            for start in range(0, extent, _LONGEST_SPAN):
                yield corner + sum(parts) + start, min(_LONGEST_SPAN, extent - start)

    def _read_runs(self, fill: Fill, steps: Box, axis: int, out: Values, run: Run) -> None:
        view, size = out.reshape(-1).view(np.uint8).data, out.nbytes // prod(out.shape[:axis])
        for index, start in self._starts(steps, axis, run):
            if not fill(view[index * size : (index + 1) * size], start):
                raise EOFError

    def _read_spans(self, fill: Fill, steps: Box, axis: int, group: int, out: Values, run: Run) -> None:
        """Each call reads `group` positions along `axis`, with everything that lies between them."""
        strides = [step.step for step in steps[axis:]]
        length, pitch, extent = len(steps[axis]), strides[0], self._extent(steps[axis + 1 :])
        scratch = np.empty((group - 1) * pitch + extent, np.uint8)
        wanted: Values = np.ndarray((group, *out.shape[axis + 1 :]), self.dtype, scratch, 0, strides)
        targets = out.reshape(-1, *out.shape[axis:])
        for index, start in self._starts(steps, axis, run):
            for first in range(0, length, group):
                count = min(group, length - first)
                if not fill(scratch.data[: (count - 1) * pitch + extent], start + first * pitch):
                    raise EOFError
                targets[index, first : first + count] = wanted[:count]

    def _span_plans(self, steps: Box, run_axis: int, room: int) -> Iterator[tuple[int, int, int]]:
        """Yield the cost in bytes, the axis and the group size of each way to read spans of at most `room` bytes."""
        for axis in range(run_axis):
            length, pitch, extent = len(steps[axis]), steps[axis].step, self._extent(steps[axis + 1 :])
            if extent <= room:
                group = min(length, (room - extent) // pitch + 1)
                calls = ceil_div(length, group)
                cost = calls * (_CALL_BYTES + extent) + (length - calls) * pitch
                yield prod(map(len, steps[:axis])) * cost, axis, group

    def _steps(self, box: Box) -> Box:
        """The box with positions turned into bytes: a cell lies at the sum of one number from each range."""
        steps, stride = [], self.dtype.itemsize
        for span, length in zip(box[::-1], self.shape[::-1], strict=True):
            step = stride * (span.step if len(span) > 1 else 1)
            steps.append(range(span.start * stride, span.start * stride + len(span) * step, step))
            stride *= length
        return tuple(steps[::-1])

    def _extent(self, steps: Box) -> int:
        """The bytes from the first cell to the end of the last."""
        return sum(step[-1] - step[0] for step in steps) + self.dtype.itemsize

    def _run_axis(self, steps: Box) -> int:
        """The first axis from which the box is contiguous in the file."""
        axis, size = len(steps), self.dtype.itemsize
        while axis and (len(steps[axis - 1]) == 1 or steps[axis - 1].step == size):
            axis -= 1
            size *= len(steps[axis])
        return axis

    def _starts(self, steps: Box, axis: int, run: Run) -> Iterator[tuple[int, int]]:
        """Number the positions before `axis`, each with the offset of its first cell."""
        corner = self.offset + sum(step.start for step in steps[axis:])
        *outer, inner = steps[:axis] or (range(1),)
        index = 0
        for parts in product(*outer):
            base = corner + sum(parts)
            for part in inner:
                if index % _CALLS_PER_CHECK == 0:
                    run.check()
                yield index, base + part
                index += 1


class DenseArray(ChunkedArray):
    """An array whose cells lie in C or Fortran order from an offset in a file."""

    def __init__(self, file: File, offset: int, shape: Shape, stored: np.dtype[Any], *, fortran: bool = False) -> None:
        self.shape, self.dtype = shape, np.dtype(type_name(stored))
        self._file, self._fortran = file, fortran
        self._cells = DenseFile(offset, shape[::-1] if fortran else shape, stored)

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        run.reservation.prefetch(self.pages(box, run))
        with self._file.reader() as fill:
            try:
                values = self._cells.read(fill, box[::-1] if self._fortran else box, run)
            except EOFError:
                raise DataError("the file was cut off while it was being read") from None
        if not values.dtype.isnative:
            values = values.byteswap(inplace=True).view(values.dtype.newbyteorder())
        values = values.astype(self.dtype, copy=False)
        return nullcontext(values.T if self._fortran else values)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._file.downloads(self._cells.spans(box[::-1] if self._fortran else box))

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        slowest_first = range(self.order)[:: -1 if self._fortran else 1]
        return Grid.single(self.shape).refine(min(CHUNK_CELLS, run.chunk_cells), slowest_first)

    def footprint(self, cells: int, run: Run) -> int:
        stored = self._cells.dtype.itemsize
        widened = self.dtype.itemsize if self.dtype.itemsize > stored else 0
        return cells * (stored + widened) + self._cells.scratch_bytes(run)


def spilled(values: Values, scratch: Scratch, dtype: np.dtype[Any] | None = None) -> DenseArray:
    """Copy values to a temporary file and return an array that reads them there.

    They are converted to `dtype` piece by piece.
    """
    fortran, dtype = values.flags.f_contiguous, values.dtype if dtype is None else dtype
    flat, step = values.ravel("F" if fortran else "C"), _SCRATCH_BYTES // dtype.itemsize
    pieces = (flat[start : start + step].astype(dtype, copy=False) for start in range(0, len(flat), step))
    offset = scratch.append(each.view(np.uint8).data for each in pieces)
    return DenseArray(scratch, offset, values.shape, dtype, fortran=fortran)
