"""`Table`, the interface for reading rows in batches, with LIMIT and helpers for sizing batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...kernels.fillers import filler
from ...runtime import scratch
from ...runtime.run import Run
from ..cell_array import Wanted

if TYPE_CHECKING:
    import pyarrow

BATCHES_PER_ROUND = 4
"""How many batches of rows are made from an array at a time."""


class Table(ABC):
    types: tuple[Type, ...]
    holds_arrow = False
    """Whether `arrow_batches` costs less than `batches`, which makes a Python object of each text."""
    dictionary_columns: frozenset[int] = frozenset()
    """The columns of text that `arrow_batches` gives with a dictionary. Only `with_dictionaries` makes any."""

    @abstractmethod
    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        """The rows in order, as listed blocks without positions, from the start at each call.

        A batch is the caller's to keep, has about `batch_rows` rows at most, and its vectors have its whole shape.
        Text that was made for the batch, as a file's is, takes about `batch_bytes` at most.
        """

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator["pyarrow.RecordBatch"]:
        """The same rows, with each column in the Arrow type of its type. A table that holds Arrow copies nothing."""
        from .arrow import to_record_batch  # Arrow is slow to import.

        return (to_record_batch(rows, self.types, wanted) for rows in self.batches(wanted, run))

    def with_dictionaries(self, run: Run) -> "Table":
        """The same table, for a reader that prefers to get text with a dictionary where it is stored with one."""
        return self

    def mapped(self, wanted: Wanted, run: Run, function: Callable[[Block], Block]) -> Iterator[Block]:
        """A pure function of each batch, in order. A table that can will apply it on several threads."""
        return map(function, self.batches(wanted, run))


def batch_rows(columns: int, run: Run) -> int:
    return max(16, min(1 << 18, run.chunk_cells // (2 * max(1, columns))))


def batch_bytes(run: Run) -> int:
    """The most text that a batch should hold. It is as many bytes as `batch_rows` rows of numbers take."""
    return max(1 << 12, min(1 << 25, 4 * run.chunk_cells))


def text_bytes(rows: Block) -> int:
    """The total length of a batch's texts, which `row_bytes` leaves out."""
    return sum(sum(map(len, each.values.tolist())) for each in rows.vectors.values() if each.values.dtype == object)


def text_bytes_by_row(rows: Block) -> Values:
    """The length of each row's texts together. It is empty if no column is text."""
    texts = (each.values.tolist() for each in rows.vectors.values() if each.values.dtype == object)
    sizes = [np.fromiter(map(len, each), np.int64, len(each)) for each in texts]
    return np.asarray(np.sum(sizes, axis=0)) if sizes else np.zeros(0, np.int64)


def slices_by_size(sizes: Values, most_rows: int, most_bytes: int) -> Iterator[slice]:
    """Cut rows of these sizes into slices within both limits. A row that passes the limit is a slice of its own."""
    ends, start = np.cumsum(sizes, dtype=np.int64), 0
    while start < len(ends):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + most_bytes, "right"))
        stop = max(start + 1, min(start + most_rows, fitting))
        yield slice(start, stop)
        start = stop


def split_rows(rows: Block, most_rows: int, most_bytes: int, longest: int | None = None) -> Iterator[Block]:
    """A batch in pieces of at most so many rows, and so many bytes of text.

    `longest` is the most text that a row has, if that is known. It may save measuring the texts.
    """
    count = rows.shape[0]
    if (longest is not None and longest * most_rows <= most_bytes) or text_bytes(rows) <= most_bytes:
        return (rows.pick(slice(start, start + most_rows)) for start in range(0, count, most_rows))
    return map(rows.pick, slices_by_size(text_bytes_by_row(rows), most_rows, most_bytes))


def row_bytes(types: Sequence[Type]) -> int:
    """An estimate, with NULL masks and without the characters of texts."""
    return sum(64 if type == "text" else 9 for type in types)


def joined(batches: Sequence[Block], types: Sequence[Type], wanted: Wanted) -> Block:
    """Concatenate batches. There may be none."""
    if len(batches) == 1:
        return batches[0]
    vectors = {}
    for number in wanted:
        parts = [batch.vectors[number] for batch in batches]
        masks = (np.zeros(len(values), bool) if null is None else null for values, null in parts)
        vectors[number] = Vector(
            scratch.concatenate([part.values for part in parts]) if parts else filler((0,), types[number]),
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
