"""A stored attribute as a chunked array, whose chunks are lent without a copy."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from math import prod

from arraydb_storage import Box, Column, Grid, Page
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray, Modes


class StoredArray(ChunkedArray):
    computed = False

    def __init__(self, column: Column) -> None:
        self._column, self.shape, self.dtype = column, column.schema.shape, column.attribute.dtype

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        return self._column.lend(box, run.reservation)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._column.grid(run.reservation.pool)

    def footprint(self, cells: int, run: Run) -> int:
        return max(cells, prod(self.grid(run).largest)) * self.dtype.itemsize

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._column.pages(box, run.reservation.pool)

    def known_sum_of_squares(self) -> float | None:
        return self._column.sum_of_squares()
