"""Computing a lazy array once: into memory where it fits, and otherwise into pages that the pool may spill."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid, LimitError, Page, SpillFile
from arraydb_storage.grid import Shape, shape_of, within
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ..runtime.device import CPU
from ..runtime.run import Run
from .chunked import ChunkedArray, Modes
from .in_memory import MemoryArray


class SpilledArray(ChunkedArray):
    """A temporary array whose chunks are writable pages of the pool."""

    computed = False

    def __init__(self, shape: Shape, dtype: np.dtype[Any], grid: Grid, spill: SpillFile) -> None:
        self.shape, self.dtype, self._grid = shape, dtype, grid
        self._pages = {
            key: spill.page(prod(shape_of(self._grid.box(key))) * dtype.itemsize) for key in self._grid.keys()
        }

    def write(self, box: Box, values: Values, run: Run) -> None:
        """Fill one chunk of the grid."""
        (overlap,) = self._grid.overlaps(box)
        with run.reservation.pin(self._pages[overlap.key], write=True) as data:
            data.view(self.dtype).reshape(values.shape)[...] = values

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        overlaps = list(self._grid.overlaps(box))
        if len(overlaps) == 1:
            key, in_chunk, _ = overlaps[0]
            with run.reservation.pin(self._pages[key]) as data:
                yield np.asarray(data.view(self.dtype).reshape(shape_of(self._grid.box(key)))[in_chunk])
        else:
            out = np.empty(shape_of(box), self.dtype)
            for overlap in overlaps:
                with self.lend(within(box, overlap.in_box), run) as values:
                    out[overlap.in_box] = values
            yield out

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._grid

    def footprint(self, cells: int, run: Run) -> int:
        return max(cells, prod(self._grid.largest)) * self.dtype.itemsize

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return [self._pages[overlap.key] for overlap in self._grid.overlaps(box)]


def to_numpy(array: ChunkedArray, run: Run, stage: str | None = None, dtype: np.dtype[Any] | None = None) -> Values:
    """Copy a whole array into a new one, which is the caller's and outside the memory limit."""
    try:
        out = run.device.arrays.empty(array.shape, dtype or array.dtype)
    except (MemoryError, ValueError) as error:
        size = format_size(array.nbytes)
        raise LimitError(f"a result of {size} does not fit in memory; slice it, store it or COPY it") from error
    array.copy_to(out, run, stage)
    return run.device.get(out)


@contextmanager
def load(array: ChunkedArray, run: Run, purpose: str) -> Iterator[Values]:
    """The whole array in memory, inside the limit."""
    if isinstance(array, MemoryArray):
        yield run.device.put(array.values, array.dtype)
    else:
        with converted(array, array.dtype, run, purpose) as out:
            yield out


@contextmanager
def converted(
    array: ChunkedArray, dtype: np.dtype[Any], run: Run, purpose: str, *, fortran: bool = False
) -> Iterator[Values]:
    """A copy in memory, inside the limit, in any type and in either order."""
    with run.allocate(array.shape[::-1] if fortran else array.shape, dtype, purpose) as memory:
        out = memory.T if fortran else memory
        array.copy_to(out, run)
        yield out


@contextmanager
def materialise(array: ChunkedArray, run: Run, room: int | None = None) -> Iterator[ChunkedArray]:
    """A copy that is cheap to read again. It is kept in memory if it takes no more than `room`."""
    if array.nbytes <= (run.spare_bytes if room is None else room):
        with load(array, run, "an intermediate result") as values:
            yield MemoryArray(values)
    elif run.device is not CPU:  # A GPU has nowhere to spill to, and computes again instead.
        yield array
    else:
        with SpillFile(run.reservation, run.spill_folder) as spill:
            # The source's own boxes are the cheapest to compute, but tiny ones would be slow to read again.
            grid = array.grid(run).coarsen(min(run.chunk_cells // 8, 1 << 16))
            copy = SpilledArray(array.shape, array.dtype, grid, spill)
            array.scan(run, lambda box, values: copy.write(box, values, run), grid=copy.grid(run), stage="Copying")
            yield copy
