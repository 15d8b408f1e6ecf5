"""Tensor times matrix (TTM) as a lazy array, and chains of such products."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import product
from math import prod

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.grid import shape_of, slices, whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, float_type, other_modes, replaced
from ...arrays.in_memory import MemoryArray
from ...arrays.materialise import materialise
from ...kernels.products import multiply_mode
from ...runtime.run import Run
from ..tensor import Step

Piece = tuple[Box, tuple[slice, ...]]
"""A box of the source, and where its product goes in a box of the result."""


class Ttm(ChunkedArray):
    def __init__(self, source: ChunkedArray, mode: int, matrix: Values) -> None:
        self._source, self._mode = source, mode
        self.shape = replaced(source.shape, mode, len(matrix))
        self.dtype = float_type(source.dtype, matrix.dtype)
        self._matrix = np.ascontiguousarray(matrix, self.dtype)
        self._source_grids: dict[int, Grid] = {}

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        mode, shape = self._mode, shape_of(box)
        rows, pieces = run.device.put(self._matrix[slices(box)[mode]]), self._pieces(box, run)
        out: Values | None = None

        def multiply(task: Piece) -> Values:
            with self._source.lend(task[0], run) as values:
                return multiply_mode(rows[:, task[0][mode].start : task[0][mode].stop], values, mode)

        def add(task: Piece, partial: Values) -> None:
            nonlocal out
            if out is None:
                out = partial if partial.shape == shape else run.device.arrays.empty(shape, self.dtype)
            if task[0][mode].start:
                out[task[1]] += partial
            elif out is not partial:
                out[task[1]] = partial

        run.map(multiply, pieces, add, task_bytes=self.footprint(prod(shape), run))
        return nullcontext(run.device.arrays.zeros(shape, self.dtype) if out is None else out)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """The source's chunks, with the multiplied mode whole if possible: each cut of it reads the source again."""
        rows, cells = self.shape[self._mode], max(1, min(run.block_cells, run.chunk_cells // 2))
        grid = self._source_grid(run).with_edges(self._mode, (0, rows) if rows else (0,))
        return grid.refine(cells, (*other_modes(self.order, [self._mode]), self._mode))

    def footprint(self, cells: int, run: Run) -> int:
        piece = prod(self._source_grid(run).largest)
        converted = piece if self._source.dtype != self.dtype else 0
        return (2 * cells + converted) * self.dtype.itemsize + self._source.footprint(piece, run)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages_of((piece for piece, _ in self._pieces(box, run)), run)

    def _source_grid(self, run: Run) -> Grid:
        if run.chunk_cells not in self._source_grids:
            self._source_grids[run.chunk_cells] = self._source.grid(run, (self._mode,))
        return self._source_grids[run.chunk_cells]

    def _pieces(self, box: Box, run: Run) -> list[Piece]:
        """The chunks of the source that `box` needs, in the order to add them. None is copied or read twice."""
        grid, mode = self._source_grid(run), self._mode
        parts = [
            [(span, slice(None))] if axis == mode else [(span[part], part) for _, _, part in grid.meet(axis, span)]
            for axis, span in enumerate(box)
        ]
        columns = (tuple(zip(*column, strict=True)) for column in product(*parts)) if all(box) else ()
        return [(replaced(spans, mode, span), place) for spans, place in columns for span in grid.spans[mode]]


def lazy_chain(array: ChunkedArray, steps: Sequence[Step]) -> ChunkedArray:
    for mode, matrix in steps:
        array = Ttm(array, mode, matrix)
    return array


def first_stage(array: ChunkedArray, steps: Sequence[Step], run: Run) -> tuple[ChunkedArray, Sequence[Step]]:
    """The first few steps of a chain, up to the first result that is worth keeping in memory, and the other steps."""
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
                values = multiply_mode(run.device.put(matrix, float_type(values.dtype, matrix.dtype)), values, mode)
            yield MemoryArray(values)
        return
    with ExitStack() as result:
        with staged_chain(array, steps, run) as last:
            computed = result.enter_context(materialise(last, run, room)) if steps else array
        yield computed
