"""Parquet, in long form."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from arraydb_operators.run import Run
from arraydb_operators.tables.table import batch_rows
from arraydb_storage import DataError

from .columnar import arrow_schema, long_form, record_batches
from .contents import LongForm
from .options import ReadOptions, WriteOptions
from .replacing import replacing
from .source import Source

_BUFFER_BYTES = 1 << 16  # Without a buffer, a row group's whole column is read at once.


def read(source: Source, options: ReadOptions, run: Run) -> LongForm:
    with pa.OSFile(source.absolute) as file:
        schema = pq.ParquetFile(file).schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise DataError(f"its columns {schema.names} repeat a name")

    def batches(numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
        names = [schema.names[number] for number in numbers]
        with pa.OSFile(source.absolute) as file:
            reader = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)
            for group in range(reader.num_row_groups):
                for batch in reader.iter_batches(batch_rows(len(names), run), [group], names, use_threads=False):
                    yield batch.select(names)

    return long_form(schema, batches, source.reading)


def write(path: str, rows: LongForm, options: WriteOptions, run: Run) -> None:
    schema = arrow_schema(rows)
    with (
        replacing(path) as temporary,
        pa.OSFile(temporary, "wb") as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True) as writer,
    ):
        for batch in record_batches(rows, schema, run):
            writer.write_batch(batch)
