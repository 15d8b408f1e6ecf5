"""Interpreting an operator's arguments: converting values to arrays, names to modes, and brackets to selections."""

from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.slicing import Selection
from arraydb_operators.expressions.python_values import exact_array
from arraydb_storage import DataError, PositionError, QueryError, Schema
from arraydb_storage.schema.values import cast_exactly

from ...modes import mode_number
from ...options import is_whole, shown
from ..logical.fitting.models import GivenModel
from ..logical.plans import Plan, Step, TablePlan
from ..logical.scans import Given

COPIED_BYTES = 1 << 22


def as_step(value: Any) -> Any:
    """Return the plan behind an `Array`, a `Result` or a model, also another library's.

    Any other value is returned as it is.
    """
    if hasattr(type(value), "__arraydb_plan__"):
        return value.__arraydb_plan__()
    if hasattr(value, "factors") or hasattr(value, "factor_matrices"):
        # Deferred for start-up time.
        from ...models.exchange.libraries import from_library
        from ...models.families import FAMILIES

        return GivenModel(model) if (model := from_library(value, FAMILIES)) else value
    return value


def as_array(value: Any, name: str = "the array", copied_bytes: int = COPIED_BYTES) -> Plan:
    """Return the plan of an array, which may be given as anything that NumPy can make an array of."""
    value = as_step(value)
    if isinstance(value, Plan):
        return value
    if isinstance(value, TablePlan):
        raise QueryError(
            f"{value.name} is a table, not an array; name its dimensions with to_array(..., dims => [...])"
        )
    if isinstance(value, Step):
        raise QueryError(f"{value.name} is a model, not an array; use RECONSTRUCT, or a part such as its factors")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        known = value.filled(0)
        value = np.where(value.mask, np.nan, cast_exactly(known, np.result_type(known, np.nan)))
    try:
        values = exact_array(value)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{shown(value)} is not an array: its rows differ in length") from error
    if values.dtype.kind in "OSU":
        raise DataError(f"{shown(value)} is not an array of numbers")
    # A small operand is copied, so that a result that uses it can stay lazy.
    small = values.nbytes <= copied_bytes
    array = MemoryArray(values.copy("K") if small else values)
    return Given(array, name, lent=not small and not isinstance(value, np.memmap))


class ReadAtOnce(NamedTuple):
    """A NumPy operand of an operator that has finished when its function returns, so that it needs no copy."""

    values: np.ndarray[Any, Any]

    def __arraydb_plan__(self) -> Plan:
        return as_array(self.values, copied_bytes=0)


def find_mode(source: Plan, mode: str | int) -> int:
    return mode_number(source.name, source.schema.dims, mode)


def select(schema: Schema, key: Any) -> Selection:
    """NumPy's basic indexing: whole numbers, slices and one ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    missing = len(schema.shape) - sum(item is not Ellipsis for item in items)
    if missing < 0:
        raise PositionError(f"{len(schema.shape) - missing} indices are too many for {len(schema.shape)} dimensions")
    at = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    items[at : at + 1] = [slice(None)] * missing
    selection: list[range | int] = []
    for item, dimension in zip(items, schema.dimensions, strict=False):
        bounds = [item.start, item.stop, item.step] if isinstance(item, slice) else []
        if not (all(bound is None or is_whole(bound) for bound in bounds) if bounds else is_whole(item)):
            raise PositionError(f"an index is a whole number or a slice of whole numbers, not {shown(item)}")
        if bounds and item.step == 0:
            raise PositionError("a slice's step cannot be 0")
        if not bounds and not -dimension.length <= item < dimension.length:
            raise PositionError(f"index {item} is outside '{dimension.name}', which has {dimension.length} cells")
        chosen = range(dimension.length)[item]
        if isinstance(chosen, range) and abs(chosen.step) > dimension.length:  # Such a step may not fit 64 bits.
            chosen = range(chosen[0], chosen[0] + 1) if chosen else range(0)
        selection.append(chosen)
    if len(items) > len(selection):
        raise PositionError("an index can have only one ellipsis")
    return tuple(selection)
