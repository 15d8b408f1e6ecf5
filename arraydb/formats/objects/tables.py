"""Converting tables in memory: pandas and Arrow tables, and any object with Arrow's stream interface."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.expressions.python_values import EXACT_IN_A_DOUBLE, vector_of
from arraydb_operators.relational.tables.arrow import to_arrow
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, Error

from ..arrow.batch_file import BatchFile, Place
from ..arrow.long_form import decimal_bounds, long_form
from ..arrow.metadata import PANDAS_ATTRIBUTES
from ..contents import LongForm
from ..extras import optional
from ..names import distinct
from ..schema_json import plain

_CONVERTED_OBJECTS = ("date", "datetime", "datetime64", "timedelta", "integer", "integer-na", "mixed-integer-float")
"""As `pandas.api.types.infer_dtype` calls them."""


def from_frame(value: Any, *, is_pandas: bool) -> LongForm:
    guard = partial(_failures, type(value).__name__)
    with guard():
        if is_pandas:
            value = _from_pandas(value.copy())  # Arrow would share its memory, which may change before a query is read.
        if isinstance(value, pa.Table | pa.RecordBatch):
            table = pa.table(value)
            return long_form(
                table.schema,
                lambda numbers, run: table.select(numbers or [0]).to_batches(),
                guard,
                lambda number: decimal_bounds(table.column(number).chunks),
            )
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
    arrays, names = [_from_series(name, each) for name, each in columns], distinct(name for name, _ in columns)
    return pa.table(arrays, names, metadata={PANDAS_ATTRIBUTES: json.dumps(plain(frame.attrs))})


def _from_series(name: str, series: Any) -> pa.Array | pa.ChunkedArray:
    """Convert one column.

    We convert Python objects ourselves, since Arrow would cut later times to the type of the first.
    """
    if series.dtype == "category" and series.dtype.categories.dtype.kind == "M":
        series = series.astype(series.dtype.categories.dtype)  # pyarrow 24 would drop the categories' time zone.
    inferred = optional("pandas", "formats").api.types.infer_dtype(series) if series.dtype == object else None
    if inferred == "time" and any(each.tzinfo for each in series.dropna()):
        raise DataError(f"the column '{name}' has times of day with a zone; combine them with their dates")
    if inferred not in _CONVERTED_OBJECTS:
        return pa.array(series, from_pandas=True)
    try:
        vector, type = vector_of(np.ma.array(np.asarray(series), mask=np.asarray(series.isna())))
    except DataError as error:
        raise DataError(f"in the column '{name}', {error}") from error
    return to_arrow(vector, type)


def to_frame(table: pa.Table) -> Any:
    """A pandas data frame with the same values."""
    dates = (column.to_numpy() for column in table.columns if pa.types.is_date(column.type))
    far = any(((each < np.datetime64(date.min)) | (each > np.datetime64(date.max))).any() for each in dates)
    frame = table.to_pandas(date_as_object=not far)  # Python's dates have only the years 1 to 9999.
    pandas = optional("pandas", "formats")
    nullable = {pa.int64(): pandas.Int64Dtype(), pa.uint64(): pandas.UInt64Dtype()}
    for number, column in enumerate(table.columns):
        if column.null_count and column.type in nullable:
            extremes = pc.min_max(column).as_py().values()
            if any(abs(each or 0) > EXACT_IN_A_DOUBLE for each in extremes):
                frame.isetitem(number, column.to_pandas(types_mapper=nullable.get))
    return frame


class _Replayed:
    """Makes a one-shot stream readable several times, by keeping its batches in a temporary file."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self._reader, self._lock = reader, threading.Lock()
        self._kept: list[Place] = []
        self._file: BatchFile | None = None
        self._broken = False
        """Whether the stream failed or a batch was lost. Reading on would then silently skip rows."""

    def read(self, numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
        at = 0
        while (batch := self._batch(at, run)) is not None:
            yield batch.select(numbers or [0])
            at += 1

    def _batch(self, at: int, run: Run) -> pa.RecordBatch | None:
        with self._lock:
            self._file = self._file or BatchFile(run.spill_folder)
            if at < len(self._kept):
                return self._file.read(self._kept[at])
            if self._broken:
                raise DataError("the stream failed when it was first read, and cannot be read again; pass a new one")
            self._broken = True
            if (batch := next(self._reader, None)) is not None:
                self._kept.append(self._file.write(batch))
            self._broken = False
            return batch
