"""Reading and writing Arrow's IPC formats: the file format, which is also Feather 2, and the stream format."""

import mmap
import tempfile
from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa

from arraydb_operators.relational.tables.arrow_batches import split_batch
from arraydb_operators.relational.tables.decimals import Bounds
from arraydb_operators.runtime.run import Run
from arraydb_storage.errors import io_errors

from ..contents import LongForm
from ..files.atomic_write import replacing
from ..files.source import Source
from ..options import ReadOptions, WriteOptions
from .ipc_messages import copy_uncompressed, is_file_format, largest_batch
from .long_form import arrow_schema, decimal_bounds, long_form, record_batches

_SMALL_BATCH_BYTES = 1 << 20


def read(source: Source, options: ReadOptions, run: Run) -> LongForm:
    with pa.OSFile(source.absolute) as file:
        schema = _open(file).schema

    @cache
    def batch_bytes() -> int:
        with pa.OSFile(source.absolute) as file:
            return largest_batch(file)

    def batches(numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
        is_large = batch_bytes() > max(_SMALL_BATCH_BYTES, run.reservation.pool.capacity // 4)
        with pa.OSFile(source.absolute) as file:
            for batch in _slices(file, numbers or [0], run) if is_large else _batches(file, numbers or [0]):
                batch.validate(full=True)  # Nothing else checks a damaged file's offsets before they are followed.
                yield batch

    def bounds(number: int) -> Bounds | None:
        return decimal_bounds(batch.column(0) for batch in batches([number], run))

    return long_form(schema, batches, source.reading, bounds)


def _open(file: pa.NativeFile, options: pa.ipc.IpcReadOptions | None = None) -> Any:
    opener = pa.ipc.open_file if is_file_format(file) else pa.ipc.open_stream
    file.seek(0)
    return opener(file, options=options)


def _batches(file: pa.NativeFile, numbers: list[int]) -> Iterator[pa.RecordBatch]:
    """Read the columns with these numbers, or all columns if the list is empty."""
    reader = _open(file, pa.ipc.IpcReadOptions(included_fields=numbers, use_threads=False))
    is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
    yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def _slices(file: pa.NativeFile, numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
    """Read batches that are too large for memory, as slices of a memory-mapped, uncompressed copy.

    Each slice's pages are then released.
    """
    with io_errors("spill to a temporary file"), tempfile.TemporaryFile(dir=run.spill_folder) as copy:
        copy_uncompressed(file, copy, run)
        copy.flush()
        mapped = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)  # It is unmapped when its last array is freed.
    for batch in _batches(pa.BufferReader(pa.py_buffer(mapped)), []):  # Choosing columns here would copy them.
        batch.validate()
        for piece in split_batch(batch.select(numbers), run):
            yield piece
            mapped.madvise(mmap.MADV_DONTNEED)


def write(path: str, rows: LongForm, options: WriteOptions, run: Run) -> None:
    schema, new = arrow_schema(rows), pa.ipc.new_stream if path.lower().endswith(".arrows") else pa.ipc.new_file
    asked = pa.ipc.IpcWriteOptions(compression=None if options.compression == "none" else options.compression)
    with replacing(path) as temporary, pa.OSFile(temporary, "wb") as file, new(file, schema, options=asked) as writer:
        for batch in record_batches(rows, schema, run):
            writer.write_batch(batch)
