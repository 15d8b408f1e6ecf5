"""pyttb's tensors as arrays. pyttb is never imported: its objects are known by their classes' names."""

from typing import Any

import numpy as np

from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.cells.views import Cells
from arraydb_operators.chunked import ChunkedArray
from arraydb_storage import DataError
from arraydb_storage.schema import type_name

from .contents import Gridded, LongForm
from .description import named_schema, unnamed
from .entries import sparse_array


def from_pyttb(value: Any) -> Gridded | LongForm:
    """A ktensor or a ttensor does not come here, since it stands for a model."""
    classes = {each.__name__ for each in type(value).__mro__}
    if classes & {"tensor", "tenmat"}:
        return as_gridded(MemoryArray(value.data))
    if classes & {"sptensor", "sptenmat"}:
        shape = tuple(map(int, value.shape))
        values = np.ravel(value.vals)
        positions = np.reshape(value.subs, (len(values), len(shape))).T
        if len(values) and ((positions < 0).any() or (positions.max(axis=1) >= shape).any()):
            raise DataError(f"the sptensor has subscripts outside its shape {shape}")
        return sparse_array(
            [[MemoryArray(each) for each in (*positions, values)]], shape, 0, "v", type_name(values.dtype)
        )
    raise DataError(f"pyttb's {type(value).__name__} cannot be read as an array; convert it with its method full()")


def as_gridded(tensor: ChunkedArray) -> Gridded:
    return Gridded(named_schema(unnamed(tensor.shape), ["v"], [tensor.dtype.name]), Cells(tensor))
