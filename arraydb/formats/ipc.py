"""Arrow's IPC formats, in long form: the file, which is also Feather 2, and the stream."""

from collections.abc import Iterator

import pyarrow as pa

from arraydb_operators.run import Run
from arraydb_storage import LimitError
from arraydb_storage.memory import format_size

from .columnar import arrow_schema, long_form, record_batches
from .contents import LongForm
from .options import ReadOptions, WriteOptions
from .replacing import replacing
from .source import Source

_MAGIC = b"ARROW1"


def read(source: Source, options: ReadOptions, run: Run) -> LongForm:
    with pa.OSFile(source.absolute) as file:
        is_file = file.read_at(len(_MAGIC), 0) == _MAGIC
    open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
    with pa.OSFile(source.absolute) as file:
        reader = open_reader(file)
        schema, batch_bytes = reader.schema, source.size // max(1, reader.num_record_batches) if is_file else 0

    def batches(numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
        nbytes = batch_bytes * len(numbers) // max(1, len(schema))
        if nbytes > run.reservation.pool.capacity // 2:
            raise LimitError(f"its batches of {format_size(nbytes)} are read whole; set memory_limit to twice that")
        with pa.OSFile(source.absolute) as file:
            chosen = pa.ipc.IpcReadOptions(included_fields=numbers or [0], use_threads=False)  # None means all.
            reader = open_reader(file, options=chosen)
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
                batch.validate(full=True)  # Nothing else checks a damaged file's offsets before they are followed.
                yield batch

    return long_form(schema, batches, source.reading)


def write(path: str, rows: LongForm, options: WriteOptions, run: Run) -> None:
    schema, new = arrow_schema(rows), pa.ipc.new_stream if path.lower().endswith(".arrows") else pa.ipc.new_file
    with replacing(path) as temporary, pa.OSFile(temporary, "wb") as file, new(file, schema) as writer:
        for batch in record_batches(rows, schema, run):
            writer.write_batch(batch)
