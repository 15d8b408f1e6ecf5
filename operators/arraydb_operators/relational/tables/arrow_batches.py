"""Cutting Arrow's record batches to the sizes that `Table.batches` promises."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arraydb_storage import Block
from arraydb_storage.schema.types import Type

from ...runtime.run import Run
from .arrow import from_record_batch, text_lengths, value_type
from .table import batch_bytes, batch_rows, slices_by_size


def small_blocks(batch: pa.RecordBatch, types: Sequence[Type], wanted: Sequence[int], run: Run) -> Iterator[Block]:
    """The batch has the `wanted` columns of a table of these types."""
    return (from_record_batch(part, types, wanted) for part in split_batch(batch, run))


def split_batch(batch: pa.RecordBatch, run: Run) -> Iterator[pa.RecordBatch]:
    """Slices that are within `batch_rows` and `batch_bytes`."""
    size = batch_rows(batch.num_columns, run)
    texts = [number for number, type in enumerate(batch.schema.types) if is_text(type)]
    # The other layouts store a text once for many rows.
    repeats = any(batch.column(number).type not in (pa.string(), pa.large_string()) for number in texts)
    for start in range(0, batch.num_rows, size):
        part = batch.slice(start, size)
        if texts and (repeats or part.select(texts).nbytes > batch_bytes(run)):
            sizes = sum((text_lengths(part.column(number)) for number in texts), np.zeros(part.num_rows, np.int64))
            yield from (part[each] for each in slices_by_size(sizes, size, batch_bytes(run)))
        else:
            yield part


def is_text(type: pa.DataType) -> bool:
    return value_type(type) in (pa.string(), pa.large_string(), pa.string_view())
