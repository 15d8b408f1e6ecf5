"""Receiving a driver's upload into a temporary file before it is used, so that a slow sender holds up no one else."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import pyarrow as pa
from pyarrow import flight

from arraydb_storage import CancelledError, DataError
from arraydb_storage.errors import io_errors

from ..shared_database import log

Context: TypeAlias = flight.ServerCallContext
Incoming: TypeAlias = flight.MetadataRecordBatchReader


@dataclass(frozen=True)
class Upload:
    schema: pa.Schema
    rows: int
    nbytes: int
    file: IO[bytes]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the batches from the start. Only one iteration may be in progress at a time."""
        with io_errors("read the upload back"):
            self.file.seek(0)
            yield from pa.ipc.open_stream(self.file)


@contextmanager
def received(reader: Incoming, context: Context, folder: Path | None) -> Iterator[Upload]:
    """Receive a whole upload and yield it. Raise if the sender broke it off."""
    with io_errors("set the upload aside"), tempfile.TemporaryFile(dir=folder) as file:
        try:
            rows = nbytes = 0
            with pa.ipc.new_stream(file, reader.schema) as writer:
                for batch in (chunk.data for chunk in reader if chunk.data is not None):
                    batch.validate(full=True)  # Nothing else checks a client's offsets before they are followed.
                    writer.write_batch(batch)
                    rows, nbytes = rows + len(batch), nbytes + batch.nbytes
        except pa.ArrowException as error:
            raise DataError(f"the upload is not valid Arrow data: {error}") from None
        if context.is_cancelled():  # The stream ends in the same way whether its sender finished, cancelled or died.
            log.info("%s had an upload broken off", context.peer())
            raise CancelledError("the upload was broken off, and nothing of it is stored")
        yield Upload(reader.schema, rows, nbytes, file)
