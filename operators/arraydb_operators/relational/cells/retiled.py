"""An array that is read in the tiles of another array of its shape, so that the two can be read side by side."""

from collections.abc import Iterable

from arraydb_storage import Box, Grid, Page

from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted
from .dense import visit_dense

_POOL_SHARE = 8
"""Neighbouring tiles may share chunks. Those of one tile must fit in this part of the pool, or they would be reread."""


class Retiled(Over):
    """Each tile is one dense block. A moving window needs that if its source's chunks are thinner than its frames."""

    def __init__(self, source: CellArray, like: CellArray) -> None:
        super().__init__(source)
        self._like, self._chosen = like, dict[int, CellArray]()

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        if self._tiled_as(run) is self._source:
            self._source.read(box, wanted, run, visit)
        else:
            for part in self.boxes(box, run):
                visit_dense(self._source, part, wanted, run, lambda block: block.count and visit(block))

    def grid(self, run: Run) -> Grid:
        return self._tiled_as(run).grid(run)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        return self._tiled_as(run).boxes(region, run)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box, wanted, run)

    def _tiled_as(self, run: Run) -> CellArray:
        if (capacity := run.reservation.pool.capacity) not in self._chosen:
            tile = self._like.grid(run).largest
            pages = self._source.pages(tuple(map(range, tile)), range(len(self.types)), run)
            is_thinner = any(own < side for own, side in zip(self._source.grid(run).largest, tile, strict=True))
            pays = is_thinner and sum(page.nbytes for page in pages) <= capacity // _POOL_SHARE
            self._chosen[capacity] = self._like if pays else self._source
        return self._chosen[capacity]
