"""Vectors to and from Arrow's arrays. Importing this module imports pyarrow, which is slow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_storage import Vector
from arraydb_storage.types import DTYPES, NUMBERS, Type, has_nanoseconds, timestamp_type, zone_of


def arrow_type(type: Type) -> pa.DataType:
    """A time in a model calendar keeps its count of microseconds, which other programs would misread."""
    if zone := zone_of(type):
        return pa.timestamp("ns" if has_nanoseconds(type) else "us", zone)
    return pa.string() if type == "text" else pa.from_numpy_dtype(DTYPES[type])


def our_type(given: pa.DataType) -> Type | None:
    """`None` for a type that we have nothing like."""
    kinds = pa.types
    if kinds.is_dictionary(given):
        return our_type(given.value_type)
    if kinds.is_string(given) or kinds.is_large_string(given) or kinds.is_string_view(given):
        return "text"
    if kinds.is_timestamp(given):
        return timestamp_type(given.tz, given.unit == "ns")
    if kinds.is_duration(given):
        return "interval_ns" if given.unit == "ns" else "interval"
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
    return Vector(
        (array if null is None else array.fill_null(pa.array(blank, array.type)[0])).to_numpy(zero_copy_only=False),
        null,
    )
