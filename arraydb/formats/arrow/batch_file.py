"""A temporary file that holds Arrow record batches of any schemas."""

from pathlib import Path

import pyarrow as pa

from ..files.source import Scratch

Place = tuple[int, int]
"""The offset and the length of a batch."""


class BatchFile:
    """The file is made when the first batch is written. Only one thread may use it at a time."""

    def __init__(self, folder: Path | None) -> None:
        self._scratch = Scratch(folder)

    def write(self, batch: pa.RecordBatch) -> Place:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        data = memoryview(sink.getvalue())
        return self._scratch.append([data]), len(data)

    def read(self, place: Place) -> pa.RecordBatch:
        offset, length = place
        with self._scratch.descriptor() as descriptor, open(descriptor, "rb", closefd=False) as file:
            file.seek(offset)
            return pa.ipc.open_stream(file.read(length)).read_next_batch()
