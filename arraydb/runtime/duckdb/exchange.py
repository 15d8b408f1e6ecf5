"""How our types cross to DuckDB and back, as Arrow.

DuckDB has no model calendars, no nanoseconds in durations or zoned times, and only one time zone in a query. A value of
such a type crosses as a struct, whose one field is named after the type and holds the count. DuckDB can compare, sort
and group that, and gives it back unchanged, but no function of it can return a wrong date.
"""

from collections.abc import Iterable, Sequence
from zoneinfo import available_timezones

import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from arraydb_operators.relational.tables.arrow import arrow_type
from arraydb_operators.relational.tables.decimals import from_decimals
from arraydb_storage import DataError
from arraydb_storage.schema.types import CALENDARS, DTYPES, Type, has_nanoseconds, timestamp_type, zone_of

SQL_TYPES = {
    "bool": "BOOLEAN", "int8": "TINYINT", "int16": "SMALLINT", "int32": "INTEGER", "int64": "BIGINT",
    "uint8": "UTINYINT", "uint16": "USMALLINT", "uint32": "UINTEGER", "uint64": "UBIGINT", "float32": "FLOAT",
    "float64": "DOUBLE", "text": "VARCHAR", "date": "DATE", "timestamp": "TIMESTAMP", "timestamp_ns": "TIMESTAMP_NS",
    "interval": "INTERVAL",
}  # fmt: skip
_OUR_TYPES = {name.lower(): type for type, name in SQL_TYPES.items()}
_CONVERTED = {"hugeint": "int64", "uhugeint": "uint64", "bignum": "int64", '"null"': "float64", "null": "float64"}
_CONVERTED |= {"timestamp_s": "timestamp", "timestamp_ms": "timestamp"}
_MICROSECONDS_IN_A_DAY = 86_400_000_000


def session_zone(types: Iterable[Type]) -> str:
    """The zone in which DuckDB works: that of the zoned columns, if they agree on one that it knows."""
    zones = {zone for type in types if (zone := zone_of(type)) and not has_nanoseconds(type)}
    return zones.pop() if len(zones) == 1 and zones <= available_timezones() else "UTC"


def is_opaque(type: Type, zone: str) -> bool:
    return type in CALENDARS or type == "interval_ns" or (zone_of(type) is not None and type != timestamp_type(zone))


def crossing_type(type: Type, zone: str) -> pa.DataType:
    return pa.struct([(type, pa.int64())]) if is_opaque(type, zone) else arrow_type(type)


def to_duckdb(column: pa.Array, type: Type, zone: str) -> pa.Array:
    """`column` has the Arrow type of `type`. NaN becomes null."""
    if is_opaque(type, zone):
        return pa.StructArray.from_arrays([column.view(pa.int64())], [type], mask=column.is_null())
    if DTYPES[type].kind == "f" and pc.any(is_nan := pc.is_nan(column)).as_py():
        return pc.if_else(is_nan, None, column)
    return column


def result_column(given: DuckDBPyType, column: str, zone: str) -> tuple[Type, str]:
    """Our type for a result's column, and the SQL that converts the column so that `from_duckdb` can take it.

    Lists, structs and the other types that we have nothing like become text.
    """
    if given.id == "struct" and len(given.children) == 1:
        ((name, field),) = given.children
        if name in DTYPES and is_opaque(name, zone) and str(field) == "BIGINT":
            return name, f"struct_extract_at({column}, 1)"
    if given.id in ("interval", "time"):
        has_months = f"date_part('year', {column}) <> 0 OR date_part('month', {column}) <> 0"
        count = f"date_part('day', {column}) * {_MICROSECONDS_IN_A_DAY}::BIGINT + " if given.id == "interval" else ""
        count += f"(date_part('hour', {column}) * 60 + date_part('minute', {column})) * 60000000"
        count += f" + date_part('microseconds', {column})"
        refusal = "error('a duration cannot hold months; cast the interval to text')"
        return (
            "interval",
            f"CASE WHEN {has_months} THEN {refusal} ELSE {count} END" if given.id == "interval" else count,
        )
    if given.id == "timestamp with time zone":
        return timestamp_type(zone), column
    if given.id == "decimal":
        return "float64", column
    if given.id in _OUR_TYPES:
        return _OUR_TYPES[given.id], column
    type = _CONVERTED.get(given.id, "text")
    return type, f"CAST({column} AS {SQL_TYPES[type]})"


def from_duckdb(batch: pa.RecordBatch | pa.Table, types: Sequence[Type]) -> list[pa.Array]:
    """The columns in the Arrow types of `types`."""
    columns = []
    for column, type in zip(batch.columns, types, strict=True):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if pa.types.is_decimal(column.type):
            column = from_decimals(column, type)
        if pa.types.is_temporal(column.type):
            _check_finite(column)
        columns.append(column.cast(arrow_type(type)))
    return columns


def _check_finite(times: pa.Array) -> None:
    bits = times.type.bit_width
    extremes = pc.min_max(times.view(f"int{bits}")).as_py().values()
    if any(abs(count or 0) >= (1 << (bits - 1)) - 1 for count in extremes):
        raise DataError("a date or time cannot be infinite")
