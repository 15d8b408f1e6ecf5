"""UNION ALL: the rows of several tables of the same types, one table after another."""

from collections.abc import Iterator

from arraydb_storage import Block

from ...runtime.run import Run
from ..cell_array import Wanted
from .table import Table


class Chained(Table):
    def __init__(self, *parts: Table) -> None:
        self._parts, self.types = parts, parts[0].types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for part in self._parts:
            yield from part.batches(wanted, run)
