"""Keeping Arrow batches to be read again, beyond the end of a statement."""

from collections.abc import Iterator, Sequence
from weakref import finalize

import pyarrow as pa

from arraydb_storage import Block
from arraydb_storage.schema.types import Type

from ...runtime.run import Run
from ..cell_array import Wanted
from .arrow_batches import small_blocks, split_batch
from .spool import Place, Spool
from .table import Table


class ArrowShelf(Table):
    """The first `room` bytes stay in memory, outside the memory limit, and the rest go to a spool."""

    holds_arrow = True

    def __init__(self, types: Sequence[Type], room: int) -> None:
        self.types, self._room = tuple(types), room
        self._batches: list[pa.RecordBatch | Place] = []
        self._spool: Spool | None = None

    def put(self, columns: Sequence[pa.Array], run: Run) -> None:
        """The columns have the Arrow types of `types`."""
        whole = pa.record_batch(columns, list(map(str, range(len(columns)))))
        self._room -= whole.get_total_buffer_size()
        if self._room < 0 and self._spool is None:
            self._spool = Spool(self.types, run)
            finalize(self, self._spool.close)
        self._batches += map(self._spool.write_arrow, split_batch(whole, run)) if self._spool else [whole]

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator[pa.RecordBatch]:
        for kept in self._batches:
            batch: pa.RecordBatch = self._spool.read_arrow(kept) if self._spool and isinstance(kept, Place) else kept
            if batch.num_rows:
                yield batch.select(list(wanted))

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for batch in self.arrow_batches(wanted, run):
            yield from small_blocks(batch, self.types, wanted, run)
