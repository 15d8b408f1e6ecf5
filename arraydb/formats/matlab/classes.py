"""MATLAB's class names and its conventions for shapes, which all versions of the .mat format share."""

from collections.abc import Sequence
from math import prod

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values, cast_exactly

CLASSES = {**{type: type for type in NUMBERS}, "bool": "logical", "float32": "single", "float64": "double"}
TYPES = {name: type for type, name in CLASSES.items()}
TENSOR, SPTENSOR = {"data", "size"}, {"subs", "vals", "size"}
"""The fields of Tensor Toolbox's classes."""
MODELS = {"lambda", "u"}, {"core", "u"}
"""The fields of Tensor Toolbox's ktensor and ttensor."""
DATASET = {"data", "axisscale"}
"""The fields by which PLS_Toolbox's DataSet is known."""


def matlab_shape(shape: Shape) -> Shape:
    """Return the shape as MATLAB stores it: with at least two dimensions, and a vector as a column."""
    return (*shape, 1, 1)[: max(2, len(shape))]


def true_shape(stored: Shape, claimed: Shape | None) -> Shape:
    """Return the `claimed` shape if it differs from `stored` only in trailing 1s, which MATLAB adds and drops."""
    if claimed is None or prod(claimed) != prod(stored):
        return stored
    common = min(len(stored), len(claimed))
    return claimed if stored[:common] == claimed[:common] else stored


def size_of(size: Values) -> Shape:
    return tuple(cast_exactly(np.ravel(size), np.dtype(np.int64)).tolist())


def not_an_array(path: str, kind: str, parts: Sequence[str] = ()) -> DataError:
    """Return the error for a value that is not an array. `parts` are the names of its fields or elements."""
    way_out = f"name a part of it, as in variable '{path}/{parts[0]}'" if parts else "save its numbers as a variable"
    if kind == "cell" and parts:
        way_out += f", or stack them all, as in variable '{path}/*', stack 'trial'"
    return DataError(f"'{path}' is a MATLAB {kind}, not a real array, tensor, sptensor or DataSet; {way_out}")
