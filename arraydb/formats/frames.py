"""Tables in memory: pandas', Arrow's, and any that offer Arrow's stream interface."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from arraydb_operators.run import Run
from arraydb_storage import DataError, Error

from .columnar import long_form
from .contents import LongForm
from .names import distinct
from .source import Scratch


def from_frame(value: Any, *, is_pandas: bool) -> LongForm:
    guard = partial(_failures, type(value).__name__)
    with guard():
        if is_pandas:
            value = _from_pandas(value.copy())  # Arrow would share its memory, which may change before a query is read.
        if isinstance(value, pa.Table | pa.RecordBatch):
            table = pa.table(value)
            return long_form(table.schema, lambda numbers, run: table.select(numbers or [0]).to_batches(), guard)
        reader = pa.RecordBatchReader.from_stream(value)
        return long_form(reader.schema, _Replayed(reader).read, guard)


@contextmanager
def _failures(kind: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (pa.ArrowException, OSError, OverflowError, IndexError) as error:
        raise DataError(f"a {kind} cannot be read as a table: {error}") from error


def _from_pandas(frame: Any) -> pa.Table:
    if frame.ndim == 1:
        frame = frame.to_frame("v" if frame.name is None else frame.name)
    index, columns = frame.index, [(str(name), frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    if index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu":  # Else it only numbers the rows.
        names = [f"d{at}" if name is None else str(name) for at, name in enumerate(index.names)]
        columns = [(name, index.get_level_values(at)) for at, name in enumerate(names)] + columns
    return pa.table([pa.array(each, from_pandas=True) for _, each in columns], distinct(name for name, _ in columns))


class _Replayed:
    """A stream can be read only once, and a query may need it twice, so its batches are kept in a temporary file."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self._reader, self._lock = reader, threading.Lock()
        self._kept: list[tuple[int, int]] = []
        self._scratch: Scratch | None = None
        self._broken = False
        """Whether a batch was lost, or the stream failed. What follows would pass for all the rest."""

    def read(self, numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
        at = 0
        while (batch := self._batch(at, run)) is not None:
            yield batch.select(numbers or [0])
            at += 1

    def _batch(self, at: int, run: Run) -> pa.RecordBatch | None:
        with self._lock:
            self._scratch = self._scratch or Scratch(run.spill_folder)
            if at < len(self._kept):
                with self._scratch.descriptor() as descriptor, open(descriptor, "rb", closefd=False) as file:
                    file.seek(self._kept[at][0])
                    return pa.ipc.open_stream(file.read(self._kept[at][1])).read_next_batch()
            if self._broken:
                raise DataError("the stream failed when it was first read, and cannot be read again; pass a new one")
            self._broken = True
            if (batch := next(self._reader, None)) is not None:
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, batch.schema) as writer:
                    writer.write_batch(batch)
                data = memoryview(sink.getvalue())
                self._kept.append((self._scratch.append([data]), len(data)))
            self._broken = False
            return batch
