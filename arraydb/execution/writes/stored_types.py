"""Converting a new value to the type of the attribute or the column that will hold it."""

import numpy as np

from arraydb_operators.expressions.casts import exactly, is_gregorian, refusing, strict
from arraydb_operators.expressions.nodes import Expression, may_be_null
from arraydb_operators.expressions.zones import to_local
from arraydb_operators.kernels.fillers import filler
from arraydb_storage.schema.types import DTYPES, NUMBERS, Type
from arraydb_storage.schema.values import Values


def as_stored(value: Expression, type: Type, name: str) -> Expression:
    """Cast `value` for the attribute or column `name`. A value that the type cannot hold is an error."""
    source, purpose = value.type, f", as '{name}' needs"
    if source in NUMBERS and type not in (*NUMBERS, "text") and may_be_null(value):
        # A column of nothing but NULL comes as numbers from VALUES, a SELECT or a CSV file.
        nulls = refusing(value, lambda values: np.ones(values.shape, bool), type, purpose)
        return strict("cast", type, lambda values: filler(values.shape, type), nulls)
    if is_gregorian(source) and is_gregorian(type) and not np.can_cast(DTYPES[source], DTYPES[type]):

        def is_finer(times: Values) -> Values:
            local = to_local(times, source)
            return np.asarray(local.astype(DTYPES[type]) != local)

        value = refusing(value, is_finer, type, purpose)
    return exactly(value, type, purpose)
