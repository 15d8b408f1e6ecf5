"""Reshaping an array, so that its cells keep their row-major order. Each box that is read is made dense."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial, reduce
from itertools import accumulate, pairwise, product
from math import prod
from operator import mul

import numpy as np

from arraydb_storage import Block, Box, Grid
from arraydb_storage.grid import Shape, shape_of, whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import replaced
from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted
from ..cells.dense import Canvas, dense, rearranged

_WASTE = 1 << 14
"""Reading this many cells that are not wanted costs about as much as one more read does."""


def partners(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of modes of the two shapes that hold the same cells. No cell crosses from one to another."""
    olds, news = list(accumulate(old, mul)), list(accumulate(new, mul))
    if not prod(old):
        return [(slice(0, len(old)), slice(0, len(new)))]
    ends = sorted({*olds} & {*news} - {1, prod(old)})
    cuts = [(0, 0), *((bisect_left(olds, end) + 1, bisect_left(news, end) + 1) for end in ends), (len(old), len(new))]
    return [(slice(first[0], last[0]), slice(first[1], last[1])) for first, last in pairwise(cuts)]


def _hull(box: Box, shape: Shape) -> range:
    """The row-major numbers from a box's first cell to its last."""
    first = last = 0
    for span, length in zip(box, shape, strict=True):
        first, last = first * length + span[0], last * length + span[-1]
    return range(first, last + 1)


def _cover(shape: Shape, start: int, stop: int) -> Iterator[tuple[int, Box]]:
    """The cells with these row-major numbers as a few boxes, each with the number of its first."""
    if not shape:
        yield start, ()
        return
    size = prod(shape[1:])
    while start < stop:
        row, into = divmod(start, size)
        if into or stop - start < size:
            inner = _cover(shape[1:], into, min(size, stop - row * size))
            yield from ((row * size + first, (range(row, row + 1), *box)) for first, box in inner)
            start = (row + 1) * size
        else:
            yield start, (range(row, stop // size), *whole(shape[1:]))
            start = stop // size * size


def _in_shape(shape: Shape, values: Values) -> Values:
    return values.reshape(shape)


class Reshaped(CellArray):
    def __init__(self, source: CellArray, shape: Shape) -> None:
        self._source, self.shape, self.types, self.nullable = source, shape, source.types, source.nullable
        self.population, self.full, self.sparse = source.population, source.full, source.sparse
        self._partners = partners(source.shape, shape)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        if not all(box):
            return
        hulls = [_hull(box[new], self.shape[new]) for _, new in self._partners]
        if prod(shape_of(tuple(hulls))) > min(self._box_cells(run), 2 * prod(shape_of(box)) + _WASTE):
            mode = self._mode_to_cut(box, hulls)
            for half in (box[mode][: len(box[mode]) // 2], box[mode][len(box[mode]) // 2 :]):
                self.read(replaced(box, mode, half), wanted, run, visit)
        elif (block := self._picked(self._flat(hulls, wanted, run), box)).count:
            visit(block)

    def grid(self, run: Run) -> Grid:
        grid, source = Grid.single(self.shape), self._source.grid(run)
        for old, new in self._partners:
            if len(source.edges[old]) == len(self.shape[new]) == 1:
                grid = grid.with_edges(new.start, source.edges[old.start])
        return grid.refine(self._box_cells(run))

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(wanted, run) + super().task_bytes(wanted, run)

    def _box_cells(self, run: Run) -> int:
        return max(1, min(run.block_cells, run.chunk_cells // (2 * len(self.types))))

    def _mode_to_cut(self, box: Box, hulls: list[range]) -> int:
        """The first mode that can be cut, in the group of modes that reads the most unwanted cells."""
        runs = zip(hulls, (new for _, new in self._partners), strict=True)
        _, new = max(runs, key=lambda pair: (len(pair[0]) / prod(shape_of(box[pair[1]])), len(pair[0]) > 1))
        return next(mode for mode in range(new.start, new.stop) if len(box[mode]) > 1)

    def _flat(self, hulls: list[range], wanted: Wanted, run: Run) -> Block:
        """The source, with one axis for each run of modes."""
        canvas = Canvas(shape_of(tuple(hulls)), self.types, wanted, full=self.full)
        shapes = (self._source.shape[old] for old, _ in self._partners)
        for parts in product(
            *(_cover(shape, hull.start, hull.stop) for shape, hull in zip(shapes, hulls, strict=True))
        ):
            block = dense(self._source, tuple(span for _, box in parts for span in box), wanted, run)
            sides = tuple(prod(shape_of(box)) for _, box in parts)
            starts = (first - hull.start for (first, _), hull in zip(parts, hulls, strict=True))
            index = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
            canvas.paint(index, rearranged(block, whole(sides), partial(_in_shape, sides)))
        return Block.dense(tuple(hulls), *canvas.finish())

    def _picked(self, flat: Block, box: Box) -> Block:
        def pick(values: Values) -> Values:
            for axis, (_, new) in enumerate(self._partners):
                if values.shape[axis] > prod(shape_of(box[new])):
                    modes = range(new.start, new.stop)
                    steps = (np.arange(len(box[m])) * box[m].step * prod(self.shape[m + 1 : new.stop]) for m in modes)
                    values = values.take(reduce(np.add.outer, steps).ravel(), axis)
            return values.reshape(shape_of(box))

        return rearranged(flat, box, pick)
