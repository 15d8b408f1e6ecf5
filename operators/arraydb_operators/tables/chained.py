"""Tables of the same types, one after another."""

from collections.abc import Iterator

from arraydb_storage import Block

from ..cells.array import Wanted
from ..run import Run
from .table import Table


class Chained(Table):
    def __init__(self, *parts: Table) -> None:
        self._parts, self.types = parts, parts[0].types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for part in self._parts:
            yield from part.batches(wanted, run)
