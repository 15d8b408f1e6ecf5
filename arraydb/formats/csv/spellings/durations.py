"""Durations, spelled as pandas writes them: `0 days 06:00:00`. The days tell a duration from a time of day."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.expressions import durations
from arraydb_operators.relational.tables.arrow import from_arrow
from arraydb_storage import DataError, Vector
from arraydb_storage.schema.types import DTYPES, Type

PATTERN = r"-?\d{1,9} days?,? [-+]?\d\d?:[0-5]\d:[0-5]\d(?:\.\d{1,9})?"
_DAY_NANOSECONDS = 86_400 * 10**9


def to_durations(texts: pa.Array, type: Type) -> Vector:
    coded = pc.dictionary_encode(texts)
    distinct = np.zeros(len(coded.dictionary) + 1, DTYPES[type])
    for at, text in enumerate(coded.dictionary.to_pylist()):
        if (duration := durations.parse(text, type)) is None:
            raise DataError(f"'{text}' is too long for an {type}; name its column in text_columns")
        distinct[at] = duration
    numbers, null = from_arrow(coded.indices, "int64")
    return Vector(distinct[numbers], null)


def from_durations(vector: Vector) -> pa.Array:
    counts, numbers = np.unique(vector.values.view(np.int64), return_inverse=True)
    scale = 1 if vector.values.dtype == DTYPES["interval_ns"] else 1000
    parts = (divmod(count * scale, _DAY_NANOSECONDS) for count in counts.tolist())
    texts = [f"{days} days {'+' * (days < 0)}{durations.clock_text(rest)}" for days, rest in parts]
    return pa.array(texts, pa.string()).take(pa.array(numbers, mask=vector.null))
