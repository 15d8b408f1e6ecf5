"""ORDER BY with LIMIT on an array. Cells that cannot be among the first are dropped before they become rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraydb_storage import Block
from arraydb_storage.grid import whole

from ...expressions.nodes import both
from ...runtime.run import Run
from ..cell_array import CellArray, Wanted
from ..cells.rows import OrderedRows, batch_boxes, with_positions
from ..tables.keys import SortKey, first_rows
from ..tables.sort import Sorted, Sorter, sort_columns
from ..tables.table import Table, batch_rows


class Leading(Table):
    """The attributes in the order of `keys`, with ties row-major. Rows after the first `limit` may be left out."""

    def __init__(self, array: CellArray, keys: Sequence[SortKey], limit: int) -> None:
        self._array, self._keys, self._limit, self.types = array, keys, limit, array.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        placed, ties = with_positions(self._array)
        read, keys = sort_columns(wanted, [*self._keys, *ties])
        size = batch_rows(len(read), run)
        # With so large a limit, too few cells of each block could be dropped.
        if not (placed.order and 0 < self._limit <= size // 8):
            yield from Sorted(OrderedRows(self._array), self._keys, self._limit).batches(wanted, run)
            return

        # Threads see the sorter's bound sooner or later. That changes their work but not the result, as nothing ties.
        def contenders(block: Block) -> Block | None:
            mask = np.asarray(both(block.present, sorter.admits(block.vectors[self._keys[0].column])))
            if not mask.any():
                return None
            cells = Block(block.shape, {at: block.vectors[number] for at, number in enumerate(read)})
            return cells.pick(first_rows(cells, np.broadcast_to(mask, block.shape), keys, self._limit))

        def add(rows: Block | None) -> None:
            if rows is not None:
                sorter.add(rows)

        with Sorter([placed.types[number] for number in read], keys, run, self._limit) as sorter:
            boxes = batch_boxes(placed, whole(placed.shape), size, run)
            placed.scan(run, read, contenders, add, boxes=boxes, stage="Sorting")
            for rows in sorter.batches():
                yield Block(rows.shape, {number: rows.vectors[read.index(number)] for number in wanted})
