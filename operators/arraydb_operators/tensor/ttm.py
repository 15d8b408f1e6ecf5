"""Tensor times matrix, lazily. A chain is these nested, so each product is summed before the next one meets it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from math import prod

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.grid import CHUNK_CELLS, shape_of, slices, whole
from arraydb_storage.values import Values

from ..array.materialise import materialise
from ..array.memory import MemoryArray
from ..chunked import ChunkedArray, Modes, float_type, other_modes, replaced
from ..run import Run
from .kernels import multiply_mode

Step = tuple[int, Values]
"""A mode, and the J x I matrix that multiplies it."""


class Ttm(ChunkedArray):
    def __init__(self, source: ChunkedArray, mode: int, matrix: Values) -> None:
        self._source, self._mode = source, mode
        self.shape = replaced(source.shape, mode, len(matrix))
        self.dtype = float_type(source.dtype, matrix.dtype)
        self._matrix = np.ascontiguousarray(matrix, self.dtype)
        self._source_grids: dict[int, Grid] = {}

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        mode = self._mode
        sums: list[Values] = []
        rows = self._matrix[slices(box)[mode]]

        def multiply(piece: Box) -> Values:
            with self._source.lend(piece, run) as values:
                return multiply_mode(rows[:, piece[mode].start : piece[mode].stop], values, mode)

        def add(_: Box, partial: Values) -> None:
            if sums:
                sums[0] += partial
            else:
                sums.append(partial)

        run.map(multiply, self._pieces(box, run), add, task_bytes=self.footprint(prod(shape_of(box)), run))
        return nullcontext(sums[0] if sums else np.zeros(shape_of(box), self.dtype))

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """The source's chunks, with the multiplied mode whole if possible: each cut of it reads the source again."""
        rows, cells = self.shape[self._mode], max(1, min(CHUNK_CELLS, run.chunk_cells // 2))
        grid = self._source_grid(run).with_edges(self._mode, (0, rows) if rows else (0,))
        return grid.refine(cells, (*other_modes(self.order, [self._mode]), self._mode))

    def footprint(self, cells: int, run: Run) -> int:
        fibers = max(1, cells // max(1, self.shape[self._mode]))
        sides = self._source_grid(run).largest
        piece = min(run.chunk_cells, max(prod(sides), fibers * sides[self._mode]))
        converted = piece if self._source.dtype != self.dtype else 0
        return (2 * cells + converted) * self.dtype.itemsize + self._source.footprint(piece, run)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages_of(self._pieces(box, run), run)

    def _source_grid(self, run: Run) -> Grid:
        if run.chunk_cells not in self._source_grids:
            self._source_grids[run.chunk_cells] = self._source.grid(run, (self._mode,))
        return self._source_grids[run.chunk_cells]

    def _pieces(self, box: Box, run: Run) -> list[Box]:
        """The boxes of the source whose products add up to `box`."""
        if not all(box):
            return []
        fibers = prod(shape_of(box)) // len(box[self._mode])
        line = Grid((self._source_grid(run).edges[self._mode],)).refine(max(1, run.chunk_cells // fibers))
        return [replaced(box, self._mode, span) for span in line.spans[0]]


def lazy_chain(array: ChunkedArray, steps: Sequence[Step]) -> ChunkedArray:
    for mode, matrix in steps:
        array = Ttm(array, mode, matrix)
    return array


def first_stage(array: ChunkedArray, steps: Sequence[Step], run: Run) -> tuple[ChunkedArray, Sequence[Step]]:
    """The shortest start of a chain whose result is worth keeping in memory, and the steps that remain."""
    stage = array
    for done, (mode, matrix) in enumerate(steps, 1):
        stage = Ttm(stage, mode, matrix)
        if stage.cells < array.cells and stage.nbytes <= run.spare_bytes * 2 // 3:
            return stage, steps[done:]
    return stage, ()


@contextmanager
def staged_chain(array: ChunkedArray, steps: Sequence[Step], run: Run) -> Iterator[ChunkedArray]:
    """A chain whose intermediates are computed at once where they fit, which gives every step all the threads."""
    with ExitStack() as held:
        while True:
            array, steps = first_stage(array, steps, run)
            if not steps:
                yield array
                return
            with held.pop_all():
                array = held.enter_context(materialise(array, run))


@contextmanager
def computed_chain(
    array: ChunkedArray, steps: Sequence[Step], run: Run, room: int | None = None
) -> Iterator[ChunkedArray]:
    """The materialised result of a chain. Its intermediates are freed before it is handed over."""
    if array.is_small(run) and all(len(matrix) <= array.shape[mode] for mode, matrix in steps):
        with array.lend(whole(array.shape), run) as values:
            for mode, matrix in steps:
                values = multiply_mode(np.asarray(matrix, float_type(values.dtype, matrix.dtype)), values, mode)
            yield MemoryArray(values)
        return
    with ExitStack() as result:
        with staged_chain(array, steps, run) as last:
            computed = result.enter_context(materialise(last, run, room)) if steps else array
        yield computed
