"""Python's and NumPy's text, times and durations as arrays that can be stored."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_operators.expressions.python_values import vector_of
from arraydb_operators.relational.tables.table import MemoryTable
from arraydb_storage import Attribute, Block, Vector
from arraydb_storage.schema.types import NUMBERS, Type, has_nanoseconds, timestamp_type, zone_of
from arraydb_storage.schema.values import Values

from ..formats.schema_json import named_schema, unnamed
from ..planner.binder.operands import as_array
from ..planner.binder.sources import resolved
from ..planner.logical.cells import FromRows
from ..planner.logical.plans import Plan
from ..planner.logical.scans import GivenTable
from ..runtime.engine import Engine


def as_cells(data: Any, engine: Engine, like: Sequence[Attribute] = ()) -> Plan | None:
    """Plan a value, a list, a NumPy array or a DataArray. Return `None` if it has only numbers.

    `like` are the attributes of the array that it is written to.
    """
    is_labelled = _is_data_array(data)
    given = data.data if is_labelled else data
    has_numpy_type = isinstance(getattr(given, "dtype", None), np.dtype)
    values = np.asanyarray(given, None if has_numpy_type else object)
    fields = {name: values[name] for name in values.dtype.names} if values.dtype.names else {"v": values}
    positions = np.indices(values.shape).reshape(values.ndim, values.size)
    zoned = [each.name for each in like if zone_of(each.type)]
    found = [_column(each.ravel(), name in zoned or len(zoned) == len(like) == 1) for name, each in fields.items()]
    vectors, types = [*map(Vector, positions), *(vector for vector, _ in found)], [type for _, type in found]
    if all(each in NUMBERS for each in types):
        return None
    schema, metadata = named_schema(unnamed(values.shape), list(fields), types), {}
    if is_labelled:  # The names, labels and metadata are those that the same DataArray of numbers would have.
        numbers = as_array(resolved(data.copy(data=np.zeros(values.shape, bool)), engine))
        schema = replace(numbers.schema, attributes=(replace(numbers.schema.attributes[0], type=types[0]),))
        metadata = dict(numbers.metadata)
    table = MemoryTable(["int64"] * values.ndim + types, Block((values.size,), dict(enumerate(vectors))))
    rows = GivenTable("the array", (*schema.dims, *fields), table)
    cells = FromRows(
        rows, schema, values.size, [vector.null is not None for vector, _ in found], True, name="the array"
    )
    return cells.changed(origin=True, metadata=metadata)


def _column(values: Values, is_zoned: bool) -> tuple[Vector, Type]:
    """Read what indexing and `to_xarray` give: times of a zone as NumPy's in UTC, and NaN for NULL among objects."""
    if values.dtype == object:
        return vector_of([None if isinstance(each, float) and each != each else each for each in values])
    vector, type = vector_of(values)
    if is_zoned and values.dtype.kind == "M" and type != "date":
        return vector, timestamp_type("UTC", has_nanoseconds(type))
    return vector, type


def _is_data_array(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("xarray"), "DataArray", ()))


def has_text_or_times(data: Any) -> bool:
    """Whether it is a NumPy array or a DataArray whose type may hold them."""
    if not (isinstance(data, np.ndarray | np.generic) or _is_data_array(data)):
        return False
    dtypes = [data.dtype[name] for name in getattr(data.dtype, "names", None) or ()] or [data.dtype]
    return any(each.kind in "OUTMm" and not getattr(each, "shape", ()) for each in dtypes)
