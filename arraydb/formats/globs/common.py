"""The one type that holds the values of several files."""

from collections.abc import Collection, Mapping

import numpy as np

from arraydb_storage import DataError, Dimension, Labels, QueryError, Vector
from arraydb_storage.types import DTYPES, NUMBERS, Type
from arraydb_storage.values import cast_exactly

from ..labelling import REAL_TIMES
from ..paths import stems


def family(type: Type) -> str:
    """Types of one family can be compared and joined."""
    return "number" if type in NUMBERS else "time" if type in REAL_TIMES else type


def common_type(name: str, types: Mapping[str, Type]) -> Type:
    """`types` are by path."""
    (first, expected), *_ = types.items()
    for path, type in types.items():
        if family(type) != family(expected):
            raise DataError(f"'{name}' is {type} in '{path}', but {expected} in '{first}'")
    if expected in NUMBERS:
        return np.result_type(*set(types.values())).name
    return max(types.values(), key=REAL_TIMES.index) if expected in REAL_TIMES else expected


def widened(vector: Vector, type: Type) -> Vector:
    (values, null), dtype = vector, DTYPES[type]
    if values.dtype == dtype or type not in NUMBERS:
        return Vector(values.astype(dtype, copy=False), null)
    values = cast_exactly(values if null is None else np.where(null, np.zeros((), values.dtype), values), dtype)
    return Vector(np.where(null, np.nan, values)) if null is not None and dtype.kind == "f" else Vector(values, null)


def file_dimension(name: str, paths: Collection[str], taken: Collection[str]) -> Dimension:
    if name.casefold() in map(str.casefold, taken):
        raise QueryError(f"stack needs a new name, and the files already have '{name}'")
    return Dimension(name, len(paths), labels=(Labels("", "text", np.array(stems(list(paths)), object)),))
