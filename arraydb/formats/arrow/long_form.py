"""Converting between our tables and Arrow record batches. An array's schema travels in the Arrow schema's metadata."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.tables.arrow import (
    arrow_type,
    from_arrow,
    our_type,
    record_batch,
    to_arrow,
    value_type,
)
from arraydb_operators.relational.tables.arrow_batches import split_batch
from arraydb_operators.relational.tables.decimals import Bounds, decimal_type, type_depends_on_values
from arraydb_operators.relational.tables.table import Table, batch_bytes, batch_rows, split_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, DataError, Vector
from arraydb_storage.schema.types import CALENDARS, NUMBERS, Type

from ...labels.matching import has_null_labels
from ..contents import LongForm
from ..csv.spellings.dates import from_times, to_times
from ..names import distinct
from ..schema_json import KEY, Description, described
from .metadata import EXTENSION, foreign_metadata

Reader = Callable[[list[int], Run], Iterable[pa.RecordBatch]]
"""Yields the columns with these ascending numbers, from the first row on."""
Guard = Callable[[], AbstractContextManager[None]]
"""A context manager around each read, which turns failures into our errors."""
_FEWEST_WRITTEN_ROWS = 4096
"""A Parquet writer keeps a record of each column of each row group in memory, so wide rows need few groups."""
_CALENDAR = b"arraydb_type"
_WAYS_OUT = {
    "pandas.period": "convert the periods with to_timestamp() or astype(str)",
    "pandas.interval": "convert the intervals with astype(str), or store their two ends",
}


def long_form(
    schema: pa.Schema, read: Reader, guard: Guard, bounds: Callable[[int], Bounds | None] = lambda number: None
) -> LongForm:
    """Wrap a source of record batches as a table.

    `bounds` returns the range of a decimal column, and is called only if that decides its type.
    """
    with guard():
        types = tuple(_type_of(field, number, bounds) for number, field in enumerate(schema))
    table = _Columns(schema, types, read, guard)
    names = tuple(distinct(name or f"column{at}" for at, name in enumerate(schema.names)))
    own, metadata = described((schema.metadata or {}).get(KEY.encode())), foreign_metadata(schema, names)
    # Another program may have changed the columns and kept the metadata.
    if (
        own
        and not has_null_labels(own.schema)
        and _columns_of(own).items() <= dict(zip(names, table.types, strict=True)).items()
    ):
        return LongForm(names, table, own.schema, {**metadata, **own.metadata})
    return LongForm(names, table, None, metadata)


def decimal_bounds(pieces: Iterable[pa.Array]) -> Bounds | None:
    """The least and the greatest of some decimals, or `None` if all are null."""
    ends = []
    for piece in pieces:
        extremes = pc.min_max(piece.cast(value_type(piece.type))).as_py()
        ends += [each for each in extremes.values() if each is not None]
    return (min(ends), max(ends)) if ends else None


def _columns_of(own: Description) -> dict[str, Type]:
    dimensions = {each.name: each.own_labels.type if each.own_labels else "int64" for each in own.schema.dimensions}
    return dimensions | {each.name: each.type for each in own.schema.attributes}


class _Columns(Table):
    holds_arrow = True

    def __init__(self, schema: pa.Schema, types: tuple[Type, ...], read: Reader, guard: Guard) -> None:
        self._schema, self.types, self._read, self._guard = schema, types, read, guard

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        with self._guard():
            for count, columns in self._pieces(wanted, run):
                yield Block((count,), {number: self._vector(column, number) for number, column in columns.items()})

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator[pa.RecordBatch]:
        with self._guard():
            for count, columns in self._pieces(wanted, run):
                yield record_batch([self._checked(columns[number], number) for number in wanted], wanted, count)

    def _pieces(self, wanted: Wanted, run: Run) -> Iterator[tuple[int, dict[int, pa.Array]]]:
        numbers = sorted(set(wanted))
        for field in map(self._schema.field, numbers):
            if kind := _unsupported_type(field):
                way_out = _WAYS_OUT.get(kind, "leave it out")
                raise DataError(f"the column '{field.name}' has the unsupported type {kind}; {way_out}")
        for batch in self._read(numbers, run):
            for piece in split_batch(batch if numbers else batch.select([]), run):
                yield piece.num_rows, dict(zip(numbers, piece.columns, strict=False))

    def _checked(self, column: pa.Array, number: int) -> pa.Array:
        """Numbers and text need no checks, so they stay as they are."""
        type = self.types[number]
        if (type == "text" or type in NUMBERS) and column.type in (arrow_type(type), pa.large_string()):
            return column.cast(arrow_type(type))
        return to_arrow(self._vector(column, number), type)

    def _vector(self, column: pa.Array, number: int) -> Vector:
        type = self.types[number]
        try:
            if type in CALENDARS:
                return to_times(column.cast(pa.string()), ["year first"], type)
            return from_arrow(column, type)
        except DataError as error:
            raise DataError(f"in the column '{self._schema.field(number).name}', {error}") from error


def _unsupported_type(field: pa.Field) -> str | None:
    """Return the name of the field's type if we do not support it.

    Without pandas, Arrow would show periods as plain integers.
    """
    extension = (field.metadata or {}).get(EXTENSION, b"").decode(errors="replace")
    if extension in _WAYS_OUT:
        return str(extension)
    return None if our_type(field.type) else str(getattr(field.type, "extension_name", field.type))


def _type_of(field: pa.Field, number: int, bounds: Callable[[int], Bounds | None]) -> Type:
    """Return our type for a field.

    An unsupported type becomes text here, and is an error only if the column is read.
    """
    if pa.types.is_decimal(given := value_type(field.type)) and type_depends_on_values(given):
        return decimal_type(given, bounds(number))
    type, marked = our_type(field.type) or "text", (field.metadata or {}).get(_CALENDAR, b"").decode(errors="replace")
    return marked if type == "text" and marked in CALENDARS else type


def arrow_schema(rows: LongForm) -> pa.Schema:
    """Return the Arrow schema to write.

    Times in a model calendar become text, since as timestamps they would mean other days.

    An array's metadata is part of its description. A table's goes back where `foreign_metadata` finds it.
    """
    metadata, fields = {} if rows.schema else dict(rows.metadata), []
    for name, type in zip(distinct(rows.names), rows.table.types, strict=True):
        entries = _as_texts(metadata.pop(name)) if isinstance(metadata.get(name), Mapping) else {}
        entries |= {_CALENDAR: type} if type in CALENDARS else {}
        fields.append(pa.field(name, arrow_type("text" if type in CALENDARS else type), metadata=entries or None))
    if rows.schema:
        return pa.schema(fields, {KEY: Description(rows.schema, rows.metadata).to_json()})
    return pa.schema(fields, _as_texts(metadata) or None)


def _as_texts(entries: Mapping[str, Any]) -> dict[bytes, str]:
    return {key.encode(): value if isinstance(value, str) else json.dumps(value) for key, value in entries.items()}


def record_batches(rows: LongForm, schema: pa.Schema, run: Run) -> Iterator[pa.RecordBatch]:
    """Yield the rows as record batches. Small batches are joined, since each becomes a row group or a message."""
    types, most_rows = rows.table.types, max(_FEWEST_WRITTEN_ROWS, batch_rows(len(rows.names), run) // 2)

    def converted() -> Iterator[pa.RecordBatch]:
        for batch in rows.table.batches(range(len(types)), run):
            for piece in split_rows(batch, max(1, batch.shape[0]), batch_bytes(run)):
                columns = [
                    (from_times if t in CALENDARS else to_arrow)(piece.vectors[n], t) for n, t in enumerate(types)
                ]
                yield pa.record_batch(columns, schema=schema)

    return joined_batches(converted(), most_rows, 3 * batch_bytes(run))


def joined_batches(batches: Iterable[pa.RecordBatch], rows: int, nbytes: int) -> Iterator[pa.RecordBatch]:
    """Join consecutive batches until they have at least `rows` rows or `nbytes` bytes."""
    waiting, count, size = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        waiting.append(batch)
        count, size = count + batch.num_rows, size + batch.get_total_buffer_size()
        if count >= rows or size >= nbytes:
            joined, waiting, count, size = _concatenated(waiting), [], 0, 0
            yield joined
    if count:
        yield _concatenated(waiting)


def _concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
