"""The option `missing`, which makes NULL of the values that it names, in whatever a reader returns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from arraydb_operators.relational.cell_array import CellArray, Over, Visit, Wanted
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, QueryError, Schema, Vector
from arraydb_storage.schema.types import DTYPES, NUMBERS, Type
from arraydb_storage.schema.values import Values

from .contents import Gridded, LongForm, Matches

_Marks = Mapping[int, Values]
"""The values that mean NULL, by the number of the attribute or column."""
_PLAIN_TIMES = ("date", "timestamp", "timestamp_ns")


def without_missing(
    parts: Sequence[Gridded | LongForm | Matches], missing: Sequence[str], *, is_text: bool
) -> Sequence[Gridded | LongForm | Matches]:
    """Mask each file of a glob before they are joined, so that a float32 is compared in its own precision.

    A reader of text has already dropped the spellings that are no values. In another format, such a one is a mistake.
    """
    types = set[Type]()

    def masked(part: Gridded | LongForm) -> Gridded | LongForm:
        if isinstance(part, Gridded):
            columns = dict(enumerate(part.array.types))
        else:
            names = [each.name for each in part.schema.attributes] if part.schema else part.names
            columns = {at: type for at, type in enumerate(part.table.types) if part.names[at] in names}
        types.update(columns.values())
        if not (marks := {at: found for at, type in columns.items() if len(found := _values(missing, type))}):
            return part
        if isinstance(part, Gridded):
            return replace(part, schema=_with_defaults(part.schema, missing), array=_MaskedArray(part.array, marks))
        schema = part.schema and _with_defaults(part.schema, missing)
        return replace(part, schema=schema, table=_MaskedTable(part.table, marks))

    found = [
        Matches({label: (path, masked(each)) for label, (path, each) in part.items()})
        if isinstance(part, Matches)
        else masked(part)
        for part in parts
    ]
    for spelling in () if is_text else missing:
        if not any(len(_values([spelling], type)) for type in types):
            raise QueryError(f"missing names '{spelling}', which is no value of the type {' or '.join(sorted(types))}")
    return found


def _values(spellings: Sequence[str], type: Type) -> Values:
    """Return the values of a type that the spellings name."""
    found = []
    for spelling in spellings:
        with suppress(ValueError, ArithmeticError), np.errstate(over="raise"):
            found.append(_value(spelling, type))
    return np.array(found, DTYPES[type])


def _value(spelling: str, type: Type) -> Any:
    dtype = DTYPES[type]
    if type == "text":
        return spelling
    if type in NUMBERS and dtype.kind == "f":
        if (value := dtype.type(float(spelling))) != 0 or float(spelling) == 0:
            return value
    elif type in NUMBERS and dtype.kind in "iu":
        if np.iinfo(dtype).min <= (number := Decimal(spelling)) <= np.iinfo(dtype).max and number == int(number):
            return int(number)
    elif type in _PLAIN_TIMES and (time := datetime.fromisoformat(spelling)).tzinfo is None and "-" in spelling:
        moment = np.datetime64(time)
        if moment.astype(dtype).astype(moment.dtype) == moment:
            return moment
    raise ValueError(spelling)


def _with_defaults(schema: Schema, missing: Sequence[str]) -> Schema:
    """The empty cells of a sparse array become NULL too, if their value is among the missing ones."""
    attributes = (
        replace(each, default=None, not_null=False)
        if each.default in _values(missing, each.type).tolist()
        else replace(each, not_null=False)
        for each in schema.attributes
    )
    return replace(schema, attributes=tuple(attributes))


def _masked(block: Block, marks: _Marks) -> Block:
    vectors = dict(block.vectors)
    for at in marks.keys() & vectors.keys():
        values, null = vectors[at]
        found = np.isin(values, marks[at])
        if values.dtype.kind == "f":
            vectors[at] = Vector(np.where(found, np.nan, values), null)
        elif found.any():
            values = np.where(found, "", values) if values.dtype == object else values
            vectors[at] = Vector(values, found if null is None else found | null)
    return replace(block, vectors=vectors)


class _MaskedArray(Over):
    def __init__(self, source: CellArray, marks: _Marks) -> None:
        super().__init__(source)
        self._marks = marks
        self.nullable = tuple(
            was or (at in marks and marks[at].dtype.kind != "f") for at, was in enumerate(source.nullable)
        )

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        self._source.read(box, wanted, run, lambda block: visit(_masked(block, self._marks)))


class _MaskedTable(Table):
    def __init__(self, source: Table, marks: _Marks) -> None:
        self._source, self._marks, self.types = source, marks, source.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        return (_masked(batch, self._marks) for batch in self._source.batches(wanted, run))
