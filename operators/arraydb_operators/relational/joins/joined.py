"""Joins on dimensions: one side is read, and the other is looked up."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from arraydb_storage import Block, Box, Grid, Page, Vector
from arraydb_storage.grid import Shape, automatic_chunks, shape_of, slices, whole, within

from ...arrays.chunked import replaced
from ...expressions.nodes import Mask, both, either, with_nulls
from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted
from ..cells.dense import part_of, pieces, rearranged, tiles
from ..cells.filter_and_project import tile_cells
from .lookup import Link, look_up

_LEAST_CUT_CELLS = 1 << 17


class Joined(Over):
    """The cells of `left`, with the attributes of `right` after their own.

    Where `right` has no cell, an `outer` join has NULL, and any other has no cell either. `covered` says that no link
    leads outside `right`.
    """

    def __init__(self, left: CellArray, right: CellArray, links: Sequence[Link], *, outer: bool, covered: bool) -> None:
        super().__init__(left)
        self._right, self._links, self._outer, self._first = right, links, outer, len(left.types)
        self._certain = covered and right.full
        self.types, self.full = left.types + right.types, left.full and (outer or self._certain)
        unmatched = outer and not self._certain
        self.nullable = left.nullable + tuple(each or unmatched for each in right.nullable)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        first = self._first
        theirs = [number - first for number in wanted if number >= first]

        def join(block: Block) -> None:
            for part in self._aligned(block, run):
                look_up(self._right, self._links, part, theirs, run, partial(combine, part))

        def combine(block: Block, vectors: dict[int, Vector], found: Mask) -> None:
            if self._outer and found is not None:
                vectors = {n: with_nulls(values, either([null, ~found])) for n, (values, null) in vectors.items()}
            block = replace(block, vectors={**block.vectors, **{first + n: vector for n, vector in vectors.items()}})
            if self._outer or found is None:
                visit(block)
            elif found.any():
                visit(block.pick(found) if block.box is None else replace(block, present=both(block.present, found)))

        self._source.read(box, self._own(wanted), run, join if theirs or not (self._outer or self._certain) else visit)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box, self._own(wanted), run)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(self._own(wanted), run) + self._right.task_bytes([], run)

    def _aligned(self, block: Block, run: Run) -> list[Block]:
        """Cut a large block where a shift takes it into another chunk of `right`, so that no chunk need be copied."""
        shifts = [
            (axis, x.mode, x.places) for axis, x in enumerate(self._links) if isinstance(x.places, int) and x.places
        ]
        if block.box is None or len(shifts) != 1 or not self._right.full or prod(block.shape) < _LEAST_CUT_CELLS:
            return [block]
        ((axis, mode, shift),) = shifts
        cuts = np.searchsorted(block.positions(mode).ravel() + shift, self._right.grid(run).edges[axis])
        edges, everything = np.unique([0, *cuts, block.shape[mode]]).tolist(), slices(whole(block.shape))
        return [part_of(block, replaced(everything, mode, slice(*ends))) for ends in pairwise(edges)]

    def _own(self, wanted: Wanted) -> list[int]:
        return [number for number in wanted if number < self._first]


class Expanded(Over):
    """Each cell repeated along further modes, which come last."""

    def __init__(self, source: CellArray, lengths: Shape) -> None:
        super().__init__(source)
        self._lengths, self.shape, self.population = lengths, source.shape + lengths, source.population * prod(lengths)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        order, limit = self._source.order, tile_cells(run)

        def repeat(cells: Block) -> None:
            for extra in pieces(box[order:], limit):
                count = prod(shape_of(extra))
                for block in tiles(cells, limit // count):
                    if block.box is not None:
                        visit(
                            rearranged(
                                block, block.box + extra, lambda values: values[(..., *[None] * len(self._lengths))]
                            )
                        )
                        continue
                    rows = block.pick(np.repeat(np.arange(block.shape[0]), count))
                    more = Block.dense(extra, {}).to_listed().listed
                    visit(replace(rows, listed=(*rows.listed, *(np.tile(at, block.shape[0]) for at in more))))

        if all(box):
            self._source.read(box[:order], wanted, run, repeat)

    def grid(self, run: Run) -> Grid:
        source = self._source.grid(run)
        filled = min(prod(source.largest), self._source.population, run.chunk_cells)
        sides = automatic_chunks(self._lengths, max(1, run.block_cells // max(1, filled)))
        return Grid(source.edges + Grid.regular(self._lengths, sides).edges)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        order = self._source.order
        extras = [
            within(region[order:], each.in_box) for each in Grid(self.grid(run).edges[order:]).overlaps(region[order:])
        ]
        return [box + extra for box in self._source.boxes(region[:order], run) for extra in extras]

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box[: self._source.order], wanted, run)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(wanted, run) + 32 * min(self.population, tile_cells(run))
