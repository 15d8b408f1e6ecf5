"""The interface of a table, and the plainest operators on one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.types import Type

from ..cells.array import Wanted
from ..cells.dense import filler
from ..run import Run


class Table(ABC):
    types: tuple[Type, ...]

    @abstractmethod
    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        """The rows in order, as listed blocks without positions, from the start at each call.

        A batch is the caller's to keep, has about `batch_rows` rows at most, and its vectors have its whole shape.
        """

    def mapped(self, wanted: Wanted, run: Run, function: Callable[[Block], Block]) -> Iterator[Block]:
        """A pure function of each batch, in order. A table that can will apply it on several threads."""
        return map(function, self.batches(wanted, run))


def batch_rows(columns: int, run: Run) -> int:
    return max(16, min(1 << 18, run.chunk_cells // (2 * max(1, columns))))


def row_bytes(types: Sequence[Type]) -> int:
    """An estimate, with NULL masks."""
    return sum(64 if type == "text" else 9 for type in types)


def joined(batches: Sequence[Block], types: Sequence[Type], wanted: Wanted) -> Block:
    """Batches end to end. There may be none."""
    if len(batches) == 1:
        return batches[0]
    vectors = {}
    for number in wanted:
        parts = [batch.vectors[number] for batch in batches]
        masks = (np.zeros(len(values), bool) if null is None else null for values, null in parts)
        vectors[number] = Vector(
            np.concatenate([part.values for part in parts]) if parts else filler((0,), types[number]),
            np.concatenate(list(masks)) if any(part.null is not None for part in parts) else None,
        )
    return Block((sum(batch.shape[0] for batch in batches),), vectors)


def collect(table: Table, run: Run) -> Block:
    """The whole table as one batch, outside the memory limit."""
    wanted = range(len(table.types))
    return joined(list(table.batches(wanted, run)), table.types, wanted)


class MemoryTable(Table):
    def __init__(self, types: Sequence[Type], rows: Block) -> None:
        self.types, self.rows = tuple(types), rows

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        rows = Block(self.rows.shape, {number: self.rows.vectors[number] for number in wanted})
        size = batch_rows(len(wanted), run)
        return (rows.pick(slice(start, start + size)) for start in range(0, rows.shape[0], size))


class Limited(Table):
    """LIMIT and OFFSET. The source is read no further than it has to be."""

    def __init__(self, source: Table, limit: int | None, offset: int) -> None:
        self._source, self._limit, self._offset, self.types = source, limit, offset, source.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        start, stop = self._offset, self._offset + (1 << 62 if self._limit is None else self._limit)
        for batch in self._source.batches(wanted, run) if start < stop else ():
            if start < batch.shape[0]:
                yield batch.pick(slice(max(0, start), stop))
            start, stop = start - batch.shape[0], stop - batch.shape[0]
            if stop <= 0:
                return
