"""Finding one type that holds the values of several files, and converting their values to it."""

from collections.abc import Collection, Mapping

import numpy as np

from arraydb_operators.expressions import casts
from arraydb_operators.expressions.nodes import columns_like
from arraydb_operators.expressions.python_values import cast_times_exactly
from arraydb_storage import DataError, Dimension, Labels, QueryError, Vector
from arraydb_storage.schema.types import DTYPES, DURATIONS, NUMBERS, Type, zone_of
from arraydb_storage.schema.values import cast_exactly


def family(type: Type) -> str:
    """Return the name of a type's family. Types of one family can be compared and joined."""
    if type in NUMBERS:
        return "number"
    if zone_of(type):
        return "time with a zone"
    if casts.is_gregorian(type) or type == "timestamp_standard":
        return "time"
    return "duration" if type in DURATIONS else type


def common_type(name: str, types: Mapping[str, Type]) -> Type:
    """Return the type that holds all of `types`, which are keyed by path.

    Times in several zones take the first file's zone.
    """
    (first, expected), *_ = types.items()
    for path, type in types.items():
        if family(type) != family(expected):
            raise DataError(f"'{name}' is {type} in '{path}', but {expected} in '{first}'")
    if expected in NUMBERS:
        return np.result_type(*set(types.values())).name
    return casts.common_type(f"'{name}'", columns_like(types.values()))


def widened(vector: Vector, type: Type) -> Vector:
    (values, null), dtype = vector, DTYPES[type]
    if values.dtype == dtype:
        return vector
    values = values if null is None else np.where(null, np.zeros((), values.dtype), values)
    values = cast_exactly(values, dtype) if type in NUMBERS else cast_times_exactly(values, type)
    return Vector(np.where(null, np.nan, values)) if null is not None and dtype.kind == "f" else Vector(values, null)


def file_dimension(name: str, labels: Collection[str], taken: Collection[str]) -> Dimension:
    if name.casefold() in map(str.casefold, taken):
        raise QueryError(f"stack needs a new name, and the files already have '{name}'")
    return Dimension(name, len(labels), labels=(Labels("", "text", np.array(list(labels), object)),))
