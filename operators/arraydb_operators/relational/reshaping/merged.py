"""Merging two arrays: the first one's cells, and the second one's wherever the first is empty."""

from collections.abc import Iterable
from math import prod

from arraydb_storage import Block, Box, Grid, Page
from arraydb_storage.grid import shape_of

from ...expressions.nodes import choose
from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted
from ..cells.dense import dense, pieces


class Merged(CellArray):
    """The two have the same shape and types. Each box is made dense, so one of them should be."""

    def __init__(self, first: CellArray, second: CellArray) -> None:
        self._first, self._second, self.shape, self.types = first, second, first.shape, first.types
        self._fuller = second if first.sparse or (second.full and not first.full) else first
        self.nullable = tuple(map(any, zip(first.nullable, second.nullable, strict=True)))
        self.population = min(self.cells, first.population + second.population)
        self.full, self.sparse = first.full or second.full, False

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        most = max(1, min(run.block_cells, run.chunk_cells // (2 * len(wanted) or 1)))
        parts = [box] if 0 < prod(shape_of(box)) <= most else self.boxes(box, run)
        for piece in (piece for part in parts for piece in pieces(part, most)):
            block = dense(self._first, piece, wanted, run)
            if block.present is not None:
                under = dense(self._second, piece, wanted, run)
                vectors = {n: choose(block.present, block.vectors[n], under.vectors[n]) for n in wanted}
                block = Block.dense(piece, vectors, None if under.present is None else block.present | under.present)
            if block.count:
                visit(block)

    def grid(self, run: Run) -> Grid:
        return self._fuller.grid(run)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return (page for each in (self._first, self._second) for page in each.pages(box, wanted, run))

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._fuller.task_bytes(wanted, run) + super().task_bytes(wanted, run)
