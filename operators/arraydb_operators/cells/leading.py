"""ORDER BY with LIMIT on an array. Cells that cannot be among the first are dropped before they become rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraydb_storage import Block

from ..run import Run
from ..scalar.expressions import both
from ..tables.keys import SortKey, first_rows
from ..tables.sort import Sorted, Sorter, sort_columns
from ..tables.table import Table
from .array import CellArray, Wanted
from .computed import tile_cells
from .dense import tiles
from .rows import OrderedRows, with_positions


class Leading(Table):
    """The attributes in the order of `keys`, with ties row-major. Rows after the first `limit` may be left out."""

    def __init__(self, array: CellArray, keys: Sequence[SortKey], limit: int) -> None:
        self._array, self._keys, self._limit, self.types = array, keys, limit, array.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        if not (self._array.order and 0 < self._limit <= tile_cells(run) // 8):  # Too many of each tile would stay.
            yield from Sorted(OrderedRows(self._array), self._keys, self._limit).batches(wanted, run)
            return
        placed, ties = with_positions(self._array)
        read, keys = sort_columns(wanted, [*self._keys, *ties])

        # Threads see the sorter's bound sooner or later. That changes the work, but the order is total.
        def contenders(whole: Block) -> list[Block]:
            found = []
            for block in tiles(whole, tile_cells(run)):
                mask = np.asarray(both(block.present, sorter.admits(block.vectors[self._keys[0].column])))
                if mask.any():
                    cells = Block(block.shape, {at: block.vectors[number] for at, number in enumerate(read)})
                    found.append(cells.pick(first_rows(cells, np.broadcast_to(mask, block.shape), keys, self._limit)))
            return found

        with Sorter([placed.types[number] for number in read], keys, run, self._limit) as sorter:
            placed.scan(run, read, contenders, lambda found: list(map(sorter.add, found)), stage="Sorting")
            for rows in sorter.batches():
                yield Block(rows.shape, {number: rows.vectors[read.index(number)] for number in wanted})
