"""Placeholder values for cells that are NULL or empty."""

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values


def filler(shape: Shape, type: Type) -> Values:
    """Values for cells that are empty or NULL."""
    return np.full(shape, "", object) if type == "text" else np.zeros(shape, DTYPES[type])
