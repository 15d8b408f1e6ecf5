"""Vectors to and from Arrow's arrays. Importing this module imports pyarrow, which is slow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_storage import Block, DataError, Vector
from arraydb_storage.schema.types import DTYPES, NUMBERS, Type, has_nanoseconds, timestamp_type, zone_of
from arraydb_storage.schema.values import Values

from ...expressions.calendars import MAX_YEAR
from .decimals import decimal_type, from_decimals


def arrow_type(type: Type) -> pa.DataType:
    """A time in a model calendar keeps its count of microseconds, which other programs would misread."""
    if zone := zone_of(type):
        return pa.timestamp("ns" if has_nanoseconds(type) else "us", zone)
    return pa.string() if type == "text" else pa.from_numpy_dtype(DTYPES[type])


def value_type(given: pa.DataType) -> pa.DataType:
    """The type of the values behind a dictionary, a run-end encoding or JSON's extension type."""
    if pa.types.is_dictionary(given) or pa.types.is_run_end_encoded(given):
        return value_type(given.value_type)
    return given.storage_type if isinstance(given, pa.JsonType) else given


def our_type(given: pa.DataType) -> Type | None:
    """`None` for a type that we have nothing like. A time of day is the duration since midnight."""
    kinds, given = pa.types, value_type(given)
    if kinds.is_string(given) or kinds.is_large_string(given) or kinds.is_string_view(given):
        return "text"
    if kinds.is_timestamp(given):
        return timestamp_type(given.tz, given.unit == "ns")
    if kinds.is_duration(given) or kinds.is_time(given):
        return "interval_ns" if given.unit == "ns" else "interval"
    if kinds.is_date(given):
        return "date"
    if kinds.is_decimal(given):
        return decimal_type(given)
    if kinds.is_null(given):
        return "float64"
    return "float32" if kinds.is_float16(given) else next((each for each in NUMBERS if arrow_type(each) == given), None)


def to_arrow(vector: Vector, type: Type) -> pa.Array:
    """The vector has one dimension. NaN becomes null."""
    return pa.array(vector.values, arrow_type(type), mask=vector.nulls())


def to_record_batch(rows: Block, types: Sequence[Type], wanted: Sequence[int]) -> pa.RecordBatch:
    return record_batch([to_arrow(rows.vectors[number], types[number]) for number in wanted], wanted, rows.shape[0])


def record_batch(columns: Sequence[pa.Array], wanted: Sequence[int], count: int) -> pa.RecordBatch:
    """It has `count` rows even if it has no column."""
    return (
        pa.record_batch(columns, list(map(str, wanted)))
        if columns
        else pa.record_batch([pa.nulls(count)], [""]).select([])
    )


def from_record_batch(batch: pa.RecordBatch, types: Sequence[Type], wanted: Sequence[int]) -> Block:
    """The batch has the `wanted` columns of a table of these types."""
    columns = zip(wanted, batch.columns, strict=True)
    return Block((batch.num_rows,), {number: from_arrow(each, types[number]) for number, each in columns})


def from_arrow(array: pa.Array | pa.ChunkedArray, type: Type) -> Vector:
    """The array's values as `type`. One that the type cannot hold is refused."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if type == "text":
        return _from_texts(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_decimal(array.type):
        array = from_decimals(array, type)
    array = _from_times(array, type) if pa.types.is_temporal(array.type) else array.cast(arrow_type(type))
    if DTYPES[type].kind == "f" or not array.null_count:
        return Vector(array.to_numpy(zero_copy_only=False))
    blank = pa.array(np.zeros(1, DTYPES[type]), array.type)[0]
    return Vector(array.fill_null(blank).to_numpy(zero_copy_only=False), array.is_null().to_numpy(zero_copy_only=False))


def _from_texts(array: pa.Array) -> Vector:
    """Each distinct text becomes a Python object once. A NULL may be a missing index or an entry of the dictionary."""
    coded = array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array.cast(pa.large_string()))
    entries, numbers = coded.dictionary.cast(pa.large_string()), coded.indices.cast("int64")
    if len(entries) > len(numbers):  # A slice keeps the dictionary of the whole column.
        used = numbers.dictionary_encode()
        entries, numbers = entries.take(used.dictionary), used.indices
    places = numbers.fill_null(-1).to_numpy()
    texts = np.append(entries.fill_null("").to_numpy(zero_copy_only=False), "")
    if not (numbers.null_count or entries.null_count):
        return Vector(texts[places])
    null = np.append(entries.is_null().to_numpy(zero_copy_only=False), True)[places]
    return Vector(texts[places], null if null.any() else None)


def _from_times(array: pa.Array, type: Type) -> pa.Array:
    """Dates, timestamps, durations or times of day, in the unit of `type`."""
    given = array.type
    if pa.types.is_time(given):
        array = array.view(f"int{given.bit_width}").cast(pa.int64()).view(pa.duration(given.unit))
    try:
        array = array.cast(arrow_type(type))
    except pa.ArrowInvalid as error:
        raise DataError(f"a value cannot be held as {type} ({error})") from None
    # NumPy takes the least count for NaT, and a date must also fit a count of microseconds.
    limit = 365 * MAX_YEAR if type == "date" else np.iinfo(np.int64).max
    for count in pc.min_max(array.view(f"int{array.type.bit_width}")).as_py().values():
        if abs(count or 0) > limit:
            raise DataError(f"the value {count} of the type {given} is outside the range of {type}")
    return array


def text_lengths(array: pa.Array) -> Values:
    """The bytes of each value of a text array, in any of Arrow's layouts. A null has none."""
    if pa.types.is_run_end_encoded(array.type):
        rows = np.arange(array.offset, array.offset + len(array))
        return text_lengths(array.values)[np.searchsorted(array.run_ends.to_numpy(), rows, "right")]
    if pa.types.is_dictionary(array.type):
        return np.asarray(pa.array(text_lengths(array.dictionary)).take(array.indices).fill_null(0))
    if isinstance(array, pa.ExtensionArray):
        return text_lengths(array.storage)
    if pa.types.is_string_view(array.type) and len(array):  # Each view has 16 bytes, and begins with the length.
        lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4]
        return np.where(array.is_valid().to_numpy(zero_copy_only=False), lengths, 0)
    return np.asarray(pc.binary_length(array).fill_null(0)) if len(array) else np.zeros(0, np.int32)
