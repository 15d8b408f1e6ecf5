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
from ...kernels.dense.products import multiply_mode
from ...runtime.device import CPU
from ...runtime.run import Run
from ..tensor import Step
from .partial_sums import PartialSum, add_up, partial_sums

_STAGE_BYTES = 32 << 20
"""A larger intermediate is not held whole. Each of its boxes is multiplied further while it is still in the cache."""
_SHORT_RUN = 64


class Ttm(ChunkedArray):
    def __init__(self, source: ChunkedArray, mode: int, matrix: Values, chain: Modes) -> None:
        """`chain` has the modes of all the products that are computed together with this one, in order."""
        self._source, self._mode, self._chain = source, mode, chain
        self.shape = replaced(source.shape, mode, len(matrix))
        self.dtype = float_type(source.dtype, matrix.dtype)
        self._matrix = np.ascontiguousarray(matrix, self.dtype)
        self._source_grids: dict[int, Grid] = {}

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        out = run.device.scratch(shape_of(box), self.dtype)
        self._fill(box, out, run)
        return nullcontext(out)

    def copy_to(self, out: Values, run: Run, stage: str | None = None) -> None:
        if out.dtype != self.dtype:
            super().copy_to(out, run, stage)
            return
        grid = self.grid(run)
        if grid.largest[-1] < _SHORT_RUN and grid.count >= 4 * len(grid.spans[-1]):
            grid = grid.with_edges(self.order - 1, (0, self.shape[-1]))  # Threads must not share cache lines.
        self.for_each_box(run, lambda box: self._fill(box, out[slices(box)], run), grid=grid, stage=stage)

    def _fill(self, box: Box, out: Values, run: Run) -> None:
        mode, rows = self._mode, run.device.put(self._matrix[slices(box)[self._mode]])

        def multiply(piece: Box, values: Values, total: Values, adds: bool) -> None:
            multiply_mode(
                rows[:, piece[mode].start : piece[mode].stop], values, mode, total, add=adds, device=run.device
            )

        add_up(self._source, self._tasks(box, run), multiply, out, run, self.footprint(out.size, run))

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """The source's chunks, with the multiplied modes whole if possible: each cut of one reads the source again."""
        rows, cells = self.shape[self._mode], max(1, min(3 * run.block_cells // 2, run.chunk_cells // 2))
        grid = self._source_grid(run).with_edges(self._mode, (0, rows) if rows else (0,))
        return grid.refine(cells, (*other_modes(self.order, self._chain), *self._chain[::-1]))

    def footprint(self, cells: int, run: Run) -> int:
        piece = prod(self._source_grid(run).largest)
        converted = piece if self._source.dtype != self.dtype and run.device is not CPU else 0
        return (2 * cells + converted) * self.dtype.itemsize + self._source.footprint(piece, run)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages_of((piece for task in self._tasks(box, run) for piece in task.boxes), run)

    def _source_grid(self, run: Run) -> Grid:
        if run.chunk_cells not in self._source_grids:
            self._source_grids[run.chunk_cells] = self._source.grid(run, self._chain)
        return self._source_grids[run.chunk_cells]

    def _tasks(self, box: Box, run: Run) -> list[PartialSum]:
        """The chunks of the source that `box` needs, in the order to add them. None is copied or read twice."""
        grid, mode = self._source_grid(run), self._mode
        parts = [
            [(span, slice(None))] if axis == mode else [(span[part], part) for _, _, part in grid.meet(axis, span)]
            for axis, span in enumerate(box)
        ]
        columns = (tuple(zip(*column, strict=True)) for column in product(*parts)) if all(box) else ()
        places = grid.count // max(1, len(grid.spans[mode]))
        shrinkage = max(1, grid.largest[mode]) / max(1, len(box[mode]))
        return [
            task
            for spans, place in columns
            for task in partial_sums(
                [replaced(spans, mode, span) for span in grid.spans[mode]], place, places, shrinkage
            )
        ]


def lazy_chain(array: ChunkedArray, steps: Sequence[Step]) -> ChunkedArray:
    chain = tuple(dict.fromkeys(mode for mode, _ in steps))
    for mode, matrix in steps:
        array = Ttm(array, mode, matrix, chain)
    return array


def first_stage(array: ChunkedArray, steps: Sequence[Step], run: Run) -> tuple[ChunkedArray, Sequence[Step]]:
    """The first few steps of a chain, up to the first result that is worth keeping in memory, and the other steps."""
    shape, itemsize = array.shape, float_type(array.dtype, *(matrix.dtype for _, matrix in steps)).itemsize
    for done, (mode, matrix) in enumerate(steps, 1):
        cells = prod(shape := replaced(shape, mode, len(matrix)))
        if cells < array.cells and cells * itemsize <= min(_STAGE_BYTES, run.spare_bytes * 2 // 3):
            return lazy_chain(array, steps[:done]), steps[done:]
    return lazy_chain(array, steps), ()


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
                rows = run.device.put(matrix, float_type(values.dtype, matrix.dtype))
                values = multiply_mode(rows, values, mode, device=run.device)
            yield MemoryArray(values)
        return
    with ExitStack() as result:
        with staged_chain(array, steps, run) as last:
            computed = result.enter_context(materialise(last, run, room)) if steps else array
        yield computed
