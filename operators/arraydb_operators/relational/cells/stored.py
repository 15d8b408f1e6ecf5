"""A version of a stored array, read as a `CellArray`."""

from collections.abc import Iterable
from typing import Any

from arraydb_storage import Box, Grid, Page, Part

from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted


class StoredCells(CellArray):
    def __init__(self, part: Part) -> None:
        self._part, self.shape, self.types = part, part.schema.shape, tuple(a.type for a in part.schema.attributes)
        self.nullable, self.population, self.full = part.nullable, part.population, part.full

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        self._part.read(box, wanted, run.reservation, visit)

    def grid(self, run: Run) -> Grid:
        return self._part.grid(run.reservation.pool)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        return self._part.boxes(region, run.reservation.pool)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._part.pages(box, wanted, run.reservation.pool)

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        return self._part.bounds(box, attribute)
