"""Vectors to and from Arrow's arrays. Importing this module imports pyarrow, which is slow."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_storage import Block, DataError, Vector
from arraydb_storage.types import DTYPES, NUMBERS, Type

from ..cells.array import Wanted
from ..run import Run
from .table import Table, batch_rows


def arrow_type(type: Type) -> pa.DataType:
    """A time in a model calendar keeps its count of microseconds, which other programs would misread."""
    return pa.string() if type == "text" else pa.from_numpy_dtype(DTYPES[type])


def our_type(given: pa.DataType) -> Type | None:
    """`None` for a type that we have nothing like. A time with a zone becomes one in UTC."""
    kinds = pa.types
    if kinds.is_dictionary(given):
        return our_type(given.value_type)
    if kinds.is_string(given) or kinds.is_large_string(given) or kinds.is_string_view(given):
        return "text"
    if kinds.is_timestamp(given):
        return "timestamp_ns" if given.unit == "ns" else "timestamp"
    if kinds.is_date(given):
        return "date"
    if kinds.is_decimal(given) or kinds.is_null(given):
        return "float64"
    return "float32" if kinds.is_float16(given) else next((each for each in NUMBERS if arrow_type(each) == given), None)


def to_arrow(vector: Vector, type: Type) -> pa.Array:
    """The vector has one dimension. NaN becomes null."""
    return pa.array(vector.values, arrow_type(type), mask=vector.nulls())


def from_arrow(array: pa.Array | pa.ChunkedArray, type: Type) -> Vector:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    null = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if type == "text":  # Each distinct text becomes a Python object once.
        coded = array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array.cast(pa.large_string()))
        texts = np.append(coded.dictionary.fill_null("").to_numpy(zero_copy_only=False), "")
        return Vector(texts[coded.indices.cast("int64").fill_null(-1).to_numpy()], null)
    array = array.cast(arrow_type(type))
    if DTYPES[type].kind == "f":
        return Vector(array.to_numpy(zero_copy_only=False))
    blank = np.zeros(1, DTYPES[type])
    return Vector((array if null is None else array.fill_null(pa.array(blank)[0])).to_numpy(zero_copy_only=False), null)


class ArrowTable(Table):
    """`read` yields the named columns from the start, in batches of about the given size."""

    def __init__(self, schema: pa.Schema, read: Callable[[list[str], int], Iterable[pa.RecordBatch]]) -> None:
        self.names: tuple[str, ...] = tuple(schema.names)
        self._schema, self._read = schema, read
        # A column of another type is an error only if it is read.
        self.types = tuple(our_type(field.type) or "text" for field in schema)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for field in (self._schema.field(number) for number in wanted):
            if our_type(field.type) is None:
                raise DataError(f"the column '{field.name}' has the type {field.type}, which is not supported")
        size = batch_rows(len(wanted), run)
        for batch in self._read([self.names[number] for number in wanted], size):
            for start in range(0, batch.num_rows, size):
                part = batch.slice(start, size)
                yield Block((part.num_rows,), {n: from_arrow(part[self.names[n]], self.types[n]) for n in wanted})
