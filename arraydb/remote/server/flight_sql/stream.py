"""Sending a result to a driver, in batches of the size that gRPC carries best."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from arraydb_storage import LimitError

from ....formats.arrow.long_form import joined_batches

_LEAST_BYTES, _MOST_BYTES = 1 << 20, (4 << 20) - (1 << 16)  # gRPC's own default limit is 4 MiB, headers included.
_REFUSED_BYTES = (16 << 20) - (1 << 16)


@dataclass
class ResultStream:
    """A result that can be read once. Its batches are computed as they are taken."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    cancelled: bool = False

    @classmethod
    def of(cls, table: pa.Table) -> "ResultStream":
        return cls(table.schema, iter(table.to_batches()))


def resized(batches: Iterable[pa.RecordBatch], room: int = _LEAST_BYTES) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of 1 to 4 MiB, as far as the rows' own sizes allow.

    Small batches are joined only until they fill `room`.
    """
    for batch in joined_batches(batches, sys.maxsize, min(room, _LEAST_BYTES)):
        yield from _halved(batch)


def _halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    nbytes = pa.ipc.get_record_batch_size(batch)
    if nbytes > _MOST_BYTES and len(batch) > 1:
        yield from _halved(batch[: len(batch) // 2])
        yield from _halved(batch[len(batch) // 2 :])
    elif nbytes > _REFUSED_BYTES:
        raise LimitError("a row of the result passes the 16 MiB that drivers accept")
    else:
        yield batch
