"""A lazy reshape that makes one mode of an array's first two, in row-major order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod

from arraydb_storage import Box, Grid, Page
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray, Modes
from .in_memory import MemoryArray


def first_modes_merged(array: ChunkedArray) -> ChunkedArray:
    if isinstance(array, MemoryArray) and array.values.flags.c_contiguous:
        return MemoryArray(array.values.reshape(prod(array.shape[:2]), *array.shape[2:]))
    return _Merged(array)


class _Merged(ChunkedArray):
    def __init__(self, source: ChunkedArray) -> None:
        self._source, self.dtype, self.computed = source, source.dtype, source.computed
        self.shape = (prod(source.shape[:2]), *source.shape[2:])

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        enclosing, span = self._enclosing(box), box[0]
        first = enclosing[0].start * self._source.shape[1]
        with self._source.lend(enclosing, run) as values:
            merged = values.reshape(prod(values.shape[:2]), *values.shape[2:])
            yield merged[span.start - first : span.stop - first : span.step]

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """The merged mode is whole wherever the memory limit allows. The parts of a chunk follow each other."""
        grid = Grid(((0, self.shape[0]), *self._source.grid(run, (0, 1)).edges[2:]))
        return grid.refine(max(1, min(4 * run.block_cells, run.chunk_cells // 2)), range(self.order)[::-1])

    def footprint(self, cells: int, run: Run) -> int:
        return cells * self.dtype.itemsize + self._source.footprint(cells, run)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages(self._enclosing(box), run)

    def known_sum_of_squares(self) -> float | None:
        return self._source.known_sum_of_squares()

    def _enclosing(self, box: Box) -> Box:
        span, side = box[0], self._source.shape[1]
        return range(span.start // side, span[-1] // side + 1) if span else range(0), range(side), *box[1:]
