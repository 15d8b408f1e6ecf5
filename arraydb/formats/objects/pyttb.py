"""Converting pyttb's tensors to arrays. pyttb is never imported: its objects are recognised by their class names."""

from typing import Any

import numpy as np

from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_storage import DataError
from arraydb_storage.schema.definition import type_name

from ..contents import LongForm
from ..sparse_entries import sparse_array


def unwrapped(value: Any) -> Any:
    """The NumPy array inside a tensor or a tenmat. Anything else is returned as it is."""
    return value.data if _pyttb_classes(value) & {"tensor", "tenmat"} else value


def is_pyttb(value: Any) -> bool:
    return bool(_pyttb_classes(value))


def _pyttb_classes(value: Any) -> set[str]:
    return {each.__name__ for each in type(value).__mro__ if each.__module__.partition(".")[0] == "pyttb"}


def from_pyttb(value: Any) -> LongForm:
    """Convert a sparse tensor. A ktensor or a ttensor is a model, and is converted elsewhere."""
    if _pyttb_classes(value) & {"sptensor", "sptenmat"}:
        shape = tuple(map(int, value.shape))
        values = np.ravel(value.vals)
        positions = np.reshape(value.subs, (len(values), len(shape))).T
        if len(values) and ((positions < 0).any() or (positions.max(axis=1) >= shape).any()):
            raise DataError(f"the sptensor has subscripts outside its shape {shape}")
        return sparse_array(
            [[MemoryArray(each) for each in (*positions, values)]], shape, 0, "v", type_name(values.dtype)
        )
    raise DataError(f"pyttb's {type(value).__name__} cannot be read as an array; convert it with its method full()")
