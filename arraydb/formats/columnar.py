"""What Parquet and Arrow share: rows as record batches, with the array's schema in their metadata."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

import pyarrow as pa

from arraydb_operators.cells.array import Wanted
from arraydb_operators.run import Run
from arraydb_operators.tables.arrow import arrow_type, from_arrow, our_type, to_arrow
from arraydb_operators.tables.table import Table, batch_rows
from arraydb_storage import Block, DataError, Vector
from arraydb_storage.types import CALENDARS, Type

from .contents import LongForm
from .csv.dates import from_times, to_times
from .description import KEY, Description, described
from .names import distinct

Reader = Callable[[list[int], Run], Iterable[pa.RecordBatch]]
"""Yields the columns with these ascending numbers, from the first row on."""
_CALENDAR = b"arraydb_type"


def long_form(schema: pa.Schema, read: Reader, guard: Callable[[], AbstractContextManager[None]]) -> LongForm:
    """Reading happens inside `guard`, which words its failures."""
    table = _Columns(schema, read, guard)
    names = tuple(distinct(name or f"column{at}" for at, name in enumerate(schema.names)))
    own = described((schema.metadata or {}).get(KEY.encode()))
    # Another program may have changed the columns and kept the metadata.
    if own and _columns_of(own).items() <= dict(zip(names, table.types, strict=True)).items():
        return LongForm(names, table, *own)
    return LongForm(names, table)


def _columns_of(own: Description) -> dict[str, Type]:
    dimensions = {each.name: each.own_labels.type if each.own_labels else "int64" for each in own.schema.dimensions}
    return dimensions | {each.name: each.type for each in own.schema.attributes}


class _Columns(Table):
    def __init__(self, schema: pa.Schema, read: Reader, guard: Callable[[], AbstractContextManager[None]]) -> None:
        self._schema, self._read, self._guard = schema, read, guard
        self.types = tuple(map(_type_of, schema))

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        numbers, size = sorted(set(wanted)), batch_rows(len(wanted), run)
        with self._guard():
            for field in map(self._schema.field, numbers):
                if our_type(field.type) is None:
                    raise DataError(f"the column '{field.name}' has the unsupported type {field.type}; leave it out")
            for batch in self._read(numbers, run):
                for start in range(0, batch.num_rows, size):
                    columns = zip(numbers, batch.slice(start, size).columns, strict=False)
                    vectors = {number: _vector(column, self.types[number]) for number, column in columns}
                    yield Block((min(size, batch.num_rows - start),), vectors)


def _type_of(field: pa.Field) -> Type:
    """A column of a type that we have nothing like is an error only if it is read."""
    type, marked = our_type(field.type) or "text", (field.metadata or {}).get(_CALENDAR, b"").decode(errors="replace")
    return marked if type == "text" and marked in CALENDARS else type


def _vector(column: pa.Array, type: Type) -> Vector:
    return to_times(column.cast(pa.string()), ["year first"], type) if type in CALENDARS else from_arrow(column, type)


def arrow_schema(rows: LongForm) -> pa.Schema:
    """A time in a model calendar is text, since as a timestamp it would be taken for another day."""
    fields = [
        pa.field(name, pa.string(), metadata={_CALENDAR: type})
        if type in CALENDARS
        else pa.field(name, arrow_type(type))
        for name, type in zip(distinct(rows.names), rows.table.types, strict=True)
    ]
    return pa.schema(fields, {KEY: Description(rows.schema, rows.metadata).to_json()} if rows.schema else None)


def record_batches(rows: LongForm, schema: pa.Schema, run: Run) -> Iterator[pa.RecordBatch]:
    """Small batches are joined, since each becomes a row group or a message of its own."""
    types, waiting, count = rows.table.types, list[pa.RecordBatch](), 0
    for batch in rows.table.batches(range(len(types)), run):
        columns = [(from_times if t in CALENDARS else to_arrow)(batch.vectors[n], t) for n, t in enumerate(types)]
        waiting.append(pa.record_batch(columns, schema=schema))
        if (count := count + batch.shape[0]) >= batch_rows(len(types), run) // 2:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting, count = [], 0
    yield from pa.Table.from_batches(waiting, schema).combine_chunks().to_batches()
